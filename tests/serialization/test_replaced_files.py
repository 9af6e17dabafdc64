"""Files and stores that change while a domain uses them."""

import os
import pickle
import shutil
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import adframe as adf
from adframe._search.index import search_segments
from adframe._serialization import domain_io
from adframe._serialization.domain_io import save_domain
from adframe._state import training_index
from adframe._storage import archive, mapped_file
from adframe._storage.paths import add_storage_options, get_filesystem


def make_rows(offset):
    values = np.random.default_rng(3).normal(size=(300, 3)) + offset
    return pl.DataFrame(values).with_columns(
        name=pl.format("a long sample name {}", pl.int_range(300) + offset)
    )


def fit_domain(offset, *, on_dask=False, metric="euclidean", **options):
    rows = make_rows(offset)
    table = dd.from_pandas(rows.to_pandas(), npartitions=2) if on_dask else rows
    return adf.ApplicabilityDomain(metric=metric).fit(table, id="name", **options)


def overwrite_in_place(path, data):
    with path.open("r+b") as file:
        file.write(data)


QUERIES = make_rows(1)[:20]


@pytest.fixture(autouse=True)
def map_every_file(monkeypatch, tmp_path):
    monkeypatch.setattr(archive, "_MAX_COPIED_BYTES", 0)
    monkeypatch.setenv("ADFRAME_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def path(tmp_path):
    fit_domain(0).save(tmp_path / "live.adf")
    return tmp_path / "live.adf"


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize("modification", ["overwrite", "overwrite with same mtime", "truncate"])
def test_mapped_file_modified_in_place_raises(path, tmp_path, modification, is_used):
    domain, status = adf.load(path), path.stat()
    expected_description = domain.describe()
    if is_used:
        domain.annotate(QUERIES)
    if modification == "truncate":
        os.truncate(path, 0)
    else:
        overwrite_in_place(path, bytes(status.st_size))
    if modification == "overwrite with same mtime":
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    for use_domain in (
        lambda: domain.annotate(QUERIES),
        lambda: domain.neighbors(QUERIES),
        lambda: domain.reference().collect(),
        lambda: domain.save(tmp_path / "copy.adf"),
        lambda: pickle.dumps(domain),
    ):
        with pytest.raises(adf.SavedFileError, match="modified in place"):
            use_domain()
    assert domain.describe() == expected_description
    assert not (tmp_path / "copy.adf").exists()


def test_mapped_file_touched_or_renamed_over_keeps_results(path):
    domain = adf.load(path)
    expected = domain.annotate(QUERIES)
    for change_file in (path.touch, lambda: path.chmod(0o600), lambda: fit_domain(9).save(path)):
        change_file()
        assert_frame_equal(domain.annotate(QUERIES), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_results_after_overwrite_are_unchanged(path, metric):
    original = fit_domain(0, metric=metric)
    original.save(path)
    domain = adf.load(path)
    annotated, reference = domain.annotate(QUERIES), domain.reference().collect()
    overwrite_in_place(path, bytes(path.stat().st_size))
    assert_frame_equal(annotated, original.annotate(QUERIES))
    assert_frame_equal(reference, original.reference().collect())


def test_overwrite_during_search_without_lease_raises(path, monkeypatch):
    def search_and_overwrite(space, segments, *arguments, **options):
        def iterate_segments():
            for segment in segments:
                yield segment
                overwrite_in_place(path, bytes(1000))

        return search(space, iterate_segments(), *arguments, **options)

    search = search_segments
    monkeypatch.setattr(mapped_file, "_acquire_lease", lambda descriptor: None)
    monkeypatch.setattr(training_index, "search_segments", search_and_overwrite)
    with pytest.raises(adf.SavedFileError, match="modified in place"):
        adf.load(path).annotate(QUERIES)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="file leases are specific to Linux")
def test_truncation_during_read_waits_for_reader(path):
    program = """
import subprocess, sys, adframe as adf
from adframe._domain import get_fitted_state
from adframe._storage import archive
archive._MAX_COPIED_BYTES = 0
with get_fitted_state(adf.load(sys.argv[1])).index.segments[0].open() as arrays:
    writer = subprocess.Popen(["cp", "/dev/null", sys.argv[1]])
    try:
        writer.wait(0.5)
    except subprocess.TimeoutExpired:
        pass
    print(arrays["kept"].sum())
print(writer.wait())
"""
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert result.stdout.split() == [str(sum(range(300))), "0"], result.stderr
    assert path.stat().st_size == 0


def test_store_segment_truncated_raises(tmp_path):
    fit_domain(0, on_dask=True, store=tmp_path / "store")
    domain = adf.load(tmp_path / "store")
    domain.annotate(QUERIES)
    os.truncate(next((tmp_path / "store" / "segments").iterdir()), 0)
    with pytest.raises(adf.SavedFileError, match="modified in place"):
        domain.annotate(QUERIES)


def test_fit_store_replaced_by_concurrent_fit_uses_own_rows(path, tmp_path, monkeypatch):
    def save_and_replace(*arguments):
        digest = save(*arguments)
        path.replace(tmp_path / "store.adf")
        return digest

    save = save_domain
    monkeypatch.setattr(domain_io, "save_domain", save_and_replace)
    domain = fit_domain(9, store=tmp_path / "store.adf")
    assert_frame_equal(domain.neighbors(QUERIES), fit_domain(9).neighbors(QUERIES))


def test_local_store_replaced_gives_old_results_or_error(tmp_path):
    store = tmp_path / "run[1] a%20b"
    fit_domain(0, on_dask=True, store=store)
    used, unused = adf.load(store), adf.load(store)
    expected = used.neighbors(QUERIES)
    shutil.rmtree(store)
    fit_domain(9, on_dask=True, store=store)
    assert_frame_equal(used.neighbors(QUERIES), expected)
    with pytest.raises(adf.SavedFileError, match="load it again"):
        unused.neighbors(QUERIES)
    assert_frame_equal(adf.load(store).neighbors(QUERIES), fit_domain(9).neighbors(QUERIES))


@pytest.mark.slow
@pytest.mark.parametrize("on_dask", [False, True], ids=["file", "store"])
def test_s3_location_replaced_loads_new_domain(s3_bucket, tmp_path, on_dask):
    url, options = f"{s3_bucket.url}/run[1]/a%20b", {"storage_options": s3_bucket.storage_options}
    fit_domain(0, on_dask=on_dask, store=url, **options)
    used, unused = adf.load(url, **options), adf.load(url, **options)
    expected = fit_domain(0).neighbors(QUERIES)
    assert_frame_equal(used.neighbors(QUERIES), expected)
    cached_paths = list((tmp_path / "cache").glob("*"))
    assert {path.stat().st_mode & 0o777 for path in cached_paths} == ({0o600} if on_dask else set())
    for cached_path in cached_paths:
        cached_path.unlink()

    # A second client replaces the objects, so the first one's cached listings are stale.
    filesystem, prefix = get_filesystem(add_storage_options(url, s3_bucket.storage_options))
    for key in filesystem.find(s3_bucket.url):
        assert key.startswith(prefix)
        s3_bucket.filesystem.rm_file(key)
    replacement = tmp_path / "replacement"
    fit_domain(10**4, on_dask=on_dask, store=replacement)
    for source in replacement.rglob("*.adf") if on_dask else [replacement]:
        key = prefix + str(source).removeprefix(str(replacement))
        s3_bucket.filesystem.pipe_file(key, source.read_bytes())

    actual = adf.load(url, **options).neighbors(QUERIES)
    assert_frame_equal(actual, fit_domain(10**4).neighbors(QUERIES))
    assert_frame_equal(used.neighbors(QUERIES), expected)
    if on_dask:
        with pytest.raises(adf.SavedFileError, match="load it again"):
            unused.neighbors(QUERIES)


@pytest.mark.slow
def test_s3_store_exposes_no_credentials(s3_bucket, monkeypatch):
    url, options = f"{s3_bucket.url}/store", {"storage_options": s3_bucket.storage_options}
    domain = fit_domain(0, on_dask=True, store=url, **options)
    data = pickle.dumps(domain)
    manifest = s3_bucket.filesystem.cat_file(f"{url}/domain.adf")
    assert s3_bucket.storage_options["secret"].encode() not in data + manifest
    assert b"adframe._" not in data
    assert b"segments/0" not in data
    with pytest.raises(adf.InputError, match="a store is a file"):
        fit_domain(0, store=url, **options)
    manifest_domain = adf.load(f"{url}/domain.adf", **options)
    assert_frame_equal(manifest_domain.neighbors(QUERIES), domain.neighbors(QUERIES))
    for name, value in s3_bucket.environment.items():
        monkeypatch.setenv(name, value)
    assert_frame_equal(pickle.loads(data).neighbors(QUERIES), domain.neighbors(QUERIES))


@pytest.mark.slow
def test_s3_save_with_storage_options_round_trips(s3_bucket):
    url, domain = f"{s3_bucket.url}/domain[1].adf", fit_domain(0)
    domain.save(url, storage_options=s3_bucket.storage_options)
    loaded = adf.load(url, storage_options=s3_bucket.storage_options)
    assert_frame_equal(loaded.annotate(QUERIES), domain.annotate(QUERIES))


def test_store_url_password_is_absent_from_errors_and_pickles(tmp_path):
    url = f"memory://user:hunter2@host/{tmp_path.name}"
    domain = fit_domain(0, on_dask=True, store=url)
    assert b"hunter2" not in pickle.dumps(domain)
    filesystem, prefix = get_filesystem(url)
    filesystem.pipe_file(f"{prefix}/damaged.adf", b"damaged")
    for call in (
        lambda: adf.load(f"{url}/damaged.adf"),
        lambda: adf.load(f"{url}/segments"),
        lambda: adf.load(f"{url}/absent.adf"),
        lambda: fit_domain(0, store=url),
    ):
        with pytest.raises((adf.InputError, FileNotFoundError)) as caught:
            call()
        assert "hunter2" not in str(caught.value)
