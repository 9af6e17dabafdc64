"""The Mahalanobis distance from the training mean."""

import math

import numpy as np

from adframe._arrays import Array, NamedArrays
from adframe._criteria.base import Criterion
from adframe._criteria.block import Block
from adframe._criteria.leverage import validate_more_rows_than_columns
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.hotelling import HotellingDistribution
from adframe._criteria.statistics.quantiles import compute_percentile
from adframe._criteria.statistics.whitening import (
    compute_form_contributions,
    compute_leave_one_out_form,
    compute_quadratic_form,
    fit_whitening,
)
from adframe._validation import validate_range


class Mahalanobis(Criterion):
    """The Mahalanobis distance (not squared), with the ddof-1 covariance.

    Args:
        confidence: The fraction of new rows that the threshold accepts. It is Hotelling's F
            quantile, unless the leave-one-out distances reject that distribution.
        percentile: Use this percentile (0 to 100) of the leave-one-out distances instead.

    Raises:
        InputError: If `confidence` or `percentile` is out of range.

    Examples:
        >>> import numpy as np, adframe as adf
        >>> train = np.random.default_rng(0).normal(size=(500, 2))
        >>> domain = adf.ApplicabilityDomain(extra_criteria=[adf.Mahalanobis()]).fit(train)
        >>> round(domain.thresholds_["mahalanobis"], 2)
        2.46
    """

    name = "mahalanobis"

    def __init__(self, confidence: float = 0.95, percentile: float | None = None) -> None:
        validate_range("confidence", confidence, 0.001, 0.999999)
        if percentile is not None:
            validate_range("percentile", percentile, 0, 100)
        self.confidence = float(confidence)
        self.percentile = None if percentile is None else float(percentile)

    def fit(self, reference: Reference) -> NamedArrays:
        validate_more_rows_than_columns(self.name, reference, "Remove Mahalanobis().")
        return fit_whitening(reference, reference.moments.mean)

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        return np.sqrt(compute_quadratic_form(arrays, block)) * math.sqrt(arrays["n_rows"] - 1)

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        form = compute_leave_one_out_form(arrays, reference, recenter=True)
        return np.asarray(np.sqrt(form.values * np.maximum(form.row_counts - 1, 1)))

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        if self.percentile is not None:
            return compute_percentile(left_out, self.percentile)
        distribution = HotellingDistribution(int(arrays["n_rows"]), int(arrays["rank"]))
        return math.sqrt(distribution.compute_threshold(np.square(left_out), self.confidence))

    def contributions(self, arrays: NamedArrays, block: Block) -> Array:
        return compute_form_contributions(arrays, block)
