"""Test the number of rows outside against the reference's, assuming independent rows."""

import bisect
import math

import numpy as np

from adframe._state.domain_state import DomainState

FALSE_ALARM_RATE = 0.001
_MAX_TERMS = 200_000


def _compute_log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def compute_upper_tail(
    outside_count: int, row_count: int, calibration_outside_count: int, calibration_count: int
) -> float:
    """Return P(X >= outside_count) for X ~ BetaBinomial(row_count, k/2 + 1, (m - k)/2).

    k of the m calibration rows are outside. Both are halved, as their scores are not independent.
    """
    a, b = calibration_outside_count / 2 + 1, (calibration_count - calibration_outside_count) / 2
    if not (outside_count and b):
        return 1.0
    mean = row_count * a / (a + b)
    sd = math.sqrt(mean * b * (a + b + row_count) / ((a + b) * (a + b + 1)))
    first = max(outside_count, math.floor(mean - 60 * sd))
    last = min(row_count, math.ceil(max(outside_count, mean) + 60 * sd + 200))

    def compute_log_mass(count: float) -> float:
        remainder = row_count - count
        log_mass = math.lgamma(row_count + 1) - math.lgamma(count + 1) - math.lgamma(remainder + 1)
        return log_mass + _compute_log_beta(count + a, remainder + b) - _compute_log_beta(a, b)

    if last - first > _MAX_TERMS:  # the mass function is smooth, so use the midpoint rule
        edges = np.linspace(first - 0.5, last + 0.5, 10_001)
        midpoints = ((edges[1:] + edges[:-1]) / 2).tolist()
        return min(1.0, float(np.exp(list(map(compute_log_mass, midpoints))) @ np.diff(edges)))
    counts = np.arange(first, last, dtype=float)
    ratios = (row_count - counts) * (counts + a) / ((counts + 1) * (row_count - counts - 1 + b))
    log_masses = np.concatenate([[compute_log_mass(first)], np.log(ratios)]).cumsum()
    return min(1.0, float(np.exp(log_masses).sum()))


def compute_outside_p_value(state: DomainState, outside_count: int, row_count: int) -> float:
    calibration_counts = state.outside_count, len(state.sorted_scores)
    return compute_upper_tail(outside_count, row_count, *calibration_counts)


def is_significant(state: DomainState, outside_count: int, row_count: int) -> bool:
    return compute_outside_p_value(state, outside_count, row_count) < FALSE_ALARM_RATE


def find_max_outside_count(state: DomainState, row_count: int) -> int:
    """Return the largest count that is not significant."""
    counts = range(row_count + 1)
    return bisect.bisect(counts, False, key=lambda c: is_significant(state, c, row_count)) - 1
