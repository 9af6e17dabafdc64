"""Plots of a reliability model: the reliability diagram, the trust map and the ranking."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
lazy import pandas as pd

from adframe._arrays import Array
from adframe._messages import Parameter
from adframe._tables import open_table
from adframe._validation import validate_count
from adframe.errors import InputError
from adframe.plot import _style as style
from adframe.plot._axis_scaling import AxisSpec, compute_linear_range, configure_axis
from adframe.plot._data import get_holdout_labels, has_conformal_intervals, reduce_predictions
from adframe.plot._downsampling import PointCloud, Scales, count_values
from adframe.plot._layers import add_scatter_legend, build_layers, draw_layers
lazy from adframe._reliability import ReliabilityModel

type _Ranking = tuple[int, pl.DataFrame]  # The count of rows scanned, and the top rows.

_MAX_RANKED_ROWS = 100
_MAX_LABELED_BINS = 12
_CATEGORY_STYLES = {
    "reliable": style.STATUS_STYLES["inside"],
    "inside, not reliable": style.MarkerStyle(style.GRAY, "s", is_highlighted=False),
    **style.STATUS_STYLES,
}


def reliability_diagram(
    model: ReliabilityModel,
    data: Any = None,
    labels: Any = None,
    *,
    n_bins: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Plot observed frequency against predicted probability, with 95% Wilson intervals.

    A calibrated model follows the diagonal. The row count of each bin is printed at the top.

    Args:
        model: A fitted classification model.
        data: Rows that `model` was not trained on. If None, its held-out or out-of-bag rows.
        labels: The labels of `data`, as a column name or an array.
        n_bins: The number of equal-width bins.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `model` is a regression model, or `data` or `labels` does not match it.
        NotFittedError: If `model` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(150, 2))
        >>> model = adf.ReliabilityModel(0).fit(X[:100], X[:100, 0] > 0, n_bootstrap=3)
        >>> ax = adf.plot.reliability_diagram(model)
        >>> ax.get_xlabel()
        'Calibrated probability of class True'
        >>> plt.close(ax.figure)
    """
    if get_task(model) == "regression":
        raise InputError(
            t"{Parameter('model')} must be a classifier. For regression, use "
            t"draw_coverage_by_distance."
        )
    evaluation = model.eval(data, labels, n_bins)
    bins = evaluation.bins.drop_nulls()
    x, y, row_counts = bins["predicted", "observed", "n_rows"].to_numpy().T

    ax = style.prepare_axes(ax)
    ax.plot([0, 1], [0, 1], label="perfect", **style.DASHED_LINE)[0].set_zorder(1)
    ax.vlines(x, *compute_wilson_interval(y, row_counts), color=style.BLUE, alpha=0.35, linewidth=2)
    label = f"model (ECE {evaluation['ece']:.3f}, Brier {evaluation['brier']:.3f})"
    ax.plot(x, y, "o-", color=style.BLUE, markersize=5, linewidth=1.2, label=label)
    if n_bins <= _MAX_LABELED_BINS:
        for low, high, row_count in bins["bin_low", "bin_high", "n_rows"].rows():
            text = f"{row_count:,}" if row_count < 10_000 else f"{row_count / 1000:,.0f}k"
            ax.text(
                (low + high) / 2, 1.04, text, ha="center", size="x-small", color=style.DARK_GRAY
            )
    quantity = "Calibrated probability" if model.calibration_method_ else "Probability"
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.08), ylabel="Observed frequency")
    ax.set_xlabel(f"{quantity} of {_format_scored_class(model)}")
    style.add_legend(ax)
    return ax


def trust_map(model: ReliabilityModel, data: Any, *, ax: Axes | None = None) -> Axes:
    """Plot each row's ``ood_score`` against its score or prediction, marked by reliability.

    Args:
        model: A fitted model.
        data: Any supported table. It is read once, and can be larger than memory.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `data` does not match the fitted schema.
        NotFittedError: If `model` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(150, 2))
        >>> model = adf.ReliabilityModel(0).fit(X[:100], X[:100, 0] > 0, n_bootstrap=3)
        >>> ax = adf.plot.trust_map(model, X[100:])
        >>> ax.get_ylabel()
        'ood_score'
        >>> plt.close(ax.figure)
    """
    x_offset, x_scale, y_spec = 0.0, 1.0, AxisSpec("ood_score", 2.0, (1.0,))
    if get_task(model) == "regression" and (y_true := get_holdout_labels(model)) is not None:
        # The downsampling grid is finest near 0, so predictions are centered while it is applied.
        x_offset = float(np.median(y_true))
        x_scale = compute_linear_range(y_true - x_offset)
    project = partial(_project_predictions, x_offset, (x_scale, y_spec.linear_range))
    cloud = reduce_predictions(model, open_table(data), project, PointCloud.merge_points)
    cloud = replace(cloud, points=cloud.points.with_columns(pl.col("x") + x_offset))
    x_spec = _build_prediction_axis(model, cloud.points["x"])
    ax = draw_layers(ax, build_layers(cloud, _CATEGORY_STYLES), x_spec, y_spec)
    _set_prediction_bounds(ax, model, cloud.points["x"])
    return ax


def ranking(
    model: ReliabilityModel,
    data: Any,
    *,
    top: int = 20,
    label: str | None = None,
    lowest: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows with the highest score or prediction, each with its interval.

    The interval is ``ci_low`` to ``ci_high`` for classification, and conformal for regression.

    Args:
        model: A fitted model.
        data: Any supported table. It is read once, and can be larger than memory.
        top: The number of rows, at most 100. Ties are ordered by row index.
        label: The column that names the rows. By default the model's ``id``, else a non-integer
            pandas index, else the row index.
        lowest: Whether to rank in ascending order.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `top` is not from 1 to 100, `label` is not a column of `data`, or `data`
            does not match the fitted schema.
        NotFittedError: If `model` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(150, 2))
        >>> model = adf.ReliabilityModel(0).fit(X[:100], X[:100, 0] > 0, n_bootstrap=3)
        >>> ax = adf.plot.ranking(model, X[100:], top=5)
        >>> len(ax.get_yticks())
        5
        >>> plt.close(ax.figure)
    """
    task, table = get_task(model), open_table(data)
    if validate_count("top", top) > _MAX_RANKED_ROWS:
        raise InputError(t"{Parameter('top', top)} exceeds the maximum of {_MAX_RANKED_ROWS}.")
    if label is not None and label not in table.column_names:
        raise InputError(t"{Parameter('label', label)} is not a column of {Parameter('data')}.")
    rank, merge = partial(_rank_chunk, top, lowest), partial(_merge_rankings, top, lowest)
    _, rows = reduce_predictions(model, table, rank, merge, label or model.domain_.id_)

    is_new_figure, ax = ax is None, style.prepare_axes(ax)
    if is_new_figure:
        ax.figure.set_figheight(max(2.4, 1.1 + 0.18 * len(rows)))  # type: ignore[union-attr]
    x_spec = _build_prediction_axis(model, rows["x"], with_interval=True)
    bounds = [rows[name].fill_nan(None).fill_null(rows["x"]).to_numpy() for name in ("low", "high")]
    x, low, high = configure_axis(ax, "x", x_spec, [rows["x"].to_numpy(), *bounds])
    for category, (color, marker, _) in _CATEGORY_STYLES.items():
        if len(ranks := np.flatnonzero(rows["category"] == category)):
            ax.hlines(ranks, low[ranks], high[ranks], color=color, linewidth=1.6)
            ax.scatter(x[ranks], ranks, 28, color, marker=marker, label=category, zorder=3)
    names = _format_row_names(data, rows)
    if task == "multiclass":
        classes = (style.escape_label(value, 16) for value in rows["class"])
        names = [f"{name}: {text}" for name, text in zip(names, classes, strict=True)]
    ax.set_yticks(range(len(rows)), names)
    ax.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    _set_prediction_bounds(ax, model, pl.Series(np.concatenate(bounds)))
    add_scatter_legend(ax)
    if rows.is_empty():
        style.add_empty_message(ax)
    return ax


def compute_wilson_interval(rates: Array, row_counts: Array) -> tuple[Array, Array]:
    """Return the bounds of the 95% interval of each rate."""
    shrinkage = 1.96**2 / row_counts
    center = (rates + shrinkage / 2) / (1 + shrinkage)
    radius = np.sqrt(shrinkage * rates * (1 - rates) + shrinkage**2 / 4) / (1 + shrinkage)
    return center - radius, center + radius


def _format_row_names(data: Any, rows: pl.DataFrame) -> list[str]:
    if rows["name"].dtype != pl.Null:
        return [style.escape_label(name) for name in rows["name"]]
    if isinstance(data, pd.DataFrame) and data.index.dtype.kind not in "iu":
        return [style.escape_label(name) for name in data.index[rows["index"].to_list()]]
    return [f"row {index}" for index in rows["index"]]


def get_task(model: Any) -> str:
    if not isinstance(model, ReliabilityModel):
        raise InputError(
            t"{Parameter('model')} must be a fitted ReliabilityModel, got {type(model).__name__}."
        )
    return model.task_


def _format_scored_class(model: ReliabilityModel) -> str:
    classes = model.classes_ or []
    return f"class {style.escape_label(classes[1])}" if len(classes) == 2 else "the predicted class"


def _build_prediction_axis(
    model: ReliabilityModel, values: pl.Series, *, with_interval: bool = False
) -> AxisSpec:
    if model.task_ == "regression":
        suffix = ", with its conformal interval" * (
            with_interval and has_conformal_intervals(model)
        )
        return AxisSpec(f"Prediction{suffix}", compute_linear_range(values.to_numpy()))
    suffix = ", with the members' interval" * with_interval
    return AxisSpec(f"Score of {_format_scored_class(model)}{suffix}", 1.0)


def _set_prediction_bounds(ax: Axes, model: ReliabilityModel, values: pl.Series) -> None:
    """Span 0 to 1 for scores, and the range of `values`, which may exclude 0, for predictions."""
    if model.task_ != "regression":
        ax.set_xlim(-0.04, 1.04)
    elif len(values) and ax.get_xscale() == "linear":
        low, high = np.quantile(values.to_numpy(), [0, 1], method="nearest")
        if ax.get_xlim()[0] <= low < high <= ax.get_xlim()[1]:
            ax.set_xlim(low - 0.04 * (high - low), high + 0.04 * (high - low))


def _project_predictions(x_offset: float, scales: Scales, rows: pl.DataFrame) -> PointCloud:
    valid_rows = rows.filter(pl.col("x").is_not_null(), pl.col("category") != "unknown")
    x, y = valid_rows["x"].to_numpy() - x_offset, valid_rows["y"].to_numpy()
    cloud = PointCloud.from_arrays(x, y, valid_rows["category"], scales)
    return replace(cloud, row_counts=count_values(rows["category"]))


def _select_top_rows(top: int, lowest: bool, rows: pl.DataFrame) -> pl.DataFrame:
    ranked = rows.lazy().drop_nulls("x").sort("x", "index", descending=[not lowest, False])
    return ranked.head(top).collect()


def _rank_chunk(top: int, lowest: bool, rows: pl.DataFrame) -> _Ranking:
    return len(rows), _select_top_rows(top, lowest, rows.with_columns(index=pl.int_range(pl.len())))


def _merge_rankings(top: int, lowest: bool, first: _Ranking, second: _Ranking) -> _Ranking:
    offset_rows = second[1].with_columns(pl.col("index") + first[0])
    rows = pl.concat([first[1], offset_rows], how="vertical_relaxed")
    return first[0] + second[0], _select_top_rows(top, lowest, rows)
