"""Stream Arrow tables into an atomic Parquet, IPC, CSV, NDJSON or Excel file."""

import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple
lazy from bz2 import BZ2Compressor
lazy from compression.zstd import ZstdCompressor

import polars as pl
import pyarrow as pa
lazy from pyarrow.parquet import ParquetWriter

from adframe._arrow import contains_type, convert_to_series, decode_run_ends
from adframe._formatting import format_names
from adframe._storage.atomic_file import AtomicFile
from adframe._storage.paths import Location
from adframe._storage.redaction import redact_errors, redact_url
from adframe._storage.workbook import WorkbookEncoder
from adframe.errors import InputError, import_extra

_TEXT_FORMATS = {".csv": "csv", ".tsv": "tsv", ".ndjson": "ndjson", ".jsonl": "ndjson"}
_UNCOMPRESSED_FORMATS = {
    ".parquet": "parquet", ".pq": "parquet", ".arrow": "ipc", ".ipc": "ipc", ".feather": "ipc",
    ".xlsx": "xlsx", **_TEXT_FORMATS,
}  # fmt: skip
_COMPRESSORS: dict[str, Callable[[], Any]] = {
    ".gz": lambda: zlib.compressobj(wbits=31),  # 31 selects the gzip container
    ".bz2": lambda: BZ2Compressor(),
    ".zst": lambda: ZstdCompressor(),
}
FORMATS = _UNCOMPRESSED_FORMATS | {
    suffix + compression: name
    for suffix, name in _TEXT_FORMATS.items()
    for compression in _COMPRESSORS
}
_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 1 << 17, 16 << 20


def get_suffix(location: Location) -> str:
    """Return the lowercase suffix, such as ``.csv`` or ``.csv.gz``."""
    path = PurePosixPath(os.fspath(location).lower())
    return "".join(path.suffixes[-2:]) if path.suffix in _COMPRESSORS else path.suffix


def _is_writable_type(dtype: Any, file_format: str) -> bool:
    if isinstance(dtype, pl.BaseExtension):  # its storage, such as a period's ordinal, is no value
        return False
    if not dtype.is_nested():
        return dtype != pl.Binary and (dtype != pl.Duration or file_format in ("ndjson", "xlsx"))
    if isinstance(dtype, pl.Struct):
        children = [field.dtype for field in dtype.fields]
    else:
        children = [dtype.key, dtype.value] if isinstance(dtype, pl.Map) else [dtype.inner]
    return file_format == "ndjson" and all(_is_writable_type(c, file_format) for c in children)


def _validate_types(frame: pl.DataFrame, file_format: str) -> None:
    if names := [n for n, t in frame.schema.items() if not _is_writable_type(t, file_format)]:
        raise InputError(
            f"{file_format.upper()} cannot hold the type of {format_names(names)}. "
            "Write to a .parquet or .arrow file."
        )


def format_text(frame: pl.DataFrame, file_format: str, *, include_header: bool) -> str:
    """Return `frame` as "csv", "tsv" or "ndjson". Raise InputError for an unsupported type."""
    _validate_types(frame, file_format)
    if file_format == "ndjson":
        return frame.write_ndjson()
    separator = "," if file_format == "csv" else "\t"
    return frame.write_csv(separator=separator, include_header=include_header)


class _TextEncoder:
    def __init__(self, file: IO[bytes], suffix: str) -> None:
        self._file, self._format, self._is_first = file, FORMATS[suffix], True
        create_compressor = _COMPRESSORS.get(f".{suffix.rpartition('.')[2]}")
        self._compressor = create_compressor() if create_compressor else None

    def write_frame(self, frame: pl.DataFrame) -> None:
        data = format_text(frame, self._format, include_header=self._is_first).encode()
        self._file.write(self._compressor.compress(data) if self._compressor else data)
        self._is_first = False

    def close(self) -> None:
        if self._compressor:
            self._file.write(self._compressor.flush())


class PartFile(NamedTuple):
    name: str  # relative to the output directory
    schema: pa.Schema
    non_null_columns: frozenset[str]


def validate_output_format(location: Location) -> None:
    if get_suffix(location) not in FORMATS:
        raise InputError(
            f"Cannot infer the format of {redact_url(location)!r}. Use one of the suffixes "
            f"{', '.join(_UNCOMPRESSED_FORMATS)}. Text formats can add {', '.join(_COMPRESSORS)}."
        )
    if get_suffix(location) == ".xlsx":
        import_extra("xlsxwriter", "excel")


class TableWriter(AtomicFile):
    """Takes the format from the file's suffix, and the schema from the first table."""

    def __init__(self, location: Location) -> None:
        validate_output_format(location)
        super().__init__(location)
        self._format = FORMATS[get_suffix(location)]
        self._buffer: list[pa.Table] = []
        self._encoder: Any = None
        self._schema = pa.schema([])
        self._non_null_columns: set[str] = set()

    def write(self, table: pa.Table) -> None:
        for index, field in enumerate(table.schema if self._format != "ipc" else ()):
            if contains_type(field.type, pa.types.is_run_end_encoded):
                column = decode_run_ends(table[index])
                table = table.set_column(index, field.with_type(column.type), column)
        self._buffer.append(table)
        row_count = sum(map(len, self._buffer))
        byte_count = sum(each.get_total_buffer_size() for each in self._buffer)
        if (
            row_count >= _ROW_GROUP_ROWS
            or byte_count >= _ROW_GROUP_BYTES
            or len(self._buffer) >= 64
        ):
            self._flush()

    def describe_part(self, name: str) -> PartFile:
        """Describe the finished file, whose relative path is `name`."""
        return PartFile(name, self._schema, frozenset(self._non_null_columns))

    def _flush(self) -> None:
        table, self._buffer = _replace_null_dictionaries(pa.concat_tables(self._buffer)), []
        self._schema = table.schema
        self._non_null_columns.update(
            name
            for name, column in zip(table.column_names, table.columns, strict=True)
            if column.null_count < len(column)
        )
        # Encoding needs memory in proportion to its input, and so does reading a row group.
        # IPC is written without a copy, and would repeat the buffers that slices share.
        slice_count = 1 if self._format == "ipc" else max(1, table.nbytes // _ROW_GROUP_BYTES)
        slice_rows = max(1, -(-len(table) // slice_count))
        with redact_errors(self._location):
            for start in range(0, max(len(table), 1), slice_rows):
                self._encode(table.slice(start, slice_rows))

    def _encode(self, table: pa.Table) -> None:
        if self._format == "ipc":
            table = _decode_dictionaries(table)
            self._encoder = self._encoder or pa.ipc.new_file(self.file, table.schema)
            self._encoder.write_table(table)
        elif self._format == "parquet":
            self._encoder = self._encoder or _create_parquet_writer(self.file, table.schema)
            self._encoder.write_table(table)
        elif self._format == "xlsx":
            self._encoder = self._encoder or WorkbookEncoder(self.file)
            _validate_types(frame := _convert_to_frame(table), self._format)
            self._encoder.write_frame(frame)
        else:
            self._encoder = self._encoder or _TextEncoder(self.file, get_suffix(self._location))
            self._encoder.write_frame(_convert_to_frame(table))

    def finish(self) -> None:
        if self._buffer:
            self._flush()
        with redact_errors(self._location):
            if isinstance(self._encoder, WorkbookEncoder):
                self._encoder.finish()
            self._close_encoder()
        super().finish()

    def _close_encoder(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder is not None:
            try:
                encoder.close()
            finally:
                if self._format == "parquet":
                    encoder.is_open = False  # otherwise its finalizer retries

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(Exception):  # it must not replace the error that stopped writing
            self._close_encoder()
        super().__exit__(*exception)


def _convert_to_frame(table: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(
        list(map(convert_to_series, table.column_names, table.columns, strict=True))
    )


def _create_parquet_writer(file: Any, schema: pa.Schema) -> Any:
    # Dictionary encoding of floats dominates the write time, and rarely reduces the size.
    dictionary_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    try:
        return ParquetWriter(file, schema, use_dictionary=dictionary_columns)
    except pa.ArrowException:
        for field in schema:  # PyArrow's error does not name the column
            try:
                ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
            except pa.ArrowException:
                raise InputError(
                    f"Parquet cannot hold the column {field.name!r} of the Arrow type "
                    f"{field.type}. Write to an .arrow file, or drop the column."
                ) from None
        raise


def _replace_null_dictionaries(table: pa.Table) -> pa.Table:
    """Give the null type to a categorical column with no categories, which Parquet cannot store."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and field.type.value_type == pa.null():
            table = table.set_column(index, field.name, pa.nulls(len(table)))
    return table


def _decode_dictionaries(table: pa.Table) -> pa.Table:
    """An IPC file has one dictionary per column, and only an Enum's is the same in every batch."""
    for index, field in enumerate(table.schema):
        is_enum = any(b"ENUM" in key for key in field.metadata or {})
        if pa.types.is_dictionary(field.type) and not is_enum:
            table = table.set_column(index, field.name, table[index].cast(field.type.value_type))
    return table
