"""Every criterion, through every method and table type, in memory and from a file."""

import pickle

import dask.array
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from stress_cases import CASES
from stress_methods import assert_methods_agree, assert_same, outcomes
from stress_oracle import assert_right
from table_factories import TABLE_FACTORIES, to_polars

import adframe as adf

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=CASES)
def fitted(request, tmp_path_factory):
    """A case, its domain, and the results on an eager Polars frame."""
    case = CASES[request.param]
    domain = case.fit()
    return case, domain, outcomes(domain, case.batch, tmp_path_factory.mktemp("eager"))


def test_methods_eager_frame_match_oracle(fitted):
    case, domain, eager = fitted
    assert_right(domain, case)
    assert_methods_agree(domain, case.batch, eager)
    assert {"inside", "outside", "unknown"} <= set(eager["annotate"]["_:ad_status"])


def test_methods_any_table_match_eager(fitted, kind, tmp_path):
    case, domain, eager = fitted
    assert_same(outcomes(domain, case.batch, tmp_path, kind), eager)


def make_dask_array(array):
    return dask.array.from_array(array, (9, 3))


@pytest.mark.parametrize("make", [np.asarray, np.ndarray.tolist, make_dask_array])
@pytest.mark.parametrize("name", [name for name in CASES if name != "packed"])
def test_methods_arrays_match_tables(name, make):
    case = CASES[name]
    domain, columns = case.fit(), case.batch[case.roles["features"]]
    dtype = object if pl.String in columns.dtypes else float
    valid_rows = columns.drop_nulls()
    rows = make(np.column_stack([np.array(column.to_list(), dtype) for column in valid_rows]))
    expected = domain.annotate(valid_rows).drop(valid_rows.columns)
    assert_frame_equal(
        to_polars(domain.annotate(rows))[expected.columns], expected, check_exact=True
    )
    assert domain.predict(rows).tolist() == expected["in_domain"].to_list()
    assert domain.summary(rows).by_reason == domain.summary(valid_rows).by_reason
    assert_frame_equal(domain.neighbors(rows), domain.neighbors(valid_rows), check_exact=True)
    assert_frame_equal(domain.explain(rows), domain.explain(valid_rows), check_exact=True)


@pytest.mark.parametrize("stored", [False, True], ids=["memory", "store"])
def test_fit_any_table_same_domain(fitted, kind, stored, tmp_path):
    """Moments that are merged over other parts round differently, so this is not bit for bit."""
    case, domain, _ = fitted
    other = case.fit(kind, store=tmp_path / "store" if stored else None)
    other = adf.load(tmp_path / "store") if stored else other
    assert other.thresholds_ == pytest.approx(domain.thresholds_, rel=1e-9)
    assert_frame_equal(other.annotate(case.batch), domain.annotate(case.batch), rel_tol=1e-9)
    assert_frame_equal(other.reference(), domain.reference(), rel_tol=1e-9, check_dtypes=False)


@pytest.mark.parametrize(
    ("route", "table"),
    [("store", "lazy"), ("load", "dask"), ("pickle", "pandas"), ("load and pickle", "arrow")],
)
def test_methods_saved_or_pickled_domain_same_results(fitted, route, table, tmp_path):
    case, domain, eager = fitted
    other, path = domain, tmp_path / "domain.adf"
    if route == "store":
        other = case.fit(store=path)
    if "load" in route:
        domain.save(path)
        other = adf.load(path)
    if "pickle" in route:
        other = pickle.loads(pickle.dumps(other))
    assert_same(outcomes(other, case.batch, tmp_path, TABLE_FACTORIES[table]), eager)
    assert_frame_equal(other.reference(), domain.reference(), check_exact=True)
