"""Column statistics that merge across blocks."""

from typing import NamedTuple

import numpy as np

from adframe._arrays import Array
from adframe._kernels import columns


class Moments(NamedTuple):
    """Row count, and each numeric column's bounds, mean and ddof-0 sd without its nulls."""

    n_rows: int
    low: Array
    high: Array
    mean: Array
    sd: Array
    present_counts: Array

    @classmethod
    def from_rows(cls, rows: Array, column_count: int) -> Moments:
        """Compute the moments of the first `column_count` columns of finite, row-major `rows`."""
        low, high, mean, sd, scales = np.zeros((5, column_count))
        if len(rows):
            low[:] = high[:] = rows[0, :column_count]
            columns.compute_statistics(rows, low, high, mean, sd, scales)
        return cls(len(rows), low, high, mean, sd, np.full(column_count, len(rows)))

    @property
    def is_constant(self) -> Array:
        return np.asarray(self.low == self.high)

    def merge(self, other: Moments) -> Moments:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        counts = self.present_counts + other.present_counts
        weights, other_weights = (m.present_counts / np.maximum(counts, 1) for m in (self, other))
        mean_difference = other.mean - self.mean
        pooled_sd = np.hypot(np.sqrt(weights) * self.sd, np.sqrt(other_weights) * other.sd)
        # A column without a present value has zeros as its bounds, which must not count.
        is_only_source = [other_weights == 0, weights == 0]
        return Moments(
            self.n_rows + other.n_rows,
            np.select(is_only_source, [self.low, other.low], np.minimum(self.low, other.low)),
            np.select(is_only_source, [self.high, other.high], np.maximum(self.high, other.high)),
            self.mean + other_weights * mean_difference,
            np.hypot(pooled_sd, np.sqrt(weights * other_weights) * mean_difference),
            counts,
        )
