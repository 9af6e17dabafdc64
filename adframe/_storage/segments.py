"""Spill, cache and memory-map index segments, in a temporary file or a store directory."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from adframe._arrays import Array, NamedArrays, allocate_aligned, make_readonly_view
from adframe._storage.archive import Archive, ArchiveWriter, compute_digest, write_archive
from adframe._storage.format_checks import translate_format_errors
from adframe._storage.paths import Location, get_filesystem, is_url, join_location
from adframe._storage.redaction import redact_errors, redact_url
from adframe.errors import SavedFileError

MANIFEST_NAME = "domain.adf"

type SegmentValidator = Callable[[NamedArrays], None]


def get_location_type(location: Location) -> str | None:
    """Return "file", "directory", or None if `location` does not exist. No listing is cached."""
    if not is_url(location):
        local_path = Path(location)
        return "directory" if local_path.is_dir() else "file" if local_path.exists() else None
    filesystem, path = get_filesystem(location)
    try:
        with redact_errors(location):
            return str(filesystem.info(path)["type"])
    except FileNotFoundError:
        return None


def get_cache_directory() -> Path:
    return Path(os.environ.get("ADFRAME_CACHE_DIR") or "~/.cache/adframe").expanduser()


def spill_segments(segments: Iterable[NamedArrays], directory: str | None) -> list[NamedArrays]:
    """Stream `segments` to an anonymous temporary file in `directory`, and memory-map them."""
    with tempfile.TemporaryFile(dir=directory) as file:
        writer, count = ArchiveWriter(file), 0
        for segment in segments:
            writer.add(segment, f"{count}/")
            count += 1
            del segment  # frees its memory before the next segment is built
        writer.finish(None)
        archive = Archive(file, "The temporary store", is_private=True)
    return [archive.get_section(f"{index}/") for index in range(count)]


def align_segment(segment: NamedArrays) -> NamedArrays:
    """Restore the alignment and read-only flags, which pickling discards."""
    if isinstance(segment, FileSegment):
        return segment
    arrays = dict(segment)
    if "codes" in arrays and arrays["codes"].ctypes.data % 64:
        arrays["codes"] = allocate_aligned(segment["codes"].shape, segment["codes"].dtype)
        arrays["codes"][...] = segment["codes"]
    return {
        name: make_readonly_view(np.require(array, requirements=["A", "C"]))
        for name, array in arrays.items()
    }


def open_segment(segment: NamedArrays) -> contextlib.AbstractContextManager[NamedArrays]:
    """Return a context in which the arrays of `segment` are safe to read."""
    return segment.open() if isinstance(segment, FileSegment) else contextlib.nullcontext(segment)


def is_shared_segment(segment: NamedArrays) -> bool:
    """Return whether data read from `segment` must be copied before `open_segment` exits."""
    return isinstance(segment, FileSegment) and segment.is_shared


class FileSegment(Mapping[str, Array]):
    """A segment in a saved file, validated on first use. It pickles by content."""

    def __init__(self, archive: Archive, prefix: str, validate: SegmentValidator | None) -> None:
        self._archive, self._prefix, self._validate = archive, prefix, validate

    @property
    def is_shared(self) -> bool:
        return self._archive.is_shared

    @functools.cached_property
    def _arrays(self) -> NamedArrays:
        with self._archive.guard(), translate_format_errors(self._archive.name):
            arrays = align_segment(self._archive.get_section(self._prefix))
            if self._validate is not None:
                self._validate(arrays)
        return arrays

    @contextlib.contextmanager
    def open(self) -> Iterator[NamedArrays]:
        with self._archive.guard():
            yield self._arrays

    def __getitem__(self, name: str) -> Array:
        """Return a whole array, copied from a shared file. `open` reads parts without a copy."""
        with self.open() as arrays:
            return arrays[name].copy() if self.is_shared else arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class StoredSegment(FileSegment):
    """A segment in a store's directory, mapped on first use. It pickles as its location."""

    def __init__(
        self, directory: Location, digest: str, validate: SegmentValidator | None = None
    ) -> None:
        self.directory, self.digest = directory, digest
        self._prefix, self._validate = "", validate

    @classmethod
    def write(cls, directory: Location, arrays: NamedArrays) -> StoredSegment:
        """Write `arrays` to a content-addressed file, so a retried task is idempotent."""
        segment = cls(directory, compute_digest(None, arrays))
        write_archive(segment.location, segment.digest, arrays)
        return segment

    @property
    def location(self) -> Location:
        return join_location(self.directory, f"segments/{self.digest}.adf")

    def _build_missing_error(self) -> SavedFileError:
        return SavedFileError(
            f"The segment {redact_url(self.location)!r} is missing. If the store "
            "was replaced, load it again. A store must be complete, and on a disk that the client "
            "and all workers share, or at an fsspec URL."
        )

    def validate_exists(self) -> None:
        if get_location_type(self.location) != "file":
            raise self._build_missing_error()

    def _open_file(self, path: Location) -> Archive:
        archive = Archive.open(path)
        if archive.content != self.digest:
            raise SavedFileError(
                f"{archive.name!r} does not contain the segment {self.digest}. Restore the file."
            )
        return archive

    def _open_cached_file(self) -> Archive:
        directory = get_cache_directory()
        cache_path = directory / f"{self.digest}.adf"
        with contextlib.suppress(FileNotFoundError, SavedFileError):  # replace a damaged copy
            return self._open_file(cache_path)
        directory.mkdir(0o700, parents=True, exist_ok=True)
        filesystem, path = get_filesystem(self.location)
        # It holds training data, and a temporary file has the mode 0600 from its creation.
        with tempfile.NamedTemporaryFile(
            dir=directory, prefix=f".{cache_path.name}.", suffix=".tmp", delete_on_close=False
        ) as copy:
            with redact_errors(self.location), filesystem.open(path) as remote:
                shutil.copyfileobj(remote, copy, 1 << 22)
            copy.close()
            Path(copy.name).replace(cache_path)
        try:
            return self._open_file(cache_path)
        except FileNotFoundError:  # a concurrent `clear_cache` deleted it
            return self._open_cached_file()

    @functools.cached_property
    def _archive(self) -> Archive:  # type: ignore[override]
        try:
            if is_url(self.location):
                return self._open_cached_file()
            return self._open_file(self.location)
        except FileNotFoundError, NotADirectoryError:
            raise self._build_missing_error() from None

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredSegment, (self.directory, self.digest, self._validate)
