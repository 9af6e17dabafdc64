"""Compare adframe's methods, with default options, with the fastest peer library in each case.

Usage: grid.py [--plot FILE] [FILTER ...], where filters select cases, such as `gaussian` or `x64`.
The descriptors need $ADFRAME_MOLECULES; see `real_tables.py`.
"""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import harness
from harness import format_count, time_interleaved

import numpy as np
import polars as pl
import real_tables
import workloads
from peer_process import call_in_peer_process
lazy import matplotlib.pyplot as plt

import adframe as adf

sys.path.append(str(Path(__file__).parents[1] / "support"))
import oracle

METHODS = ["annotate", "contains", "neighbors", "fit"]
MAX_CRITERION_K = 100  # a larger k is timed only in `neighbors`
MAX_SELF_QUERIES = 100_000  # the default `calibration_rows`


class Case(NamedTuple):
    source: str  # a key of `workloads.GENERATORS` or of `real_tables.LOADERS`
    row_count: int
    column_count: int | None  # None for a real table
    k: int
    query_count: int
    variant: str = ""


CASES = [
    Case("gaussian", 1_000, 2, 1, 200_000),
    Case("gaussian", 100_000, 2, 5, 200_000),
    Case("clustered", 400_000, 3, 25, 50_000),
    Case("discrete", 100_000, 3, 5, 50_000),
    Case("lognormal", 100_000, 4, 5, 100_000),
    Case("gaussian", 1_000, 8, 5, 100_000),
    Case("gaussian", 100_000, 8, 5, 10_000),
    Case("gaussian", 100_000, 8, 5, 5_000, "shifted"),
    Case("factors", 100_000, 12, 5, 50_000),
    Case("gaussian", 3_000, 16, 25, 20_000),
    Case("outlier", 100_000, 16, 5, 4_000),
    Case("factors", 40_000, 27, 5, 10_000),
    Case("factors", 40_000, 27, 5, 8_000, "nulls"),
    Case("lognormal", 30_000, 32, 5, 10_000),
    Case("factors", 120_000, 45, 5, 3_000),
    Case("gaussian", 20_000, 64, 5, 10_000),
    Case("clustered", 30_000, 256, 5, 3_000),
    Case("factors", 30_000, 384, 5, 2_000),
    Case("gaussian", 5_000, 768, 5, 4_000),
    Case("gaussian", 20_000, 6, 5, 6_000, "categories"),
    Case("digits", 1_400, None, 5, 40_000),
    Case("descriptors", 4_800, None, 5, 10_000),
    Case("embeddings", 10_000, None, 5, 4_000),
    Case("flights", 50_000, None, 5, 4_000),
    Case("gaussian", 50_000, 16, 1_000, 1_000),
    Case("gaussian", 50_000, 3, 10_000, 100),
]


def format_case(case):
    shape = format_count(case.row_count) + f" x{case.column_count}" * bool(case.column_count)
    return f"{case.source} {shape}, k={case.k}" + f", {case.variant}" * bool(case.variant)


def load_tables(case):
    """Return the reference and the batch, or None if the source is unavailable."""
    if case.column_count is None:
        if (table := real_tables.LOADERS[case.source]()) is None:
            return None
        table = table.sample(fraction=1, shuffle=True, seed=0)
        # A batch that is larger than the remaining rows repeats them.
        indices = np.arange(case.query_count) % (len(table) - case.row_count) + case.row_count
        return table[: case.row_count].rechunk(), table[indices]
    rows = workloads.generate_workload(
        case.source, case.row_count, case.column_count, case.query_count, case.variant == "shifted"
    )
    table = workloads.to_frame(np.vstack(rows))
    if case.variant == "nulls":
        table = workloads.add_nulls(table)
    if case.variant == "categories":
        table = workloads.add_categories(table)
    return table[: case.row_count], table[case.row_count :]


def encode_tables(train, batch):
    """Return arrays whose Euclidean distances rank rows as adframe's default options do."""
    table, columns = pl.concat([train, batch]), []
    for column in table:
        if column.dtype == pl.Array:  # an embedding
            values = column.to_numpy().astype(float)
            columns.append(values / np.linalg.norm(values, axis=1, keepdims=True))
        elif column.dtype.is_numeric():
            reference = column[: len(train)]
            scaled = (column - reference.mean()) / (reference.std(ddof=0) or 1)
            columns += [scaled.fill_null(0), *[column.is_null()] * column.has_nulls()]
        else:
            columns.append(column.to_dummies().to_numpy() * 0.5**0.5)
    return np.split(np.column_stack(columns), [len(train)])


def build_adframe_calls(case, train, batch, arrays):
    """Return the calls to time, after checking a sample of their results against brute force."""
    is_cosine, has_criterion = case.source == "embeddings", case.k <= MAX_CRITERION_K
    options = {"metric": "cosine"} if is_cosine else {}
    options["knn_k"] = case.k if has_criterion else 5
    domain, step = adf.ApplicabilityDomain(**options).fit(train), len(batch) // 6
    distances, _ = oracle.nearest(arrays[0], arrays[1][::step], case.k)
    distances = distances**2 / 2 if is_cosine else distances
    actual = domain.neighbors(batch[::step], k=case.k)["distance"].to_numpy()
    np.testing.assert_allclose(actual, distances.ravel(), rtol=1e-9, atol=1e-12)
    calls = {"neighbors": lambda: domain.neighbors(batch, k=case.k)}
    if has_criterion:
        scored = domain.annotate(batch)
        np.testing.assert_allclose(scored["ad_knn"][::step], distances.mean(axis=1), atol=1e-9)
        assert len(batch.filter(domain.contains())) == scored["in_domain"].sum()
        calls["annotate"] = lambda: domain.annotate(batch)
    if has_criterion and case.variant != "shifted":
        calls["contains"] = lambda: batch.filter(domain.contains())
        calls["fit"] = lambda: adf.ApplicabilityDomain(**options).fit(train)
    return calls


def measure_case(case, train, batch):
    """Print a row of the table, and return each method's ratio to the fastest peer."""
    arrays = encode_tables(train, batch)
    calls = build_adframe_calls(case, train, batch, arrays)
    self_query_count = min(len(train), MAX_SELF_QUERIES) * ("fit" in calls)
    (peer, search_call), fastest_build = call_in_peer_process(
        "peers", "select_fastest", *arrays, case.k, self_query_count
    )
    peer_calls = {"search": search_call} | ({"build": fastest_build[1]} if fastest_build else {})
    if not fastest_build:
        calls.pop("fit", None)
    times = time_interleaved(peer_calls | calls, rounds=2)
    ratios = {name: times["build" if name == "fit" else "search"] / times[name] for name in calls}
    own_seconds = times.get("annotate", times["neighbors"])
    speeds = (format_count(len(batch) / seconds) for seconds in (times["search"], own_seconds))
    harness.print_row(format_case(case), peer, *speeds, *format_ratios(ratios))
    return ratios


def format_ratios(ratios):
    return [
        f"{ratios[name]:.{1 + (ratios[name] < 0.1)}f}" if name in ratios else "" for name in METHODS
    ]


def plot_ratios(results, path):
    figure, axes = plt.subplots(figsize=(8, 8), layout="constrained")
    for method, marker, color in (
        ("annotate", "o", "#0072B2"),
        ("contains", "s", "#E69F00"),
        ("fit", "^", "#009E73"),
    ):
        ratios = [ratios.get(method, np.nan) for ratios in results.values()]
        axes.plot(ratios, list(results), marker, color=color, label=method)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="times as fast as the fastest peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(color="0.9")
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--plot")
    parser.add_argument("filters", nargs="*")
    options, results = parser.parse_args(), {}
    print(harness.describe_hardware(), end="\n\n")
    harness.print_header("reference", "fastest peer", "its rows/s", "our rows/s", *METHODS)
    for case in CASES:
        terms = format_case(case).replace(",", "").split()
        if all(term in terms for term in options.filters) and (tables := load_tables(case)):
            results[format_case(case)] = measure_case(case, *tables)
    columns = {name: [row[name] for row in results.values() if name in row] for name in METHODS}
    for label, aggregate in ("**geometric mean**", geometric_mean), ("**worst**", min):
        ratios = {name: aggregate(values) for name, values in columns.items() if values}
        harness.print_row(label, "", "", "", *format_ratios(ratios))
    if options.plot:
        plot_ratios(results, options.plot)


if __name__ == "__main__":
    main()
