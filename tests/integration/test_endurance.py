"""Many threads on one domain, long use, and corrupt files."""

import gc
import json
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import psutil
import pyarrow as pa
import pytest
from stress_cases import CASES
from stress_methods import assert_same, outcomes
from table_factories import TABLE_FACTORIES

import adframe as adf

pytestmark = pytest.mark.slow

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's accounts of a process")


@pytest.mark.parametrize("name", ["robust_grouped", "wide", "packed"])
def test_domain_concurrent_first_use_same_results(name, tmp_path):
    case, count = CASES[name], 12
    domain = case.fit(store=tmp_path / "domain.adf")
    batch = pl.concat([case.batch] * 10)
    expected = outcomes(domain, batch, tmp_path)
    shared, start = adf.load(tmp_path / "domain.adf"), threading.Barrier(count)
    factories = [TABLE_FACTORIES[kind] for kind in ("polars", "lazy", "pandas", "arrow")]

    def run_methods(index):
        directory = tmp_path / str(index)
        directory.mkdir()
        start.wait()
        return outcomes(shared, batch.clone(), directory, factories[index % len(factories)])

    with ThreadPoolExecutor(count) as pool:
        for actual in pool.map(run_methods, range(count)):
            assert_same(actual, expected)


def test_annotate_concurrent_large_batches_same_results():
    case = CASES["criteria"]
    domain, batch = case.fit(), case.batch.sample(70_000, with_replacement=True, seed=0)
    expected = domain.annotate(batch)
    tables = [batch.clone(), batch.lazy()] * 3
    with ThreadPoolExecutor(len(tables)) as pool:
        for actual in pool.map(lambda table: domain.annotate(table).lazy().collect(), tables):
            assert actual.equals(expected)


def test_annotate_concurrent_refit_uses_one_state():
    case = CASES["narrow"]
    trains = [case.train, case.train[:30].drop("x2")]
    domain = adf.ApplicabilityDomain()

    def refit_domain(index):
        return domain.fit(trains[index % 2], exclude=["name", "site"])

    allowed = [refit_domain(index).annotate(case.batch) for index in range(2)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            refits = [pool.submit(refit_domain, index) for index in range(60)]
            while not refits[-1].done():
                assert any(map(domain.annotate(case.batch).equals, allowed))
    finally:
        sys.setswitchinterval(interval)
    assert all(future.result() is domain for future in refits)


@pytest.mark.parametrize(
    "method",
    ["predict", "evaluate", "annotate", "split", "summary", "validate", "neighbors", "explain"],
)
def test_methods_read_state_once(method, monkeypatch):
    """A second read could return another fit, which the test above detects only by chance."""
    train = CASES["narrow"].train.select("x2").drop_nulls()
    domain = adf.ApplicabilityDomain(knn_threshold=1e9, leverage_threshold=None).fit(train)
    states = iter([domain._state])
    monkeypatch.setattr(type(domain), "_state", property(lambda _: next(states)))
    getattr(domain, method)(train)
    assert next(states, None) is None


@on_linux
def test_repeated_use_leaks_nothing(tmp_path):
    case, process = CASES["narrow"], psutil.Process()

    def measure_after(rounds):
        for index in range(rounds):
            make = TABLE_FACTORIES[("lazy", "pandas", "reader")[index % 3]]
            case.fit(make, store=tmp_path / "domain.adf")
            outcomes(adf.load(tmp_path / "domain.adf"), case.batch, tmp_path, make)
        gc.collect()
        return {
            "bytes": tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes(),
            "threads": threading.active_count(),
            "descriptors": process.num_fds(),
            "maps": Path("/proc/self/maps").read_text().count(str(tmp_path)),
            "files": len(list(tmp_path.iterdir())),
        }

    measure_after(3)
    tracemalloc.start()
    try:
        early, late = measure_after(3), measure_after(18)
    finally:
        tracemalloc.stop()
    assert late.pop("bytes") < early.pop("bytes") + 150_000
    assert all(late[name] <= early[name] for name in early), (early, late)


@on_linux
def test_load_corrupt_files_rejected_or_unchanged():
    command = [
        sys.executable,
        Path(__file__).parents[1] / "compatibility" / "damage_files.py",
        "1500",
        "0",
    ]
    process_result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process_result.returncode == 0, process_result.stderr
    counts = json.loads(process_result.stdout)
    assert counts["refused"] > 750
    assert counts["refused"] + counts["unharmed"] == 1500
