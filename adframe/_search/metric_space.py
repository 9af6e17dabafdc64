"""Define the metrics and the feature weights."""

import functools
from dataclasses import dataclass

import numpy as np

from adframe._arrays import Array, make_readonly_view
from adframe._kernels import distance
from adframe._kernels.structs import Metric

METRICS = ("euclidean", "manhattan", "cosine", "tanimoto")  # in the order of the kernels' codes


@dataclass(frozen=True, eq=False)
class MetricSpace:
    """A metric over rows of `numeric_count` numeric columns followed by category codes.

    `multipliers` apply to raw differences. Subtracting before scaling preserves exact ties, and
    the precision of values that share a large offset.
    """

    metric: str
    multipliers: Array
    numeric_count: int

    @functools.cached_property
    def weights(self) -> Array:
        """The multiplier for each column of the embedded points."""
        if self.metric == "cosine":
            return make_readonly_view(np.ones(self.numeric_count + 2))
        return make_readonly_view(np.ascontiguousarray(self.multipliers, np.float64))

    @property
    def embedded_numeric_count(self) -> int:
        """The number of leading numeric columns of an embedded point."""
        return len(self.weights) if self.metric == "cosine" else self.numeric_count

    @property
    def category_count(self) -> int:
        return len(self.weights) - self.embedded_numeric_count

    @functools.cached_property
    def kernel_metric(self) -> Metric:
        """The metric as a kernel argument. Two different category codes differ by 1."""
        is_numeric = np.arange(len(self.weights)) < self.embedded_numeric_count
        max_differences = make_readonly_view(np.where(is_numeric, np.finfo(np.float64).max, 1.0))
        needs_clipping = not (is_numeric.all() and self.weights.all())
        code = METRICS.index(self.metric)
        return Metric(
            code, self.weights, max_differences, self.embedded_numeric_count, needs_clipping
        )

    def embed_rows(self, rows: Array, *, is_reference: bool) -> Array:
        """Convert `rows` to the points that the kernels compare."""
        if self.metric != "cosine":
            return make_readonly_view(np.ascontiguousarray(rows))
        # Zero queries and zero reference rows each get an extra axis, so their similarity is 0.
        points = np.zeros((len(rows), self.numeric_count + 2))
        directions = points[:, :-2]
        np.multiply(rows, self.multipliers / self.multipliers.max(), out=directions)
        max_norms = np.maximum(directions.max(axis=1), -directions.min(axis=1))
        points[max_norms == 0, -1 if is_reference else -2] = 1
        points /= np.where(max_norms == 0, 1, max_norms)[:, None]  # so that squares cannot overflow
        points /= np.sqrt(np.square(points).sum(axis=1))[:, None]
        return make_readonly_view(points)

    def compute_mean_distance(self, rows: Array) -> float:
        """Return the mean distance over all pairs of `rows`."""
        sums = np.zeros(len(rows))
        queries, points = (
            self.embed_rows(rows, is_reference=False),
            self.embed_rows(rows, is_reference=True),
        )
        if self.metric == "tanimoto":
            distance.sum_tanimoto_distances(queries, points, sums)
        else:
            distance.sum_distances(queries, points, self.kernel_metric, sums)
        with np.errstate(over="ignore"):
            return float(2 * sums.sum() / (len(rows) * (len(rows) - 1)))
