"""The named tuples and constants of the key search."""

from typing import NamedTuple

from adframe._arrays import Array

LANES = 8  # the key columns in a vector, and the queries in a group
SPAN_SIZE = 64  # a leaf is padded to whole spans
MAX_LEAF_SIZE = 32 * SPAN_SIZE
SCORE_STRIDE = MAX_LEAF_SIZE + 5 * SPAN_SIZE  # so that queries' scores use different cache sets
MAX_KEY_WIDTH, MAX_CATEGORY_COUNT = 128, 512  # the rounding margins rely on these
MIN_SCORE, MAX_SCORE = -(2**15), 2**15 - 1
QUERY_ZERO_POINT = 128  # added to a query's codes, to make them unsigned
UNSEEN_LEVEL_BYTE = 255  # a known level's byte is its code modulo this

# Rows of a span in `LeafCodes.codes`. A row has an int16 for each point. From FIRST_PAIR, that is
# the negated codes of two numeric columns, and then the level bytes of two category columns.
# NORM is the squared norm of the codes plus the leaf's category range; BIAS cancels the zero point.
NORM, BIAS, FIRST_PAIR = range(3)
# Columns of `LeafCodes.leaf_stats`. The others are in *steps*, the leaf's quantization interval.
# CATEGORY_RANGE is the most that the leaf's varying categories add to a squared distance.
INVERSE_STEP, MAX_ERROR, MAX_NORM, CATEGORY_RANGE, WEIGHT_FACTOR = range(LEAF_STAT_FIELDS := 5)
# Rows of `Workspace.terms`. A query's codes are in units of 1 / INVERSE_SCALE steps.
# BASE_DISTANCE is what the leaf's constant categories add.
INVERSE_SCALE, SQUARED_NORM, CODE_SQUARED_NORM, ERROR, BASE_DISTANCE = range(TERM_FIELDS := 5)
# Rows of `Workspace.cutoffs`. A candidate's score is above LOW_CUTOFF and at most HIGH_CUTOFF.
LOW_CUTOFF, HIGH_CUTOFF, NORM_MULTIPLIER = range(CUTOFF_FIELDS := 3)


class KeyLayout[A = Array, S = int](NamedTuple):
    """The columns of a key."""

    numeric_count: S
    category_offset: S
    category_weights: A  # squared, and padded like the codes


class LeafCodes[A = Array](NamedTuple):
    """The quantized keys of a segment. All fields but `codes` have a row for each leaf."""

    centers: A
    leaf_stats: A
    weight_pairs: A  # the categories' squared weights, as bytes that WEIGHT_FACTOR multiplies
    first_spans: A
    codes: A  # indexed by span, row and point


class QueryKeys[A = Array, S = float](NamedTuple):
    """Queries in tree order. A query's key radius is `radius_factor` * distance + its margin.

    The search changes the fields from `budgets` on.
    """

    batch_indices: A
    leaves: A
    keys: A
    level_pairs: A
    excluded_groups: A
    margins: A
    radius_factor: S
    budgets: A  # the candidates left to each query; it is abandoned once this is negative
    limits: A  # the squared key radius, or -1 once the query is finished
    order: A  # a permutation of the queries, and then LANES valid entries
    needs_node: A  # for each entry of `order`


class Workspace[A = Array](NamedTuple):
    """Scratch arrays. From `partial_sums` to `scores`, each has an entry per query of a group."""

    stack: A
    partial_sums: A
    terms: A
    cutoffs: A
    code_pairs: A
    scores: A
    span_masks: A
    candidate_queries: A
    candidate_points: A
    candidate_distances: A
    near_candidates: A
