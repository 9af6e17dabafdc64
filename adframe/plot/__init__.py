"""Plots of domains and reliability models. Each draws on ``ax=`` or in a new figure."""

# ruff: noqa: E402
from adframe.errors import import_extra

import_extra("matplotlib", "plot")

from adframe.plot._control_chart import plot_batches
from adframe.plot._evaluation import draw_coverage_by_distance, draw_risk_coverage
from adframe.plot._explanation import draw_residual_spectrum, explanation
from adframe.plot._histogram import scores
from adframe.plot._model_residuals import draw_model_residuals
from adframe.plot._reliability import ranking, reliability_diagram, trust_map
from adframe.plot._residuals import error_profile, williams
from adframe.plot._scatter_plots import criteria, pca_map

__all__ = [
    "criteria",
    "draw_coverage_by_distance",
    "draw_model_residuals",
    "draw_residual_spectrum",
    "draw_risk_coverage",
    "error_profile",
    "explanation",
    "pca_map",
    "plot_batches",
    "ranking",
    "reliability_diagram",
    "scores",
    "trust_map",
    "williams",
]
