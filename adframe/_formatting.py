"""Text formatting of numbers, names and lists."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def format_number(value: float, digits: int = 3) -> str:
    """Round to `digits` significant digits, without an exponent for magnitudes from 1 to 1e9."""
    if math.isfinite(value) and 10**digits <= float(f"{abs(value):.{digits}g}") < 1e9:
        return f"{value:.0f}"
    return f"{value:z.{digits}g}"


def count_distinguishing_digits(values: Iterable[float], min_digits: int = 3) -> int:
    """Return the fewest significant digits at which distinct `values` have distinct text."""
    distinct = set(values)
    return next(
        digits
        for digits in range(min_digits, 18)
        if len({format_number(value, digits) for value in distinct}) == len(distinct)
    )


def format_percent(fraction: float) -> str:
    """Format `fraction`, which reads as 0.0% or 100.0% only if it is exactly that."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"


def format_p_value(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"


def truncate_text(text: str, max_length: int) -> str:
    """Remove characters from the middle, since long names usually differ at their ends."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length * 2 // 3]}…{text[1 - max_length // 3 :]}"


def format_printable(value: object, max_length: int) -> str:
    """Format `value` as one truncated line, with control characters escaped."""
    text = truncate_text(str(value), max_length)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quote_text(text: str) -> str:
    return repr(truncate_text(text, 48))


def format_names(
    names: Sequence[object], limit: int = 8, format_name: Callable[[Any], str] = repr
) -> str:
    """Join the first `limit` of `names`. The default `repr` also escapes control characters."""
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(format_name, names[:limit])) + suffix
