"""Validation of scalar parameters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe.errors import InputError


def validate_range(
    name: str, value: Any, low: float, high: float = math.inf, *, is_open: bool = False
) -> float:
    """Return `value` if it is a finite number in [low, high], or with `is_open` in (low, high)."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if is_number and value < math.inf and (low < value < high if is_open else low <= value <= high):
        return float(value)
    bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
    bounds = f"above {low:g} and below {high:g}" if is_open else bounds
    raise InputError(t"{Parameter(name)} must be a finite number {bounds}, got {value!r}.")


def validate_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if not (isinstance(value, str | None) and value in choices):
        raise InputError(
            t"{Parameter(name)} must be one of {format_names(choices)}, got {value!r}."
        )


def validate_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(
            t"{Parameter(name)} must be an integer of at least {minimum}, got {value!r}."
        )
    return int(value)
