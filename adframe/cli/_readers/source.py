"""One input file, and the detection of its format and compression."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pyarrow as pa

from adframe.cli._readers.delta import DeltaFile
from adframe.cli._readers.partitions import PartitionValues
from adframe.errors import InputError


class Format(enum.Enum):
    TEXT = "delimited text"
    PARQUET = "Parquet"
    IPC = "Arrow IPC"
    IPC_STREAM = "an Arrow stream"
    NDJSON = "NDJSON (one JSON object a line)"
    WORKBOOK = "a workbook"


_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    # The compression level, then the marker of a block or of an empty stream.
    **{b"BZh%d%b" % (n, marker): "bz2" for n in range(1, 10) for marker in (b"1AY", b"\x17rE")},
}
_SIGNATURES = {
    b"PAR1\x15": Format.PARQUET,
    b"ARROW1\0": Format.IPC,
    b"\xff\xff\xff\xff": Format.IPC_STREAM,
    b"PK\x03\x04": Format.WORKBOOK,
    b"\xd0\xcf\x11\xe0": Format.WORKBOOK,
    b'{"': Format.NDJSON,
}
_FOOTERS = {Format.PARQUET: (b"PAR1", b"PARE"), Format.IPC: (b"ARROW1",)}
_MARKUP_SIGNATURES = (b"<!doctyp", b"<html", b"<?xml")
# A corrupt file has no signature; its error message must still name the intended format.
_SUFFIXES = {
    **dict.fromkeys([".parquet", ".pq"], Format.PARQUET),
    **dict.fromkeys([".arrow", ".ipc", ".feather"], Format.IPC),
    **dict.fromkeys([".ndjson", ".jsonl", ".json"], Format.NDJSON),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".ods"], Format.WORKBOOK),
}


@dataclass(frozen=True)
class Source:
    """An input file. `name` is its path or URL, and `path` is the file or its local copy."""

    name: str
    path: Path
    format: Format
    compression: str | None = None
    partition_values: PartitionValues = ()
    delta_file: DeltaFile | None = None

    def open_stream(self) -> Any:
        return pa.input_stream(self.path.open("rb"), compression=self.compression)

    @contextmanager
    def add_file_context(self) -> Iterator[None]:
        """Add `name` to the message of any error raised while the file is read."""
        try:
            yield
        except InputError as error:
            raise InputError(t"{self.name}: {error.message}") from None
        except (pl.exceptions.PolarsError, pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.name} could not be read as {self.format.value}: {cause}"
            ) from error


def detect_format(name: str, path: Path, partition_values: PartitionValues = ()) -> Source:
    """Return the source whose format matches the first bytes of `path`, or the suffix of `name`."""
    source = Source(name, path, Format.TEXT, partition_values=partition_values)
    with path.open("rb") as file:
        start = file.read(8)
    if not start:  # A zero-byte file is an empty batch, regardless of its suffix.
        return source
    compression = next((c for magic, c in _COMPRESSIONS.items() if start.startswith(magic)), None)
    if compression:
        source = replace(source, compression=compression)
        with source.add_file_context(), source.open_stream() as stream:
            start = stream.read(8)
        if not start:
            return source
    if start.lstrip().lower().startswith(_MARKUP_SIGNATURES):
        raise InputError(
            f"{name} is HTML or XML, not a table. It may be the error response of a download."
        )
    by_suffix = _SUFFIXES.get(PurePosixPath(name).suffix.lower(), Format.TEXT)
    by_signature = (format for magic, format in _SIGNATURES.items() if start.startswith(magic))
    format = next(by_signature, None)
    if format in _FOOTERS and not compression:
        _validate_footer(name, path, format)
    return replace(source, format=format or by_suffix)


def _validate_footer(name: str, path: Path, format: Format) -> None:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 8, 0))
        if not file.read().endswith(_FOOTERS[format]):
            raise InputError(
                f"{name} could not be read as {format.value}: it has no footer, so it is "
                "truncated or still being written."
            )
