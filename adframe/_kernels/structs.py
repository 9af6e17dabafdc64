"""The named tuples that group kernel arguments, and the field indices of their arrays.

A field is an `Array` or an `int` in a kernel, and a `Pointer` or a `Value` in an intrinsic.
"""

from typing import NamedTuple

from adframe._arrays import Array

# Columns of `Tree.nodes`. CHILD is the first child, or 0 in a leaf. GROUP is the group of all the
# node's rows, or MIXED_GROUPS.
START, STOP, CHILD, PARENT, SPLIT_COLUMN, MIN_ROW, GROUP, LEAF_INDEX = range(NODE_FIELDS := 8)
ROOT = 1
MIXED_GROUPS = -1
# Columns of `QuantizedPoints.leaf_layouts` and `QuantizedPoints.leaf_stats`.
LEAF_START, LEAF_STOP, FIRST_SLOT, QUANTIZER = range(LEAF_LAYOUT_FIELDS := 4)
INVERSE_UNIT, MAX_ERROR, MAX_NORM = range(LEAF_STAT_FIELDS := 3)
# Columns of `CodeBuffers.stats`. SCALE is 0 for a row that is too distant to quantize. NORM and
# ERROR, the rounding error, are multiples of SCALE. CODE_SUM is the sum of the 8-bit codes.
SCALE, SQUARED_NORM, NORM, ERROR, CODE_SUM = range(CODE_STAT_FIELDS := 5)
# Columns of `Workspace.query_states`; rows of `PacketWorkspace.lane_states`. LIMIT is the k-th
# reduced distance, or -1 once the query is finished. LAST_ROW is the k-th neighbor.
LIMIT, EXCLUDED_GROUP, LAST_ROW, QUERY_LEAF = range(QUERY_STATE_FIELDS := 4)
EARLY_STOP_DISTANCE, LANE_STATE_FIELDS = 2, 3
# Rows of `Workspace.integer_terms` and `Workspace.float_terms`. CODE_ROW indexes `CodeBuffers`.
# ERROR_BOUND initializes a dot product; BIASED_ERROR_BOUND also cancels the 8-bit zero point.
CODE_ROW, ERROR_BOUND, BIASED_ERROR_BOUND = range(INTEGER_TERM_FIELDS := 3)
QUERY_SCALE, CUTOFF = range(FLOAT_TERM_FIELDS := 2)
# Columns of a traversal stack: a node, the end of its queries, and the splits made inside a leaf.
STACK_NODE, STACK_STOP, STACK_SPLIT_COUNT = range(STACK_FIELDS := 3)


class Metric[A = Array, S = int](NamedTuple):
    """A distance function over `numeric_count` numeric columns followed by category codes."""

    code: S
    weights: A
    max_differences: A  # 1 for a category column
    numeric_count: S
    needs_clipping: S  # whether any column is a category or has a zero weight


class Segment[A = Array](NamedTuple):
    """Distinct points. Point i represents `rows[row_offsets[i]:row_offsets[i + 1]]`, ascending."""

    points: A
    row_offsets: A
    rows: A
    groups: A  # in the order of `rows`


class Tree[A = Array](NamedTuple):
    """A kd-tree. Rows 2i and 2i + 1 of `boxes` are the minima and maxima of node i."""

    nodes: A
    boxes: A


class QuantizedPoints[A = Array, S = int](NamedTuple):
    """The integer codes of a segment. A *slot* is a point's index after leaves are padded."""

    bit_width: S
    leaf_layouts: A
    leaf_stats: A
    centers: A  # one row per quantizer
    codes: A  # indexed by strip, word and lane
    scales: A
    half_squared_norms: A


class QueryBatch[A = Array, S = int](NamedTuple):
    """Queries, and the k nearest candidates of each so far."""

    queries: A
    excluded_groups: A
    early_stop_distances: A  # a query may stop at this mean distance; never if it is negative
    reduced_distances: A
    neighbor_indices: A
    list_sizes: A  # the number of entries in each long list
    stop_flag: A  # another thread sets it to cancel the search
    k: S
    excludes_duplicates: S  # whether points at distance 0 are skipped


class CodeBuffers[A = Array](NamedTuple):
    """The output of quantizing rows. All fields but the scratch `values` have a row for each."""

    values: A  # zero-padded to whole rotation blocks
    codes: A
    offsets: A  # cancel the 8-bit zero point, per rotation block and 16-bit lane
    stats: A


class Workspace[A = Array](NamedTuple):
    """Scratch arrays of the quantized search."""

    query_states: A
    float_states: A  # `query_states` viewed as float64
    needs_node: A
    stack: A
    integer_terms: A  # a column for each query of a register block
    float_terms: A
    scores: A  # a row for each query of a register block
    lane_masks: A
    candidates: A
    candidate_distances: A


class PacketWorkspace[A = Array](NamedTuple):
    """Scratch arrays of the packet search. All but `stack` have a column for each SIMD lane."""

    queries: A
    lane_states: A
    reduced_distances: A
    neighbor_indices: A
    leaf_distances: A
    bounds: A  # the lower bounds for the nodes on `stack`
    stack: A
