"""Detection of directories whose data files are not the rows of one complete table."""

import json
import posixpath
import re
from collections.abc import Collection

from adframe.cli._readers.storage import LocalStorage
from adframe.errors import InputError

DELTA_LAKE = "Delta Lake"

# For each format: a subdirectory of the table root, and a pattern for one of its entries.
_METADATA_DIRECTORIES = {
    DELTA_LAKE: ("_delta_log", None),
    "Apache Hudi": (".hoodie", None),
    "Spark Structured Streaming": ("_spark_metadata", None),
    "Apache Iceberg": ("metadata", r".*\.metadata\.json(\.gz)?|version-hint\.text"),
    "Lance": ("_versions", r".*\.manifest"),
    "Apache Paimon": ("snapshot", r"snapshot-\d+"),
}
_PATH_COMPONENTS = {
    "Hive ACID": r"(base_\d{7}|(delete_)?delta_\d{7}_\d{7})(_v?\d+)*|_orc_acid_version",
    "DuckLake": r"ducklake-[0-9a-f-]{36}.*\.parquet|.*\.ducklake(\.files)?",
}
_STAGING_DIRECTORY = re.compile(r"_temporary|__magic.*|\.(spark|hive)-staging.*")
_PARTIAL_FILE = re.compile(r".*\.(_COPYING_|crdownload|filepart|partial|inprogress|tmp)")

# A part that `quarantine` writes to a URL. It writes `_SUCCESS` in the root directory last.
_REMOTE_PART = re.compile(r"(?P<root>.*?)(/[^/]+=[^/]*)*/part\.\d+\.[0-9a-f]{12}\.\w+")


def detect_table_format(storage: LocalStorage, directory: str) -> str | None:
    """Return the name of the table format whose root is `directory`, if any."""
    for table_format, (name, pattern) in _METADATA_DIRECTORIES.items():
        path = posixpath.join(directory, name)
        if not (storage.contains_entry(directory, name) and storage.is_directory(path)):
            continue
        if pattern is None or any(re.fullmatch(pattern, n) for n in storage.list_directory(path)):
            return table_format
    return None


def make_format_error(location: str, table_format: str) -> InputError:
    return InputError(
        f"{location} is in the {table_format} table format, which is not supported: its data "
        "files can contain deleted or uncommitted rows. Export the table to Parquet or Delta Lake."
    )


def validate_data_path(storage: LocalStorage, path: str) -> None:
    """Raise InputError if a component of `path` identifies an unsupported table format."""
    for table_format, pattern in _PATH_COMPONENTS.items():
        if any(re.fullmatch(pattern, component) for component in path.split("/")):
            raise make_format_error(storage.format_path(path), table_format)


def is_staged_path(path: str) -> bool:
    return any(map(_STAGING_DIRECTORY.fullmatch, path.split("/")))


def validate_complete_file(storage: LocalStorage, path: str) -> None:
    if _PARTIAL_FILE.fullmatch(path):
        raise _make_unfinished_error(storage, *posixpath.split(path))
    if part := _REMOTE_PART.fullmatch(resolved_path := storage.resolve_path(path)):
        # The output directory itself can be named like a partition.
        directories = [
            d for d in storage.get_ancestors(resolved_path) if d.startswith(part["root"])
        ]
        if not any(storage.contains_entry(directory, "_SUCCESS") for directory in directories):
            raise InputError(
                f"{storage.format_path(path)} has no _SUCCESS marker, which indicates an "
                "unfinished write. Wait for the writer to finish, or rerun it."
            )


def validate_complete_directory(storage: LocalStorage, directory: str) -> None:
    """Raise InputError if `directory` contains the marker of a running or failed write."""
    names = storage.list_directory(directory)
    for name in names:
        is_uncommitted = name.startswith("_started_") and (
            name.replace("_started_", "_committed_") not in names
        )
        if is_uncommitted or _STAGING_DIRECTORY.fullmatch(name):
            raise _make_unfinished_error(storage, directory, name)
        if re.fullmatch(r"_committed_\d+", name):
            _validate_databricks_commit(storage, posixpath.join(directory, name), names)


def _validate_databricks_commit(storage: LocalStorage, path: str, names: Collection[str]) -> None:
    with storage.open_file(path) as file:
        removed_names = json.loads(file.read() or "{}").get("removed", ())
    if any(name in names for name in removed_names):
        raise InputError(
            f"{storage.format_path(path)} is a Databricks commit that lists existing data files "
            "as removed. Run VACUUM on the directory, or export the table to Delta Lake."
        )


def _make_unfinished_error(storage: LocalStorage, directory: str, name: str) -> InputError:
    return InputError(
        f"{storage.format_path(directory) or '.'} contains {name!r}, which indicates an unfinished "
        "write. Wait for the writer to finish, or rerun it and delete that entry."
    )
