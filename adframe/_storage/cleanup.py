"""Delete cached segments and the unused segments of a store, excluding concurrent fits."""

import contextlib
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from adframe._storage.archive import Archive
from adframe._storage.atomic_file import open_atomic
from adframe._storage.paths import (
    Location,
    add_storage_options,
    get_filesystem,
    is_url,
    join_location,
    normalize_location,
)
from adframe._storage.redaction import redact_errors, redact_url
from adframe._storage.segments import MANIFEST_NAME, get_cache_directory, get_location_type
from adframe.errors import InputError, SavedFileError

_SEGMENT_FILE = re.compile(r"[0-9a-f]{32}\.adf")
_TEMPORARY_FILE = re.compile(r"\.[0-9a-f]{32}\.adf\.\w+\.tmp")
_ABANDONED_DOWNLOAD_SECONDS = 3600
_LOCK_TIMEOUT_SECONDS, _POLL_SECONDS = 60.0, 0.2


def _list_names(directory: Location) -> list[str]:
    filesystem, path = get_filesystem(directory)
    with contextlib.suppress(FileNotFoundError), redact_errors(directory):
        return [name.rpartition("/")[2] for name in filesystem.ls(path, detail=False)]
    return []


def _delete_file(location: Location) -> None:
    filesystem, path = get_filesystem(location)
    with contextlib.suppress(FileNotFoundError), redact_errors(location):
        filesystem.rm_file(path)


@contextlib.contextmanager
def _hold_lock(store: Location, operation: str, conflict: str, timeout: float) -> Iterator[None]:
    """Create a lock file, and then wait until there is none for the operation `conflict`.

    Each side creates its file before it lists the others, so at least one sees the conflict.
    """
    lock = join_location(store, f".{operation}-{secrets.token_hex(8)}.lock")
    try:
        with open_atomic(lock):
            pass
        deadline, pattern = time.monotonic() + timeout, re.compile(rf"\.{conflict}-\w+\.lock")
        while names := list(filter(pattern.fullmatch, _list_names(store))):
            if time.monotonic() >= deadline:
                raise InputError(
                    f"A {conflict} is in progress in the store {redact_url(store)!r}. Retry when "
                    f"it has finished. If its process was killed, delete its lock file {names[0]}."
                )
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        with contextlib.suppress(OSError):  # it must not replace the operation's error or result
            _delete_file(lock)


@contextlib.contextmanager
def protect_new_segments(store: Location | None) -> Iterator[None]:
    """Block `prune_store` while a fit writes segments that no manifest lists yet."""
    location_type = None if store is None else get_location_type(store)
    if store is None or location_type == "file":  # the fit rejects a file
        yield
        return
    try:
        with _hold_lock(store, "fit", "cleanup", _LOCK_TIMEOUT_SECONDS):
            yield
    finally:
        if location_type is None and not is_url(store):
            with contextlib.suppress(OSError):  # it is empty only after a failed fit
                Path(store).rmdir()


def _read_used_names(store: Location) -> set[str]:
    """Return the segment files of every manifest in `store`, since a renamed copy loads too."""
    used_names = set()
    for name in {MANIFEST_NAME, *(name for name in _list_names(store) if name.endswith(".adf"))}:
        archive = Archive.open(join_location(store, name))
        digests = archive.content.get("segments") if isinstance(archive.content, dict) else None
        if name == MANIFEST_NAME and not digests:
            raise SavedFileError(f"{archive.name!r} is not the manifest of a store.")
        used_names |= {f"{digest}.adf" for digest in digests or ()}
    return used_names


def prune_store(store: Location, *, storage_options: Mapping[str, Any] | None = None) -> int:
    """Delete the segments that earlier or failed fits on Dask left in a store.

    A domain that was loaded before the store's last fit must be loaded again afterwards.

    Args:
        store: The store's directory, as a path or an fsspec URL.
        storage_options: The fsspec options for a URL.

    Returns:
        The number of deleted files.

    Raises:
        InputError: If a fit into `store` is in progress.
        SavedFileError: If `store` has no readable manifest.

    Examples:
        >>> import tempfile, dask.array, numpy as np, adframe as adf
        >>> with tempfile.TemporaryDirectory() as store:
        ...     for values in ([[0.0], [1.0], [3.0]], [[0.0], [2.0], [5.0]]):
        ...         _ = adf.ApplicabilityDomain().fit(dask.array.asarray(values), store=store)
        ...     adf.prune_store(store)
        1
    """
    store = normalize_location(add_storage_options(store, storage_options))
    is_directory = get_location_type(store) == "directory"
    if not is_directory or MANIFEST_NAME not in _list_names(store):
        raise SavedFileError(
            f"{redact_url(store)!r} is not a store directory: it has no {MANIFEST_NAME}. "
            "Only a fit on Dask writes segments as separate files."
        )
    with _hold_lock(store, "cleanup", "fit", timeout=0):
        used_names, directory = _read_used_names(store), join_location(store, "segments")
        unused_names = [
            name
            for name in _list_names(directory)
            if name not in used_names
            and (_SEGMENT_FILE.fullmatch(name) or _TEMPORARY_FILE.fullmatch(name))
        ]
        for name in unused_names:
            _delete_file(join_location(directory, name))
    return len(unused_names)


def _is_cache_file(path: Path) -> bool:
    if _TEMPORARY_FILE.fullmatch(path.name):
        return time.time() - path.stat().st_mtime > _ABANDONED_DOWNLOAD_SECONDS
    return bool(_SEGMENT_FILE.fullmatch(path.name))


def clear_cache() -> int:
    """Delete this machine's copies of the segments of remote stores, which hold training data.

    The directory is ``ADFRAME_CACHE_DIR``, by default ``~/.cache/adframe``. A running job keeps
    the segments that it has opened, and downloads the others again.

    Returns:
        The number of deleted files.

    Raises:
        OSError: If a file cannot be deleted.

    Examples:
        >>> import os, tempfile, unittest.mock, adframe as adf
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     with unittest.mock.patch.dict(os.environ, ADFRAME_CACHE_DIR=directory):
        ...         adf.clear_cache()
        0
    """
    deleted_count = 0
    for path in get_cache_directory().glob("*"):
        with contextlib.suppress(FileNotFoundError):  # another process renamed or deleted it
            if _is_cache_file(path):
                path.unlink()
                deleted_count += 1
    return deleted_count
