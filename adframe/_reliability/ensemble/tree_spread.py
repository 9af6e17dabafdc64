"""The spread among a regression forest's trees, which stands in for that among members."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from adframe._arrays import Array
from adframe._reliability.ensemble.fast_paths import (
    ESTIMATOR_LOCK,
    align_features,
    allows_nan,
    call_estimator,
)
from adframe._reliability.ensemble.sklearn_internals import (
    iterate_tree_results,
    supports_tree_averaging,
)


def list_pipeline_steps(estimator: Any) -> list[Any]:
    """Return the estimators of a possibly nested Pipeline in order, or `estimator` alone."""
    if type(estimator) is not Pipeline:
        return [estimator]
    steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
    return [item for step in steps for item in list_pipeline_steps(step)]


def is_tree_average(member: Any, sample: Any) -> bool:
    """Whether `member` ends in a forest whose trees' mean is its prediction for `sample`."""
    if not supports_tree_averaging(list_pipeline_steps(member)[-1]):
        return False
    expected = call_estimator(member, "predict", sample)
    actual = np.mean(list(iterate_tree_predictions(member, sample)), axis=0).ravel()
    return bool(np.allclose(actual, expected, rtol=1e-9, atol=1e-12 * np.abs(expected).max()))


def iterate_tree_predictions(member: Any, features: Any) -> Iterator[Array]:
    """Yield a column of predictions for each tree."""
    *transformers, forest = list_pipeline_steps(member)
    features = align_features(member, features)
    with ESTIMATOR_LOCK:
        for transformer in transformers:
            features = transformer.transform(features)
        if isinstance(features, pd.DataFrame):  # check_array would inspect each column
            features = features.to_numpy(np.float32, na_value=np.nan)
        # A tree reads a NaN in a sparse matrix as a number.
        finiteness = "allow-nan" if allows_nan(forest) and not issparse(features) else True
        values = check_array(features, "csr", dtype=np.float32, ensure_all_finite=finiteness)
    # Without the forest's own validation, a tree would read past the end of a short row.
    if values.shape[1] != forest.n_features_in_:
        raise ValueError(f"it expects {forest.n_features_in_} features, got {values.shape[1]}")
    if isinstance(values, np.ndarray):
        values = np.ascontiguousarray(values)
    return (result[:, None] for result in iterate_tree_results(forest, "predict", values))
