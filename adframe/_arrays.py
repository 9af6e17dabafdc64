"""Array type aliases, allocation and guarded division."""

import ctypes
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NamedArrays = Mapping[str, Array]
CACHE_LINE_BYTES = 64


def make_readonly_view(array: Array) -> Array:
    """Return a read-only view, so that mapped and allocated arrays share one compiled kernel."""
    view = array.view()
    view.setflags(write=False)
    return view


def get_address(array: Array) -> int:
    """Return the address of the first element."""
    if array.size and array.flags.carray:  # several times faster, but only for a writable buffer
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return array.ctypes.data


def allocate_aligned(
    shape: tuple[int, ...], dtype: Any, allocate: Callable[..., Array] = np.zeros
) -> Array:
    """Allocate on a cache line boundary: a vector load that spans two lines costs two accesses."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = allocate(byte_count + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -get_address(buffer) % CACHE_LINE_BYTES)


def divide_magnitudes(numerators: Array, denominators: Array) -> Array:
    """Divide elementwise, with 0/0 as 0 and x/0 as infinity."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(numerators == 0, 0.0, numerators / denominators)
