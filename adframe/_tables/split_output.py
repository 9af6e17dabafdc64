"""The outputs of `quarantine`: a file, a directory of parts, or none."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from adframe._features import Chunk
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._storage.atomic_directory import AtomicDirectory, open_directory
from adframe._storage.hive_writer import HiveWriter
from adframe._storage.paths import Location, join_location, validate_disjoint_paths
from adframe._storage.table_writer import PartFile, TableWriter
from adframe._tables.arrow_conversion import split_batch
from adframe.errors import InputError


@dataclasses.dataclass(frozen=True)
class OutputOptions:
    """The rows of an output whose location is None are discarded."""

    passed: Location | None
    rejected: Location | None
    partition_by: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.passed is None and self.rejected is None:
            raise InputError(
                t"Pass {Parameter('passed')}, {Parameter('rejected')} or both. "
                t"For counts alone, use summary()."
            )
        if self.passed is not None and self.rejected is not None:
            validate_disjoint_paths(self.passed, self.rejected)


def parse_partition_columns(partition_by: Any, names: Sequence[str]) -> tuple[str, ...]:
    """Validate `partition_by` against the table's column `names`."""
    if partition_by is None:
        return ()
    is_sequence = isinstance(partition_by, Iterable) and not isinstance(partition_by, str)
    columns = tuple(partition_by) if is_sequence else (partition_by,)
    parameter = Parameter("partition_by", partition_by)
    if any(names.count(column) != 1 or columns.count(column) != 1 for column in columns):
        raise InputError(t"{parameter} must name distinct columns among {format_names(names)}.")
    if any(not column or column[0] in "._" for column in columns):
        raise InputError(
            t"{parameter} has a name that is empty or starts with '.' or '_'. Readers skip "
            t"such directories: rename the column."
        )
    if len(columns) == len(names):
        raise InputError(t"{parameter} leaves no column to write. Partition by fewer columns.")
    return columns


def finish_directory(
    directory: AtomicDirectory, parts: Sequence[PartFile], schema: pa.Schema
) -> None:
    """Verify the staged `parts`. With none, write an empty part so that readers find `schema`."""
    names = [part.name for part in parts] or [f"part.0{directory.suffix}"]
    if not parts:
        with TableWriter(join_location(directory.staging, names[0])) as writer:
            writer.write(schema.empty_table())
            writer.commit()
    directory.verify_parts(names)


class _PartitionedOutput:
    def __init__(self, directory: AtomicDirectory, writer: HiveWriter) -> None:
        self._directory, self._writer = directory, writer
        self.write, self.commit = writer.write, directory.commit

    def finish(self) -> None:
        self._writer.finish()
        finish_directory(self._directory, self._writer.parts, self._writer.schema)


@contextlib.contextmanager
def open_output(
    location: Location | None, partition_by: Sequence[str]
) -> Iterator[TableWriter | _PartitionedOutput | None]:
    """Yield a pending output that this process writes."""
    if location is None:
        yield None
    elif partition_by:
        with (
            open_directory(location) as directory,
            HiveWriter(directory.staging, "part.0", directory.suffix, partition_by) as writer,
        ):
            yield _PartitionedOutput(directory, writer)
    else:
        with TableWriter(location) as output:
            yield output


def write_split(
    records: Iterable[tuple[Any, Chunk]],
    task: Callable[[Chunk], tuple[Any, Any]],
    mask_column: str,
    sinks: Sequence[TableWriter | HiveWriter | _PartitionedOutput | None],
) -> Iterator[Any]:
    """Write passed rows to `sinks[0]` and rejected rows to `sinks[1]`. Yield the task's results."""
    for batch, chunk in records:
        result_frame, result = task(chunk)
        for sink, rows in zip(sinks, split_batch(batch, result_frame, mask_column), strict=True):
            if sink is not None:
                sink.write(rows)
        yield result
    for sink in filter(None, sinks):
        sink.finish()
