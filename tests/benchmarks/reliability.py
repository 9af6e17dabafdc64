"""Time ReliabilityModel.predict and its components, and measure its memory on a lazy table.

python tests/benchmarks/reliability.py [--rows 100000] [--lazy-rows 1000000 4000000 16000000]
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import time_interleaved

import numpy as np
import polars as pl
import psutil
import pyarrow.parquet as pq
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import adframe as adf

FEATURE_NAMES = [f"f{column}" for column in range(20)]
MODELS = {
    "random forest (default)": None,
    "gradient boosting": HistGradientBoostingClassifier(max_iter=30),
    "logistic regression": LogisticRegression(),
}
ROW_GROUP_SIZE = 100_000


def generate_rows(row_count, seed):
    return pl.DataFrame(
        np.random.default_rng(seed).normal(size=(row_count, len(FEATURE_NAMES))), FEATURE_NAMES
    )


def fit_model(estimator, row_count):
    train = generate_rows(row_count, 0)
    noise = np.random.default_rng(1).normal(size=row_count)
    labels = (train["f0"] + train["f1"] * train["f2"]).to_numpy() + noise > 0
    return adf.ReliabilityModel(0).fit(train, labels, model=estimator)


def compare_predict_time(model, batch, repeats):
    # Members receive converted input, so only predict includes the conversion time.
    member_input = (
        batch.to_pandas() if hasattr(model.members_[0], "feature_names_in_") else batch.to_numpy()
    )
    calls = {
        "members": lambda: [member.predict_proba(member_input) for member in model.members_],
        "domain": lambda: model.domain_.annotate(batch),
        "total": lambda: model.predict(batch),
    }
    members, domain, total = time_interleaved(calls, repeats).values()
    return (
        f"members {members:.3f} s, domain {domain:.3f} s, predict {total:.3f} s, "
        f"ratio {total / (members + domain):.2f} (target: at most 1.2)"
    )


def measure_streaming(directory):
    """Score new.parquet to a file. Return the duration and the peak memory of this process."""
    model, process = adf.ReliabilityModel.load(directory / "model.adf"), psutil.Process()
    lazy = model.predict(pl.scan_parquet(directory / "new.parquet"))
    peak_bytes, done = 0, threading.Event()

    def poll_memory():
        nonlocal peak_bytes
        while not done.wait(0.01):
            memory = process.memory_info()
            # Exclude the memory-mapped input file, whose pages the kernel can evict.
            peak_bytes = max(peak_bytes, memory.rss - getattr(memory, "shared", 0))

    threading.Thread(target=poll_memory, daemon=True).start()
    start = time.perf_counter()
    lazy.sink_parquet(directory / "scored.parquet")
    done.set()
    return time.perf_counter() - start, peak_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-rows", type=int, default=2_000)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument(
        "--lazy-rows", type=int, nargs="*", default=[1_000_000, 4_000_000, 16_000_000]
    )
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    print(
        f"{options.train_rows:,} training rows, {len(FEATURE_NAMES)} features, "
        f"{options.rows:,} new rows"
    )
    for name, estimator in MODELS.items():
        model = fit_model(estimator, options.train_rows)
        result = compare_predict_time(model, generate_rows(options.rows, 2), options.repeats)
        print(f"{name}: {result}", flush=True)

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        fit_model(LogisticRegression(), options.train_rows).save(directory / "model.adf")
        for row_count in options.lazy_rows:
            with pq.ParquetWriter(
                directory / "new.parquet", generate_rows(1, 0).to_arrow().schema
            ) as writer:
                for start in range(0, row_count, ROW_GROUP_SIZE):
                    writer.write_table(
                        generate_rows(min(ROW_GROUP_SIZE, row_count - start), start + 2).to_arrow()
                    )
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, peak_bytes = pool.submit(measure_streaming, directory).result()
            print(
                f"lazy, {row_count:,} rows: {seconds:.1f} s, peak {peak_bytes / 2**20:,.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
