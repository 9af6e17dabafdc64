"""Compute *keys*: the float32 rows that the key search reads in place of the points.

A key is a point, centered, weighted, divided by "key_unit", and projected on any "key_axes". Up to
rounding, the distance between two keys is a lower bound on that between their points.
"""

import numpy as np

from adframe._arrays import Array, allocate_aligned, make_readonly_view
from adframe._kernels.keys import projection
from adframe._kernels.keys.structs import LANES, KeyLayout
from adframe._search.metric_space import MetricSpace
from adframe._search.segment import SegmentArrays


def pad_width(width: int) -> int:
    return width + -width % LANES


def get_key_layout(space: MetricSpace, arrays: SegmentArrays) -> KeyLayout:
    """Return the layout of the keys. Rows of categories only get one numeric column of zeros."""
    axis_count, first_category = arrays["key_axes"].shape[1], space.embedded_numeric_count
    numeric_count = axis_count + 1 if axis_count else max(first_category, 1)
    weights = np.zeros(pad_width(space.category_count), np.float32)
    weights[: space.category_count] = np.square(space.weights[first_category:] / arrays["key_unit"])
    return KeyLayout(numeric_count, pad_width(numeric_count), weights)


def compute_keys(
    space: MetricSpace, arrays: SegmentArrays, layout: KeyLayout, points: Array
) -> tuple[Array, Array]:
    """Return the keys of `points`, and the norms of their numeric columns, which may be NaN."""
    (count, _), width = points.shape, space.embedded_numeric_count
    scaling = np.array([arrays["key_origin"], space.weights[:width] / arrays["key_unit"]])
    shape = count + projection.BLOCK_ROWS, layout.category_offset + len(layout.category_weights)
    keys, squared_norms = np.zeros(shape, np.float32), np.zeros(shape[0])
    if axis_count := arrays["key_axes"].shape[1]:
        axes = allocate_aligned((width, pad_width(axis_count)), np.float64)
        axes[:, :axis_count] = arrays["key_axes"]
        centered = allocate_aligned((projection.BLOCK_ROWS, pad_width(width)), np.float64)
        projection.project_rows(points, scaling, axes, axis_count, centered, keys, squared_norms)
    else:
        projection.center_rows(points, scaling, keys, squared_norms)
    keys[:count, layout.category_offset :][:, : space.category_count] = points[:, width:]
    return make_readonly_view(keys[:count]), np.sqrt(squared_norms[:count])


def pack_byte_pairs(values: Array) -> Array:
    """Return an int32 for each pair of columns of the byte `values`, which holds the pair twice."""
    pairs = np.zeros((len(values), values.shape[1] + values.shape[1] % 2), np.uint8)
    pairs[:, : values.shape[1]] = values
    return (pairs.view(np.uint16) * np.uint32(0x10001)).view(np.int32)
