"""Estimate the number of distinct rows from their smallest hashes."""

import math
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array

SKETCH_SIZE = 2048
EXAMPLE_COUNT = 128
# Four standard errors of a count that is estimated from the hashes' density.
MAX_RELATIVE_ERROR = 4 / math.sqrt(SKETCH_SIZE)


class RowSketch(NamedTuple):
    """A sample of the distinct rows that depends on neither their order nor their chunks."""

    hashes: Array  # uint64, ascending
    counts: Array  # the copies of each
    examples: Array  # the rows of the first hashes

    @classmethod
    def from_rows(cls, hashes: Array, rows: Array) -> RowSketch:
        # Sort only a few hashes, unless they prove to be copies of fewer rows than are required.
        for fraction in (1.5 * SKETCH_SIZE / max(len(hashes), 1), 1):
            indices = np.flatnonzero(hashes <= min(int(fraction * 2**64), 2**64 - 1))
            distinct, counts = np.unique_counts(selected := hashes[indices])
            order = np.argsort(distinct)
            if len(distinct) >= SKETCH_SIZE or fraction >= 1:
                break
        distinct, counts = distinct[order[:SKETCH_SIZE]], counts[order[:SKETCH_SIZE]]
        first = distinct[:EXAMPLE_COUNT]
        is_example = selected <= first.max(initial=0)
        example_indices = np.empty(len(first), np.intp)
        example_indices[np.searchsorted(first, selected[is_example])] = indices[is_example]
        return cls(distinct, counts, rows[example_indices])

    def merge(self, other: RowSketch) -> RowSketch:
        hashes = np.concatenate([self.hashes, other.hashes])
        order = np.argsort(hashes, kind="stable")  # timsort, which merges the two runs
        hashes = hashes[order]
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)])
        counts = np.add.reduceat(np.concatenate([self.counts, other.counts])[order], starts)
        sources = order[starts[:EXAMPLE_COUNT]]
        sources[sources >= len(self.hashes)] -= len(self.hashes) - len(self.examples)
        examples = np.concatenate([self.examples, other.examples])[sources]
        return RowSketch(hashes[starts[:SKETCH_SIZE]], counts[:SKETCH_SIZE], examples)

    def count_distinct(self, row_count: int) -> float:
        """Return the number of distinct rows: exact up to `SKETCH_SIZE`, and without duplicates."""
        if self.counts.sum() == row_count:
            return len(self.hashes)
        by_copies = row_count / self.counts.mean()
        by_density = (SKETCH_SIZE - 1) * 2.0**64 / float(self.hashes[-1])
        # The mean number of copies is misleading if a few rows have most of them.
        return by_copies if abs(by_copies / by_density - 1) < MAX_RELATIVE_ERROR else by_density
