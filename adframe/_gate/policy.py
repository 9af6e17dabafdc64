"""The arguments of a gate: the tolerance, the minimum size and the checks."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np

from adframe._checks.history import CHECK_TYPES
from adframe._criteria.statistics.conformal_rank import parse_decimal
from adframe._formatting import format_names, format_percent
from adframe._gate.gate_counts import GateCounts
from adframe._kernels.scores import INSIDE
from adframe._messages import Message, Parameter
from adframe._state.domain_state import DomainState
from adframe._validation import validate_count
from adframe.errors import InputError

Tolerance = int | float | Literal["expected"]
type Names = str | Iterable[str]

RULE_NAMES = ("invalid_rows", "extreme_outlier")  # the checks that need no history
LEARNED_NAMES = tuple(dict.fromkeys(check.name for check in CHECK_TYPES.values()))
CHECK_NAMES = (LEARNED_NAMES[0], *RULE_NAMES, *LEARNED_NAMES[1:])
_DEFAULT_NAMES = tuple(name for name in CHECK_NAMES if name != "row_count")


def _parse_names(parameter_name: str, names: object) -> tuple[str, ...]:
    items = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(item, str) for item in items):
        raise InputError(t"{Parameter(parameter_name)} must be one or more names, got {names!r}.")
    return tuple(dict.fromkeys(map(str, items)))


def _validate_tolerance(value: object) -> None:
    is_count = isinstance(value, int | np.integer) and not isinstance(value, bool) and value >= 0
    is_fraction = isinstance(value, float | np.floating) and 0 <= value < 1
    is_expected = isinstance(value, str) and value == "expected"
    if not (value is None or is_count or is_fraction or is_expected):
        raise InputError(
            t"{Parameter('max_outside')} must be a row count (an int), a fraction below 1 "
            t"(a float) or 'expected', got {value!r}."
        )


@dataclasses.dataclass(frozen=True)
class GatePolicy:
    """A `max_outside` of None tolerates any number of rows."""

    max_outside: Tolerance | None
    min_rows: int
    check_names: tuple[str, ...]
    uses_history: bool  # otherwise, `outside_rate` assumes independent rows
    ignored_columns: tuple[str, ...]
    counts_passed_rows: bool  # whether `min_rows` also applies to the rows inside the domain

    @classmethod
    def parse(
        cls,
        max_outside: Tolerance | None,
        min_rows: int = 1,
        checks: bool | Names | None = None,
        ignore: Names | None = (),
        *,
        counts_passed_rows: bool = False,
    ) -> Self:
        validate_count("min_rows", min_rows, 0)
        _validate_tolerance(max_outside)
        is_expected = max_outside == "expected"
        if checks is None or isinstance(checks, bool | np.bool_):
            names = _DEFAULT_NAMES if (is_expected if checks is None else checks) else ()
        else:
            names = _parse_names("checks", checks)
            names = CHECK_NAMES if names == ("all",) else names
        if unknown := [name for name in names if name not in CHECK_NAMES]:
            raise InputError(
                t"{Parameter('checks')} has no check named {format_names(unknown)}. "
                t"Pass 'all', or any of {format_names(CHECK_NAMES, 20)}."
            )
        uses_history = any(name in LEARNED_NAMES for name in names)
        if is_expected and not names:
            names = ("outside_rate", *RULE_NAMES)
        ignored = _parse_names("ignore", () if ignore is None else ignore)
        if ignored and not names:
            raise InputError(
                t"{Parameter('ignore')} exempts columns from the checks, and none runs. Pass "
                t"{Parameter('checks', True)} or {Parameter('max_outside', 'expected')}."
            )
        return cls(max_outside, min_rows, names, uses_history, ignored, counts_passed_rows)

    @property
    def is_enforced(self) -> bool:
        """Whether any property of the rows, other than their number, can fail a batch."""
        return self.max_outside is not None or bool(self.check_names)

    def find_ignored_features(self, state: DomainState) -> np.ndarray:
        """Return a mask of the ignored features. Raise if the policy does not suit `state`."""
        if "row_count" in self.check_names and not (state.history and state.history.has_batches):
            raise InputError(
                t"The 'row_count' check requires the sizes of past batches. Fit with "
                t"{Parameter('batch', ...)}, or use {Parameter('min_rows', ...)}."
            )
        schema = state.schema
        is_ignored = np.zeros(len(schema.feature_names), bool)
        for name in self.ignored_columns:
            if name in schema.feature_slices:
                is_ignored[schema.feature_slices[name]] = True
            elif name in schema.feature_names:
                is_ignored[schema.feature_names.index(name)] = True
            else:
                raise InputError(
                    t"{Parameter('ignore')} names {name!r}, which is not a feature. The features "
                    t"are {format_names(schema.column_names, 20)}."
                )
        return is_ignored

    def find_size_failure(self, counts: GateCounts) -> Message | None:
        row_count, min_rows = counts.row_count, Parameter("min_rows", int(self.min_rows))
        if row_count < self.min_rows:
            size = f"has only {row_count:,} row{'s' * (row_count > 1)}" if row_count else "is empty"
            return Message(t"The batch {size}, and {min_rows} requires more.")
        if self.counts_passed_rows and counts.status_counts[INSIDE] < self.min_rows:
            return Message(
                t"{counts.rejected_count:,} of {row_count:,} rows are outside the domain, which "
                t"leaves {row_count - counts.rejected_count:,}, and {min_rows} requires more."
            )
        return None

    def find_tolerance_failure(self, counts: GateCounts) -> Message | None:
        if self.max_outside is None or isinstance(self.max_outside, str):
            return None
        if isinstance(self.max_outside, float | np.floating):
            limit = parse_decimal(self.max_outside)
            allowed, value = math.floor(limit * counts.row_count), float(limit)
        else:
            allowed = value = int(self.max_outside)
        if counts.rejected_count <= allowed:
            return None
        max_outside = Parameter("max_outside", value)
        return Message(
            t"{format_outside_count(counts)}, and {max_outside} allows {allowed or 'none'}."
        )


def format_outside_count(counts: GateCounts) -> str:
    outside_count, row_count = counts.rejected_count, counts.row_count
    percent = format_percent(outside_count / row_count)
    return f"{outside_count:,} of {row_count:,} rows ({percent}) are outside the domain"
