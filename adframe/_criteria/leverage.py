"""Leverage: the influence of a row on a linear model of the features."""

import math
from string.templatelib import Template
from typing import Literal

import numpy as np

from adframe._arrays import Array, NamedArrays
from adframe._criteria.base import Criterion, validate_required_features
from adframe._criteria.block import Block
from adframe._criteria.pca import PCA
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.whitening import (
    compute_form_contributions,
    compute_leave_one_out_form,
    compute_quadratic_form,
    fit_whitening,
)
from adframe._messages import Parameter
from adframe.errors import InputError


def validate_more_rows_than_columns(name: str, reference: Reference, hint: str | Template) -> None:
    validate_required_features(name, reference)
    if len(reference) <= reference.required_count:
        raise InputError(
            t"{name.capitalize()} requires more rows than numeric features, got "
            t"{len(reference)} rows and {reference.required_count} features. {hint} "
            t"For wide data such as spectra, use {Parameter('extra_criteria', [PCA()])}. "
            t"For fingerprints, use {Parameter('metric', 'tanimoto')}."
        )


def compute_textbook_threshold(arrays: NamedArrays) -> float:
    """Return 3(p + 1)/n for the fitted `arrays` of leverage."""
    is_included = arrays["scaling"][1] > 0  # false for nullable and most constant features
    is_included[arrays["constant_columns"]] = True
    return 3 * (int(is_included.sum()) + 1) / int(arrays["n_rows"])


class Leverage(Criterion):
    name = "leverage"
    detects_invalid_rows = True

    def __init__(self, limit: float | Literal["adaptive"] | None, intercept: bool) -> None:
        """A `limit` of None is 3(p + 1)/n."""
        self.limit, self.intercept = limit, intercept

    def fit(self, reference: Reference) -> NamedArrays:
        validate_more_rows_than_columns(
            self.name, reference, t"Pass {Parameter('leverage_threshold', None)} to disable it."
        )
        # With a column of ones, the hat value is 1/n plus the quadratic form around the mean.
        center = reference.moments.mean if self.intercept else reference.centre
        return fit_whitening(reference, center)

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        values = compute_quadratic_form(arrays, block)
        return values + 1 / arrays["n_rows"] if self.intercept else values

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        recenter = self.intercept or reference.scaling == "standard"
        form = compute_leave_one_out_form(arrays, reference, recenter=recenter)
        return np.asarray(form.values + self.intercept / form.row_counts)

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        row_count, textbook_threshold = int(arrays["n_rows"]), compute_textbook_threshold(arrays)
        if self.limit != "adaptive":
            return textbook_threshold if self.limit is None else float(self.limit)
        # A segment of more training rows than this is supported, however high its leverage.
        max_rejected = min(math.ceil(row_count / 10), max(100, row_count / 1000))
        rank = math.ceil(max_rejected * len(left_out) / row_count)
        return max(textbook_threshold, float(np.partition(left_out, -rank)[-rank]))

    def contributions(self, arrays: NamedArrays, block: Block) -> Array:
        return compute_form_contributions(arrays, block)
