"""pandas frames. The index is kept, and never used for alignment."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from adframe._features import Chunk
from adframe._features.column import format_mixed_levels
from adframe._features.schema import MAX_BULK_CONVERSION_ROWS
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._tables.arrow_conversion import convert_column
from adframe._tables.base import ChunkTask, ColumnTypes, LocalTableAdapter, choose_batch_row_count
from adframe._tables.batching import split_by_size
from adframe.errors import InputError

_FLOAT_DTYPE = np.dtype(np.float64)
_STRING_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)


def _unpack_fingerprint(fingerprint: Any) -> Any:
    bits = np.zeros(len(fingerprint), np.uint8)
    bits[list(fingerprint.GetOnBits())] = 1
    return bits


def _convert_series(name: str, column: pd.Series) -> pl.Series:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy())
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if is_category and isinstance(column.cat.categories, pd.IntervalIndex | pd.PeriodIndex):
        column = column.cat.rename_categories(str)
    try:
        array = pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:
        return _convert_objects(name, column)
    return convert_column(name, array)


def _convert_objects(name: str, column: pd.Series) -> pl.Series:
    """Convert a column that has no Arrow type."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = format_mixed_levels(column.cat.categories.tolist())
        if levels is not None:
            codes = pl.Series(column.cat.codes.to_numpy(), dtype=pl.Int64).replace(-1, None)
            return levels.cast(pl.Categorical).gather(codes).alias(name)
    elif column.dtype == object:
        if all(hasattr(cell, "GetOnBits") for cell in column.dropna()):  # RDKit's bit vectors
            return _convert_series(name, column.map(_unpack_fingerprint, na_action="ignore"))
        cells = column.where(column.notna(), None).tolist()
        if any(cell is np.ma.masked for cell in cells):
            cells = [None if cell is np.ma.masked else cell for cell in cells]
            return _convert_series(name, pd.Series(cells, dtype=object))
        if (levels := format_mixed_levels(cells)) is not None:
            return levels.alias(name)
    return pl.Series(name, column.tolist(), pl.Object)  # raises a later error if it is a feature


def has_default_index(frame: pd.DataFrame) -> bool:
    """Return whether the index is an unnamed RangeIndex from 0 to the row count."""
    index = frame.index
    is_unnamed_range = isinstance(index, pd.RangeIndex) and index.name is None
    return is_unnamed_range and bool(index.equals(pd.RangeIndex(len(index))))


def _infer_schema(frame: pd.DataFrame, preserve_index: bool) -> pa.Schema:
    """Return the Arrow schema of all rows, without converting them."""
    schema = pa.Table.from_pandas(frame.iloc[:0], preserve_index=preserve_index, nthreads=1).schema
    for index, field in enumerate(schema):
        if pa.types.is_null(field.type):  # an object column
            level = index - frame.shape[1]
            values = frame.iloc[:, index] if level < 0 else frame.index.get_level_values(level)
            dtype = pa.infer_type(values.to_numpy(object), from_pandas=True)
            schema = schema.set(index, field.with_type(dtype))
    return schema


def _get_size(frame: pd.DataFrame) -> int:
    # A categorical or a MultiIndex would count all of its shared levels in each slice.
    values = frame.select_dtypes(exclude="category")
    return int(values.memory_usage(index=False, deep=True).sum())


def convert_to_pandas(result: pl.DataFrame, index: pd.Index) -> pd.DataFrame:
    """Convert result columns to types that do not depend on whether any value is null."""
    validate_polars_threads()
    columns = {}
    for series in result.get_columns():
        if series.dtype.is_float() or (series.dtype == pl.Boolean and not series.has_nulls()):
            values = series.to_numpy(writable=True)
        elif series.dtype.is_integer() and not series.has_nulls():
            mask = np.zeros(len(series), bool)
            values = pd.arrays.IntegerArray(series.to_numpy(writable=True), mask)
        elif series.dtype == pl.String:
            texts = series.to_arrow(compat_level=pl.CompatLevel.oldest())
            values = pd.arrays.ArrowStringArray(texts, dtype=_STRING_DTYPE)
        elif series.dtype.is_integer():
            values = pd.arrays.IntegerArray(
                series.fill_null(0).to_numpy(writable=True), series.is_null().to_numpy()
            )
        else:
            is_nested = series.dtype.is_nested()  # as objects, lists would have no type for Dask
            values = series.to_pandas(use_pyarrow_extension_array=is_nested).array
        columns[series.name] = values
    return pd.DataFrame(columns, index=index, copy=False)


class PandasAdapter(LocalTableAdapter):
    """`preserve_index` applies to `iterate_records`. None omits only a RangeIndex."""

    def __init__(self, data: pd.DataFrame, preserve_index: bool | None = None) -> None:
        super().__init__(data, [str(label) for label in data.columns.tolist()])
        is_range = isinstance(data.index, pd.RangeIndex)
        self._preserve_index = not is_range if preserve_index is None else preserve_index

    @functools.cached_property
    def _float_indices(self) -> dict[str, int]:
        """The index of each float64 column."""
        is_float = (dtype == _FLOAT_DTYPE for dtype in self.data.dtypes.tolist())
        return dict(itertools.compress(zip(self.column_names, itertools.count()), is_float))

    def _get_columns(self, columns: Sequence[str]) -> list[tuple[str, pd.Series]]:
        self.validate_unique_names(columns)
        labels = dict(zip(self.column_names, self.data.columns.tolist(), strict=True))
        return [(name, self.data[labels[name]]) for name in columns]

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        self.validate_unique_names(columns)
        schema: dict[str, pl.DataType] = dict.fromkeys(columns, pl.Float64())
        other_names = [name for name in columns if name not in self._float_indices]
        for name, column in self._get_columns(other_names):
            rows = column.dropna().iloc[:1000] if column.dtype == object else column.iloc[:0]
            schema[name] = _convert_series(name, rows).dtype
        return schema

    def read_chunk(self, columns: Sequence[str]) -> pl.DataFrame:
        self.validate_unique_names(columns)
        series = {}
        float_names = [name for name in columns if name in self._float_indices]
        if len(float_names) > 2 and len(self.data) <= MAX_BULK_CONVERSION_ROWS:
            is_whole = float_names == self.column_names
            indices = [self._float_indices[name] for name in float_names]
            values = (self.data if is_whole else self.data.take(indices, axis=1)).to_numpy()
            series = {name: pl.Series(name, values[:, i]) for i, name in enumerate(float_names)}
        for name, column in self._get_columns([name for name in columns if name not in series]):
            series[name] = _convert_series(name, column)
        return pl.DataFrame([series[name] for name in columns])

    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        yield self.read_chunk(columns)

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        chunk, start = self.read_chunk(columns), 0
        for batch in self._convert_batches(choose_batch_row_count(chunk.schema)):
            yield batch, chunk.slice(start, len(batch))
            start += len(batch)

    def _convert_batches(self, max_rows: int) -> Iterator[pa.Table]:
        index_names = [None if name is None else str(name) for name in self.data.index.names]
        frame = self.data.set_axis(self.column_names, axis=1).rename_axis(index=index_names)
        try:
            schema = _infer_schema(frame, self._preserve_index)
            for rows in split_by_size(frame, _get_size, max_rows):
                yield pa.Table.from_pandas(rows, schema, self._preserve_index, nthreads=1)
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise InputError(f"The table cannot be written: {error}. Cast that column.") from error

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        result = convert_to_pandas(task(self.read_chunk(task.columns)), self.data.index)
        if not keep_input:
            return result
        return pd.concat([self.data, result], axis=1).__finalize__(self.data)

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        annotated = self._append_columns(task, keep_input=True)
        mask = annotated[mask_column].to_numpy()
        return self.data[mask], annotated[~mask]
