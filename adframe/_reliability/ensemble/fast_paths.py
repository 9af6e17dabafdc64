"""Call estimators under a lock, or without one through an equivalent fast path.

A forest's ``predict_proba`` modifies the process's warning filters, so it is not thread-safe, and
with ``n_jobs`` its summation order varies. A linear model spends most of its time on validation.
Any unknown attribute, such as a new parameter or an overridden method, disables the fast path.
"""

import threading
import weakref
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit, softmax
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.utils import get_tags

from adframe._arrays import Array
from adframe._reliability.ensemble.sklearn_internals import average_trees, supports_tree_averaging

# Polars and Dask score chunks from several threads. Estimators promise no thread safety, and
# scikit-learn's own change the process's warning filters while they run.
ESTIMATOR_LOCK = threading.RLock()
# Whether an estimator's fast path matched its own method on the first rows that it predicted.
_PROBE_RESULTS: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_PROBE_ROWS = 16
_LINEAR_TYPES = (LogisticRegression, LinearRegression, Ridge, Lasso, ElasticNet)
_REQUIRED_ATTRIBUTES = frozenset(["coef_", "intercept_", "n_features_in_"])
# The attributes of scikit-learn 1.10 that prediction ignores or the fast path accounts for.
_KNOWN_ATTRIBUTES = _REQUIRED_ATTRIBUTES | {
    "C", "alpha", "class_weight", "classes_", "copy_X", "dual", "dual_gap_", "feature_names_in_",
    "fit_intercept", "intercept_scaling", "l1_ratio", "max_iter", "n_iter_", "n_jobs", "positive",
    "precompute", "random_state", "rank_", "selection", "singular_", "solver", "solver_", "tol",
    "verbose", "warm_start",
}  # fmt: skip


def _supports_dot_product(member: Any) -> bool:
    """Whether the prediction of `member` is a dense float64 dot product."""
    return (
        type(member) in _LINEAR_TYPES
        and _REQUIRED_ATTRIBUTES <= vars(member).keys() <= _KNOWN_ATTRIBUTES
        and type(member.coef_) is np.ndarray
        and member.coef_.dtype == np.float64
        and (type(member) is not LogisticRegression or member.coef_.ndim == 2)
    )


def _predict_linear(member: Any, features: Any) -> Array:
    scores = features @ member.coef_.T + member.intercept_
    if type(member) is not LogisticRegression:
        return scores
    if scores.shape[1] > 1:
        return softmax(scores, axis=1)
    positive = expit(scores)
    return np.hstack([1 - positive, positive])


def take_rows(features: Any, rows: Array | slice) -> Any:
    return features.iloc[rows] if isinstance(features, pd.DataFrame) else features[rows]


def call_estimator(estimator: Any, method: str, features: Any) -> Array:
    """Return the result of the estimator's method, through a fast path if one is equivalent."""
    features = align_features(estimator, features)
    fast_result = _predict_fast(estimator, method, features)
    if fast_result is None:
        return _call_locked(estimator, method, features)
    if estimator not in _PROBE_RESULTS:
        # The attribute checks cannot detect a patched class or a changed scikit-learn.
        expected = _call_locked(estimator, method, take_rows(features, slice(_PROBE_ROWS))).ravel()
        actual = fast_result[:_PROBE_ROWS].ravel()
        if not np.isfinite(expected).all():
            return _call_locked(estimator, method, features)
        _PROBE_RESULTS[estimator] = actual.shape == expected.shape and np.allclose(
            actual, expected, rtol=1e-9, atol=1e-12 * np.abs(expected).max()
        )
    return fast_result if _PROBE_RESULTS[estimator] else _call_locked(estimator, method, features)


def _call_locked(estimator: Any, method: str, features: Any) -> Array:
    with ESTIMATOR_LOCK:
        return np.asarray(getattr(estimator, method)(features), dtype=np.float64)


def allows_nan(estimator: Any) -> bool:
    return bool(get_tags(estimator).input_tags.allow_nan)


def has_fast_path(estimator: Any) -> bool:
    return supports_tree_averaging(estimator) or _supports_dot_product(estimator)


def _predict_fast(estimator: Any, method: str, features: Any) -> Array | None:
    """Return None unless the estimator and the values are of a kind that a fast path handles."""
    if not has_fast_path(estimator):
        return None
    if isinstance(features, pl.DataFrame):
        is_numeric = all(dtype.is_float() or dtype.is_integer() for dtype in set(features.dtypes))
    else:
        dtypes = set(features.dtypes) if isinstance(features, pd.DataFrame) else {features.dtype}
        is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    # Without the estimator's own validation, a tree would read past the end of a short row.
    if not is_numeric or features.shape[1] != estimator.n_features_in_:
        return None
    is_forest = type(estimator) not in _LINEAR_TYPES
    values = np.asarray(features, dtype=np.float32 if is_forest else np.float64)
    if not np.isfinite(values).all() and (np.isinf(values).any() or not allows_nan(estimator)):
        return None
    if is_forest:
        return average_trees(estimator, method, values)
    return _predict_linear(estimator, values)


def align_features(member: Any, features: Any) -> Any:
    """Return the columns in ``feature_names_in_`` order, or an array if `member` has no names."""
    names = getattr(member, "feature_names_in_", None)
    if isinstance(features, np.ndarray):
        return features if names is None else pd.DataFrame(features, columns=names, copy=False)
    # A Pipeline's step may add or replace columns.
    features = features.clone() if isinstance(features, pl.DataFrame) else features.copy(deep=False)
    if names is None:
        return features.to_numpy() if hasattr(member, "n_features_in_") else features
    if list(names) == list(features.columns):
        return features
    columns = set(features.columns)
    if missing_names := [name for name in names if name not in columns]:
        raise ValueError(f"it was trained on {missing_names}, which are not among the features")
    return features[list(names)]
