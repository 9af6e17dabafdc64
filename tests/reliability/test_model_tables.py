import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal
from reliability_data import FEATURES, fit_model, make_table
from sklearn.ensemble import BaggingClassifier
from sklearn.naive_bayes import GaussianNB
from table_factories import to_polars

import adframe as adf

NEW = make_table(40, seed=1).select("c", "b", "a", note=pl.lit("007"))
INVALID = NEW.with_columns(a=NEW["a"].clone().scatter([3, 20], [None, float("inf")]))


@pytest.fixture(scope="module", params=["active", "grade", "amount"])
def model(request):
    return fit_model(labels=request.param, model=None, n_bootstrap=2)


def test_predict_any_table_library_is_identical(model, kind):
    assert_frame_equal(to_polars(model.predict(kind(NEW))), model.predict(NEW), check_exact=True)
    annotated = to_polars(model.annotate(kind(INVALID)))
    assert_frame_equal(annotated, model.annotate(INVALID), check_exact=True)


@pytest.mark.slow
def test_fit_any_table_library_is_identical(kind):
    train = make_table(120).select(*FEATURES, "active", batch=pl.int_range(120) // 2)
    options = {"features": None, "groups": "batch", "model": GaussianNB()}
    model, expected = fit_model(kind(train), **options), fit_model(train, **options)
    assert_frame_equal(model.predict(NEW), expected.predict(NEW))
    assert_frame_equal(
        model.eval(kind(train), "active").metrics, expected.eval(train, "active").metrics
    )


def test_annotate_empty_table_returns_empty_table(model, kind):
    assert to_polars(model.annotate(kind(NEW[:0]))).shape == (0, model.annotate(NEW).width)


def test_annotate_single_row_matches_batch(model):
    single_rows = pl.concat(model.annotate(INVALID[row : row + 1]) for row in range(5))
    assert_frame_equal(single_rows, model.annotate(INVALID)[:5], check_exact=True)


def test_annotate_invalid_row_is_unknown(model):
    rows = model.annotate(INVALID)[[3, 20]].drop(NEW.columns)
    assert rows["ad_status"].to_list() == ["unknown", "unknown"]
    assert rows["in_domain"].to_list() == [False, False]
    if model.task_ != "regression":
        assert rows["reliable"].to_list() == [False, False]
    scores = rows.drop("ad_status", "in_domain", "reliable", strict=False)
    assert all(column.is_null().all() for column in scores)


def test_predict_invalid_row_raises(kind):
    in_memory = kind.name in ("polars", "pandas", "arrow")
    with pytest.raises(ValueError, match=("Row 3" if in_memory else "A row") + ".*'a'"):
        to_polars(fit_model().predict(kind(INVALID)))


def test_predict_array_or_indexed_frame_matches_type(model):
    array = NEW[FEATURES].to_numpy()
    expected = model.predict(array)
    assert isinstance(expected, pd.DataFrame)
    assert isinstance(model.annotate(array), pl.DataFrame)
    pd.testing.assert_frame_equal(
        model.predict(da.from_array(array, chunks=15)).compute(), expected
    )
    indexed = NEW.to_pandas().set_axis([7] * 40)
    pd.testing.assert_frame_equal(model.predict(indexed), expected.set_axis([7] * 40))


def test_annotate_lazy_table_declares_schema(model, tmp_path):
    expected = model.annotate(INVALID)
    assert model.annotate(INVALID.lazy()).collect_schema() == expected.schema
    model.annotate(dd.from_pandas(INVALID.to_pandas(), npartitions=2)).to_parquet(tmp_path)
    written = pl.read_parquet(tmp_path / "*.parquet").select(expected.columns)
    assert_frame_equal(written, expected)


@pytest.mark.slow
def test_annotate_dask_cluster_matches_local():
    model, frame = fit_model(model=GaussianNB()), dd.from_pandas(INVALID.to_pandas(), npartitions=3)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **local):
        assert_frame_equal(to_polars(model.annotate(frame)), model.annotate(INVALID))
        refitted = fit_model(
            dd.from_pandas(make_table().to_pandas(), npartitions=3), model=GaussianNB()
        )
    assert_frame_equal(refitted.annotate(INVALID), model.annotate(INVALID))


def test_expr_scan_filter_matches_eager(tmp_path):
    model = fit_model()
    INVALID.write_parquet(tmp_path / "invalid.parquet", row_group_size=8)
    filtered = pl.scan_parquet(tmp_path / "invalid.parquet").filter(
        model.expr().struct.field("reliable")
    )
    assert_frame_equal(filtered.collect(), INVALID.filter(model.annotate(INVALID)["reliable"]))
    NEW.write_parquet(tmp_path / "new.parquet", row_group_size=8)
    lazy = model.predict(pl.scan_parquet(tmp_path / "new.parquet")).filter("reliable")
    assert_frame_equal(lazy.collect(), model.predict(NEW).filter("reliable"))


def test_annotate_multiple_threads_keeps_warning_filters():
    model = fit_model(model=BaggingClassifier(GaussianNB(), 5), n_bootstrap=3)
    before = list(warnings.filters)
    parts = pl.concat([NEW.lazy()] * 20)
    assert len(model.annotate(parts).collect(engine="streaming")) == 800
    assert warnings.filters == before


def test_annotate_refit_does_not_change_lazy_result():
    model = fit_model()
    lazy, expected = model.annotate(NEW.lazy()), model.annotate(NEW)
    model.domain_.fit(make_table(seed=3), features=FEATURES)
    assert_frame_equal(model.annotate(NEW), expected)
    model.fit(make_table(seed=3), "grade", features=FEATURES, model=GaussianNB())
    assert_frame_equal(lazy.collect(), expected)


def test_annotate_name_collision_requires_prefix():
    model, scored = fit_model(), NEW.with_columns(score=1)
    with pytest.raises(adf.InputError, match="prefix="):
        model.annotate(scored)
    assert model.annotate(scored, prefix="m_")["m_score"].equals(model.predict(NEW)["score"])


def test_fit_dropped_rows_keep_indices_and_ids():
    train = make_table().with_row_index("name").with_columns(pl.col("a").shift(1))
    with pytest.warns(adf.AdframeWarning, match="Dropped 1"):
        model = fit_model(train, id="name", missing="drop")
    result = model.predict(train[5:8])
    assert result["ad_nearest_train"].to_list() == result["ad_nearest_id"].to_list() == [5, 6, 7]
    assert model.eval()["accuracy"] > 0.6


def test_fit_vector_and_packed_fingerprints_are_identical():
    bits = np.random.default_rng(0).random((200, 64)) < 0.4
    packed = pl.Series([bytes(row) for row in np.packbits(bits, axis=1)])
    results = []
    for column in pl.Series(bits.astype(np.uint8)), packed:
        train = pl.DataFrame({"bits": column, "active": bits[:, 3]})
        model = fit_model(train, features=None, domain=adf.ApplicabilityDomain(metric="tanimoto"))
        results.append(model.predict(train))
        assert model.eval()["accuracy"] > 0.95
    assert_frame_equal(*results)


def test_fit_pandas_category_labels_keep_values():
    train = (
        make_table().to_pandas().assign(active=lambda frame: pd.Categorical(frame["active"] + 3))
    )
    assert fit_model(train, label_pos=4).classes_ == [3, 4]
    assert fit_model(train, train["active"], label_pos=3).classes_ == [4, 3]
