"""Measure the batch gate: false alarms on independent rows, and the cost of its checks.

Usage: gate.py [alarms] [time] [--fits N]
"""

import argparse
import collections
import time
import warnings

import numpy as np
import polars as pl

import adframe as adf

# The number of batches of each size, per fit.
BATCH_COUNTS = {10: 100, 100: 100, 1_000: 20, 10_000: 2, 100_000: 1}


def make_gaussian_rows(rng, count):
    return pl.DataFrame(rng.normal(size=(count, 5)))


def make_skewed_rows(rng, count):
    return pl.DataFrame(np.exp(rng.normal(size=(count, 1)) + 0.3 * rng.normal(size=(count, 5))))


def make_discrete_rows(rng, count):
    return pl.DataFrame({"a": rng.poisson(3, count), "b": rng.integers(0, 50, count)}).with_columns(
        c=pl.col("a") + rng.poisson(0.2, count), d=rng.random(count) < 0.03
    )


def make_mixed_rows(rng, count):
    latent, is_present = rng.normal(size=count), pl.Series(rng.random(count) > 0.15)
    return pl.DataFrame(
        {
            "x": latent,
            "y": (latent + rng.standard_t(3, count) / 4).round(1),
            "rain": rng.exponential(size=count) * (rng.random(count) < 0.1),
            "z": rng.uniform(size=count),
            "group": np.digitize(latent + rng.normal(size=count), [-1, 0, 2]).astype(str),
            "product": np.minimum(rng.zipf(1.5, count), 2000).astype(str),
        }
    ).with_columns(pl.when(is_present).then(pl.col("y", "z")))


CASES = [
    ("Gaussian", make_gaussian_rows, 200),
    ("Gaussian", make_gaussian_rows, 5_000),
    ("correlated log-normal", make_skewed_rows, 1_000),
    ("discrete", make_discrete_rows, 1_000),
    ("mixed, with nulls and categories", make_mixed_rows, 300),
    ("mixed, with nulls and categories", make_mixed_rows, 5_000),
]


def fit_domain(rows, **options):
    with warnings.catch_warnings(action="ignore", category=adf.AdframeWarning):
        return adf.ApplicabilityDomain().fit(rows, categorical=pl.selectors.string(), **options)


def simulate_alarms(make_rows, row_count, fit_count, batch_counts=BATCH_COUNTS):
    """Return a frame of the size and the failed checks of each independent batch."""
    rng, sizes = np.random.default_rng(0), np.repeat([*batch_counts], [*batch_counts.values()])
    labels, results = np.repeat(np.arange(len(sizes)), sizes), []
    for _ in range(fit_count):
        domain, feed = fit_domain(make_rows(rng, row_count)), make_rows(rng, len(labels))
        results.append(domain.summarize_batches(feed.with_columns(batch=labels), "batch"))
    return pl.concat(results)


def print_alarms(fit_count):
    header = [f"{size:,} rows" for size in BATCH_COUNTS]
    print(f"| reference | {' | '.join(header)} | checks |\n|{'---|' * (len(header) + 2)}")
    for name, make_rows, row_count in CASES:
        batches = simulate_alarms(make_rows, row_count, fit_count)
        cells = [f"{(~g['passed']).sum()} of {len(g):,}" for g in batches.partition_by("n_rows")]
        checks = collections.Counter(batches["failed_checks"].explode().drop_nulls())
        print(f"| {name}, {row_count:,} | {' | '.join(cells)} | {dict(checks)} |", flush=True)


def generate_workloads():
    from feed_data import load_feed

    rng = np.random.default_rng(0)
    for reference_count, width, count in [
        (10**5, 4, 10**6),
        (20_000, 16, 300_000),
        (3000, 64, 10**5),
    ]:
        rows = pl.DataFrame(rng.normal(size=(reference_count + count, width)))
        yield f"{reference_count:,} x {width}", fit_domain(rows[count:]), rows[:count]
    flights = load_feed("flights")
    is_history = pl.col("batch").dt.ordinal_day() % 3 > 0
    domain, new_rows = (
        fit_domain(flights.filter(is_history), batch="batch"),
        flights.filter(~is_history),
    )
    yield "flights", domain, new_rows[:100_000]


def print_times():
    print("| reference | rows | checks=False | all checks | ratio |\n|---|---|---|---|---|")
    for name, domain, rows in generate_workloads():
        for batch in (rows, rows[:1000]):
            seconds = {False: [], True: []}
            for _ in range(7 if len(batch) > 1000 else 100):
                for checks, values in seconds.items():
                    start = time.perf_counter()
                    domain.validate(batch, len(batch), checks=checks)
                    values.append(time.perf_counter() - start)
            without, full = (1000 * min(values) for values in seconds.values())
            print(
                f"| {name} | {len(batch):,} | {without:.1f} ms | {full:.1f} ms "
                f"| {full / without:.2f} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["alarms", "time"])
    parser.add_argument("--fits", type=int, default=100)
    arguments = parser.parse_args()
    if "alarms" in arguments.tables:
        print_alarms(arguments.fits)
    if "time" in arguments.tables:
        print_times()


if __name__ == "__main__":
    main()
