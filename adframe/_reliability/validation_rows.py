"""Tabulate a model's labeled rows with their leverage, for the Williams plot and the report."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adframe._criteria.leverage import compute_textbook_threshold
from adframe._features import Chunk
from adframe._messages import Parameter
from adframe._reliability.data.dataset import read_rows
from adframe._reliability.domain_columns import ORIGIN_FIELDS
from adframe._reliability.model_state import ReliabilityState
from adframe._reliability.training_rows import is_domain_reference
from adframe._reliability.uncertainty.postprocessors import (
    ClassificationPostprocessor,
    LabeledPredictions,
)
from adframe._tables import open_table
from adframe.errors import InputError


class ValidationRows(NamedTuple):
    """Rows with predictions, which are out-of-sample unless `is_training_set`.

    `frame` has the columns ``row``, ``id``, ``observed``, ``predicted``, ``ood_score``,
    ``leverage``, and ``constant_feature``: the name of the one that sets the leverage, if any.
    """

    frame: pl.DataFrame
    leverage_threshold: float | None  # h*; None if the leverages are undefined
    eval_arguments: tuple[Chunk, pl.Series] | tuple[()]  # select the same rows in `eval`
    is_training_set: bool = False  # whether the given data are the rows of the fit


def collect_validation_rows(
    state: ReliabilityState, data: Any, labels: Any, n_jobs: int | None
) -> ValidationRows:
    """Read `data` once or, if it is None, use the rows that the fit held out."""
    if (data is None) != (labels is None):
        raise InputError(t"Pass both {Parameter('data')} and {Parameter('labels')}, or neither.")
    if data is None:
        if state.held_out is None:
            raise InputError(
                t"This fit held out no rows. Pass {Parameter('data')} and {Parameter('labels')} "
                t"of rows that the model was not trained on."
            )
        return _build_rows(state, state.held_out.rows, None, ())
    table, schema = open_table(data), state.domain.schema
    id_columns = [name for name in table.column_names if name == schema.id_column]
    rows = read_rows(table, [*state.features.resolve_columns(table), *id_columns], labels)
    predictions = state.score_labeled_rows(rows, n_jobs)
    result = _build_rows(state, predictions, schema.get_ids(rows.chunk), (rows.chunk, rows.labels))
    return result._replace(is_training_set=is_domain_reference(state.domain, rows.chunk))


def _build_rows(
    state: ReliabilityState, rows: LabeledPredictions, ids: pl.Series | None, eval_arguments: Any
) -> ValidationRows:
    origins, domain, postprocessor = rows.origins, state.domain, state.postprocessor
    if origins is None:
        origins = np.full((len(rows.y_true), len(ORIGIN_FIELDS)), np.nan)
    frame = pl.DataFrame(origins, list(ORIGIN_FIELDS), orient="row").fill_nan(None)
    if ids is None and domain.id_dtype is not None and not frame["train_row"].has_nulls():
        ids = domain.index.get_ids(frame["train_row"].cast(pl.Int64).to_numpy())
    observed, predicted = pl.Series(rows.y_true), pl.Series(rows.prediction.mean[:, 0])
    if isinstance(postprocessor, ClassificationPostprocessor):
        indices = postprocessor.predict_classes(postprocessor.get_scores(rows.prediction))
        observed, predicted = postprocessor.classes[rows.y_true], postprocessor.classes[indices]
    feature_indices = frame["constant_feature"].cast(pl.Int64)
    frame = frame.drop("train_row").with_columns(
        pl.col("row").cast(pl.Int64),
        id=ids,
        observed=observed,
        predicted=predicted,
        ood_score=pl.Series(rows.ood_scores, nan_to_null=True),
        constant_feature=pl.Series(domain.schema.feature_names).gather(feature_indices),
    )
    has_leverage = not frame["leverage"].has_nulls()
    threshold = compute_textbook_threshold(state.diagnostics) if has_leverage else None
    return ValidationRows(frame, threshold, eval_arguments)
