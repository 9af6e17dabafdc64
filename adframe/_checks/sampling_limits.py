"""The limits that a statistic of independent rows stays within, by Chernoff's bound.

`log_odds` is minus the logarithm of the bound on the probability of exceeding a limit.
"""

from typing import Any

import numpy as np

from adframe._arrays import Array
from adframe._kernels.histograms import compute_upper_rates

_MAX_TOLERATED_INVALID_RATE, _INVALID_LOG_ODDS = 0.002, 7.0


def compute_rate_limit(rates: Any, reference_sizes: Any, sizes: Array, log_odds: Any) -> Array:
    """Return the upper limit of a rate in `sizes` rows, given `rates` in `reference_sizes` rows."""
    arguments = np.empty((5, *np.broadcast(rates, sizes).shape))
    arguments[0], arguments[1], arguments[2], arguments[3] = rates, reference_sizes, sizes, log_odds
    compute_upper_rates(*arguments.reshape(5, -1))
    return arguments[4]


def compute_mean_limit(
    means: Array, variances: Array, bounds: Any, reference_sizes: Any, sizes: Array, log_odds: Any
) -> Array:
    """Return the limit of a mean in the direction of `bounds`, which no value exceeds.

    Of all distributions with these moments, one on two points has the heaviest tail (Hoeffding).
    """
    distances = np.where(bounds == means, 1e-9, bounds - means)
    rates = variances / (variances + distances**2)
    opposite = means - variances / distances
    limits = compute_rate_limit(rates, reference_sizes, sizes, log_odds)
    return opposite + limits * (bounds - opposite)


def compute_invalid_limits(dropped_count: int, reference_size: int, sizes: Array) -> Array:
    """Return how many invalid rows batches may have: none, unless the reference had a few too."""
    rate = dropped_count / reference_size
    if not 0 < rate <= _MAX_TOLERATED_INVALID_RATE:
        return np.zeros(len(sizes))
    return np.floor(compute_rate_limit(rate, reference_size, sizes, _INVALID_LOG_ODDS) * sizes)
