"""Masked values, and columns that mix Python types."""

import numpy as np
import pandas as pd
import pytest

import adframe as adf

MASKED_INPUTS = {
    "array": lambda rows: rows,
    "list_of_rows": list,
    "tuple_of_rows": tuple,
    "list_of_cells": lambda rows: [list(row) for row in rows],
    "object_array": lambda rows: rows.astype(object),
    "list_of_object_rows": lambda rows: list(rows.astype(object)),
    "object_cells": lambda rows: np.array([list(row) for row in rows], object),
    "pandas_cells": lambda rows: pd.DataFrame(
        np.array([list(row) for row in rows], object), columns=["a", "b", "c"]
    ),
}


@pytest.mark.parametrize("name", MASKED_INPUTS)
def test_annotate_masked_value_is_unknown(domain, name):
    rows = np.ma.array([[2.0, 300, 0]] * 3, mask=[[0, 0, 0], [0, 1, 0], [1, 1, 1]])
    statuses = domain.annotate(MASKED_INPUTS[name](rows))["ad_status"]
    assert list(statuses) == ["inside", "unknown", "unknown"]


def test_annotate_masked_level_is_unknown(train):
    rows = np.array([[value, "acid"] for value in train["a"]], object)
    domain = adf.ApplicabilityDomain().fit(rows, categorical=1)
    queries = np.ma.array(rows[:2], mask=[[0, 0], [0, 1]])
    assert domain.annotate(queries)["ad_status"].to_list() == ["inside", "unknown"]


def test_fit_masked_group_raises_input_error(train):
    groups = np.ma.masked_equal(np.arange(len(train)) % 5, 0)
    with pytest.raises(adf.InputError, match="nulls"):
        adf.ApplicabilityDomain().fit(train["a", "b"], groups=groups)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_mixed_type_levels_match_by_value(train, dtype):
    lots = pd.Series([12, "pilot", 3.0] * 100, dtype=dtype)
    table = pd.DataFrame({"a": train["a"].to_numpy(), "lot": lots})
    domain = adf.ApplicabilityDomain().fit(table, categorical="lot")
    assert domain.columns_[1].levels == ("12", "3", "pilot")
    queries = pd.DataFrame({"a": 2.0, "lot": pd.Series(["12", 3, 4, np.nan], dtype=dtype)})
    statuses = domain.annotate(queries)["ad_status"]
    assert list(statuses) == ["inside", "inside", "outside", "unknown"]
