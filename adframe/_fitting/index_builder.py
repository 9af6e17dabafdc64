"""The second pass of a fit: convert the partitions to the segments of an index."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array, NamedArrays
from adframe._criteria.block import Block
from adframe._features import Chunk
from adframe._features.encoding import encode_valid_rows
from adframe._features.schema import FeatureSchema
from adframe._fitting.column_roles import ColumnRoles, hash_groups
from adframe._fitting.column_statistics import ColumnStatistics
from adframe._fitting.past_batches import read_batch_labels
from adframe._fitting.targets import TARGET_ARRAY, Targets, read_targets
from adframe._gate.batch_keys import BatchKey
from adframe._gate.history_builder import BATCH_ARRAY
from adframe._messages import Parameter
from adframe._parallel.progress import track_progress
from adframe._scoring.tasks import validate_value_count
from adframe._search import MetricSpace
from adframe._state.training_index import TrainingIndex, build_training_segment
from adframe._storage.paths import Location
from adframe._storage.segments import StoredSegment, align_segment, spill_segments
from adframe._tables.partitions import Partitions, split_row_ranges
from adframe.errors import InputError

SEGMENT_BYTES = 160 << 20
SPILL_BYTES = 1 << 30  # an index of a table in memory goes to disk above this


class SegmentPlacement(NamedTuple):
    """The storage location of the segments."""

    store_directory: Location | None  # a store that the workers write
    spill_threshold_bytes: int
    scratch_directory: str | None


class _SegmentResult(NamedTuple):
    row_count: int
    arrays: NamedArrays
    id_type: pl.DataType | None


def _build_segment(
    schema: FeatureSchema,
    space: MetricSpace,
    group_columns: list[str],
    batch_key: BatchKey | None,
    store_directory: Location | None,
    start: int,
    groups: Array | None,
    targets: Targets,
    chunk: Chunk,
) -> _SegmentResult:
    block, valid_indices = encode_valid_rows(schema, chunk)
    if not len(block):
        return _SegmentResult(0, {}, None)
    rows, ids = np.arange(start, start + len(chunk)), schema.get_ids(chunk)
    selection: Any = slice(None) if valid_indices is None else valid_indices
    if group_columns:
        groups = hash_groups(schema.to_frame(chunk)[group_columns][selection])
    elif groups is not None:
        groups = groups[selection]
    if ids is not None and ids.dtype == pl.Object:
        raise InputError(f"The id column {schema.id_column!r} mixes types. Cast it to text.")
    if ids is not None and isinstance(ids.dtype, pl.Categorical | pl.Enum):
        ids = ids.cast(pl.String)  # Dask cannot declare the type of categories it has not seen
    arrays = build_training_segment(
        space,
        _detach_block(block),
        rows[selection],
        groups,
        None if ids is None else ids[selection],
    )
    if batch_key is not None:
        arrays = {**arrays, BATCH_ARRAY: read_batch_labels(batch_key, chunk)[selection]}
    if targets is not None:
        arrays = {**arrays, TARGET_ARRAY: read_targets(targets, schema, chunk, rows, selection)}
    stored = arrays if store_directory is None else StoredSegment.write(store_directory, arrays)
    return _SegmentResult(len(block), stored, None if ids is None else ids.dtype)


def _detach_block(block: Block) -> Block:
    """Return a contiguous block that shares no memory with the input columns."""
    if type(block) is not Block or len(block.nullable_columns):
        return block
    values = block.values
    is_view = any(np.may_share_memory(values, part) for part in block.parts[:1])
    return Block([values.copy() if is_view else values], block.numeric_count)


def build_index(
    roles: ColumnRoles,
    statistics: ColumnStatistics,
    space: MetricSpace,
    partitions: Partitions,
    placement: SegmentPlacement,
    progress: bool | None,
) -> tuple[TrainingIndex, pl.DataType | None]:
    """Return the index, and the type of its ids."""
    schema, row_count = statistics.schema, sum(statistics.partition_row_counts)
    if roles.group_array is not None and len(roles.group_array) != row_count:
        raise InputError(
            t"{Parameter('groups')} has {len(roles.group_array):,} labels for {row_count:,} rows."
        )
    if isinstance(roles.targets, np.ndarray):
        validate_value_count(Parameter("y"), len(roles.targets), row_count)
    row_bytes = 32 + len(space.multipliers) * (2 if schema.is_fingerprint else 8)
    if schema.columns[0].kind == "packed":
        row_bytes = 32 + schema.numeric_count // 4
    store_directory, spill_threshold_bytes, scratch_directory = placement
    build = functools.partial(
        _build_segment, schema, space, roles.group_columns, roles.batch_key, store_directory
    )
    should_spill = store_directory is None and row_count * row_bytes > spill_threshold_bytes
    # Building takes a few times a segment's size, which matters most where memory is short.
    segment_bytes = SEGMENT_BYTES * 2 // 3 if should_spill else SEGMENT_BYTES
    tasks: list[tuple[Callable[[Chunk], _SegmentResult], Any]] = []
    starts = [0]
    segment_row_count = max(segment_bytes // row_bytes, 1)
    for row_ranges in split_row_ranges(statistics.partition_row_counts, segment_row_count):
        start, stop = starts[-1], starts[-1] + sum(rows.stop - rows.start for _, rows in row_ranges)
        groups = None if roles.group_array is None else roles.group_array[start:stop]
        targets = roles.targets
        targets = targets[start:stop] if isinstance(targets, np.ndarray) else targets
        tasks.append((functools.partial(build, start, groups, targets), row_ranges))
        starts.append(stop)

    counts, id_types = [], []

    def iterate_segments() -> Iterator[NamedArrays]:
        for result in track_progress(
            partitions.map_ranges(tasks), "Indexing", len(tasks), progress
        ):
            counts.append(result.row_count)
            id_types.append(result.id_type)
            if result.row_count:
                yield align_segment(result.arrays)
            del result  # before the next one is built

    stream = iterate_segments()
    segments = spill_segments(stream, scratch_directory) if should_spill else list(stream)
    for segment in segments:
        if isinstance(segment, StoredSegment):
            segment.validate_exists()
    if sum(counts) != statistics.moments.n_rows:
        raise InputError("The table gave other rows on a second pass. Call .persist() on it first.")
    nonempty = np.flatnonzero(counts)
    ranges = np.array(starts)[nonempty], np.array(counts)[nonempty]
    index = TrainingIndex(space, tuple(segments), *ranges, schema.nullable_columns)
    known_types = (dtype for dtype in id_types if dtype not in (None, pl.Null))
    return index, next(known_types, id_types[nonempty[0]])
