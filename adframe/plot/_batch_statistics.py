"""Group the checks of many batches into statistics, and rank those for a control chart."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from adframe._formatting import format_names, format_number, format_percent
from adframe._gate.check_outcome import CHECK_SCHEMA, CheckOutcome, rank_failures
from adframe._messages import Parameter
from adframe.errors import InputError

type PanelSelector = str | tuple[str, str]

# The `column` of these checks is the leading cause of a failure, and differs between batches.
_ROW_CHECKS = ("outside_rate", "invalid_rows", "extreme_outlier")
_IDENTITY = ("check", "subject", "item")


class Statistic(NamedTuple):
    """One measurement that is repeated in each batch."""

    check: str
    column: str | None
    item: str | None  # a level, or the second column of a correlation

    def matches(self, selector: PanelSelector) -> bool:
        columns = (self.column, self.item if self.check == "correlation" else self.column)
        if isinstance(selector, str):
            return selector in (self.check, *columns)
        return tuple(selector) in [(self.check, column) for column in columns]


def is_rate_check(check: str) -> bool:
    return check.endswith("_rate") or check in ("point_mass", "range_exceedance", "level_frequency")


def format_statistic(value: float, check: str, other_value: float) -> str:
    """Format a value of `check`, with enough digits to distinguish it from `other_value`."""
    if is_rate_check(check):
        return format_percent(value)
    distinct = (d for d in range(3, 18) if format_number(value, d) != format_number(other_value, d))
    return format_number(value, next(distinct, 3))


def _identify_statistics(checks: pl.DataFrame) -> pl.DataFrame:
    check, column = pl.col("check"), pl.col("column")
    is_pair = check == "correlation"  # A failure may swap its two columns.
    return checks.with_columns(
        subject=pl.when(is_pair)
        .then(pl.min_horizontal("column", "value"))
        .when(~check.is_in(_ROW_CHECKS))
        .then(column),
        item=pl.when(is_pair)
        .then(pl.max_horizontal("column", "value"))
        .when(check == "level_frequency")
        .then("value"),
    ).with_columns(baseline=pl.col("observed").median().over(_IDENTITY).fill_null(0))


def _count_leading_causes(checks: pl.DataFrame) -> Counter[Statistic]:
    """Count the batches in which each statistic is the likeliest cause of the failure."""
    counts: Counter[Statistic] = Counter()
    for _, failures in checks.filter(~pl.col("passed")).group_by("batch"):
        rows = failures.select(*CHECK_SCHEMA, "baseline").iter_rows()
        outcomes = [CheckOutcome(*row) for row in rows]
        index = outcomes.index(rank_failures(outcomes)[0])
        counts[Statistic(*failures.select(_IDENTITY).row(index))] += 1
    return counts


def rank_statistics(checks: pl.DataFrame) -> dict[Statistic, pl.DataFrame]:
    """Split `checks`, which has a ``batch`` index, by statistic.

    The order is: leading causes, other failures, ``outside_rate``, and proximity to a limit.
    """
    checks = _identify_statistics(checks)
    cause_counts = _count_leading_causes(checks)
    change = pl.col("observed") - pl.col("baseline")
    margin = pl.when(change > 0).then("upper").otherwise("lower") - pl.col("baseline")
    # An observed rate of 0 is no warning, though it equals the lower limit.
    is_bound = pl.col("observed").is_in([0.0, 1.0])
    # `point_mass` measures another value in each batch, so its median is no baseline.
    is_relevant = ~pl.col("passed") | (~is_bound & (pl.col("check") != "point_mass"))
    proximity = pl.when(is_relevant).then((change / margin).abs()).fill_nan(0).fill_null(0)
    groups = checks.with_columns(proximity=proximity).partition_by(_IDENTITY, as_dict=True)
    frames = {Statistic(*key): frame for key, frame in groups.items()}

    def get_priority(statistic: Statistic) -> tuple[Any, ...]:
        frame = frames[statistic]
        failure_count, is_overview = (~frame["passed"]).sum(), statistic.check == "outside_rate"
        return cause_counts[statistic], failure_count, is_overview, max(frame["proximity"])

    return {key: frames[key] for key in sorted(frames, key=get_priority, reverse=True)}


def select_statistics(
    ranked: list[Statistic], selectors: Sequence[PanelSelector]
) -> list[Statistic]:
    """Return the first of `ranked` that matches each selector and is not selected yet."""
    selected: list[Statistic] = []
    for selector in selectors:
        match = next((s for s in ranked if s.matches(selector) and s not in selected), None)
        if match is None:
            checks = format_names(sorted({statistic.check for statistic in ranked}), 20)
            columns = format_names(sorted({s.column for s in ranked if s.column is not None}), 20)
            raise InputError(
                t"No statistic matches {selector!r} in {Parameter('panels')}. The checks are "
                t"{checks}, and the columns are {columns or 'none'}."
            )
        selected.append(match)
    return selected
