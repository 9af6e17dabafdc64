"""Decide whether a batch passes, and give the reasons."""

from typing import NamedTuple

from adframe._formatting import format_percent
from adframe._gate.check_outcome import CheckOutcome, format_failures, rank_failures
from adframe._gate.check_runner import CheckRunner
from adframe._gate.gate_counts import GateCounts
from adframe._gate.policy import GatePolicy, format_outside_count
from adframe._messages import Message, Parameter

_ROW_CHECKS = ("outside_rate", "invalid_rows", "extreme_outlier")


class GateDecision(NamedTuple):
    policy: GatePolicy
    outcomes: list[CheckOutcome]
    reasons: list[Message]  # a line each, the most important first; empty if the batch passes
    concerns_rows: bool  # whether the worst rows help to explain the result
    hint: Message | None


class _DoubleQuoted(str):
    def __repr__(self) -> str:
        return f'"{self}"'


def is_accepted(runner: CheckRunner, counts: GateCounts) -> bool:
    policy = runner.policy
    if policy.find_size_failure(counts) or policy.find_tolerance_failure(counts):
        return False
    return not runner.has_failed_check(counts)


def _build_hint(runner: CheckRunner, counts: GateCounts) -> Message | None:
    """Suggest other tolerances if ``max_outside=0`` rejects a usual number of rows."""
    state = runner.state
    if CheckRunner(state, GatePolicy.parse("expected", checks=False)).has_failed_check(counts):
        return None
    expected = format_percent(state.outside_count / len(state.sample_rows))
    coverage = Parameter("coverage", 0.999)
    return Message(
        t"That is no more than normal: {expected} of the reference's own rows are outside in "
        t"leave-one-out scoring. {Parameter('max_outside', _DoubleQuoted('expected'))} tolerates "
        t"this rate; you can also allow a number or a fraction of rows, or fit with {coverage}."
    )


def decide_batch(runner: CheckRunner, counts: GateCounts) -> GateDecision:
    policy, outcomes = runner.policy, runner.list_outcomes(counts)
    failures = rank_failures(outcomes)
    size_failure = policy.find_size_failure(counts)
    tolerance_failure = None if size_failure else policy.find_tolerance_failure(counts)
    lines = [size_failure, *format_failures(failures), tolerance_failure]
    if failures and counts.rejected_count and not (size_failure or tolerance_failure):
        lines.append(f"{format_outside_count(counts)}.")
    has_row_failure = any(failure.check in _ROW_CHECKS for failure in failures)
    hint = None
    if tolerance_failure and policy.max_outside == 0 and not failures:
        hint = _build_hint(runner, counts)
    concerns_rows = bool(size_failure or tolerance_failure or has_row_failure or not failures)
    reasons = [Message(line) for line in lines if line]
    return GateDecision(policy, outcomes, reasons, concerns_rows, hint)
