"""Build and search fingerprint segments: tiles of points, sorted by bit count."""

import numpy as np

from adframe._arrays import Array
from adframe._kernels import tanimoto_search
from adframe._kernels.structs import QueryBatch
from adframe._kernels.tanimoto_search import PLANES_PER_STEP, TILE_SIZE, TILE_WORDS, SetBits
from adframe._search.metric_space import MetricSpace
from adframe._search.segment import SegmentArrays, get_segment


def count_set_bits(points: Array) -> Array:
    return np.bitwise_count(points.view(np.uint64)).sum(axis=1, dtype=np.int64)


def get_planes_shape(points: Array) -> tuple[int, int]:
    """Return the tile count and the words per tile. A tile's last plane is all zeros."""
    return -(-len(points) // TILE_SIZE), (64 * points.shape[1] + 1) * TILE_WORDS


def order_points(
    space: MetricSpace, points: Array, indices: Array
) -> tuple[Array, dict[str, Array]]:
    """Return `indices` sorted by the bit counts of their `points`, and those counts."""
    bit_counts = count_set_bits(points)[indices]
    order = np.argsort(bit_counts, kind="stable")
    return indices[order], {"sizes": bit_counts[order]}


def build_search_arrays(space: MetricSpace, arrays: SegmentArrays) -> dict[str, Array]:
    """Return the bit planes of the ordered points."""
    planes = np.zeros(get_planes_shape(arrays["points"]), np.int64)
    tanimoto_search.build_bit_planes(arrays["points"], planes)
    return {"planes": planes}


def search_segment(space: MetricSpace, arrays: SegmentArrays, batch: QueryBatch) -> None:
    """Update the top-k lists of `batch`."""
    counts, point_counts, planes = count_set_bits(batch.queries), arrays["sizes"], arrays["planes"]
    offsets = np.concatenate([[0], (-(-counts // PLANES_PER_STEP) * PLANES_PER_STEP).cumsum()])
    set_bits = SetBits(counts, offsets, np.full(offsets[-1], 64 * batch.queries.shape[1], np.int32))
    tanimoto_search.list_set_bits(batch.queries, set_bits)
    initial_tiles = np.minimum(np.searchsorted(point_counts, counts) // TILE_SIZE, len(planes) - 1)
    finished, masks = np.zeros(len(counts), np.bool_), np.empty(TILE_WORDS, np.int64)
    tanimoto_search.search_tiles(
        get_segment(arrays), point_counts, planes, batch, set_bits, initial_tiles, finished, masks
    )
