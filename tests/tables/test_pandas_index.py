"""A pandas index is not a default feature, and `quarantine` writes it."""

import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import adframe as adf

READERS = {
    "lazy": pl.scan_parquet,
    "filtered_lazy": lambda path: pl.scan_parquet(path).filter(pl.col("a") > 0),
    "table": pq.read_table,
    "dataset": ds.dataset,
    "stream": lambda path: pq.read_table(path).to_reader(),
}
INDEXES = {
    "named_range": pd.RangeIndex(6, name="key"),
    "offset_range": pd.RangeIndex(10, 16),
    "reversed_range": pd.RangeIndex(5, -1, -1),
    "integer": pd.Index([3, 3, 1, 8, 9, 0]),
    "object": pd.Index(list("uvwxyz"), dtype=object, name="key"),
    "datetime": pd.date_range("2024", periods=6, tz="UTC"),
    "multi": pd.MultiIndex.from_product([["x", "y"], [1, 2, 3]], names=["plate", None]),
}


def get_feature_names(table, **options):
    return list(adf.ApplicabilityDomain().fit(table, **options).feature_names_in_)


@pytest.fixture
def indexed_path(train, tmp_path):
    frame = train["a", "b"].to_pandas().rename_axis("key")
    frame.to_parquet(tmp_path / "train.parquet", index=True)
    return tmp_path / "train.parquet"


@pytest.mark.parametrize("name", ["__index_level_0__", "__null_dask_index__"])
def test_fit_unnamed_saved_index_is_not_a_feature(train, kind, name):
    assert get_feature_names(kind(train["a", "b"].with_row_index(name))) == ["a", "b"]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("features", [None, cs.numeric()], ids=["default", "selector"])
def test_fit_declared_index_is_not_a_feature(indexed_path, reader, features):
    assert get_feature_names(READERS[reader](indexed_path), features=features) == ["a", "b"]


@pytest.mark.parametrize("features", [["a", "key"], [0, 2], cs.by_name("a", "key")], ids=str)
def test_fit_explicitly_selected_index_is_a_feature(indexed_path, features):
    assert get_feature_names(pq.read_table(indexed_path), features=features) == ["a", "key"]


@pytest.mark.parametrize("name", INDEXES)
def test_quarantine_non_default_index_is_preserved(domain, batch, name, tmp_path):
    index, paths = INDEXES[name], [tmp_path / "passed.parquet", tmp_path / "rejected.parquet"]
    domain.quarantine(batch.to_pandas().set_axis(index), *paths)
    for path, row_indices in zip(paths, ([0, 2, 5], [1, 3, 4]), strict=True):
        actual = pd.read_parquet(path).index
        assert (list(actual), actual.names) == (list(index[row_indices]), index.names)


def test_quarantine_default_index_is_omitted(domain, batch, tmp_path):
    domain.quarantine(batch.to_pandas(), tmp_path / "passed.parquet", tmp_path / "rejected.parquet")
    assert pq.read_schema(tmp_path / "passed.parquet").names == batch.columns


def test_quarantine_object_column_has_one_type_in_all_batches(domain, batch, tmp_path, monkeypatch):
    monkeypatch.setattr("adframe._tables.batching.MAX_BATCH_BYTES", 1)
    frame = batch.to_pandas().assign(extra=pd.Series([None, None, 1, 1, 1, 2.5], dtype=object))
    domain.quarantine(frame, tmp_path / "passed.parquet", tmp_path / "rejected.parquet")
    assert pq.read_table(tmp_path / "passed.parquet")["extra"].to_pylist() == [None, 1, 2.5]
