"""The Williams plot of a regression model, with labeled outliers."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from adframe._arrays import Array
from adframe._domain import get_fitted_state
from adframe._formatting import format_number
from adframe._messages import Parameter
from adframe._validation import validate_count
from adframe.errors import InputError
from adframe.plot import _style as style
from adframe.plot._axis_scaling import AxisSpec, compute_linear_range
from adframe.plot._downsampling import CONSTANT_PREFIX, PointCloud
from adframe.plot._layers import build_layers, draw_layers
from adframe.plot._reliability import get_task
from adframe.plot._residuals import (
    RESIDUAL_AXIS,
    RESIDUAL_THRESHOLD,
    WILLIAMS_STYLES,
    compute_root_mean_square,
    get_quadrants,
)
lazy from adframe._reliability import ReliabilityModel
lazy from adframe._reliability.validation_rows import ValidationRows, collect_validation_rows

# The offsets of a label from its point, in points, in order of preference.
_LABEL_OFFSETS = [(x, y) for y in (0, 9, -9, 18, -18, 28, -28) for x in (7, -7)]


def draw_model_residuals(
    model: ReliabilityModel,
    data: Any = None,
    labels: Any = None,
    *,
    max_labels: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw the Williams plot of a regression model, and label its outliers with their ids.

    Residuals are divided by their root mean square. The leverage is the hat value of the domain's
    numeric features with an intercept, and h* is 3(p + 1)/n. Where it is undefined, as for
    fingerprints, ``ood_score`` replaces it.

    Args:
        model: A fitted regression model.
        data: Rows that `model` was not trained on. If None, its held-out or out-of-bag rows.
        labels: The labels of `data`, as a column name or an array.
        max_labels: The maximum number of labeled outliers.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `model` is a classifier, or `data` or `labels` does not match it.
        NotFittedError: If `model` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(150, 2))
        >>> model = adf.ReliabilityModel(0).fit(X, X[:, 0], n_bootstrap=3)
        >>> ax = adf.plot.draw_model_residuals(model)
        >>> ax.texts[0].get_text()
        'h* = 0.06'
        >>> plt.close(ax.figure)
    """
    if get_task(model) != "regression":
        raise InputError(t"{Parameter('model')} is a classifier. Use plot.reliability_diagram().")
    max_labels = validate_count("max_labels", max_labels, 0)
    rows = collect_validation_rows(get_fitted_state(model), data, labels, model.n_jobs)
    return draw_williams_plot(rows, max_labels, ax)


def compute_williams_points(rows: ValidationRows) -> pl.DataFrame:
    """Add the coordinates ``x`` and ``y``, and ``severity``: their largest ratio to a threshold."""
    frame, threshold = rows.frame, rows.leverage_threshold
    residuals = (frame["observed"] - frame["predicted"]).to_numpy()
    frame = frame.with_columns(
        x=pl.col("ood_score" if threshold is None else "leverage"),
        y=residuals / compute_root_mean_square(residuals),
    )
    ratios = pl.col("x") / (threshold or 1), pl.col("y").abs() / RESIDUAL_THRESHOLD
    return frame.drop_nulls("x").with_columns(severity=pl.max_horizontal(ratios))


def select_outliers(points: pl.DataFrame, count: int) -> pl.DataFrame:
    """Return up to `count` outliers: by turns the largest residual, and the largest ``x``."""
    outliers = points.filter(pl.col("severity") > 1, pl.col("constant_feature").is_null())
    ranks = (column.rank("ordinal", descending=True) for column in (pl.col("y").abs(), pl.col("x")))
    return outliers.sort(pl.min_horizontal(ranks), maintain_order=True).head(count)


def draw_williams_plot(rows: ValidationRows, max_labels: int = 8, ax: Axes | None = None) -> Axes:
    points, has_leverage = compute_williams_points(rows), rows.leverage_threshold is not None
    x, y, threshold = points["x"].to_numpy(), points["y"].to_numpy(), rows.leverage_threshold or 1.0
    label = "Leverage" if has_leverage else "ood_score"
    x_spec = AxisSpec(label, compute_linear_range(x, threshold), (threshold,))
    styles = {
        name if has_leverage else name.replace("high leverage", "not in the domain"): marker
        for name, marker in WILLIAMS_STYLES.items()
    }
    quadrants = pl.Series([*styles])[get_quadrants(x, threshold, y)]
    categories = (CONSTANT_PREFIX + points["constant_feature"]).fill_null(quadrants)
    scales = x_spec.linear_range, RESIDUAL_AXIS.linear_range
    cloud = PointCloud.from_arrays(x, y, categories, scales)
    ax = draw_layers(ax, build_layers(cloud, styles), x_spec, RESIDUAL_AXIS)
    texts = []
    if has_leverage:
        # Extend the axis, so that the text is below all markers.
        ax.set_ylim(bottom=(ax.transAxes - ax.transData).transform((0, -0.05))[1])
        text, coordinates = f"h* = {format_number(threshold)}", ax.get_xaxis_transform()
        texts.append(
            ax.annotate(text, (threshold, 0), (4, 4), coordinates, "offset points", size="small")
        )
    if figure := ax.get_figure(root=True):
        figure.draw_without_rendering()  # The layout determines which labels overlap.
    markers = np.vstack([np.zeros((0, 2)), *(layer.get_offsets() for layer in ax.collections)])
    pixels = ax.transData.transform(markers)
    boxes = [text.get_window_extent() for text in texts]
    for row in select_outliers(points, max_labels).iter_rows(named=True):
        name = f"row {row['row']}" if row["id"] is None else style.escape_label(row["id"], 24)
        position = min(row["x"], markers[:, 0].max()), row["y"]  # An extreme value is clipped.
        boxes += _add_label(ax, name, position, pixels, boxes)
    return ax


def _add_label(
    ax: Axes, text: str, position: tuple[float, float], pixels: Array, boxes: list[Bbox]
) -> list[Bbox]:
    """Label `position` if the text can avoid `pixels` and `boxes`, and return its box."""
    options: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": "x-small"}
    for offset in _LABEL_OFFSETS:
        alignment = "left" if offset[0] > 0 else "right"
        label = ax.annotate(text, position, offset, ha=alignment, in_layout=False, **options)
        box = label.get_window_extent().padded(ax.figure.dpi / 72 * 1.5)
        is_within_axes = ax.bbox.count_contains(box.corners()) == 4
        if is_within_axes and not (box.count_overlaps(boxes) or box.count_contains(pixels)):
            if offset[1]:
                line = {"arrowstyle": "-", "color": style.GRAY, "lw": 0.6, "shrinkA": 0}
                ax.annotate("", position, offset, textcoords="offset points", arrowprops=line)
            return [box]
        label.remove()
    return []
