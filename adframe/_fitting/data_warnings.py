"""Warn about properties of the reference that the user may not intend."""

import numpy as np

from adframe._fitting.column_statistics import ColumnStatistics
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._state.domain_state import DomainState
from adframe.errors import emit_warning

_MIN_ID_ROWS = 20


def emit_data_warnings(state: DomainState, statistics: ColumnStatistics) -> None:
    names, moments = state.schema.feature_names, state.moments
    if statistics.dropped_count:
        columns = [names[index] for index in np.flatnonzero(statistics.invalid_counts)]
        emit_warning(
            f"Dropped {statistics.dropped_count} of {statistics.row_count} reference rows that "
            f"have a null, NaN or infinite value{f', in {format_names(columns)}' * bool(columns)}."
        )
    # Constant features are expected in fingerprints and embeddings. A nullable one is an indicator.
    is_constant = moments.is_constant & ~state.schema.is_nullable[: state.schema.numeric_count]
    if is_constant.any() and state.index.space.metric in ("euclidean", "manhattan"):
        effect = "fails leverage" if "leverage" in state.thresholds else "is measured in raw units"
        emit_warning(
            f"These features are constant in the reference: "
            f"{format_names([names[index] for index in np.flatnonzero(is_constant)])}. "
            f"A change in one {effect}. Exclude them if that is unintended."
        )
    if statistics.increasing_columns and moments.n_rows >= _MIN_ID_ROWS:
        emit_warning(
            t"These features look like an id, because they are unique, increasing integers: "
            t"{format_names(statistics.increasing_columns)}. New rows will be outside. Pass "
            t"{Parameter('id', ...)} or {Parameter('exclude', ...)}, or name them in "
            t"{Parameter('features', ...)} to keep them."
        )
    if outliers := _describe_outliers(state):
        emit_warning(
            f"The reference has extreme outliers: {format_names(outliers, 5, str)}. They inflate "
            f"the scale of their features, which hides smaller deviations. Replace sentinels "
            f"with nulls, and take logarithms of heavy tails."
        )


def _describe_outliers(state: DomainState) -> list[str]:
    extremes = state.moments.low, state.moments.high
    return [
        f"{values[column]:g} in {state.schema.feature_names[column]!r}"
        for column in state.outlier_columns
        for values, bounds in zip(extremes, state.inlier_bounds, strict=True)
        if values[column] != bounds[column]
    ]
