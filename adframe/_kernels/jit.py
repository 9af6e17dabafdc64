"""The compiler options, cache key and target CPU of all kernels."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from adframe._kernels import numba_internals

# No fast-math: results contain infinities, and the order of every sum is part of the contract.
_OPTIONS = {"nogil": True, "error_model": "numpy", **numba_internals.PRIVATE_JIT_OPTIONS}
_CPU_FEATURES = numba_internals.get_cpu_features()
# numba tracks only the file of a cached function, not the files of the code inlined into it.
_SOURCE_CHECKSUM = zlib.crc32(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
)
KERNELS: list[Any] = []  # the dispatchers of the imported entry points


def has_cpu_feature(feature: str) -> bool:
    """Return whether the target CPU has an LLVM `feature`."""
    return f"+{feature}" in _CPU_FEATURES


VECTOR_BYTES = 64 if has_cpu_feature("avx512bw") else 32 if has_cpu_feature("avx2") else 16


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point on first use, and cache it on disk."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    numba_internals.enable_disk_cache(dispatcher)
    KERNELS.append(dispatcher)
    return dispatcher


def save_kernels() -> Path:
    """Return the directory that contains every compiled kernel, or raise OSError."""
    return Path(os.path.commonpath(list(map(numba_internals.save_signatures, KERNELS))))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that is inlined into kernels and cannot be called from Python."""
    options = _OPTIONS | numba_internals.PRIVATE_INLINE_OPTIONS
    return numba.njit(**options, forceinline=True)(function)
