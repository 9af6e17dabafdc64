"""Dask and hive-partitioned outputs of `quarantine` on a local disk."""

import stat
import threading
import time

import dask
import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from distributed import Client

import adframe as adf
from adframe._storage import hive_writer, table_writer
from adframe._storage.hive_writer import HiveWriter
from adframe._storage.table_writer import TableWriter

INSIDE = {"a": 2.0, "b": 300.0, "c": 0.0}
OUTSIDE = {"a": 2.0, "b": 9000.0, "c": 0.0}


def create_partition(index=None, **columns):
    """Return one passing and one rejected row."""
    frame = pd.DataFrame([INSIDE, OUTSIDE]).assign(**columns)
    return frame if index is None else frame.set_axis(index)


def create_dask_frame(*partitions):
    tasks = [dask.delayed(each, traverse=False) for each in partitions]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(tasks, meta=partitions[0].iloc[:0], verify_meta=False)


def read_partitioned(path, **types):
    partitioning = pyarrow.dataset.partitioning(pa.schema(types), flavor="hive")
    return pl.DataFrame(pyarrow.dataset.dataset(path, partitioning=partitioning).to_table())


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_dask_quarantine_with_differing_partition_types_writes_one_schema(domain, tmp_path, suffix):
    dask_frame = create_dask_frame(
        create_partition(
            pd.RangeIndex(7, 9, name="key"),
            note=pd.Series([None, None], dtype=object),
            label=pd.Categorical([None, None]),
            amount=[1, 2],
        ),
        create_partition(
            pd.Index([30, 20], name="key"),
            note=pd.Series(["x", None], dtype=object),
            label=pd.Categorical(["5", "6"], list(map(str, range(300)))),
            amount=[0.5, 1.5],
        ),
        create_partition(
            pd.Index([40, 41], dtype="int32", name="key"),
            note=float("nan"),
            label=pd.Categorical(["u", "v"]),
            amount=[3, 4],
        ),
    )
    passed, rejected = tmp_path / f"passed{suffix}", tmp_path / f"rejected{suffix}"
    domain.quarantine(dask_frame, passed, rejected)
    read_table = (
        pq.read_table if suffix == ".parquet" else lambda path: pa.ipc.open_file(path).read_all()
    )
    for directory, expected in [
        (passed, [(7, None, None, 1.0), (30, "x", "5", 0.5), (40, None, "u", 3.0)]),
        (rejected, [(8, None, None, 2.0), (20, None, "6", 1.5), (41, None, "v", 4.0)]),
    ]:
        table = pa.concat_tables(map(read_table, sorted(directory.iterdir())))
        assert pl.DataFrame(table)["key", "note", "label", "amount"].rows() == expected
        assert table.to_pandas().index.name == "key"


def test_dask_quarantine_with_incompatible_types_raises(domain, tmp_path):
    dask_frame = create_dask_frame(create_partition(note=[1, 2]), create_partition(note=["x", "y"]))
    with pytest.raises(adf.InputError, match="'note' has incompatible types"):
        domain.quarantine(dask_frame, tmp_path / "passed")
    assert list(tmp_path.iterdir()) == []


def test_dask_quarantine_with_offset_range_index_keeps_labels(domain, tmp_path):
    table = pd.DataFrame([INSIDE] * 4, index=pd.RangeIndex(50, 54))
    domain.quarantine(dd.from_pandas(table, npartitions=2), tmp_path / "passed")
    assert list(pd.read_parquet(tmp_path / "passed").index) == [50, 51, 52, 53]


WRITE_STARTED, WRITE_FINISHED = threading.Event(), threading.Event()


def fail_after_write_starts():
    assert WRITE_STARTED.wait(60)
    raise ZeroDivisionError


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["threads", "distributed"])
def test_dask_quarantine_with_failing_partition_waits_for_running_tasks(
    domain, tmp_path, monkeypatch, scheduler
):
    WRITE_STARTED.clear()
    WRITE_FINISHED.clear()
    open_file = TableWriter.__init__

    def open_file_slowly(writer, location):
        WRITE_STARTED.set()
        time.sleep(0.5)
        open_file(writer, location)
        WRITE_FINISHED.set()

    monkeypatch.setattr(TableWriter, "__init__", open_file_slowly)
    tasks = [dask.delayed(create_partition)(), dask.delayed(fail_after_write_starts)()]
    dask_frame = dd.from_delayed(tasks, meta=create_partition().iloc[:0])
    cluster_options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(num_workers=2)
        if scheduler == "threads"
        else Client(processes=False, protocol="tcp://", host="127.0.0.1", **cluster_options)
    ):
        with pytest.raises(ZeroDivisionError):
            domain.quarantine(dask_frame, tmp_path / "passed")
        assert WRITE_FINISHED.is_set()
    assert list(tmp_path.iterdir()) == []


def test_dask_quarantine_over_private_directory_keeps_mode(domain, tmp_path):
    (tmp_path / "passed").mkdir(0o700)
    modes = []

    def record_modes():
        modes.extend(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir())
        return create_partition()

    dask_frame = dd.from_delayed([dask.delayed(record_modes)()], meta=create_partition().iloc[:0])
    domain.quarantine(dask_frame, tmp_path / "passed")
    record_modes()
    assert modes == [0o700] * 3  # the target and the staging directory, then the new target


def test_quarantine_with_partition_by_replaces_whole_directory(kind, domain, batch, tmp_path):
    passed, rejected = tmp_path / "run[1]" / "a%20b", tmp_path / "rejected"
    domain.quarantine(kind(batch), passed.as_uri(), partition_by="name")
    table = batch.with_columns(year=pl.Series([1, 1, 2, 2, 1, 1]))
    domain.quarantine(kind(table), passed, rejected, partition_by=["note", "year"])
    for path, expected in [(passed, table[[0, 2, 5]]), (rejected, table[[1, 3, 4]])]:
        actual = read_partitioned(path, note=pa.string(), year=pa.int64())
        assert actual.select(table.columns).sort("name").equals(expected)
    assert list(passed.parent.iterdir()) == [passed]


def test_partition_values_with_special_characters_round_trip(domain, tmp_path, monkeypatch):
    monkeypatch.setattr(hive_writer, "_BUFFER_BYTES", 1)
    values = ["../../x", "..", "a/b", "a%2Fb", "k=v", "a b", "é\n", "[1]*", "01", "", None]
    table = pl.DataFrame([INSIDE] * 33).with_columns(site=pl.Series(values * 3)).with_row_index()
    with HiveWriter(tmp_path, "part.0", ".parquet", ["site"]) as writer:
        for rows in table.iter_slices(7):
            writer.write(rows.to_arrow(compat_level=pl.CompatLevel.newest()))
        writer.finish()
    assert len(list(tmp_path.glob("*/*"))) == len(values)
    expected = table["index", "site"].rows()
    assert sorted(read_partitioned(tmp_path, site=pa.string())["index", "site"].rows()) == expected
    query = f"select index, site from '{tmp_path}/*/*.parquet' order by index"
    assert duckdb.sql(query).fetchall() == expected


def test_partitioned_quarantine_without_rejected_rows_writes_schema(kind, domain, batch, tmp_path):
    domain.quarantine(kind(batch[[0, 2, 5]]), rejected=tmp_path / "out", partition_by="note")
    rejected = pl.read_parquet(tmp_path / "out")
    assert rejected.is_empty()
    assert {"note", "ad_reason"} <= set(rejected.columns)


@pytest.mark.parametrize(
    ("partition_by", "value", "message"),
    [
        ("absent", "x", "must name distinct columns"),
        (["site", "site"], "x", "must name distinct columns"),
        ("_hidden", "x", "Readers skip"),
        ("site", [1], "has the type"),
        ("site", "x" * 300, "limit is 255"),
        ("site", "__HIVE_DEFAULT_PARTITION__", "convert to null"),
        ("name", "x", "more than 2 partitions"),
    ],
)
def test_quarantine_with_invalid_partitioning_keeps_previous_output(
    domain, batch, tmp_path, monkeypatch, partition_by, value, message
):
    domain.quarantine(batch, tmp_path / "out", partition_by="note")
    expected = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(hive_writer, "MAX_PARTITIONS", 2)
    table = batch.with_columns(site=pl.lit(value), _hidden=1)
    with pytest.raises(adf.InputError, match=message):
        domain.quarantine(table, tmp_path / "out", partition_by=partition_by)
    assert sorted(tmp_path.rglob("*")) == expected


def test_writer_with_wide_rows_bounds_row_group_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(table_writer, "_ROW_GROUP_BYTES", 100_000)
    table = pa.table({"text": [f"{row:04096}" for row in range(500)]})
    with TableWriter(tmp_path / "out.parquet") as writer:
        writer.write(table)
        writer.commit()
    metadata = pq.read_metadata(tmp_path / "out.parquet")
    assert max(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)) < 50
    assert pq.read_table(tmp_path / "out.parquet").equals(table)
