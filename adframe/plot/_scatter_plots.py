"""Scatter plots of a batch and the training rows, by two criteria or by principal components."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from adframe._arrays import Array
from adframe._domain.estimator import ApplicabilityDomain
from adframe._formatting import format_names
from adframe._gate.summary import PlotSample, Summary
from adframe._messages import Parameter
from adframe.errors import InputError
from adframe.plot import _style as style
from adframe.plot._axis_scaling import AxisSpec, compute_linear_range
from adframe.plot._data import PlotInput, Projection, project_sample
from adframe.plot._layers import Layer, build_layers, draw_layers

_CRITERION_LABELS = {"knn": "kNN distance", "t2": "Hotelling T²", "q": "Q residual"}


def criteria(
    domain: ApplicabilityDomain | Summary,
    data: Any = None,
    *,
    x: str | None = None,
    y: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one criterion against another, with their thresholds: leverage and kNN by default.

    The training rows are plotted at their leave-one-out values.

    Args:
        domain: A fitted domain, or a summary, which replaces both `domain` and `data`.
        data: Any supported table. If None, only the training rows are plotted.
        x: A key of ``thresholds_``. By default, the first that is not `y`.
        y: A key of ``thresholds_``. By default, the first that is not `x`.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `x` or `y` is not a criterion of the domain, the domain has fewer than two
            criteria, or `data` does not match the fitted schema.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> domain = adf.ApplicabilityDomain().fit(rows[:150])
        >>> ax = adf.plot.criteria(domain, rows[150:])
        >>> ax.get_ylabel()
        'kNN distance'
        >>> plt.close(ax.figure)
    """
    plot_input = PlotInput(domain, data)
    thresholds = domain.thresholds if isinstance(domain, Summary) else domain.thresholds_
    names = format_names(list(thresholds)) or "none"
    for parameter in (Parameter("x", x), Parameter("y", y)):
        if parameter.value not in (None, *thresholds):
            raise InputError(t"{parameter} is not a criterion of the domain, which has {names}.")
    unused_names = (name for name in thresholds if name not in (x, y))
    x, y = x or next(unused_names, None), y or next(unused_names, None)
    if x is None or y is None:
        raise InputError(f"plot.criteria() requires two criteria, got {names}. Use plot.scores().")
    labels = [_CRITERION_LABELS.get(key) or style.escape_label(key).capitalize() for key in (x, y)]
    projection = partial(_project_columns, f"ad_{x}", f"ad_{y}")
    return _draw_projection(plot_input, projection, labels, [thresholds[x], thresholds[y]], ax)


def pca_map(
    domain: ApplicabilityDomain | Summary, data: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Project a batch onto the first two principal components of the standardized training rows.

    The status depends on all features, so an outside row can overlap the training rows here.
    Categorical features are ignored, and fingerprints are not standardized. A single numeric
    feature is plotted against ``ood_score``.

    Args:
        domain: A fitted domain, or a summary, which replaces both `domain` and `data`.
        data: Any supported table. If None, only the training rows are plotted.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If the domain has no numeric feature, or `data` does not match its schema.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> domain = adf.ApplicabilityDomain().fit(rows[:150])
        >>> ax = adf.plot.pca_map(domain, rows[150:])
        >>> ax.get_xlabel()
        'PC 1, ...% of the variance'
        >>> plt.close(ax.figure)
    """
    plot_input = PlotInput(domain, data)
    features = plot_input.training_sample.features.astype(np.float64)
    if not features.shape[1]:
        raise InputError("plot.pca_map() requires a numeric feature, got none. Use plot.scores().")
    if features.shape[1] == 1:
        labels = ["The numeric feature, in sd from its mean", "ood_score"]
        return _draw_projection(plot_input, _project_single_feature, labels, [None, 1.0], ax)
    components, variance_ratios = _compute_components(features)
    labels = [f"PC {index + 1}, {variance_ratios[index]:.0%} of the variance" for index in (0, 1)]
    return _draw_projection(plot_input, partial(_project_pca, components), labels, [None, None], ax)


def _compute_components(features: Array) -> tuple[Array, Array]:
    """Return two principal components of centered `features`, and the explained variance ratios."""
    low, high = features.min(axis=0), features.max(axis=0)
    weights = np.ones(len(low))
    if ((features == low) | (features == high)).all():
        # Rescale binary features to a range of 1: standardized, the rarest bits would dominate.
        weights = np.divide(1, high - low, out=0 * weights, where=high > low)
    _, singular_values, components = np.linalg.svd(features * weights, full_matrices=False)
    components = np.pad(components[:2], [(0, 2 - len(components[:2])), (0, 0)])
    largest_loadings = components[[0, 1], np.abs(components).argmax(axis=1)]
    components *= np.sign(largest_loadings)[:, None]  # LAPACK's signs are arbitrary.
    variances = np.append(singular_values**2, 0)
    return components * weights, variances / (variances.sum() or 1)


def _project_columns(x_column: str, y_column: str, sample: PlotSample) -> tuple[Array, Array]:
    return sample.scores[x_column].to_numpy(), sample.scores[y_column].to_numpy()


def _project_single_feature(sample: PlotSample) -> tuple[Array, Array]:
    return sample.features[:, 0], sample.scores["ood_score"].to_numpy()


def _project_pca(components: Array, sample: PlotSample) -> tuple[Array, Array]:
    x, y = components @ sample.features.T
    return x.round(4), y.round(4)  # Collinear features would fill an axis with rounding error.


def _draw_projection(
    plot_input: PlotInput,
    projection: Projection,
    labels: list[str],
    thresholds: list[float | None],
    ax: Axes | None,
) -> Axes:
    sample = plot_input.training_sample
    x_spec, y_spec = (
        AxisSpec(label, compute_linear_range(values, line or 0), () if line is None else (line,))
        for label, values, line in zip(labels, projection(sample), thresholds, strict=True)
    )
    scales = x_spec.linear_range, y_spec.linear_range
    training = Layer(project_sample(projection, scales, sample).points, "training")
    layers = build_layers(plot_input.collect_batch(projection, scales), style.STATUS_STYLES)
    return draw_layers(ax, [training, *layers], x_spec, y_spec)
