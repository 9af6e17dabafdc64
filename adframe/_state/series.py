"""Map the features to the *series* that the batch checks monitor.

A series is a scalar feature or a category. A long vector is one series, its norm, and so is a
fingerprint, its number of set bits: a check of each element would only repeat itself.
"""

from typing import NamedTuple

import numpy as np

from adframe._arrays import Array, make_readonly_view
from adframe._criteria.block import Block
from adframe._features.column import Column
from adframe._features.schema import FeatureSchema
from adframe._kernels.histograms import hash_rows

MAX_ELEMENTWISE_WIDTH = 32


class Series(NamedTuple):
    name: str
    column: Column
    features: slice  # of a block
    aggregate: str | None = None  # what it computes from several features


class SeriesMap:
    """The series of a schema: the numeric ones, and then the categories."""

    def __init__(self, schema: FeatureSchema) -> None:
        self.is_fingerprint, self.series = schema.is_fingerprint, _list_series(schema)
        self.level_counts = [len(column.levels) for column in schema.categorical_columns]
        self.feature_starts = np.array([series.features.start for series in self.series])
        self._aggregated = [series for series in self.series if series.aggregate]
        indicators = np.full(len(schema.feature_names), -1)
        indicator_count = len(schema.nullable_columns)
        indicators[schema.nullable_columns] = schema.numeric_count + np.arange(indicator_count)
        starts = self.feature_starts
        key_columns = starts + indicator_count * (starts >= schema.numeric_count)
        # The value and the null indicator of each series, as columns of the search keys.
        self._key_sources = np.stack([key_columns, indicators[starts]], axis=1)
        self.sources = self._key_sources
        if self._aggregated:
            self.sources = np.arange(2 * len(self.series)).reshape(-1, 2)

    def extract_rows(self, block: Block) -> tuple[Array, Array]:
        """Return rows in which the series are at `sources`, and a hash of each row of `block`."""
        keys, hashes = np.ascontiguousarray(block.search_keys), np.empty(len(block), np.int64)
        hash_rows(make_readonly_view(keys.view(np.int64)), hashes)
        return self._aggregate_keys(block, keys) if self._aggregated else keys, hashes.view(
            np.uint64
        )

    def _aggregate_keys(self, block: Block, keys: Array) -> Array:
        if self.is_fingerprint:
            bit_counts = np.bitwise_count(keys.view(np.uint64)).sum(axis=1, dtype=np.float64)
            return np.stack([bit_counts, np.zeros(len(keys))], axis=1)
        columns = self._key_sources.ravel()
        rows = np.where(columns >= 0, keys.take(columns, axis=1), 0)
        for index, series in enumerate(self.series):
            if series.aggregate:
                values = keys[:, series.features]
                with np.errstate(over="ignore", divide="ignore"):
                    squares = np.einsum("ij,ij->i", values, values).clip(max=1e300)
                    # Steps of 1% hide the rounding error of vectors that are normalized.
                    rows[:, 2 * index] = np.exp((np.log(squares) / 2).round(2))
                if len(block.nullable_columns):
                    rows[:, 2 * index + 1] = block.is_null[:, series.features].any(axis=1)
        return rows


def _list_series(schema: FeatureSchema) -> list[Series]:
    if schema.is_fingerprint:
        name = schema.column_names[0] if len(schema.columns) == 1 else "fingerprint"
        return [Series(name, schema.columns[0], slice(0, schema.numeric_count), "bit count")]
    series = []
    for column in schema.columns_in_block_order:
        features = schema.feature_slices[column.name]
        if column.width > MAX_ELEMENTWISE_WIDTH:
            series.append(Series(column.name, column, features, "norm"))
        else:
            names = enumerate(column.feature_names, features.start)
            series += [Series(name, column, slice(index, index + 1)) for index, name in names]
    return series
