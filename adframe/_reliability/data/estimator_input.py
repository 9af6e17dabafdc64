"""Convert feature rows to the input of estimators: a matrix, or a frame with named columns."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from adframe._arrays import Array, make_readonly_view
from adframe._criteria.block import Block
from adframe._features import Chunk
from adframe._features.schema import FeatureSchema
from adframe._reliability.data import column_types
from adframe._reliability.data.column_types import CategoricalType, cast_losslessly
from adframe._reliability.data.dataset import LabeledRows, get_original_column, restore_levels

# Trees reject values that overflow float32. A row beyond this limit is outside the domain.
_MIN_CLIP_LIMIT = 1e30
_MAX_EXACT_INTEGER = 2**53


@dataclasses.dataclass(frozen=True)
class EstimatorInput:
    """How to convert rows. In a matrix, a category is its level's index, which suits trees.

    Attributes:
        use_dataframe: Whether estimators get a frame rather than a matrix.
        clip_limit: The magnitude to which values are clipped if an estimator rejects them.
        level_types: Without `dtypes`, each category's type: text, number or boolean.
        dtypes: The training table's types as JSON values: ``numeric`` (a dtype name per numeric
            column), ``categorical`` (the input of `CategoricalType` per category) and
            ``polars_schema`` (None unless estimators get a Polars frame). None for the default
            model and version 1 files, whose estimators get clipped float64 values.
    """

    use_dataframe: bool = False
    clip_limit: float = _MIN_CLIP_LIMIT
    level_types: Mapping[str, str] = dataclasses.field(default_factory=dict)
    dtypes: Mapping[str, Any] | None = None

    @classmethod
    def from_rows(cls, schema: FeatureSchema, rows: LabeledRows, block: Block) -> EstimatorInput:
        """`block` holds the encoded training rows."""
        has_only_scalars = all(column.kind == "number" for column in schema.columns)
        is_named = bool(schema.categorical_columns) or (
            has_only_scalars and not rows.table.is_positional
        )
        clip_limit = max(compute_max_magnitude(block.values), _MIN_CLIP_LIMIT)
        return cls(is_named, clip_limit, {}, _describe_dtypes(schema, rows))

    def with_polars_schema(self, frame: pl.DataFrame) -> EstimatorInput:
        """Return a copy that converts rows to Polars frames with the schema of `frame`."""
        schema = column_types.encode_arrow_table(frame.clear().to_arrow())
        return dataclasses.replace(self, dtypes={**(self.dtypes or {}), "polars_schema": schema})

    @functools.cached_property
    def _categorical_types(self) -> dict[str, CategoricalType]:
        descriptions = self.dtypes["categorical"] if self.dtypes else {}
        return {name: CategoricalType(item) for name, item in descriptions.items()}

    @functools.cached_property
    def _polars_schema(self) -> pl.Schema | None:
        encoded = self.dtypes and self.dtypes["polars_schema"]
        return pl.DataFrame(column_types.decode_arrow_table(encoded)).schema if encoded else None

    def convert_rows(
        self,
        schema: FeatureSchema,
        chunk: Chunk,
        block: Block,
        valid_indices: Any,
        clip: bool = False,
    ) -> Any:
        """Convert `block`, which holds the rows of `chunk` at `valid_indices` (None: all rows)."""
        values = np.asarray(block.restore_nulls(), np.float64)
        if clip or self.dtypes is None:
            values = np.clip(values, -self.clip_limit, self.clip_limit)
        indices = slice(None) if valid_indices is None else valid_indices
        if self.use_dataframe:
            frame = self._build_frame(schema, chunk, indices, values)
            return frame if self._polars_schema is None else _to_polars(frame, self._polars_schema)
        if numeric := self.dtypes and self.dtypes["numeric"]:
            dtypes = map(pd.api.types.pandas_dtype, set(numeric.values()))
            common = np.result_type(*(getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes))
            if isinstance(chunk, np.ndarray) and chunk.dtype.kind in "iu":
                is_rounded = chunk.shape[1] == values.shape[1] and _has_rounded_integers(values)
                values = chunk[indices] if is_rounded else values
            values = cast_losslessly(values, common.name)
        return make_readonly_view(values)  # members share it, and a transformer may write in place

    def _build_frame(
        self, schema: FeatureSchema, chunk: Chunk, indices: Any, values: Array
    ) -> pd.DataFrame:
        numeric = self.dtypes["numeric"] if self.dtypes else {}
        dtype_names = set(numeric.values()) or {"float64"}
        if not schema.categorical_columns and dtype_names in ({"float64"}, {"float32"}):
            values = make_readonly_view(cast_losslessly(values, dtype_names.pop()))
            return pd.DataFrame(values, columns=schema.feature_names, copy=False)
        columns: dict[str, Any] = dict(zip(schema.feature_names, values.T, strict=True))
        for column in schema.columns:
            if dtype_name := numeric.get(column.name):
                if column.kind == "number" and _has_rounded_integers(columns[column.name]):
                    original = schema.to_frame(chunk)[column.name][indices].to_numpy()
                    if original.dtype.kind in "iu":
                        columns[column.name] = original
                for name in column.feature_names:
                    columns[name] = cast_losslessly(columns[name], dtype_name)
        for column, all_text in zip(
            schema.categorical_columns, schema.format_categorical_columns(chunk), strict=True
        ):
            text = all_text[indices]
            if (is_null := np.isnan(columns[column.name])).any():
                text = text.set(pl.Series(is_null), None)
            columns[column.name] = (
                _to_sorted_categorical(text, column.levels, self.level_types[column.name])
                if self.dtypes is None
                else self._categorical_types[column.name].restore_values(text)
            )
        names = (name for column in schema.columns for name in column.feature_names)
        return pd.DataFrame({name: columns[name] for name in names})


def _describe_dtypes(schema: FeatureSchema, rows: LabeledRows) -> dict[str, Any]:
    needs_all_rows = schema.categorical_columns or isinstance(rows.chunk, pl.DataFrame)
    frame = schema.to_frame(rows.chunk if needs_all_rows else rows.chunk[:1])
    table, source_names, numeric, categorical = rows.table, {}, {}, {}
    if not table.is_positional:
        required_columns = schema.get_required_columns(table.column_names)
        source_names = dict(zip(schema.column_names, required_columns, strict=True))
    for column in schema.columns:
        name = column.name
        original = get_original_column(table, source_names.get(name), frame[name])
        if column.kind == "category":
            original = frame[name].drop_nulls().to_pandas() if original is None else original
            categorical[name] = column_types.describe_categorical(original)
        else:
            pandas_dtype = None if original is None else original.dtype
            # NumPy's integers and booleans have no null.
            has_float_values = frame[name].has_nulls() and not frame[name].dtype.is_float()
            dtype = (
                pl.Float64() if has_float_values and column.kind == "number" else frame[name].dtype
            )
            numeric[name] = column_types.get_numeric_dtype(dtype, pandas_dtype)
    return {"numeric": numeric, "categorical": categorical, "polars_schema": None}


def _has_rounded_integers(values: Array) -> bool:
    return compute_max_magnitude(values) >= _MAX_EXACT_INTEGER


def compute_max_magnitude(values: Array) -> float:
    """Ignore NaN."""
    return float(
        max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))
    )


def _to_polars(frame: pd.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Restore the types that pandas lacks. An Enum is extended by the unseen levels."""
    dtypes: dict[Any, Any] = {}
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Enum):
            dtypes[name] = pl.Enum(frame[name].cat.categories.tolist())
        elif dtype == pl.Date and frame[name].dtype.kind == "M":
            dtypes[name] = dtype
    return pl.from_pandas(frame).cast(dtypes)


def _to_sorted_categorical(text: pl.Series, known_levels: tuple[str, ...], kind: str) -> Any:
    """Convert a category as version 1 did, whose estimators were trained on this form."""
    known = restore_levels(pl.Series(known_levels, dtype=pl.String), kind).sort().cast(pl.String)
    categories = restore_levels(pl.concat([known, text]), kind).drop_nulls()
    return pd.Categorical(
        restore_levels(text, kind).to_numpy(), categories.unique(maintain_order=True).to_numpy()
    )
