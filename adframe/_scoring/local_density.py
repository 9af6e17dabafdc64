"""Count the training rows within a radius of each row."""

import functools
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.dissimilarity import Dissimilarity
from adframe._criteria.knn import NearestNeighbors
from adframe._features import Chunk
from adframe._features.encoding import encode_valid_rows
from adframe._messages import Parameter
from adframe._scoring.tasks import resolve_input_columns
from adframe._state.domain_state import DomainState
from adframe._tables import ChunkTask, open_table
from adframe._validation import validate_count, validate_range
from adframe.errors import InputError

_COLUMN_NAME = "neighbor_count"
_INITIAL_K, _K_GROWTH = 16, 8
_MAX_LIST_ENTRIES = 1 << 20  # of the neighbor lists of one search


class _Ball(NamedTuple):
    """Contains distances up to `radius` times `unit`, with the rounding of the criterion."""

    radius: float
    unit: float = 1.0


def _resolve_ball(state: DomainState, radius: float | None) -> _Ball:
    if radius is not None:
        validate_range("radius", radius, 0)
        return _Ball(float(radius))
    for criterion, arrays, threshold in state.fitted_criteria:
        if isinstance(criterion, NearestNeighbors | Dissimilarity):
            return _Ball(threshold, float(arrays.get("mean_distance", 1)))
    raise InputError(
        t"The domain has no kNN or Dissimilarity threshold. Pass {Parameter('radius', ...)}."
    )


def _count_block(state: DomainState, block: Block, ball: _Ball, max_count: int) -> Array:
    """Search with a growing k, each time for the rows whose k neighbors are all in `ball`."""
    counts, pending, k = np.zeros(len(block), np.int64), np.arange(len(block)), _INITIAL_K
    while len(pending):
        k = max_count if 2 * k > max_count else k
        step = max(_MAX_LIST_ENTRIES // k, 1)
        for rows in np.split(pending, range(step, len(pending), step)):
            distances = state.index.find_neighbors(block[rows], k).distances
            with np.errstate(over="ignore"):
                counts[rows] = np.count_nonzero(distances / ball.unit <= ball.radius, axis=1)
        pending, k = pending[(counts[pending] == k) & (k < max_count)], k * _K_GROWTH
    return counts


def _count_chunk(
    ball: _Ball, max_count: int, n_jobs: int | None, state: DomainState, chunk: Chunk
) -> pl.DataFrame:
    def count_rows(rows: Chunk) -> Array:
        block, valid_indices = encode_valid_rows(state.schema, rows)
        counts = np.zeros(len(rows), np.int64)
        selection = slice(None) if valid_indices is None else valid_indices
        counts[selection] = _count_block(state, block, ball, max_count)
        return counts

    counts = state.map_slices(count_rows, chunk, n_jobs, _INITIAL_K)
    return pl.Series(_COLUMN_NAME, np.concatenate(list(counts))).to_frame()


def count_table_neighbors(
    state: DomainState, data: Any, radius: float | None, max_count: int | None, n_jobs: int | None
) -> Any:
    ball, table, limit = _resolve_ball(state, radius), open_table(data), len(state.index)
    if max_count is not None:
        limit = min(validate_count("max_count", max_count), limit)
    function = functools.partial(_count_chunk, ball, limit, n_jobs)
    task = ChunkTask(
        state, function, resolve_input_columns(state, table), {_COLUMN_NAME: pl.Int64()}
    )
    if table.is_grid:
        return table.append_columns(task, keep_input=False)[_COLUMN_NAME].astype(np.int64)
    return table.reduce_chunks(task, pl.DataFrame.vstack).to_series().to_numpy(writable=True)
