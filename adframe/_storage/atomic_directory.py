"""A directory of part files that replaces its target only when every part is written."""

import contextlib
import os
import re
import secrets
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from adframe._storage.paths import (
    Location,
    create_parent_directory,
    get_filesystem,
    is_object_store,
    is_url,
    make_temporary_path,
    move_file,
    normalize_location,
    validate_bucket,
)
from adframe._storage.redaction import redact_errors, redact_url
from adframe._storage.table_writer import FORMATS, get_suffix
from adframe.errors import InputError

_SUCCESS_MARKER = "_SUCCESS"
_OUTPUT_FILE = re.compile(r"([^/]+=[^/]*/)*part\.\d+(\.\w+)+|_metadata|_common_metadata|_SUCCESS")
_CONCURRENT_REQUESTS = 16


def open_directory(location: Location) -> AtomicDirectory:
    is_remote = is_url(normalize_location(location))
    return _RemoteDirectory(location) if is_remote else _LocalDirectory(location)


class AtomicDirectory(ABC):
    """Parts are written under `staging`, and discarded on exit unless committed.

    Their names end in `suffix`: Parquet's, unless the directory has another format's suffix.
    """

    def __init__(self, location: Location) -> None:
        self._location, self._name = location, redact_url(location)
        self._filesystem, self._path = get_filesystem(location)
        self.suffix = get_suffix(location) if get_suffix(location) in FORMATS else ".parquet"
        self.staging = make_temporary_path(normalize_location(location))
        self._staging_path = get_filesystem(self.staging)[1]

    def __enter__(self) -> Self:
        with redact_errors(self._location):
            self._prepare()
        return self

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def _publish(self) -> None: ...

    @abstractmethod
    def __exit__(self, *exception: object) -> None: ...

    def _list_files(self, path: str) -> set[str]:
        """Return the relative paths of the files under `path`, without directory placeholders."""
        self._filesystem.invalidate_cache()
        names = (name[len(path) + 1 :] for name in self._filesystem.find(path))
        return {name for name in names if name and not name.endswith("/")}

    def _list_replaced_files(self) -> set[str]:
        """Return the target's files. Raise InputError unless all belong to a previous output."""
        names = self._list_files(self._path)
        if (
            not names
            and self._filesystem.isfile(self._path)
            and not self._filesystem.isdir(self._path)
        ):
            raise InputError(
                f"{self._name!r} is a file, and Dask or partitioned output is a directory."
            )
        if unrelated := sorted(name for name in names if not _OUTPUT_FILE.fullmatch(name)):
            raise InputError(
                f"The directory {self._name!r} would be replaced, and contains other files, such "
                f"as {unrelated[0]!r}. Choose a new directory."
            )
        return names

    def verify_parts(self, expected: Collection[str]) -> None:
        """Check that the `expected` relative paths are staged, and delete all other files."""
        with redact_errors(self._location):
            staged = self._list_files(self._staging_path)
            if missing := set(expected) - staged:
                raise InputError(
                    f"The part {min(missing)!r} of {self._name!r} cannot be seen from here. Write "
                    "to a disk that the client and all workers share, or to an fsspec URL. "
                    "Partition values that differ only by case need a case-sensitive file system."
                )
            for name in staged.difference(expected):  # written by a terminated worker
                self._filesystem.rm_file(f"{self._staging_path}/{name}")

    def commit(self) -> None:
        with redact_errors(self._location):
            self._publish()


class _LocalDirectory(AtomicDirectory):
    """Commits by renaming the directory."""

    def _prepare(self) -> None:
        self._list_replaced_files()
        target, staging = Path(self._path), Path(self._staging_path)
        staging.mkdir(0o700 if target.exists() else 0o777, parents=True)
        if target.exists():
            status = target.stat()
            if status.st_gid != staging.stat().st_gid:
                with contextlib.suppress(PermissionError):
                    os.chown(staging, -1, status.st_gid)
            staging.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)

    def _publish(self) -> None:
        self._list_replaced_files()
        target, backup = Path(self._path), Path(make_temporary_path(self._path))
        try:
            if target.exists():
                shutil.copymode(target, self._staging_path)
                target.rename(backup)
            Path(self._staging_path).rename(target)
        finally:
            if backup.exists() and not target.exists():
                backup.rename(target)
            shutil.rmtree(backup, ignore_errors=True)

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(self._staging_path, ignore_errors=True)


class _RemoteDirectory(AtomicDirectory):
    """Commits file by file. The marker exists only while the target is one complete output."""

    def _prepare(self) -> None:
        if is_object_store(self._filesystem) and "/" not in self._path:
            raise InputError(f"{self._name!r} is a bucket. Pass a directory in that bucket.")
        validate_bucket(self._location)
        self._list_replaced_files()
        # With unique names, no new part overwrites a previous one before the commit succeeds.
        self.suffix = f".{secrets.token_hex(6)}{self.suffix}"

    def _run_concurrently(self, function: Callable[[str], object], names: Iterable[str]) -> None:
        """Call `function` on each name. No call is running when this returns or raises."""
        thread_count = _CONCURRENT_REQUESTS if is_object_store(self._filesystem) else 1
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(function, names))

    def _delete_files(self, path: str, names: Iterable[str]) -> None:
        self._run_concurrently(lambda name: self._filesystem.rm_file(f"{path}/{name}"), names)

    def _move_part(self, name: str) -> None:
        create_parent_directory(self._filesystem, f"{self._path}/{name}")
        move_file(self._filesystem, f"{self._staging_path}/{name}", f"{self._path}/{name}")

    def _write_marker(self) -> None:
        self._filesystem.pipe_file(f"{self._path}/{_SUCCESS_MARKER}", b"")

    def _publish(self) -> None:
        previous, parts = self._list_replaced_files(), self._list_files(self._staging_path)
        try:
            self._delete_files(self._path, previous & {_SUCCESS_MARKER})
            self._run_concurrently(self._move_part, parts)
        except BaseException:
            self._delete_files(self._path, parts & self._list_files(self._path))
            if (
                _SUCCESS_MARKER in previous
                and self._list_files(self._path) | {_SUCCESS_MARKER} == previous
            ):
                self._write_marker()
            raise
        self._delete_files(self._path, previous - {_SUCCESS_MARKER})
        if self._list_files(self._path) != parts:
            raise InputError(
                f"Another process changed {self._name!r} during the commit, so {_SUCCESS_MARKER} "
                "was not written. Run the job again, with one writer for each directory."
            )
        self._write_marker()

    def __exit__(self, *exception: object) -> None:
        # Cleanup can fail for the same reason as the write, and must not replace that error.
        with contextlib.suppress(Exception):
            self._delete_files(self._staging_path, self._list_files(self._staging_path))
            if not is_object_store(self._filesystem):
                for directory, _, _ in self._filesystem.walk(self._staging_path, topdown=False):
                    self._filesystem.rmdir(directory)
