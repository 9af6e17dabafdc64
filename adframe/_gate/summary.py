"""The statistics and gate result of a batch."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._gate.check_outcome import build_check_frame, rank_failures
from adframe._gate.decision import GateDecision
from adframe._gate.rendering import build_summary_text, render_notebook_html
from adframe._scoring.records import convert_to_json_value


class PlotSample(NamedTuple):
    """Evenly spaced rows, for plots."""

    scores: pl.DataFrame  # the output columns; leave-one-out values for training rows
    features: Array  # the numeric features in standard units, float32
    # Per row, the feature that is constant in the reference and sets the score, or null.
    constant_features: pl.Series | None = None


class ColumnSample(NamedTuple):
    """The unscaled values or levels of one column, with nulls, in the rows of the plot samples."""

    reference: pl.Series
    batch: pl.Series


class ConstantFeatureRows(NamedTuple):
    """The rows that differ in a feature which is constant in the reference.

    The variance floor gives them scores in the millions, which would displace all other rows.
    """

    counts: dict[str, int]  # per feature, over the whole batch, in descending order
    examples: tuple[pl.DataFrame, pl.DataFrame]  # as `failure_cases` and `comparisons`
    other_rows: tuple[pl.DataFrame, pl.DataFrame]  # the worst others in the samples, likewise


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Counts over a whole batch, its failure cases, and the gate result.

    Attributes:
        n_rows: Rows in the batch.
        n_outside: Rows that are not inside, whatever the reason.
        by_status: Rows for each of ``inside``, ``borderline``, ``outside`` and ``unknown``.
        by_reason: Rows that fail each criterion, and ``missing``. A row can fail several.
        features: For the top features, the rows in which each has the largest contribution.
        expected_outside: The fraction of training rows whose leave-one-out score is outside.
        p_value: The probability of at least `n_outside` in an in-distribution batch.
        thresholds: The domain's, by criterion.
        max_outside: The tolerance that was applied.
        checks: A row for each check that ran: ``check``, ``column``, the level, number or second
            column in ``value``, ``observed``, the limits ``lower`` and ``upper``, and ``passed``.
        domain_digest: A hash that identifies the fitted domain.
        failure_cases: Up to 20 of the worst rows: ``row``, the id, ``ad_status``, ``ad_reason``,
            ``ood_score``, the most deviant ``features``, and the nearest training row.
        comparisons: Those features as :meth:`~adframe.ApplicabilityDomain.explain` lists them,
            beside the nearest training row's values. ``share`` is their contribution.
        batch_sample: Up to 4,000 valid rows of the batch, for plots.
        reference_sample: The same of the reference.
        worst_sample: The same of the rows in ``failure_cases``.
    """

    n_rows: int
    n_outside: int
    by_status: dict[str, int]
    by_reason: dict[str, int]
    features: dict[str, int]
    expected_outside: float
    p_value: float
    thresholds: dict[str, float]
    max_outside: int | float | str | None
    checks: pl.DataFrame
    domain_digest: str
    failure_cases: pl.DataFrame
    comparisons: pl.DataFrame
    batch_sample: PlotSample
    reference_sample: PlotSample
    worst_sample: PlotSample
    _reason_counts: dict[str, int]  # of every criterion, including zeros
    _feature_counts: dict[str, int]  # of every feature, including zeros
    _decision: GateDecision
    _column_samples: dict[str, ColumnSample]  # of the columns in the first failed checks
    _constant_rows: ConstantFeatureRows | None

    @property
    def passed(self) -> bool:
        """Whether the batch passes the gate."""
        return not self._decision.reasons

    @property
    def failure(self) -> str | None:
        """Why the batch fails the gate, in a few lines; None if it passes."""
        return None if self.passed else build_summary_text(self).failure.render(str)

    def to_dict(self) -> dict[str, Any]:
        """Return a record of valid JSON values, whose keys and types do not depend on the batch.

        ``by_reason`` and ``features`` have every criterion and feature, including zero counts.
        ``failed_checks`` has the failed rows of `checks`, the likeliest cause first.
        ``max_outside`` is text or None. An infinite number becomes the largest finite float.
        """
        failures = rank_failures(self._decision.outcomes)
        record = {
            "passed": self.passed,
            "domain_digest": self.domain_digest,
            "n_rows": self.n_rows,
            "n_outside": self.n_outside,
            "by_status": self.by_status,
            "by_reason": self._reason_counts,
            "features": self.features | self._feature_counts,
            "expected_outside": self.expected_outside,
            "p_value": self.p_value,
            "thresholds": self.thresholds,
            "max_outside": None if self.max_outside is None else str(self.max_outside),
            "failure": self.failure,
            "failed_checks": build_check_frame(failures).drop("passed").to_dicts(),
            "failure_cases": self.failure_cases.to_dicts(),
        }
        return {key: convert_to_json_value(value) for key, value in record.items()}

    def details(self) -> list[str]:
        """Return a line each on the reasons, the features and the three worst rows."""
        return build_summary_text(self).format_details()

    def __str__(self) -> str:
        return build_summary_text(self).full_text.render(str)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return render_notebook_html(self)


def build_plot_sample(scores: pl.DataFrame, block: Block, mean: Array, scales: Array) -> PlotSample:
    with np.errstate(over="ignore"):
        features = np.clip((block.numbers - mean) / scales, -1e30, 1e30).astype(np.float32)
    return PlotSample(scores, block.replace_nulls(features, 0))
