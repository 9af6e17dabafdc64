"""Write a stream of Arrow tables as hive-partitioned files: ``site=north/part.0.parquet``."""

import array
import collections
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self
from urllib.parse import quote

import polars as pl
import pyarrow as pa

from adframe._arrow import convert_to_series
from adframe._messages import Parameter
from adframe._storage.paths import Location, is_url, join_location
from adframe._storage.table_writer import PartFile, TableWriter
from adframe.errors import InputError

MAX_PARTITIONS = 10_000
_BUFFER_BYTES, _BUFFER_TABLES = 32 << 20, 256
_MAX_NAME_BYTES = 255
_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_BY = Parameter("partition_by")


def _format_directory_name(column: str, value: str | None) -> str:
    if value == _NULL_VALUE:
        raise InputError(
            t"The {_PARTITION_BY} column {column!r} contains {value!r}, which readers convert "
            t"to null. Replace that value."
        )
    name = f"{quote(column, safe='')}={_NULL_VALUE if value is None else quote(value, safe='')}"
    if len(name) > _MAX_NAME_BYTES:
        raise InputError(
            t"A value of the {_PARTITION_BY} column {column!r} needs a directory name of "
            t"{len(name):,} bytes, and the limit is {_MAX_NAME_BYTES}. Choose another column."
        )
    return name


def _format_values(table: pa.Table, column: str) -> pl.Series:
    series = convert_to_series(column, table[column])
    if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Duration):
        raise InputError(
            t"The {_PARTITION_BY} column {column!r} has the type {series.dtype}. "
            t"Use a text, numeric, Boolean or date column."
        )
    return series.cast(pl.String)


def _group_rows(table: pa.Table, columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yield each partition's relative directory, and its rows without `columns`."""
    keys = {f"key_{i}": _format_values(table, column) for i, column in enumerate(columns)}
    groups = pl.DataFrame(keys).with_row_index().group_by(*keys, maintain_order=True).agg("index")
    values = table.drop_columns(list(columns))
    # PyArrow has no `take` kernel for view types.
    storage = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = [field.with_type(storage.get(field.type, field.type)) for field in values.schema]
    values = values.cast(pa.schema(fields, values.schema.metadata)).combine_chunks()
    for key, indices in zip(groups.drop("index").iter_rows(), groups["index"], strict=True):
        directory = "/".join(map(_format_directory_name, columns, key, strict=True))
        yield directory, values.take(indices.to_arrow())


class HiveWriter:
    """Writes one file for each partition under `directory`, with rows in input order.

    Rows are grouped into one spill file first, so that one output file is open at a time.
    """

    def __init__(self, directory: Location, stem: str, suffix: str, columns: Sequence[str]) -> None:
        self._directory, self._stem, self._suffix, self._columns = directory, stem, suffix, columns
        self._buffer: list[pa.Table] = []
        self._buffer_bytes = 0
        self._offsets: dict[str, array.array[int]] = collections.defaultdict(
            lambda: array.array("q")
        )
        is_local = not is_url(directory) and Path(directory).is_dir()
        self._spill = tempfile.TemporaryFile(dir=directory if is_local else None)  # noqa: SIM115
        self.schema = pa.schema([])
        self.parts: list[PartFile] = []

    def write(self, table: pa.Table) -> None:
        self.schema = table.schema
        self._buffer.append(table)
        self._buffer_bytes += table.get_total_buffer_size()
        if self._buffer_bytes >= _BUFFER_BYTES or len(self._buffer) >= _BUFFER_TABLES:
            self._spill_buffer()

    def _spill_buffer(self) -> None:
        table, self._buffer, self._buffer_bytes = pa.concat_tables(self._buffer), [], 0
        for directory, rows in _group_rows(table, self._columns):
            self._offsets[directory].append(self._spill.tell())
            if len(self._offsets) > MAX_PARTITIONS:
                raise InputError(
                    t"{Parameter('partition_by', list(self._columns))} gives more than "
                    t"{MAX_PARTITIONS:,} partitions. Choose columns with fewer distinct values."
                )
            with pa.ipc.new_stream(self._spill, rows.schema) as stream:
                stream.write_table(rows)

    def finish(self) -> None:
        if self._buffer:
            self._spill_buffer()
        for directory, offsets in self._offsets.items():
            name = f"{directory}/{self._stem}{self._suffix}"
            with TableWriter(join_location(self._directory, name)) as writer:
                for offset in offsets:
                    self._spill.seek(offset)
                    writer.write(pa.ipc.open_stream(self._spill).read_all())
                writer.commit()
            self.parts.append(writer.describe_part(name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spill.close()
