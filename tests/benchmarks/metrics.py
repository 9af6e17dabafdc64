"""Compare Tanimoto, cosine and Manhattan with peer libraries; time categories and groups."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import harness
from harness import format_count, measure_seconds, time_interleaved

import numpy as np
import polars as pl
import workloads
from peer_process import call_in_peer_process
lazy from rdkit import DataStructs
lazy from rdkit.Chem import rdFingerprintGenerator
lazy from sklearn.neighbors import NearestNeighbors

import adframe as adf

K = 5


def compare_throughput(name, adframe_case, peers):
    """Print throughputs. `adframe_case` and the values of `peers` are (row count, call) pairs."""
    times = time_interleaved(
        {"adframe": adframe_case[1]} | {peer: call for peer, (_, call) in peers.items()}
    )
    throughput = adframe_case[0] / times["adframe"]
    for peer, (query_count, _) in peers.items():
        peer_throughput = query_count / times[peer]
        harness.print_row(
            name,
            peer,
            format_count(peer_throughput),
            format_count(throughput),
            f"{throughput / peer_throughput:.1f}",
        )


def benchmark_tanimoto():
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    molecules = list(workloads.generate_molecules(102_000))
    fingerprints = list(generator.GetFingerprints(molecules, os.cpu_count()))
    encoded = [DataStructs.BitVectToBinaryText(fingerprint) for fingerprint in fingerprints]
    packed = np.frombuffer(b"".join(encoded), np.uint8).reshape(len(encoded), -1)
    table, training, queries = (
        pl.DataFrame({"fp": encoded}),
        fingerprints[:100_000],
        fingerprints[100_000:],
    )
    domain = adf.ApplicabilityDomain(knn_k=K, metric="tanimoto", calibration_rows=2000).fit(
        table[:100_000]
    )
    peers, expected = call_in_peer_process(
        "metric_peers", "prepare_tanimoto", molecules[:100_000], training, queries, packed, K
    )
    actual = domain.annotate(table[100_000:100_050])["ad_knn"]
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    compare_throughput(
        "Tanimoto, 100k x2048 bits", (2000, lambda: domain.annotate(table[100_000:])), peers
    )


def benchmark_cosine():
    for distribution in ("gaussian", "clustered"):
        train, batch = (
            rows.astype(np.float32)
            for rows in workloads.generate_workload(distribution, 30_000, 768, 5_000)
        )
        domain = adf.ApplicabilityDomain(knn_k=K, metric="cosine", calibration_rows=2000)
        domain.fit(pl.DataFrame({"embedding": train}))
        queries = pl.DataFrame({"embedding": batch})
        peers, expected = call_in_peer_process("metric_peers", "prepare_cosine", train, batch, K)
        np.testing.assert_allclose(domain.annotate(queries)["ad_knn"], expected, atol=1e-5)
        compare_throughput(
            f"cosine, {distribution} 30k x768",
            (5000, lambda domain=domain, queries=queries: domain.annotate(queries)),
            peers,
        )


def benchmark_manhattan():
    for row_count, feature_count, query_count in (
        (100_000, 4, 50_000),
        (50_000, 12, 4_000),
        (20_000, 64, 2_000),
    ):
        time_manhattan(row_count, feature_count, query_count)


def time_manhattan(row_count, feature_count, query_count):
    train, batch = workloads.generate_workload("gaussian", row_count, feature_count, query_count)
    domain = adf.ApplicabilityDomain(
        knn_k=K, metric="manhattan", scale=None, calibration_rows=2000
    ).fit(train)
    queries, calls = workloads.to_frame(batch), {}
    for algorithm in ("kd_tree", "ball_tree", "brute"):
        peer = NearestNeighbors(
            n_neighbors=K, metric="manhattan", algorithm=algorithm, n_jobs=-1
        ).fit(train)
        calls[algorithm] = (
            measure_seconds(lambda peer=peer: peer.kneighbors(batch[: query_count // 10]), 1, 0.1),
            peer,
        )
    algorithm = min(calls, key=lambda name: calls[name][0])
    peer = calls[algorithm][1]
    np.testing.assert_allclose(
        domain.annotate(queries[:50])["ad_knn"], peer.kneighbors(batch[:50])[0].mean(axis=1)
    )
    peers = {f"scikit-learn {algorithm}": (query_count, lambda: peer.kneighbors(batch))}
    compare_throughput(
        f"Manhattan, {format_count(row_count)} x{feature_count}",
        (query_count, lambda: domain.annotate(queries)),
        peers,
    )


def benchmark_extras():
    print()
    harness.print_header("100k rows, 8 numbers and", "fit s", "annotate 50k rows s", "saved MB")
    rng = np.random.default_rng(0)
    numeric_features = workloads.to_frame(rng.normal(size=(150_000, 11)))
    base = numeric_features[:, :8]
    levels = pl.Series(rng.integers(10_000, size=150_000)).cast(pl.String).cast(pl.Categorical)
    cases = {
        "nothing": (base, None),
        "3 more numbers": (numeric_features, None),
        "a category of 10,000 levels": (base.with_columns(level=levels), None),
        "groups of 5": (base, np.arange(100_000) // 5),
        "10 groups": (base, np.arange(100_000) % 10),
    }
    domains = {name: adf.ApplicabilityDomain(knn_k=K) for name in cases}
    fit_calls, score_calls = {}, {}
    for name, (table, groups) in cases.items():
        fit_calls[name] = partial(domains[name].fit, table[:100_000], groups=groups)
        score_calls[name] = partial(domains[name].annotate, table[100_000:])
    fit_seconds, score_seconds = (
        time_interleaved(fit_calls, 9, np.median),
        time_interleaved(score_calls, 9, np.median),
    )
    with tempfile.TemporaryDirectory() as directory:
        for name, domain in domains.items():
            domain.save(path := Path(directory, "domain.adf"))
            size = path.stat().st_size / 1e6
            harness.print_row(
                name, f"{fit_seconds[name]:.2f}", f"{score_seconds[name]:.2f}", f"{size:.0f}"
            )


if __name__ == "__main__":
    harness.print_header("work", "peer", "its rows/s", "our rows/s", "ratio")
    for benchmark in (benchmark_tanimoto, benchmark_cosine, benchmark_manhattan, benchmark_extras):
        if benchmark.__name__.removeprefix("benchmark_") in sys.argv or len(sys.argv) == 1:
            benchmark()
