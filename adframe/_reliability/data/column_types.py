"""Record the dtypes of the training table as JSON values, and reproduce them for new rows.

The domain reduces numbers to float64 and levels to text. Estimators need the original types.
"""

import base64
import contextlib
import functools
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from adframe._arrays import Array
from adframe._features.column import format_levels
from adframe._tables.pandas import PandasAdapter
from adframe.errors import InputError


def encode_arrow_table(table: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def decode_arrow_table(text: str) -> pa.Table:
    table = pa.ipc.open_stream(base64.b64decode(text)).read_all()
    table.validate(full=True)
    return table


def get_numeric_dtype(dtype: pl.DataType, pandas_dtype: Any) -> str:
    """Return the name of a NumPy dtype, or of a nullable or Arrow-backed pandas dtype."""
    if getattr(pandas_dtype, "kind", "O") in "biuf" and not hasattr(pandas_dtype, "fill_value"):
        return str(pandas_dtype)
    dtype = getattr(dtype, "inner", dtype)
    if dtype == pl.Boolean or dtype.is_integer() or dtype.is_float():
        numpy_dtype = pl.Series(dtype=dtype).to_numpy().dtype
        return str(numpy_dtype) if numpy_dtype.kind in "biuf" else "float64"
    return "float64"


def cast_losslessly(values: Array, dtype_name: str) -> Any:
    """Return `values` in this dtype, or unchanged if the cast would alter any of them."""
    dtype = pd.api.types.pandas_dtype(dtype_name)
    if not isinstance(dtype, np.dtype) and (is_null := np.isnan(values)).any():
        result = pd.array(cast_losslessly(np.where(is_null, 0, values), dtype_name))
        result[is_null] = None
        return result
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(getattr(dtype, "numpy_dtype", dtype), copy=False)
    if cast is not values and not np.array_equal(cast, values, equal_nan=True):
        return values
    return cast if isinstance(dtype, np.dtype) else pd.array(cast, dtype)


def describe_categorical(column: pd.Series) -> dict[str, Any]:
    """Return the JSON description of a training column, which `CategoricalType` reads."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    values = column.cat.categories if is_category else pd.Index(column.dropna().drop_duplicates())
    if not _format_levels(values).is_unique:
        raise InputError(
            f"Column {column.name!r} has distinct values that adframe reads as one level, such as "
            "3 and '3'. Cast it to text or to integers."
        )
    table = pa.Table.from_pandas(values.to_frame(index=False, name="values"), preserve_index=False)
    return {
        "encoded_values": encode_arrow_table(table),
        "is_object": bool(values.dtype == object),
        "ordered": bool(column.cat.ordered) if is_category else None,
    }


class CategoricalType:
    """Maps the text of levels to their original values. `ordered` is None for other dtypes."""

    def __init__(self, description: dict[str, Any]) -> None:
        table = decode_arrow_table(description["encoded_values"])
        values = pd.Index(table.to_pandas()["values"]).rename(None)
        self._parsed_dtype, self._ordered = values.dtype, description["ordered"]
        self._values = values.astype(object) if description["is_object"] else values

    @functools.cached_property
    def _levels(self) -> pd.Index:
        return _format_levels(self._values)

    def restore_values(self, text: pl.Series) -> pd.Series:
        """Convert levels to a column. Unseen levels follow the recorded categories."""
        levels, values = pd.Index(text.to_pandas()), self._values
        codes = self._levels.get_indexer(levels)
        is_null = text.is_null().to_numpy()
        if (is_unseen := (codes < 0) & ~is_null).any():
            unseen_codes, unseen_levels = levels[is_unseen].factorize()
            codes[is_unseen] = len(values) + unseen_codes
            values = values.append(_parse_levels(unseen_levels, self._parsed_dtype))
        if self._ordered is None:
            column = pd.Series(values.take(codes), dtype=values.dtype)
            return column.mask(is_null) if is_null.any() else column
        return pd.Series(pd.Categorical.from_codes(codes, values, self._ordered))


def _format_levels(values: pd.Index) -> pd.Index:
    """Return the text by which the domain identifies each of these distinct values."""
    frame = pd.DataFrame({"values": pd.Categorical.from_codes(range(len(values)), values)})
    return pd.Index(
        format_levels(PandasAdapter(frame).read_chunk(["values"]).to_series()).to_pandas()
    )


def _parse_levels(levels: pd.Index, dtype: Any) -> pd.Index:
    """Return values of the same kind as `dtype`, or the text if it does not denote such values."""
    with contextlib.suppress(ValueError, OverflowError):
        match dtype.kind:
            case "b":
                values = pd.Index(levels == "true")
            case "i" | "u" | "f":
                values = pd.to_numeric(levels)
            case "M":
                values = pd.to_datetime(levels, format="ISO8601", utc=True)
                values = values.tz_convert(getattr(dtype, "tz", None))
            case "m":
                values = pd.to_timedelta(levels)
            case _:
                return levels
        if _format_levels(values).equals(levels):
            return values
    return levels
