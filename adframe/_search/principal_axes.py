"""Choose the principal axes of a segment's keys, by estimating the search time from a sample.

The choice affects only speed: any orthonormal axes give exact results.
"""

import math

import numpy as np

from adframe._arrays import Array
from adframe._kernels.keys.projection import MAX_ORTHOGONALITY_ERROR
from adframe._search.metric_space import MetricSpace

_MIN_WIDTH = 6
_MIN_POINT_COUNT, _MIN_VALUE_COUNT = 600, 150_000  # a smaller segment is scanned quickly enough
_MAX_SAMPLE_SIZE, _PROBE_COUNT = 1024, 32
_MAX_EXACT_WIDTH = 64  # wider rows get an approximate decomposition
_ISOTROPY_SAMPLE_SIZE = 48
_MAX_ISOTROPIC_VARIANCE = 1.3  # of cosines, times the width; it is 1 for uncorrelated columns
_KEY_WIDTHS = 4, 6, 8, 12, 16, 24, 32, 48, 64, 96
_TYPICAL_K = 8
_BOX_WIDTH = 4  # a leaf's box prunes about as well as the distance in this many columns
_MAX_COST_RATIO = 0.8
_CANDIDATE_RATIO = 2.5  # of all candidates to those within the final limit
_SLACK_PER_COLUMN = 0.001  # the relative increase of a limit that the codes' rounding errors cause
_MAX_KEPT_FRACTION = 0.4  # of the columns, in a key of more than _MAX_SHORT_KEY_WIDTH
_MAX_SHORT_KEY_WIDTH = 64  # longer keys have coarse codes, so they must save more


def is_orthonormal(axes: Array) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.linalg.norm(axes.T @ axes - np.eye(axes.shape[1]))
    return bool(error <= MAX_ORTHOGONALITY_ERROR)


def fit_axes(space: MetricSpace, points: Array, indices: Array, origin: Array) -> Array:
    """Return orthonormal axes for `points[indices]`, or none if they would save no time."""
    width, point_count = space.embedded_numeric_count, len(indices)
    no_axes = np.empty((width, 0))
    if (
        width < _MIN_WIDTH
        or point_count < _MIN_POINT_COUNT
        or point_count * width < _MIN_VALUE_COUNT
    ):
        return no_axes
    sample_size = min(_MAX_SAMPLE_SIZE, point_count // 6)
    positions = np.random.default_rng(0).choice(point_count, 2 * sample_size, replace=False)

    def load_sample(row_count: int) -> Array:
        sample = points[indices[positions[:row_count]], :width]
        sample -= origin
        sample *= space.weights[:width]
        return sample

    if width > _MAX_EXACT_WIDTH and _is_isotropic(load_sample(_ISOTROPY_SAMPLE_SIZE)):
        return no_axes
    sample = load_sample(len(positions))
    norms = np.sqrt(_sum_squares(sample))
    max_norm = np.sort(norms)[len(norms) * 19 // 20]
    if not (max_norm > 1e-100 and norms.max() < 1e100):
        return no_axes
    sample /= np.maximum(norms, max_norm)[:, None]  # so that outliers do not determine the axes
    sample = sample.astype(np.float32)
    axes = _compute_principal_axes(sample[:sample_size])
    key_width = _choose_key_width(sample[sample_size:], axes, point_count)
    if not key_width:
        return no_axes
    axes = np.ascontiguousarray(np.linalg.qr(axes[:, : key_width - 1].astype(np.float64)).Q)
    return axes if is_orthonormal(axes) else no_axes


def _sum_squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _is_isotropic(sample: Array) -> bool:
    """Return whether the cosines between rows vary as little as with uncorrelated columns."""
    sample = sample - sample.mean(axis=0)
    sample /= np.sqrt(_sum_squares(sample))[:, None]
    cosines = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    return bool(cosines.var() * sample.shape[1] < _MAX_ISOTROPIC_VARIANCE)


def _compute_principal_axes(sample: Array) -> Array:
    """Return orthonormal columns, in order of decreasing variance."""
    sample = sample - sample.mean(axis=0)
    if sample.shape[1] <= _MAX_EXACT_WIDTH:
        return np.linalg.eigh(sample.T @ sample).eigenvectors[:, ::-1]
    # One step of subspace iteration, from the span of the first rows.
    axis_count = min(max(len(sample) // 10, 16), sample.shape[1], _KEY_WIDTHS[-1])
    basis = np.linalg.qr(sample.T @ (sample @ sample[:axis_count].T)).Q
    coordinates = sample @ basis
    return np.asarray(basis @ np.linalg.eigh(coordinates.T @ coordinates).eigenvectors[:, ::-1])


def _compute_probe_distances(rows: Array) -> Array:
    """Return the squared distances from each of the first rows, the *probes*, to the others."""
    norms = _sum_squares(rows)
    distances = (-2 * rows[:_PROBE_COUNT]) @ rows[_PROBE_COUNT:].T
    distances += norms[_PROBE_COUNT:]
    distances += norms[:_PROBE_COUNT, None]
    return np.asarray(distances)


def _estimate_limits(sample: Array, point_count: int) -> Array:
    """Extrapolate each probe's squared distance to its k-th neighbor, with a power law in k."""
    distances = np.maximum(np.sort(_compute_probe_distances(sample), axis=1), 1e-7)
    exponent = np.log(distances[:, 7] / distances[:, 1]).mean() / math.log(7.5 / 1.5)
    rank = _TYPICAL_K * distances.shape[1] / point_count
    return np.asarray(distances[:, 3:4] * (rank / 3.5) ** exponent)


def _estimate_scan_cost(width: int, point_count: float) -> float:
    """Return the nanoseconds per query of the prefilter, over `point_count` points."""
    return point_count * (0.04 + 0.011 * width)


def _estimate_candidate_cost(width: int) -> float:
    """Return the nanoseconds of one exact distance."""
    return 15 + 0.35 * width


def compute_candidate_budget(width: int, point_count: int, k: int) -> int:
    """Return the candidate count at which a query is better served by a scan of all columns."""
    equivalent_count = _estimate_scan_cost(width, point_count) / _estimate_candidate_cost(width)
    return int(equivalent_count / 4) + 12 * k + 32


def _choose_key_width(sample: Array, axes: Array, point_count: int) -> int:
    """Return the key width with the lowest estimated search time, or 0 for no projection."""
    width, limits = sample.shape[1], _estimate_limits(sample, point_count)
    coordinates, squared_norms = sample @ axes, _sum_squares(sample)

    def count_survivors(keys: Array, slack: float = 0) -> float:
        return float((_compute_probe_distances(keys) <= limits * (1 + slack)).mean()) * point_count

    def count_scanned_points(rows: Array) -> float:
        return min(point_count, 2000 + 5 * count_survivors(rows[:, :_BOX_WIDTH]))

    widest_columns = sample[:, np.argsort(-sample.var(axis=0))[:_BOX_WIDTH]]
    costs = {0: _estimate_scan_cost(width, count_scanned_points(widest_columns)) * _MAX_COST_RATIO}
    scanned_count, neighbor_count = count_scanned_points(coordinates), count_survivors(sample)
    max_width = min(axes.shape[1], max(int(width * _MAX_KEPT_FRACTION), _MAX_SHORT_KEY_WIDTH))
    for key_width in sorted({min(size, max_width) for size in _KEY_WIDTHS}):
        cost = _estimate_scan_cost(key_width, scanned_count) + 0.06 * width * key_width + 40
        if cost > min(costs.values()):
            break
        keys = coordinates[:, :key_width].copy()
        keys[:, -1] = np.sqrt(np.maximum(squared_norms - _sum_squares(keys[:, :-1]), 0))
        candidate_count = count_survivors(keys, _SLACK_PER_COLUMN * key_width) - neighbor_count
        costs[key_width] = cost + candidate_count * _CANDIDATE_RATIO * _estimate_candidate_cost(
            width
        )
    return min(costs, key=costs.__getitem__)
