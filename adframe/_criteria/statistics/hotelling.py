"""The distribution of T² for a new Gaussian row, given an estimated mean and covariance."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import bdtr, bdtrc, fdtr, fdtri, kolmogorov

from adframe._arrays import Array
from adframe._criteria.statistics.conformal_rank import compute_rank_threshold

_SIGNIFICANCE_LEVEL = 0.01  # of each test


class HotellingDistribution(NamedTuple):
    n_rows: int
    dimensions: int

    def _get_f_parameters(self) -> tuple[float, int, int]:
        """Return the factor from an F variable to T², and the degrees of freedom of F."""
        row_count, rank = self
        return (
            rank * (row_count + 1) * (row_count - 1) / (row_count * (row_count - rank)),
            rank,
            row_count - rank,
        )

    def compute_quantile(self, confidence: float) -> float:
        factor, *degrees_of_freedom = self._get_f_parameters()
        return float(factor * fdtri(*degrees_of_freedom, confidence)) if self.dimensions else 0.0

    def compute_threshold(self, values: Array, confidence: float) -> float:
        """Return the quantile, or the conformal one of `values` if they reject the distribution."""
        if self.dimensions and self._is_rejected_by(values, confidence):
            return compute_rank_threshold(values, confidence)
        return self.compute_quantile(confidence)

    def _is_rejected_by(self, values: Array, confidence: float) -> bool:
        """Apply a Kolmogorov test to `values`, and a binomial test to the accepted count."""
        (factor, *degrees_of_freedom), count = self._get_f_parameters(), len(values)
        deviations = (
            fdtr(*degrees_of_freedom, np.sort(values) / factor) - (np.arange(count) + 0.5) / count
        )
        shape_p_value = kolmogorov((np.abs(deviations).max() + 0.5 / count) * count**0.5)
        accepted_count = int((values <= self.compute_quantile(confidence)).sum())
        count_p_value = 2 * min(
            bdtr(accepted_count, count, confidence), bdtrc(accepted_count - 1, count, confidence)
        )
        return bool(min(shape_p_value, count_p_value) < _SIGNIFICANCE_LEVEL)
