"""Search the segments of the training data, and retrieve rows and ids by row number."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array, NamedArrays, make_readonly_view
from adframe._criteria.block import BitBlock, Block
from adframe._parallel.thread_pool import get_stop_flag
from adframe._search import MetricSpace, Neighbors, build_segment, search_segments
from adframe._storage.archive import compute_digest
from adframe._storage.redaction import redact_url
from adframe._storage.segments import StoredSegment, align_segment, is_shared_segment, open_segment
from adframe._storage.series_codec import decode_series


def build_training_segment(
    space: MetricSpace, block: Block, rows: Array, groups: Array | None, ids: pl.Series | None
) -> NamedArrays:
    """Build the segment of valid training rows, whose ascending row numbers are `rows`."""
    arrays = {**build_segment(space, block.search_keys, rows, groups), "kept": rows}
    if groups is not None:
        arrays["kept_groups"] = groups
    if space.metric == "cosine":
        arrays["raw"] = block.values  # the indexed points are normalized
    if ids is not None:
        stream = ids.rechunk().to_frame("id").write_ipc_stream(None)
        arrays["ids"] = np.frombuffer(stream.getbuffer(), np.uint8)
    return {name: make_readonly_view(array) for name, array in arrays.items()}


def _compute_segment_digest(segment: NamedArrays) -> str:
    if isinstance(segment, StoredSegment):
        return segment.digest
    with open_segment(segment) as arrays:
        return compute_digest(None, arrays)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingIndex:
    """Segments cover consecutive training rows. A *position* indexes the rows of a segment.

    Methods read segments inside `open_segment`, and return no view of a shared file.
    """

    space: MetricSpace
    segments: tuple[NamedArrays, ...]
    starts: Array  # the training row at which each segment's range begins
    counts: Array
    nullable_columns: Array  # the numeric features that have a null indicator in `space`

    def __len__(self) -> int:
        return int(self.counts.sum())

    @functools.cached_property
    def token(self) -> str:
        digests = [_compute_segment_digest(segment) for segment in self.segments]
        directories = [
            redact_url(segment.directory)
            for segment in self.segments
            if isinstance(segment, StoredSegment)
        ]
        content = [self.space.metric, self.space.numeric_count, digests, directories]
        return compute_digest(
            content, {"multipliers": self.space.multipliers, "starts": self.starts}
        )

    @functools.cached_property
    def seconds_per_query(self) -> float:
        """An estimate that determines the task size."""
        width = len(self.space.weights)
        return len(self.segments) * 3e-7 + (width > 4) * len(self) * width * 3e-12

    def _iterate_segments(self) -> Generator[NamedArrays]:
        for segment in self.segments:
            with open_segment(segment) as arrays:
                yield arrays

    def find_neighbors(self, block: Block, k: int, **options: Any) -> Neighbors:
        with contextlib.closing(self._iterate_segments()) as segments:
            return search_segments(
                self.space, segments, block.search_keys, k, stop_flag=get_stop_flag(), **options
            )

    def read_array(self, segment: int, name: str, positions: Array | slice) -> Array:
        """Return a copy of the rows at `positions` of the segment array `name`."""
        with open_segment(self.segments[segment]) as arrays:
            rows = arrays[name][positions]
            return rows.copy() if isinstance(positions, slice) else rows

    def _read_keys(self, segment: int, positions: Array | slice) -> Array:
        if self.space.metric == "cosine":
            return self.read_array(segment, "raw", positions)
        with open_segment(self.segments[segment]) as arrays:
            return arrays["points"].take(arrays["point_of"][positions], axis=0)

    def _build_block(self, keys: Array) -> Block:
        if self.space.metric == "tanimoto":
            return BitBlock([keys, np.ones(len(keys), bool)], self.space.numeric_count)
        numeric_count = self.space.numeric_count - len(self.nullable_columns)
        return Block.from_search_keys(keys, numeric_count, self.nullable_columns)

    def get_block(self, segment: int, positions: Array | slice) -> Block:
        block = self._build_block(self._read_keys(segment, positions))
        name = "kept_groups" if "kept_groups" in self.segments[segment] else "kept"
        block.groups = self.read_array(segment, name, positions)
        return block

    @property
    def block_row_count(self) -> int:
        """A function of the feature count alone, so that sums over blocks are deterministic."""
        return max(256, min(1 << 14, (1 << 20) // len(self.space.multipliers)))

    def iterate_ranges(self) -> Iterator[tuple[int, slice]]:
        """Yield the segment index and the positions of each block."""
        rows = self.block_row_count
        for segment, count in enumerate(self.counts.tolist()):
            yield from ((segment, slice(start, start + rows)) for start in range(0, count, rows))

    def argsort_by_leaf(self, segment: int, positions: Array) -> Array:
        """Return an order with spatial locality, which accelerates the search."""
        if isinstance(self.segments[segment], StoredSegment):  # this process may never read it
            return np.arange(len(positions))
        return np.argsort(self.read_array(segment, "point_of", positions))

    def find_positions(self, segment: int, rows: Array) -> Array:
        with open_segment(self.segments[segment]) as arrays:
            row_numbers = arrays["kept"]
            is_contiguous = row_numbers[-1] - row_numbers[0] == len(row_numbers) - 1
            return np.asarray(
                rows - row_numbers[0] if is_contiguous else np.searchsorted(row_numbers, rows)
            )

    def _gather_values(
        self,
        rows: Array,
        read_values: Callable[[int, Array], Any],
        concatenate: Callable[[list[Any]], Any],
    ) -> Any:
        if len(self.segments) == 1 or not len(rows):
            return read_values(0, self.find_positions(0, rows))
        order = np.argsort(rows)
        by_segment = np.split(rows[order], np.searchsorted(rows[order], self.starts[1:]))
        results = [
            read_values(segment, self.find_positions(segment, segment_rows))
            for segment, segment_rows in enumerate(by_segment)
            if len(segment_rows)
        ]
        return concatenate(results)[np.argsort(order)]

    def take_rows(self, rows: Array) -> Block:
        """Return the training rows whose row numbers are `rows`."""
        return self._build_block(self._gather_values(rows, self._read_keys, np.concatenate))

    @functools.cached_property
    def _id_cache(self) -> dict[int, pl.Series]:
        return {}

    def _get_cached_ids(self, segment: int, arrays: NamedArrays) -> pl.Series:
        if segment not in self._id_cache:
            self._id_cache[segment] = decode_series(arrays["ids"])
        return self._id_cache[segment]

    def get_id(self, row: int) -> Any:
        """Return the id of the training `row` as a Python object."""
        segment = int(self.starts.searchsorted(row, "right")) - 1
        with open_segment(self.segments[segment]) as arrays:
            id_value = self._get_cached_ids(segment, arrays)[int(arrays["kept"].searchsorted(row))]
            return id_value.to_list() if isinstance(id_value, pl.Series) else id_value

    def get_segment_ids(self, segment: int, positions: Array | slice) -> pl.Series:
        with open_segment(self.segments[segment]) as arrays:
            ids = self._get_cached_ids(segment, arrays)
            if not is_shared_segment(self.segments[segment]):
                return ids[positions]
            if isinstance(positions, slice):
                positions = np.arange(*positions.indices(len(ids)))
            if ids.dtype.is_numeric():
                return ids[positions]
            # Gathered strings are still views. The oldest Arrow layout has none, so it copies.
            copy = ids[positions].to_arrow(compat_level=pl.CompatLevel.oldest())
            return pl.Series(ids.name, copy)

    def get_ids(self, rows: Array) -> pl.Series:
        return self._gather_values(rows, self.get_segment_ids, pl.concat)

    def __reduce__(self) -> tuple[Any, ...]:
        space = self.space.metric, self.space.multipliers, self.space.numeric_count
        return _restore_index, (
            space,
            self.segments,
            self.starts,
            self.counts,
            self.nullable_columns,
        )


def _restore_index(
    space: tuple[Any, ...], segments: tuple[NamedArrays, ...], *arrays: Array
) -> TrainingIndex:
    return TrainingIndex(MetricSpace(*space), tuple(map(align_segment, segments)), *arrays)
