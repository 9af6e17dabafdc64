"""Plots of a model's errors against the domain: the Williams plot and the error profile."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from adframe._arrays import Array
from adframe._domain.estimator import ApplicabilityDomain
from adframe._formatting import format_number
from adframe._messages import Parameter
from adframe._scoring.error_profile import ErrorProfile
from adframe.errors import InputError
from adframe.plot import _style as style
from adframe.plot._axis_scaling import AxisSpec, compute_linear_range
from adframe.plot._data import (
    collect_residuals,
    get_williams_threshold,
    label_constant_rows,
    validate_domain,
)
from adframe.plot._downsampling import PointCloud
from adframe.plot._layers import Layer, build_layers, draw_layers

RESIDUAL_THRESHOLD = 3
RESIDUAL_AXIS = AxisSpec("Standardized residual", 5, (-RESIDUAL_THRESHOLD, RESIDUAL_THRESHOLD))
WILLIAMS_STYLES = {
    "within limits": style.STATUS_STYLES["inside"],
    "large residual": style.STATUS_STYLES["borderline"],
    "high leverage": style.STATUS_STYLES["outside"],
    "both": style.MarkerStyle(style.DARK_GRAY, "s"),
    "incomplete, not drawn": style.STATUS_STYLES["unknown"],
}


def williams(
    domain: ApplicabilityDomain,
    data: Any,
    residuals: Any,
    *,
    train: tuple[Any, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot standardized residuals against leverage, with the thresholds ±3 and h*.

    Residuals are divided by the root mean square of the training residuals, or of `residuals` if
    `train` is None.

    Args:
        domain: A fitted domain with the leverage criterion enabled.
        data: Any supported table.
        residuals: The residuals of `data`, as a column name or an array.
        train: The training table and its residuals, plotted as a background layer.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If leverage is disabled, `residuals` is not one number per row, `train` is not
            a pair, or a table does not match the fitted schema.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> domain = adf.ApplicabilityDomain().fit(rows[:150])
        >>> ax = adf.plot.williams(domain, rows[150:], np.linspace(-1, 1, 50))
        >>> ax.get_xlabel()
        'Leverage'
        >>> plt.close(ax.figure)
    """
    threshold = get_williams_threshold(domain)
    if threshold is None:
        raise InputError(
            t"plot.williams() requires the leverage criterion, which is disabled. "
            t"Fit with {Parameter('leverage_threshold')}, or use plot.error_profile()."
        )
    if train is not None and not (isinstance(train, tuple | list) and len(train) == 2):
        raise InputError(t"{Parameter('train')} must be a pair: (training table, residuals).")
    *batch, invalid_count = collect_residuals(domain, data, residuals)
    training = batch if train is None else collect_residuals(domain, *train)[:2]
    residual_scale = compute_root_mean_square(training[1])
    x_spec = AxisSpec("Leverage", compute_linear_range(training[0], threshold), (threshold,))

    def classify_points(leverages: Array, raw_residuals: Array) -> PointCloud:
        y = raw_residuals / residual_scale
        categories = pl.Series([*WILLIAMS_STYLES])[get_quadrants(leverages, threshold, y)]
        x, categories = label_constant_rows(domain, leverages, categories)
        return PointCloud.from_arrays(
            x, y, categories, (x_spec.linear_range, RESIDUAL_AXIS.linear_range)
        )

    cloud = classify_points(*batch)
    cloud.row_counts["incomplete, not drawn"] = invalid_count
    layers = [] if train is None else [Layer(classify_points(*training).points, "training")]
    return draw_layers(ax, layers + build_layers(cloud, WILLIAMS_STYLES), x_spec, RESIDUAL_AXIS)


def get_quadrants(x: Array, threshold: float, residuals: Array) -> Array:
    """Return each row's index into `WILLIAMS_STYLES`."""
    return np.asarray((np.abs(residuals) > RESIDUAL_THRESHOLD) + 2 * ~(x <= threshold))


def compute_root_mean_square(values: Array) -> float:
    scale = float(np.abs(values).max(initial=0))  # Prevents overflow and underflow of the squares.
    return scale * float(np.sqrt(np.mean((values / scale) ** 2))) if scale else 1.0


def error_profile(
    domain: ApplicabilityDomain | ErrorProfile,
    data: Any = None,
    error: Any = None,
    *,
    bands: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Plot a model's mean and median absolute error by quantile bin of ``ood_score``.

    Args:
        domain: A fitted domain, or an ``ErrorProfile``, which also replaces `data` and `error`.
        data: Rows that the model was not trained on.
        error: The errors of `data`, as a column name or an array.
        bands: The number of bins.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `error` is not one number per row, `data` does not match the fitted schema,
            or either is passed with an ``ErrorProfile``.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> domain = adf.ApplicabilityDomain().fit(rows[:150])
        >>> ax = adf.plot.error_profile(domain, rows[150:], error=rows[150:, 0] ** 2)
        >>> ax.get_ylabel()
        'Absolute error'
        >>> plt.close(ax.figure)
    """
    if not isinstance(profile := domain, ErrorProfile):
        profile = validate_domain(domain).error_profile(data, error, bands)
    elif data is not None or error is not None:
        raise InputError(
            t"{Parameter('data')} and {Parameter('error')} must be None for an ErrorProfile."
        )
    ax, bins = style.prepare_axes(ax), profile.bands
    x, inside_fraction = np.arange(len(bins)), bins["share_inside"].to_numpy()
    for label, color, mask in [
        ("mean, all inside", style.BLUE, inside_fraction == 1),
        ("mean, some inside", style.ORANGE, (inside_fraction > 0) & (inside_fraction < 1)),
        ("mean, none inside", style.VERMILION, inside_fraction == 0),
    ]:
        if mask.any():
            ax.bar(x[mask], bins["mean_error"].filter(mask), 0.7, color=color, label=label)
    if len(bins):
        ax.plot(x, bins["median_error"], "o", color=style.DARK_GRAY, mec="white", label="median")
    else:
        style.add_empty_message(ax)
    step = len(bins) // 9 + 1
    bounds = bins["ood_low", "ood_high"].rows()[::step]
    labels = [
        f"{format_number(low)} to\n{format_number(high)}".replace("inf", "∞")
        for low, high in bounds
    ]
    ax.set_xticks(x[::step], labels)
    suffix = "" if np.isnan(value := profile.correlation) else f"; rank correlation {value:.2f}"
    ax.set(xlabel=f"ood_score of {profile.n_rows:,} rows{suffix}", ylabel="Absolute error")
    ax.set_ylim(bottom=0)
    style.add_legend(ax, column_count=2)
    return ax
