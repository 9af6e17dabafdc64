"""Split a point cloud into scatter layers, and draw them with a legend."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from adframe._formatting import format_names
from adframe.plot import _style as style
from adframe.plot._axis_scaling import AxisSpec, configure_axis
from adframe.plot._downsampling import CONSTANT_PREFIX, PointCloud

_MAX_SPARSE_POINTS = 100
_MAX_VECTOR_POINTS = 2000  # Larger layers are rasterized, and occlude the layers below them.


class Layer(NamedTuple):
    points: pl.DataFrame
    label: str
    color: str = style.GRAY
    marker: str = "o"
    is_highlighted: bool = False


def build_layers(cloud: PointCloud, styles: dict[str, style.MarkerStyle]) -> list[Layer]:
    """Return a layer for each category of `styles` that has rows. Invalid rows have no points."""
    layers = [
        Layer(
            cloud.points.filter(category=category),
            f"{category}{', not drawn' * (category == 'unknown')} ({row_count:,})",
            *marker_style,
        )
        for category, marker_style in styles.items()
        if (row_count := cloud.row_counts[category])
    ]
    counts = {key: n for key, n in cloud.row_counts.items() if key.startswith(CONSTANT_PREFIX)}
    if counts:
        names = [key.removeprefix(CONSTANT_PREFIX) for key in counts]
        names.sort(key=lambda name: (-counts[CONSTANT_PREFIX + name], name))
        text = format_names(names, 1, lambda name: style.escape_label(name, 20))
        points = cloud.points.filter(pl.col("category").str.starts_with(CONSTANT_PREFIX))
        label = f"new value in {text} ({sum(counts.values()):,})"
        layers.append(Layer(points, label, style.PURPLE, "s", is_highlighted=True))
    return layers


def draw_layers(ax: Axes | None, layers: list[Layer], x_spec: AxisSpec, y_spec: AxisSpec) -> Axes:
    ax = style.prepare_axes(ax)
    x_arrays = configure_axis(ax, "x", x_spec, [layer.points["x"].to_numpy() for layer in layers])
    y_arrays = configure_axis(ax, "y", y_spec, [layer.points["y"].to_numpy() for layer in layers])
    for layer, x, y in zip(layers, x_arrays, y_arrays, strict=True):
        weights, is_dense = layer.points["weight"].to_numpy(), len(x) > _MAX_VECTOR_POINTS
        sizes = np.full(len(x), np.clip(260 / math.sqrt(max(len(x), 1)), 5, 26))
        if is_dense:
            sizes[weights > 3] = 18  # Markers of adjacent dense cells must overlap.
        is_outlier = np.maximum(abs(x) / x_spec.linear_range, abs(y) / y_spec.linear_range) > 2
        if layer.is_highlighted and is_outlier.sum() <= _MAX_SPARSE_POINTS:
            sizes[is_outlier] = 26
        ax.scatter(
            x,
            y,
            s=sizes * (1.5 if layer.is_highlighted else 1),
            color=layer.color,
            marker=layer.marker,
            alpha=0.9 if len(x) <= _MAX_SPARSE_POINTS or is_dense or layer.is_highlighted else 0.6,
            linewidths=1 if layer.marker == "x" else 0,
            label=layer.label,
            # Small layers are on top. Among dense layers the largest is on top: otherwise 5% of a
            # million rows would cover the rest, and an in-distribution batch would appear outside.
            zorder=2 + (-1 if is_dense else 1) / (2 + float(weights.sum())),
            rasterized=is_dense,
        )
    add_scatter_legend(ax)
    if not any(map(len, x_arrays)):
        style.add_empty_message(ax)
    return ax


def add_scatter_legend(ax: Axes) -> None:
    """Add a legend with uniform markers, and as many columns as fit the width of `ax`."""
    labels = ax.get_legend_handles_labels()[1]
    column_inches = 0.35 + 0.06 * max(map(len, labels), default=0)  # An estimate.
    max_columns = ax.bbox.width / ax.figure.dpi / column_inches
    style.add_legend(ax, len(labels) if len(labels) < max_columns else max(2, int(max_columns)))
    if (legend := ax.get_legend()) is not None:
        for handle in legend.legend_handles:
            if handle is not None and hasattr(handle, "set_sizes"):
                handle.set(sizes=[28], alpha=1)
