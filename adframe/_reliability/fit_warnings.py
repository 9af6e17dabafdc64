"""Warn about arguments of `ReliabilityModel.fit` that are valid, but probably unintended."""

import polars as pl

from adframe._features.schema import FeatureSchema
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._reliability.data.dataset import LabeledRows
from adframe._reliability.model_state import ReliabilityState
from adframe._reliability.parameters import DEFAULT_CI, FitParameters
from adframe.errors import emit_warning


def warn_about_label_leakage(schema: FeatureSchema, rows: LabeledRows) -> None:
    """Warn if a feature equals the labels, as after ``fit(table, table["y"].to_numpy())``."""
    if rows.table.is_positional or not isinstance(rows.chunk, pl.DataFrame):
        return
    names = [
        column.name
        for column in rows.chunk[schema.column_names]
        if column.dtype == rows.labels.dtype and column.equals(rows.labels)
    ]
    if names:
        emit_warning(
            t"These features equal the labels, so the error estimates will be too low: "
            t"{format_names(names)}. Pass {Parameter('exclude', names[0])}, or name them in "
            t"{Parameter('features', ...)} to keep them."
        )


def warn_about_regression_intervals(state: ReliabilityState, parameters: FitParameters) -> None:
    if state.target.classes is not None:
        return
    if parameters.ci != DEFAULT_CI:
        alpha = round(1 - float(parameters.ci) / 100, 10)
        emit_warning(
            t"{Parameter('ci')} has no effect on a regression. For {parameters.ci}% intervals, "
            t"pass {Parameter('conformal_alpha', alpha)}."
        )
    if state.calibration_strategy is None and parameters.conformal_alpha is not None:
        emit_warning(
            t"The intervals will be NaN, because a fitted model may have been trained on any row "
            t"of X. Pass other rows as {Parameter('calibration', ...)}, or an unfitted model, or "
            t"{Parameter('conformal_alpha', None)}."
        )
