"""Aggregate a model's errors by quantile bin of ``ood_score``, and fit a monotone curve."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import polars as pl
lazy from scipy.optimize import isotonic_regression

from adframe._criteria.statistics.scatter_matrix import MAX_SCORE
from adframe._messages import Parameter
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._scoring.error_pairs import collect_scores_and_errors
from adframe._state.domain_state import DomainState
from adframe._validation import validate_count, validate_range
from adframe.errors import InputError

_MIN_BIN_ROWS, _MAX_KNOTS = 5, 32


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ErrorProfile:
    """A model's absolute error by quantile bin of ``ood_score``.

    Attributes:
        bands: A row per bin, with approximately equal row counts: ``band`` (from 1),
            ``ood_low``, ``ood_high``, ``n_rows``, ``share_inside``, ``mean_error``,
            ``median_error`` and ``rmse``.
        correlation: Spearman's rank correlation of score and error; NaN if either is constant.
        n_rows: The number of rows in the bins.
        n_left_out: The number of rows that have no score or no finite error.
        curve: The knots of :meth:`predict_error`, ``ood_score`` and ``error``: an isotonic
            regression of the mean absolute error, which does not depend on `bands`.
    """

    bands: pl.DataFrame
    correlation: float
    n_rows: int
    n_left_out: int
    curve: pl.DataFrame
    _max_score: float

    def _get_knots(self) -> tuple[list[float], list[float]]:
        if self.curve.is_empty():
            raise InputError("The profile has no row with both a finite score and a finite error.")
        return self.curve["ood_score"].to_list(), self.curve["error"].to_list()

    def predict_error(self, scores: Any) -> Any:
        """Estimate the mean absolute error of predictions from their ``ood_score``.

        The estimate never decreases with the score. It is constant beyond the last knot of
        ``curve``, so it understates the error of rows far beyond those of the profile.

        Args:
            scores: A number, an array, a Series, a Polars expression or an xarray DataArray.

        Returns:
            The errors, in the type of `scores`; a list gives an array. Null and NaN propagate.

        Raises:
            InputError: If `scores` is not numeric, or the profile has no rows.

        Examples:
            >>> import numpy as np, adframe as adf
            >>> rows = np.arange(40.0)[:, None] ** 2
            >>> domain = adf.ApplicabilityDomain(leverage_threshold=None).fit(rows)
            >>> profile = domain.error_profile(domain.reference(), np.arange(40.0))
            >>> profile.predict_error([0.2, 0.8]).round(1).tolist()
            [7.8, 29.7]
        """
        knot_scores, knot_errors = self._get_knots()
        try:
            is_container = hasattr(scores, "clip") and not isinstance(scores, np.generic)
            values = (scores if is_container else np.asarray(scores, np.float64)) * np.float64(1)
        except TypeError, ValueError, pl.exceptions.PolarsError:
            raise InputError(t"{Parameter('scores')} must be numeric.") from None
        # Every supported type has `clip` and arithmetic, which keep a lazy input lazy.
        errors = values.clip(0, 1) * 0 + knot_errors[0]
        for index, (low, high) in enumerate(itertools.pairwise(knot_scores)):
            slope = (knot_errors[index + 1] - knot_errors[index]) / (high - low)
            errors = errors + (values.clip(low, high) - low) * slope
        return float(errors) if isinstance(errors, np.generic) else errors

    def find_threshold(self, max_error: float) -> float:
        """Find the largest ``ood_score`` whose :meth:`predict_error` is at most `max_error`.

        Args:
            max_error: The acceptable mean absolute error.

        Returns:
            The score, which is at most the largest finite score of the profile's rows.

        Raises:
            InputError: If `max_error` is below the estimated error of the lowest scores.

        Examples:
            >>> import numpy as np, adframe as adf
            >>> rows = np.arange(40.0)[:, None] ** 2
            >>> domain = adf.ApplicabilityDomain(leverage_threshold=None).fit(rows)
            >>> profile = domain.error_profile(domain.reference(), np.arange(40.0))
            >>> round(profile.find_threshold(max_error=29.7), 2)
            0.8
        """
        max_error = validate_range("max_error", max_error, 0)
        knot_scores, knot_errors = self._get_knots()
        if max_error < knot_errors[0]:
            raise InputError(
                t"No threshold meets {Parameter('max_error', max_error)}: the estimated error of "
                t"the lowest scores is {knot_errors[0]:.6g}."
            )
        if self.predict_error(self._max_score) <= max_error:
            return self._max_score
        # Bisection, because the algebraic inverse can exceed `max_error` by a rounding error.
        low, high = knot_scores[0], knot_scores[-1]
        while low < (middle := (low + high) / 2) < high:
            low, high = (middle, high) if self.predict_error(middle) <= max_error else (low, middle)
        return low

    def __repr__(self) -> str:
        return (
            f"Rank correlation of ood_score and error: {self.correlation:.2f}, over "
            f"{self.n_rows:,} rows ({self.n_left_out:,} left out).\n{self.bands}"
        )


def _fit_curve(rows: pl.DataFrame) -> pl.DataFrame:
    """Fit an isotonic regression to quantile bins, with a knot for each constant block."""
    rows = rows.filter(pl.col("score") <= MAX_SCORE)
    bin_count = min(round(2 * len(rows) ** (1 / 3)), len(rows) // _MIN_BIN_ROWS, _MAX_KNOTS)
    bins = rows.group_by(_assign_bins(max(bin_count, 1), len(rows)))
    # The median is robust to the scores that the variance floor sets.
    knots = bins.agg(pl.median("score"), pl.mean("error"), count=pl.len()).sort("band")
    scores, errors, counts = knots.select("score", "error", "count").to_numpy().T
    if len(knots):
        fit = isotonic_regression(errors, weights=counts)
        starts = fit.blocks[:-1]
        scores, errors = np.add.reduceat(scores * counts, starts) / fit.weights, fit.x[starts]
    return pl.DataFrame({"ood_score": scores, "error": errors})


def _assign_bins(bin_count: int, row_count: int) -> pl.Expr:
    # Equal scores have the same rank, and therefore the same bin.
    ranks = pl.col("score").rank("min").cast(pl.Int64) - 1
    return (ranks * bin_count // max(row_count, 1)).rank("dense").cast(pl.Int64).alias("band")


def build_error_profile(
    state: DomainState, data: Any, errors: Any, bin_count: int, n_jobs: int | None
) -> ErrorProfile:
    validate_polars_threads()
    bin_count = validate_count("bands", bin_count)
    scores, errors = collect_scores_and_errors(state, data, errors, n_jobs)
    is_valid = ~np.isnan(scores) & np.isfinite(errors)
    rows = pl.DataFrame({"score": scores[is_valid], "error": np.abs(errors[is_valid])})
    score, error = pl.col("score"), pl.col("error")
    table = rows.group_by(_assign_bins(bin_count, len(rows))).agg(
        ood_low=score.min(),
        ood_high=score.max(),
        n_rows=pl.len().cast(pl.Int64),
        share_inside=(score <= 1).mean(),
        mean_error=error.mean(),
        median_error=error.median(),
        rmse=(error**2).mean().sqrt(),
    )
    correlation = rows.select(pl.corr(score.rank(), error.rank()).fill_null(np.nan)).item()
    max_score = float(scores.max(initial=0, where=is_valid & (scores <= MAX_SCORE)))
    counts = len(rows), len(scores) - len(rows)
    return ErrorProfile(table.sort("band"), correlation, *counts, _fit_curve(rows), max_score)
