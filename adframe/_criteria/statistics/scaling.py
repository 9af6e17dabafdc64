"""Each numeric column's center and scale."""

from collections.abc import Callable, Sequence

import numpy as np

from adframe._arrays import Array
from adframe._criteria.statistics.moments import Moments

MIN_SCALE = 1e-300  # its reciprocal is finite


def compute_center_and_scale(
    method: str | None, moments: Moments, compute_quantiles: Callable[[Sequence[float]], Array]
) -> tuple[Array, Array]:
    if method is None:
        return np.zeros(len(moments.mean)), np.ones(len(moments.mean))
    center, scales = moments.mean, moments.sd
    if method == "robust" and len(center):
        lower_quartile, center, upper_quartile = compute_quantiles([0.25, 0.5, 0.75])
        # If over half of the rows are equal up to rounding, the IQR is not a usable scale.
        has_iqr = upper_quartile - lower_quartile > 1e-14 * np.abs(center)
        scales = np.where(has_iqr, upper_quartile - lower_quartile, scales)
    return center, np.where(moments.is_constant, 1, np.maximum(scales, MIN_SCALE))
