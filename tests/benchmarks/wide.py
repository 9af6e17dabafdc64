"""Time each method, table type and metric at three sizes, to detect errors and superlinear cost.

Prints milliseconds for 10, 5,000 and 50,000 rows.
"""

import sys
import tempfile
import time
from pathlib import Path

import harness

import numpy as np
import polars as pl
import workloads

import adframe as adf

sys.path.append(str(Path(__file__).parents[1] / "support"))
from table_factories import TABLE_FACTORIES, to_polars

SIZES = (10, 5_000, 50_000)


def get_methods(domain, directory):
    return {
        "annotate": lambda table: to_polars(domain.annotate(table)),
        "predict": domain.predict,
        "split": lambda table: [to_polars(subset) for subset in domain.split(table)],
        "summary": domain.summary,
        "quarantine": lambda table: domain.quarantine(
            table, directory / "in.parquet", directory / "out.parquet"
        ),
        "neighbors": domain.neighbors,
        "explain": domain.explain,
    }


def measure_milliseconds(method, convert_table, rows):
    times = []
    for _ in range(2):
        table, start = convert_table(rows), time.perf_counter()
        method(table)
        times.append(time.perf_counter() - start)
    return f"{min(times) * 1e3:.3g}"


def generate_table(metric):
    rng, count = np.random.default_rng(7), 7_000 + max(SIZES)
    if metric == "tanimoto":
        rows = pl.DataFrame({"bits": (rng.random((count, 512)) < 0.07).astype(np.uint8)})
    elif metric == "cosine":
        rows = pl.DataFrame(
            {"embedding": workloads.generate_clustered(rng, count, 96).astype(np.float32)}
        )
    else:
        rows = workloads.to_frame(rng.standard_t(4, (count, 11))).with_columns(
            site=pl.Series(rng.integers(6, size=count)).cast(pl.String).cast(pl.Categorical)
        )
    return rows.with_columns(name=pl.int_range(count).cast(pl.String))


if __name__ == "__main__":
    harness.print_header("metric", "table", *get_methods(adf.ApplicabilityDomain(), None))
    for metric in sys.argv[1:] or ("euclidean", "manhattan", "cosine", "tanimoto"):
        rows = generate_table(metric)
        domain = adf.ApplicabilityDomain(knn_k=3, metric=metric).fit(rows[:7_000], id="name")
        for table_type, convert_table in TABLE_FACTORIES.items():
            with tempfile.TemporaryDirectory() as temporary_directory:
                cells = [
                    " / ".join(
                        measure_milliseconds(method, convert_table, rows[-size:]) for size in SIZES
                    )
                    for method in get_methods(domain, Path(temporary_directory)).values()
                ]
            harness.print_row(metric, table_type, *cells)
