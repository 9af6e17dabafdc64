"""Named arrays and a JSON manifest in one checksummed, mappable Arrow IPC file.

Each array is one record batch of raw bytes. The last batch is the manifest, named by its
checksum, and lists every array's type, shape and checksum. That name is the file's *digest*.
"""

import contextlib
import io
import json
import math
import operator
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeIs

import numpy as np
import xxhash
lazy import pyarrow as pa

from adframe._arrays import Array, allocate_aligned, make_readonly_view
from adframe._messages import Parameter
from adframe._storage.atomic_file import open_atomic
from adframe._storage.mapped_file import MappedFile
from adframe._storage.paths import Location, get_filesystem, is_url, normalize_location
from adframe._storage.redaction import redact_errors, redact_url
from adframe.errors import InputError, SavedFileError

FORMAT_VERSION = 2  # the maximum readable version; each file declares the minimum it requires
_ALIGNMENT = 64
_MAX_COPIED_BYTES = 16 << 20  # smaller files are copied, so an in-place overwrite is safe

type LocationOrFile = Location | IO[bytes]
type NamedArrayStream = Iterable[tuple[str, Array]]


def validate_format_version(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise SavedFileError(
            f"{subject} has format version {version}, and this adframe reads up to "
            f"{FORMAT_VERSION}. Upgrade adframe."
        )


def _view_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _describe_array(array: Array) -> dict[str, Any]:
    checksum = xxhash.xxh3_128_hexdigest(_view_bytes(array).data)
    return {"dtype": array.dtype.str, "shape": list(array.shape), "checksum": checksum}


def compute_digest(content: Any, arrays: Mapping[str, Array]) -> str:
    """Return the hash of `content` and `arrays`, without writing a file."""
    entries = {name: _describe_array(array) for name, array in arrays.items()}
    return xxhash.xxh3_128_hexdigest(json.dumps([content, entries], sort_keys=True).encode())


class ArchiveWriter:
    def __init__(self, file: IO[bytes], version: int = 1) -> None:
        self._version = version
        fields = [("name", pa.string()), ("padding", pa.binary()), ("data", pa.large_binary())]
        self._schema = pa.schema(fields, {"adframe_format": str(version)})
        self._file, self._writer = file, pa.ipc.new_file(file, self._schema)
        self._entries: dict[str, dict[str, Any]] = {}
        self._write_batch("adframe", np.zeros(0, np.uint8))  # flushes the schema

    def _write_batch(self, name: str, raw_bytes: Array) -> None:
        buffers = [None, pa.py_buffer(np.array([0, len(raw_bytes)])), pa.py_buffer(raw_bytes)]
        data = pa.Array.from_buffers(pa.large_binary(), 1, buffers)

        def build_batch(padding: int) -> Any:
            return pa.record_batch([[name], [bytes(8 + padding)], data], schema=self._schema)

        start = (
            self._file.tell()
            + pa.ipc.get_record_batch_size(build_batch(0))
            - (len(raw_bytes) + 7 & -8)
        )
        self._writer.write_batch(build_batch(-start % _ALIGNMENT))

    def add(self, arrays: Mapping[str, Array], prefix: str = "") -> None:
        for name, array in arrays.items():
            self._write_batch(prefix + name, _view_bytes(array))
            self._entries[prefix + name] = _describe_array(array) | {
                "batch": len(self._entries) + 1
            }

    def finish(self, content: Any) -> str:
        """Write the manifest, and return the digest."""
        manifest = {"format": self._version, "content": content, "arrays": self._entries}
        manifest_bytes = json.dumps(manifest, allow_nan=False).encode()
        digest = xxhash.xxh3_128_hexdigest(manifest_bytes)
        self._write_batch(digest, np.frombuffer(manifest_bytes, np.uint8))
        self._writer.close()
        self._file.flush()
        return digest


def is_location(target: object) -> TypeIs[Location]:
    """Distinguish a path or URL from a file object, some of which are also `os.PathLike`."""
    return isinstance(target, str | os.PathLike) and not isinstance(target, io.IOBase)


def _validate_binary_file(file: object, method_name: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method_name):
        raise InputError(
            t"{Parameter('path')} must be a path, a URL or a file object opened in binary mode, "
            t"got {type(file).__name__}."
        )


@contextlib.contextmanager
def _open_output(target: LocationOrFile) -> Iterator[IO[bytes]]:
    if is_location(target):
        with open_atomic(target) as file:
            yield file
        return
    _validate_binary_file(target, "write")
    # Alignment requires offsets from 0, and a failed save must write nothing to `target`.
    with tempfile.SpooledTemporaryFile(_MAX_COPIED_BYTES) as copy:
        yield copy
        copy.seek(0)
        shutil.copyfileobj(copy, target)


def write_archive(
    target: LocationOrFile,
    content: Any,
    arrays: Mapping[str, Array] | NamedArrayStream,
    version: int = 1,
) -> str:
    """Write an archive, and return its digest. A stream of arrays ends before the commit."""
    with _open_output(target) as file:
        writer = ArchiveWriter(file, version)
        for name, array in arrays.items() if isinstance(arrays, Mapping) else arrays:
            writer.add({name: array})
        return writer.finish(content)


class Archive(Mapping[str, Array]):
    """A file's read-only arrays. Each is checked against its checksum on first use.

    Attributes:
        is_shared: Whether the arrays are views of a file that another process can modify. They
            must then be read inside `guard`.
    """

    def __init__(self, file: IO[bytes], name: str, *, is_private: bool = False) -> None:
        """Open `file`. With `is_private`, it is a temporary file that has no path."""
        self.name = name
        self._verified_arrays: dict[str, Array] = {}
        self._verified_ranges: list[tuple[Array, str]] = []
        with self._translate_errors():
            size = file.seek(0, os.SEEK_END)
            is_small = size <= _MAX_COPIED_BYTES
            self.is_shared = not (is_small or is_private)
            if is_small:
                data: Any = allocate_aligned((size,), np.uint8)
                file.seek(0)
                file.readinto(data)  # type: ignore[attr-defined]
            else:
                self._mapped_file = MappedFile(file, name)
                data = self._mapped_file.buffer
        with self.guard(), self._translate_errors():
            self._reader = pa.ipc.open_file(pa.py_buffer(data))
            version = int((self._reader.schema.metadata or {})[b"adframe_format"])
            validate_format_version(version, repr(name))
            last_batch = self._reader.get_batch(self._reader.num_record_batches - 1)
            last_batch.validate(full=True)
            self.digest: str = last_batch["name"][0].as_py()
            manifest_bytes = np.frombuffer(last_batch["data"][0].as_buffer(), np.uint8)
            manifest = json.loads(self._verify_checksum(manifest_bytes, self.digest).tobytes())
            self.content, self._entries = manifest["content"], dict(manifest["arrays"])
        if is_small:
            dict(self)  # verifies all checksums at load time

    @classmethod
    def open(cls, source: LocationOrFile) -> Archive:
        if not is_location(source):
            _validate_binary_file(source, "read")
            return cls._open_copy(source, f"<{type(source).__name__}>")
        name = redact_url(source)
        if not is_url(normalize_location(source)):
            with Path(normalize_location(source)).open("rb") as file:
                return cls(file, name)
        filesystem, path = get_filesystem(source)
        with redact_errors(source), filesystem.open(path) as remote:
            return cls._open_copy(remote, name)

    @classmethod
    def _open_copy(cls, file: IO[bytes], name: str) -> Archive:
        with tempfile.SpooledTemporaryFile(_MAX_COPIED_BYTES) as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            return cls(copy, name, is_private=True)

    def guard(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that raises SavedFileError if the file was modified in place."""
        if not self.is_shared:
            return contextlib.nullcontext()
        return self._mapped_file.guard(self._verify_content)

    def _verify_content(self) -> bool:
        return all(
            xxhash.xxh3_128_hexdigest(raw_bytes.data) == checksum
            for raw_bytes, checksum in self._verified_ranges
        )

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
            raise SavedFileError(
                f"{self.name!r} is truncated, damaged, or was not saved by adframe. "
                "Copy it again from its source, or fit and save again."
            ) from error

    def _verify_checksum(self, raw_bytes: Array, checksum: str) -> Array:
        if xxhash.xxh3_128_hexdigest(raw_bytes.data) != checksum:
            raise ValueError("a checksum does not match")
        self._verified_ranges.append((raw_bytes, checksum))
        return raw_bytes

    def __getitem__(self, name: str) -> Array:
        if name not in self._verified_arrays:
            entry = self._entries[name]
            with self.guard(), self._translate_errors():
                dtype, shape = np.dtype(entry["dtype"]), list(map(operator.index, entry["shape"]))
                size = math.prod(shape) * dtype.itemsize
                buffer = self._reader.get_batch(entry["batch"]).column(2).buffers()[2]
                raw_bytes = np.frombuffer(buffer or b"", np.uint8)[:size]
                if dtype.kind not in "biuf" or len(raw_bytes) != size:
                    raise ValueError("an array has an invalid dtype or shape")
                self._verify_checksum(raw_bytes, entry["checksum"])
                self._verified_arrays[name] = make_readonly_view(
                    raw_bytes.view(dtype).reshape(shape)
                )
        return self._verified_arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def get_section(self, prefix: str) -> ArchiveSection:
        return ArchiveSection(self, prefix)


class ArchiveSection(Mapping[str, Array]):
    """The arrays whose names start with a prefix. It pickles by content."""

    def __init__(self, arrays: Mapping[str, Array], prefix: str) -> None:
        self._arrays, self._prefix = arrays, prefix

    def __getitem__(self, name: str) -> Array:
        return self._arrays[self._prefix + name]

    def __contains__(self, name: object) -> bool:
        return f"{self._prefix}{name}" in self._arrays

    def __iter__(self) -> Iterator[str]:
        names = (name for name in self._arrays if name.startswith(self._prefix))
        return (name.removeprefix(self._prefix) for name in names)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def get_source(self) -> tuple[Mapping[str, Array], str]:
        """Return the outermost mapping, and this section's prefix in it."""
        if not isinstance(self._arrays, ArchiveSection):
            return self._arrays, self._prefix
        arrays, prefix = self._arrays.get_source()
        return arrays, prefix + self._prefix

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
