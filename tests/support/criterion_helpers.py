"""Domains with a single criterion, and the brute force that they are compared with."""

import numpy as np

import adframe as adf


def make_single_criterion_domain(criterion, **options):
    return adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[criterion], **options)


def make_leverage_domain(**options):
    return adf.ApplicabilityDomain(knn_threshold=None, **options)


def make_knn_domain(k=1, *rule, **options):
    return adf.ApplicabilityDomain(None, k, *rule, **options)


def make_column(values):
    return np.array(values, float)[:, None]


def get_leave_one_out(domain, name):
    return domain.reference().collect()[name].to_numpy()


def make_correlated_rows(seed, count, width=4):
    """Skewed, correlated columns in very different units. Seeds differ in their rows only."""
    mixing = np.random.default_rng(width).normal(size=(width, width)) + 2 * np.eye(width)
    rows = np.random.default_rng(seed).gamma(4, size=(count, width)) @ mixing
    return rows * np.logspace(-2, 2, width)


def score_by_refit(score, rows, groups=None):
    """Call `score(training_rows, held_out_rows)` for each group, or each row, in turn."""
    groups = np.arange(len(rows)) if groups is None else np.asarray(groups)
    values = np.empty(len(rows))
    for group in np.unique(groups):
        values[groups == group] = score(rows[groups != group], rows[groups == group])
    return values
