"""Apply a gate to each batch of a table, in one pass."""

import dataclasses
import functools
from typing import Any

import numpy as np
import polars as pl

from adframe._checks.row_sketch import EXAMPLE_COUNT, SKETCH_SIZE
from adframe._features import Chunk
from adframe._gate.batch_keys import BatchKey
from adframe._gate.check_outcome import CHECK_SCHEMA, build_check_frame, rank_failures
from adframe._gate.check_runner import CheckRunner
from adframe._gate.gate_counts import GateCounts, RowCounter
from adframe._gate.policy import GatePolicy
from adframe._kernels.histograms import BIN_COUNT, BUCKET_COUNT, Binning
from adframe._messages import Parameter
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._scoring.scorer import ExactRows, score_chunk
from adframe._scoring.tasks import resolve_input_columns
from adframe._state.domain_state import DomainState
from adframe._tables import ChunkTask, TableAdapter
from adframe.errors import InputError

MAX_COUNT_BYTES = 2 << 30  # of all batches together
_SUMMARY_SCHEMA = pl.Schema(
    {
        "n_rows": pl.Int64(),
        "n_outside": pl.Int64(),
        "passed": pl.Boolean(),
        "failed_checks": pl.List(pl.String),
    }
)


@dataclasses.dataclass
class _KeyedCounts:
    keys: pl.DataFrame  # without rows; it carries the types
    counts: dict[tuple[Any, ...], GateCounts]
    max_count: int

    def merge(self, other: _KeyedCounts) -> _KeyedCounts:
        if not self.counts:
            return other
        if other.counts and self.keys.dtypes != other.keys.dtypes:
            self.keys = pl.concat([self.keys, other.keys], how="vertical_relaxed")
        for key, counts in other.counts.items():
            self.counts[key] = self.counts[key].merge(counts) if key in self.counts else counts
        _validate_batch_count(len(self.counts), self.max_count)
        return self


def _validate_batch_count(count: int, max_count: int) -> None:
    if count > max_count:
        raise InputError(
            t"{Parameter('by')} gives more than {max_count:,} batches, the limit for this domain. "
            t"Truncate a time column with {Parameter('every', '1d')}, or filter the table."
        )


def _get_max_batch_count(state: DomainState) -> int:
    series_size = BIN_COUNT + BUCKET_COUNT + 2 * EXAMPLE_COUNT
    value_count = len(state.series_map.series) * series_size + 2 * SKETCH_SIZE
    return MAX_COUNT_BYTES // (8 * (value_count + 3 * len(state.schema.feature_names)))


def _count_batches(
    key: BatchKey, binning: Binning | None, n_jobs: int | None, state: DomainState, chunk: Chunk
) -> _KeyedCounts:
    validate_polars_threads()
    max_count = _get_max_batch_count(state)
    # Refuse a key that is nearly unique before any row is scored.
    _validate_batch_count(key.read_keys(chunk[: 4 * max_count]).n_unique(), max_count)

    def count_slice(rows: Chunk) -> _KeyedCounts:
        keys = key.read_keys(rows)
        keys.columns = [f"key{index}" for index in range(keys.width)]
        groups = keys.with_row_index().group_by(keys.columns).agg("index")
        _validate_batch_count(len(groups), max_count)
        if len(groups) > 1:
            rows = rows[groups["index"].explode().to_numpy()]
        if isinstance(rows, pl.DataFrame):
            rows = rows.drop(pl.selectors.by_name(_list_key_only_columns(state, key)))
        counter = RowCounter(state, binning, rows, score_chunk(state, rows, ExactRows.FAILURES))
        stops = groups["index"].list.len().cum_sum().to_list()
        counts = map(counter.count_range, [0, *stops][:-1], stops, strict=True)
        counts_by_key = dict(zip(groups[keys.columns].rows(), counts, strict=True))
        return _KeyedCounts(keys.clear(), counts_by_key, max_count)

    return functools.reduce(_KeyedCounts.merge, state.map_slices(count_slice, chunk, n_jobs))


def _list_key_only_columns(state: DomainState, key: BatchKey) -> list[str]:
    return [name for name in key.columns if name not in state.schema.column_names]


def summarize_batches(
    state: DomainState,
    table: TableAdapter,
    key: BatchKey,
    policy: GatePolicy,
    n_jobs: int | None,
    *,
    is_detailed: bool,
) -> pl.DataFrame:
    """Return a row for each batch in key order or, if `is_detailed`, for each of its checks."""
    runner = CheckRunner(state, policy, n_jobs)
    columns = list(dict.fromkeys([*resolve_input_columns(state, table), *key.columns]))
    task = ChunkTask(state, functools.partial(_count_batches, key, runner.binning, n_jobs), columns)
    result = table.reduce_chunks(task, _KeyedCounts.merge)
    keys = pl.DataFrame(list(result.counts), result.keys.schema, orient="row")
    keys = keys.with_row_index().sort(keys.columns, nulls_last=True)
    all_counts = list(result.counts.values())
    batches = [all_counts[index] for index in keys.drop_in_place("index")]
    if is_detailed:
        outcomes = list(map(runner.list_outcomes, batches))
        frame = build_check_frame(outcome for batch in outcomes for outcome in batch)
        keys = keys[np.repeat(np.arange(len(keys)), list(map(len, outcomes)))]
    else:
        rows = [_summarize_batch(runner, counts) for counts in batches]
        frame = pl.DataFrame(rows, _SUMMARY_SCHEMA, orient="row")
    output_names = CHECK_SCHEMA if is_detailed else _SUMMARY_SCHEMA
    keys.columns = [f"{name}_key" if name in output_names else name for name in key.columns]
    return keys.hstack(frame)


def _summarize_batch(runner: CheckRunner, counts: GateCounts) -> tuple[int, int, bool, list[str]]:
    failures = rank_failures(runner.list_outcomes(counts, failed_only=True))
    names = [
        *["min_rows"] * bool(runner.policy.find_size_failure(counts)),
        *dict.fromkeys(failure.check for failure in failures),
        *["max_outside"] * bool(runner.policy.find_tolerance_failure(counts)),
    ]
    return counts.row_count, counts.rejected_count, not names, names
