import pickle

import numpy as np
import polars as pl
import pytest

import adframe as adf
from adframe._domain import get_fitted_state


def compute_token(train, **parameters):
    return get_fitted_state(adf.ApplicabilityDomain(**parameters).fit(train, id="name")).token


def test_token_save_and_pickle_preserve_it(train, tmp_path):
    train = train.with_columns(site=pl.Series(["x", "y"] * 150, dtype=pl.Categorical))
    criteria = [adf.Range((0.1, 0.9)), adf.PCA(np.int64(2)), adf.Mahalanobis()]
    domain = adf.ApplicabilityDomain(extra_criteria=criteria).fit(train, id="name")
    domain.save(tmp_path / "domain.adf")
    expected = compute_token(train, extra_criteria=criteria)
    for other in (domain, adf.load(tmp_path / "domain.adf"), pickle.loads(pickle.dumps(domain))):
        assert get_fitted_state(other).token == expected


@pytest.mark.parametrize(
    "parameters",
    [{"knn_k": 2}, {"borderline": 0.5}, {"knn_threshold": 2}, {"leverage_intercept": True}],
    ids=str,
)
def test_token_different_parameters_differs(train, parameters):
    assert compute_token(train, **parameters) != compute_token(train)


def test_token_renamed_column_differs(train):
    assert compute_token(train.rename({"a": "z"})) != compute_token(train)


def test_token_custom_criterion_is_unique(train):
    class CustomRange(adf.Range):
        name = "custom"

    tokens = {compute_token(train, extra_criteria=[CustomRange()]) for _ in range(2)}
    assert len(tokens) == 2
