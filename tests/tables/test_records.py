import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from stress_cases import CASES
from stress_methods import assert_same, outcomes

import adframe as adf


@pytest.mark.parametrize("name", ["robust_grouped", "cosine", "packed"])
def test_methods_records_match_frame(name, tmp_path):
    case = CASES[name]
    domain = case.fit(pl.DataFrame.to_dicts)
    assert domain.thresholds_ == case.fit().thresholds_
    actual = outcomes(domain, case.batch, tmp_path, pl.DataFrame.to_dicts)
    assert_same(actual, outcomes(domain, case.batch, tmp_path))


def test_annotate_records_with_different_keys_match_by_name(domain):
    records = [{"a": 2, "b": 300, "c": 0}] * 200 + [
        {"c": np.float32(0), "b": 310.5, "a": 2, "note": "007"},
        {"a": 2, "b": 300},
    ]
    result = domain.annotate(records)
    assert result["b"][200] == 310.5
    assert result["note"][199:].to_list() == [None, "007", None]
    assert result["ad_status"][199:].to_list() == ["inside", "inside", "unknown"]


def test_annotate_records_with_floats_and_large_integers_are_numeric(domain):
    result = domain.annotate([{"a": a, "b": 300, "c": 0} for a in (2.5, 10**20, None)])
    assert result["a"].to_list() == [2.5, 1e20, None]


def test_split_records_returns_inside_records(domain, batch):
    records = batch.to_dicts()
    inside, outside = domain.split(records)
    assert list(map(id, inside)) == [id(records[index]) for index in (0, 2, 5)]
    assert_frame_equal(outside, domain.split(batch)[1])


@pytest.mark.parametrize("value", ["2.0", [2.0], {"x": 2}, datetime.date(2020, 1, 1)])
def test_annotate_records_with_mistyped_value_raises(domain, value):
    with pytest.raises(adf.InputError, match="'a' is"):
        domain.annotate([{"a": a, "b": 300, "c": 0} for a in (2.0, value)])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"a": 1}, [1]], "Row 1 is a list"),
        ([{1: 1.0, "1": 2.0}], "Several columns are named '1'"),
        ([], "An empty list has no columns"),
        ({"a": 1}, r"Pass \[mapping\] for one row"),
    ],
)
def test_annotate_malformed_records_raises(domain, data, message):
    with pytest.raises(adf.InputError, match=message):
        domain.annotate(data)
