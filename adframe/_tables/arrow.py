"""PyArrow tables and datasets, and any Arrow stream."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa
lazy import duckdb
lazy import pyarrow.dataset as ds
lazy from pyarrow.parquet import ParquetFile

from adframe._arrow import contains_type, create_empty_table
from adframe._features import Chunk
from adframe._tables.arrow_conversion import convert_batch, convert_result, get_dtype, split_batch
from adframe._tables.base import ChunkTask, ColumnTypes, LocalTableAdapter, choose_batch_row_count
from adframe._tables.batching import group_by_size, split_by_size
from adframe._tables.saved_index import parse_index_names
from adframe.errors import InputError

_VARIABLE_SIZE_BATCH_ROWS = 2048  # per read, when the schema does not give the size of a row
_READ_BUFFER_BYTES = 1 << 20
_consumed_streams: weakref.WeakSet[Any] = weakref.WeakSet()


def open_arrow(data: Any) -> LocalTableAdapter:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowAdapter(data, data.schema)
    if hasattr(data, "scanner") and hasattr(data, "partition_expression"):
        return DatasetAdapter(data, data.schema)
    return StreamAdapter(data)


def _get_size(batch: Any) -> int:
    return int(batch.nbytes)


class ArrowAdapter(LocalTableAdapter):
    def __init__(self, data: Any, schema: pa.Schema) -> None:
        super().__init__(data, schema.names)
        self._schema = schema

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        self.validate_unique_names(columns)
        return {name: get_dtype(self._schema.field(name)) for name in columns}

    def get_index_names(self) -> set[str]:
        return parse_index_names(self._schema.pandas_metadata)

    def _read_batches(self, columns: Sequence[str]) -> Iterator[Any]:
        return split_by_size(pa.table(self.data), _get_size)

    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        batches = [self.data] if self.is_in_memory else self._read_batches(columns)
        return (convert_batch(batch, columns) for batch in batches)

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        batches = self._read_batches(self.column_names)
        return ((batch, convert_batch(batch, columns)) for batch in batches)

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        result = task(convert_batch(self.data, task.columns))
        return convert_result(self.data, result, keep_input)

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        return split_batch(self.data, task(convert_batch(self.data, task.columns)), mask_column)


def _coalesce_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Yield at least one table. Small batches are joined, since a search is faster on many rows."""
    # A run-end type limits the length of a chunk.
    has_runs = any(contains_type(dtype, pa.types.is_run_end_encoded) for dtype in schema.types)
    group = None
    for group in group_by_size(batches, _get_size):
        table = pa.Table.from_batches(group, schema)
        yield table.combine_chunks() if len(group) > 16 and not has_runs else table
    if group is None:
        yield create_empty_table(schema)


def _create_reader(tables: Iterable[pa.Table], schema: pa.Schema) -> pa.RecordBatchReader:
    batches = (batch for table in tables for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches)


def _is_fixed_size(dtype: pa.DataType) -> bool:
    is_vector = pa.types.is_fixed_size_list(dtype)
    return _is_fixed_size(dtype.value_type) if is_vector else pa.types.is_primitive(dtype)


def _read_dataset(dataset: Any, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the columns of `schema`, in batches of bounded size."""
    value_count = sum(getattr(dtype, "list_size", 1) for dtype in schema.types)
    batch_size = choose_batch_row_count({"row": pl.Array(pl.Float64, value_count)}) // 2
    is_parquet = isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat)
    if not all(map(_is_fixed_size, schema.types)):
        batch_size = min(batch_size, _VARIABLE_SIZE_BATCH_ROWS)
        if is_parquet and (fragments := _list_plain_fragments(dataset)):
            for fragment in fragments:
                yield from _read_fragment(fragment, schema, batch_size)
            return
    # Pre-buffering retains every byte range that was read from a file.
    options = ds.ParquetFragmentScanOptions(pre_buffer=False) if is_parquet else None
    yield from dataset.to_batches(
        columns=schema.names,
        batch_size=batch_size,
        batch_readahead=2,
        fragment_readahead=1,
        fragment_scan_options=options,
    )


def _list_plain_fragments(dataset: Any) -> list[Any]:
    """Return the fragments, or none if reading them requires a scanner."""
    if dataset.format.default_fragment_scan_options.parquet_decryption_config is not None:
        return []
    try:
        return list(dataset.get_fragments())
    except ValueError:  # the dataset has a filter
        return []


def _read_fragment(fragment: Any, schema: pa.Schema, batch_size: int) -> Iterator[pa.RecordBatch]:
    """A scanner decodes whole row groups, while `iter_batches` reads inside one."""
    partition_values = ds.get_partition_keys(fragment.partition_expression)
    with fragment.open() as source:
        file = ParquetFile(
            source,
            pre_buffer=False,
            buffer_size=_READ_BUFFER_BYTES,
            coerce_int96_timestamp_unit=fragment.format.read_options.coerce_int96_timestamp_unit,
        )
        stored_names = set(file.schema_arrow.names).difference(partition_values)
        row_groups = [group.id for group in fragment.row_groups]
        names = [name for name in schema.names if name in stored_names]
        for batch in file.iter_batches(batch_size, row_groups, names) if row_groups else ():
            columns = [
                batch[field.name]
                if field.name in stored_names
                else pa.repeat(pa.scalar(partition_values.get(field.name), field.type), len(batch))
                for field in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)


class DatasetAdapter(ArrowAdapter):
    """Scans a dataset for each pass. Results are readers that score as they are consumed."""

    is_in_memory = False

    def _read_batches(self, columns: Sequence[str]) -> Iterator[Any]:
        self.validate_unique_names(columns)
        schema = pa.schema(map(self._schema.field, columns), self._schema.metadata)
        return _coalesce_batches(_read_dataset(self.data, schema), schema)

    def _get_output_schema(self, task: ChunkTask, keep_input: bool) -> pa.Schema:
        result = pl.DataFrame(schema=task.output_schema)
        return convert_result(create_empty_table(self._schema), result, keep_input).schema

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        schema = self._get_output_schema(task, keep_input)
        records = self.iterate_records(task.columns)
        tables = (convert_result(batch, task(chunk), keep_input) for batch, chunk in records)
        return _create_reader(tables, schema)

    def _split_batches(self, task: ChunkTask, mask_column: str) -> Iterator[tuple[Any, Any]]:
        records = self.iterate_records(task.columns)
        return (split_batch(batch, task(chunk), mask_column) for batch, chunk in records)

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        schema = self._get_output_schema(task, keep_input=True)
        inside = (pair[0] for pair in self._split_batches(task, mask_column))
        outside = (pair[1] for pair in self._split_batches(task, mask_column))
        return _create_reader(inside, self._schema), _create_reader(outside, schema)


class StreamAdapter(DatasetAdapter):
    """Reads an Arrow stream. Every stream except a DuckDB relation is single-use."""

    def __init__(self, data: Any) -> None:
        self.is_single_use = not type(data).__name__.startswith("DuckDBPyRelation")
        stream = data.to_reader() if hasattr(data, "projected_schema") else data
        if not self.is_single_use:  # by default, DuckDB exports batches of a million rows
            stream = data.to_arrow_reader(_VARIABLE_SIZE_BATCH_ROWS)
        if not isinstance(stream, pa.RecordBatchReader):
            try:
                stream = pa.RecordBatchReader.from_stream(stream)
            except pa.ArrowInvalid as error:
                raise InputError(f"This Arrow stream is not a table: {error}") from error
        if stream in _consumed_streams:
            raise InputError("This stream has been read already and is exhausted. Open it again.")
        super().__init__(data, stream.schema)
        self._stream, self._row_count = stream, 0

    def _read_batches(self, columns: Sequence[str]) -> Iterator[Any]:
        _consumed_streams.add(self._stream)
        return map(self._count_rows, _coalesce_batches(self._stream, self._schema))

    def _count_rows(self, batch: pa.Table) -> pa.Table:
        self._row_count += len(batch)
        return batch

    def is_exhausted(self) -> bool:
        """Count the rows of a DuckDB relation again, since it may read a single-use stream."""
        if self.is_single_use:
            return True
        try:
            return len(self.data) != self._row_count
        except duckdb.Error:
            return True

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        inside, outside = zip(*self._split_batches(task, mask_column), strict=True)
        return pa.concat_tables(inside), pa.concat_tables(outside)
