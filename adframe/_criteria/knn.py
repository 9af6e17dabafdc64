"""The mean distance to the k nearest training rows."""

import numpy as np

from adframe._arrays import Array, NamedArrays
from adframe._criteria.base import Criterion
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.quantiles import compute_percentile, compute_tukey_fence

THRESHOLD_RULES = ("auto", "percentile", "mean_std", "tukey")


class NearestNeighbors(Criterion):
    name = "knn"
    searches = True
    averages_neighbors = True

    def __init__(self, rule: str | float, percentile: float, z: float) -> None:
        self.rule, self.percentile, self.z = rule, percentile, z

    def fit(self, reference: Reference) -> NamedArrays:
        return {}

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        return block.neighbors.mean

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        return reference.get_leave_one_out_distances()[:, 1]

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        if not isinstance(self.rule, str):
            return self.rule
        if self.rule == "mean_std":
            with np.errstate(over="ignore", invalid="ignore"):
                return float(left_out.mean() + self.z * left_out.std())
        return (
            compute_tukey_fence(left_out)
            if self.rule == "tukey"
            else compute_percentile(left_out, self.percentile)
        )

    def enough(self, arrays: NamedArrays, threshold: float) -> float:
        return threshold
