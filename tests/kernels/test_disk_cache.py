"""A corrupt or unwritable cache causes recompilation, and never an error or a wrong result."""

import errno
import os
import runpy
import tempfile

import numba
import pytest
from numba.core import caching

from adframe._kernels import jit

SOURCE = """
from adframe._kernels.jit import compile_kernel

@compile_kernel
def add_constant(value):
    return value + 12345
"""
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "last_byte_missing": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "flipped_bit": lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_kernel(tmp_path, cache_directory, monkeypatch):
    """Return a function that calls a new dispatcher, and returns whether it hit the cache."""
    monkeypatch.setattr(jit, "KERNELS", [])
    path = tmp_path / "example_kernel.py"
    path.write_text(SOURCE)

    def call_new_dispatcher(value=1):
        kernel = runpy.run_path(str(path), run_name=__name__)["add_constant"]
        assert kernel(value) == value + 12345
        return bool(kernel.stats.cache_hits)

    return call_new_dispatcher


def simulate_full_disk(monkeypatch, suffix):
    """Make writes to the cache files with `suffix` fail after the file is created."""

    def open_file(path, mode):
        if mode == "wb" and suffix in path:
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open(path, mode)  # noqa: PTH123

    monkeypatch.setattr(caching, "open", open_file, raising=False)


def test_cache_intact_entry_is_reused(run_kernel):
    assert [run_kernel(), run_kernel(), run_kernel(0.5), run_kernel(0.5), run_kernel()] == [
        False, True, False, True, True,
    ]  # fmt: skip


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_cache_corrupt_file_is_replaced(run_kernel, cache_directory, suffix, corruption):
    run_kernel()
    [path] = cache_directory.rglob(f"*{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [run_kernel(), run_kernel()] == [False, True]


def test_cache_modified_machine_code_is_not_executed(run_kernel, cache_directory):
    run_kernel()
    [path] = cache_directory.rglob("*.nbc")
    content, constant = path.read_bytes(), (12345).to_bytes(2, "little")
    path.write_bytes(content.replace(constant, bytes(2)) if constant in content else content[1:])
    assert [run_kernel(), run_kernel()] == [False, True]


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_cache_full_disk_recompiles_without_temporary_files(run_kernel, cache_directory, suffix):
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulate_full_disk(monkeypatch, suffix)
        assert [run_kernel(), run_kernel()] == [False, False]
    assert not list(cache_directory.rglob("*.tmp.*"))
    assert [run_kernel(), run_kernel()] == [False, True]


def test_cache_data_of_another_signature_is_not_loaded(run_kernel, cache_directory):
    run_kernel(1)
    [index_path] = cache_directory.rglob("*.nbi")
    index_path.write_bytes(b"")
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulate_full_disk(monkeypatch, ".nbc")
        run_kernel(0.5)  # the new index refers to the data file of the integer signature
    assert [run_kernel(0.5), run_kernel(0.5)] == [False, True]


def test_cache_no_writable_directory_recompiles(run_kernel, cache_directory, monkeypatch):
    cache_directory.write_text("a file, so that no directory can be created here")
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    assert [run_kernel(), run_kernel()] == [False, False]


def simulate_read_only(monkeypatch, directory):
    """Fail numba's write test under `directory`. File modes would not restrict the root user."""
    create_file = tempfile.TemporaryFile

    def create_checked_file(dir):
        if dir.startswith(str(directory)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return create_file(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", create_checked_file)


def test_cache_read_only_directory_is_read_and_next_one_written(
    run_kernel, cache_directory, tmp_path, monkeypatch
):
    run_kernel()
    paths = set(cache_directory.rglob("*"))
    simulate_read_only(monkeypatch, cache_directory)
    assert [run_kernel(), run_kernel(0.5), run_kernel(0.5)] == [True, False, True]
    assert set(cache_directory.rglob("*")) == paths
    assert len(list((tmp_path / "__pycache__").glob("*.nbc"))) == 1


@pytest.mark.parametrize("has_cache_directory", [True, False])
def test_cache_read_only_file_system_is_read(
    run_kernel, tmp_path, monkeypatch, has_cache_directory
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    if not has_cache_directory:
        monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    run_kernel()
    simulate_read_only(monkeypatch, "")
    assert run_kernel()


def test_save_kernels_full_disk_raises(run_kernel, cache_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulate_full_disk(monkeypatch, ".nbc")
        run_kernel()
        with pytest.raises(OSError, match="space"):
            jit.save_kernels()
    assert jit.save_kernels().is_relative_to(cache_directory)
    assert run_kernel()
