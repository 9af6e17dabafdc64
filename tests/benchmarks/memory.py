"""Measure peak anonymous memory on large tables, at 10% and 100% of their size. Linux only.

Usage: memory.py [DIRECTORY], which requires about 20 GB of free space.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from harness import format_count, time_interleaved

import numpy as np
import pyarrow.parquet
import workloads

import adframe as adf

SETUP_CODE = "import adframe as adf, polars as pl; batch = pl.scan_parquet('batch.parquet'); "
JOBS = {
    "`sink_parquet`": "adf.load('small.adf').annotate(batch).sink_parquet('out.parquet')",
    "`validate`": "adf.load('small.adf').validate(batch, 'expected')",
    "`quarantine`": "adf.load('small.adf').quarantine(batch, 'out.parquet', 'rejected.parquet')",
}
REFERENCE_JOBS = {
    "`fit(store=)`": "adf.ApplicabilityDomain(calibration_rows=2000).fit(batch, store='big.adf')",
    "search it for 2,000 rows": "adf.load('big.adf').annotate(batch.head(2000).collect() * 1.01)",
}


def write_batch(path, row_count, feature_count):
    rng, row_group_size = np.random.default_rng(row_count), 2_000_000 // feature_count
    block = workloads.to_frame(rng.normal(size=(1, feature_count))).to_arrow()
    with pyarrow.parquet.ParquetWriter(path, block.schema, use_dictionary=False) as writer:
        for start in range(0, row_count, row_group_size):
            writer.write_table(
                workloads.to_frame(
                    rng.normal(size=(feature_count, min(row_group_size, row_count - start))).T
                ).to_arrow()
            )


def measure_process(program, directory):
    start, peak_kilobytes = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-c", SETUP_CODE + program], cwd=directory)
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak_kilobytes = max(
            [
                peak_kilobytes,
                *(int(line.split()[1]) for line in lines if line.startswith("RssAnon")),
            ]
        )
        time.sleep(0.005)
    assert process.returncode == 0
    return f"{peak_kilobytes / 1000:.0f}", f"{time.perf_counter() - start:.1f}"


def main(directory):
    train = workloads.to_frame(np.random.default_rng(0).normal(size=(10_000, 4)))
    adf.ApplicabilityDomain(knn_k=5).fit(train).save(directory / "small.adf")
    harness.print_header("job", "rows", "peak MB", "seconds")
    for jobs, row_count, feature_count in ((JOBS, 50_000_000, 4), (REFERENCE_JOBS, 7_900_000, 64)):
        for count in (row_count // 10, row_count):
            write_batch(directory / "batch.parquet", count, feature_count)
            for name, program in jobs.items():
                harness.print_row(
                    name,
                    f"{format_count(count)} x{feature_count}",
                    *measure_process(program, directory),
                )

    train, batch = workloads.generate_workload("gaussian", 500_000, 32, 5_000)
    domain = adf.ApplicabilityDomain(knn_k=5, calibration_rows=2000).fit(train)
    domain.save(directory / "big.adf")
    mapped = adf.load(directory / "big.adf")
    calls = {"mapped": lambda: mapped.annotate(batch), "memory": lambda: domain.annotate(batch)}
    ratio = np.divide(*time_interleaved(calls, 7, np.median).values())
    print(f"\nA mapped 500k x32 reference takes {ratio:.2f} times as long as one in memory.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=(sys.argv[1:] or [None])[0]) as temporary_directory:
        main(Path(temporary_directory))
