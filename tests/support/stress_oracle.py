"""The expected results for a batch, computed from the documented formulas alone."""

from typing import NamedTuple

import numpy as np
import oracle
import polars as pl
from numpy.testing import assert_allclose, assert_array_equal
from stress_methods import normalize_values

import adframe as adf


class Case(NamedTuple):
    train: pl.DataFrame
    batch: pl.DataFrame
    options: dict
    roles: dict  # the arguments of fit; `features` is a list of names

    def fit(self, make_table=lambda frame: frame, **arguments):
        return adf.ApplicabilityDomain(**self.options).fit(
            make_table(self.train), **self.roles, **arguments
        )


def _convert_to_floats(cell, width):
    if isinstance(cell, bytes):
        cell = np.unpackbits(np.frombuffer(cell, np.uint8)).tolist()
    items = cell if isinstance(cell, list) else [cell]
    items = items if len(items) == width else [None] * width
    return [np.nan if value is None else float(value) for value in items]


def _get_width(column):
    first = next(cell for cell in column.to_list() if cell is not None)
    return 8 * len(first) if isinstance(first, bytes) else np.size(first)


class Truth:
    """The valid rows of both tables as matrices, with the categories last."""

    def __init__(self, case):
        self.options, self.metric = case.options, case.options.get("metric", "euclidean")
        levels = list(case.roles.get("categorical", ()))
        names = [name for name in case.roles["features"] if name not in levels] + levels
        widths = [1 if name in levels else _get_width(case.train[name]) for name in names]
        columns = []
        for name, width in zip(names, widths, strict=True):
            items = case.train[name].to_list() + case.batch[name].to_list()
            if name in levels:
                items = [None if cell is None else items.index(cell) for cell in items]
            columns.append([_convert_to_floats(cell, width) for cell in items])
        all_rows = np.hstack(columns)
        is_valid = (
            np.isin(all_rows, (0, 1)) if self.metric == "tanimoto" else np.isfinite(all_rows)
        ).all(1)
        self.valid_train_rows, self.valid_batch_rows = map(
            np.flatnonzero, np.split(is_valid, [len(case.train)])
        )
        self.train, self.batch = (
            all_rows[self.valid_train_rows],
            all_rows[len(case.train) + self.valid_batch_rows],
        )
        self.p = all_rows.shape[1] - len(levels)
        self.center, self.scale = self._compute_scaling(self.train[:, : self.p])
        weights = [(case.options.get("weights") or {}).get(name, 1.0) for name in names]
        multipliers = np.repeat(np.array(weights, float), widths)
        if self.metric != "cosine":
            multipliers[: self.p] /= self.scale
        self.metric_options = {
            "metric": self.metric,
            "multipliers": multipliers,
            "categories": len(levels),
        }
        groups = case.roles.get("groups")
        self.groups = (
            self.valid_train_rows
            if groups is None
            else case.train[groups].to_numpy()[self.valid_train_rows]
        )

    def _compute_scaling(self, numbers):
        scale = self.options.get("scale", "standard")
        if scale is None:
            return np.zeros(self.p), np.ones(self.p)
        center, spread = numbers.mean(axis=0), numbers.std(axis=0)
        if scale == "robust":
            low, center, high = np.quantile(numbers, [0.25, 0.5, 0.75], axis=0)
            spread = np.where(high > low, high - low, spread)
        return center, np.where(np.ptp(numbers, axis=0) > 0, spread, 1)

    def find_nearest(self, k):
        return oracle.nearest(self.train, self.batch, k, **self.metric_options)

    def compute_knn_threshold(self, excludes_duplicates):
        hidden, k = self.groups[:, None] == self.groups, self.options.get("knn_k", 1)
        for index, row in enumerate(self.train if excludes_duplicates else ()):
            is_hidden = hidden[index] | (
                oracle.distances(self.train, row, **self.metric_options) == 0
            )
            hidden[index] = is_hidden if (~is_hidden).sum() >= k else hidden[index]
        distances, _ = oracle.nearest(
            self.train, self.train, k, hidden=hidden, **self.metric_options
        )
        means = distances.mean(axis=1)
        low, high, percentile = np.percentile(means, [25, 75, 95])
        rule = self.options.get("knn_threshold", "auto")
        return {
            "auto": percentile,
            "mean_std": means.mean() + 3 * means.std(),
            "tukey": min(high + 1.5 * (high - low), means.max()),
        }.get(rule, rule)

    def find_unseen_rows(self):
        is_known = [
            np.isin(self.batch[:, index], self.train[:, index])
            for index in range(self.batch.shape[1])
        ]
        return ~np.array([np.ones(len(self.batch), bool), *is_known[self.p :]]).all(axis=0)

    def compute_values(self, name):
        """Return a criterion's values, for a reference of full rank. PCA keeps two components."""
        train, batch = self.train[:, : self.p], self.batch[:, : self.p]
        mean = train.mean(axis=0)
        if name == "leverage":
            ones = [(0, 0), (0, int(self.options.get("leverage_intercept", False)))]
            train_design, batch_design = (
                np.pad((rows - self.center) / self.scale, ones, constant_values=1)
                for rows in (train, batch)
            )
            return np.square(batch_design @ np.linalg.pinv(train_design)).sum(axis=1)
        if name == "mahalanobis":
            return np.linalg.norm((batch - mean) @ np.linalg.pinv(train - mean), axis=1) * np.sqrt(
                len(train) - 1
            )
        if name == "range":
            midpoint = (train.min(axis=0) + train.max(axis=0)) / 2
            return (2 * np.abs(batch - midpoint) / np.ptp(train, axis=0)).max(axis=1)
        if name == "standardization":
            scores = np.abs(batch - mean) / train.std(axis=0)
            return np.minimum(scores.max(1), scores.mean(1) + 1.28 * scores.std(1, ddof=1))
        if name == "dissimilarity":
            total = sum(
                oracle.distances(self.train, row, **self.metric_options).sum() for row in self.train
            )
            return self.find_nearest(1)[0][:, 0] / (total / len(train) / (len(train) - 1))
        _, singular, axes = np.linalg.svd((train - mean) / self.scale, full_matrices=False)
        rows = (batch - mean) / self.scale
        projections = rows @ axes[:2].T
        return {
            "t2": np.square(projections / singular[:2]).sum(axis=1) * (len(train) - 1),
            "q": np.square(rows - projections @ axes[:2]).sum(axis=1),
        }[name]


def assert_distances(domain, case, truth):
    """Each neighbor must be at the oracle's distance. Rounding may reorder ties."""
    k, tolerances = case.options.get("knn_k", 1), {"rtol": 1e-9, "atol": 1e-13}
    distances = truth.find_nearest(k)[0]
    neighbors = domain.neighbors(case.batch)
    assert_array_equal(neighbors["row"], np.repeat(truth.valid_batch_rows, k))
    assert_allclose(neighbors["distance"], distances.ravel(), **tolerances)
    rows = neighbors["train_row"].to_numpy().reshape(-1, k)
    assert np.isin(rows, truth.valid_train_rows).all()
    for query, actual, expected in zip(truth.batch, rows, distances, strict=True):
        neighbor_values = truth.train[np.searchsorted(truth.valid_train_rows, actual)]
        assert_allclose(
            oracle.distances(neighbor_values, query, **truth.metric_options), expected, **tolerances
        )
        assert len(set(actual)) == k
    scored = domain.annotate(case.batch, prefix="_")[truth.valid_batch_rows]
    assert_allclose(scored["_ad_knn"], distances.mean(axis=1), **tolerances)
    assert_array_equal(scored["_ad_nearest_train"], rows[:, 0])
    if (name := case.roles.get("id")) is not None:
        ids = normalize_values(case.train[name])
        assert normalize_values(scored["_ad_nearest_id"]) == [ids[row] for row in rows[:, 0]]
        assert normalize_values(neighbors["train_id"]) == [ids[row] for row in rows.ravel()]
    excludes_duplicates = getattr(domain._state, "excludes_duplicates", False)  # 1.0.0 lacks it
    # Whether parallel vectors are at a cosine distance of exactly 0 depends on rounding.
    if "coverage" not in case.options and not (excludes_duplicates and truth.metric == "cosine"):
        expected_threshold = truth.compute_knn_threshold(excludes_duplicates)
        assert_allclose(domain.knn_threshold_, expected_threshold, **tolerances)


def assert_statuses(domain, case, truth):
    """Statuses must follow from the values and thresholds, and fail closed."""
    scored = domain.annotate(case.batch, prefix="_")
    reasons = [["missing"] for _ in range(len(scored))]
    for row, unseen in zip(truth.valid_batch_rows.tolist(), truth.find_unseen_rows(), strict=True):
        limits = domain.thresholds_.items()
        reasons[row] = [name for name, limit in limits if not scored[f"_ad_{name}"][row] <= limit]
        reasons[row] += ["unseen_category"] * int(unseen)
    assert scored["_ad_reason"].to_list() == [",".join(names) or None for names in reasons]
    assert scored["_in_domain"].to_list() == [not names for names in reasons]
    limit = 1 + case.options.get("borderline", 0.25)
    if truth.metric in ("cosine", "tanimoto"):  # the band ends before the largest distance
        limit = min(limit, 1 + domain._state.borderline)
    for status, score, names in zip(
        scored["_ad_status"], scored["_ood_score"], reasons, strict=True
    ):
        if names == ["missing"]:
            assert (status, score) == ("unknown", None)
        else:
            assert (score <= 1) == (not names)
            assert status == ("inside", "borderline", "outside")[(score > 1) + (score > limit)]


def assert_criteria(domain, case, truth):
    scored = domain.annotate(case.batch, prefix="_")[truth.valid_batch_rows]
    for name in domain.thresholds_.keys() - {"knn"}:
        assert_allclose(
            scored[f"_ad_{name}"], truth.compute_values(name), 1e-7, 1e-10, err_msg=name
        )


def assert_right(domain, case):
    truth = Truth(case)
    for check in (assert_distances, assert_statuses, assert_criteria):
        check(domain, case, truth)
