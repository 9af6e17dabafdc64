"""Exact out-of-core column quantiles, percentiles and Tukey's fence."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.statistics.moments import Moments


def compute_percentile(values: Array, level: float) -> float:
    """Return the linear percentile, which is infinite where it reaches infinite values."""
    position = (len(values) - 1) * (level / 100)
    ranks, fraction = [math.floor(position), math.ceil(position)], position % 1
    lower, upper = np.partition(values, ranks)[ranks].tolist()
    if upper == math.inf:
        return math.inf
    step = upper - lower  # from the nearer end, which rounds as `numpy.percentile` does
    return float(lower + step * fraction if fraction < 0.5 else upper - step * (1 - fraction))


def compute_tukey_fence(values: Array) -> float:
    lower_quartile, upper_quartile = compute_percentile(values, 25), compute_percentile(values, 75)
    return min(float(values.max()), upper_quartile + 1.5 * (upper_quartile - lower_quartile))


Reduce = Callable[[Callable[[Block], Any], Callable[[Any, Any], Any]], Any]
_MAX_SORTED_VALUES = 1 << 24
_SIGN_BIT = np.uint64(1 << 63)


def compute_quantiles(reduce: Reduce, moments: Moments, levels: Sequence[float]) -> Array:
    """Return the linear quantiles of each numeric column's present values, one row per level."""
    counts = moments.present_counts
    positions = np.maximum(counts[:, None] - 1, 0) * np.asarray(levels)
    ranks = np.hstack([np.floor(positions), np.ceil(positions)]).astype(np.int64)
    if moments.n_rows * len(counts) <= _MAX_SORTED_VALUES:
        columns = np.sort(np.concatenate(reduce(_transpose_block, list.__add__), axis=1))
        order_statistics = np.take_along_axis(columns, ranks, axis=1)
    else:
        order_statistics = _select_by_radix(reduce, ranks)
    lower, upper = np.split(np.where(counts, order_statistics.T, 0), 2)
    return np.asarray(lower + (positions - np.floor(positions)).T * (upper - lower))


def _transpose_block(block: Block) -> list[Array]:
    """Return the numeric columns as rows, with nulls as infinity so that they sort last."""
    return [np.ascontiguousarray(block.replace_nulls(block.numbers, np.inf).T)]


def _select_by_radix(reduce: Reduce, ranks: Array) -> Array:
    """Select the values of `ranks` one byte per pass, by counting the keys below each prefix."""
    keys = np.zeros(ranks.shape, np.uint64)
    for shift in range(56, -8, -8):
        below = reduce(functools.partial(_count_below, keys, shift), np.add)
        digits = (below <= ranks[..., None]).sum(axis=2) - 1
        keys = keys | digits.astype(np.uint64) << np.uint64(shift)
    return np.where(keys & _SIGN_BIT, keys ^ _SIGN_BIT, ~keys).view(np.float64)


def _count_below(keys: Array, shift: int, block: Block) -> Array:
    digits = np.arange(256, dtype=np.uint64) << np.uint64(shift)
    counts = np.empty((*keys.shape, 256), np.int64)
    (columns,) = _transpose_block(block)
    for column, prefixes in enumerate(keys):
        bits = columns[column].view(np.uint64)
        sorted_keys = np.sort(np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT))  # in float order
        counts[column] = np.searchsorted(sorted_keys, prefixes[:, None] | digits)
    return counts
