"""Measure coverage and false alarm rates on new rows, and print the tables of docs/methods.md.

    python tests/benchmarks/calibration.py [coverage] [limits] [alarms] [--fits N]

Each rate is a mean over independent training sets. Each fitted domain scores one large pool of
in-distribution rows, from which batches are sampled with replacement.
"""

import argparse
import bisect
import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import stats

import adframe as adf
from adframe._domain import get_fitted_state
from adframe._gate.significance import FALSE_ALARM_RATE, compute_upper_tail

BATCH_SIZES = (10, 100, 1_000, 10_000, 100_000)


class CalibrationCase(NamedTuple):
    distribution: str
    row_count: int
    feature_count: int

    def __str__(self):
        return f"{self.distribution}, {self.row_count:,} × {self.feature_count}"  # noqa: RUF001

    @property
    def is_wide(self):
        return self.feature_count >= self.row_count

    def sample_rows(self, rng, count):
        noise = rng.normal(size=(count, self.feature_count))
        if self.distribution == "5 factors":
            loadings = np.random.default_rng(self.feature_count).normal(
                size=(5, self.feature_count)
            )
            return rng.normal(size=(count, 5)) @ loadings + 0.3 * noise
        return np.exp(noise) if self.distribution == "log-normal" else noise

    def generate_training_sets(self, fit_count):
        rng = np.random.default_rng(1)
        return (self.sample_rows(rng, self.row_count) for _ in range(fit_count))

    def generate_pool(self, count):
        return self.sample_rows(np.random.default_rng(2), count)

    def create_domain(self, **options):
        return adf.ApplicabilityDomain(None if self.is_wide else "adaptive", **options)


CASES = (
    CalibrationCase("Gaussian", 200, 5),
    CalibrationCase("Gaussian", 2_000, 5),
    CalibrationCase("Gaussian", 60, 40),
    CalibrationCase("log-normal", 200, 5),
    CalibrationCase("log-normal", 2_000, 5),
    CalibrationCase("log-normal", 50, 15),
    CalibrationCase("5 factors", 100, 300),
    CalibrationCase("Gaussian", 100, 300),
    CalibrationCase("log-normal", 100, 300),
)


def simulate_inside_rates(case, coverage, fit_count, pool_size):
    """Return the fraction of new rows that are inside, for each fit."""
    pool, domain = case.generate_pool(pool_size), case.create_domain(coverage=coverage)
    return np.array(
        [domain.fit(rows).predict(pool).mean() for rows in case.generate_training_sets(fit_count)]
    )


def simulate_pass_rates(case, criterion, fit_count, pool_size):
    """Return the fraction of new rows within each threshold for each fit, by criterion name."""
    pool, rates = case.generate_pool(pool_size), {}
    domain = adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[criterion])
    for rows in case.generate_training_sets(fit_count):
        scored = domain.fit(rows).annotate(pool)
        for name, threshold in domain.thresholds_.items():
            rates.setdefault(name, []).append((scored[f"ad_{name}"] <= threshold).mean())
    return {name: np.array(fractions) for name, fractions in rates.items()}


@functools.cache
def find_critical_count(size, training_outside_count, training_count):
    """Return the minimum count of outside rows at which a batch of `size` rows fails the gate."""

    def is_significant(outside):
        return (
            compute_upper_tail(outside, size, training_outside_count, training_count)
            < FALSE_ALARM_RATE
        )

    return bisect.bisect(range(size + 1), False, key=is_significant)


def compute_alarm_probabilities(domain, pool, batch_sizes=BATCH_SIZES):
    """Return the probability that max_outside="expected" rejects a batch of each size from `pool`.

    Rows are independent, so the probability is a binomial tail and no batch is sampled.
    """
    scored, leave_one_out = domain.annotate(pool), domain.reference().collect()
    outside, distances = ~scored["in_domain"].to_numpy(), scored["ad_knn"].to_numpy()
    counts = int((~leave_one_out["in_domain"]).sum()), len(leave_one_out)
    state, probabilities = get_fitted_state(domain), []
    range_ratios = state.compute_inlier_range_ratios(state.schema.encode_chunk(pool))
    ratios = np.column_stack([distances / state.extreme_distance_baseline, range_ratios]).max(1)
    for size in batch_sizes:
        is_extreme = ratios > 20 * math.sqrt(max(1, size / counts[1]))
        count_probability = stats.binom.sf(
            find_critical_count(size, *counts) - 1, size, outside[~is_extreme].mean()
        )
        probabilities.append(1 - (1 - is_extreme.mean()) ** size * (1 - count_probability))
    return probabilities


def simulate_alarm_rates(case, fit_count, pool_size):
    """Return a row for each fit, and a column for each batch size."""
    pool, domain = case.generate_pool(pool_size), case.create_domain()
    return np.array(
        [
            compute_alarm_probabilities(domain.fit(rows), pool)
            for rows in case.generate_training_sets(fit_count)
        ]
    )


def format_percent(rates, digits=1):
    """Format the mean of `rates` and its standard error as percentages."""
    return f"{100 * rates.mean():.{digits}f} ± {100 * stats.sem(rates):.{digits}f}"


def print_table(header, compute_row):
    print("\n| reference | " + " | ".join(header) + " |\n|" + "---|" * (len(header) + 1))
    for case in CASES:
        print(f"| {case} | " + " | ".join(compute_row(case)) + " |", flush=True)


def compute_coverage_row(case, fit_count):
    for coverage in (0.9, 0.99):
        is_supported = (case.row_count + 1) * (1 - coverage) >= 1
        pool_size = 5_000 if case.is_wide else 20_000
        yield (
            format_percent(simulate_inside_rates(case, coverage, fit_count, pool_size))
            if is_supported
            else "refused"
        )


def compute_thresholds_row(case, fit_count):
    for criterion in (adf.Mahalanobis(), adf.Mahalanobis(percentile=95)):
        if case.is_wide:
            yield "refused"
        else:
            yield format_percent(
                simulate_pass_rates(case, criterion, fit_count, 20_000)["mahalanobis"]
            )
    model = adf.PCA(5 if case.feature_count > 5 else 3)
    yield from map(format_percent, simulate_pass_rates(case, model, fit_count // 2, 5_000).values())


def compute_alarms_row(case, fit_count):
    rates = simulate_alarm_rates(case, fit_count, 10_000 if case.feature_count > 5 else 100_000)
    return (format_percent(column, 3) for column in rates.T)


def main():
    tables = {
        "coverage": (["coverage=0.9", "coverage=0.99"], compute_coverage_row, 200),
        "limits": (
            ["Mahalanobis", "Mahalanobis, percentile", "T²", "Q"],
            compute_thresholds_row,
            200,
        ),
        "alarms": ([f"{size:,} rows" for size in BATCH_SIZES], compute_alarms_row, 100),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}")
    parser.add_argument("--fits", type=int, help="number of training sets per table cell")
    arguments = parser.parse_args()
    for name in arguments.tables or tables:
        header, row, fit_count = tables[name]
        print_table(
            header,
            lambda case, row=row, fit_count=fit_count: row(case, arguments.fits or fit_count),
        )


if __name__ == "__main__":
    main()
