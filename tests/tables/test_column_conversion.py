"""Conversion of uncommon column types, and the errors for unsupported ones."""

import datetime
import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import adframe as adf

X = np.random.default_rng(0).normal(size=40)
CODES = pl.Series(np.arange(40) % 2)
DAYS = CODES.cast(pl.Date)
INSTANTS = (CODES * 1500).cast(pl.Datetime("ms", "UTC"))
DURATIONS = CODES * datetime.timedelta(seconds=1.5)


@pytest.mark.parametrize(
    ("train_levels", "query_levels"),
    [
        (DAYS, DAYS.cast(pl.Datetime("ms"))),
        (INSTANTS, INSTANTS.dt.cast_time_unit("ns").dt.convert_time_zone("Asia/Tokyo")),
        (DURATIONS, DURATIONS.dt.cast_time_unit("ns")),
        (CODES * 10, (CODES * 10).cast(pl.Decimal(9, 2))),
        (CODES / 2, pl.Series([decimal.Decimal("0.00"), decimal.Decimal("0.50")] * 20)),
    ],
    ids=["date", "instant", "duration", "integer_decimal", "decimal"],
)
def test_evaluate_levels_in_other_unit_match_by_value(train_levels, query_levels):
    train = pl.DataFrame({"x": X, "when": train_levels})
    domain = adf.ApplicabilityDomain().fit(train, categorical="when")
    assert len(domain.columns_[1].levels) == 2
    assert not domain.evaluate(train.with_columns(when=query_levels)).knn_distance.any()


@pytest.mark.parametrize(
    "levels", [pd.cut(X, 2), pd.Categorical(X > 0), pd.Categorical(DAYS.to_pandas())]
)
def test_fit_pandas_categorical_of_any_dtype_is_category(levels):
    domain = adf.ApplicabilityDomain().fit(pd.DataFrame({"x": X, "band": levels}))
    assert (domain.columns_[1].kind, len(domain.columns_[1].levels)) == ("category", 2)


@pytest.mark.parametrize("values", [[[x, x * x] for x in X], pl.Series(X > 0).cast(pl.String)])
def test_fit_column_named_like_regex_is_selected_literally(values):
    train = pl.DataFrame({"^a$": values})
    categorical = ["^a$"] if train.dtypes == [pl.String] else []
    domain = adf.ApplicabilityDomain(None, knn_threshold=0.5).fit(train, categorical=categorical)
    assert domain.predict(train).all()


def test_annotate_duckdb_interval_equals_duration():
    query = "select to_days(range::int) + to_seconds(nullif(range, 3)) as age from range(9)"
    ages = [None if i == 3 else datetime.timedelta(i, i) for i in range(9)]
    expected = pl.DataFrame({"age": ages})
    domain = adf.ApplicabilityDomain().fit(expected.drop_nulls())
    intervals = duckdb.sql(query).to_arrow_table()
    for rows in (slice(0, 9), slice(2, 6), slice(0, 0)):
        scores = domain.annotate(intervals[rows])["ad_leverage"].to_pylist()
        assert scores == domain.annotate(expected[rows])["ad_leverage"].to_list()


def test_fit_interval_with_months_names_column():
    rows = duckdb.sql("select range as x, to_months(range::int) as age from range(9)")
    with pytest.raises(adf.InputError, match=r"'age' has the Arrow type .*with months"):
        adf.ApplicabilityDomain().fit(rows)


def test_fit_int128_id_raises_input_error():
    train = pl.DataFrame({"x": X, "key": CODES.cast(pl.Int128)})
    with pytest.raises(adf.InputError, match=r"128-bit integer\. Cast 'key'"):
        adf.ApplicabilityDomain().fit(train, id="key")


def get_fit_error(table):
    with pytest.raises(adf.InputError) as caught:
        adf.ApplicabilityDomain().fit(table)
    return str(caught.value)


def test_fit_many_string_columns_truncates_names_and_suggests_selector(kind):
    message = get_fit_error(
        kind(pl.DataFrame({f"t{index}": ["p", "q", "1"] for index in range(40)}))
    )
    assert "'t4' (String) and 35 more." in message
    assert "categorical=polars.selectors.string()" in message


def test_fit_numeric_strings_with_null_marker_are_reported_separately(kind):
    table = pl.DataFrame({"mass": ["1.5", "NA", "2", "7e1"], "sex": list("mfmf")})
    message = get_fit_error(kind(table))
    if kind.name in ("reader", "dask"):  # sampling would consume the stream or start a job
        assert "If one holds numbers, cast it" in message
    else:
        assert "numbers as text: 'mass' (with 'NA'). Cast" in message
        assert "not numbers: 'sex' (String). Omit" in message
        assert "selectors" not in message


def test_fit_array_of_numeric_strings_names_null_marker():
    assert "'x1' (with 'NA')" in get_fit_error([[1, "1"], [2, "NA"], [3, "3"], [4, "4"]])


@pytest.mark.slow
@pytest.mark.parametrize("groups", [None, [0] * 38 + [1, 2]])
def test_fit_excessive_neighbor_count_names_given_parameter(groups):
    neighbor_count = 5 if groups else 40
    with pytest.raises(adf.InputError, match=rf"^k={neighbor_count} needs .* Lower (k|it)\b"):
        adf.ReliabilityModel().fit(X[:, None], X > 0, k=neighbor_count, groups=groups)
    domain = adf.ApplicabilityDomain(knn_k=neighbor_count)
    with pytest.raises(adf.InputError, match=rf"^knn_k={neighbor_count} needs"):
        adf.ReliabilityModel().fit(X[:, None], X > 0, domain=domain, groups=groups)
