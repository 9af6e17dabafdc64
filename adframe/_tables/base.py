"""The interface of table adapters, and the task that they apply to chunks."""

import collections
import contextlib
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from adframe._features import Chunk
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._parallel.executor import Executor
from adframe._parallel.progress import track_progress
from adframe._parallel.thread_pool import ThreadExecutor
from adframe._tables.partitions import LocalPartitions, Partitions
from adframe.errors import InputError
lazy from adframe._tables.split_output import OutputOptions, open_output, write_split

ColumnTypes = Mapping[str, pl.DataType]
MergeFunction = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class ChunkTask:
    """The call `function(state, chunk)`, applied to each chunk of a table.

    `state` may be large: it has a content `token` and is sent to each Dask worker once. `function`
    must be small and picklable. A chunk contains `columns` and may have no rows. If `function`
    returns a frame, `output_schema` is its schema.
    """

    state: Any
    function: Callable[[Any, Chunk], Any]
    columns: Sequence[str]
    output_schema: ColumnTypes = dataclasses.field(default_factory=dict)

    def __call__(self, chunk: Chunk) -> Any:
        return self.function(self.state, chunk)


def choose_batch_row_count(schema: ColumnTypes) -> int:
    """Return the row count of a batch of about 32 MB."""
    defaults = {pl.List: 1024, pl.Binary: 32}
    sizes = (getattr(dtype, "size", defaults.get(type(dtype), 1)) for dtype in schema.values())
    return max(256, min(1 << 18, (1 << 22) // max(sum(sizes), 1)))


class TableAdapter(ABC):
    """A uniform interface to a table of any supported library."""

    is_positional = False
    is_in_memory = True
    is_single_use = False
    is_distributed = False
    is_grid = False  # whether a result per row takes the shape and coordinates of the input

    def __init__(self, data: Any, names: Sequence[str]) -> None:
        self.data, self.column_names = data, list(names)

    @abstractmethod
    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        """Return the types of `columns`. `allow_read` allows reading rows to infer a type."""

    @abstractmethod
    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any: ...

    @abstractmethod
    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]: ...

    def append_columns(self, task: ChunkTask, *, keep_input: bool = True) -> Any:
        """Return the task's columns in this table type, after the input if `keep_input`."""
        if keep_input:
            self.validate_output_names(task)
        return self._append_columns(task, keep_input)

    def split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        """Return the rows where `mask_column` is true, and the others with the task's columns."""
        self.validate_output_names(task)
        return self._split_rows(task, mask_column)

    @abstractmethod
    def reduce_chunks(self, task: ChunkTask, merge: MergeFunction) -> Any:
        """Merge the task's results in row order."""

    @abstractmethod
    def write_split(
        self, task: ChunkTask, mask_column: str, merge: MergeFunction, options: OutputOptions
    ) -> contextlib.AbstractContextManager[tuple[Any, Any, Any]]:
        """Write passed and rejected rows to pending outputs, which are discarded unless committed.

        The task returns a frame and a result to merge. Yields the merged result and the outputs,
        each of which is None if it has no location.
        """

    @abstractmethod
    def cache_partitions(
        self, columns: Sequence[str], directory: str | None, progress: bool | None
    ) -> Partitions:
        """Return `columns` as partitions that support multiple passes."""

    @abstractmethod
    def get_executor(self, n_jobs: int | None) -> Executor: ...

    def get_index_names(self) -> set[str]:
        """Return the columns that label rows, which are features only if they are named."""
        return set()

    def is_exhausted(self) -> bool:
        """Return whether a nonempty pass has consumed the source."""
        return self.is_single_use

    def validate_output_names(self, task: ChunkTask) -> None:
        if conflicts := [name for name in self.column_names if name in task.output_schema]:
            raise InputError(
                t"The table already has the columns {format_names(conflicts)}. "
                t"Pass {Parameter('prefix', ...)} to rename the output columns, or drop them first."
            )

    def validate_unique_names(self, columns: Sequence[str]) -> None:
        if len(set(self.column_names)) == len(self.column_names):
            return
        counts = collections.Counter(self.column_names)
        if duplicates := [name for name in dict.fromkeys(columns) if counts[name] > 1]:
            raise InputError(f"Several columns are named {format_names(duplicates)}. Rename them.")


class LocalTableAdapter(TableAdapter):
    """An adapter that reads the table in this process."""

    @abstractmethod
    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        """Yield `columns`, in at least one chunk."""

    @abstractmethod
    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        """Yield bounded batches, at least one: all columns in Arrow, and a chunk of `columns`."""

    def reduce_chunks(self, task: ChunkTask, merge: MergeFunction) -> Any:
        return functools.reduce(merge, map(task, self.iterate_chunks(task.columns)))

    @contextlib.contextmanager
    def write_split(
        self, task: ChunkTask, mask_column: str, merge: MergeFunction, options: OutputOptions
    ) -> Iterator[tuple[Any, Any, Any]]:
        with (
            open_output(options.passed, options.partition_by) as passed,
            open_output(options.rejected, options.partition_by) as rejected,
        ):
            records = self.iterate_records(task.columns)
            results = write_split(records, task, mask_column, (passed, rejected))
            yield functools.reduce(merge, results), passed, rejected

    def cache_partitions(
        self, columns: Sequence[str], directory: str | None, progress: bool | None
    ) -> Partitions:
        row_count = choose_batch_row_count(self.get_dtypes(columns))
        chunks = track_progress(self.iterate_chunks(columns), "Reading", None, progress)
        return LocalPartitions(chunks, row_count, spill=not self.is_in_memory, directory=directory)

    def get_executor(self, n_jobs: int | None) -> Executor:
        return ThreadExecutor(n_jobs)
