"""``--scheduler``: conversion of the input table to a Dask frame, and of results to Polars."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from adframe._tables.base import choose_batch_row_count
from adframe._tables.batching import iterate_batches
from adframe.cli._readers import ColumnRequirements, Format, ReadOptions, Source, read_table
from adframe.errors import InputError, import_extra


@contextlib.contextmanager
def connect_client(address: str) -> Iterator[Any]:
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot connect to the Dask scheduler at {address}: {error}") from error
    with client:
        yield client


def distribute_table(
    client: Any,
    table: pl.LazyFrame,
    sources: Sequence[Source],
    options: ReadOptions,
    requirements: ColumnRequirements,
    temp_directory: Path,
    conversions: Sequence[pl.Expr],
) -> Any:
    """Return a Dask frame. Workers read Parquet and IPC files; other formats are scattered.

    `table` already has the `conversions` of its batch columns.
    """
    dask_dataframe = import_extra("dask.dataframe", "dask")
    empty = pl.DataFrame(schema=table.collect_schema())
    partition_row_count, meta = 2 * choose_batch_row_count(empty.schema), _to_pandas(empty)
    if all(
        source.format in (Format.PARQUET, Format.IPC)
        and not source.path.is_relative_to(temp_directory)
        for source in sources
    ):
        plans = [
            plan.with_columns(conversions)
            for source in sources
            for plan in _slice_source(
                source, options, requirements, temp_directory, partition_row_count
            )
        ]
        return dask_dataframe.from_map(
            _collect_plan, plans or [empty.lazy()], args=[empty], meta=meta
        )
    batches = iterate_batches(table, partition_row_count)
    parts = [client.scatter(_to_pandas(batch), hash=False) for batch in batches]
    return dask_dataframe.from_delayed(
        parts or [client.scatter(meta, hash=False)], meta, verify_meta=False
    )


def gather_partitions(frame: Any) -> Iterator[pl.DataFrame]:
    """Yield the partitions in order, with at most two pending tasks per worker thread."""
    client = import_extra("distributed", "dask").get_client()
    max_pending = 2 * max(sum(client.nthreads().values()), 1)
    futures: deque[Any] = deque()
    for partition in frame.to_delayed():
        futures.append(client.compute(partition))
        if len(futures) > max_pending:
            yield pl.from_pandas(futures.popleft().result())
    while futures:
        yield pl.from_pandas(futures.popleft().result())


def _slice_source(
    source: Source,
    options: ReadOptions,
    requirements: ColumnRequirements,
    temp_directory: Path,
    partition_row_count: int,
) -> list[pl.LazyFrame]:
    source = dataclasses.replace(source, path=source.path.absolute())
    table = read_table([source], options, requirements, temp_directory)
    assert table is not None
    starts = range(0, table.select(pl.len()).collect().item(), partition_row_count)
    return [table.slice(start, partition_row_count) for start in starts]


def _collect_plan(plan: pl.LazyFrame, empty: pl.DataFrame) -> Any:
    return _to_pandas(pl.concat([empty, plan.collect()], how="diagonal_relaxed"))


def _to_pandas(frame: pl.DataFrame) -> Any:
    return frame.to_pandas(use_pyarrow_extension_array=True)
