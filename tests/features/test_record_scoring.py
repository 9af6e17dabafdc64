"""`score_record` gives the row that `annotate` gives, as JSON values."""

import json
import sys
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import adframe as adf


def make_table(seed, row_count):
    rng = np.random.default_rng(seed)

    def choose(values):
        return [values[index] for index in rng.integers(len(values), size=row_count)]

    return pl.DataFrame(
        {
            "id": [date(2020, 1, 1) + timedelta(row) for row in range(row_count)],
            "x": rng.normal(size=row_count),
            "count": choose([None, 1, 2, 5]),
            "flag": choose([True, False]),
            "price": choose([Decimal("1.50"), Decimal("2.25")]),
            "delay": choose([timedelta(seconds=-1.25), timedelta(2), None]),
            "start": choose([time(6, 30), time(18, 0, 0, 5)]),
            "vector": rng.normal(size=(row_count, 2)),
            "site": choose(["a", "b", None]),
            "grade": choose([1.0, 2.5, -0.0, 1e20]),
            "day": choose([date(2020, 1, 1), date(2020, 1, 2)]),
            "member": choose([True, False]),
        }
    )


@pytest.fixture(scope="module")
def mixed_domain():
    domain = adf.ApplicabilityDomain(knn_k=2, extra_criteria=[adf.Range()])
    return domain.fit(make_table(0, 200), id="id", categorical=["site", "grade", "day", "member"])


RECORD = make_table(1, 1).row(0, named=True)


def test_score_record_matches_annotate(mixed_domain):
    batch = make_table(1, 40).with_columns(
        pl.when(pl.row_index() > 1).then(pl.col("x") * 2), pl.col("vector").cast(pl.List(float))
    )
    expected = mixed_domain.annotate(batch).drop(batch.columns).cast({"ad_nearest_id": pl.String})
    actual = list(map(mixed_domain.score_record, batch.to_dicts()))
    assert json.dumps(actual, allow_nan=False) == json.dumps(expected.to_dicts())
    assert {"inside", "outside", "unknown"} <= set(expected["ad_status"])


@pytest.mark.parametrize(
    ("name", "value", "equivalent"),
    [
        ("count", pd.NA, None),
        ("count", np.float32("nan"), None),
        ("count", np.uint8(2), 2.0),
        ("delay", np.timedelta64(1500, "ms"), 1.5),
        ("grade", np.int64(1), "1"),
        ("member", np.True_, "true"),
        ("site", float("nan"), None),
        ("vector", np.ones(2, np.float32), [1, 1]),
        ("vector", [1.0], None),
    ],
)
def test_score_record_equivalent_values_give_same_result(mixed_domain, name, value, equivalent):
    expected = mixed_domain.score_record(RECORD | {name: equivalent})
    assert mixed_domain.score_record(RECORD | {name: value}) == expected


def test_score_record_unseen_level_has_largest_finite_score(mixed_domain):
    result = mixed_domain.score_record(RECORD | {"site": "new"})
    assert (result["ad_status"], result["ood_score"]) == ("outside", sys.float_info.max)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (RECORD | {"x": "1.5"}, "'x' must be numeric, got '1.5'"),
        (RECORD | {"x": timedelta(1)}, "'x' must be numeric"),
        (RECORD | {"vector": ["a", 1]}, "'vector' must be an Array or List of 2 numbers"),
        (RECORD | {"site": object()}, "'site' must be a category"),
        ({"X" if name == "x" else name: value for name, value in RECORD.items()}, "Rename 'X'"),
        ([RECORD], "record must map column names to values, got a list"),
    ],
)
def test_score_record_invalid_input_raises(mixed_domain, record, message):
    with pytest.raises(adf.InputError, match=message):
        mixed_domain.score_record(record)


@pytest.mark.parametrize("is_packed", [False, True])
def test_score_record_fingerprints_match_annotate(is_packed):
    bits = np.random.default_rng(0).integers(2, size=(40, 128))
    rows = list(map(bytes, np.packbits(bits, axis=1))) if is_packed else bits.tolist()
    domain = adf.ApplicabilityDomain().fit(pl.DataFrame({"fp": rows[:30]}))
    batch = pl.DataFrame({"fp": [*rows[30:], None, rows[0][1:]]})
    expected = domain.annotate(batch).drop("fp").to_dicts()
    assert list(map(domain.score_record, batch.to_dicts())) == expected
