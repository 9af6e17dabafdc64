"""Compare Dask workers with Polars on the same cores and files; time a large domain broadcast."""

import itertools
import tempfile
import timeit
import warnings
from pathlib import Path

import harness
from harness import format_count

import dask.dataframe as dd
import polars as pl
import workloads
from distributed import Client

import adframe as adf

CASES = [(100_000, 4, 2_000_000), (100_000, 16, 200_000)]  # reference rows, columns, batch rows
_run_counter = itertools.count()


def time_job(job):
    """Return the shorter of two durations."""
    return min(timeit.repeat(job, number=1, repeat=2))


def prepare_case(directory, row_count, feature_count, query_count):
    """Write a batch in 8 files. Return the domain, the mean score and the time on Polars."""
    rows = workloads.generate_workload("gaussian", row_count, feature_count, query_count)
    train, batch = map(workloads.to_frame, rows)
    domain = adf.ApplicabilityDomain(knn_k=5, calibration_rows=5000).fit(train)
    directory.mkdir()
    for index, partition in enumerate(batch.iter_slices(query_count // 8)):
        partition.write_parquet(directory / f"{index}.parquet")
    query = domain.annotate(pl.scan_parquet(directory)).select(pl.col("ood_score").mean())
    return domain, query.collect().item(), time_job(query.collect)


def time_scoring(directory, domain, expected):
    def run_job():
        prefix = f"{next(_run_counter)}_"  # Prevents reuse of the previous run's results.
        scored = domain.annotate(dd.read_parquet(directory), prefix=prefix)
        assert abs(scored[f"{prefix}ood_score"].mean().compute() - expected) < 1e-9

    return time_job(run_job)  # The first run also sends the domain and loads the kernels.


def benchmark_broadcast():
    train, batch = workloads.generate_workload("gaussian", 250_000, 64, 200)
    domain = adf.ApplicabilityDomain(calibration_rows=200).fit(train)
    frame = dd.from_pandas(workloads.to_frame(batch).to_pandas(), npartitions=4)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*large graph.*")
        times = timeit.repeat(lambda: domain.annotate(frame).compute(), number=1, repeat=2)
    harness.print_header("reference", "first job", "second job")
    harness.print_row("128 MB", *(f"{seconds:.1f} s" for seconds in times))


def main(root):
    directories = [root / str(index) for index in range(len(CASES))]
    prepared = [prepare_case(path, *case) for path, case in zip(directories, CASES, strict=True)]
    times = [[polars_seconds] for *_, polars_seconds in prepared]
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, **options) as client:
        for worker_count in (1, 2):
            client.cluster.scale(worker_count)
            client.wait_for_workers(worker_count)
            for row, path, (domain, expected, _) in zip(times, directories, prepared, strict=True):
                row.append(time_scoring(path, domain, expected))
        columns = "reference", "Polars rows/s", "1 worker", "2 workers", "2 over 1", "of Polars"
        harness.print_header(*columns)
        for (row_count, feature_count, query_count), row in zip(CASES, times, strict=True):
            harness.print_row(
                f"{format_count(row_count)} x{feature_count}",
                *(format_count(query_count / seconds) for seconds in row),
                f"{row[1] / row[2]:.2f}",
                f"{row[0] / row[2]:.0%}",
            )
        print()
        benchmark_broadcast()


if __name__ == "__main__":
    print(harness.describe_hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
