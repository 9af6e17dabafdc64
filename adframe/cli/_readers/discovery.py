"""Expansion of arguments (files, directories, globs, URLs and ``-``) to input files."""

import os
import posixpath
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from adframe._storage.paths import add_storage_options, get_filesystem, is_url, normalize_location
from adframe.cli._readers import table_formats
from adframe.cli._readers.delta import DeltaFile, read_delta_log
from adframe.cli._readers.options import emit_file_warning
from adframe.cli._readers.partitions import parse_partition_values
from adframe.cli._readers.source import Format, Source, detect_format
from adframe.cli._readers.storage import LocalStorage, RemoteStorage
from adframe.errors import InputError

# Every other entry of a directory is read, so that no rows are skipped silently.
_IGNORED_NAME = re.compile(r"^[._]|^~\$|^readme|\.(md|crc|log|html|adf)$", re.IGNORECASE)


def find_sources(
    arguments: Sequence[str], temp_directory: Path, storage_options: Mapping[str, Any] | None = None
) -> list[Source]:
    """Return the files of `arguments` in order. Pipes and URLs are copied to `temp_directory`."""
    if arguments.count("-") > 1:
        raise InputError("Standard input (-) can be read only once.")
    local_finder = _SourceFinder(LocalStorage(temp_directory))
    sources = []
    for argument in arguments:
        if argument == "-":
            copy = local_finder.storage.copy_stream(sys.stdin.buffer)
            sources.append(detect_format("standard input", copy))
        elif is_url(argument) and not argument.startswith("file://"):
            filesystem, path = get_filesystem(add_storage_options(argument, storage_options))
            prefix = argument.rstrip("/").removesuffix(path.rstrip("/"))
            storage = RemoteStorage(temp_directory, filesystem, prefix)
            sources += _SourceFinder(storage).expand_path(path)
        else:
            path = normalize_location(argument) if is_url(argument) else argument
            path = os.path.expanduser(path)  # noqa: PTH111
            sources += local_finder.expand_path(path.replace(os.sep, "/"))
    if not sources:  # A Delta Lake table without active files is an empty batch.
        (empty_file := temp_directory / "empty").touch()
        sources.append(detect_format(arguments[0], empty_file))
    return sources


class _SourceFinder:
    """Expands the paths of one storage, and reads the metadata of each table once."""

    def __init__(self, storage: LocalStorage) -> None:
        self.storage = storage
        self._table_formats: dict[str, str | None] = {}
        self._delta_logs: dict[str, dict[str, DeltaFile]] = {}
        self._complete_directories: set[str] = set()

    def expand_path(self, argument: str) -> list[Source]:
        storage, pattern = self.storage, argument.rstrip("/") or argument
        is_literal = storage.path_exists(pattern)
        if is_literal:
            matches = {pattern: storage.is_directory(pattern)}
        else:
            matches = dict(storage.match_pattern(pattern))
            if posixpath.basename(pattern) in ("*", "**"):
                matches = {p: is_dir for p, is_dir in matches.items() if _is_data(p, is_dir)}
        location = storage.format_path(argument)
        if not matches:
            raise InputError(f"No file matches {location}")
        # A dictionary, because "**" matches both a directory and its entries.
        paths: dict[str, DeltaFile | None] = {}
        has_delta_table = False
        for match in sorted(matches, key=_get_sort_key):
            for path, delta_files in self._walk_path(match, matches[match]):
                has_delta_table |= delta_files is not None
                paths |= {path: None} if delta_files is None else delta_files
            if matches[match] or not is_literal:
                self._validate_parents(match, 0 if is_literal else _count_wildcard_levels(pattern))
        if not paths:
            if not has_delta_table:
                raise InputError(f"There are no tables in {location}")
            emit_file_warning(location, "skipped: no file is active in the Delta Lake log.")
        sources = []
        for path, copy in zip(paths, storage.fetch_files(list(paths)), strict=True):
            name = storage.format_path(path)
            if paths[path] is not None:
                sources.append(Source(name, copy, Format.PARQUET, delta_file=paths[path]))
            elif is_literal and path == pattern:
                sources.append(detect_format(name, copy))
            else:
                table_formats.validate_complete_file(storage, path)
                sources.append(detect_format(name, copy, parse_partition_values(path)))
        return sources

    def _walk_path(
        self, path: str, is_directory: bool
    ) -> Iterator[tuple[str, dict[str, DeltaFile] | None]]:
        """Yield each file under `path`, and each path in a Delta table with its active files."""
        storage, resolved_path = self.storage, self.storage.resolve_path(path)
        table_formats.validate_data_path(storage, resolved_path)
        if is_directory:
            storage.list_directory(resolved_path)  # One request replaces a probe for each format.
        root = self._find_delta_root(resolved_path, is_directory)
        if root is not None and (is_directory or _is_delta_managed(resolved_path, root)):
            yield path, self._select_active_files(root, resolved_path, is_directory)
        elif not is_directory:
            yield path, None
        else:
            self._validate_directory(resolved_path)
            listing = storage.list_directory(resolved_path)
            for name in sorted(listing, key=_get_sort_key):
                if _is_data(name, listing[name]):
                    yield from self._walk_path(posixpath.join(path, name), listing[name])

    def _find_delta_root(self, path: str, is_directory: bool) -> str | None:
        """Return the root of the Delta table that contains `path`. Raise for other formats."""
        for directory in [path] * is_directory + self.storage.get_ancestors(path):
            if directory not in self._table_formats:
                table_format = table_formats.detect_table_format(self.storage, directory)
                self._table_formats[directory] = table_format
            if (table_format := self._table_formats[directory]) == table_formats.DELTA_LAKE:
                return directory
            if table_format is not None:
                location = self.storage.format_path(directory)
                raise table_formats.make_format_error(location, table_format)
        return None

    def _select_active_files(
        self, root: str, path: str, is_directory: bool
    ) -> dict[str, DeltaFile]:
        if root not in self._delta_logs:
            log = read_delta_log(self.storage, root)
            self._delta_logs[root] = {
                posixpath.join(root, name): log[name] for name in sorted(log, key=_get_sort_key)
            }
        log = self._delta_logs[root]
        if is_directory:
            return {name: file for name, file in log.items() if name.startswith(f"{path}/")}
        return {path: log[path]} if path in log else {}

    def _validate_parents(self, path: str, level_count: int) -> None:
        """Check `level_count` parent directories of `path`, and those above partitions."""
        child = self.storage.resolve_path(path)
        if self._find_delta_root(child, False) is not None:
            return
        for level, parent in enumerate(self.storage.get_ancestors(child)):
            is_staged = table_formats.is_staged_path(child)
            if level >= level_count and "=" not in posixpath.basename(child) and not is_staged:
                return
            self._validate_directory(parent)
            child = parent

    def _validate_directory(self, directory: str) -> None:
        if directory not in self._complete_directories:
            table_formats.validate_complete_directory(self.storage, directory)
            self._complete_directories.add(directory)


def _count_wildcard_levels(pattern: str) -> int:
    """Return the minimum depth of a match below the literal prefix of `pattern`."""
    parts = re.sub(r"^[^*?[]*", "", pattern).split("/")
    return max(len(parts) - parts.count("**"), 1)


def _is_delta_managed(path: str, root: str) -> bool:
    """Return False for a file that a Delta writer cannot have written, such as a CSV export."""
    return path.endswith((".parquet", ".bin")) or path.startswith(f"{root}/_")


def _is_data(path: str, is_directory: bool) -> bool:
    name = posixpath.basename(path)
    return (is_directory and "=" in name) or not _IGNORED_NAME.search(name)


def _get_sort_key(path: str) -> list[str]:
    """Sort ``part.2`` before ``part.10``."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path).split("/")
