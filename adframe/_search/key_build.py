"""Build the arrays of the key search."""

import numpy as np

from adframe._arrays import Array, allocate_aligned
from adframe._kernels.keys import leaf_build, structs
from adframe._kernels.keys.structs import SPAN_SIZE, KeyLayout, LeafCodes
from adframe._kernels.structs import CHILD, START, STOP
from adframe._search import kd_tree
from adframe._search.keys import compute_keys, get_key_layout, pack_byte_pairs
from adframe._search.metric_space import MetricSpace
from adframe._search.principal_axes import fit_axes
from adframe._search.segment import SegmentArrays

MIN_UNIT, MAX_UNIT = 1e-140, 1e140  # the key search ignores the underflow of exact distances
_MAX_POINT_NORM = 1e15  # in units; keeps squared distances within float32
_MAX_UNPROJECTED_WIDTH = 56  # without categories; wider rows need a scale for each point
_SAMPLE_SIZE = 63
_MAX_BYTE = 255


def _choose_leaf_sizes(layout: KeyLayout) -> tuple[int, int]:
    """Return the target size, and the maximum for a node that splits poorly."""
    width = layout.numeric_count + len(layout.category_weights) // 2
    return (256, 256) if width < 5 else (512, 512) if width < 7 else (1024, structs.MAX_LEAF_SIZE)


def _fit_scaling(space: MetricSpace, points: Array, indices: Array) -> dict[str, Array]:
    """Return an origin and a unit that are robust to outliers."""
    width, positions = space.embedded_numeric_count, np.arange(_SAMPLE_SIZE) * len(indices)
    sample = points[indices[positions // _SAMPLE_SIZE], :width]
    origin = np.sort(sample, axis=0)[_SAMPLE_SIZE // 2].copy()
    norms = np.linalg.norm((sample - origin) * space.weights[:width], axis=1)
    unit = np.sort(norms)[-_SAMPLE_SIZE // 10] + space.weights[width:].max(initial=0)
    return {"key_origin": origin, "key_unit": np.array([unit or norms.max() or 1.0])}


def build_key_arrays(
    space: MetricSpace, points: Array, indices: Array, split_weights: Array
) -> tuple[Array, dict[str, Array]] | None:
    """Return the `indices` of `points` in leaf order and the arrays, or None if keys do not apply.

    The tree multiplies the spread of each column of `points` by its entry in `split_weights`.
    """
    if space.metric == "manhattan" or space.category_count > structs.MAX_CATEGORY_COUNT:
        return None
    max_width = structs.MAX_KEY_WIDTH if space.category_count else _MAX_UNPROJECTED_WIDTH
    with np.errstate(over="ignore", invalid="ignore"):
        arrays = _fit_scaling(space, points, indices)
        if not MIN_UNIT <= (unit := arrays["key_unit"][0]) <= MAX_UNIT:
            return None
        arrays["key_axes"] = fit_axes(space, points, indices, arrays["key_origin"])
        if not arrays["key_axes"].size and space.embedded_numeric_count > max_width:
            return None
        layout = get_key_layout(space, arrays)
        keys, norms = compute_keys(space, arrays, layout, points)
    if not norms.max() < _MAX_POINT_NORM:
        return None
    weights, max_differences = np.zeros(keys.shape[1]), np.ones(keys.shape[1])
    weights[: layout.numeric_count], max_differences[: layout.category_offset] = 1, np.inf
    category_weights = split_weights[space.embedded_numeric_count :] / unit
    weights[layout.category_offset :][: space.category_count] = category_weights
    leaf_sizes = _choose_leaf_sizes(layout)
    order, nodes, splits = kd_tree.build_tree(keys, indices, weights, max_differences, leaf_sizes)
    return order, arrays | _quantize_leaves(
        keys, layout, space.category_count, order, nodes, splits
    )


def _quantize_leaves(
    keys: Array, layout: KeyLayout, category_count: int, order: Array, nodes: Array, splits: Array
) -> dict[str, Array]:
    capacity = len(nodes) + 2 * (len(order) // SPAN_SIZE + 2)
    all_nodes, steps = np.zeros((capacity, nodes.shape[1]), np.int64), np.zeros(capacity)
    all_nodes[: len(nodes)] = nodes
    boxes = allocate_aligned((2 * capacity, keys.shape[1]), np.float32)
    centers = np.zeros((capacity, keys.shape[1]), np.float32)
    norms = np.empty(structs.MAX_LEAF_SIZE, np.float32)
    node_count = leaf_build.fit_quantizers(
        keys, layout, order, all_nodes, len(nodes), boxes, centers, steps, norms
    )
    all_splits = np.full(node_count, np.inf)  # where outliers were moved, queries stay on the left
    all_splits[: len(nodes)] = np.where(nodes[:, CHILD] > 0, splits, np.inf)
    nodes, boxes = all_nodes[:node_count].copy(), boxes[: 2 * node_count]
    leaves = kd_tree.number_leaves(nodes)
    stats = np.zeros((len(leaves), structs.LEAF_STAT_FIELDS), np.float32)
    stats[:, structs.INVERSE_STEP] = 1 / steps[leaves]
    low, high = (boxes[2 * leaves + side, layout.category_offset :] for side in range(2))
    weights = (layout.category_weights * (low < high))[:, :category_count]
    span_offsets = compute_span_offsets(nodes[leaves])
    arrays = {
        "nodes": nodes,
        "splits": all_splits,
        "key_boxes": boxes,
        "key_centers": centers[leaves],
        "key_stats": stats,
        "key_weights": _quantize_weights(weights, stats),
        "key_spans": span_offsets,
        "key_codes": allocate_aligned(
            get_codes_shape(layout, category_count, span_offsets[-1]), np.int16
        ),
    }
    leaf_build.quantize_leaves(keys, order, nodes[leaves], layout, get_leaf_codes(arrays))
    return arrays


def _quantize_weights(weights: Array, stats: Array) -> Array:
    """Round each leaf's squared category `weights` down to bytes, and write their `stats`."""
    in_steps = weights * np.square(stats[:, [structs.INVERSE_STEP]], dtype=np.float64)
    factors = np.ceil(in_steps.max(axis=1, initial=1) / _MAX_BYTE)
    multiples = np.floor(in_steps / factors[:, None])
    stats[:, structs.WEIGHT_FACTOR] = factors
    stats[:, structs.CATEGORY_RANGE] = multiples.sum(axis=1) * factors
    return pack_byte_pairs(multiples)


def compute_span_offsets(leaf_nodes: Array) -> Array:
    """Return each leaf's first span, and then the span count."""
    return np.cumulative_sum(
        -((leaf_nodes[:, START] - leaf_nodes[:, STOP]) // SPAN_SIZE), include_initial=True
    )


def get_codes_shape(layout: KeyLayout, category_count: int, span_count: int) -> tuple[int, ...]:
    pair_count = (layout.numeric_count + 1) // 2 + (category_count + 1) // 2
    return int(span_count), structs.FIRST_PAIR + pair_count, SPAN_SIZE


def get_leaf_codes(arrays: SegmentArrays) -> LeafCodes:
    names = "key_centers", "key_stats", "key_weights", "key_spans", "key_codes"
    return LeafCodes._make(arrays[name] for name in names)
