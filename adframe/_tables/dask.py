"""Dask frames and arrays. Each partition is read with the pandas or array adapter."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import pandas as pd
import polars as pl
lazy from dask.dataframe import from_dask_array

from adframe._features import Chunk
from adframe._features.schema import make_positional_names
from adframe._parallel.dask_broadcast import broadcast_state, defer_broadcast
from adframe._parallel.dask_cancellation import start_job
from adframe._parallel.dask_executor import DaskExecutor, call_single_threaded, make_literal
from adframe._parallel.executor import Executor
from adframe._storage.atomic_directory import open_directory
from adframe._tables.base import ChunkTask, ColumnTypes, MergeFunction, TableAdapter
from adframe._tables.dask_output import PartitionWriter, WriteResult, finish_directories
from adframe._tables.numpy import ArrayAdapter, validate_two_dimensions
from adframe._tables.pandas import PandasAdapter, convert_to_pandas
from adframe._tables.partitions import Partitions, RangeTask, concatenate_chunks
from adframe._tables.split_output import OutputOptions

_FAN_IN = 16


def _open_partition(partition: pd.DataFrame, is_positional: bool) -> PandasAdapter | ArrayAdapter:
    return ArrayAdapter(partition.to_numpy()) if is_positional else PandasAdapter(partition)


@dataclasses.dataclass(frozen=True)
class _PartitionTask:
    """A ChunkTask without its state, which is broadcast to the workers separately."""

    task: ChunkTask
    is_positional: bool

    def run_task(self, partition: pd.DataFrame, state: Any) -> Any:
        chunk = _read_chunk(self.task.columns, self.is_positional, partition)
        return call_single_threaded(self.task.function, state, chunk)

    def append_columns(self, partition: pd.DataFrame, state: Any, keep_input: bool) -> pd.DataFrame:
        result = convert_to_pandas(self.run_task(partition, state), partition.index)
        return pd.concat([partition, result], axis=1) if keep_input else result

    def write_partition(
        self, writer: PartitionWriter, keep_index: bool, rows: pd.DataFrame, state: Any, stem: str
    ) -> WriteResult:
        # Every part stores the index as a column, or none does, regardless of its class here.
        if not keep_index:
            rows = rows.reset_index(drop=True)
        elif isinstance(index := rows.index, pd.RangeIndex):
            rows = rows.set_axis(pd.Index(index.to_numpy(), name=index.name))
        records = _open_partition(rows, self.is_positional).iterate_records(self.task.columns)
        return writer.write_records(records, dataclasses.replace(self.task, state=state), stem)


def _read_chunk(columns: Sequence[str], is_positional: bool, partition: pd.DataFrame) -> Chunk:
    return next(_open_partition(partition, is_positional).iterate_chunks(columns))


def _reduce_tree(results: list[Any], merge: MergeFunction) -> Any:
    """Merge the delayed `results` in row order on the workers, and compute."""
    while len(results) > 1:
        groups = itertools.batched(results, _FAN_IN, strict=False)
        results = [dask.delayed(functools.reduce)(merge, list(group)) for group in groups]
    return results[0].compute()


def _apply_to_slices(function: Callable[[Chunk], Any], slices: list[slice], *chunks: Chunk) -> Any:
    selected = [chunk[rows] for chunk, rows in zip(chunks, slices, strict=True)]
    return call_single_threaded(function, concatenate_chunks(selected))


class _DaskPartitions:
    """Delayed chunks, recomputed for each pass."""

    def __init__(self, chunks: list[Any]) -> None:
        self._chunks = chunks

    def map_partitions[ResultT](self, function: Callable[[Chunk], ResultT]) -> Iterator[ResultT]:
        call, reference = dask.delayed(call_single_threaded), broadcast_state(function)
        return iter(dask.compute(*(call(reference, chunk) for chunk in self._chunks)))

    def map_ranges[ResultT](self, tasks: Sequence[RangeTask[ResultT]]) -> Iterator[ResultT]:
        delayed = [
            dask.delayed(_apply_to_slices)(
                broadcast_state(function),
                make_literal([rows for _, rows in row_ranges]),
                *(self._chunks[index] for index, _ in row_ranges),
            )
            for function, row_ranges in tasks
        ]
        return DaskExecutor().compute_tasks(delayed, tasks_per_worker=1)

    def close(self) -> None:
        self._chunks = []


class DaskAdapter(TableAdapter):
    is_in_memory = False
    is_distributed = True

    def __init__(self, data: Any) -> None:
        self._frame, self.is_positional = data, not hasattr(data, "columns")
        if self.is_positional:
            validate_two_dimensions(data.shape)
            names = make_positional_names(data.shape[1])
            # By default, Dask converts the numbers of an object array to strings.
            with dask.config.set({"dataframe.convert-string": False}):
                self._frame = from_dask_array(data.rechunk({1: -1}), names)
        super().__init__(data, [str(label) for label in self._frame.columns])

    def _select_columns(self, columns: Sequence[str]) -> Any:
        if self.is_positional:
            return self._frame
        labels = dict(zip(self.column_names, self._frame.columns, strict=True))
        return self._frame[[labels[name] for name in columns]]

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        schema = dict(PandasAdapter(self._frame._meta).get_dtypes(columns))
        for name in [name for name, dtype in schema.items() if dtype == pl.Null and allow_read]:
            first_row = self._select_columns([name]).dropna().head(1, npartitions=-1)
            schema |= PandasAdapter(first_row).get_dtypes([name])
        return schema

    def _detach_state(self, task: ChunkTask) -> _PartitionTask:
        return _PartitionTask(dataclasses.replace(task, state=None), self.is_positional)

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        partition_task, state = self._detach_state(task), defer_broadcast(task.state)
        frame = self._frame if keep_input else self._select_columns(task.columns)
        meta = convert_to_pandas(pl.DataFrame(schema=task.output_schema), frame._meta.index)
        return frame.map_partitions(
            partition_task.append_columns,
            state,
            keep_input,
            meta=pd.concat([frame._meta, meta], axis=1) if keep_input else meta,
            required_columns=list(self._select_columns(task.columns).columns),
            enforce_metadata=False,
        )

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        annotated = self.append_columns(task)
        mask = annotated[mask_column]
        inside = annotated[mask][list(self._frame.columns)]
        return inside.to_dask_array() if self.is_positional else inside, annotated[~mask]

    def reduce_chunks(self, task: ChunkTask, merge: MergeFunction) -> Any:
        partition_task, state = self._detach_state(task), broadcast_state(task.state)
        run_task, frame = dask.delayed(partition_task.run_task), self._select_columns(task.columns)
        return _reduce_tree([run_task(partition, state) for partition in frame.to_delayed()], merge)

    def _has_row_labels(self) -> bool:
        """Return False if the index is a default one, which only numbers the rows from 0."""
        index = self._frame._meta.index
        is_default = isinstance(index, pd.RangeIndex) and index.name is None
        return not is_default or self._frame.divisions[0] not in (None, 0)

    @contextlib.contextmanager
    def write_split(
        self, task: ChunkTask, mask_column: str, merge: MergeFunction, options: OutputOptions
    ) -> Iterator[tuple[Any, Any, Any]]:
        partition_task, state = self._detach_state(task), broadcast_state(task.state)
        partitions = self._frame.to_delayed()
        digit_count, keep_index = len(str(len(partitions))), self._has_row_labels()
        with contextlib.ExitStack() as stack:
            passed, rejected = directories = [
                None if location is None else stack.enter_context(open_directory(location))
                for location in (options.passed, options.rejected)
            ]
            with start_job() as job_id:
                targets = [
                    (output.staging, output.suffix) if output else None for output in directories
                ]
                writer = PartitionWriter(job_id, targets, options.partition_by, mask_column, merge)
                write = dask.delayed(functools.partial(partition_task.write_partition, writer))
                results = [
                    write(keep_index, partition, state, f"part.{index:0{digit_count}}")
                    for index, partition in enumerate(partitions)
                ]
                merged = _reduce_tree(results, writer.merge_results)
                finish_directories(job_id, list(filter(None, directories)), merged.outputs)
            yield merged.result, passed, rejected

    def cache_partitions(
        self, columns: Sequence[str], directory: str | None, progress: bool | None
    ) -> Partitions:
        read_chunk = dask.delayed(functools.partial(_read_chunk, columns, self.is_positional))
        return _DaskPartitions(list(map(read_chunk, self._select_columns(columns).to_delayed())))

    def get_executor(self, n_jobs: int | None) -> Executor:
        return DaskExecutor()
