"""Typed access to the JSON values and arrays of a saved file, whose content is not trusted."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
lazy import pyarrow as pa

from adframe._arrays import Array, make_readonly_view
from adframe.errors import SavedFileError


@contextlib.contextmanager
def translate_format_errors(file_name: str) -> Iterator[None]:
    """Convert the errors that invalid content causes to SavedFileError."""
    try:
        yield
    except SavedFileError:
        raise
    except (
        ValueError, LookupError, TypeError, AttributeError, OverflowError, OSError,
        pa.ArrowException, pl.exceptions.PolarsError,
    ) as error:  # fmt: skip
        cause = f"The key {error} is missing." if isinstance(error, KeyError) else error
        raise SavedFileError(
            f"{file_name!r} has invalid content. Copy it again from its source, or fit and save "
            f"again. {cause}"
        ) from error


def require_valid(condition: object, name: str, requirement: str) -> None:
    if not condition:
        raise ValueError(f"{name!r} must {requirement}.")


def get_field(content: Mapping[str, Any], key: str, expected_type: Any) -> Any:
    """Return `content[key]`, which must be an instance of `expected_type`."""
    value = content[key]
    require_valid(isinstance(value, expected_type), key, f"not be a {type(value).__name__}")
    return value


def get_number(
    content: Mapping[str, Any], key: str, maximum: float = math.inf, *, nullable: bool = False
) -> Any:
    """Return `content[key]`, which must be a finite number from 0 to `maximum`."""
    if nullable and content[key] is None:
        return None
    value = float(get_field(content, key, int | float))
    require_valid(math.isfinite(value) and 0 <= value <= maximum, key, f"not be {value}")
    return value


def get_integer(content: Mapping[str, Any], key: str, minimum: int, maximum: float) -> int:
    value: int = get_field(content, key, int)
    require_valid(minimum <= value <= maximum, key, f"be from {minimum} to {maximum}, got {value}")
    return int(value)


def get_choice(content: Mapping[str, Any], key: str, *choices: Any) -> Any:
    require_valid(content[key] in choices, key, f"be one of {choices}")
    return content[key]


def copy_array(array: Array) -> Array:
    """Return a read-only copy, which a later change of the file cannot affect."""
    return make_readonly_view(np.array(array, order="C"))


def read_array(arrays: Mapping[str, Array], name: str, dtype: Any, *shape: int | None) -> Array:
    """Return a copy of `arrays[name]`, which must have `dtype` and `shape`. None is any length."""
    array = arrays[name]
    require_valid(
        array.dtype == dtype
        and array.ndim == len(shape)
        and all(
            length in (None, actual) for length, actual in zip(shape, array.shape, strict=True)
        ),
        name,
        f"have dtype {np.dtype(dtype)} and shape {shape}, got {array.dtype} and {array.shape}",
    )
    return copy_array(array)


def require_indices(name: str, indices: Array, start: int, stop: int) -> None:
    is_in_range = not indices.size or (start <= indices.min() and indices.max() < stop)
    require_valid(is_in_range, name, f"have values in the range [{start}, {stop})")


def require_ascending(name: str, values: Array) -> None:
    require_valid((values[:-1] < values[1:]).all(), name, "be strictly ascending")
