"""Build the codes of the quantized search."""

import numpy as np

from adframe._arrays import Array, allocate_aligned
from adframe._kernels import quantization, structs
from adframe._kernels.prefilter import SPAN_SIZE, STRIP_SIZE
from adframe._search import kd_tree
from adframe._search.metric_space import MetricSpace
from adframe._search.segment import SegmentArrays

_CENTER_SAMPLE_SIZE = 63


def _choose_bit_width(width: int, mean_leaf_size: float) -> int:
    """Return 8 or 16.

    8-bit codes are faster and less precise. They suit data that splits poorly, which large leaves
    indicate, unless padding cancels the gain.
    """
    has_little_padding = width + -width % quantization.SMALL_BLOCK_SIZE <= 1.35 * width
    return 8 if width >= 56 or (mean_leaf_size > 1100 and has_little_padding) else 16


def compute_slot_offsets(starts: Array, stops: Array) -> Array:
    """Return each leaf's first slot, and then the slot count. Leaves are padded to whole spans."""
    span_counts = -((starts - stops) // SPAN_SIZE)
    return np.concatenate([[0], span_counts.cumsum() * SPAN_SIZE])


def get_codes_shape(slot_count: int, width: int, bit_width: int) -> tuple[int, int, int]:
    """Return the strip count, the 32-bit words per point, and the points per strip."""
    multiple = quantization.SMALL_BLOCK_SIZE if bit_width == 8 else 2  # rotation fills a block
    word_count = -(-width // multiple) * multiple * bit_width // 32
    return slot_count // STRIP_SIZE, word_count, STRIP_SIZE


def get_quantized_points(arrays: SegmentArrays) -> structs.QuantizedPoints:
    names = "spans", "cells", "centres", "codes", "steps", "halves"
    return structs.QuantizedPoints(int(arrays["bits"][0]), *(arrays[name] for name in names))


def quantize_leaves(space: MetricSpace, points: Array, nodes: Array) -> dict[str, Array]:
    leaves = kd_tree.number_leaves(nodes)
    bit_width = _choose_bit_width(space.embedded_numeric_count, len(points) / len(leaves))
    starts, stops = nodes[leaves, structs.START], nodes[leaves, structs.STOP]
    slots = compute_slot_offsets(starts, stops)
    centers, units, quantizers = _fit_quantizers(space, points, starts, stops, bit_width)
    arrays = {
        "bits": np.array([bit_width]),
        "spans": np.column_stack([starts, stops, slots[:-1], quantizers]),
        "centres": centers,
        "cells": np.column_stack([1 / units[quantizers], np.zeros((len(leaves), 2))]),
        "codes": allocate_aligned(
            get_codes_shape(slots[-1], space.embedded_numeric_count, bit_width), np.int32
        ),
        "steps": allocate_aligned((slots[-1],), np.float32),
        "halves": allocate_aligned((slots[-1],), np.float32),
    }
    arrays["halves"][:] = np.inf  # padding never passes the prefilter
    buffers = allocate_code_buffers(space.embedded_numeric_count, 1, bit_width)
    quantization.quantize_points(points, space.weights, get_quantized_points(arrays), buffers)
    if bit_width == 8:
        arrays["codes"].view(np.uint8)[...] += quantization.ZERO_POINT
    return arrays


def _fit_quantizers(
    space: MetricSpace, points: Array, starts: Array, stops: Array, bit_width: int
) -> tuple[Array, Array, Array]:
    """Return the quantizers' centers and units, and the quantizer index of each leaf.

    A leaf uses the shared quantizer 0 unless its own is much more precise, so that most queries
    are quantized only once. Centers and units are medians, which are robust to outliers.
    """
    starts, stops = np.append(0, starts), np.append(len(points), stops)
    offsets = np.arange(_CENTER_SAMPLE_SIZE) * (stops - starts)[:, None] // _CENTER_SAMPLE_SIZE
    sample, median = (
        points[starts[:, None] + offsets, : space.embedded_numeric_count],
        _CENTER_SAMPLE_SIZE // 2,
    )
    centers = np.ascontiguousarray(np.sort(sample, axis=1)[:, median])

    def compute_median_radii(origins: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            deviations = (sample - origins) * space.weights[: space.embedded_numeric_count]
            return np.sqrt(np.sort(np.einsum("ijk,ijk->ij", deviations, deviations))[:, median])

    radii = compute_median_radii(centers[:, None])
    is_shared = compute_median_radii(centers[0]) <= radii * (1.12 if bit_width == 8 else 6)
    quantizers = np.where(is_shared, 0, np.arange(len(radii)))[1:]
    return centers, np.clip(np.where(radii > 0, radii, 1), 1e-100, 1e100), quantizers


def allocate_code_buffers(width: int, row_count: int, bit_width: int) -> structs.CodeBuffers:
    block_count = -(-width // quantization.BLOCK_SIZE)
    padded_width = block_count * quantization.BLOCK_SIZE
    word_count = padded_width // 4 if bit_width == 8 else -(-width // 16) * 8
    return structs.CodeBuffers(
        values=allocate_aligned((padded_width,), np.float32),
        codes=np.empty((row_count, word_count), np.int32),
        offsets=np.empty((row_count, block_count), np.int32),
        stats=np.empty((row_count, structs.CODE_STAT_FIELDS)),
    )
