"""Histogram of the scores of a batch and of the training rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from adframe._arrays import Array
from adframe._domain.estimator import ApplicabilityDomain
from adframe._gate.summary import PlotSample, Summary
from adframe.plot import _style as style
from adframe.plot._axis_scaling import AxisSpec, configure_axis
from adframe.plot._data import PlotInput
from adframe.plot._layers import add_scatter_legend, build_layers

_SCORE_AXIS = AxisSpec("ood_score", 2, (1,))


def scores(
    domain: ApplicabilityDomain | Summary, data: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Plot histograms of ``ood_score`` for a batch and for the training rows (leave-one-out).

    The histograms match for an in-distribution batch. Rows that are not inside are also marked
    below them, so that a single outlier is visible in a large batch.

    Args:
        domain: A fitted domain, or a summary, which replaces both `domain` and `data`.
        data: Any supported table. If None, only the training rows are plotted.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `data` does not match the fitted schema, or is passed with a summary.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> domain = adf.ApplicabilityDomain().fit(rows[:150])
        >>> ax = adf.plot.scores(domain, rows[150:])
        >>> ax.get_ylabel()
        'Fraction of rows'
        >>> plt.close(ax.figure)
    """
    plot_input = PlotInput(domain, data)
    training = _project_scores(plot_input.training_sample)[0]
    cloud = plot_input.collect_batch(_project_scores, (_SCORE_AXIS.linear_range, 1))
    layers = [layer for layer in build_layers(cloud, style.STATUS_STYLES) if layer.is_highlighted]
    ax = style.prepare_axes(ax)
    frames = [cloud.points, *(layer.points for layer in layers)]
    arrays = [training, *(frame["x"].to_numpy() for frame in frames)]
    training, batch, *layer_positions = configure_axis(ax, "x", _SCORE_AXIS, arrays)

    edges = _compute_bin_edges(ax, min(len(training), len(batch) or len(training)))
    last_index = np.searchsorted(edges, max(training.max(), batch.max(initial=0)), "right")
    ax.set_xlim(right=max(ax.get_xlim()[1], edges[last_index]))
    heights = np.histogram(training, edges)[0] / len(training)
    ax.stairs(heights, edges, fill=True, color=style.GRAY, alpha=0.55, label="training")
    max_height = heights.max()
    if (weights := cloud.points["weight"].to_numpy()).any():
        heights = np.histogram(batch, edges, weights=weights)[0] / weights.sum()
        label = f"batch ({cloud.row_counts.total():,})"
        ax.stairs(heights, edges, color=style.BLUE, linewidth=1.8, label=label)
        max_height = max(max_height, heights.max())
    for layer, x in zip(layers, layer_positions, strict=True):
        ax.scatter(
            x,
            np.full(len(x), -0.04 * max_height),
            s=22,
            color=layer.color,
            marker=layer.marker,
            linewidths=1 if layer.marker == "x" else 0,
            label=layer.label,
            rasterized=len(x) > 1000,
        )
    ax.set(ylim=(-0.08 * max_height * bool(layers), 1.05 * max_height), ylabel="Fraction of rows")
    ax.yaxis.set_major_formatter(style.format_percent_tick)
    ax.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    add_scatter_legend(ax)
    return ax


def _project_scores(sample: PlotSample) -> tuple[Array, Array]:
    return sample.scores["ood_score"].to_numpy(), np.zeros(len(sample.scores))


def _compute_bin_edges(ax: Axes, row_count: int) -> Array:
    """Return edges that are equally spaced in display space, with one edge at the threshold."""
    transform = ax.xaxis.get_transform()
    start, threshold, end = transform.transform(np.array([0, 1, ax.get_xlim()[1]]))
    bin_count = np.clip(3 * np.sqrt(row_count), 20, 60)
    inside_bin_count = max(1, round(bin_count * (threshold - start) / (end - start)))
    bin_width = (threshold - start) / inside_bin_count
    edges = transform.inverted().transform(np.arange(start, end + bin_width, bin_width))
    edges[inside_bin_count] = np.nextafter(1, 2)  # A score of exactly 1 is inside.
    return np.asarray(edges)
