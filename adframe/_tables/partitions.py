"""Cache the training rows for the passes of a fit, so that their source is read once."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, Protocol

import numpy as np
import polars as pl

from adframe._features import Chunk

MEMORY_BUDGET = 160 << 20  # bytes of a streamed source that stay in memory
RowRange = tuple[int, slice]  # a partition index and rows of that partition
type RangeTask[ResultT] = tuple[Callable[[Chunk], ResultT], list[RowRange]]


class Partitions(Protocol):
    """The training rows, in order."""

    def map_partitions[ResultT](self, function: Callable[[Chunk], ResultT]) -> Iterator[ResultT]:
        """Apply `function` to each partition."""

    def map_ranges[ResultT](self, tasks: Sequence[RangeTask[ResultT]]) -> Iterator[ResultT]:
        """Apply each function to the concatenation of its row ranges."""

    def close(self) -> None: ...


def concatenate_chunks(chunks: Sequence[Any]) -> Any:
    if len(chunks) == 1:
        return chunks[0]
    if isinstance(chunks[0], np.ndarray):
        return np.concatenate(chunks)
    if all(chunk.dtypes == chunks[0].dtypes for chunk in chunks):
        return pl.concat(chunks)
    # "vertical_relaxed" casts by name, and would parse a name such as "*" as a pattern.
    keys = list(map(str, range(chunks[0].width)))
    renamed = [pl.DataFrame(dict(zip(keys, chunk, strict=True))) for chunk in chunks]
    result = pl.concat(renamed, how="vertical_relaxed")
    result.columns = chunks[0].columns
    return result


def split_row_ranges(row_counts: Sequence[int], max_rows: int) -> list[list[RowRange]]:
    """Regroup partitions with `row_counts` into equal groups of at most `max_rows` rows."""
    total = sum(row_counts)
    groups: list[list[RowRange]] = [[] for _ in range(-(-total // max_rows))]
    group_size, position = -(-total // len(groups)), 0
    for index, row_count in enumerate(row_counts):
        start = 0
        while start < row_count:
            length = min(row_count - start, group_size - position % group_size)
            groups[position // group_size].append((index, slice(start, start + length)))
            start, position = start + length, position + length
    return list(filter(None, groups))


def _rebatch_chunks(chunks: Iterable[Chunk], row_count: int) -> Iterator[Chunk]:
    """Yield chunks of `row_count` rows, so that rounding is independent of the source's chunks."""
    buffered: list[Chunk] = []
    capacity = row_count
    for chunk in chunks:
        while len(chunk) > capacity:
            yield concatenate_chunks([*buffered, chunk[:capacity]])
            buffered, chunk, capacity = [], chunk[capacity:], row_count
        buffered.append(chunk)
        capacity -= len(chunk)
    yield concatenate_chunks(buffered)


class LocalPartitions:
    """Partitions in memory, or in an unnamed temporary file if `spill` and over MEMORY_BUDGET."""

    def __init__(
        self, chunks: Iterable[Chunk], row_count: int, *, spill: bool, directory: str | None
    ) -> None:
        self._partitions: list[Any] = []  # a chunk, or its offset and length in the file
        self._file: IO[bytes] | None = None
        byte_count = spilled_count = 0
        try:
            for chunk in _rebatch_chunks(chunks, row_count):
                self._partitions.append(chunk)
                if spill and isinstance(chunk, pl.DataFrame):
                    byte_count += int(chunk.estimated_size())
                while byte_count > MEMORY_BUDGET and spilled_count < len(self._partitions):
                    self._spill_partition(spilled_count, directory)
                    spilled_count += 1
        except BaseException:
            self.close()
            raise

    def _spill_partition(self, index: int, directory: str | None) -> None:
        self._file = self._file or tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        buffer = self._partitions[index].write_ipc_stream(None)
        self._partitions[index] = self._file.tell(), self._file.write(buffer.getbuffer())

    def _read_partition(self, index: int) -> Any:
        if self._file is None:
            return self._partitions[index]
        offset, length = self._partitions[index]
        self._file.seek(offset)
        return pl.read_ipc_stream(io.BytesIO(self._file.read(length)))

    def map_partitions[ResultT](self, function: Callable[[Chunk], ResultT]) -> Iterator[ResultT]:
        return (function(self._read_partition(index)) for index in range(len(self._partitions)))

    def map_ranges[ResultT](self, tasks: Sequence[RangeTask[ResultT]]) -> Iterator[ResultT]:
        for function, row_ranges in tasks:
            chunks = (self._read_partition(index)[rows] for index, rows in row_ranges)
            yield function(concatenate_chunks(list(chunks)))

    def close(self) -> None:
        self._partitions = []
        if self._file is not None:
            self._file.close()
