"""A file that replaces its target atomically."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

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
from adframe.errors import InputError


class AtomicFile:
    """A file that replaces its target on `commit`. It is discarded on exit unless committed."""

    def __init__(self, location: Location) -> None:
        self._location, self._remote = location, None
        self._path = os.fspath(normalize_location(location))
        if is_url(self._path):
            self._remote, self._path = get_filesystem(location)
        self._is_upload = self._remote is not None and is_object_store(self._remote)
        self._is_committed = False
        self._temporary_path = make_temporary_path(self._path)
        with redact_errors(location):
            self.file: IO[bytes] = (
                self._open_local() if self._remote is None else self._open_remote(self._remote)
            )

    def _create_target_error(self) -> InputError:
        return InputError(
            f"{redact_url(self._location)!r} exists and is not a file. Pass a file path."
        )

    def _open_local(self) -> IO[bytes]:
        target = Path(self._path)
        if target.exists() and not target.is_file():
            raise self._create_target_error()
        target.parent.mkdir(parents=True, exist_ok=True)
        file = Path(self._temporary_path).open("xb")  # noqa: SIM115
        if target.exists():
            shutil.copymode(target, self._temporary_path)
        return file

    def _open_remote(self, filesystem: Any) -> IO[bytes]:
        validate_bucket(self._location)
        if filesystem.isdir(self._path):
            raise self._create_target_error()
        create_parent_directory(filesystem, self._path)
        if self._is_upload:
            return filesystem.open(self._path, "wb", autocommit=False)
        return filesystem.open(self._temporary_path, "wb")

    def finish(self) -> None:
        """Flush all data, so that a write error is raised before any target is replaced."""
        with redact_errors(self._location):
            if self._remote is None and not self.file.closed:
                self.file.flush()
                os.fsync(self.file.fileno())
            self.file.close()

    def commit(self) -> None:
        self.finish()
        with redact_errors(self._location):
            if self._remote is None:
                Path(self._temporary_path).replace(self._path)
            elif self._is_upload:
                self.file.commit()  # type: ignore[attr-defined]
                self._remote.invalidate_cache()
            else:
                move_file(self._remote, self._temporary_path, self._path)
        self._is_committed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_committed:
            return
        # Cleanup can fail for the same reason as the write, and must not replace that error.
        with contextlib.suppress(Exception):
            if self._is_upload:
                self.file.closed = True  # type: ignore[misc]  # or the finalizer uploads the buffer
                self.file.discard()  # type: ignore[attr-defined]
            else:
                self.file.close()
        if self._remote is None:
            Path(self._temporary_path).unlink(missing_ok=True)
        elif not self._is_upload:
            with contextlib.suppress(Exception):
                self._remote.rm_file(self._temporary_path)


@contextlib.contextmanager
def open_atomic(location: Location) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `location` if the block succeeds."""
    with redact_errors(location), AtomicFile(location) as atomic_file:
        yield atomic_file.file
        atomic_file.commit()
