"""Locations, redaction and atomic file output."""

import os
import pickle
import traceback

import fsspec
import pytest

import adframe as adf
from adframe._storage.atomic_file import AtomicFile, open_atomic
from adframe._storage.paths import (
    add_storage_options,
    get_filesystem,
    get_storage_options,
    join_location,
    normalize_location,
)
from adframe._storage.redaction import redact_url


def locate_object(bucket, name):
    root = add_storage_options(bucket.url, bucket.storage_options)
    return join_location(root, name)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sftp://ann:hunter2@host:22/a", "sftp://ann:***@host:22/a"),
        ("ftp://ann:p@s/s@host/a", "ftp://ann:***@host/a"),
        ("https://token@host/a?sig=abc&x=1", "https://***@host/a?***"),
        ("simplecache::ftp://ann:hunter2@host/a", "simplecache::ftp://ann:***@host/a"),
        ("http://host:80/a@b", "http://host:80/a@b"),
        ("abfs://container@account/a", "abfs://container@account/a"),
        ("/data/a:b@c?d=e", "/data/a:b@c?d=e"),
    ],
)
def test_redact_url_removes_only_credentials(url, expected):
    assert redact_url(url) == expected


def test_location_keeps_options_when_pickled_joined_and_normalized():
    root = add_storage_options("ftp://ann:hunter2@host/a/", {"timeout": 3})
    location = normalize_location(join_location(pickle.loads(pickle.dumps(root)), "b", "c"))
    assert os.fspath(location) == "ftp://ann:hunter2@host/a/b/c"
    assert get_storage_options(location) == {"timeout": 3}
    assert "hunter2" not in f"{location} {location!r}"


def test_atomic_file_with_failing_backend_redacts_exception_chain(monkeypatch):
    def fail_connection(url, **options):
        raise PermissionError("login failed") from ValueError(url)

    monkeypatch.setattr(fsspec.core, "url_to_fs", fail_connection)
    url = "memory://ann:hunter2@host/a"
    with pytest.raises(PermissionError, match="login failed") as caught, open_atomic(url):
        pass
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_atomic_file_with_file_url_decodes_percent_escapes(tmp_path):
    target = tmp_path / "run [1]" / "a%20b"
    with open_atomic(target.as_uri()) as file:
        file.write(b"new")
    assert target.read_bytes() == b"new"


@pytest.mark.slow
@pytest.mark.parametrize("content", [b"", b"new"])
def test_atomic_file_on_s3_publishes_literal_key_on_commit(s3_bucket, content):
    with AtomicFile(locate_object(s3_bucket, "run[1]/a%20b")) as atomic_file:
        atomic_file.file.write(content)
        atomic_file.finish()
        assert s3_bucket.filesystem.find(s3_bucket.url) == []
        atomic_file.commit()
    with s3_bucket.filesystem.open(f"{s3_bucket.url}/run[1]/a%20b") as file:
        assert file.read() == content


@pytest.mark.slow
def test_atomic_file_on_s3_with_failed_upload_keeps_previous_object(s3_bucket):
    filesystem, location = s3_bucket.filesystem, locate_object(s3_bucket, "a")
    filesystem.pipe_file(os.fspath(location), b"old")

    def write_then_fail():
        with open_atomic(location) as file:
            file.write(b"new")
            file.flush(force=True)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        write_then_fail()
    assert filesystem.cat_file(os.fspath(location)) == b"old"
    assert not filesystem.list_multipart_uploads(s3_bucket.url.removeprefix("s3://"))


@pytest.mark.slow
def test_atomic_file_on_s3_with_missing_bucket_creates_none(s3_bucket):
    location = add_storage_options("s3://mistyped/a", s3_bucket.storage_options)
    with pytest.raises(adf.InputError, match="bucket 'mistyped'"), open_atomic(location):
        pass
    assert "mistyped" not in s3_bucket.filesystem.ls("")


@pytest.mark.slow
def test_atomic_file_on_s3_with_prefix_created_after_listing_raises(s3_bucket):
    location = locate_object(s3_bucket, "a")
    s3_bucket.filesystem.pipe_file(f"{s3_bucket.url}/other", b"old")
    get_filesystem(location)[0].ls(s3_bucket.url)
    s3_bucket.filesystem.pipe_file(f"{s3_bucket.url}/a/b", b"old")
    with pytest.raises(adf.InputError, match="not a file"), open_atomic(location):
        pass
