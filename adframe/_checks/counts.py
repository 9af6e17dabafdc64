"""The integer counts of a batch. They merge exactly, so no check depends on the chunks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array, make_readonly_view
from adframe._checks.row_sketch import RowSketch
from adframe._kernels.histograms import (
    BIN_COUNT,
    BUCKET_COUNT,
    TILE_SIZE,
    Binning,
    Counters,
    count_values,
)


class ValueCounts(NamedTuple):
    """The valid rows of one batch."""

    bins: Array  # shape: (series, bins)
    buckets: Array  # shape: (numeric series, buckets)
    products: Array  # per pair of series
    sketch: RowSketch

    @classmethod
    def from_rows(
        cls, binning: Binning, rows: Array, hashes: Array, *, has_examples: bool = True
    ) -> ValueCounts:
        series_count = len(binning.sources)
        bins = np.zeros((series_count, BIN_COUNT), np.int64)
        buckets = np.zeros((len(binning.edges), BUCKET_COUNT), np.int64)
        products = np.zeros(len(binning.pairs), np.int64)
        counters = Counters(
            np.empty((2, series_count, TILE_SIZE), np.int64), bins, buckets, products
        )
        count_values(make_readonly_view(np.ascontiguousarray(rows)), binning, counters)
        sketch = RowSketch.from_rows(hashes, rows if has_examples else rows[:, :0])
        return cls(bins, buckets, products, sketch)

    @property
    def row_count(self) -> int:
        return int(self.bins[0].sum())

    def merge(self, other: ValueCounts) -> ValueCounts:
        return ValueCounts(
            self.bins + other.bins,
            self.buckets + other.buckets,
            self.products + other.products,
            self.sketch.merge(other.sketch),
        )


class BatchTable(NamedTuple):
    """The input of the checks. The first axis of each array is the batch."""

    bins: Array
    buckets: Array
    products: Array
    valid_counts: Array
    distinct_counts: Array
    row_counts: Array  # including invalid rows
    invalid_counts: Array  # per series, its nulls in invalid rows
    # A past batch is scored without its own rows, which is done for a sample of them.
    scored_counts: Array
    outside_counts: Array
    unseen_counts: Array  # per category

    def select_batch(self, index: int) -> BatchTable:
        return BatchTable(*(field[index : index + 1] for field in self))


def stack_counts(batches: Sequence[ValueCounts]) -> tuple[Array, Array, Array, Array, Array]:
    """Return the first five fields of a `BatchTable`."""
    fields = [
        (*batch[:3], batch.row_count, batch.sketch.count_distinct(batch.row_count))
        for batch in batches
    ]
    bins, buckets, products, valid_counts, distinct_counts = map(
        np.array, zip(*fields, strict=True)
    )
    return bins, buckets, products, valid_counts, distinct_counts
