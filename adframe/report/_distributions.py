"""Draw the values of a column in the batch over those in the training rows."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from adframe._arrays import Array
from adframe._formatting import format_number
from adframe._gate.summary import ColumnSample
from adframe.plot import _style as style

_BIN_COUNT, _MAX_LEVELS, _MAX_MAGNITUDE = 30, 10, 1e300
_TRAINING_COLOR = "#c7cbd0"


def draw_distribution(sample: ColumnSample, label: str, level: str | None, *, ax: Axes) -> None:
    """Draw a histogram, or the frequencies of `level` and of the levels that changed most."""
    style.prepare_axes(ax)
    if sample.reference.dtype == pl.String:
        _draw_levels(sample, level, ax)
    else:
        _draw_histogram(sample, ax)
        ax.set_xlabel(style.escape_label(label))
    style.add_legend(ax)


def _draw_bars(ax: Axes, positions: Array, heights: list[Array], widths: Array | float) -> None:
    ax.bar(positions, heights[0], widths, color=_TRAINING_COLOR)
    ax.bar(positions, heights[1], widths, fill=False, edgecolor=style.BLUE, linewidth=1.5)


def _compute_bounds(sample: ColumnSample) -> tuple[float, float]:
    """Return a range that contains the central 98% of the finite values of each sample."""
    values = [v.filter(v.is_finite()).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE) for v in sample]
    bounds = [np.quantile(v, [0.01, 0.99], method="nearest") for v in values if len(v)] or [
        np.zeros(1)
    ]
    low, high = float(np.min(bounds)), float(np.max(bounds))
    if low == high:
        return low - max(abs(low) / 100, 1), high + max(abs(high) / 100, 1)
    return low, high


def _draw_histogram(sample: ColumnSample, ax: Axes) -> None:
    low, high = _compute_bounds(sample)
    values = [series.drop_nulls().to_numpy() for series in sample]
    width = (high - low) / _BIN_COUNT
    if is_integer := all((array == array.round()).all() for array in values):
        width = float(np.ceil(width))  # Each bin must contain equally many integers.
    bin_count = int(np.ceil((high - low) / width)) + 1
    # The x coordinates are bin indices, so that the bars for other values have a position too.
    edges, totals = np.arange(bin_count + 1) - 0.5, [max(len(series), 1) for series in sample]
    origin = low + (width - 1) / 2 * is_integer
    positions = [(array.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE) - origin) / width for array in values]
    heights = [np.histogram(x, edges)[0] / n for x, n in zip(positions, totals, strict=True)]
    ax.stairs(heights[0], edges, fill=True, color=_TRAINING_COLOR, label="training")
    ax.stairs(heights[1], edges, color=style.BLUE, linewidth=1.5, label="batch")

    ticks = MaxNLocator(5, integer=is_integer).tick_values(low, high)
    digits = next(
        d
        for d in range(3, 18)
        if len({format_number(t, d) for t in ticks}) == len(ticks) or d == 17
    )
    labels = {(tick - origin) / width: format_number(tick, digits) for tick in ticks}
    labels = {x: text for x, text in labels.items() if edges[0] <= x <= edges[-1]}
    extra_counts: dict[str, list[Any]] = {
        "lower": [np.count_nonzero(x < edges[0]) for x in positions],
        "higher": [np.count_nonzero(x > edges[-1]) for x in positions],
        "null": [series.null_count() for series in sample],
    }
    step, right = 0.17 * bin_count, edges[-1]
    for name, counts in extra_counts.items():
        if any(counts):
            right += step * (name != "lower")
            position = edges[0] - step if name == "lower" else right
            fractions = list(np.divide(counts, totals)[:, None])
            _draw_bars(ax, np.array([position]), fractions, step / 4)
            labels[position] = name
    ax.set_xticks(list(labels), list(labels.values()))
    ax.set_ylabel("Fraction of rows")
    ax.yaxis.set_major_formatter(style.format_percent_tick)


def _draw_levels(sample: ColumnSample, level: str | None, ax: Axes) -> None:
    reference, batch = (
        dict(series.alias("").value_counts(normalize=True).iter_rows()) for series in sample
    )

    def get_priority(name: str | None) -> tuple[bool, float, str]:
        change = abs(batch.get(name, 0) - reference.get(name, 0))
        return name is None or name != level, -change, str(name)

    names = sorted(reference | batch, key=get_priority)
    shown = names[:_MAX_LEVELS]
    labels = ["(null)" if name is None else style.escape_label(repr(name), 24) for name in shown]
    positions = np.arange(len(shown))
    widths = [[fractions.get(name, 0) for name in shown] for fractions in (reference, batch)]
    ax.barh(positions, widths[0], 0.8, color=_TRAINING_COLOR, label="training")
    ax.barh(positions, widths[1], 0.35, color=style.BLUE, label="batch")
    ax.set_yticks(positions, labels)
    ax.invert_yaxis()
    subset = f", for {len(shown)} of {len(names):,} levels" * (len(names) > len(shown))
    ax.set_xlabel(f"Fraction of rows{subset}")
    ax.xaxis.set_major_formatter(style.format_percent_tick)


def draw_pair(x: ColumnSample, y: ColumnSample, labels: tuple[str, str], *, ax: Axes) -> None:
    """Draw two numeric columns against each other, since a lost correlation changes neither."""
    style.prepare_axes(ax)
    layers = [("training", _TRAINING_COLOR), ("batch", style.BLUE)]
    for x_values, y_values, (label, color) in zip(x, y, layers, strict=True):
        ax.scatter(x_values, y_values, s=7, color=color, linewidths=0, alpha=0.8, label=label)
    for name, sample, label in zip("xy", (x, y), labels, strict=True):
        low, high = _compute_bounds(sample)
        margin = (high - low) / 20
        ax.set(
            **{
                f"{name}lim": (low - margin, high + margin),
                f"{name}label": style.escape_label(label),
            }
        )
    style.add_legend(ax)
