"""Run the criteria's passes over an index, on threads or on a cluster."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._fitting.targets import TARGET_ARRAY
from adframe._kernels.top_k import NO_ROW
from adframe._messages import Parameter
from adframe._parallel.executor import Executor
from adframe._parallel.progress import track_progress
from adframe._parallel.thread_pool import split_rows
from adframe._search import Neighbors
from adframe._state.training_index import TrainingIndex
from adframe.errors import InputError

_Span = tuple[int, Any]  # a segment index, and row indices in that segment


@dataclasses.dataclass
class IndexBlockSource:
    """`sample` indexes the rows that get leave-one-out scores, across all segments."""

    index: TrainingIndex
    executor: Executor
    sample_size: int | None
    seed: int
    progress: bool | None

    @functools.cached_property
    def sample(self) -> Array:
        return self._sample_indices(self.sample_size)

    def _sample_indices(self, count: int | None) -> Array:
        if count is None or count >= len(self.index):
            return np.arange(len(self.index))
        rng = np.random.default_rng(self.seed)
        return np.sort(rng.choice(len(self.index), count, replace=False, shuffle=False))

    def _split_by_segment(self, indices: Array) -> list[Array]:
        if len(self.index.segments) == 1:
            return [indices]
        ends = self.index.counts.cumsum()
        arrays = np.split(indices, np.searchsorted(indices, ends[:-1]))
        return [rows - start for rows, start in zip(arrays, ends - self.index.counts, strict=True)]

    @functools.cached_property
    def _segment_samples(self) -> list[Array]:
        return self._split_by_segment(self.sample)

    def _split_tasks(self, segment_indices: list[Array], seconds_per_row: float = 0) -> list[_Span]:
        """Pass `seconds_per_row` only if the task size cannot alter the results."""
        worker_count = self.executor.worker_count
        thread_count = worker_count if len(segment_indices) < 2 * worker_count else 1
        return [
            (segment, indices[rows])
            for segment, indices in enumerate(segment_indices)
            if len(indices)
            for rows in split_rows(
                len(indices), self.index.block_row_count, seconds_per_row, thread_count
            )
        ]

    def _map_spans[ResultT](
        self, function: Callable[[TrainingIndex, Any], ResultT], spans: list[_Span]
    ) -> Iterator[ResultT]:
        if len(spans) == 1 and len(self.index) < 5000:
            return iter([self.executor.run_item(function, self.index, spans[0])])
        return self.executor.map_items(function, self.index, spans)

    def iterate_blocks(self) -> Iterator[Block]:
        return (self.index.get_block(*span) for span in self.index.iterate_ranges())

    def map_blocks[ResultT](self, function: Callable[[Block], ResultT]) -> Iterator[ResultT]:
        spans = list(self.index.iterate_ranges())
        return self._map_spans(functools.partial(_apply_to_block, function, 0, False), spans)

    def score_sample(
        self, function: Callable[[Block], Array], k: int, excludes_duplicates: bool
    ) -> Array:
        task = functools.partial(_apply_to_block, function, k, excludes_duplicates)
        if not k:
            return np.concatenate(
                list(self._map_spans(task, self._split_tasks(self._segment_samples)))
            )
        orders = [self.index.argsort_by_leaf(*span) for span in enumerate(self._segment_samples)]
        sorted_indices = [
            indices[order] for indices, order in zip(self._segment_samples, orders, strict=True)
        ]
        spans = self._split_tasks(sorted_indices, self.index.seconds_per_query)
        results = track_progress(
            self._map_spans(task, spans), "Leaving rows out", len(spans), self.progress
        )
        values = np.concatenate(list(results))
        offsets = np.cumsum([0, *map(len, orders[:-1])])
        permutation = np.concatenate(list(map(np.add, offsets, orders, strict=True)))
        unsorted = np.empty_like(values)
        unsorted[permutation] = values
        return unsorted

    def sample_keys(self, count: int) -> Array:
        spans = self._split_tasks(self._split_by_segment(self._sample_indices(count)))
        return np.concatenate(list(self._map_spans(_read_search_keys, spans)))

    def read_sample_array(self, name: str) -> Array:
        """Return the sample's training row numbers (`kept`) or groups (`kept_groups`)."""
        arrays = self._map_spans(
            functools.partial(_read_array, name), self._split_tasks(self._segment_samples)
        )
        return np.concatenate(list(arrays))


def _read_search_keys(index: TrainingIndex, span: _Span) -> Array:
    return index.get_block(*span).search_keys


def _read_array(name: str, index: TrainingIndex, span: _Span) -> Array:
    return np.asarray(index.segments[span[0]][name][span[1]])


def find_leave_one_out_neighbors(
    index: TrainingIndex, block: Block, k: int, excludes_duplicates: bool
) -> Neighbors:
    """Search without each row's group. Its copies count only if fewer than `k` rows differ."""
    neighbors = index.find_neighbors(
        block, k, excluded_groups=block.groups, excludes_duplicates=excludes_duplicates
    )
    if excludes_duplicates and len(rows := np.flatnonzero(neighbors.rows[:, -1] == NO_ROW)):
        replacements = find_leave_one_out_neighbors(index, block[rows], k, False)
        for field, replacement in zip(neighbors, replacements, strict=True):
            field[rows] = replacement
    return neighbors


def _apply_to_block[ResultT](
    function: Callable[[Block], ResultT],
    k: int,
    excludes_duplicates: bool,
    index: TrainingIndex,
    span: _Span,
) -> ResultT:
    block = index.get_block(*span)
    if TARGET_ARRAY in index.segments[span[0]]:
        block.targets = index.read_array(span[0], TARGET_ARRAY, span[1])
    if k:
        block.neighbors = find_leave_one_out_neighbors(index, block, k, excludes_duplicates)
        if (block.neighbors.rows[:, -1] == NO_ROW).any():
            raise InputError(
                t"{Parameter('knn_k', k)} needs that many reference rows outside each group, and "
                t"one group leaves fewer. Lower {Parameter('knn_k')}, or use smaller groups."
            )
    return function(block)
