"""The standardization approach of QSAR."""

import functools

import numpy as np

from adframe._arrays import Array, NamedArrays, divide_magnitudes
from adframe._criteria.base import Criterion, validate_numeric_features
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference


class Standardization(Criterion):
    """The rule of Roy, Kar and Ambure (2015) on the absolute standard scores s of a row.

    The value is min(max s, mean s + 1.28 sd s), over the present features. The threshold is 3.

    Examples:
        >>> import adframe as adf
        >>> domain = adf.ApplicabilityDomain(extra_criteria=[adf.Standardization()])
        >>> scored = domain.fit([[-1], [-1.5], [1], [1.5]]).annotate([[6]])
        >>> scored["ad_standardization"].round(2).item()
        4.71
    """

    name = "standardization"

    def fit(self, reference: Reference) -> NamedArrays:
        validate_numeric_features(self.name, reference)
        return {"mean": reference.moments.mean, "sd": reference.moments.sd}

    def contributions(self, arrays: NamedArrays, block: Block) -> Array:
        return compute_standard_scores(arrays["mean"], arrays["sd"], block)

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        return _aggregate_scores(self.contributions(arrays, block), block)

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        if reference.grouped:
            return super().left_out(arrays, reference)
        counts = np.maximum(reference.moments.present_counts, 2)
        return reference.score(functools.partial(self._score_leave_one_out, arrays, counts))

    def _score_leave_one_out(self, arrays: NamedArrays, counts: Array, block: Block) -> Array:
        scores, inflation = self.contributions(arrays, block), counts / (counts - 1)
        variances = inflation * (1 - scores**2 / (counts - 1))
        return _aggregate_scores(
            divide_magnitudes(inflation * scores, np.sqrt(variances * (variances > 1e-12))), block
        )

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        return 3.0


def compute_standard_scores(mean: Array, sd: Array, block: Block) -> Array:
    with np.errstate(over="ignore"):
        return block.replace_nulls(np.abs(divide_magnitudes(block.numbers - mean, sd)), 0)


def _aggregate_scores(scores: Array, block: Block) -> Array:
    """Aggregate over the present features. With fewer than two, the sd is NaN and is ignored."""
    counts = np.count_nonzero(~block.is_null, axis=1)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        means = scores.sum(axis=1) / counts
        squares = block.replace_nulls(np.square(scores - means[:, None]), 0)
        sd = np.sqrt(squares.sum(axis=1) / (counts - 1))
        return np.asarray(np.fmin(scores.max(axis=1), means + 1.28 * sd))
