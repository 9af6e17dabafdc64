"""Build kd-tree segments over real-valued rows.

Narrow rows, and all rows under the Manhattan metric, get small leaves for the packet search. Other
rows get keys, unless they are too wide or too extreme for them: those get quantized leaves. So do
rows whose keys omit axes, for the queries that lie far from the remaining ones.
"""

import numpy as np

from adframe._arrays import Array
from adframe._kernels.kd_tree import compute_bounding_boxes
from adframe._kernels.prefilter import MAX_LEAF_SIZE
from adframe._search import kd_tree
from adframe._search.key_build import build_key_arrays
from adframe._search.metric_space import MetricSpace
from adframe._search.quantized_build import quantize_leaves
from adframe._search.segment import SegmentArrays, factorize_points, get_segment

PACKET_LEAF_SIZE = 32
MAX_RARE_LEVEL_SIZE = 256  # a level with at most this many points is looked up, not searched
_MIN_RARE_POINT_FRACTION = 0.2  # keys need no lookups in a column with fewer points in rare levels
_MAX_NARROW_WIDTH = 4
_MIN_KEY_POINT_COUNTS = {3: 200_000, 4: 10_000}  # by width; narrow rows otherwise get packets
_MIN_LONG_CODE_WIDTH = 256  # from this width, half of the maximum leaf size is as fast


def uses_quantization(space: MetricSpace, arrays: SegmentArrays) -> bool:
    """Return whether a segment has quantized leaves, in place of keys or beside truncated ones."""
    if "key_axes" in arrays:
        width, axis_count = arrays["key_axes"].shape
        return bool(0 < axis_count < width - 1)
    is_wide = len(space.weights) > _MAX_NARROW_WIDTH
    return space.metric != "manhattan" and space.embedded_numeric_count > 0 and is_wide


def _choose_leaf_sizes(space: MetricSpace) -> tuple[int, int]:
    """Return the target leaf size, and the maximum for a node that splits poorly."""
    if not uses_quantization(space, {}):
        return PACKET_LEAF_SIZE, PACKET_LEAF_SIZE
    if (width := space.embedded_numeric_count) < 7:
        return 512, 512
    return 1024, MAX_LEAF_SIZE if width < _MIN_LONG_CODE_WIDTH else MAX_LEAF_SIZE // 2


def order_points(
    space: MetricSpace, points: Array, indices: Array
) -> tuple[Array, dict[str, Array]]:
    """Return the `indices` of `points` in leaf order, and the tree, with its keys if it has any."""
    first_category, rare_fractions = space.embedded_numeric_count, np.zeros(len(space.weights))
    for column in range(first_category, len(space.weights)):
        counts = np.bincount(points[indices, column].astype(np.int64))
        is_rare = counts <= min(MAX_RARE_LEVEL_SIZE, len(indices) // 64)
        rare_fractions[column] = counts[is_rare].sum() / len(indices)
    # Rare levels are looked up, so a split on a column of rare levels would prune nothing.
    weights = space.weights * np.maximum(1 - rare_fractions, 1e-6)
    is_wide = len(weights) > _MAX_NARROW_WIDTH
    prefers_keys = is_wide or len(indices) >= _MIN_KEY_POINT_COUNTS.get(len(weights), np.inf)
    if prefers_keys and (result := build_key_arrays(space, points, indices, weights)):
        columns = np.flatnonzero(rare_fractions[first_category:] >= _MIN_RARE_POINT_FRACTION)
        return result[0], result[1] | ({"level_columns": columns} if space.category_count else {})
    limits, leaf_sizes = space.kernel_metric.max_differences, _choose_leaf_sizes(space)
    order, nodes, splits = kd_tree.build_tree(points, indices, weights, limits, leaf_sizes)
    return order, {"nodes": nodes, "splits": splits}


def get_level_columns(space: MetricSpace, arrays: SegmentArrays) -> Array:
    """Return the columns of the points whose rare levels are looked up."""
    columns = arrays.get("level_columns", np.arange(space.category_count))
    return columns + space.embedded_numeric_count


def build_search_arrays(space: MetricSpace, arrays: SegmentArrays) -> dict[str, Array]:
    """Return the boxes, level index, duplicate table and codes of the ordered points."""
    points, nodes = arrays["points"], arrays["nodes"]
    result = {"boxes": np.zeros((2 * len(nodes), points.shape[1]))}
    compute_bounding_boxes(get_segment(arrays), nodes, result["boxes"])
    if len(columns := get_level_columns(space, arrays)):
        levels = points[:, columns].T
        result["by_level"] = np.ascontiguousarray(np.argsort(levels, axis=1, kind="stable"))
        result["levels"] = np.ascontiguousarray(np.sort(levels, axis=1))
    if 2 * len(points) <= len(arrays["rows"]) and _is_zero_distance_equality(space, points):
        result["equal"] = factorize_points(points)[0]
    if uses_quantization(space, arrays):
        result |= quantize_leaves(space, points, nodes)
    return result


def _is_zero_distance_equality(space: MetricSpace, points: Array) -> bool:
    """Return False for zero weights, negative zeros, and differences whose squares underflow."""
    with np.errstate(over="ignore"):
        is_distinguishable = (np.abs(points) * space.weights > 1e-130) | (
            points.view(np.int64) == 0
        )
    return bool(space.weights.all() and is_distinguishable.all())
