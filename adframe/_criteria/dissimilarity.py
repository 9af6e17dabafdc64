"""The dissimilarity index of spatial modeling."""

import numpy as np

from adframe._arrays import Array, NamedArrays, divide_magnitudes
from adframe._criteria.base import Criterion
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.quantiles import compute_tukey_fence
from adframe.errors import InputError

_PAIRWISE_SAMPLE_SIZE = 5_000


class Dissimilarity(Criterion):
    """The nearest weighted distance over the mean pairwise one (Meyer and Pebesma, 2021).

    The threshold is Tukey's fence on the leave-one-out values, which respect ``groups``. The mean
    is over all pairs of a seeded sample of up to 5,000 rows.

    Examples:
        >>> import adframe as adf
        >>> domain = adf.ApplicabilityDomain(extra_criteria=[adf.Dissimilarity()])
        >>> domain.fit([[0], [1], [3]]).annotate([[7]])["ad_dissimilarity"].round(6).to_list()
        [2.0]
    """

    name = "dissimilarity"
    searches = True

    def fit(self, reference: Reference) -> NamedArrays:
        mean_distance = reference.space.compute_mean_distance(
            reference.source.sample_keys(_PAIRWISE_SAMPLE_SIZE)
        )
        if not mean_distance:
            raise InputError(
                "Dissimilarity divides by the mean distance between training rows, which is 0. "
                "Fit on rows that differ."
            )
        if not np.isfinite(mean_distance):
            raise InputError(
                "The mean distance between training rows overflows. Look for extreme values."
            )
        return {"mean_distance": np.array(mean_distance)}

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        return divide_magnitudes(block.neighbors.distances[:, 0], arrays["mean_distance"])

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        distances = reference.get_leave_one_out_distances()[:, 0]
        return divide_magnitudes(distances, arrays["mean_distance"])

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        return compute_tukey_fence(left_out)

    def enough(self, arrays: NamedArrays, threshold: float) -> float:
        return threshold * float(arrays["mean_distance"]) * (1 - 1e-9)
