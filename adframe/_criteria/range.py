"""The bounding box of the training features."""

import functools

import numpy as np

from adframe._arrays import Array, NamedArrays, divide_magnitudes
from adframe._criteria.base import Criterion, validate_numeric_features
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference
from adframe.errors import InputError


class Range(Criterion):
    """Every present numeric value within its training minimum and maximum.

    The value is the largest distance from a range's midpoint, in half-ranges. The threshold is 1.

    Args:
        quantiles: Use these two quantiles, such as ``(0.01, 0.99)``, instead of the extremes.

    Raises:
        InputError: If `quantiles` is not an increasing pair from 0 to 1.

    Examples:
        >>> import adframe as adf
        >>> domain = adf.ApplicabilityDomain(extra_criteria=[adf.Range()]).fit([[0], [1], [4]])
        >>> domain.annotate([[2], [4], [6]])["ad_range"].to_list()
        [0.0, 1.0, 2.0]
    """

    name = "range"

    def __init__(self, quantiles: tuple[float, float] | None = None) -> None:
        if quantiles is not None and not (
            np.shape(quantiles) == (2,)
            and np.asarray(quantiles).dtype.kind in "iuf"
            and 0 <= quantiles[0] < quantiles[1] <= 1
        ):
            raise InputError(
                f"quantiles must be an increasing pair such as (0.01, 0.99), got {quantiles!r}."
            )
        self.quantiles = None if quantiles is None else tuple(map(float, quantiles))

    def fit(self, reference: Reference) -> NamedArrays:
        validate_numeric_features(self.name, reference)
        if self.quantiles is None:
            return {"limits": np.stack([reference.moments.low, reference.moments.high])}
        return {"limits": reference.quantiles(self.quantiles)}

    def contributions(self, arrays: NamedArrays, block: Block) -> Array:
        return block.replace_nulls(_compute_range_ratios(block.numbers, *arrays["limits"]), 0)

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        return np.asarray(self.contributions(arrays, block).max(axis=1))

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        if self.quantiles is not None:
            return super().left_out(arrays, reference)
        # A bound changes only when the one group that attains it is excluded.
        bound_groups = reference.reduce(
            functools.partial(_find_bound_groups, arrays["limits"]), np.maximum
        )
        reduced_bounds = reference.reduce(
            functools.partial(_compute_bounds_without_groups, bound_groups), np.maximum
        )
        return reference.score(
            functools.partial(_score_leave_one_out, arrays["limits"], bound_groups, reduced_bounds)
        )

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        return 1.0


def _compute_range_ratios(values: Array, low: Array, high: Array) -> Array:
    # Measured from the bounds, so that a value at a bound is exactly 1 and any beyond it is more.
    with np.errstate(over="ignore"):
        excess = np.maximum(low - values, values - high)
    half_range = high / 2 - low / 2
    inner_ratios = np.where(half_range > 0, 1 - divide_magnitudes(-excess, half_range), 0)
    return np.where(
        excess > 0,
        np.maximum(1 + divide_magnitudes(excess, half_range), np.nextafter(1, 2)),
        inner_ratios,
    )


_BOUND_SIGNS = np.array([[-1.0], [1.0]])


def _find_bound_groups(bounds: Array, block: Block) -> Array:
    groups = block.groups[:, None]
    values = block.replace_nulls(block.numbers, np.nan)
    return np.stack([np.where(values == bound, groups, -1).max(axis=0) for bound in bounds])


def _compute_bounds_without_groups(bound_groups: Array, block: Block) -> Array:
    """Return the negated minima and the maxima of the rows outside `bound_groups`."""
    signed_values = (block.replace_nulls(sign * block.numbers, -np.inf) for sign in _BOUND_SIGNS)
    return np.stack([
        np.where(block.groups[:, None] == group, -np.inf, values).max(axis=0)
        for group, values in zip(bound_groups, signed_values, strict=True)
    ])  # fmt: skip


def _score_leave_one_out(
    bounds: Array, bound_groups: Array, reduced_bounds: Array, block: Block
) -> Array:
    attains_bound = block.groups[:, None] == bound_groups[:, None]
    low, high = np.where(attains_bound, (reduced_bounds * _BOUND_SIGNS)[:, None], bounds[:, None])
    with np.errstate(invalid="ignore"):  # no other group has a value in some nullable column
        ratios = _compute_range_ratios(block.numbers, low, high)
    return np.asarray(block.replace_nulls(ratios, 0).max(axis=1))
