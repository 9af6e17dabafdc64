"""`quarantine` against an S3 server on the loopback interface."""

import io
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import dask
import dask.dataframe as dd
import polars as pl
import pytest
import s3fs

import adframe as adf

pytestmark = pytest.mark.slow


def read_objects(bucket):
    filesystem = bucket.filesystem
    return {key.partition("/")[2]: filesystem.cat_file(key) for key in filesystem.find(bucket.url)}


def read_names(objects, prefix):
    parts = (v for key, v in objects.items() if key.startswith(prefix) and key.endswith("parquet"))
    return sorted(name for part in parts for name in pl.read_parquet(io.BytesIO(part))["name"])


@pytest.fixture
def dask_frame(batch):
    return dd.from_pandas(batch.to_pandas(), npartitions=3)


@pytest.mark.parametrize("partition_by", [None, "note"])
@pytest.mark.parametrize("is_dask", [False, True])
def test_quarantine_on_s3_replaces_previous_output(
    s3_bucket, domain, batch, dask_frame, is_dask, partition_by
):
    passed, rejected = "run[1]/a%20b.parquet", "run[1]/rejected.parquet"
    options = {"partition_by": partition_by, "storage_options": s3_bucket.storage_options}
    for table in [dask_frame, dask_frame.partitions[0]] if is_dask else [batch, batch[:2]]:
        domain.quarantine(
            table, f"{s3_bucket.url}/{passed}", f"{s3_bucket.url}/{rejected}", **options
        )
    objects = read_objects(s3_bucket)
    assert (read_names(objects, passed), read_names(objects, rejected)) == (["n0"], ["n1"])
    is_directory = bool(is_dask or partition_by)
    assert (f"{passed}/_SUCCESS" in objects) == is_directory
    assert len(objects) == (4 if is_directory else 2)


def test_dask_quarantine_on_worker_processes_uses_storage_options(s3_bucket, domain, dask_frame):
    # With the default pool, each `compute` would start a new process.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, dask.config.set(scheduler="processes", pool=pool):
        domain.quarantine(
            dask_frame, f"{s3_bucket.url}/out", storage_options=s3_bucket.storage_options
        )
    options = s3_bucket.storage_options
    actual = dd.read_parquet(f"{s3_bucket.url}/out", storage_options=options).compute()
    assert list(actual["name"]) == ["n0", "n2", "n5"]


@pytest.mark.parametrize("operation", ["complete_multipart_upload", "copy_object"])
def test_dask_quarantine_with_failed_request_keeps_previous_output(
    s3_bucket, domain, dask_frame, monkeypatch, operation
):
    url, options = f"{s3_bucket.url}/out", s3_bucket.storage_options
    domain.quarantine(dask_frame, url, storage_options=options)
    expected, call_s3, marker_states = read_objects(s3_bucket), s3fs.S3FileSystem._call_s3, []

    async def fail_last_part(filesystem, method, *arguments, **parameters):
        if method == operation and "part.2." in parameters["Key"]:
            marker_states.append(await filesystem._exists(f"{url}/_SUCCESS"))
            raise PermissionError("request denied")
        return await call_s3(filesystem, method, *arguments, **parameters)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", fail_last_part)
    monkeypatch.setattr(s3fs.S3FileSystem, "call_s3", s3fs.core.sync_wrapper(fail_last_part))
    s3fs.S3FileSystem.clear_instance_cache()
    with pytest.raises(PermissionError, match="request denied"):
        domain.quarantine(dask_frame, url, storage_options=options)
    assert read_objects(s3_bucket) == expected
    assert marker_states == [operation != "copy_object"]


def test_dask_quarantine_with_invalid_target_changes_nothing(s3_bucket, domain, dask_frame):
    options, filesystem = s3_bucket.storage_options, s3_bucket.filesystem
    domain.quarantine(dask_frame, f"{s3_bucket.url}/out", storage_options=options)
    filesystem.pipe_file(f"{s3_bucket.url}/out/thesis.txt", b"text")
    expected = read_objects(s3_bucket), filesystem.ls("")
    for url, message in [
        (f"{s3_bucket.url}/out", "thesis.txt"),
        (f"{s3_bucket.url}/out/thesis.txt", "is a file"),
        (s3_bucket.url, "is a bucket"),
        ("s3://mistyped/out", "bucket 'mistyped'"),
    ]:
        with pytest.raises(adf.InputError, match=message):
            domain.quarantine(dask_frame, url, storage_options=options)
    assert (read_objects(s3_bucket), filesystem.ls("")) == expected
