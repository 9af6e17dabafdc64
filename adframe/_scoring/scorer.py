"""Evaluate the fitted criteria on a chunk of rows."""

import enum
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.statistics.scatter_matrix import MAX_SCORE
from adframe._features import Chunk
from adframe._features.encoding import select_valid_rows
from adframe._state.domain_state import DomainState, compute_ood_scores


class ExactRows(enum.Enum):
    """The rows that require exact values. For other rows, the search may terminate early."""

    ALL = enum.auto()
    FAILURES = enum.auto()
    NONE = enum.auto()


class RowScores(NamedTuple):
    """The arrays cover the rows at `valid_indices`, or all rows if it is None."""

    row_count: int
    valid_indices: Array | None
    block: Block
    criterion_values: list[Array]
    ood_scores: Array
    reason_masks: Array

    def expand_to_all_rows(self, values: Array, fill_value: float | bool) -> Array:
        """Insert `fill_value` into `values` for each invalid row."""
        if self.valid_indices is None:
            return values
        result = np.full(self.row_count, fill_value, values.dtype)
        result[self.valid_indices] = values
        return result

    @property
    def is_inside(self) -> Array:
        return self.expand_to_all_rows(self.reason_masks == 0, False)


def _filter_rows(state: DomainState, block: Block) -> tuple[Block, Array | None, dict[int, Array]]:
    """Return the valid rows, their indices, and any values already computed, by criterion index.

    If the first criterion detects invalid rows and finds none, the finiteness pass is skipped.
    """
    entry = state.fitted_criteria[0]
    if not (entry.criterion.detects_invalid_rows and len(block)):
        return *select_valid_rows(block), {}
    values, valid_indices = entry.criterion.values(entry.arrays, block), None
    covers_all_features = entry.arrays["rank"] > 0 and not state.schema.categorical_columns
    if not (covers_all_features and values.max() < MAX_SCORE):
        block, valid_indices = select_valid_rows(block)
    return block, valid_indices, {0: values if valid_indices is None else values[valid_indices]}


def score_chunk(state: DomainState, chunk: Chunk, exact_rows: ExactRows) -> RowScores:
    return score_block(state, state.schema.encode_chunk(chunk), exact_rows)


def score_block(state: DomainState, all_rows: Block, exact_rows: ExactRows) -> RowScores:
    block, valid_indices, results = _filter_rows(state, all_rows)

    def evaluate_criteria(*, requires_neighbors: bool) -> None:
        for index, entry in enumerate(state.fitted_criteria):
            if entry.criterion.searches == requires_neighbors and index not in results:
                values = entry.criterion.values(entry.arrays, block) if len(block) else ()
                results[index] = entry.validate_values(values, len(block))

    evaluate_criteria(requires_neighbors=False)
    if state.requires_neighbors:
        distances = _compute_early_stop_distances(state, results, len(block), exact_rows)
        block.neighbors = state.index.find_neighbors(block, state.k, early_stop_distances=distances)
        evaluate_criteria(requires_neighbors=True)
    values = [results[index] for index in range(len(results))]
    scores, reason_masks = compute_ood_scores(state.fitted_criteria, values)
    return RowScores(len(all_rows), valid_indices, block, values, scores, reason_masks)


def _compute_early_stop_distances(
    state: DomainState, results: dict[int, Array], row_count: int, exact_rows: ExactRows
) -> Array | None:
    if exact_rows is ExactRows.ALL:
        return None
    entries = (entry for entry in state.fitted_criteria if entry.criterion.searches)
    distance = min(entry.criterion.enough(entry.arrays, entry.threshold) for entry in entries)
    distances = np.full(row_count, distance)
    # A criterion with no early stop distance may read the neighbors of rows that already failed.
    failed_row_distance = np.inf if exact_rows is ExactRows.NONE and distance >= 0 else -1.0
    for index, values in results.items():
        has_failed = ~(values <= state.fitted_criteria[index].threshold)
        np.putmask(distances, has_failed, failed_row_distance)
    return distances
