"""Build a kd-tree over points or keys, and assign queries to its nodes."""

import numpy as np

from adframe._arrays import Array, make_readonly_view
from adframe._kernels import kd_tree, structs
from adframe._search.segment import SegmentArrays


def build_tree(
    rows: Array, indices: Array, weights: Array, max_differences: Array, leaf_sizes: tuple[int, int]
) -> tuple[Array, Array, Array]:
    """Return the `indices` of `rows` in leaf order, the nodes, and their split values.

    `leaf_sizes` are the target size, and the maximum for a node that splits poorly.
    """
    order, width = indices.copy(), rows.shape[1]
    capacity = 2 * len(order) // (leaf_sizes[0] // 8) + 2
    nodes, splits = np.zeros((capacity, structs.NODE_FIELDS), np.int64), np.zeros(capacity)
    buffers = np.empty_like(order), np.empty(width), np.empty(width)
    limits = make_readonly_view(max_differences)
    count = kd_tree.build_tree(rows, weights, limits, *leaf_sizes, order, *buffers, nodes, splits)
    return order, nodes[:count].copy(), splits[:count].copy()


def number_leaves(nodes: Array) -> Array:
    """Set LEAF_INDEX in `nodes`, and return the node index of each leaf."""
    leaves = np.flatnonzero(nodes[:, structs.CHILD] == 0)[1:]
    nodes[leaves, structs.LEAF_INDEX] = np.arange(len(leaves))
    return leaves


def assign_queries(
    arrays: SegmentArrays, queries: Array, order: Array, max_queries: int = 0, max_points: int = 0
) -> Array:
    """Sort `order` in place by tree position, and return the node of each entry."""
    nodes, splits, query_nodes = arrays["nodes"], arrays["splits"], np.empty(len(order), np.int64)
    stack = np.empty((kd_tree.STACK_SIZE, structs.STACK_FIELDS), np.int64)
    kd_tree.assign_queries(
        queries, nodes, splits, max_queries, max_points, order, query_nodes, stack
    )
    return query_nodes
