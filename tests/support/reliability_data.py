"""Seeded tables and quick fits that the reliability tests share."""

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import adframe as adf

FEATURES = ["a", "b", "c"]


def make_table(row_count=300, seed=0):
    """Three features, and labels that depend on the first two with noise."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(row_count, 3))
    signal = values[:, 0] + values[:, 1] + rng.normal(0, 0.7, row_count)
    return pl.DataFrame(values, FEATURES).with_columns(
        active=(signal > 0).astype(np.int64),
        grade=np.array(["low", "mid", "top"])[np.digitize(signal, [-0.7, 0.7])],
        amount=signal,
    )


def fit_model(data=None, labels="active", random_state=0, **options):
    defaults = {"model": LogisticRegression(), "n_bootstrap": 8, "features": FEATURES}
    data = make_table() if data is None else data
    return adf.ReliabilityModel(random_state).fit(data, labels, **defaults | options)
