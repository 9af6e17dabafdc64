"""Simulated coverage, and accuracy on real data. Run it for the tables of docs/reliability.md."""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import StratifiedKFold

import adframe as adf


class Scenario(NamedTuple):
    row_count: int
    class_fractions: tuple[float, ...] | None  # None for regression
    group_size: int = 1

    def sample_rows(self, rng, row_count, group_size):
        """Overlapping Gaussian classes, or a noisy curve. A group's rows are near copies."""
        group_count = row_count // group_size
        X = rng.normal(size=(group_count, 4))
        if self.class_fractions is None:
            y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.2 + 0.3 * np.abs(X[:, 0]))
        else:
            counts = np.round(np.array(self.class_fractions) * group_count).astype(int)
            y = rng.permutation(np.repeat(np.arange(len(counts)), counts))
            X[np.arange(group_count), y] += 1.5
        groups = np.repeat(np.arange(group_count), group_size)
        return X[groups] + rng.normal(0, 0.05, (row_count, 4)), y[groups], groups


SCENARIOS = {
    "balanced": Scenario(300, (0.5, 0.5)),
    "5% positives": Scenario(800, (0.95, 0.05)),
    "20 training rows": Scenario(20, (0.5, 0.5)),
    "grouped rows": Scenario(500, (0.5, 0.5), group_size=5),
    "multiclass": Scenario(400, (0.6, 0.3, 0.1)),
    "regression": Scenario(300, None),
}
STRATEGIES = ("out_of_bag", "held_out", "calibration")
DATASET_LOADERS = {
    "breast cancer": datasets.load_breast_cancer,
    "wine": datasets.load_wine,
    "digits": datasets.load_digits,
}


def simulate_coverage(
    scenario, strategy, estimator, repeats, *, test_row_count=2000, use_groups=True
):
    """Return the coverage on test rows: a row per fit, and a column per class."""
    results = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        X, y, groups = scenario.sample_rows(rng, scenario.row_count, scenario.group_size)
        calibration = scenario.sample_rows(rng, scenario.row_count, scenario.group_size)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*always in the conformal set", adf.AdframeWarning)
            model = adf.ReliabilityModel(seed, n_jobs=1).fit(
                X,
                y,
                model=estimator if strategy == "out_of_bag" else [estimator],
                groups=groups if scenario.group_size > 1 and use_groups else None,
                calibration=calibration if strategy == "calibration" else None,
                calibrate=False,
            )
        assert model.route_ == strategy
        results.append(
            model.eval(*scenario.sample_rows(rng, test_row_count, 1)[:2])
            .coverage["coverage"]
            .to_list()
        )
    return np.array(results)


def cross_validate(X, y, folds=5, **options):
    """Return the out-of-fold `reliable` flag and correctness of each row."""
    reliable, is_correct = np.zeros((2, len(y)), bool)
    for train, test in StratifiedKFold(folds, shuffle=True, random_state=0).split(X, y):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*constant", adf.AdframeWarning)
            result = adf.ReliabilityModel(0).fit(X[train], y[train], **options).predict(X[test])
        predicted = result["prediction"] if "prediction" in result else result["score"] >= 0.5
        reliable[test], is_correct[test] = result["reliable"], predicted.to_numpy(int) == y[test]
    return reliable, is_correct


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    repeats = parser.parse_args().repeats
    for name, load in DATASET_LOADERS.items():
        reliable, is_correct = cross_validate(*load(return_X_y=True))
        flags = pl.DataFrame({"reliable": reliable, "is_correct": is_correct}).group_by("reliable")
        print(
            name,
            flags.agg(pl.len(), pl.col("is_correct").mean()).sort("reliable").rows(),
            flush=True,
        )
    for name, scenario in SCENARIOS.items():
        forest = (
            RandomForestRegressor if scenario.class_fractions is None else RandomForestClassifier
        )
        runs = [(strategy, True) for strategy in STRATEGIES] + [(STRATEGIES[0], False)] * (
            scenario.group_size > 1
        )
        for strategy, use_groups in runs:
            estimator = None if strategy == "out_of_bag" else forest(25)
            coverage = simulate_coverage(
                scenario, strategy, estimator, repeats, use_groups=use_groups
            )
            error = coverage.std(axis=0, ddof=1) / np.sqrt(repeats)
            label = strategy if use_groups else f"{strategy} without groups="
            print(name, label, coverage.mean(axis=0).round(3), "±", error.round(3), flush=True)


if __name__ == "__main__":
    main()
