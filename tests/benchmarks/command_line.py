"""Time whole processes: a small ``check`` beside a scikit-learn script, and a large ``score``."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

import numpy as np
import polars as pl
import workloads
from polars.testing import assert_frame_equal
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import adframe as adf

API_PROGRAM = (
    "import adframe, polars as pl\n"
    "domain = adframe.load('model.adf')\n"
    "domain.annotate(pl.scan_parquet('batch.parquet')).sink_parquet('api.parquet')"
)
# The peer loads a fitted model too, and applies the kNN criterion alone.
SKLEARN_PROGRAM = (
    "import pickle, polars as pl\n"
    "scaler, index, threshold = pickle.load(open('model.pickle', 'rb'))\n"
    "rows = scaler.transform(pl.read_parquet('small.parquet').to_numpy())\n"
    "print((index.kneighbors(rows)[0].mean(axis=1) > threshold).sum())"
)
CHECK_ARGUMENTS = ["-m", "adframe", "check", "model.adf", "small.parquet", "--max-outside"]
SCORE_ARGUMENTS = ["-m", "adframe", "score", "model.adf", "batch.parquet", "-o", "cli.parquet"]
ROW_COUNT, FEATURE_COUNT, TRAINING_COUNT = 1_000_000, 8, 10_000


def write_inputs(directory):
    rng = np.random.default_rng(0)
    train, batch = (
        workloads.to_frame(rng.normal(size=(row_count, FEATURE_COUNT)))
        for row_count in (TRAINING_COUNT, ROW_COUNT)
    )
    domain = adf.ApplicabilityDomain(knn_k=5).fit(train)
    domain.save(directory / "model.adf")
    scaler = StandardScaler().fit(train.to_numpy())
    index = NearestNeighbors().fit(scaler.transform(train.to_numpy()))
    (directory / "model.pickle").write_bytes(pickle.dumps((scaler, index, domain.knn_threshold_)))
    batch.with_row_index("id").write_parquet(directory / "batch.parquet")
    batch[:1000].write_parquet(directory / "small.parquet")


def time_process(arguments, directory, cache_name="cache"):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / cache_name)}
    start = time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_alternately(commands, directory, round_count):
    """Return the shortest duration of each command, with a full kernel cache."""
    rounds = [[time_process(each, directory) for each in commands] for _ in range(round_count)]
    return np.min(rounds, axis=0)


def benchmark_check(directory):
    commands = {limit: [*CHECK_ARGUMENTS, limit] for limit in ("0.5", "expected")}
    cold_times = [
        time_process(commands["0.5"], directory, "unused cache"),
        time_process(commands["expected"], directory),
    ]
    peer, *times = time_alternately([["-c", SKLEARN_PROGRAM], *commands.values()], directory, 3)
    harness.print_header("`check` of 1,000 rows", "scikit-learn", "full cache", "empty cache")
    for limit, *durations in zip(commands, times, cold_times, strict=True):
        cells = (f"{seconds:.2f} s, {peer / seconds:.2f}x" for seconds in durations)
        harness.print_row(f"`--max-outside {limit}`", f"{peer:.2f} s", *cells)


def benchmark_score(directory):
    api, cli = time_alternately([["-c", API_PROGRAM], SCORE_ARGUMENTS], directory, 2)
    actual, expected = (pl.read_parquet(directory / f"{name}.parquet") for name in ("cli", "api"))
    assert_frame_equal(actual, expected, check_exact=True)
    harness.print_header("Parquet rows", "Python API", "`adframe score`", "ratio")
    times = f"{api:.2f} s", f"{cli:.2f} s", f"{cli / api:.2f}"
    harness.print_row(harness.format_count(ROW_COUNT), *times)


if __name__ == "__main__":
    print(harness.describe_hardware())
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_inputs(Path(temporary_directory))
        for benchmark in (benchmark_check, benchmark_score):
            print()
            benchmark(Path(temporary_directory))
