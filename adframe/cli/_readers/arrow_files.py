"""Parquet and IPC files with Arrow types on which a Polars scan would panic."""

import dataclasses
import secrets
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from adframe._arrow import create_empty_table, is_polars_type, normalize_column
from adframe._storage.table_writer import TableWriter
from adframe.cli._readers.options import ColumnRequirements, normalize_name
from adframe.cli._readers.source import Format, Source

_BATCH_ROWS = 4096


def read_arrow_schema(source: Source) -> pa.Schema | None:
    """Return None for other formats, and for a file that PyArrow cannot open."""
    try:
        if source.format is Format.PARQUET:
            return pyarrow.parquet.read_schema(source.path)
        if source.format in (Format.IPC, Format.IPC_STREAM):
            open_reader = pa.ipc.open_file if source.format is Format.IPC else pa.ipc.open_stream
            with source.open_stream() as stream, open_reader(stream) as reader:
                return reader.schema
    except pa.ArrowException, OSError:  # the scan reports it, unless the type is Polars' Int128
        pass
    return None


def _read_batches(source: Source) -> Iterator[pa.RecordBatch]:
    with source.open_stream() as stream:
        if source.format is Format.PARQUET:
            file = pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
            yield from file.iter_batches(_BATCH_ROWS)
        elif source.format is Format.IPC:
            reader = pa.ipc.open_file(stream)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from pa.ipc.open_stream(stream)


def _is_column_used(name: str, requirements: ColumnRequirements) -> bool:
    used_names = {*requirements.names} - {*requirements.excluded}
    if requirements.keep_all_columns or normalize_name(name) in map(normalize_name, used_names):
        return True
    is_excluded = normalize_name(name) in map(normalize_name, requirements.excluded)
    return requirements.is_default_numeric and not is_excluded


def normalize_arrow_file(
    source: Source, requirements: ColumnRequirements, temp_directory: Path
) -> Source:
    """Return `source`, or a copy in which such columns are converted, or null if unused."""
    schema = None if source.delta_file else read_arrow_schema(source)
    if schema is None or all(map(is_polars_type, schema.types)):
        return source
    is_used = {
        index: _is_column_used(field.name, requirements)
        for index, field in enumerate(schema)
        if not is_polars_type(field.type)
    }

    def normalize_table(table: pa.Table) -> pa.Table:
        for index in is_used:
            name = schema.field(index).name
            column = (
                normalize_column(name, table[index]) if is_used[index] else pa.nulls(len(table))
            )
            table = table.set_column(index, name, column)
        return table

    path = temp_directory / f"{secrets.token_hex(8)}.parquet"
    with source.add_file_context(), TableWriter(path) as writer:
        writer.write(normalize_table(create_empty_table(schema)))
        for batch in _read_batches(source):
            writer.write(normalize_table(pa.table(batch)))
        writer.commit()
    return dataclasses.replace(source, path=path, format=Format.PARQUET, compression=None)
