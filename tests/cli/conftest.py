"""Fixtures that run the command line in this process, in a temporary working directory."""

import shlex
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import adframe as adf
from adframe.cli import main


@pytest.fixture
def reference():
    return pl.DataFrame(np.random.default_rng(5).normal(size=(120, 2)), schema=["x", "y"])


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, reference):
    """Return a function that runs a command. ``xy.adf`` is a domain fitted on `reference`."""
    monkeypatch.chdir(tmp_path)
    adf.ApplicabilityDomain(leverage_threshold=None).fit(reference).save("xy.adf")

    def run_command(line, *arguments, expected_code=0):
        exit_code = main([*shlex.split(line), *map(str, arguments)])
        stdout, stderr = capsys.readouterr()
        assert exit_code == expected_code, stdout + stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return run_command


@pytest.fixture
def score_inputs(run_command):
    def score_inputs(*arguments, domain="xy.adf"):
        run_command(f"score {domain} -o scores.parquet", *arguments)
        return pl.read_parquet("scores.parquet")

    return score_inputs


@pytest.fixture
def scheduler_arguments():
    import distributed

    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None
    ) as cluster:
        yield "--scheduler", cluster.scheduler_address
