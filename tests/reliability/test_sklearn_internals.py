"""The contract with scikit-learn's private API."""

import numpy as np
import pytest
import sklearn
from sklearn.base import is_classifier

from adframe._reliability.ensemble import sklearn_internals

VALUES = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture(params=sklearn_internals.FOREST_TREE_TYPES, scope="module")
def forest(request):
    return request.param(3, random_state=0).fit(VALUES, (VALUES[:, 0] > 0).astype(int))


def test_average_trees_default_forest_matches_own_method(forest):
    method = "predict_proba" if is_classifier(forest) else "predict"
    assert sklearn_internals.supports_tree_averaging(forest)
    actual = sklearn_internals.average_trees(forest, method, VALUES)
    np.testing.assert_allclose(actual, getattr(forest, method)(VALUES))


def test_is_valid_forest_fitted_forest_is_true(forest):
    assert sklearn_internals.is_valid_forest(forest)


def test_tree_type_name_fitted_tree_matches_type(forest):
    tree_type = type(forest.estimators_[0].tree_)
    assert f"{tree_type.__module__}.{tree_type.__name__}" == sklearn_internals.TREE_TYPE_NAME


def test_version_attribute_pickled_state_has_installed_version(forest):
    assert forest.__getstate__()[sklearn_internals.VERSION_ATTRIBUTE] == sklearn.__version__
