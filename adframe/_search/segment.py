"""What every segment has: distinct points, and the mapping from each point to its rows."""

from collections.abc import Mapping

import numpy as np

from adframe._arrays import Array, make_readonly_view
from adframe._kernels import duplicates
from adframe._kernels.structs import GROUP, MIXED_GROUPS, Segment

type SegmentArrays = Mapping[str, Array]


def get_segment(arrays: SegmentArrays) -> Segment:
    """Return the kernel argument for `arrays`. Without groups, each row is its own group."""
    rows = arrays["rows"]
    return Segment(arrays["points"], arrays["runs"], rows, arrays.get("groups", rows))


def regroup_segment(arrays: SegmentArrays, groups: Array) -> dict[str, Array]:
    """Return the segment with other `groups`, which are in ascending order of rows."""
    rows, ascending = arrays["rows"], arrays["kept"]
    is_contiguous = ascending[-1] - ascending[0] == len(rows) - 1
    positions = rows - ascending[0] if is_contiguous else np.searchsorted(ascending, rows)
    replaced = {"groups": groups[positions]}
    if "nodes" in arrays:
        replaced["nodes"] = arrays["nodes"].copy()
        replaced["nodes"][:, GROUP] = MIXED_GROUPS
    return {**arrays, **{name: make_readonly_view(array) for name, array in replaced.items()}}


def hash_points(points: Array, table: Array) -> tuple[Array, Array]:
    """Return `points` viewed as int64, and the initial slot of each in the hash `table`."""
    words, slots = make_readonly_view(points.view(np.int64)), np.empty(len(points), np.int32)
    duplicates.hash_rows(words, len(table), slots)
    return words, slots


def factorize_points(points: Array) -> tuple[Array, Array, Array]:
    """Return a hash table of the distinct points, their labels, and each label's first index."""
    labels, first_indices = np.empty(len(points), np.int64), np.empty(len(points), np.int64)
    table = np.full(2 << len(points).bit_length(), -1, np.int32)
    count = duplicates.factorize_rows(*hash_points(points, table), table, labels, first_indices)
    return table, labels, first_indices[:count]
