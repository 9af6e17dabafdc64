"""Plots of one row: its feature contributions, and its residual spectrum."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from adframe._arrays import Array
from adframe._domain.estimator import ApplicabilityDomain
from adframe._gate.rendering import FeatureComparison, format_score
from adframe._validation import validate_count
from adframe.plot._data import ExplainedRow, compute_residual_spectra, explain_row
from adframe.plot._style import (
    DARK_GRAY,
    GRAY,
    LIGHT_GRAY,
    STATUS_STYLES,
    add_legend,
    escape_label,
    prepare_axes,
)

_QUANTITIES = {"leverage": "the leverage", "t2": "Hotelling's T²", "q": "the residual Q"}
_NUMBERED_NAME = re.compile(r"(?P<prefix>\D*)(?P<number>\d{1,15}(?:\.\d+)?)(?P<unit>.*)")
_MAX_NAMED_TICKS = 30


def explanation(
    domain: ApplicabilityDomain, data: Any, row: int = 0, *, top: int = 6, ax: Axes | None = None
) -> Axes:
    """Plot each feature's share of the criterion that one row fails, as in ``explain``.

    Each bar is labeled with the row's value, the neighbors' value and the training range.

    Args:
        domain: A fitted domain.
        data: Any supported table. Only `row` is scored, and a lazy table is read up to that row.
        row: The zero-based row index, as in ``failure_cases``.
        top: The maximum number of features to plot.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `row` is out of range, or `data` does not match the fitted schema.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> rows = np.random.default_rng(0).normal(size=(200, 3))
        >>> domain = adf.ApplicabilityDomain().fit(rows[:150])
        >>> ax = adf.plot.explanation(domain, np.array([[9.0, 0.0, 0.0]]))
        >>> ax.get_title("left").splitlines()[0]
        'Row 0 is outside'
        >>> plt.close(ax.figure)
    """
    explained = explain_row(domain, data, validate_count("row", row, 0), top)
    _, features, criterion, scores, _ = explained
    ax, positions, status = prepare_axes(ax), range(len(features)), scores["ad_status"]
    ax.barh(positions, 1, 0.36, color=LIGHT_GRAY)
    ax.barh(
        positions, [item.contribution for item in features], 0.36, color=STATUS_STYLES[status].color
    )
    for y, feature in enumerate(features):
        ax.text(0.01, y - 0.22, _format_values(feature), va="bottom", size="small", color=DARK_GRAY)
    ax.set_yticks(positions, [escape_label(feature.name, 24) for feature in features])
    ax.tick_params(axis="y", length=0, labelsize="medium")
    ax.set(xlim=(0, 1), ylim=(max(len(features), 3) - 0.5, -0.8))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    quantity = "the distance to the nearest training rows"
    if criterion not in (None, "missing", "knn", "dissimilarity"):
        quantity = _QUANTITIES.get(criterion, f"the {escape_label(criterion)} criterion")
    ax.set_xlabel(f"Share of {quantity}")
    ax.set_title(_format_title(row, explained), loc="left", size="medium")
    return ax


def draw_residual_spectrum(
    domain: ApplicabilityDomain, data: Any, row: int = 0, *, ax: Axes | None = None
) -> Axes:
    """Plot the part of one row that PCA or PLS does not reconstruct. Its squares sum to Q.

    A band shows the central 95% of the training rows' residuals. If the feature names contain
    ordered numbers, such as ``"1100 nm"``, those are the x axis.

    Args:
        domain: A fitted domain with ``PCA`` or ``PLS``.
        data: Any supported table. Only `row` is scored.
        row: The zero-based row index.
        ax: The Axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The Axes that contain the plot.

    Raises:
        InputError: If `domain` has neither criterion, `row` is out of range, or `data` does not
            match the fitted schema.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, adframe as adf, matplotlib.pyplot as plt
        >>> rows = np.random.default_rng(0).normal(size=(20, 50))
        >>> domain = adf.ApplicabilityDomain(None, extra_criteria=[adf.PCA(2)]).fit(rows)
        >>> ax = adf.plot.draw_residual_spectrum(domain, rows[:1] + 20 * np.eye(50)[7])
        >>> ax.texts[0].get_text()
        'x7'
        >>> plt.close(ax.figure)
    """
    explained = explain_row(domain, data, validate_count("row", row, 0), 1)
    names, residuals, top_features, training = compute_residual_spectra(domain, explained.chunk)
    ax, (x, unit) = prepare_axes(ax), _parse_positions(names)
    low, high = np.quantile(training, [0.025, 0.975], axis=0)
    ax.fill_between(x, low, high, color=GRAY, alpha=0.45, lw=0, label="95% of training rows")
    ax.axhline(0, color=GRAY, lw=0.6)
    color = STATUS_STYLES[explained.scores["ad_status"]].color
    marker = "o" if len(names) <= _MAX_NAMED_TICKS else ""
    for values, index in zip(residuals, top_features, strict=True):
        ax.plot(x, values, color=color, lw=1.2, marker=marker, markersize=4, label=f"row {row}")
        if "q" in (explained.scores["ad_reason"] or "").split(","):
            ax.annotate(
                escape_label(names[index]),
                (x[index], values[index]),
                (0, 4 if values[index] > 0 else -12),
                textcoords="offset points",
                ha="center",
                size="small",
            )
    if unit is None and marker:
        ax.set_xticks(x, [escape_label(name, 16) for name in names], rotation=90)
    ax.margins(x=0.02, y=0.12)
    ax.set(xlabel=f"Feature ({escape_label(unit)})" if unit else "Feature", ylabel="Residual")
    ax.set_title(_format_title(row, explained), loc="left", size="medium", pad=20)
    add_legend(ax)
    return ax


def _parse_positions(names: list[str]) -> tuple[Array, str | None]:
    """Return the monotone numbers in `names` and their unit, or else the indices and None."""
    matches = list(filter(None, map(_NUMBERED_NAME.fullmatch, names)))
    if len(matches) == len(names) and len({m.group("prefix", "unit") for m in matches}) == 1:
        numbers = np.array([float(match["number"]) for match in matches])
        if (np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all():
            return numbers, matches[0]["unit"].strip(" _]")
    return np.arange(len(names)), None


def _format_title(row: int, explained: ExplainedRow) -> str:
    scores = explained.scores
    id_suffix = "" if explained.id is None else f" ({escape_label(explained.id, 24)})"
    title = f"Row {row}{id_suffix} is {scores['ad_status']}"
    if scores["ood_score"] is not None:
        title += f"\nood_score {format_score(scores['ood_score'])}"
        if scores["ad_reason"]:
            title += f"; fails {escape_label(scores['ad_reason'].replace(',', ', '), 48)}"
    return title


def _format_values(feature: FeatureComparison) -> str:
    if feature.value is None:
        return "missing or unusable"
    if feature.training_range is None:
        return f"“{escape_label(feature.value, 24)}”; nearest “{escape_label(feature.nearest, 24)}”"
    return f"{feature.value}; neighbors {feature.nearest}; trained on {feature.training_range}"
