"""Validate labels of any type, and encode them as class indices or floats."""

from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from adframe._arrays import Array
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe.errors import InputError

# Integer labels with more distinct values than this imply regression.
_MAX_INTEGER_CLASSES = 20
_MAX_CLASSES = 2_000
_LABELS = Parameter("labels")


@dataclass(frozen=True)
class Target:
    """The prediction target. `classes` is None for regression; (negative, positive) if binary."""

    classes: pl.Series | None

    @property
    def task(self) -> str:
        if self.classes is None:
            return "regression"
        return "binary" if len(self.classes) == 2 else "multiclass"

    def encode_labels(self, labels: pl.Series) -> Array:
        """Return class indices, or float64 values for regression."""
        if self.classes is None:
            if not labels.dtype.is_numeric():
                raise InputError(t"Regression requires numeric {_LABELS}, got {labels.dtype}.")
            return labels.cast(pl.Float64).to_numpy()
        unique_labels = labels.unique().sort()
        return self.get_class_indices(unique_labels.to_list(), t"{_LABELS}")[
            unique_labels.search_sorted(labels)
        ]

    def get_strata(self, y_true: Array) -> Array:
        return np.zeros(len(y_true), np.intp) if self.classes is None else y_true

    def get_class_indices(self, labels: list[Any], source: Template) -> Array:
        """Return the index in `classes` of each label. `source` describes `labels` in errors."""
        assert self.classes is not None
        indices = {label: index for index, label in enumerate(self.classes)}
        if unknown_labels := [label for label in labels if label not in indices]:
            raise InputError(
                t"{source} include {format_names(unknown_labels)}. Expected the classes of the "
                t"training labels: {format_names(list(indices))}."
            )
        return np.array([indices[label] for label in labels], dtype=np.intp)

    def get_training_classes(self) -> Array:
        """Return the labels for training: the original ones if possible, for ``class_weight``."""
        assert self.classes is not None
        dtype = self.classes.dtype
        if dtype == pl.String:
            return np.array(self.classes.to_list())
        if (
            dtype == pl.Boolean
            or dtype.is_integer()
            or (dtype.is_float() and _has_integer_values(self.classes))
        ):
            return self.classes.to_numpy()
        return np.arange(len(self.classes))


def read_labels(labels: Any, row_count: int, name: str = "labels") -> pl.Series:
    """Convert the array-like parameter `name` to a Series with one valid value per row."""
    series = _convert_to_series(labels, name)
    if len(series) != row_count:
        raise InputError(
            t"Got {len(series):,} {Parameter(name)} for {row_count:,} rows. Pass one per row."
        )
    if series.dtype.is_nested() or series.dtype == pl.Object:
        raise InputError(t"{Parameter(name)} must be scalars of one type, got {series.dtype}.")
    is_valid = series.is_finite() if series.dtype.is_float() else series.is_not_null()
    if (is_invalid := ~is_valid.fill_null(False)).any():
        raise InputError(
            t"{is_invalid.sum():,} of the {Parameter(name)} are null, NaN or infinite, the "
            t"first in row {is_invalid.arg_max()}. Drop those rows first."
        )
    return series.cast(pl.String) if series.dtype in (pl.Categorical, pl.Enum) else series


def _convert_to_series(labels: Any, name: str) -> pl.Series:
    if isinstance(labels, pl.Series):
        return labels
    if hasattr(labels, "compute"):
        labels = labels.compute()
    if not isinstance(labels, list | tuple):
        labels = np.asarray(labels)
    shape = np.shape(labels)
    if len(shape) == 2 and shape[1] == 1:
        labels = np.asarray(labels)[:, 0]
    elif len(shape) != 1:
        raise InputError(
            t"{Parameter(name)} must be a column name or one value per row, got shape {shape}."
        )
    try:
        return pl.Series(pl.from_pandas(pd.Series(labels).infer_objects()))
    except (TypeError, ValueError) as error:
        raise InputError(t"{Parameter(name)} must all be of one type: {error}") from error


def is_continuous(labels: pl.Series) -> bool:
    if not labels.dtype.is_numeric() or labels.n_unique() <= 2:
        return False
    return labels.n_unique() > _MAX_INTEGER_CLASSES or not _has_integer_values(labels)


def build_class_target(labels: pl.Series, label_pos: Any) -> Target:
    classes = labels.unique().sort().rename("class")
    names, parameter = classes.to_list(), Parameter("label_pos", label_pos)
    if len(names) < 2:
        raise InputError(t"{_LABELS} have one class, {names[0]!r}. Expected at least two.")
    if len(names) > _MAX_CLASSES:
        raise InputError(
            t"{_LABELS} have {len(names):,} classes, and the limit is {_MAX_CLASSES:,}. Check "
            t"that they are not ids, or numbers that were read as text."
        )
    if label_pos is None:
        if len(names) == 2 and names != [0, 1]:
            raise InputError(
                t"The positive class is ambiguous. Pass {Parameter('label_pos', names[0])} or "
                t"{Parameter('label_pos', names[1])}."
            )
    elif len(names) > 2:
        raise InputError(
            t"{parameter} requires two classes, got {len(names)}. Omit it, or pass "
            t"labels == {label_pos!r} for one-vs-rest classification."
        )
    elif label_pos not in names:
        raise InputError(t"{parameter} is not among the classes {format_names(names)}.")
    return Target(classes.reverse() if label_pos == names[0] else classes)


def _has_integer_values(values: pl.Series) -> bool:
    return bool((values.cast(pl.Float64) % 1 == 0).all())
