"""The data files of a Delta Lake table's current version, read from its transaction log."""

import posixpath
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from adframe._formatting import format_names
from adframe.cli._readers.storage import LocalStorage, RemoteStorage
from adframe.errors import InputError, import_extra

# `columnMapping` is supported only while its mode is "none".
_SUPPORTED_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
_MAX_READER_VERSION = 3


@dataclass(frozen=True)
class DeltaFile:
    """The log's metadata for one data file. `row_mask` is False for deleted rows."""

    schema: pl.Schema
    partition_values: dict[str, Any]
    row_mask: pl.Series | None


def read_delta_log(storage: LocalStorage, root: str) -> dict[str, DeltaFile]:
    """Return the active files of the table at `root`, keyed by their paths relative to it."""
    deltalake = import_extra("deltalake", "delta")
    try:
        is_remote = isinstance(storage, RemoteStorage)
        local_root = _download_metadata(storage, root) if is_remote else Path(root)
        table = deltalake.DeltaTable(local_root.resolve().as_uri())
        _validate_protocol(table)
        return _read_active_files(table)
    except (InputError, deltalake.exceptions.DeltaError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{storage.format_path(root)} could not be read as a Delta Lake table: {cause}"
        ) from error


def scan_delta_files(paths: Sequence[Path], metadata: DeltaFile) -> pl.LazyFrame:
    """Scan data files that have equal `metadata`, with the table's current schema."""
    schema, partition_values = metadata.schema, metadata.partition_values
    table = pl.scan_parquet(
        list(paths),
        glob=False,
        hive_partitioning=False,
        schema={name: dtype for name, dtype in schema.items() if name not in partition_values},
        missing_columns="insert",
        extra_columns="ignore",
        cast_options=pl.ScanCastOptions(
            integer_cast="upcast",
            float_cast="upcast",
            datetime_cast=["nanosecond-downcast", "convert-timezone"],
            missing_struct_fields="insert",
            categorical_to_string="allow",
        ),
    )
    if metadata.row_mask is not None:
        index_name = max(schema, key=len) + "_index"  # Longer than every column name.
        is_deleted = pl.col(index_name).is_in((~metadata.row_mask).arg_true().implode())
        table = table.with_row_index(index_name).filter(~is_deleted)
    literals = (pl.lit(value, schema[name]).alias(name) for name, value in partition_values.items())
    return table.with_columns(literals).select(pl.selectors.by_name(schema.names()))


def _validate_protocol(table: Any) -> None:
    protocol = table.protocol()
    unsupported = set(protocol.reader_features or ()) - _SUPPORTED_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        unsupported.add("columnMapping")
    if protocol.min_reader_version > _MAX_READER_VERSION:
        unsupported.add(f"minReaderVersion={protocol.min_reader_version}")
    if unsupported:
        raise InputError(
            f"it requires {format_names(sorted(unsupported))}, which is not supported. "
            "Export the table to Parquet."
        )


def _read_active_files(table: Any) -> dict[str, DeltaFile]:
    schema = pl.Schema(table.schema())
    actions = pl.DataFrame(table.get_add_actions())
    if actions.is_empty():
        return {}
    paths = [unquote(path) for path in actions["path"]]
    for path in paths:
        if ":/" in path or path.startswith("/") or ".." in path.split("/"):
            raise InputError(
                f"its log refers to {path!r}, which is not relative to the table root, as in a "
                "shallow clone. Export the table to Parquet."
            )
    row_masks = {}
    if "deletionVectors" in (table.protocol().reader_features or ()):
        vectors = pl.DataFrame(table.deletion_vectors())
        root_prefix = unquote(table.table_uri).rstrip("/") + "/"
        for uri, mask in zip(vectors["filepath"], vectors["selection_vector"], strict=True):
            row_masks[unquote(uri).removeprefix(root_prefix)] = mask
        if unmatched_paths := row_masks.keys() - set(paths):
            raise InputError(f"the deletion vector of {min(unmatched_paths)!r} has no data file.")
    is_partitioned = bool(table.metadata().partition_columns)
    partitions = actions["partition"].to_list() if is_partitioned else [{}] * len(paths)
    return {
        path: DeltaFile(schema, partition_values, row_masks.get(path))
        for path, partition_values in zip(paths, partitions, strict=True)
    }


def _download_metadata(storage: LocalStorage, root: str) -> Path:
    """Copy the log and the deletion vectors, so that only fsspec needs credentials."""
    local_root = Path(tempfile.mkdtemp(dir=storage.temp_directory))
    # The log is listed first: the deletion vectors that it refers to exist by then.
    for pattern in (["_delta_log", "**"], ["**", "deletion_vector_*.bin"]):
        paths = [
            path for path, is_directory in storage.match_parts(root, pattern) if not is_directory
        ]
        for path, copy in zip(paths, storage.fetch_files(paths), strict=True):
            target = local_root / posixpath.relpath(path, root)
            if target.resolve().is_relative_to(local_root.resolve()):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(copy, target)
    return local_root
