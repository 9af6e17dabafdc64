"""Compute calibration, coverage and accuracy metrics on labeled rows."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._reliability.uncertainty.conformal import compute_prediction_sets
from adframe._reliability.uncertainty.postprocessors import (
    ClassificationPostprocessor,
    LabeledPredictions,
    Postprocessor,
    RegressionPostprocessor,
)

_STATUSES = pl.Enum(["inside", "borderline", "outside", "unknown"])
_RISK_POINT_COUNT = 20


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of :meth:`ReliabilityModel.eval`: Polars frames with one observation a row.

    Attributes:
        metrics: The ``value`` of each ``metric``, which ``result["brier"]`` looks up: ``n_rows``,
            ``accuracy``, ``brier``, ``ece``, ``coverage``, ``set_size``, ``share_inside`` and
            ``share_reliable``. Regression has ``mae``, ``rmse``, ``r2`` and ``width`` instead of
            the classification metrics.
        bins: Calibration: ``bin_low``, ``bin_high``, ``n_rows``, ``predicted``, ``observed``.
            With over two classes, these and ``ece`` are of the predicted class. Empty for
            regression.
        coverage: ``class``, ``n_rows``, ``coverage``, ``nominal`` and ``set_size``. Regression
            has one row, with no class and the intervals' ``width``.
        by_status: ``n_rows``, ``accuracy`` (or ``mae`` and ``rmse``) and ``coverage`` by
            ``ad_status``.
        by_reliable: The same by ``reliable``. Empty for regression.
        by_distance: The same by quantile bin of ``ood_score``, from ``ood_low`` to ``ood_high``,
            with the ``width`` or ``set_size``.
        risk_coverage: The ``risk`` (mean absolute error, or error rate) of the ``n_rows`` most
            certain rows, which are a ``fraction`` of all, in steps of 5%. They have an
            ``expected_error`` of at most ``threshold``, or a ``margin`` of at least that.
    """

    metrics: pl.DataFrame
    bins: pl.DataFrame
    coverage: pl.DataFrame
    by_status: pl.DataFrame
    by_reliable: pl.DataFrame
    by_distance: pl.DataFrame
    risk_coverage: pl.DataFrame

    def __getitem__(self, metric: str) -> float | None:
        values: dict[str, float | None] = dict(self.metrics.iter_rows())
        return values[metric]

    def __repr__(self) -> str:
        tables = ((field.name, getattr(self, field.name)) for field in fields(self))
        with pl.Config(tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True, tbl_rows=20):
            return "\n".join(f"{name}\n{table}" for name, table in tables if len(table))


def compute_outcomes(
    postprocessor: Postprocessor, rows: LabeledPredictions, status: pl.Series
) -> pl.DataFrame:
    """Return the per-row values that `build_evaluation` aggregates."""
    in_domain = (status == "inside").to_numpy()
    columns = postprocessor.build_columns(rows.prediction, rows.distances, in_domain)
    if isinstance(postprocessor, RegressionPostprocessor):
        frame = _compute_regression_outcomes(postprocessor, rows, columns)
    else:
        frame = _compute_class_outcomes(postprocessor, rows).with_columns(
            reliable=columns["reliable"], threshold=columns["margin"]
        )
        frame = frame.with_columns(uncertainty=-pl.col("threshold"), loss=~pl.col("correct"))
    ood_scores = pl.Series(rows.ood_scores, nan_to_null=True)
    return frame.with_columns(ad_status=status.cast(_STATUSES), ood_score=ood_scores)


def cross_fit_outcomes(
    postprocessor: Postprocessor, rows: LabeledPredictions, status: pl.Series, folds: Array
) -> pl.DataFrame:
    """Score each fold with a calibrator and thresholds fitted on the other folds."""
    outcomes = []
    for mask in (folds == index for index in np.unique(folds)):
        calibrated = postprocessor.calibrate_outputs(rows.take_rows(~mask))
        if isinstance(calibrated, RegressionPostprocessor):
            # One scale for all folds, so that `threshold` is the `expected_error` of `predict`.
            scale = getattr(postprocessor, "error_scale", None)
            calibrated = replace(calibrated, error_scale=scale)
        outcomes.append(compute_outcomes(calibrated, rows.take_rows(mask), status.filter(mask)))
    return pl.concat(outcomes)


def _compute_regression_outcomes(
    postprocessor: RegressionPostprocessor, rows: LabeledPredictions, columns: dict[str, Any]
) -> pl.DataFrame:
    low, high = (pl.Series(columns[f"conformal_{end}"]).fill_nan(None) for end in ("low", "high"))
    y_true = pl.Series(rows.y_true)
    frame = pl.DataFrame(
        {
            "loss": rows.absolute_errors,
            "covered": (low <= y_true) & (high >= y_true),
            "width": high - low,
            "uncertainty": postprocessor.predict_errors(rows.prediction, rows.distances),
        }
    )
    if not postprocessor.has_expected_error:
        return frame.with_columns(threshold=pl.lit(None, pl.Float64))
    thresholds = pl.Series(columns["expected_error"], nan_to_null=True)
    return frame.with_columns(threshold=thresholds, y_true=y_true)


def _compute_class_outcomes(
    postprocessor: ClassificationPostprocessor, rows: LabeledPredictions
) -> pl.DataFrame:
    scores, y_true = postprocessor.get_scores(rows.prediction), rows.y_true
    row_indices, predicted = np.arange(len(y_true)), postprocessor.predict_classes(scores)
    probabilities = postprocessor.calibrate_scores(scores)
    # Two classes are binned by the positive one's probability, more by the predicted one's.
    reported = np.ones_like(predicted) if postprocessor.is_binary else predicted
    squared = (probabilities - (y_true[:, None] == np.arange(scores.shape[1]))) ** 2
    columns = {
        "class": postprocessor.classes.gather(y_true),
        "correct": predicted == y_true,
        "predicted": probabilities[row_indices, reported],
        "observed": y_true == reported,
        "brier": squared[:, 1] if postprocessor.is_binary else squared.sum(axis=1),
    }
    frame = pl.DataFrame(columns)
    if postprocessor.thresholds is None:
        return frame.with_columns(covered=pl.lit(None, pl.Boolean), set_size=pl.lit(None, pl.Int64))
    sets = compute_prediction_sets(scores, postprocessor.thresholds)
    return frame.with_columns(covered=sets[row_indices, y_true], set_size=sets.sum(axis=1))


def build_evaluation(frame: pl.DataFrame, alpha: float | None, bin_count: int) -> Evaluation:
    count = pl.len().cast(pl.Int64).alias("n_rows")
    coverage = pl.col("covered").mean().alias("coverage")
    nominal = pl.lit(None if alpha is None else 1 - alpha, pl.Float64).alias("nominal")
    inside = (pl.col("ad_status") == "inside").mean().alias("share_inside")

    def aggregate_by(key: str, *aggregations: pl.Expr) -> pl.DataFrame:
        return frame.group_by(key).agg(count, *aggregations).sort(key)

    if "width" in frame.columns:
        error, size = pl.col("loss"), pl.col("width").mean()
        quality = [error.mean().alias("mae"), error.pow(2).mean().sqrt().alias("rmse")]
        metrics = frame.select(count, *quality, coverage, size, inside)
        if "y_true" in frame.columns:  # a version 1 model reports the metrics that it always did
            metrics = metrics.with_columns(r2=_compute_r2(frame))
        bins = by_reliable = pl.DataFrame()
        by_class = frame.select(count, coverage, nominal, size)
    else:
        quality, size = [pl.col("correct").mean().alias("accuracy")], pl.col("set_size").mean()
        bins = _compute_calibration_bins(frame, bin_count)
        weighted_errors = (bins["predicted"] - bins["observed"]).abs() * bins["n_rows"]
        ece = pl.lit(weighted_errors.sum() / len(frame)).alias("ece")
        reliable = pl.col("reliable").mean().alias("share_reliable")
        brier = pl.col("brier").mean()
        metrics = frame.select(count, *quality, brier, ece, coverage, size, inside, reliable)
        by_reliable = aggregate_by("reliable", *quality, coverage).reverse()
        by_class = aggregate_by("class", coverage, nominal, size)
    return Evaluation(
        metrics=metrics.cast(pl.Float64).unpivot(variable_name="metric"),
        bins=bins,
        coverage=by_class,
        by_status=aggregate_by("ad_status", *quality, coverage).cast({"ad_status": pl.String}),
        by_reliable=by_reliable,
        by_distance=_aggregate_by_distance(frame, bin_count, [count, *quality, coverage, size]),
        risk_coverage=_compute_risk_coverage(frame),
    )


def _compute_r2(frame: pl.DataFrame) -> float | None:
    """Return None for constant labels, where R² is undefined."""
    y_true, errors = frame["y_true"].to_numpy(), frame["loss"].to_numpy()
    return float(1 - np.mean(errors**2) / y_true.var()) if np.ptp(y_true) else None


def _aggregate_by_distance(
    frame: pl.DataFrame, bin_count: int, aggregations: list[pl.Expr]
) -> pl.DataFrame:
    """Bins have about equal row counts. Equal scores are in one bin."""
    score = pl.col("ood_score")
    bins = (score.rank("min").cast(pl.Int64) - 1) * bin_count // pl.len().cast(pl.Int64)
    bounds = score.min().alias("ood_low"), score.max().alias("ood_high")
    binned = frame.drop_nulls("ood_score").with_columns(bin=bins)
    return binned.group_by("bin").agg(*bounds, *aggregations).sort("bin").drop("bin")


def _compute_risk_coverage(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a point for every 5% of the rows. A point includes all rows that tie with its last."""
    ranked = frame.sort("uncertainty", maintain_order=True)
    uncertainties, losses = ranked["uncertainty"].to_numpy(), ranked["loss"].to_numpy()
    min_counts = -(-np.arange(1, _RISK_POINT_COUNT + 1) * len(frame) // _RISK_POINT_COUNT)
    counts = np.unique(np.searchsorted(uncertainties, uncertainties[min_counts - 1], "right"))
    return pl.DataFrame(
        {
            "fraction": counts / len(frame),
            "n_rows": counts,
            "threshold": ranked["threshold"].gather(counts - 1),
            "risk": losses.cumsum()[counts - 1] / counts,
        }
    )


def _compute_calibration_bins(frame: pl.DataFrame, bin_count: int) -> pl.DataFrame:
    """Equal-width bins that include their upper edge. An empty bin has null rates."""
    edges = np.arange(bin_count + 1) / bin_count
    bins = np.searchsorted(edges[1:-1], frame["predicted"].to_numpy())
    counts = np.bincount(bins, minlength=bin_count)
    rates = {
        name: np.bincount(bins, frame[name].to_numpy(), bin_count)
        / np.where(counts, counts, np.nan)
        for name in ("predicted", "observed")
    }
    table = {"bin_low": edges[:-1], "bin_high": edges[1:], "n_rows": counts}
    return pl.DataFrame(table | rates, nan_to_null=True)
