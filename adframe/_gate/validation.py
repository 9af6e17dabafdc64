"""Apply a gate policy to a table: `summary`, `validate` and `quarantine`."""

from functools import partial

from adframe._gate.batch_statistics import BatchStatistics, annotate_and_count, count_chunk
from adframe._gate.check_runner import CheckRunner
from adframe._gate.decision import decide_batch, is_accepted
from adframe._gate.policy import GatePolicy
from adframe._gate.rendering import build_summary_text
from adframe._gate.summary import Summary
from adframe._gate.summary_builder import build_summary
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._scoring.output_columns import get_output_schema
from adframe._scoring.tasks import resolve_input_columns
from adframe._state.domain_state import DomainState
from adframe._tables import ChunkTask, TableAdapter
from adframe.errors import InputError, OutOfDomainError
lazy from adframe._tables.split_output import OutputOptions

_SINGLE_USE_MESSAGE = (
    "validate() {} this stream, which can be read only once. Use quarantine(), which validates "
    "and writes in one pass, or summary(), or read the stream into a table first."
)


def _count_rows(runner: CheckRunner, table: TableAdapter, n_jobs: int | None) -> BatchStatistics:
    columns = resolve_input_columns(runner.state, table, with_id=True)
    task = ChunkTask(runner.state, partial(count_chunk, runner.binning, n_jobs), columns)
    return table.reduce_chunks(task, BatchStatistics.merge)


def _summarize_statistics(
    runner: CheckRunner, table: TableAdapter, statistics: BatchStatistics, n_jobs: int | None
) -> Summary:
    validate_polars_threads()
    build = partial(build_summary, decide_batch(runner, statistics.counts))
    return table.get_executor(n_jobs).run_item(build, runner.state, statistics)


def summarize_table(
    state: DomainState, table: TableAdapter, policy: GatePolicy, n_jobs: int | None
) -> Summary:
    runner = CheckRunner(state, policy, n_jobs)
    return _summarize_statistics(runner, table, _count_rows(runner, table, n_jobs), n_jobs)


def validate_table(
    state: DomainState, table: TableAdapter, policy: GatePolicy, n_jobs: int | None
) -> None:
    if table.is_single_use:
        raise InputError(_SINGLE_USE_MESSAGE.format("would use up"))
    runner = CheckRunner(state, policy, n_jobs)
    statistics = _count_rows(runner, table, n_jobs)
    if not is_accepted(runner, statistics.counts):
        _raise_if_failed(_summarize_statistics(runner, table, statistics, n_jobs))
    if statistics.row_count and table.is_exhausted():
        raise InputError(_SINGLE_USE_MESSAGE.format("has used up"))


def quarantine_table(
    state: DomainState,
    table: TableAdapter,
    policy: GatePolicy,
    outputs: OutputOptions,
    prefix: str,
    n_jobs: int | None,
) -> Summary:
    """Commit the rejected rows, and also the passed rows if the batch satisfies `policy`."""
    columns = resolve_input_columns(state, table, with_id=True)
    runner = CheckRunner(state, policy, n_jobs)
    function = partial(annotate_and_count, runner.binning, prefix, n_jobs)
    task = ChunkTask(state, function, columns, get_output_schema(state, prefix))
    table.validate_output_names(task)
    pending = table.write_split(task, f"{prefix}in_domain", BatchStatistics.merge, outputs)
    with pending as (statistics, passed_output, rejected_output):
        summary = _summarize_statistics(runner, table, statistics, n_jobs)
        if rejected_output is not None:
            rejected_output.commit()
        _raise_if_failed(summary)
        if passed_output is not None:
            passed_output.commit()
    return summary


def _raise_if_failed(summary: Summary) -> None:
    if summary.failure is not None:
        raise OutOfDomainError(build_summary_text(summary).failure, summary)
