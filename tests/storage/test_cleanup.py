import os
import stat
import sys
import uuid

import dask.array
import numpy as np
import pytest

import adframe as adf
from adframe._fitting import pipeline
from adframe._storage import cleanup
from adframe._storage.paths import get_filesystem
from adframe.cli import main

ROWS = np.random.default_rng(0).normal(size=(40, 2))


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("ADFRAME_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["local", "remote"])
def store(request, tmp_path):
    return str(tmp_path / "store") if request.param == "local" else f"memory://{uuid.uuid4()}/store"


def fit_store(store, offset=0, **options):
    with dask.config.set(scheduler="synchronous"):
        return adf.ApplicabilityDomain().fit(
            dask.array.asarray(ROWS + offset), store=store, **options
        )


def list_files(store):
    filesystem, path = get_filesystem(store)
    return {name.removeprefix(path) for name in filesystem.find(path)}


def test_prune_store_deletes_only_unused_segments(store):
    fit_store(store)
    previous_files = list_files(store) - {"/domain.adf"}
    expected = fit_store(store, 5).annotate(ROWS)
    filesystem, path = get_filesystem(store)
    filesystem.pipe_file(f"{path}/segments/notes.txt", b"")
    expected_files = list_files(store) - previous_files
    assert adf.prune_store(store) == 1
    assert list_files(store) == expected_files
    adf.clear_cache()
    assert adf.load(store).annotate(ROWS).equals(expected)


def test_prune_store_keeps_segments_of_copied_manifest(store):
    fit_store(store)
    filesystem, path = get_filesystem(store)
    filesystem.cp_file(f"{path}/domain.adf", f"{path}/previous.adf")
    fit_store(store, 5)
    assert adf.prune_store(store) == 0


def test_prune_store_during_fit_raises(store, monkeypatch):
    fit_store(store)
    fit_criteria, errors = pipeline.fit_criteria, []

    def prune_and_fit_criteria(*arguments, **options):
        with pytest.raises(adf.InputError, match=r"A fit is in progress.*\.fit-\w+\.lock") as error:
            adf.prune_store(store)
        errors.append(error)
        return fit_criteria(*arguments, **options)

    monkeypatch.setattr(pipeline, "fit_criteria", prune_and_fit_criteria)
    fit_store(store, 5)
    assert errors
    assert adf.prune_store(store) == 1


def test_fit_during_prune_times_out_before_writing(store, monkeypatch):
    fit_store(store)
    filesystem, path = get_filesystem(store)
    filesystem.pipe_file(f"{path}/.cleanup-0.lock", b"")
    expected_files = list_files(store)
    monkeypatch.setattr(cleanup, "_LOCK_TIMEOUT_SECONDS", 0)
    with pytest.raises(adf.InputError, match="A cleanup is in progress"):
        fit_store(store, 5)
    assert list_files(store) == expected_files


def test_fit_failure_leaves_no_store(tmp_path):
    with pytest.raises(adf.InputError):
        fit_store(tmp_path / "store", np.inf, missing="raise")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("manifest", ["missing", "corrupt", "self-contained"])
def test_prune_store_without_valid_manifest_deletes_nothing(manifest, tmp_path):
    domain, path = fit_store(tmp_path), tmp_path / "domain.adf"
    path.unlink()
    if manifest == "corrupt":
        path.write_text("corrupt")
    elif manifest == "self-contained":
        domain.save(path)
    expected_files = list_files(tmp_path)
    with pytest.raises(adf.SavedFileError):
        adf.prune_store(tmp_path)
    assert list_files(tmp_path) == expected_files


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX modes, and deletes open files")
def test_clear_cache_deletes_private_copies_only(cache_directory):
    store = f"memory://{uuid.uuid4()}/store"
    expected = fit_store(store).annotate(ROWS)
    modes = [stat.S_IMODE(p.stat().st_mode) for p in (cache_directory, *cache_directory.iterdir())]
    assert modes == [0o700, 0o600]
    kept_names = {"model.adf", f".{'0' * 32}.adf.active.tmp"}
    for name in kept_names | {abandoned_name := f".{'0' * 32}.adf.abandoned.tmp"}:
        (cache_directory / name).touch()
    os.utime(cache_directory / abandoned_name, (0, 0))
    assert adf.clear_cache() == 2
    assert {path.name for path in cache_directory.iterdir()} == kept_names
    assert adf.load(store).annotate(ROWS).equals(expected)


@pytest.mark.slow
def test_clean_command_s3_store_reports_counts(s3_bucket, capsys):
    store, options = f"{s3_bucket.url}/store", s3_bucket.storage_options
    for offset in (0, 5):
        fit_store(store, offset, storage_options=options)
    arguments = [f"--storage-option={name}={value}" for name, value in options.items()]
    assert main(["clean", store, "--cache", *arguments]) == 0
    assert capsys.readouterr().out == "Unused segments deleted: 1\nCached segments deleted: 2\n"
    assert len(s3_bucket.filesystem.find(store)) == 2
    assert main(["clean"]) == 2
