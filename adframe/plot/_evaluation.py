"""Plots of a model's evaluation: coverage by distance, and the risk-coverage curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from adframe._messages import Parameter
from adframe._validation import validate_count
from adframe.errors import InputError
from adframe.plot import _style as style
from adframe.plot._reliability import compute_wilson_interval, get_task
lazy from adframe._reliability import ReliabilityModel

_MAX_BINS = 12


def draw_coverage_by_distance(
    model: ReliabilityModel,
    data: Any = None,
    labels: Any = None,
    *,
    n_bins: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Plot the conformal coverage in quantile bins of ``ood_score``, with 95% Wilson intervals.

    The mean interval width or set size of each bin is printed at the top.

    Args:
        model: A fitted model with conformal sets or intervals.
        data: Rows that `model` was not trained on. If None, its held-out or out-of-bag rows.
        labels: The labels of `data`, as a column name or an array.
        n_bins: The number of bins, at most 12.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `model` has no conformal output, or `data` or `labels` does not match it.
        NotFittedError: If `model` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(150, 2))
        >>> model = adf.ReliabilityModel(0).fit(X, X[:, 0], n_bootstrap=3)
        >>> ax = adf.plot.draw_coverage_by_distance(model, n_bins=3)
        >>> len(ax.get_xticks())
        3
        >>> plt.close(ax.figure)
    """
    size_column = "width" if get_task(model) == "regression" else "set_size"
    if validate_count("n_bins", n_bins) > _MAX_BINS:
        raise InputError(t"{Parameter('n_bins', n_bins)} exceeds the maximum of {_MAX_BINS}.")
    evaluation = model.eval(data, labels, n_bins)
    if (nominal := evaluation.coverage["nominal"][0]) is None:
        raise InputError(
            t"{Parameter('model')} has no conformal sets or intervals. Fit it with "
            t"{Parameter('conformal_alpha')}, and a fitted estimator with "
            t"{Parameter('calibration', ...)}."
        )
    bins, ax = evaluation.by_distance, style.prepare_axes(ax)
    x, coverage = np.arange(len(bins)), bins["coverage"].to_numpy()
    low, high = compute_wilson_interval(coverage, bins["n_rows"].to_numpy())
    ax.axhline(nominal, label=f"nominal {100 * nominal:g}%", **style.DASHED_LINE).set_zorder(1)
    ax.vlines(x, low, high, color=style.BLUE, alpha=0.35, linewidth=2)
    ax.plot(x, coverage, "o-", color=style.BLUE, markersize=5, linewidth=1.2, label="observed")
    for index, size in enumerate(bins[size_column]):
        text = f"{size_column.replace('_', ' ')}\n{size:.3g}"
        options: dict[str, Any] = {"ha": "center", "va": "top", "color": style.DARK_GRAY}
        ax.text(index, 1, text, transform=ax.get_xaxis_transform(), size="x-small", **options)
    bounds = bins["ood_low", "ood_high"].rows()
    ax.set_xticks(x, [f"{first:.3g}\nto {last:.3g}" for first, last in bounds])
    span = 1.02 - low.min(initial=nominal - 0.1)
    ax.set(xlim=(-0.5, max(len(bins), 1) - 0.5), ylim=(1 - span, 1 + 0.14 * span))
    ax.set_yticks([tick for tick in ax.get_yticks() if max(1 - span, 0) <= tick <= 1 + 1e-9])
    ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    ax.set(xlabel="ood_score (above 1: not in the domain)", ylabel="Coverage")
    style.add_legend(ax)
    if bins.is_empty():
        style.add_empty_message(ax)
    return ax


def draw_risk_coverage(
    model: ReliabilityModel, data: Any = None, labels: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the error of the most certain rows against the fraction of rows that they make up.

    The curve lies below the horizontal line if ``expected_error`` or ``margin`` ranks errors.

    Args:
        model: A fitted model.
        data: Rows that `model` was not trained on. If None, its held-out or out-of-bag rows.
        labels: The labels of `data`, as a column name or an array.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `data` or `labels` does not match `model`.
        NotFittedError: If `model` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> X = np.random.default_rng(0).normal(size=(150, 2))
        >>> model = adf.ReliabilityModel(0).fit(X, X[:, 0], n_bootstrap=3)
        >>> ax = adf.plot.draw_risk_coverage(model)
        >>> ax.get_ylabel()
        'Mean absolute error'
        >>> plt.close(ax.figure)
    """
    is_regression = get_task(model) == "regression"
    fractions, risks = model.eval(data, labels).risk_coverage["fraction", "risk"].to_numpy().T
    ax = style.prepare_axes(ax)
    ax.axhline(risks[-1], label="all rows", **style.DASHED_LINE).set_zorder(1)
    label = "lowest expected error first" if is_regression else "largest margin first"
    ax.plot(fractions, risks, "o-", color=style.BLUE, markersize=4, label=label, clip_on=False)
    ax.set(xlim=(0, 1.02), ylim=(0, 1.1 * risks.max() or 1), xlabel="Fraction of rows retained")
    ax.set_ylabel("Mean absolute error" if is_regression else "Error rate")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    style.add_legend(ax)
    return ax
