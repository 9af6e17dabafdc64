"""Validate a loaded segment: the kernels follow its indices without bounds checks.

docs/saved-format.md lists the arrays of every segment. The search arrays follow, each with the
modules in `adframe._kernels` that define its exact layout.

Except for Tanimoto (`kd_tree`, `structs`):
    nodes, splits: The kd-tree. A node is its first point, end point, first child (0 in a leaf),
        parent, split column, lowest training row, sole group and quantized leaf. The root is 1.
    boxes: Two rows for each node: its points' minima and maxima.

From format version 2, where keys apply (`keys`):
    key_origin, key_unit, key_axes: The map from points to keys, to which `splits` then applies.
    key_boxes: The keys' boxes.
    key_centers, key_stats, key_weights, key_spans, key_codes: Each leaf's quantizer and codes.

If keys omit axes; without keys, for over 4 columns, unless the metric is Manhattan or all columns
are categories (`quantization`, `prefilter`):
    bits: The codes' size, 8 or 16.
    spans: Each quantized leaf's point range, first slot and quantizer.
    cells: Each quantized leaf's inverse scale and error bounds.
    centres: Each quantizer's center.
    codes: Integer codes in strips of 16 points.
    steps, halves: Each point's scale, and half its squared norm.

With categories; with keys, for those in `level_columns` (`top_k`):
    levels, by_level: Each category's sorted codes, and the points in that order.

If deduplication halves the row count (`duplicates`):
    equal: A hash table of the points.

For Tanimoto (`tanimoto_search`):
    sizes, planes: Each point's count of set bits, ascending; tiles of points, transposed.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from adframe._arrays import Array
from adframe._kernels import kd_tree, structs
from adframe._kernels.keys import structs as key_structs
from adframe._kernels.prefilter import MAX_LEAF_SIZE
from adframe._kernels.structs import CHILD, PARENT, ROOT, START, STOP
from adframe._search import fingerprint_index, key_build, keys, quantized_build, tree_build
from adframe._search.metric_space import METRICS, MetricSpace
from adframe._search.principal_axes import is_orthonormal
from adframe._search.segment import SegmentArrays

_CHUNK_VALUES = 1 << 18
# A traversal stack holds one entry per tree level, and fewer than 32 others.
_MAX_TREE_DEPTH = kd_tree.STACK_SIZE - 32


def validate_segment(space: MetricSpace, arrays: SegmentArrays) -> None:
    """Check that searching `arrays` terminates and accesses no memory out of bounds.

    Time is linear in the size of the arrays. Temporaries are bounded by a chunk or by the tree's
    leaf count. Bounding boxes and codes are not recomputed, since they never serve as indices.

    Raises:
        ValueError: An array is missing, or has an invalid dtype, shape, index or structure.
    """
    _validate_space(space)
    if space.metric == "tanimoto":
        points = _get_array(arrays, "points", np.int64, None, -(-space.numeric_count // 256) * 4)
    else:
        points = _get_array(arrays, "points", np.float64, None, len(space.weights))
    _require(0 < len(points) < 2**31, "points", "must have between 1 and 2**31 - 1 rows")
    _validate_row_mapping(space, arrays, len(points))
    if space.metric == "tanimoto":
        _validate_fingerprints(arrays, points)
        return
    _require_finite("points", points)
    if any(name.startswith("key_") for name in arrays):
        leaves = _validate_keys(space, arrays, points)
    else:
        is_quantized = tree_build.uses_quantization(space, arrays)
        max_leaf_size = MAX_LEAF_SIZE if is_quantized else tree_build.PACKET_LEAF_SIZE
        leaves = _validate_tree(arrays, points, points.shape[1], max_leaf_size)
    if tree_build.uses_quantization(space, arrays):
        _validate_quantization(arrays, leaves, space.embedded_numeric_count)
    _validate_levels(space, arrays, points)
    if "equal" in arrays:
        _validate_duplicate_table(arrays, len(points))


def _require(condition: object, name: str, requirement: str) -> None:
    if not condition:
        raise ValueError(f"The segment array {name!r} {requirement}.")


def _require_range(name: str, values: Array, start: int, stop: int) -> None:
    is_in_range = start <= values.min() and values.max() < stop
    _require(is_in_range, name, f"has an index outside the range [{start}, {stop})")


def _require_finite(name: str, values: Array) -> None:
    _require(
        np.isfinite([values.min(initial=0), values.max(initial=0)]).all(), name, "must be finite"
    )


def _require_all(
    name: str, requirement: str, predicate: Callable[..., Array], *operands: Array
) -> None:
    """Evaluate an elementwise `predicate` on chunks of the rows of `operands`."""
    step = max(1, _CHUNK_VALUES // max(1, operands[0][:1].size))
    for start in range(0, len(operands[0]), step):
        chunks = (operand[start : start + step] for operand in operands)
        _require(predicate(*chunks).all(), name, requirement)


def _get_array(arrays: SegmentArrays, name: str, dtype: DTypeLike, *shape: int | None) -> Array:
    """Return a C-contiguous array of this `dtype` and `shape`, in which None matches any size."""
    _require(name in arrays, name, "is missing")
    array = arrays[name]
    _require(array.dtype == dtype, name, f"has dtype {array.dtype}, expected {np.dtype(dtype)}")
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    _require(has_shape, name, f"has shape {array.shape}, expected {shape}")
    _require(array.flags.c_contiguous, name, "must be C-contiguous")
    return array


def _validate_space(space: MetricSpace) -> None:
    if space.metric not in METRICS:
        raise ValueError(f"The metric {space.metric!r} is not one of {METRICS}.")
    multipliers = space.multipliers
    if not (
        multipliers.ndim == 1
        and multipliers.dtype.kind in "fiu"
        and 0 <= space.numeric_count <= len(multipliers) > 0
        and (multipliers >= 0).all()
    ):
        raise ValueError("The array 'multipliers' must have one non-negative number per feature.")


def _validate_row_mapping(space: MetricSpace, arrays: SegmentArrays, point_count: int) -> None:
    rows = _get_array(arrays, "rows", np.int64, None)
    offsets = _get_array(arrays, "runs", np.int64, point_count + 1)
    _require(offsets[0] == 0 and offsets[-1] == len(rows), "runs", f"must span {len(rows)} rows")
    _require_all("runs", "must be strictly ascending", np.less, offsets[:-1], offsets[1:])
    _require_range("rows", rows, 0, 2**63 - 1)
    _require_range("point_of", _get_array(arrays, "point_of", np.int32, len(rows)), 0, point_count)
    # The last three arrays reach the kernels as queries, in leave-one-out searches.
    for name in ("groups", "kept", "kept_groups"):
        if name in arrays:
            _get_array(arrays, name, np.int64, len(rows))
    if "raw" in arrays:
        _require_finite(
            "raw", _get_array(arrays, "raw", np.float64, len(rows), space.numeric_count)
        )


def _validate_fingerprints(arrays: SegmentArrays, points: Array) -> None:
    def match_bit_counts(words: Array, counts: Array) -> Array:
        return fingerprint_index.count_set_bits(words) == counts

    counts = _get_array(arrays, "sizes", np.int64, len(points))
    _require_all("sizes", "must be ascending", np.less_equal, counts[:-1], counts[1:])
    _require_all("sizes", "must count the set bits of 'points'", match_bit_counts, points, counts)
    _get_array(arrays, "planes", np.int64, *fingerprint_index.get_planes_shape(points))


def _validate_tree(
    arrays: SegmentArrays, points: Array, split_width: int, max_leaf_size: int
) -> Array:
    """Check the tree one level at a time, and return the rows of `nodes` that are leaves."""
    nodes = _get_array(arrays, "nodes", np.int64, None, structs.NODE_FIELDS)
    _require(len(nodes) > ROOT and not nodes[0].any(), "nodes", "must have a zero row and a root")
    _get_array(arrays, "splits", np.float64, len(nodes))
    boxes = _get_array(arrays, "boxes", np.float64, 2 * len(nodes), points.shape[1])
    _require_finite("boxes", boxes)
    start, stop, child, parent = (nodes[:, field] for field in (START, STOP, CHILD, PARENT))
    _require_range("nodes", child, 0, len(nodes) - 1)
    _require_range("nodes", nodes[:, structs.SPLIT_COLUMN], 0, split_width)
    _require_all("nodes", "has an empty node", np.less, start[ROOT:], stop[ROOT:])
    is_root_valid = (start[ROOT], stop[ROOT], parent[ROOT]) == (0, len(points), 0)
    _require(is_root_valid, "nodes", f"must have a root that spans {len(points)} points")

    # Each child names its parent and the root has none, so no node is visited twice.
    level, visited_count = np.array([ROOT]), 1
    for _ in range(_MAX_TREE_DEPTH):
        level = level[child[level] > 0]
        if not len(level):
            break
        left, right = child[level], child[level] + 1
        is_linked = (left % 2 == 0) & (parent[left] == level) & (parent[right] == level)
        _require(is_linked.all(), "nodes", "has inconsistent parent and child indices")
        is_partition = (start[left] == start[level]) & (stop[right] == stop[level])
        is_partition &= stop[left] == start[right]
        _require(is_partition.all(), "nodes", "has children that do not partition their parent")
        level = np.concatenate([left, right])
        visited_count += len(level)
    _require(not len(level), "nodes", f"has more than {_MAX_TREE_DEPTH} levels")
    _require(visited_count == len(nodes) - 1, "nodes", "has an unreachable node")
    leaves = nodes[ROOT:][child[ROOT:] == 0]
    leaf_size = (leaves[:, STOP] - leaves[:, START]).max()
    _require(leaf_size <= max_leaf_size, "nodes", f"has a leaf of over {max_leaf_size} points")
    return leaves


def _validate_leaf_indices(leaves: Array) -> None:
    is_numbered = np.array_equal(leaves[:, structs.LEAF_INDEX], np.arange(len(leaves)))
    _require(is_numbered, "nodes", "must number its leaves consecutively")


def _validate_keys(space: MetricSpace, arrays: SegmentArrays, points: Array) -> Array:
    """Check the keys and their tree, and return the rows of `nodes` that are leaves."""
    width, category_count = space.embedded_numeric_count, space.category_count
    _require_finite("key_origin", _get_array(arrays, "key_origin", np.float64, width))
    unit = _get_array(arrays, "key_unit", np.float64, 1)[0]
    min_unit = max(key_build.MIN_UNIT, space.weights[width:].max(initial=0))
    _require(min_unit <= unit <= key_build.MAX_UNIT, "key_unit", "is out of range")
    _require(space.weights.max() / np.finfo(float).max < unit, "key_unit", "is too small")
    axes = _get_array(arrays, "key_axes", np.float64, width, None)
    _require(axes.shape[1] <= width and is_orthonormal(axes), "key_axes", "must be orthonormal")
    layout = keys.get_key_layout(space, arrays)
    is_supported = space.metric != "manhattan" and layout.numeric_count <= key_structs.MAX_KEY_WIDTH
    _require(is_supported, "key_codes", "does not support this metric or column count")
    key_width = layout.category_offset + len(layout.category_weights)
    leaves = _validate_tree(arrays, points, key_width, key_structs.MAX_LEAF_SIZE)
    _validate_leaf_indices(leaves)
    for name, shape in (
        ("key_boxes", (len(arrays["boxes"]), key_width)),
        ("key_centers", (len(leaves), key_width)),
        ("key_stats", (len(leaves), key_structs.LEAF_STAT_FIELDS)),
    ):
        _require_finite(name, _get_array(arrays, name, np.float32, *shape))
    _get_array(arrays, "key_weights", np.int32, len(leaves), (category_count + 1) // 2)
    offsets = _get_array(arrays, "key_spans", np.int64, len(leaves) + 1)
    is_consistent = np.array_equal(offsets, key_build.compute_span_offsets(leaves))
    _require(is_consistent, "key_spans", "must match the leaves of 'nodes'")
    codes_shape = key_build.get_codes_shape(layout, category_count, offsets[-1])
    _get_array(arrays, "key_codes", np.int16, *codes_shape)
    if category_count:
        _get_array(arrays, "level_columns", np.int64, None)
    return leaves


def _validate_quantization(arrays: SegmentArrays, leaves: Array, width: int) -> None:
    leaf_count, starts, stops = len(leaves), leaves[:, START], leaves[:, STOP]
    _validate_leaf_indices(leaves)
    bit_width = int(_get_array(arrays, "bits", np.int64, 1)[0])
    _require(bit_width in (8, 16), "bits", f"is {bit_width}, expected 8 or 16")
    slots = quantized_build.compute_slot_offsets(starts, stops)
    layouts = _get_array(arrays, "spans", np.int64, leaf_count, structs.LEAF_LAYOUT_FIELDS)
    expected = np.column_stack([starts, stops, slots[:-1]])
    is_consistent = np.array_equal(layouts[:, : structs.QUANTIZER], expected)
    _require(is_consistent, "spans", "must match the leaves of 'nodes'")
    _require_range("spans", layouts[:, structs.QUANTIZER], 0, leaf_count + 1)
    _require_finite("centres", _get_array(arrays, "centres", np.float64, leaf_count + 1, width))
    leaf_stats = _get_array(arrays, "cells", np.float64, leaf_count, structs.LEAF_STAT_FIELDS)
    _require_finite("cells", leaf_stats)
    slot_count = int(slots[-1])
    _get_array(
        arrays, "codes", np.int32, *quantized_build.get_codes_shape(slot_count, width, bit_width)
    )
    _get_array(arrays, "steps", np.float32, slot_count)
    _get_array(arrays, "halves", np.float32, slot_count)


def _validate_levels(space: MetricSpace, arrays: SegmentArrays, points: Array) -> None:
    def is_level_code(values: Array) -> Array:
        return (values >= 0) & (values == np.floor(values))

    codes = points[:, space.embedded_numeric_count :]
    _require_all("points", "has an invalid category code", is_level_code, codes)
    if "level_columns" in arrays:
        indices = _get_array(arrays, "level_columns", np.int64, None)
        is_subset = np.array_equal(indices, np.intersect1d(indices, np.arange(codes.shape[1])))
        _require(is_subset, "level_columns", "must be ascending indices of category columns")
    if not len(columns := tree_build.get_level_columns(space, arrays)):
        return
    sorted_codes = _get_array(arrays, "levels", np.float64, len(columns), len(points))
    point_indices = _get_array(arrays, "by_level", np.int64, len(columns), len(points))
    _require_range("by_level", point_indices, 0, len(points))
    for index, levels, indices in zip(columns, sorted_codes, point_indices, strict=True):

        def match_points(values: Array, chunk: Array, column: int = index) -> Array:
            return points[chunk, column] == values

        _require_all("levels", "must be ascending", np.less_equal, levels[:-1], levels[1:])
        _require_all("levels", "must match 'points' and 'by_level'", match_points, levels, indices)


def _validate_duplicate_table(arrays: SegmentArrays, point_count: int) -> None:
    table = _get_array(arrays, "equal", np.int32, None)
    _require(len(table).bit_count() == 1, "equal", "must have a power of two as its length")
    _require_range("equal", table, -1, point_count)
    _require(table.min() == -1, "equal", "must have an empty slot, which terminates probing")
