"""Build the batch history of a domain from its stored rows."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array, make_readonly_view
from adframe._checks.base import ReferenceProfile
from adframe._checks.binning import profile_sample
from adframe._checks.counts import BatchTable, ValueCounts, stack_counts
from adframe._checks.history import BatchHistory
from adframe._criteria.block import Block
from adframe._kernels.histograms import BIN_COUNT, BUCKET_COUNT, Binning
from adframe._parallel.executor import Executor
from adframe._parallel.thread_pool import ThreadExecutor, get_stop_flag
from adframe._search import regroup_segment, search_segments
from adframe._state.domain_state import DomainState, compute_ood_scores
from adframe._storage.segments import open_segment

BATCH_ARRAY = "kept_batches"  # the segment array of each row's batch label
_MAX_BATCH_COUNT, _MAX_WINDOW_COUNT, _MIN_WINDOW_COUNT = 512, 128, 16
_WINDOW_SIZES = [16 << power for power in range(12)]
_MAX_WINDOW_ROWS = 1 << 19  # per size
_MAX_COUNTERS = 1 << 23  # for the batches, and for all windows
_PROFILE_ROWS, _PROFILE_VALUES = 20_000, 4_000_000
_SEARCH_SECONDS, _MIN_SEARCH_ROWS = 1.0, 10_000
_FOLD_COUNT = 20  # without a batch column, a row is scored without its part of the reference

type _Span = tuple[int, Array | slice]  # a segment index, and positions in that segment


class PastBatches(NamedTuple):
    labels: Array  # ascending
    row_counts: Array  # including invalid rows


class _Plan(NamedTuple):
    """Batches and windows are numbered consecutively. Number 0 is the whole reference."""

    binning: Binning
    labels: Array | None  # of the batches
    windows: Array  # the start and stop of each, among all stored rows
    is_shared_level: list[Array]  # per category, the levels known to be in several batches


class _ScoredSample(NamedTuple):
    offsets: Array  # among all stored rows
    labels: Array
    is_outside: Array
    levels: Array


def _get_counter_budget(series_count: int) -> int:
    """Return the number of batches whose counts fit in `_MAX_COUNTERS`."""
    return _MAX_COUNTERS // (series_count * (BIN_COUNT + BUCKET_COUNT))


def get_max_batch_count(series_count: int) -> int:
    return min(max(_get_counter_budget(series_count), 2 * _MIN_WINDOW_COUNT), _MAX_BATCH_COUNT)


def get_history(state: DomainState, n_jobs: int | None = None) -> BatchHistory:
    """Return the history. Without a batch column, it is built on first use."""
    if state.history is not None:
        return state.history
    if not state.history_cache:
        state.history_cache.append(build_history(state, ThreadExecutor(n_jobs), None))
    return state.history_cache[0]


def attach_history(state: DomainState, n_jobs: int | None) -> DomainState:
    """Return `state` with its history, so that a saved domain need not build it again."""
    return dataclasses.replace(state, history=get_history(state, n_jobs))


def _get_offsets(state: DomainState, segment: int, positions: Array | slice) -> Array:
    if isinstance(positions, slice):
        positions = np.arange(*positions.indices(state.index.counts[segment]))
    return positions + state.index.counts[:segment].sum()


def _read_labels(state: DomainState, has_batches: bool, span: _Span) -> Array:
    if has_batches:
        return state.index.read_array(span[0], BATCH_ARRAY, span[1])
    return _get_offsets(state, *span) * _FOLD_COUNT // len(state.index)


def _read_series(has_batches: bool, state: DomainState, span: _Span) -> tuple[Array, Array]:
    rows = state.series_map.extract_rows(state.index.get_block(*span))[0]
    return rows, _read_labels(state, has_batches, span)


def _split_by_segment(indices: Array, starts: Array, max_rows: int) -> list[tuple[int, Array]]:
    parts = np.split(indices, np.searchsorted(indices, starts[1:]))
    return [
        (segment, part[start : start + max_rows])
        for segment, part in enumerate(parts)
        for start in range(0, len(part), max_rows)
    ]


def _read_profile_sample(
    state: DomainState, executor: Executor, has_batches: bool
) -> tuple[Array, Array]:
    index, rng = state.index, np.random.default_rng(0)
    count = min(len(index), _PROFILE_ROWS, max(_PROFILE_VALUES // len(index.space.weights), 1000))
    offsets = np.sort(rng.choice(len(index), count, replace=False, shuffle=False))
    starts = index.counts.cumsum() - index.counts
    parts = _split_by_segment(offsets, starts, index.block_row_count)
    spans = [(segment, part - starts[segment]) for segment, part in parts]
    results = executor.map_items(functools.partial(_read_series, has_batches), state, spans)
    rows, labels = map(np.concatenate, zip(*results, strict=True))
    return rows, labels


def _search_other_batches(state: DomainState, has_batches: bool, block: Block) -> Array:
    """Return whether each row of `block` fails a neighbor criterion without its own batch."""

    def iterate_segments() -> Iterator[dict[str, Array]]:
        for number, segment in enumerate(state.index.segments):
            labels = _read_labels(state, has_batches, (number, slice(None)))
            with open_segment(segment) as arrays:
                yield regroup_segment(arrays, labels)

    entries = [entry for entry in state.fitted_criteria if entry.criterion.searches]
    distance = min(entry.criterion.enough(entry.arrays, entry.threshold) for entry in entries)
    with contextlib.closing(iterate_segments()) as segments:  # type: ignore[type-var]
        block.neighbors = search_segments(
            state.index.space,
            segments,
            block.search_keys,
            state.k,
            stop_flag=get_stop_flag(),
            excluded_groups=block.groups,
            early_stop_distances=np.full(len(block), distance),
        )
    # A row has fewer than k neighbors if its batch is nearly the whole reference.
    is_outside = ~np.isfinite(block.neighbors.mean)
    found = block[np.flatnonzero(~is_outside)]
    if len(found):
        values = [
            e.validate_values(e.criterion.values(e.arrays, found), len(found)) for e in entries
        ]
        is_outside[~is_outside] = compute_ood_scores(entries, values)[1] != 0
    return is_outside


def _score_rows(has_batches: bool, state: DomainState, item: tuple[int, Array]) -> _ScoredSample:
    span = item[0], state.index.find_positions(*item)
    block = state.index.get_block(*span)
    block.groups = make_readonly_view(_read_labels(state, has_batches, span))
    is_outside = np.zeros(len(block), bool)
    if state.requires_neighbors:
        is_outside = _search_other_batches(state, has_batches, block)
    levels = block.levels if state.schema.categorical_columns else np.zeros((len(block), 0))
    return _ScoredSample(_get_offsets(state, *span), block.groups, is_outside, levels.astype(int))


def _score_sample(state: DomainState, executor: Executor, has_batches: bool) -> _ScoredSample:
    """Score some of the calibration rows, each without the rows of its batch."""
    index, sample_count = state.index, len(state.sample_rows)
    count = min(sample_count, max(int(_SEARCH_SECONDS / index.seconds_per_query), _MIN_SEARCH_ROWS))
    rng = np.random.default_rng(0)
    selected = np.sort(rng.choice(sample_count, count, replace=False, shuffle=False))
    max_rows = max(1000, min(index.block_row_count, -(-count // (2 * executor.worker_count))))
    items = _split_by_segment(state.sample_rows[selected], index.starts, max_rows)
    results = executor.map_items(functools.partial(_score_rows, has_batches), state, items)
    sample = _ScoredSample(*map(np.concatenate, zip(*results, strict=True)))
    values = np.ascontiguousarray(state.leave_one_out_values[:, selected])
    sample.is_outside[compute_ood_scores(state.fitted_criteria, values)[1] != 0] = True
    return sample


def _plan_windows(row_count: int, series_count: int) -> dict[int, Array]:
    """Return the starts of evenly spaced windows, by size."""
    budget = _get_counter_budget(series_count) // len(_WINDOW_SIZES)
    max_count = min(max(budget, _MIN_WINDOW_COUNT), _MAX_WINDOW_COUNT)
    counts = {
        size: min(row_count // size, _MAX_WINDOW_ROWS // size, max_count) for size in _WINDOW_SIZES
    }
    return {
        size: np.linspace(0, row_count - size, count).astype(np.int64)
        for size, count in counts.items()
        if count >= (_MIN_WINDOW_COUNT if size > _WINDOW_SIZES[0] else _MIN_WINDOW_COUNT // 2)
    }


def _select_members(plan: _Plan, offsets: Array, labels: Array) -> Iterator[tuple[int, Array]]:
    """Yield the number of each batch and window that has any of the rows, and their indices."""
    order, first_window = np.argsort(labels, kind="stable"), 1
    yield 0, np.arange(len(offsets))
    if plan.labels is not None:
        starts, stops = (labels[order].searchsorted(plan.labels, s) for s in ("left", "right"))
        for index in np.flatnonzero(starts < stops).tolist():
            yield 1 + index, order[starts[index] : stops[index]]
        first_window += len(plan.labels)
    starts, stops = offsets.searchsorted(plan.windows).T
    for index in np.flatnonzero(starts < stops).tolist():
        yield first_window + index, np.arange(starts[index], stops[index])


def _count_span(
    plan: _Plan, state: DomainState, span: _Span
) -> tuple[dict[int, ValueCounts], list[tuple[Array, Array]]]:
    """Return counts by number, and each category's levels that may be in one batch only."""
    block = state.index.get_block(*span)
    rows, hashes = state.series_map.extract_rows(block)
    labels = _read_labels(state, plan.labels is not None, span)
    counts = {
        number: ValueCounts.from_rows(
            plan.binning, rows[members], hashes[members], has_examples=False
        )
        for number, members in _select_members(plan, _get_offsets(state, *span), labels)
    }
    rare_levels = []
    for category, is_shared in enumerate(plan.is_shared_level):
        levels = block.levels[:, category].astype(np.int64)
        rare_levels.append((levels[~is_shared[levels]], labels[~is_shared[levels]]))
    return counts, rare_levels


class _LabelRanges:
    """The smallest and largest batch label of each level of a category."""

    def __init__(self, code_count: int) -> None:
        self.minimums, self.maximums = np.full(code_count, 2**63 - 1), np.full(code_count, -1)

    def add_rows(self, levels: Array, labels: Array) -> None:
        np.minimum.at(self.minimums, levels, labels)
        np.maximum.at(self.maximums, levels, labels)

    @property
    def is_shared(self) -> Array:
        return self.minimums < self.maximums


def build_history(
    state: DomainState, executor: Executor, batches: PastBatches | None
) -> BatchHistory:
    """Count the past batches and windows in one pass, and learn the limits from them."""
    series_map, has_batches = state.series_map, batches is not None
    rows, labels = _read_profile_sample(state, executor, has_batches)
    sample_profile = profile_sample(rows, series_map.sources, series_map.level_counts, labels)
    scored = _score_sample(state, executor, has_batches)
    categories = state.schema.categorical_columns
    label_ranges = [_LabelRanges(column.code_count) for column in categories]
    for ranges, levels in zip(label_ranges, scored.levels.T, strict=True):
        ranges.add_rows(levels, scored.labels)
    windows = _plan_windows(len(state.index), len(series_map.series))
    bounds = [np.stack([starts, starts + size], axis=1) for size, starts in windows.items()]
    plan = _Plan(
        sample_profile.binning,
        None if batches is None else batches.labels,
        np.concatenate([np.zeros((0, 2), np.int64), *bounds]),
        [ranges.is_shared for ranges in label_ranges],
    )

    counts: dict[int, ValueCounts] = {}
    spans = list(state.index.iterate_ranges())
    for results, rare_levels in executor.map_items(
        functools.partial(_count_span, plan), state, spans
    ):
        for number, result in results.items():
            counts[number] = counts[number].merge(result) if number in counts else result
        for ranges, occurrences in zip(label_ranges, rare_levels, strict=True):
            ranges.add_rows(*occurrences)

    # A level of one batch only would have been unseen in it.
    is_unseen = np.zeros(scored.levels.shape, bool)
    for category, (column, ranges) in enumerate(zip(categories, label_ranges, strict=True)):
        levels = scored.levels[:, category]
        is_unseen[:, category] = ~ranges.is_shared[levels] & (levels < len(column.levels))
        scored.is_outside[is_unseen[:, category] & (not column.allows_unseen)] = True
    flags = np.column_stack([np.ones(len(is_unseen), bool), scored.is_outside, is_unseen])
    flag_counts = collections.defaultdict(lambda: np.zeros(flags.shape[1], np.int64)) | {
        number: flags[members].sum(axis=0)
        for number, members in _select_members(plan, scored.offsets, scored.labels)
    }

    def build_table(numbers: Array | range, row_counts: Array | None = None) -> BatchTable:
        fields = stack_counts([counts.pop(number) for number in numbers])
        sums = np.array([flag_counts[number] for number in numbers])
        row_counts = fields[3] if row_counts is None else row_counts
        no_nulls = np.zeros(fields[0].shape[:2], np.int64)
        return BatchTable(*fields, row_counts, no_nulls, sums[:, 0], sums[:, 1], sums[:, 2:])

    batch_sizes = np.zeros(0, np.int64) if batches is None else batches.row_counts
    copy_counts = counts[0].sketch.counts
    profile = ReferenceProfile(sample_profile, build_table(range(1)), copy_counts, batch_sizes)
    batch_table, window_tables, number = None, {}, 1 + len(batch_sizes)
    if indices := [index for index in range(len(batch_sizes)) if 1 + index in counts]:
        batch_table = build_table(np.add(indices, 1), batch_sizes[indices])
    for size, starts in windows.items():
        window_tables[size] = build_table(range(number, number := number + len(starts)))
    return BatchHistory.learn(profile, window_tables, batch_table)
