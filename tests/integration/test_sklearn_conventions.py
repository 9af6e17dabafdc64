"""The estimators in scikit-learn's estimator checks, meta-estimators and metadata routing.

The checks match phrases in error messages, such as "Reshape your data" and "n_samples=1".
"""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import exceptions
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import estimator_checks, estimator_html_repr

import adframe as adf

DOMAIN_EXCEPTIONS = {
    "check_dtype_object": "a dict value raises InputError, which is not a TypeError",
    "check_estimators_pickle": "predict rejects NaN in a feature that had under 5 in the fit",
}
MODEL_EXCEPTIONS = DOMAIN_EXCEPTIONS | {
    "check_fit_score_takes_y": "the target parameter is named labels",
    "check_estimator_sparse_array": "predict returns a table, not a 1-D array",
    "check_estimator_sparse_matrix": "predict returns a table, not a 1-D array",
    "check_fit_idempotent": "predict returns a table with text columns",
    "check_methods_sample_order_invariance": "predict returns a table with text columns",
    "check_methods_subset_invariance": "predict returns a table with text columns",
}

# Each group is 3 near copies, so leaving out a whole group raises the kNN threshold.
GROUPS = np.arange(120) // 3
X = np.random.default_rng(0).normal(size=(40, 3))[GROUPS]
X += np.random.default_rng(1).normal(0, 0.01, X.shape)
Y = X @ [1.0, 2.0, 3.0] + np.random.default_rng(2).normal(0, 0.1, len(X))


class SmallModel(adf.ReliabilityModel):
    """The checks pass no keyword to `fit`, whose default forest is slow to train."""

    def fit(self, X, labels):
        return super().fit(X, labels, model=DecisionTreeRegressor(), n_bootstrap=3)


class DomainWithoutNanTag(adf.ApplicabilityDomain):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags


@pytest.fixture
def metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def build_pipeline(estimator):
    return Pipeline([("scaler", StandardScaler()), ("step", estimator)])


def compute_knn_threshold(**options):
    scaled = StandardScaler().fit_transform(X)
    return adf.ApplicabilityDomain().fit(scaled, **options).knn_threshold_


def score_inside_fraction(estimator, X, y=None):
    return estimator.predict(X).mean()


@pytest.mark.filterwarnings("ignore::adframe.AdframeWarning", "ignore:.*does not inherit from")
@pytest.mark.parametrize(
    ("estimator", "expected_failures"),
    [(adf.ApplicabilityDomain(), DOMAIN_EXCEPTIONS), (SmallModel(), MODEL_EXCEPTIONS)],
    ids=["domain", "model"],
)
def test_estimator_checks_fail_only_listed_exceptions(estimator, expected_failures):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    failures = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    assert set(failures) == set(expected_failures), failures
    assert sum(each["status"] == "passed" for each in results) > 25


@pytest.mark.parametrize("is_memory_mapped", [False, True])
def test_pickle_check_without_nan_passes(is_memory_mapped):
    estimator_checks.check_estimators_pickle("domain", DomainWithoutNanTag(), is_memory_mapped)


@pytest.mark.parametrize("estimator_class", [adf.ApplicabilityDomain, adf.ReliabilityModel])
def test_not_fitted_error_after_pickling_is_instance_of_both_classes(estimator_class):
    with pytest.raises(exceptions.NotFittedError) as caught:
        estimator_class().predict(X)
    caught.value.add_note("a note")
    data = pickle.dumps(caught.value)
    restored = pickle.loads(data)
    assert b"sklearn" not in data
    assert isinstance(restored, adf.NotFittedError)
    assert isinstance(restored, exceptions.NotFittedError)
    assert (str(restored), restored.__notes__) == (str(caught.value), ["a note"])


@pytest.mark.slow
def test_not_fitted_error_imports_sklearn_only_after_lazy_import():
    script = """
import pickle, sys, adframe as adf
assert type(pickle.loads(sys.stdin.buffer.read())) is adf.NotFittedError
assert not hasattr(adf.ApplicabilityDomain(), "n_features_in_")
assert "sklearn" not in sys.modules
lazy from sklearn.exceptions import NotFittedError
try:
    adf.ApplicabilityDomain().predict([[1.0]])
except NotFittedError:
    pass
"""
    data = pickle.dumps(adf.NotFittedError("Not fitted."))
    subprocess.run([sys.executable, "-c", script], input=data, check=True, timeout=120)


def test_pipeline_prefixed_groups_reach_fit():
    pipeline = build_pipeline(adf.ApplicabilityDomain()).fit(X, step__groups=GROUPS)
    assert pipeline[-1].knn_threshold_ == compute_knn_threshold(groups=GROUPS)
    assert pipeline[-1].knn_threshold_ > 10 * compute_knn_threshold()
    assert "ApplicabilityDomain" in estimator_html_repr(pipeline)


@pytest.mark.usefixtures("metadata_routing")
@pytest.mark.parametrize(("fit_request", "keyword"), [(True, "groups"), ("scaffold", "scaffold")])
def test_pipeline_requested_groups_reach_fit_after_clone_and_pickle(fit_request, keyword):
    domain = adf.ApplicabilityDomain().set_fit_request(groups=fit_request).set_fit_request(id=False)
    assert b"sklearn" not in pickle.dumps(domain)
    pipeline = pickle.loads(pickle.dumps(clone(build_pipeline(domain))))
    pipeline.fit(X, **{keyword: GROUPS})
    assert pipeline[-1].knn_threshold_ == compute_knn_threshold(groups=GROUPS)


@pytest.mark.usefixtures("metadata_routing")
def test_pipeline_unrequested_groups_raise():
    adf.ApplicabilityDomain().set_fit_request(groups=True)  # must not affect other instances
    with pytest.raises(exceptions.UnsetMetadataPassedError, match="set_fit_request"):
        build_pipeline(adf.ApplicabilityDomain()).fit(X, groups=GROUPS)


@pytest.mark.usefixtures("metadata_routing")
@pytest.mark.parametrize(
    ("requests", "message"),
    [({"group": True}, "No parameter is named 'group'"), ({"groups": [1, 2]}, "True, False")],
)
def test_set_fit_request_invalid_request_raises(requests, message):
    with pytest.raises(adf.InputError, match=message):
        adf.ApplicabilityDomain().set_fit_request(**requests)


def test_set_fit_request_routing_disabled_raises():
    with pytest.raises(adf.InputError, match="enable_metadata_routing=True"):
        adf.ApplicabilityDomain().set_fit_request(groups=True)


@pytest.mark.usefixtures("metadata_routing")
def test_grid_search_routes_groups_to_splitter_and_domain():
    search = GridSearchCV(
        build_pipeline(adf.ApplicabilityDomain().set_fit_request(groups=True)),
        {"step__knn_percentile": [20, 95]},
        scoring=score_inside_fraction,
        cv=GroupKFold(2),
        error_score="raise",
    ).fit(X, groups=GROUPS)
    assert search.best_params_ == {"step__knn_percentile": 95}
    assert search.best_score_ > 0.7  # without groups, the domain contains only near copies
    assert search.best_estimator_[-1].knn_threshold_ == compute_knn_threshold(groups=GROUPS)


@pytest.mark.usefixtures("metadata_routing")
def test_grid_search_routes_fit_keywords_to_reliability_model():
    model = adf.ReliabilityModel(0).set_fit_request(model=True, groups=True, n_bootstrap=True)
    search = GridSearchCV(
        build_pipeline(model),
        {"scaler__with_std": [True, False]},
        scoring=lambda estimator, X, y: estimator.predict(X)["in_domain"].mean(),
        cv=GroupKFold(2),
        error_score="raise",
    ).fit(X, Y, model=Ridge(), groups=GROUPS, n_bootstrap=4)
    assert [type(member) for member in search.best_estimator_[-1].members_] == [Ridge] * 4
    assert search.best_score_ > 0.7


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_pipeline_set_output_passes_column_names(library):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    pipeline = build_pipeline(adf.ApplicabilityDomain(knn_k=5)).set_output(transform=library)
    pipeline.fit(frame, step__exclude="c")
    assert pipeline[-1].feature_names_in_.tolist() == ["a", "b"]
    batch = pd.DataFrame({"a": [0.0, 50.0], "b": 0.0, "c": [50.0, 0.0]})
    assert pipeline.predict(batch).tolist() == [True, False]
