"""Imports, signals and closed pipes of the command line in a subprocess."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adframe as adf

pytestmark = pytest.mark.slow
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


@pytest.fixture
def start_process(tmp_path):
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(20_000, 2)), schema=["a", "b"])
    table.write_parquet(tmp_path / "batch.parquet")
    adf.ApplicabilityDomain().fit(table[:100]).save(tmp_path / "model.adf")
    (tmp_path / "temp").mkdir()

    def start_process(line, **streams):
        return subprocess.Popen(
            [sys.executable, "-m", "adframe", *line.split()],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / "temp")},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )

    return start_process


def test_help_all_commands_import_no_heavy_library():
    program = (
        "import sys; from adframe.cli import main\n"
        "for command in ([], ['fit'], ['check'], ['score'], ['info']):\n"
        "    assert main([*command, '--help']) == 0\n"
        "print(*{'numpy', 'polars', 'pyarrow', 'numba', 'scipy'} & {*sys.modules}, file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert b"--max-outside" in result.stdout
    assert result.stderr.strip() == b""


def test_check_failed_gate_exits_1_with_empty_stderr(start_process):
    with start_process("check model.adf batch.parquet") as process:
        stdout, stderr = process.communicate()
    assert (process.returncode, stderr) == (1, b"")
    assert b"--max-outside expected" in stdout


@requires_posix
def test_score_closed_pipe_exits_141(start_process):
    with start_process("score model.adf batch.parquet") as process:
        assert process.stdout.readline().startswith(b"a,b,in_domain")
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_check_unwritable_stdout_exits_2(start_process):
    with Path("/dev/full").open("wb") as full:
        assert start_process("check model.adf batch.parquet", stdout=full, stderr=full).wait() == 2


@requires_posix
@pytest.mark.parametrize(("signal_name", "expected_code"), [("SIGTERM", 143), ("SIGHUP", 129)])
def test_score_signal_removes_temporary_files(start_process, tmp_path, signal_name, expected_code):
    # A child inherits an ignored signal, as under nohup, but not a handler.
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    process = start_process("score model.adf - -o out.csv", stdin=subprocess.PIPE)
    signal.signal(signal.SIGHUP, previous_handler)
    with process:
        while not list(tmp_path.glob("temp/adframe-*/*")) and process.poll() is None:
            time.sleep(0.02)
        process.stdin.write(b"a,b\n" + b"1,2\n" * 100_000)  # Returns once it is being read.
        process.send_signal(signal.Signals[signal_name])
        process.communicate()
    assert process.returncode == expected_code
    assert not [*tmp_path.glob("temp/adframe-*"), *tmp_path.glob("*out*")]
