"""Tables whose rows are large because of a text column that is not a feature."""

import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import adframe as adf
from adframe._tables import open_table

ROW_COUNT, TEXT_BYTES = 120_000, 4096
MEMORY_SCRIPT = """
import re, sys
from pathlib import Path
import duckdb, polars as pl, pyarrow.dataset as ds
import adframe as adf

def read_memory_bytes(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

path = sys.argv[1]
sample = pl.DataFrame({"x": [index / 100 for index in range(90)]})
domain = adf.ApplicabilityDomain(n_jobs=2).fit(sample)
domain.quarantine(sample, "passed.parquet", "rejected.parquet")
source = SOURCE
Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
baseline = read_memory_bytes("VmRSS")
summary = domain.quarantine(source, "passed.parquet", "rejected.parquet")
print(summary.n_rows, read_memory_bytes("VmHWM") - baseline)
"""
QUERIES = {
    "scan": lambda scan: scan,
    "row_wise": lambda scan: scan.with_row_index().with_columns(pl.col("x") * 2),
    "head": lambda scan: scan.slice(30, 200),
    "filter": lambda scan: scan.filter(pl.col("x") > 0.5),
    "window": lambda scan: scan.with_columns(pl.col("x").cum_sum()),
    "sort": lambda scan: scan.sort("x", descending=True),
    "empty": lambda scan: scan.head(0),
}


def create_frame(row_count, text_bytes):
    text = pl.int_range(row_count).cast(pl.String).str.pad_end(text_bytes, ".")
    return pl.select(x=pl.Series(np.linspace(0, 1, row_count)), text=text)


@pytest.fixture(scope="module")
def large_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("wide_rows") / "feed.parquet"
    create_frame(ROW_COUNT, TEXT_BYTES).write_parquet(path, row_group_size=ROW_COUNT)
    return path


@pytest.fixture
def small_path(tmp_path, monkeypatch):
    monkeypatch.setattr("adframe._tables.parquet_scan.SLICE_BYTES", 5000)
    monkeypatch.setattr("adframe._tables.batching.MAX_BATCH_BYTES", 5000)
    create_frame(500, 100).write_parquet(tmp_path / "feed.parquet")
    return tmp_path / "feed.parquet"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "source",
    [
        "pl.scan_parquet(path)",
        "ds.dataset(path)",
        "duckdb.read_parquet(path)",
        "pl.read_parquet(path)",
    ],
)
def test_quarantine_wide_rows_uses_less_memory_than_one_copy(large_path, source, tmp_path):
    command = [sys.executable, "-c", MEMORY_SCRIPT.replace("SOURCE", source), large_path]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert process.returncode == 0, process.stderr
    row_count, added_bytes = map(int, process.stdout.split()[-2:])  # after DuckDB's progress bar
    assert row_count == ROW_COUNT
    assert added_bytes < ROW_COUNT * TEXT_BYTES


def test_iterate_records_wide_rows_are_limited_by_bytes(kind, monkeypatch):
    if kind.name == "dask":
        pytest.skip("each partition goes through the pandas adapter")
    monkeypatch.setattr("adframe._tables.batching.MAX_BATCH_BYTES", 50_000)
    frame = create_frame(500, 1000)
    batches = [batch for batch, _ in open_table(kind(frame)).iterate_records(["x"])]
    assert max(map(len, batches)) <= 125
    assert pa.concat_tables(batches)["text"].to_pylist() == frame["text"].to_list()


@pytest.mark.parametrize("name", QUERIES)
def test_iterate_chunks_parquet_query_equals_collect(small_path, name):
    query = QUERIES[name](pl.scan_parquet(small_path))
    table = open_table(query)
    assert_frame_equal(pl.concat(table.iterate_chunks(table.column_names)), query.collect())


def test_iterate_chunks_file_replaced_during_read_raises_input_error(small_path):
    chunks = open_table(pl.scan_parquet(small_path)).iterate_chunks(["x", "text"])
    next(chunks)
    replacement = small_path.with_name("replacement.parquet")
    replacement.write_bytes(small_path.read_bytes())
    replacement.replace(small_path)
    with pytest.raises(adf.InputError, match="modified while it was read"):
        list(chunks)


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize("partitioning", ["hive", ds.HivePartitioning.discover(True)])
def test_iterate_records_partitioned_dataset_equals_scanner(tmp_path, is_filtered, partitioning):
    complete = create_frame(9, 5).to_arrow()
    incomplete = pa.table({"x": pa.array([1, 2], pa.int32())})
    for site, table in {"1": complete, "2": incomplete, "3": complete[:0]}.items():
        (tmp_path / f"site={site}").mkdir()
        pq.write_table(table, tmp_path / f"site={site}" / "part.parquet", row_group_size=4)
    dataset = ds.dataset(tmp_path, partitioning=partitioning)
    dataset = dataset.filter(ds.field("x") > 0.5) if is_filtered else dataset
    actual = pa.concat_tables(batch for batch, _ in open_table(dataset).iterate_records(["x"]))
    assert actual.schema == dataset.schema
    assert actual.to_pylist() == dataset.to_table().to_pylist()
