"""Render the report's plots as PNG data URLs."""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure

from adframe import plot
from adframe._gate.check_outcome import CheckOutcome, format_outcome
from adframe._gate.summary import Summary
from adframe.report._distributions import draw_distribution, draw_pair

_WIDTH_INCHES, _DPI, _MAX_COLUMN_FIGURES = 5.2, 160, 6


class ReportFigure(NamedTuple):
    title: str
    caption: str
    data_url: str


def render_figures(summary: Summary) -> list[ReportFigure]:
    """Render the plots that apply to the domain, or none if the batch has no valid row."""
    if summary.n_rows == summary.by_status["unknown"]:
        return []
    figures = [
        ReportFigure(
            "Scores",
            "In-distribution rows have the training distribution. Rows right of the dashed line "
            "are not inside.",
            render_plot(partial(plot.scores, summary)),
        )
    ]
    if len(summary.thresholds) > 1:
        caption = "The dashed lines are the thresholds. A row past either one is not inside."
        figures.append(
            ReportFigure("Criteria", caption, render_plot(partial(plot.criteria, summary)))
        )
    if feature_count := summary.reference_sample.features.shape[1]:
        caption = (
            "The two directions in which the training rows vary most. A row can be outside in "
            "another direction, and still land among the rest."
            if feature_count > 1
            else "Each row's score along the only numeric feature."
        )
        figures.append(ReportFigure("Map", caption, render_plot(partial(plot.pca_map, summary))))
    return figures


def render_column_figures(summary: Summary, failures: list[CheckOutcome]) -> list[ReportFigure]:
    """Render a plot for each column of the ranked `failures`, from its first failure."""
    samples = summary._column_samples
    figures: dict[str, ReportFigure] = {}
    for failure in failures:
        name, partner = failure.column, failure.value if failure.check == "correlation" else None
        if name is None or name not in samples or name in figures or partner in figures:
            continue
        label = name if failure.aggregate is None else f"{failure.aggregate} of {name}"
        draw = partial(draw_distribution, samples[name], label, failure.value)
        if partner in samples and all(samples[n].batch.dtype.is_float() for n in (name, partner)):
            draw = partial(draw_pair, samples[name], samples[partner], (label, partner))
        figures[name] = ReportFigure(name, format_outcome(failure), render_plot(draw, 3.1))
        if len(figures) == _MAX_COLUMN_FIGURES:
            break
    return list(figures.values())


def render_plot(
    plot_function: Callable[..., Any],
    height: float = 3.9,
    *,
    width: float = _WIDTH_INCHES,
    dpi: int = _DPI,
) -> str:
    # The page has a light background, so the user's matplotlib style must not apply.
    with matplotlib.style.context("default"):
        # pyplot is not used, because it would display the figure in a window or notebook.
        figure = Figure((width, height), layout="constrained")
        plot_function(ax=figure.add_subplot())
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
