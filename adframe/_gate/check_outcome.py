"""The outcome of one check: its row in `Summary.checks`, its sentence, and its rank."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import polars as pl

from adframe._formatting import (
    count_distinguishing_digits,
    format_number,
    format_percent,
    format_printable,
    quote_text,
)

CHECK_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(["check", "column", "value"], pl.String),
        **dict.fromkeys(["observed", "lower", "upper"], pl.Float64),
        "passed": pl.Boolean,
    }
)
# The weight of a rate's change. Where two checks see one incident, the more specific ranks first.
_RATE_WEIGHTS = {
    "null_rate": 1.4,
    "duplicate_rate": 1.3,
    "unseen_level_rate": 1.3,
    "point_mass": 1.1,
    "range_exceedance": 1.0,
    "level_frequency": 1.0,
}
# The other checks follow those in this order, since they see a symptom of most incidents.
_OTHER_ORDER = ["location", "extreme_outlier", "spread", "correlation", "outside_rate", "row_count"]


class CheckOutcome(NamedTuple):
    """The fields of `CHECK_SCHEMA`, and then the context of a message."""

    check: str
    column: str | None
    value: str | None
    observed: float  # NaN if the batch has too few values
    lower: float
    upper: float
    passed: bool
    baseline: float = 0  # the reference's value
    usual_range: tuple[float, float] | None = None  # of past batches
    aggregate: str | None = None  # what is measured of a vector
    fences: tuple[float, float] | None = None  # of a numeric column

    @property
    def affected_fraction(self) -> float:
        """The fraction of rows by which a rate differs from the reference's."""
        change = 0 if math.isnan(self.observed) else self.observed - self.baseline
        # The loss of a level raises the frequencies of the others, which is only its effect.
        return -1.01 * change if self.check == "level_frequency" and change < 0 else change


def build_check_frame(outcomes: Iterable[CheckOutcome]) -> pl.DataFrame:
    rows = [outcome[: len(CHECK_SCHEMA)] for outcome in outcomes]
    frame = pl.DataFrame(rows, CHECK_SCHEMA, orient="row")
    return frame.with_columns(frame["observed"].fill_nan(None))


def _get_rank(outcome: CheckOutcome) -> tuple[int, float]:
    if outcome.check in _RATE_WEIGHTS:
        return 0, -_RATE_WEIGHTS[outcome.check] * outcome.affected_fraction
    if outcome.check == "invalid_rows":
        return 1, 0
    limit = outcome.upper if outcome.observed > outcome.upper else outcome.lower
    excess = abs(outcome.observed - limit) / (abs(limit - outcome.baseline) or 1)
    return 2 + _OTHER_ORDER.index(outcome.check), -excess


def rank_failures(outcomes: Iterable[CheckOutcome]) -> list[CheckOutcome]:
    """Return the failed `outcomes`, the likeliest cause first."""
    return sorted((outcome for outcome in outcomes if not outcome.passed), key=_get_rank)


def _format_rate(rate: float) -> str:
    return f"{rate:.0%}" if rate in (0, 1) or 0.02 <= rate <= 0.99 else format_percent(rate)


def _describe_observation(outcome: CheckOutcome, text: str) -> str:
    """Describe what was observed, given its formatted value `text`."""
    value, values = outcome.value, f"{outcome.aggregate or 'value'}s"
    low, high = outcome.fences or (0, 0)
    match outcome.check:
        case "outside_rate":
            return f"{text} of rows are outside the domain, with this as the leading cause"
        case "invalid_rows":
            return f"{text} row{' has' if text == '1' else 's have'} a null, NaN or infinite value"
        case "extreme_outlier":
            return f"a row is {text} times as far from the reference as any of its own rows"
        case "null_rate":
            condition = "" if value is None else f" where {quote_text(value)} is present"
            return f"{text} of values are null{condition}"
        case "location":
            bound = "above " if outcome.observed > high else "below " * (outcome.observed < low)
            return f"the typical {outcome.aggregate or 'value'} is {bound}{text}"
        case "spread":
            return f"the spread of {values} is {text} times the reference's"
        case "range_exceedance":
            digits = count_distinguishing_digits((low, low / 2 + high / 2, high))
            fences = " to ".join(format_number(fence, digits) for fence in (low, high))
            return f"{text} of {values} are outside {fences}"
        case "point_mass":
            return f"{text} of {values} are {'identical' if value is None else value}"
        case "level_frequency":
            return f"{text} of values are {'rare levels' if value is None else quote_text(value)}"
        case "unseen_level_rate":
            return f"{text} of values are new levels, such as {quote_text(value or '')}"
        case "correlation":
            return f"the correlation with {quote_text(value or '')} is {text}"
        case "duplicate_rate":
            return f"{text} of rows repeat another row"
    return f"The batch has {text} rows"


def format_outcome(outcome: CheckOutcome) -> str:
    """Name the column, the observed value, the usual values and the check."""
    format_value: Callable[[float], str] = format_number
    if outcome.check in (*_RATE_WEIGHTS, "outside_rate"):
        format_value = _format_rate
    elif outcome.check in ("invalid_rows", "row_count"):
        format_value = "{:,.0f}".format
    elif outcome.check == "location":
        numbers = outcome.observed, outcome.lower, outcome.upper
        format_value = functools.partial(format_number, digits=count_distinguishing_digits(numbers))
    if outcome.check == "invalid_rows":
        context = "such rows cannot be scored"
    elif outcome.check == "extreme_outlier":
        context = "look for a wrong unit, or a sentinel such as -9999"
    elif outcome.usual_range is None:
        context = f"the reference has {format_value(outcome.baseline)}"
    else:
        bounds = dict.fromkeys(map(format_value, outcome.usual_range))
        context = f"past batches had {' to '.join(bounds)}"
    prefix = "" if outcome.column is None else f"{format_printable(outcome.column, 48)}: "
    observation = _describe_observation(outcome, format_value(outcome.observed))
    return f"{prefix}{observation}; {context} ({outcome.check})."


def format_failures(failures: list[CheckOutcome], max_count: int = 3) -> list[str]:
    """Return a line for each of the first ranked `failures` that concern different columns."""
    listed: dict[str | None, CheckOutcome] = {}
    for outcome in failures:
        is_pair = outcome.check == "correlation"
        is_explained = outcome.column in listed or (is_pair and outcome.value in listed)
        if not is_explained and len(listed) < max_count:
            listed[outcome.column] = outcome
    lines = list(map(format_outcome, listed.values()))
    if remainder := len(failures) - len(listed):
        lines.append(f"{remainder:,} more check{'s' * (remainder > 1)} failed.")
    return lines
