"""All use of scikit-learn's private API: instance attributes, tree arrays and version stamps."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import ensemble, tree

from adframe._arrays import Array

TREE_TYPE_NAME = "sklearn.tree._tree.Tree"
VERSION_ATTRIBUTE = "_sklearn_version"
FOREST_TREE_TYPES = {
    ensemble.RandomForestClassifier: tree.DecisionTreeClassifier,
    ensemble.RandomForestRegressor: tree.DecisionTreeRegressor,
    ensemble.ExtraTreesClassifier: tree.ExtraTreeClassifier,
    ensemble.ExtraTreesRegressor: tree.ExtraTreeRegressor,
}
_LEAF = -1
# The attributes of scikit-learn 1.10 that prediction ignores or `average_trees` accounts for.
_KNOWN_ATTRIBUTES = frozenset([
    "bootstrap", "ccp_alpha", "class_weight", "classes_", "criterion", "estimator", "estimator_",
    "estimator_params", "estimators_", "feature_names_in_", "max_depth", "max_features",
    "max_leaf_nodes", "max_samples", "min_impurity_decrease", "min_samples_leaf",
    "min_samples_split", "min_weight_fraction_leaf", "monotonic_cst", "n_classes_", "n_estimators",
    "n_features_in_", "n_jobs", "n_outputs_", "oob_decision_function_", "oob_prediction_",
    "oob_score", "oob_score_", "random_state", "verbose", "warm_start", "_n_samples",
    "_n_samples_bootstrap", "_sample_weight", "categorical_features",
])  # fmt: skip
# Unless these are None, the forest encodes its input before it calls the trees.
_ENCODING_ATTRIBUTES = frozenset(
    ["is_categorical_", "_categorical_counts", "_categorical_encoder", "_preprocessor"]
)


def supports_tree_averaging(member: Any) -> bool:
    """Whether the prediction of `member` is the mean of its trees' predictions on raw values."""
    if type(member) not in FOREST_TREE_TYPES:
        return False
    attributes = vars(member)
    return attributes.get("n_outputs_") == 1 and all(
        name in _ENCODING_ATTRIBUTES and attributes[name] is None
        for name in attributes.keys() - _KNOWN_ATTRIBUTES
    )


def iterate_tree_results(forest: Any, method: str, values: Any) -> Iterator[Array]:
    """Yield each tree's result for the float32 `values`, without input validation."""
    return (getattr(item, method)(values, check_input=False) for item in forest.estimators_)


def average_trees(forest: Any, method: str, features: Array) -> Array:
    """Return the mean result of `method` over the trees, without input validation."""
    results = iterate_tree_results(forest, method, np.ascontiguousarray(features, np.float32))
    total = np.array(next(results), dtype=np.float64)
    for result in results:
        total += result
    return total / len(forest.estimators_)


def is_valid_forest(member: Any) -> bool:
    """Whether every tree traversal terminates and uses only valid node and feature indices."""
    tree_type = FOREST_TREE_TYPES.get(type(member))
    return tree_type is not None and all(
        type(item) is tree_type and _is_valid_tree(item.tree_, member.n_features_in_)
        for item in member.estimators_
    )


def _is_valid_tree(nodes: Any, feature_count: int) -> bool:
    if not 0 < nodes.node_count <= nodes.capacity:
        return False
    splits = np.flatnonzero(nodes.children_left != _LEAF)
    children = np.stack([nodes.children_left[splits], nodes.children_right[splits]])
    features = nodes.feature[splits]
    return bool(
        ((children > splits) & (children < nodes.node_count)).all()
        and ((features >= 0) & (features < feature_count)).all()
    )
