"""Time the work around the search: small fits, single rows, encoding, interfaces and Ctrl-C.

Usage: overheads.py [NAME ...], where a name is a key of `BENCHMARKS`.
"""

import os
import signal
import sys
import threading
import time
import warnings
from functools import partial
from statistics import geometric_mean

import harness
from harness import format_count, time_interleaved

import numpy as np
import polars as pl
import workloads
from peer_process import call_in_peer_process
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import adframe as adf
import adframe.pandera

FIT_CASES = [
    ("gaussian", 1_200, 4),
    ("lognormal", 2_000, 16),
    ("factors", 3_000, 27),
    ("factors", 1_400, 64),
    ("factors", 2_900, 166),
    ("factors", 40_000, 27),
    ("gaussian", 400_000, 3),
]
MAX_SELF_QUERIES = 100_000  # the default `calibration_rows`


def fit_workload(row_count, feature_count, query_count, **options):
    train, batch = map(
        workloads.to_frame,
        workloads.generate_workload("gaussian", row_count, feature_count, query_count),
    )
    return (
        adf.ApplicabilityDomain(knn_k=5, calibration_rows=5000, **options).fit(train),
        train,
        batch,
    )


def benchmark_leverage():
    harness.print_header("features", "NumPy rows/s", "`evaluate`", "`contains`", "`annotate`")
    table = []
    for feature_count in (8, 27, 128):
        domain, train, batch = fit_workload(
            20_000, feature_count, 8_000_000 // feature_count, knn_threshold=None
        )
        center = train.to_numpy().mean(axis=0)
        whitening = np.linalg.inv(np.linalg.qr(train.to_numpy() - center, mode="r"))

        def compute_leverages(batch=batch, center=center, whitening=whitening):
            scores = batch.to_numpy() @ whitening
            scores -= center @ whitening
            return np.einsum("ij,ij->i", scores, scores)

        np.testing.assert_allclose(domain.evaluate(batch).leverage, compute_leverages(), rtol=1e-9)
        calls = {
            "peer": compute_leverages,
            "evaluate": partial(domain.evaluate, batch),
            "contains": partial(batch.select, domain.contains()),
            "annotate": partial(domain.annotate, batch),
        }
        peer, *durations = time_interleaved(calls, rounds=1).values()
        table.append([peer / elapsed for elapsed in durations])
        harness.print_row(
            feature_count, format_count(len(batch) / peer), *(f"{ratio:.1f}" for ratio in table[-1])
        )
    harness.print_row(
        "geometric mean",
        "",
        *(f"{geometric_mean(column):.1f}" for column in zip(*table, strict=True)),
    )


def benchmark_interfaces():
    harness.print_header("reference", "lazy", "pandas", "PyArrow", "array", "pandera", "1 thread")
    for row_count, feature_count, query_count in (
        (20_000, 3, 200_000),
        (10_000, 100, 10_000),
    ):
        time_interfaces(row_count, feature_count, query_count)


def time_interfaces(row_count, feature_count, query_count):
    domain, _, batch = fit_workload(row_count, feature_count, query_count)
    schema = adframe.pandera.schema(domain, max_outside=0.5)
    calls = {
        "eager": partial(domain.annotate, batch),
        "validate": partial(domain.validate, batch, 0.5),
        "lazy": domain.annotate(batch.lazy()).collect,
        "pandas": partial(domain.annotate, batch.to_pandas()),
        "PyArrow": partial(domain.annotate, batch.to_arrow()),
        "array": partial(domain.annotate, batch.to_numpy(order="c")),
        "pandera": partial(schema.validate, batch),
        "1 thread": partial(
            fit_workload(row_count, feature_count, query_count, n_jobs=1)[0].annotate, batch
        ),
    }
    times = time_interleaved(calls, 2)
    ratios = [
        times[name] / times["validate" if name == "pandera" else "eager"] for name in [*calls][2:]
    ]
    harness.print_row(
        f"{format_count(row_count)} x{feature_count}", *(f"{ratio:.2f}" for ratio in ratios)
    )


def benchmark_fit():
    harness.print_header("reference", "fastest peer", "its ms", "`fit` ms", "times as fast")
    for distribution, row_count, feature_count in FIT_CASES:
        rows, _ = workloads.generate_workload(distribution, row_count, feature_count, 0)
        scaled, query_count = (rows - rows.mean(0)) / rows.std(0), min(row_count, MAX_SELF_QUERIES)
        _, peer = call_in_peer_process(
            "peers", "select_fastest", scaled, scaled[:2000], 5, query_count
        )
        label = f"{distribution} {format_count(row_count)} x{feature_count}"
        if peer is None:
            harness.print_row(label, "too slow to time", "", "", "")
            continue
        fit = partial(adf.ApplicabilityDomain(knn_k=5).fit, workloads.to_frame(rows))
        fit()
        times = time_interleaved({"peer": peer[1], "fit": fit}, rounds=2)
        milliseconds = (f"{1e3 * seconds:.1f}" for seconds in times.values())
        harness.print_row(label, peer[0], *milliseconds, f"{times['peer'] / times['fit']:.2f}")


def time_per_row(calls):
    """Return the microseconds per row of each pair of a function and its list of rows."""
    for function, rows in calls:
        function(rows[0])  # The first call builds lookup tables.
    loops = {
        index: lambda function=function, rows=rows: [function(row) for row in rows]
        for index, (function, rows) in enumerate(calls)
    }
    times = time_interleaved(loops, rounds=1).values()
    return [1e6 * seconds / len(rows) for seconds, (_, rows) in zip(times, calls, strict=True)]


def time_kneighbors(train, rows):
    """Return the microseconds per row of scikit-learn's fastest algorithm and thread count."""
    tree, brute = (NearestNeighbors(algorithm=name).fit(train) for name in ("kd_tree", "brute"))
    times = time_per_row([(tree.kneighbors, rows), (brute.kneighbors, rows)])
    with threadpool_limits(1):
        return min(*times, *time_per_row([(brute.kneighbors, rows)]))


def benchmark_one_row():
    methods = "`score_record`", "`annotate`, Polars", "`annotate`, pandas"
    harness.print_header("reference", "`kneighbors` µs", *methods)
    for row_count, feature_count in ((1_000, 4), (3_000, 27), (100_000, 8), (20_000, 64)):
        domain, train, batch = fit_workload(row_count, feature_count, 20)
        frames = list(batch.iter_slices(1))
        peer_time = time_kneighbors(train.to_numpy(order="c"), [row.to_numpy() for row in frames])
        times = time_per_row(
            [
                (domain.score_record, batch.to_dicts()),
                (domain.annotate, frames),
                (domain.annotate, [frame.to_pandas() for frame in frames]),
            ]
        )
        harness.print_row(
            f"{format_count(row_count)} x{feature_count}",
            f"{peer_time:.0f}",
            *(f"{elapsed:.0f} µs, {peer_time / elapsed:.1f}x" for elapsed in times),
        )


def benchmark_levels():
    harness.print_header("levels", "`score_record` µs", "`annotate` µs, one row")
    for level_count in (1_000, 1_000_000):
        table = pl.DataFrame({"x": np.random.default_rng(0).normal(size=level_count)})
        table = table.with_columns(level=pl.row_index().cast(pl.String))
        domain = adf.ApplicabilityDomain(calibration_rows=500).fit(table, categorical="level")
        rows = table.sample(20, seed=0)
        times = time_per_row(
            [(domain.score_record, rows.to_dicts()), (domain.annotate, list(rows.iter_slices(1)))]
        )
        harness.print_row(format_count(level_count), *(f"{elapsed:.0f}" for elapsed in times))


def benchmark_encoding():
    harness.print_header("reference", "complete rows/s", "nulls", "2 text categories")
    for feature_count in (4, 12, 28):
        rows = workloads.generate_workload("factors", 10_000, feature_count, 100_000)
        table = workloads.to_frame(np.vstack(rows))
        with_text = workloads.add_categories(table, (5, 12)).cast({pl.Categorical: pl.String})
        calls = {}
        for index, variant in enumerate((table, workloads.add_nulls(table), with_text)):
            domain = adf.ApplicabilityDomain(knn_k=5)
            domain.fit(variant[:10_000], categorical=pl.selectors.string())
            calls[index] = partial(domain.annotate, variant[10_000:])
        complete, *times = time_interleaved(calls, rounds=1).values()
        harness.print_row(
            f"10k x{feature_count}",
            format_count(100_000 / complete),
            *(f"{elapsed / complete:.2f}x the time" for elapsed in times),
        )


def benchmark_interrupt():
    harness.print_header("method", "seconds until Ctrl-C stops it")
    domain, _, batch = fit_workload(100_000, 64, 200_000)
    for name, call in (
        ("annotate", domain.annotate),
        ("expr", lambda rows: rows.select(domain.expr())),
    ):
        start = time.perf_counter()
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            call(batch)
        except KeyboardInterrupt:
            domain.annotate(batch[:200])  # Blocks until the worker threads are idle.
            harness.print_row(f"`{name}`", f"{time.perf_counter() - start - 0.2:.2f}")


BENCHMARKS = {
    "fit": benchmark_fit,
    "one_row": benchmark_one_row,
    "levels": benchmark_levels,
    "encoding": benchmark_encoding,
    "leverage": benchmark_leverage,
    "interfaces": benchmark_interfaces,
    "interrupt": benchmark_interrupt,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", adf.AdframeWarning)
    print(harness.describe_hardware(), pl.__version__)
    for name in sys.argv[1:] or BENCHMARKS:
        print()
        BENCHMARKS[name]()
