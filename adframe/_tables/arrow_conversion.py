"""Convert Arrow batches to Polars chunks, and result columns to Arrow."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from adframe._arrow import convert_to_series, decode_run_ends, filter_rows
from adframe._features.column import format_levels, format_mixed_levels
from adframe._parallel.fork_detection import validate_polars_threads


def convert_column(name: str, column: Any) -> pl.Series:
    """Convert an array or chunked array. A dictionary of scalars becomes a Categorical."""
    column = decode_run_ends(column)
    series = convert_to_series(name, column)
    # Polars converts only string dictionaries to Categorical, and decodes the others.
    dtype = series.dtype
    is_scalar = dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean
    if pa.types.is_dictionary(column.type) and is_scalar:
        return format_levels(series).cast(pl.Categorical).alias(name)
    return series


def convert_objects(name: str, cells: Any) -> pl.Series:
    """Convert Python values. With no common type, the result is text or Object, never null."""
    try:
        return convert_column(name, pa.array(cells, from_pandas=True))
    except pa.ArrowException, OverflowError, TypeError:
        cells = [None if isinstance(cell, float) and cell != cell else cell for cell in cells]
    types = set(map(type, cells)) - {type(None)}
    if float in types and types <= {bool, int, float}:  # JSON does not distinguish 1e20 from 10**20
        return pl.Series(name, [None if cell is None else float(cell) for cell in cells])
    levels = format_mixed_levels(cells)
    return pl.Series(name, cells, pl.Object) if levels is None else levels.alias(name)


def get_dtype(field: pa.Field) -> pl.DataType:
    if field.type == pa.float64():  # fast path for wide tables
        return pl.Float64()
    return convert_column(field.name, pa.nulls(0, field.type)).dtype


def convert_batch(batch: Any, columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([convert_column(name, batch[name]) for name in columns])


def convert_result(batch: Any, result: pl.DataFrame, keep_input: bool = True) -> Any:
    """Convert `result` to Arrow. With `keep_input`, append it to the table or record `batch`."""
    validate_polars_threads()
    table = result.to_arrow()
    if not keep_input:
        return table
    is_chunked = isinstance(batch, pa.Table)
    for field, column in zip(table.schema, table.columns, strict=True):
        batch = batch.append_column(field, column if is_chunked else column.combine_chunks())
    return batch


def split_batch(batch: Any, result: pl.DataFrame, mask_column: str) -> tuple[Any, Any]:
    """Return the rows where `mask_column` is true, and the others with the columns of `result`."""
    validate_polars_threads()
    mask = result[mask_column].to_numpy()
    return filter_rows(batch, mask), convert_result(filter_rows(batch, ~mask), result.filter(~mask))
