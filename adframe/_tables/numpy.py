"""2-D arrays, sparse matrices and nested lists, matched by position. Results are Polars frames."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._features.schema import convert_array_to_frame, make_positional_names
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._tables.base import ChunkTask, ColumnTypes, LocalTableAdapter, choose_batch_row_count
from adframe._tables.batching import slice_rows
from adframe._tables.partitions import Partitions, RangeTask
from adframe.errors import InputError

MAX_SPARSE_COLUMNS = 65_536


def fill_masked(data: Any) -> Any:
    """Replace masked values with NaN or None. `np.asarray` would expose the data under a mask."""
    if isinstance(data, np.ma.MaskedArray):
        kind = data.dtype.kind
        if kind in "cV":  # rejected by dtype later
            return data
        values = np.array(data, float if kind in "biuf" else data.dtype if kind in "mM" else object)
        values[np.ma.getmaskarray(data)] = None  # NaN or NaT in a typed array
        return values
    if isinstance(data, list | tuple) and _contains_masked(data):
        return [None if item is np.ma.masked else fill_masked(item) for item in data]
    return data


def _contains_masked(items: Sequence[Any]) -> bool:
    cells = itertools.chain.from_iterable(row for row in items if isinstance(row, list | tuple))
    return any(issubclass(cls, np.ma.MaskedArray) for cls in {*map(type, items), *map(type, cells)})


def convert_to_matrix(data: Any) -> Array:
    data = fill_masked(data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows have different lengths. Pass all features per row.") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        array = np.asarray(data, object)  # prevents the conversion of numbers to strings
    validate_two_dimensions(array.shape)
    if array.dtype.kind in "cmMV":
        prefix = "Complex data not supported. " if array.dtype.kind == "c" else ""
        raise InputError(
            f"{prefix}An array of {array.dtype} cannot be used. Convert it to real numbers."
        )
    return array


def validate_two_dimensions(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2-D array with a row per sample, got the shape {shape}. "
            "Reshape your data: reshape(1, -1) for one row, or reshape(-1, 1) for one feature."
        )
    if not shape[1]:
        raise InputError(
            f"The array has 0 feature(s) (shape={shape}) while a minimum of 1 is required. "
            "Pass a column for each feature."
        )


class ArrayAdapter(LocalTableAdapter):
    is_positional = True

    def __init__(self, data: Any) -> None:
        self.array = convert_to_matrix(data)
        super().__init__(data, make_positional_names(self.array.shape[1]))

    def _convert_rows(self, rows: Array) -> pl.DataFrame:
        return convert_array_to_frame(rows, self.column_names)

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        rows = self.array if self.array.dtype == object else self.array[:0]
        schema = self._convert_rows(rows).schema
        return {name: schema[name] for name in columns}

    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """Yield the array if `columns` is all of it, else a frame of `columns`."""
        names = list(columns)
        yield self.array if names == self.column_names else self._convert_rows(self.array)[names]

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        validate_polars_threads()
        row_count = len(self.array)  # the types of an object array are inferred from all rows
        if self.array.dtype != object:
            row_count = choose_batch_row_count(self.get_dtypes(self.column_names))
        for batch in slice_rows(self.array, row_count):
            yield self._convert_rows(batch).to_arrow(), batch

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        result = task(self.array)
        return self._convert_rows(self.array).hstack(result) if keep_input else result

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        validate_polars_threads()
        result = task(self.array)
        mask = result[mask_column].to_numpy()
        return self.array[mask], self._convert_rows(self.array[~mask]).hstack(result.filter(~mask))


class _SparsePartitions:
    """Row ranges of a CSR matrix, which are converted to dense arrays again for each pass."""

    def __init__(self, matrix: Any, columns: Sequence[str], row_count: int) -> None:
        self._matrix, self._columns, self._row_count = matrix, columns, row_count

    def _read_rows(self, start: int, stop: int) -> Chunk:
        return next(ArrayAdapter(self._matrix[start:stop].toarray()).iterate_chunks(self._columns))

    def map_partitions[ResultT](self, function: Callable[[Chunk], ResultT]) -> Iterator[ResultT]:
        for start in range(0, max(self._matrix.shape[0], 1), self._row_count):
            yield function(self._read_rows(start, start + self._row_count))

    def map_ranges[ResultT](self, tasks: Sequence[RangeTask[ResultT]]) -> Iterator[ResultT]:
        for function, row_ranges in tasks:  # the ranges of a task are consecutive
            (first_index, first_rows), (last_index, last_rows) = row_ranges[0], row_ranges[-1]
            start = first_index * self._row_count + first_rows.start
            yield function(self._read_rows(start, last_index * self._row_count + last_rows.stop))

    def close(self) -> None:
        self._matrix = None


class SparseAdapter(LocalTableAdapter):
    """A SciPy matrix or array. Results omit the input columns, which would have to be dense."""

    is_positional = True
    is_in_memory = False

    def __init__(self, data: Any) -> None:
        validate_two_dimensions(data.shape)
        if data.shape[1] > MAX_SPARSE_COLUMNS:
            raise InputError(
                f"The sparse matrix has {data.shape[1]:,} columns, and the limit is "
                f"{MAX_SPARSE_COLUMNS:,}. Reduce it first, as with TruncatedSVD or by folding."
            )
        self._empty = ArrayAdapter(np.empty((0, data.shape[1]), data.dtype))
        self._matrix = data.tocsr()
        super().__init__(data, self._empty.column_names)

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        return self._empty.get_dtypes(columns)

    def _create_partitions(self, matrix: Any, columns: Sequence[str]) -> Partitions:
        row_count = choose_batch_row_count({"row": pl.Array(pl.Float64, matrix.shape[1])})
        return _SparsePartitions(matrix, columns, row_count)

    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        return self._create_partitions(self._matrix, columns).map_partitions(lambda chunk: chunk)

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        for rows in self.iterate_chunks(self.column_names):
            yield from ArrayAdapter(rows).iterate_records(columns)

    def cache_partitions(
        self, columns: Sequence[str], directory: str | None, progress: bool | None
    ) -> Partitions:
        # An index segment of fingerprints has too many rows for 8 bytes per bit.
        is_binary = self._matrix.has_canonical_format and (self._matrix.data == 1).all()
        matrix = self._matrix.astype(np.uint8) if is_binary else self._matrix
        return self._create_partitions(matrix, columns)

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        return pl.concat(map(task, self.iterate_chunks(task.columns)))

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        validate_polars_threads()
        result = self._append_columns(task, keep_input=False)
        mask = result[mask_column].to_numpy()
        row_indices = pl.Series("row", np.flatnonzero(~mask), pl.Int64)
        return self._matrix[mask], result.filter(~mask).insert_column(0, row_indices)
