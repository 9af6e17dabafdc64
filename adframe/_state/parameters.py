"""Validate a domain's parameters, and construct its criteria."""

import copy
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from adframe._criteria.base import Criterion
from adframe._criteria.knn import THRESHOLD_RULES, NearestNeighbors
from adframe._criteria.leverage import Leverage
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._search import METRICS
from adframe._validation import validate_choice, validate_count, validate_range
from adframe.errors import InputError

MAX_CRITERIA = 14
_RESERVED_NAMES = (
    "status",
    "reason",
    "pvalue",
    "nearest_train",
    "nearest_id",
    "missing",
    "unseen_category",
)


@dataclasses.dataclass(frozen=True)
class DomainParameters:
    """A validated snapshot of the estimator's parameters."""

    leverage_threshold: Any
    knn_k: int
    knn_threshold: Any
    knn_percentile: float
    knn_z: float
    scale: str | None
    weights: Mapping[str, float] | None
    metric: str
    leverage_intercept: bool
    extra_criteria: Sequence[Criterion]
    coverage: float | None
    borderline: float
    calibration_rows: int | None
    random_state: int | None
    n_jobs: int | None

    def __post_init__(self) -> None:
        rules = {"leverage_threshold": ("adaptive", "auto"), "knn_threshold": THRESHOLD_RULES}
        for name, choices in rules.items():
            if isinstance(value := getattr(self, name), str):
                if value not in choices:
                    raise InputError(
                        t"{Parameter(name)} must be a number or one of "
                        t"{format_names((*choices, None))}, got {value!r}."
                    )
            elif value is not None:
                validate_range(name, value, 0)
                if self.coverage is not None:
                    raise InputError(
                        t"{Parameter('coverage')} sets every threshold, so {Parameter(name)} "
                        t"cannot be a number. Omit one of the two."
                    )
        validate_count("knn_k", self.knn_k)
        validate_range("knn_percentile", self.knn_percentile, 0, 100)
        validate_range("knn_z", self.knn_z, 0)
        validate_range("borderline", self.borderline, 0)
        validate_choice("scale", self.scale, ("standard", "robust", None))
        validate_choice("metric", self.metric, ("auto", *METRICS))
        if not isinstance(self.leverage_intercept, bool | np.bool_):
            raise InputError(
                t"{Parameter('leverage_intercept', self.leverage_intercept)} must be True or False."
            )
        if self.coverage is not None:
            validate_range("coverage", self.coverage, 0, 1, is_open=True)
        for name, minimum in (("calibration_rows", 2), ("random_state", 0)):
            if getattr(self, name) is not None:
                validate_count(name, getattr(self, name), minimum)
        if self.n_jobs == 0 or not isinstance(self.n_jobs, int | np.integer | None):
            raise InputError(
                t"{Parameter('n_jobs')} must be a thread count, -1 or None, got {self.n_jobs!r}."
            )
        if not isinstance(self.weights, Mapping | None):
            raise InputError(t"{Parameter('weights')} must map column names to numbers.")
        if self.weights and self.metric == "tanimoto":
            raise InputError(
                t"{Parameter('metric', 'tanimoto')} does not support {Parameter('weights')}."
            )

    def build_criteria(self) -> list[Criterion]:
        """Return copies, so that mutating the user's criteria does not affect the fit."""
        criteria: list[Criterion] = []
        is_automatic = isinstance(self.leverage_threshold, str)
        is_similarity = self.metric in ("cosine", "tanimoto")
        if self.leverage_threshold is not None and not (is_automatic and is_similarity):
            rule = self.leverage_threshold
            threshold = float(rule) if not is_automatic else None if rule == "auto" else rule
            criteria.append(Leverage(threshold, bool(self.leverage_intercept)))
        if (knn_threshold := self.knn_threshold) is not None:
            knn_threshold = (
                knn_threshold if isinstance(knn_threshold, str) else float(knn_threshold)
            )
            criteria.append(
                NearestNeighbors(knn_threshold, float(self.knn_percentile), float(self.knn_z))
            )
        for criterion in normalize_criteria(self.extra_criteria):
            criteria += copy.deepcopy(criterion).expand()
        _validate_names(criteria)
        return criteria


def normalize_weights(weights: Any) -> Any:
    """Convert a pandas Series, or another object with ``items``, to a dict."""
    if isinstance(weights, Mapping) or not hasattr(weights, "items"):
        return weights
    if len(result := dict(weights.items())) != len(weights):
        raise InputError(t"{Parameter('weights')} has duplicate column names in its index.")
    return result


def normalize_criteria(value: Any) -> list[Criterion]:
    criteria = list(value) if isinstance(value, Iterable) else [] if value is None else [value]
    if invalid_items := [
        criterion for criterion in criteria if not isinstance(criterion, Criterion)
    ]:
        raise InputError(
            t"{Parameter('extra_criteria')} must contain instances of adframe.Criterion, such as "
            t"adframe.Range(), got {format_names(invalid_items)}."
        )
    return criteria


def _validate_names(criteria: list[Criterion]) -> None:
    names = [getattr(criterion, "name", None) for criterion in criteria]
    if not 1 <= len(names) <= MAX_CRITERIA:
        raise InputError(
            t"A domain needs from 1 to {MAX_CRITERIA} criteria, got {len(names)}. Change "
            t"{Parameter('leverage_threshold')}, {Parameter('knn_threshold')} or "
            t"{Parameter('extra_criteria')}."
        )
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"\w+", name)) or name in _RESERVED_NAMES:
            raise InputError(
                f"{name!r} cannot name a criterion. Set `name` to letters, digits and underscores, "
                f"other than {format_names(_RESERVED_NAMES)}."
            )
        if names.count(name) > 1:
            raise InputError(f"Two criteria are named {name!r}. Names must be unique.")
