"""Inputs, domains and outputs at URLs, on loopback servers."""

import functools
import http.server
import threading
from pathlib import Path

import deltalake
import polars as pl
import pytest
from polars.testing import assert_frame_equal

pytestmark = pytest.mark.slow


@pytest.fixture
def storage_arguments(s3_bucket):
    return [f"--storage-option={key}={value}" for key, value in s3_bucket.storage_options.items()]


def upload_directory(bucket, directory):
    for path in filter(Path.is_file, Path(directory).rglob("*")):
        with bucket.filesystem.open(f"{bucket.url}/{path.as_posix()}", "wb") as file:
            file.write(path.read_bytes())


@pytest.mark.parametrize("pattern", ["", "/", "/*/*.csv", "/**", "/lab=0[12]"])
def test_s3_partitioned_directory_is_read(
    score_inputs, reference, s3_bucket, storage_arguments, pattern
):
    expected = reference.with_columns(lab=pl.Series(["01"] * 60 + ["02"] * 60))
    for (lab,), rows in expected.group_by("lab"):
        (directory := Path(f"run[1] %20/lab={lab}")).mkdir(parents=True)
        rows.drop("lab").write_csv(directory / "0.csv")
    upload_directory(s3_bucket, "run[1] %20")
    actual = score_inputs(f"{s3_bucket.url}/run[1] %20{pattern}", *storage_arguments)
    assert_frame_equal(actual[expected.columns], expected)


@pytest.mark.parametrize("pattern", ["", "/lab=07", "/*/*.parquet"])
def test_s3_delta_table_stale_files_are_skipped(
    score_inputs, reference, s3_bucket, storage_arguments, pattern
):
    rows = reference.with_columns(lab=pl.lit("07"))
    deltalake.write_deltalake("lake", rows.to_arrow(), partition_by="lab")
    deltalake.write_deltalake("lake", rows[:9].to_arrow(), mode="overwrite")
    deltalake.DeltaTable("lake").create_checkpoint()
    upload_directory(s3_bucket, "lake")
    actual = score_inputs(f"{s3_bucket.url}/lake{pattern}", *storage_arguments)
    assert_frame_equal(actual[rows.columns], rows[:9])


def test_s3_outputs_receive_storage_options(run_command, reference, s3_bucket, storage_arguments):
    url = s3_bucket.url
    reference.write_csv("a.csv")
    run_command(f"score xy.adf a.csv -o {url}/s[1].parquet", *storage_arguments)
    outputs = f"--passed {url}/passed.csv --report {url}/r.html"
    run_command(f"check xy.adf {url}/s[1].parquet --prefix b_ {outputs}", *storage_arguments)
    with s3_bucket.filesystem.open(f"{url}/passed.csv") as file:
        assert_frame_equal(pl.read_csv(file.read())["x", "y"], reference)
    assert b"<html" in s3_bucket.filesystem.cat_file(f"{url}/r.html")
    line = f"score xy.adf {url}/passed.csv -o {url}/passed.csv"
    assert "replace an input" in run_command(line, *storage_arguments, expected_code=2).stderr


def test_s3_domain_receives_storage_options(run_command, reference, s3_bucket, storage_arguments):
    reference.write_csv("a.csv")
    expected = run_command(f"fit a.csv -o {s3_bucket.url}/m.adf", *storage_arguments).stdout
    assert run_command(f"info {s3_bucket.url}/m.adf", *storage_arguments).stdout.startswith(
        expected
    )


def test_http_file_with_query_is_read(score_inputs, reference, tmp_path):
    reference.write_parquet("a.parquet")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            actual = score_inputs(f"http://127.0.0.1:{server.server_port}/a.parquet?version=2")
        finally:
            server.shutdown()
    assert_frame_equal(actual["x", "y"], reference)
