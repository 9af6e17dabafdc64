"""The conformal rank, and the sample size that it requires."""

import math
from fractions import Fraction

import numpy as np

from adframe._arrays import Array


def parse_decimal(value: float | Fraction) -> Fraction:
    """Return the decimal that `value` prints as: in binary, 10 * (1 - 0.7) exceeds 3."""
    return Fraction(str(value))


def compute_conformal_rank(score_count: int, coverage: float | Fraction, weight: int = 1) -> int:
    """Return ceil((score_count + 1) * weight * coverage). Each score has `weight` units of rank."""
    return math.ceil((score_count + 1) * weight * parse_decimal(coverage))


def compute_min_score_count(coverage: float | Fraction) -> int:
    """Return the smallest score count that is at least its own conformal rank."""
    return math.ceil(parse_decimal(coverage) / (1 - parse_decimal(coverage)))


def compute_rank_threshold(scores: Array, coverage: float) -> float:
    """Return the score of the conformal rank, or the maximum if there are too few `scores`."""
    rank = min(compute_conformal_rank(len(scores), coverage), len(scores))
    return float(np.sort(scores)[rank - 1])
