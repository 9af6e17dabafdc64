"""Write the partitions of a Dask table to the directories of `quarantine`."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import dask
import pyarrow as pa

from adframe._features import Chunk
from adframe._parallel.dask_cancellation import raise_if_cancelled, register_task
from adframe._parallel.dask_executor import call_single_threaded
from adframe._storage.atomic_directory import AtomicDirectory
from adframe._storage.hive_writer import HiveWriter
from adframe._storage.part_schemas import infer_column_types, rewrite_part, select_schema
from adframe._storage.paths import Location, join_location
from adframe._storage.table_writer import FORMATS, PartFile, TableWriter, get_suffix
from adframe._tables.base import ChunkTask, MergeFunction
from adframe._tables.split_output import finish_directory, write_split


class WrittenParts(NamedTuple):
    parts: list[PartFile]
    schema: pa.Schema  # with the partition columns


@dataclasses.dataclass(frozen=True)
class WriteResult:
    """The task's merged result, and the parts of each output that has a location."""

    result: Any
    outputs: list[WrittenParts]


@dataclasses.dataclass(frozen=True)
class PartitionWriter:
    """Writes one Dask partition to the staging directories. It is sent to the workers."""

    job_id: str
    targets: Sequence[tuple[Location, str] | None]  # staging directory and suffix of each output
    partition_by: Sequence[str]
    mask_column: str
    merge: MergeFunction

    def merge_results(self, first: WriteResult, second: WriteResult) -> WriteResult:
        pairs = zip(first.outputs, second.outputs, strict=True)
        outputs = [WrittenParts(left.parts + right.parts, left.schema) for left, right in pairs]
        return WriteResult(self.merge(first.result, second.result), outputs)

    def _open_writer(self, stem: str, staging: Location, suffix: str) -> TableWriter | HiveWriter:
        if self.partition_by:
            return HiveWriter(staging, stem, suffix, self.partition_by)
        return TableWriter(join_location(staging, stem + suffix))

    def _check_cancellation[RecordT](self, record: RecordT) -> RecordT:
        raise_if_cancelled(self.job_id)
        return record

    def write_records(
        self, records: Iterable[tuple[Any, Chunk]], task: ChunkTask, stem: str
    ) -> WriteResult:
        with register_task(self.job_id), contextlib.ExitStack() as stack:
            writers: list[Any] = [
                target and stack.enter_context(self._open_writer(stem, *target))
                for target in self.targets
            ]
            records = map(self._check_cancellation, records)
            results = write_split(records, task, self.mask_column, writers)
            result, outputs = call_single_threaded(functools.reduce, self.merge, results), []
            for writer, target in zip(writers, self.targets, strict=True):
                if isinstance(writer, HiveWriter):
                    outputs.append(WrittenParts(writer.parts, writer.schema))
                elif target is not None:
                    writer.commit()
                    part = writer.describe_part(stem + target[1])
                    outputs.append(WrittenParts([part], part.schema))
        return WriteResult(result, outputs)


def _rewrite_part(job_id: str, location: Location, schema: pa.Schema) -> None:
    with register_task(job_id):
        rewrite_part(location, schema)


def finish_directories(
    job_id: str, directories: Sequence[AtomicDirectory], outputs: Sequence[WrittenParts]
) -> None:
    """Verify the parts, and rewrite on the workers those that lack the common schema."""
    typed_outputs = []
    for directory, (parts, schema) in zip(directories, outputs, strict=True):
        finish_directory(directory, parts, schema)
        if parts and FORMATS[get_suffix(parts[0].name)] in ("parquet", "ipc"):
            typed_outputs.append((directory.staging, parts))
    types = infer_column_types([part for _, parts in typed_outputs for part in parts])
    tasks = []
    for staging, parts in typed_outputs:
        schema = select_schema(parts, types)
        for part in parts:
            if not part.schema.equals(schema):
                location = join_location(staging, part.name)
                rewrite = functools.partial(_rewrite_part, job_id, location, schema)
                tasks.append(dask.delayed(rewrite)())
    dask.compute(*tasks)
