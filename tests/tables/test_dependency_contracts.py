"""The private Polars and Dask APIs that the adapters use. A failure means that one changed."""

import io

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pytest
from distributed import Client

from adframe._parallel.dask_broadcast import get_current_client
from adframe._tables.parquet_scan import ParquetScan


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"part.{index}.parquet" for index in range(3)]
    for path in paths:
        pl.DataFrame({"x": [1.0, 2.0], "text": ["p", "q"]}).write_parquet(path)
    return paths


@pytest.mark.parametrize(
    ("build_query", "columns", "is_sliceable"),
    [
        (lambda scan: scan, None, True),
        (lambda scan: scan.select("text"), ["text"], True),
        (lambda scan: scan.select("text", "x").drop("x"), ["text"], True),
        (lambda scan: scan.select(pl.col("x") * 2), ["x"], True),
        (lambda scan: scan.with_columns(y=pl.col("x") * 2), None, True),
        (lambda scan: scan.filter(pl.col("x") > 1), None, False),
        (lambda scan: scan.with_columns(pl.col("x").cum_sum()), None, False),
        (lambda scan: scan.sort("x"), None, False),
    ],
    ids=["scan", "projection", "drop", "select", "with_columns", "filter", "window", "sort"],
)
def test_polars_plan_parquet_query_exposes_scan(paths, build_query, columns, is_sliceable):
    actual = ParquetScan.from_query(build_query(pl.scan_parquet(paths)))
    assert actual == ParquetScan(paths, columns, is_sliceable)


def test_polars_plan_other_source_has_no_scan(paths, tmp_path):
    scan = pl.scan_parquet(paths[0])
    scan.sink_ipc(tmp_path / "rows.arrow")
    queries = [
        scan.collect().lazy(),
        scan.join(scan, "x"),
        pl.scan_ipc(tmp_path / "rows.arrow"),
        pl.scan_parquet(io.BytesIO(paths[0].read_bytes())),
    ]
    assert list(map(ParquetScan.from_query, queries)) == [None] * len(queries)


@pytest.mark.parametrize("index", [pd.RangeIndex(2), pd.Index([5, 9], name="key")])
def test_dask_meta_is_empty_frame_with_same_dtypes_and_index(index):
    frame = pd.DataFrame({"x": [1.0, 2.0], "count": [1, 2]}, index)
    actual = dd.from_pandas(frame, npartitions=2)._meta
    pd.testing.assert_frame_equal(actual, frame.iloc[:0], check_index_type=True)


@pytest.mark.slow
def test_dask_scheduler_is_bound_to_active_client():
    options = {"n_workers": 0, "protocol": "tcp://", "host": "127.0.0.1"}
    with Client(dashboard_address="127.0.0.1:0", **options) as client:
        assert get_current_client() is client
    assert get_current_client() is None
