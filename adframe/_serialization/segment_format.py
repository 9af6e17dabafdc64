"""Name the arrays of index segments, and restore them with lazy validation."""

import dataclasses
import itertools
import re
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import polars as pl

from adframe._arrays import Array, NamedArrays
from adframe._features.schema import FeatureSchema
from adframe._search import MetricSpace, validate_segment
from adframe._serialization.criteria_format import MAX_ROW_COUNT
from adframe._state.training_index import TrainingIndex
from adframe._storage.archive import Archive, ArchiveSection
from adframe._storage.format_checks import (
    read_array,
    require_ascending,
    require_indices,
    require_valid,
)
from adframe._storage.paths import Location
from adframe._storage.segments import FileSegment, StoredSegment, align_segment, open_segment
from adframe._storage.series_codec import decode_series
from adframe.errors import SavedFileError


def iterate_segment_arrays(segments: Sequence[NamedArrays]) -> Generator[tuple[str, Array]]:
    """Yield the named arrays of `segments`. Each is safe to read until the next is requested."""
    for index, segment in enumerate(segments):
        with open_segment(segment) as arrays:
            for name, array in arrays.items():
                yield f"segments/{index}/{name}", array


@dataclasses.dataclass(frozen=True)
class _SegmentValidator:
    """Checks that a segment is safe to search, and consistent with the rest of its domain."""

    space: MetricSpace
    row_range: tuple[int, int]
    row_count: int
    sample: Array
    level_counts: list[int]
    id_dtype: pl.DataType | None

    def __call__(self, arrays: NamedArrays) -> None:
        validate_segment(self.space, arrays)
        row_indices = arrays["kept"]
        require_valid(
            len(row_indices) == self.row_count, "kept", "have the length given in 'counts'"
        )
        require_ascending("kept", row_indices)
        require_indices("kept", row_indices, *self.row_range)
        require_valid(
            np.array_equal(np.sort(arrays["rows"]), row_indices), "rows", "permute 'kept'"
        )
        sampled = row_indices.take(np.searchsorted(row_indices, self.sample), mode="clip")
        require_valid(np.array_equal(sampled, self.sample), "sample", "be a subset of 'kept'")
        require_valid(
            ("groups" in arrays) == ("kept_groups" in arrays), "groups", "accompany 'kept_groups'"
        )
        require_valid(self.space.metric != "cosine" or "raw" in arrays, "raw", "be present")
        for column, level_count in enumerate(self.level_counts, self.space.numeric_count):
            require_indices("points", arrays["points"][:, column], 0, level_count)
        if self.id_dtype is not None:
            ids = decode_series(arrays["ids"])
            is_stream = arrays["ids"].dtype == np.uint8 and arrays["ids"].ndim == 1
            require_valid(
                is_stream and len(ids) == len(row_indices), "ids", "have the length of 'kept'"
            )
            if ids.dtype != self.id_dtype:  # the partitions of a Dask table may differ
                ids.cast(self.id_dtype)


def _restore_segments(
    digests: list[str] | None,
    arrays: NamedArrays,
    validators: list[_SegmentValidator],
    directory: Location | None,
) -> Iterator[NamedArrays]:
    if digests is not None:
        if directory is None:
            raise SavedFileError(
                "The file is the manifest of a store, whose segments are separate files. "
                "Pass the store's directory to adframe.load."
            )
        for digest, validator in zip(digests, validators, strict=True):
            require_valid(re.fullmatch("[0-9a-f]{32}", digest), "segments", "contain digests")
            yield StoredSegment(directory, digest, validator)
        return
    for index, validator in enumerate(validators):
        section = ArchiveSection(arrays, f"segments/{index}/")
        archive, prefix = section.get_source()
        # The arrays of a pickle need no validation: a pickle can execute any code.
        yield (
            FileSegment(archive, prefix, validator)
            if isinstance(archive, Archive)
            else align_segment(section)
        )


def restore_index(
    digests: list[str] | None,
    arrays: NamedArrays,
    directory: Location | None,
    *,
    schema: FeatureSchema,
    metric: str,
    sample: Array,
    id_dtype: pl.DataType | None,
) -> TrainingIndex:
    """Restore the index from `arrays`, or from the files that `digests` names in `directory`."""
    indicator_count = len(schema.nullable_columns)
    key_width = len(schema.feature_names) + indicator_count
    multipliers = read_array(arrays, "multipliers", np.float64, key_width)
    space = MetricSpace(metric, multipliers, schema.numeric_count + indicator_count)
    counts = read_array(arrays, "counts", np.int64, None)
    starts = read_array(arrays, "starts", np.int64, len(counts))
    require_valid(len(counts) and len(sample), "counts", "not be empty, nor must 'sample'")
    require_indices("counts", counts, 1, 2**31)
    require_indices("starts", starts, 0, MAX_ROW_COUNT)
    require_indices("sample", sample, starts[0], MAX_ROW_COUNT)
    require_ascending("starts", starts)
    require_ascending("sample", sample)
    level_counts = [column.code_count for column in schema.categorical_columns]
    validators = [
        _SegmentValidator(space, row_range, count, segment_sample, level_counts, id_dtype)
        for row_range, count, segment_sample in zip(
            itertools.pairwise([*starts.tolist(), MAX_ROW_COUNT]),
            counts.tolist(),
            np.split(sample, np.searchsorted(sample, starts[1:])),
            strict=True,
        )
    ]
    segments = tuple(_restore_segments(digests, arrays, validators, directory))
    return TrainingIndex(space, segments, starts, counts, schema.nullable_columns)
