"""Delta Lake tables, unsupported table formats and unfinished writes."""

import base64
import json
import struct
from pathlib import Path

import deltalake
import polars as pl
import pytest
from polars.testing import assert_frame_equal


@pytest.fixture
def delta_rows(run_command, reference):
    """Write the Delta table ``lake``, with stale data files, and return its current rows."""
    rows = reference.with_columns(
        row=pl.int_range(120), lab=pl.Series(["07", "a b/%20", None] * 40)
    )
    deltalake.write_deltalake("lake", rows.with_columns(x=99.0).to_arrow(), partition_by="lab")
    deltalake.write_deltalake("lake", rows.to_arrow(), mode="overwrite")
    deltalake.DeltaTable("lake").delete("row < 30")
    return rows[30:]


def add_deletion_vector(root, deleted_indices):
    """Commit an inline deletion vector, encoded as the Delta protocol specifies."""
    log = Path(root, "_delta_log")
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    add = next(action["add"] for action in actions if "add" in action)
    count = len(deleted_indices)
    bitmap = struct.pack(
        f"<IQIIIHHI{count}H", 1681511377, 1, 0, 12346, 1, 0, count - 1, 16, *deleted_indices
    )
    vector = {
        "storageType": "i",
        "pathOrInlineDv": base64.z85encode(bitmap + bytes(-len(bitmap) % 4)).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": count,
    }
    commit = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))


@pytest.mark.parametrize("argument", ["lake", "lake/", "lake/*", "lake/**", "lake/*/*.parquet"])
def test_delta_table_stale_files_are_skipped(score_inputs, delta_rows, argument):
    assert_frame_equal(score_inputs(argument)[delta_rows.columns].sort("row"), delta_rows)


@pytest.mark.parametrize("pattern", ["lab=07", "lab=07/*.parquet"])
def test_delta_partition_expanded_by_shell_reads_active_rows(score_inputs, delta_rows, pattern):
    actual = score_inputs(*Path("lake").glob(pattern))[delta_rows.columns]
    assert_frame_equal(actual.sort("row"), delta_rows.filter(lab="07"))


def test_delta_table_added_column_is_null_in_older_files(score_inputs, delta_rows):
    new_rows = delta_rows[:1].with_columns(row=pl.lit(500, pl.Int64), note=pl.lit("new"))
    deltalake.write_deltalake("lake", new_rows.to_arrow(), mode="append", schema_mode="merge")
    assert score_inputs("lake").sort("row")["note"].to_list() == [None] * 90 + ["new"]


@pytest.mark.parametrize("is_distributed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_delta_deletion_vector_removes_rows(score_inputs, reference, request, is_distributed):
    deltalake.write_deltalake(
        "lake",
        reference.with_columns(lab=pl.lit("a b")).to_arrow(),
        partition_by="lab",
        configuration={"delta.enableDeletionVectors": "true"},
    )
    add_deletion_vector("lake", [0, 7, 100])
    Path("lake").rename("lake [1] %20")
    options = request.getfixturevalue("scheduler_arguments") if is_distributed else ()
    expected = reference.filter(~pl.row_index().is_in([0, 7, 100]))
    assert_frame_equal(score_inputs("lake [1] %20", *options)["x", "y"], expected)


def test_delta_column_mapping_is_rejected(run_command, reference):
    configuration = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake("lake", reference.to_arrow(), configuration=configuration)
    assert "'columnMapping'" in run_command("check xy.adf lake", expected_code=2).stderr


def test_delta_table_without_rows_fails_the_gate(run_command, delta_rows):
    deltalake.DeltaTable("lake").delete()
    assert (
        json.loads(run_command("check xy.adf lake --json", expected_code=1).stdout)["n_rows"] == 0
    )


def test_delta_table_missing_active_file_is_an_error(run_command, delta_rows):
    (path := Path(deltalake.DeltaTable("lake").file_uris()[0])).unlink()
    assert path.name in run_command("check xy.adf lake", expected_code=2).stderr


def write_files(reference, data_path, marker_path):
    for path in (data_path, marker_path):
        Path("feed", path).parent.mkdir(parents=True, exist_ok=True)
    Path("feed", marker_path).write_text('{"removed": ["0.parquet"]}')
    reference.write_parquet(Path("feed", data_path))


@pytest.mark.parametrize("argument", ["feed", "feed/**/*.parquet", "feed/data"])
@pytest.mark.parametrize(
    ("marker_path", "expected"),
    [
        ("metadata/00001-ab.metadata.json", "Apache Iceberg"),
        (".hoodie/hoodie.properties", "Apache Hudi"),
        ("_versions/1.manifest", "Lance"),
        ("snapshot/snapshot-1", "Apache Paimon"),
        ("_spark_metadata/0", "Spark Structured Streaming"),
        ("data/delete_delta_0000002_0000002_0000/0.parquet", "Hive ACID"),
        ("data/ducklake-01970e4c-5a3f-7b21-9c4d-0123456789ab.parquet", "DuckLake"),
        ("data/_temporary/0/1.parquet", "unfinished write"),
        ("data/.spark-staging-1/1.parquet", "unfinished write"),
        ("data/_started_42", "unfinished write"),
        ("data/_committed_42", "Databricks"),
    ],
)
def test_directory_with_marker_is_rejected(run_command, reference, argument, marker_path, expected):
    write_files(reference, "data/0.parquet", marker_path)
    assert expected in run_command("score xy.adf", argument, expected_code=2).stderr


@pytest.mark.parametrize("argument", ["feed/lab=1", "feed/lab=1/*"])
@pytest.mark.parametrize("marker_path", ["_temporary/0", "lab=1/1.parquet._COPYING_"])
def test_partition_of_unfinished_write_is_rejected(run_command, reference, argument, marker_path):
    write_files(reference, "lab=1/0.parquet", marker_path)
    assert "unfinished write" in run_command("score xy.adf", argument, expected_code=2).stderr


def test_remote_output_without_success_marker_is_rejected(run_command, score_inputs, reference):
    write_files(reference, "lab=1/part.0.0123456789ab.parquet", "_SUCCESS")
    assert len(score_inputs("feed")) == len(reference)
    Path("feed/_SUCCESS").unlink()
    assert "unfinished write" in run_command("score xy.adf feed", expected_code=2).stderr


@pytest.mark.parametrize("name", ["metadata", "snapshot", "base_1", "delta_20270101_20270102"])
def test_directory_with_similar_name_is_read(score_inputs, reference, name):
    write_files(reference, f"{name}/0.parquet", "_SUCCESS")
    assert_frame_equal(score_inputs("feed")["x", "y"], reference)
