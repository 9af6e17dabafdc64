"""Every use of numba's private API. `tests/kernels/test_numba_internals.py` has the contracts."""

import contextlib
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numba.core import caching, cgutils, codegen, config

# Without the runtime (`_nrt`), passing an array needs no atomic reference counting.
PRIVATE_JIT_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
PRIVATE_INLINE_OPTIONS = {"no_cpython_wrapper": True}

declare_function = cgutils.get_or_insert_function
allocate_stack_slot = cgutils.alloca_once_value
unpack_tuple = cgutils.unpack_tuple


def get_cpu_features() -> list[str]:
    """Return the LLVM features of the compilation target, each prefixed with "+" or "-"."""
    features = config.CPU_FEATURES
    return (codegen.get_host_cpu_features() if features is None else features).split(",")


def unpack_array(context: Any, builder: Any, array_type: Any, raw: Any) -> tuple[Any, Any, Any]:
    """Return the LLVM data pointer, element type and dimensions of an array argument."""
    array = context.make_array(array_type)(context, builder, raw)
    return array.data, context.get_data_type(array_type.dtype), unpack_tuple(builder, array.shape)


def get_none_value(context: Any) -> Any:
    """Return the LLVM result of an intrinsic that returns None."""
    return context.get_dummy_value()


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _has_valid_checksum(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return len(content) > 4 and _compute_checksum(content[:-4]) == content[-4:]


class _ChecksummedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Treat a corrupt index or data file as a cache miss, after which numba overwrites it.

    Corrupt machine code can unpickle without an error, so each file ends with a checksum.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._version, self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        # The index is written first, so after a failed write it can refer to another key's data.
        identity, data = super().load(key) or (None, None)
        return data if identity == (self._version, self._source_stamp, key) else None

    def _load_index(self) -> Any:
        return super()._load_index() if _has_valid_checksum(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _has_valid_checksum(self._data_path(name)) else None

    @contextlib.contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        yield (buffer := io.BytesIO())
        with super()._open_for_write(filepath) as file:
            file.write(buffer.getvalue() + _compute_checksum(buffer.getvalue()))


class _LastResortLocator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """Accepts an unwritable directory, where numba would disable the cache."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CacheImpl._locator_classes, _LastResortLocator)


def _list_cache_directories(function: Any) -> list[str]:
    """Return the directories that numba tries for `function`, in its order."""
    locators = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    if config.CACHE_DIR:
        locators.insert(0, caching.UserProvidedCacheLocator)
    return [cls(function, function.__code__.co_filename).get_cache_path() for cls in locators]


class _FaultTolerantCache(caching.FunctionCache):  # type: ignore[misc]
    """Writes to the first writable directory, and also reads the read-only ones before it."""

    _impl_class = _CacheImplementation

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        directories = _list_cache_directories(function)
        read_only = itertools.takewhile(self.cache_path.__ne__, directories)
        self._readable_files = [
            _ChecksummedFiles(path, self._impl.filename_base, self._impl.locator.get_source_stamp())
            for path in (self.cache_path, *read_only)
        ]
        self._cache_file = self._readable_files[0]

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # The base method first imports every lowering rule and SciPy, which only compiling needs.
        key = self._index_key(signature, target_context.codegen())
        for files in self._readable_files:
            if (data := files.load(key)) is not None:
                return self._impl.rebuild(target_context, data)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with contextlib.suppress(OSError):  # the compiled kernel is usable without being saved
            super().save_overload(signature, compile_result)

    def ensure_saved(self, signature: Any, compile_result: Any) -> None:
        key = self._index_key(signature, compile_result.codegen)
        if all(files.load(key) is None for files in self._readable_files):
            super().save_overload(signature, compile_result)


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the compiled code of `dispatcher` on disk. A cache failure only causes recompiling."""
    with contextlib.suppress(RuntimeError):  # no source file, or no locator that the user allows
        dispatcher._cache = _FaultTolerantCache(dispatcher.py_func)


def save_signatures(dispatcher: Any) -> Path:
    """Return the directory that `dispatcher` writes to. Raise OSError if a save has failed."""
    if not isinstance(cache := dispatcher._cache, _FaultTolerantCache):
        raise OSError(f"numba has no cache directory for the kernel {dispatcher.__name__}")
    for signature, compile_result in dispatcher.overloads.items():
        cache.ensure_saved(signature, compile_result)
    return Path(cache.cache_path)
