"""A read-only memory map that detects in-place modification of its file."""

import contextlib
import mmap
import os
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import IO

from adframe.errors import SavedFileError

if sys.platform == "linux":
    import fcntl


def _acquire_lease(descriptor: int) -> int | None:
    """Return a new descriptor with a read lease, or None if the system grants none.

    A lease blocks every `open` for writing, and `truncate`, until it is released. Linux grants
    one to the owner of a local file.

    Raises:
        BlockingIOError: A process has the file open for writing.
    """
    if sys.platform != "linux":
        return None
    try:  # a lease belongs to an open file description, which threads and forks must not share
        lease = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    except OSError:
        return None
    try:
        fcntl.fcntl(lease, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, is fatal
        fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        os.close(lease)
        if isinstance(error, BlockingIOError):
            raise
        return None
    return lease


def _release_lease(lease: int | None) -> None:
    if sys.platform == "linux" and lease is not None:
        with contextlib.suppress(OSError):  # it has expired if a writer waited for too long
            fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a fork may hold a duplicate
        os.close(lease)


class MappedFile:
    """A mapped file. Read `buffer` only inside `guard`."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name, self._descriptor = name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._status, self._is_modified = os.fstat(self._descriptor), False
        self.buffer = mmap.mmap(
            self._descriptor, self._status.st_size, access=mmap.ACCESS_READ, trackfd=False
        )
        # Network file systems deny a lease with the same error code as a writer causes.
        self._supports_leases = False
        with contextlib.suppress(BlockingIOError):
            lease = _acquire_lease(self._descriptor)
            self._supports_leases = lease is not None
            _release_lease(lease)

    @contextlib.contextmanager
    def guard(self, verify_content: Callable[[], bool]) -> Iterator[None]:
        """Raise SavedFileError if the content changes before or during the block.

        Args:
            verify_content: Compares checksums. It runs when a timestamp has changed, which
                `touch`, `chmod` and an atomic replacement also cause.
        """
        try:
            lease = _acquire_lease(self._descriptor) if self._supports_leases else None
        except BlockingIOError:
            raise self._build_error() from None
        try:
            before = os.fstat(self._descriptor)
            if before.st_size != self._status.st_size:
                self._is_modified = True
            elif not self._is_modified and _get_times(before) != _get_times(self._status):
                self._is_modified = not verify_content()
                if not self._is_modified:
                    self._status = before
            if self._is_modified:
                raise self._build_error()
            try:
                yield
            finally:
                after = os.fstat(self._descriptor)
                if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                    raise self._build_error()
        finally:
            _release_lease(lease)

    def _build_error(self) -> SavedFileError:
        return SavedFileError(
            f"{self._name!r} was opened for writing or modified in place after it was loaded. "
            "Load it again. To replace a file that is in use, write a new file and rename it "
            "over the old one, as save() does."
        )


def _get_times(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_ctime_ns
