"""Validate, clone and train the ensemble members."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import exceptions
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from adframe._arrays import Array
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._reliability.ensemble.fast_paths import take_rows
from adframe.errors import InputError

# Below this many training cells over all members, process start-up outweighs the speedup.
_MIN_PARALLEL_CELLS = 500_000
_MODEL = Parameter("model")
NULL_HINT = (
    "The features have nulls: add an imputer, such as SimpleImputer in a Pipeline, or pass "
    "missing='drop'."
)


def normalize_estimators(model: Any) -> list[Any]:
    """Return `model` as a list of estimators, which is empty for the default model."""
    if model is None:
        return []
    estimators = list(model) if isinstance(model, list | tuple) else [model]
    if not estimators:
        raise InputError(t"{_MODEL} is an empty list. Pass at least one estimator, or None.")
    for estimator in estimators:
        if isinstance(estimator, type):
            raise InputError(t"{_MODEL} must be an instance. Pass {estimator.__name__}().")
        if not any(hasattr(estimator, method) for method in ("fit", "predict", "predict_proba")):
            raise InputError(
                t"{_MODEL} must be a scikit-learn style estimator or a list of them, "
                t"got {type(estimator).__name__}."
            )
    return estimators


def is_estimator_fitted(estimator: Any) -> bool:
    if not hasattr(estimator, "fit"):
        return True
    if not hasattr(estimator, "__sklearn_tags__"):
        return any(name.endswith("_") and not name.startswith("__") for name in vars(estimator))
    try:
        check_is_fitted(estimator)
    except exceptions.NotFittedError:
        return False
    return True


def get_declared_task(estimator: Any) -> str | None:
    if hasattr(estimator, "predict_proba"):
        return "classification"
    kind = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None
    return {"classifier": "classification", "regressor": "regression"}.get(str(kind))


def validate_estimator_task(estimator: Any, task: str) -> None:
    name = type(estimator).__name__
    if task == "classification" and not hasattr(estimator, "predict_proba"):
        hint = (
            t"It is a regressor: pass {Parameter('task', 'regression')}, or use a classifier."
            if get_declared_task(estimator) == "regression"
            else "Wrap it in sklearn.calibration.CalibratedClassifierCV."
        )
        raise InputError(t"{name} has no predict_proba method. {hint}")
    if task == "regression" and (
        get_declared_task(estimator) == "classification" or not hasattr(estimator, "predict")
    ):
        raise InputError(
            t"{name} is not a regressor. Use one, or pass {Parameter('task', 'classification')}."
        )


def clone_estimator(estimator: Any, rng: np.random.Generator) -> Any:
    """Return an independent copy of `estimator`, with each unset seed drawn from `rng`."""
    if is_estimator_fitted(estimator):
        return copy.deepcopy(estimator)
    member = clone(estimator, safe=False)
    if hasattr(member, "get_params"):
        for name, value in sorted(member.get_params().items()):
            if name.rpartition("__")[2] == "random_state" and value is None:
                member.set_params(**{name: int(rng.integers(2**31))})
            # A splitter, such as cv=KFold(shuffle=True), hides its seed from get_params.
            elif hasattr(value, "get_n_splits") and getattr(value, "random_state", 0) is None:
                value.random_state = int(rng.integers(2**31))
    return member


def train_members(
    jobs: list[tuple[Any, Array]], features: Any, labels: Array, n_jobs: int | None
) -> Iterator[Any]:
    """Fit each estimator on its rows, and yield them in order.

    Processes, not threads: liblinear and libsvm keep one random generator for the whole process.
    """
    if len(jobs) < 2 or (n_jobs is None and len(jobs) * features.size < _MIN_PARALLEL_CELLS):
        n_jobs = 1
    parallel = Parallel(n_jobs=n_jobs or -1, return_as="generator")
    yield from parallel(
        delayed(_fit_member)(member, features, labels, rows) for member, rows in jobs
    )


def _find_float32_overflows(features: Any) -> list[Any]:
    """Return the names, or for a matrix the indices, of the columns that trees cannot read."""
    magnitudes = pd.DataFrame(features).select_dtypes("floating").abs().max()
    return list(magnitudes.index[magnitudes > float(np.finfo(np.float32).max)])


def _fit_member(member: Any, features: Any, labels: Array, rows: Array) -> Any:
    try:
        member.fit(take_rows(features, rows), labels[rows])
    except ValueError as error:
        has_levels = any(dtype.kind == "O" for dtype in getattr(features, "dtypes", ()))
        hint = " Categories may need an encoder, such as OneHotEncoder in a Pipeline." * has_levels
        if np.asarray(pd.isna(features)).any():
            hint += f" {NULL_HINT}"
        if "float32" in str(error) and (names := _find_float32_overflows(features)):
            hint += f" Values overflow float32 in {format_names(names)}: take their logarithms."
        raise InputError(
            f"{type(member).__name__} cannot be trained: {str(error).rstrip('.')}.{hint}"
        ) from error
    return member
