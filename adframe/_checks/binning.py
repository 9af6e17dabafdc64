"""Choose the bins and the correlations to monitor, from a sample of the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array, make_readonly_view
from adframe._kernels.histograms import BIN_COUNT, EDGE_COUNT, NULL_BIN, Binning

BELOW_RANGE_BIN, ABOVE_RANGE_BIN = 0, EDGE_COUNT
OTHER_LEVELS_BIN, UNSEEN_BIN = EDGE_COUNT - 1, EDGE_COUNT
MIN_CORRELATION = 0.2
_QUANTILE_LEVELS = np.linspace(0, 1, EDGE_COUNT - 2).clip(0.005, 0.995)
_SCORE_RESOLUTION = 256  # integer scores per standard deviation
_MAX_CATEGORY_PARTNERS = 64
_MIN_NULL_COUNT = 20
_HEAVY_TAIL_RATIO = 5


class SampleProfile(NamedTuple):
    binning: Binning
    bin_values: Array  # per numeric series: its lower fence, each bin's median, its upper fence
    correlation_count: int  # the leading pairs of `binning`; the others count unmatched nulls
    collision_probability: float  # that two rows are equal, if the series are independent


def _compute_fences(values: Array) -> tuple[float, float]:
    """Return the range of sorted `values` without outliers, and with a margin for new extremes."""
    trim_count = -(-len(values) // 1000) * (len(values) >= 50)
    low, high = float(values[trim_count]), float(values[-1 - trim_count])
    margin = high / 4 - low / 4
    # A quantity of one sign keeps it, and does not approach 0 by more than half.
    return (
        max(low - margin, low / 2) if low >= 0 else low - margin,
        min(high + margin, high / 2) if high <= 0 else high + margin,
    )


def _bin_numbers(values: Array) -> tuple[Array, Array, Array, Array]:
    """Return the scaling, edges and bin values of one series, and the bin of each value."""
    is_null = np.isnan(values)
    present = np.zeros(1) if is_null.all() else np.sort(values[~is_null])
    fences, center = _compute_fences(present), present[len(present) // 2]
    # Without the scaling, float32 edges would merge or overflow.
    factor = 1 / max(fences[1] / 2 - fences[0] / 2 or 1, 1e-300)
    quantiles = present[(_QUANTILE_LEVELS * len(present)).astype(int)].clip(*fences)

    def scale_values(unscaled: Array) -> Array:
        with np.errstate(over="ignore"):
            return ((unscaled - center) * factor).astype(np.float32)

    edges = scale_values(np.array([fences[0], *quantiles, fences[1]]))
    edges[0] = np.nextafter(edges[0], np.float32(-np.inf))
    ends = np.searchsorted(scale_values(present), edges, "right")
    medians = present[np.minimum((ends[:-1] + ends[1:]) // 2, len(present) - 1)].clip(*fences)
    codes = np.where(is_null, NULL_BIN, np.searchsorted(edges, scale_values(values)))
    return np.array([center, factor]), edges, np.array([fences[0], *medians, fences[1]]), codes


def _bin_levels(levels: Array, level_count: int) -> Array:
    """Return the bins of an unseen level, each level and a null. Frequent levels come first."""
    counts = np.bincount(levels, minlength=level_count)[:level_count]
    frequent = np.argsort(-counts, kind="stable")[:OTHER_LEVELS_BIN]
    bins = np.full(level_count + 2, OTHER_LEVELS_BIN, np.uint8)
    bins[[0, -1]], bins[frequent + 1] = (UNSEEN_BIN, NULL_BIN), np.arange(len(frequent))
    return bins


def find_heavy_tails(bin_values: Array) -> Array:
    """Return whether each numeric series spans so many magnitudes that no value is extreme.

    The test compares the 95th and 84th percentiles, which a few sentinels do not affect. It holds
    for a log-normal series whose logarithm has a standard deviation above about 2.3.
    """
    deviations = np.abs(bin_values / 2 - bin_values[:, [EDGE_COUNT // 2]] / 2)
    outer, inner = deviations[:, [3, -4]], deviations[:, [6, -7]]
    return ((inner > 0) & (outer / _HEAVY_TAIL_RATIO > inner)).any(axis=1)


def compute_bin_ranks(bins: Array) -> Array:
    """Return each bin's mid-rank among the present values of `bins`, from 0 to 1."""
    present = bins[..., :NULL_BIN]
    return (present.cumsum(-1) - present / 2) / np.maximum(present.sum(-1, keepdims=True), 1)


def _center_by_batch(values: Array, batches: Array) -> Array:
    """Subtract each batch's means, and scale each column to unit length."""
    order = np.argsort(batches, kind="stable")
    _, starts, counts = np.unique(batches[order], return_index=True, return_counts=True)
    means = np.add.reduceat(values[order], starts) / counts[:, None]
    centered = np.empty_like(values)
    centered[order] = values[order] - means.repeat(counts, axis=0)
    return centered / np.maximum(np.linalg.norm(centered, axis=0), 1e-9)


def _standardize_scores(scores: Array, frequencies: Array) -> Array:
    centered = scores - scores @ frequencies
    return centered / max(np.sqrt(centered**2 @ frequencies), 1e-12)


def _fit_level_scores(codes: Array, partner_codes: Array, partner_scores: Array | None) -> Array:
    """Return the scores of two series' bins that maximize their correlation."""
    counts = np.bincount(codes * BIN_COUNT + partner_codes, minlength=BIN_COUNT**2)
    joint = counts.reshape(BIN_COUNT, BIN_COUNT) / len(codes)
    rows, columns = joint.sum(1), joint.sum(0)
    # A rare level's score is shrunk, so that its few rows do not dominate the correlation.
    row_weights, column_weights = 1 / (rows + 0.02), 1 / (columns + 0.02)
    residuals = joint - np.outer(rows, columns)
    if partner_scores is None:
        scaled = residuals * np.sqrt(np.outer(row_weights, column_weights))
        partner_scores = np.linalg.svd(scaled)[2][0] * np.sqrt(column_weights)
    scores = residuals @ partner_scores * row_weights
    return np.stack(
        [_standardize_scores(scores, rows), _standardize_scores(partner_scores, columns)]
    )


def _select_pairs(codes: Array, numeric_count: int, batches: Array) -> tuple[Array, Array]:
    """Pair each series with the one that it correlates with most within batches."""
    row_count, series_count = codes.shape
    bins = np.stack([np.bincount(column, minlength=BIN_COUNT) for column in codes.T])
    rank_scores = np.zeros(bins.shape)  # a null has the mean score
    rank_scores[:, :NULL_BIN] = compute_bin_ranks(bins) - 0.5
    rank_scores = np.stack(
        list(map(_standardize_scores, rank_scores, bins / row_count, strict=True))
    )
    centered = _center_by_batch(np.take_along_axis(rank_scores.T, codes, 0), batches)
    correlations = centered.T @ centered
    strengths = np.abs(correlations) * (np.abs(correlations) > 6 / np.sqrt(row_count))
    strengths[numeric_count:] = strengths[:, numeric_count:] = 0
    level_scores = {}
    for category in range(numeric_count, min(series_count, numeric_count + _MAX_CATEGORY_PARTNERS)):
        for partner in range(max(0, category - _MAX_CATEGORY_PARTNERS), category):
            fixed_scores = rank_scores[partner] if partner < numeric_count else None
            # Scores are fitted on half of the rows, and evaluated on the others.
            scores = _fit_level_scores(codes[::2, category], codes[::2, partner], fixed_scores)
            held_out = np.take_along_axis(scores.T, codes[1::2, [category, partner]], 0)
            strength = _center_by_batch(held_out, batches[1::2]).prod(axis=1).sum()
            if strength > 6 / np.sqrt(len(held_out)):
                strengths[category, partner] = strengths[partner, category] = strength
                level_scores[partner, category] = scores[::-1]
    np.fill_diagonal(strengths, 0)
    partners = strengths.argmax(axis=1).tolist()
    pairs = sorted(
        {
            (min(series, partner), max(series, partner))
            for series, partner in enumerate(partners)
            if strengths[series, partner] >= MIN_CORRELATION
        }
    )
    selected = [level_scores.get(pair, rank_scores[list(pair)]) for pair in pairs]
    pair_scores = np.reshape(selected, (len(pairs), 2, BIN_COUNT)) * _SCORE_RESOLUTION
    return np.array(pairs, np.int64).reshape(-1, 2), pair_scores.round().astype(np.int32)


def _select_null_pairs(codes: Array) -> tuple[Array, Array]:
    """Pair each series with the one that is null in most of its null rows, if there is one."""
    series = np.flatnonzero((codes == NULL_BIN).sum(axis=0) >= _MIN_NULL_COUNT)
    is_null = (codes[:, series] == NULL_BIN).astype(np.float64)
    shared_counts = is_null.T @ is_null
    null_counts = shared_counts.diagonal().copy()
    # The product favors a partner that is present in most other rows.
    overlaps = shared_counts / null_counts[:, None]
    strengths = overlaps * (1 - null_counts / len(codes)) * (overlaps >= 0.5)
    np.fill_diagonal(strengths, 0)
    pairs = [
        (series[i], series[row.argmax()]) for i, row in enumerate(strengths) if row.max() > 0.3
    ]
    is_null_bin = np.arange(BIN_COUNT) == NULL_BIN
    scores = np.tile(np.array([is_null_bin, ~is_null_bin], np.int32), (len(pairs), 1, 1))
    return np.array(pairs, np.int64).reshape(-1, 2), scores


def profile_sample(
    rows: Array, sources: Array, level_counts: Sequence[int], batches: Array
) -> SampleProfile:
    """Fit the binning of the series at `sources` in `rows`, whose labels are `batches`."""
    numeric_count = len(sources) - len(level_counts)
    values = rows[:, sources[:, 0]]
    nullable = np.flatnonzero(sources[:, 1] >= 0)
    values[:, nullable] = np.where(rows[:, sources[nullable, 1]], np.nan, values[:, nullable])
    scaling, edges = np.empty((numeric_count, 2)), np.empty((numeric_count, EDGE_COUNT), np.float32)
    bin_values, codes = np.empty((numeric_count, NULL_BIN)), np.empty(values.shape, np.int64)
    for series in range(numeric_count):
        scaling[series], edges[series], bin_values[series], codes[:, series] = _bin_numbers(
            values[:, series]
        )
    level_bins = [np.zeros(0, np.uint8)]
    for series, level_count in enumerate(level_counts, numeric_count):
        levels = values[:, series].astype(np.int64)
        level_bins.append(_bin_levels(levels, level_count))
        codes[:, series] = level_bins[-1][levels + 1]
    offsets = np.cumsum([len(bins) for bins in level_bins])[:-1] + 1
    correlations = _select_pairs(codes, numeric_count, batches)
    pairs = map(np.concatenate, zip(correlations, _select_null_pairs(codes), strict=True))
    arrays = sources, scaling, edges, offsets, np.concatenate(level_bins), *pairs
    copies = (np.unique(column, return_counts=True)[1] for column in values.T)
    probabilities = [(counts @ (counts - 1) + 6) / (len(rows) ** 2 + 6) for counts in copies]
    binning = Binning(*(make_readonly_view(np.ascontiguousarray(array)) for array in arrays))
    return SampleProfile(binning, bin_values, len(correlations[0]), float(np.prod(probabilities)))
