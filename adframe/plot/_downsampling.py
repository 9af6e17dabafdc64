"""Downsample any number of rows to at most `MAX_POINTS` points, preserving isolated points.

Rows of one category in the same grid cell become one weighted point. The cell size doubles until
the point count is within the limit, so only dense regions lose points.
"""

import dataclasses
from collections import Counter

import numpy as np
import polars as pl

from adframe._arrays import Array

MAX_POINTS = 16_000
# With a feature name, the category of the rows that differ from its constant training value.
CONSTANT_PREFIX = "constant:"

type Scales = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class PointCloud:
    points: pl.DataFrame  # Columns: x, y, category, and weight (the row count of the point).
    row_counts: Counter[str]  # By category, including rows that have no coordinates.
    scales: Scales  # The grid is linear up to these magnitudes, and logarithmic above them.
    cell_size: float = 2.0**-12

    @classmethod
    def from_arrays(cls, x: Array, y: Array, categories: pl.Series, scales: Scales) -> PointCloud:
        points = pl.DataFrame(
            {"x": x, "y": y, "category": categories, "weight": np.ones(len(x), np.int64)},
            {"x": pl.Float64, "y": pl.Float64, "category": pl.String, "weight": pl.Int64},
        )
        # A NaN criterion value fails the row, as infinity does.
        return cls(points.fill_nan(np.inf), count_values(categories), scales)._downsample_points()

    def merge_points(self, other: PointCloud) -> PointCloud:
        points, counts = pl.concat([self.points, other.points]), self.row_counts + other.row_counts
        cell_size = max(self.cell_size, other.cell_size)
        return PointCloud(points, counts, self.scales, cell_size)._downsample_points()

    def _downsample_points(self) -> PointCloud:
        points, cell_size = self.points, self.cell_size
        while len(points) > MAX_POINTS:
            cell_indices = {
                f"{axis}_cell": ((pl.col(axis) / scale).arcsinh() / cell_size).floor()
                for axis, scale in zip("xy", self.scales, strict=True)
            }
            points = (
                points.group_by("category", **cell_indices, maintain_order=True)
                .agg(pl.col("x", "y").first(), pl.col("weight").sum())
                .select(points.columns)
            )
            if len(points) > MAX_POINTS:
                cell_size *= 2
        return dataclasses.replace(self, points=points, cell_size=cell_size)


def count_values(values: pl.Series) -> Counter[str]:
    return Counter(dict(values.value_counts().iter_rows()))
