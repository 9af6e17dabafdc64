"""Forks, Ctrl-C and the exit of the main thread. Each case runs in its own interpreter."""

import json
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses fork")]

SETUP = """
import json, os, signal, threading, time
import numpy as np, pandas as pd, polars as pl
import adframe as adf

rows = np.random.default_rng(1).normal(size=(300, 3))
frame = pl.DataFrame(rows, ["x0", "x1", "x2"])
"""
FORK_SCRIPT = """
from adframe._parallel import fork_detection
fork_detection.PROBE_TIMEOUT_SECONDS = 0.2
domain = adf.ApplicabilityDomain().fit(rows)
model = adf.ReliabilityModel(0).fit(rows, rows[:, 0] > 0, n_bootstrap=2)
labeled = frame.with_columns(site=pl.int_range(300) % 2, key=pl.int_range(300))
categorical_domain = adf.ApplicabilityDomain().fit(labeled, categorical="site", id="key")
incomplete_rows = np.vstack([rows, [np.nan] * 3])
pandas_frame, arrow_table = frame.to_pandas(), frame.to_arrow()
domain.annotate(frame.lazy()).collect()
domain.summary(pandas_frame), domain.explain(rows)

if not os.fork():
    signal.alarm(60)
    results = {}
    for call in CALLS:
        try:
            eval(call)
            results[call] = "result"
        except adf.AdframeError as error:
            results[call] = "error" if "'fork' start method" in str(error) else str(error)
    print(json.dumps(results), flush=True)
    os._exit(0)
os.wait()
"""
CALLS_WITHOUT_QUERIES = [
    "domain.predict(rows)",
    "domain.predict(pandas_frame)",
    "domain.evaluate(rows)",
    "domain.annotate(rows)",
    "domain.annotate(frame)",
    "domain.neighbors(rows)",
    "domain.explain(incomplete_rows)",
    "domain.validate(rows, 300)",
    "adf.ApplicabilityDomain().fit(rows)",
]
CALLS_WITH_QUERIES = [
    "domain.annotate(incomplete_rows)",
    "domain.annotate(pandas_frame)",
    "domain.annotate(arrow_table)",
    "domain.annotate(arrow_table.to_reader())",
    "domain.annotate(frame.lazy())",
    "domain.split(rows)",
    "domain.split(frame)",
    "domain.split(pandas_frame)",
    "domain.split(arrow_table)",
    "domain.quarantine(rows, 'passed.parquet', 'rejected.parquet')",
    "domain.quarantine(frame, 'passed.parquet', 'rejected.parquet')",
    "domain.contains()",
    "domain.expr()",
    "categorical_domain.predict(labeled)",
    "model.expr()",
    "model.predict(rows)",
    "model.annotate(frame)",
    "model.eval()",
    "adf.ReliabilityModel(0).fit(rows, rows[:, 0] > 0)",
    "domain.summary(rows)",
    "domain.summary(pandas_frame)",
    "domain.validate(frame)",
    "domain.validate(rows + 9)",
    "domain.error_profile(rows, rows[:, 0])",
    "domain.reference()",
]
INTERRUPT_SCRIPT = """
from adframe._tables import ChunkTask, build_expression
from adframe._parallel.thread_pool import map_in_order, get_stop_flag

def wait_for_cancellation(_):
    os.kill(os.getpid(), signal.SIGINT)
    deadline = time.monotonic() + 20
    while not get_stop_flag()[0] and time.monotonic() < deadline:
        time.sleep(0.01)
    print("cancelled" if get_stop_flag()[0] else "timeout")
    finished.set()

def score_chunk(state, chunk):
    list(map_in_order(wait_for_cancellation, [None], 1))
    return chunk

finished = threading.Event()
signal_expression = build_expression(ChunkTask(None, score_chunk, ["x0"], {"x0": pl.Float64()}))
frame = frame[:1]
try:
    try:
        QUERY
    finally:
        time.sleep(0.1)  # Polars and Python each raise KeyboardInterrupt
except KeyboardInterrupt:
    finished.wait()
    print("interrupted")
"""
MAIN_THREAD_EXIT_SCRIPT = """
domain = adf.ApplicabilityDomain(n_jobs=2).fit(rows)
queries = np.tile(rows, (1000, 1))
expected = domain.predict(rows).sum() * 1000

def score_rows():
    threading.main_thread().join()
    print(domain.annotate(queries)["in_domain"].sum() == expected)

threading.Thread(target=score_rows).start()
"""


def run_script(script, directory):
    command = [sys.executable, "-c", SETUP + script]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=directory)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_forked_child_returns_result_or_names_start_method(tmp_path):
    expected = dict.fromkeys(CALLS_WITHOUT_QUERIES, "result")
    expected |= dict.fromkeys(CALLS_WITH_QUERIES, "error")
    output = run_script(FORK_SCRIPT.replace("CALLS", repr(list(expected))), tmp_path)
    assert json.loads(output) == expected


def test_forked_child_of_idle_parent_runs_queries(tmp_path):
    script = """
adf.ApplicabilityDomain
if not os.fork():
    signal.alarm(60)
    print(adf.ApplicabilityDomain().fit(rows).summary(pl.LazyFrame(rows)).n_rows, flush=True)
    os._exit(0)
os.wait()
"""
    command = [sys.executable, "-c", SETUP.partition("frame = pl")[0] + script]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.stdout == "300\n", process.stderr


@pytest.mark.parametrize(
    "query",
    [
        "frame.select(signal_expression)",
        "frame.lazy().select(signal_expression).collect(engine='streaming')",
        "frame.lazy().select(signal_expression).sink_parquet('scored.parquet')",
    ],
    ids=["eager", "collect", "sink"],
)
def test_expression_sigint_cancels_running_tasks(query, tmp_path):
    output = run_script(INTERRUPT_SCRIPT.replace("QUERY", query), tmp_path)
    assert output.split() == ["cancelled", "interrupted"]


def test_annotate_after_main_thread_exit_returns_result(tmp_path):
    assert run_script(MAIN_THREAD_EXIT_SCRIPT, tmp_path) == "True\n"
