"""Write the applicability domain and validation sections of a model's documentation."""

import collections
from collections.abc import Mapping
from functools import partial
from typing import Any

import polars as pl

from adframe import plot
from adframe._domain import get_fitted_state
from adframe._domain.estimator import get_fit_parameters
from adframe._storage.paths import Location, add_storage_options
from adframe.plot._model_residuals import (
    compute_williams_points,
    draw_williams_plot,
    select_outliers,
)
from adframe.plot._reliability import get_task
from adframe.report._domain_description import describe_criteria, describe_features
from adframe.report._figures import render_plot
from adframe.report._templates import write_page
lazy from adframe._reliability import Evaluation, ReliabilityModel
lazy from adframe._reliability.validation_rows import ValidationRows, collect_validation_rows

_MAX_OUTLIERS, _MAX_FEATURES, _PRINT_DPI = 20, 500, 300


def write_model_report(
    model: ReliabilityModel,
    path: Location,
    data: Any = None,
    labels: Any = None,
    *,
    title: str = "Applicability domain and validation",
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write the applicability domain and validation sections of a QMRF as one page, atomically.

    The page has the method and thresholds, the descriptor ranges, the error and coverage inside and
    outside the domain, the risk-coverage curve and, for regression, a Williams plot. It has no
    scripts or external resources, and contains the ids and labels of outliers.

    Args:
        model: A fitted regression or classification model.
        path: A file path or an fsspec URL.
        data: An external validation set. If None, the model's held-out or out-of-bag rows.
        labels: The labels of `data`, as a column name or an array.
        title: The page title, such as the name of the model.
        storage_options: Options for the fsspec file system of `path`, such as credentials.

    Raises:
        InputError: If `data` or `labels` does not match `model`, or if `data` is None and the fit
            held out no rows.
        NotFittedError: If `model` is not fitted.
        OSError: If the page cannot be written. An existing file at `path` is left unchanged.

    Examples:
        >>> import fsspec, numpy as np, adframe as adf
        >>> X = np.random.default_rng(0).normal(size=(150, 2))
        >>> model = adf.ReliabilityModel(0).fit(X, X[:, 0], n_bootstrap=3)
        >>> adf.report.write_model_report(model, "memory://model.html")
        >>> b"Williams plot" in fsspec.filesystem("memory").cat("model.html")
        True
    """
    is_regression, path = (
        get_task(model) == "regression",
        add_storage_options(path, storage_options),
    )
    state = get_fitted_state(model)
    rows = collect_validation_rows(state, data, labels, model.n_jobs)
    evaluation, parameters = model.eval(*rows.eval_arguments), get_fit_parameters(model.domain_)
    write_page(
        "model_page.html",
        path,
        title=title,
        model=model,
        domain=model.domain_,
        parameters=parameters,
        has_groups="kept_groups" in state.domain.index.segments[0],
        borderline=state.domain.borderline,
        is_regression=is_regression,
        source=model.route_ if data is None else "training" if rows.is_training_set else "external",
        member_counts=collections.Counter(type(member).__name__ for member in model.members_),
        criteria=describe_criteria(state.domain, parameters),
        features=describe_features(state.domain, parameters, _MAX_FEATURES),
        metrics=dict(evaluation.metrics.iter_rows()),
        statuses=evaluation.by_status.to_dicts(),
        classes=evaluation.coverage.to_dicts(),
        figures=_render_figures(model, rows, evaluation),
        leverage_threshold=rows.leverage_threshold,
        constant_groups=_group_constant_rows(rows.frame, is_regression),
        **_list_outliers(rows, is_regression),
    )


def _render_figures(
    model: ReliabilityModel, rows: ValidationRows, evaluation: Evaluation
) -> dict[str, str]:
    render, arguments = partial(render_plot, dpi=_PRINT_DPI), (model, *rows.eval_arguments)
    figures = {"risk": render(partial(plot.draw_risk_coverage, *arguments), 3.4, width=4.6)}
    has_scores = not evaluation.by_distance.is_empty()  # a version 1 file has no held-out scores
    if has_scores and evaluation.coverage["nominal"][0] is not None:
        draw = partial(plot.draw_coverage_by_distance, *arguments)
        figures["coverage"] = render(draw, 3.4, width=4.6)
    if model.task_ != "regression":
        figures["calibration"] = render(partial(plot.reliability_diagram, *arguments), width=4.6)
    elif has_scores:
        figures["williams"] = render(partial(draw_williams_plot, rows), 4.6, width=8)
    return figures


def _list_outliers(rows: ValidationRows, is_regression: bool) -> dict[str, Any]:
    """Omit the rows whose leverage the variance floor sets, which are listed by feature."""
    if is_regression:
        outliers = select_outliers(compute_williams_points(rows), len(rows.frame))
    else:
        outliers = rows.frame.filter(pl.col("ood_score") > 1, pl.col("constant_feature").is_null())
        outliers = outliers.sort("ood_score", descending=True, maintain_order=True)
    return {"outliers": outliers.head(_MAX_OUTLIERS).to_dicts(), "outlier_count": len(outliers)}


def _group_constant_rows(frame: pl.DataFrame, is_regression: bool) -> list[dict[str, Any]]:
    observed, predicted = pl.col("observed"), pl.col("predicted")
    errors = (observed - predicted).abs() if is_regression else observed != predicted
    groups = (
        frame.drop_nulls("constant_feature")
        .group_by("constant_feature")
        .agg(row_count=pl.len(), error=errors.mean(), examples=pl.struct("row", "id").head(3))
    )
    return groups.sort("row_count", "constant_feature", descending=[True, False]).to_dicts()
