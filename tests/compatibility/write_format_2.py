"""Write the files of `format_2`, each with a batch and its results.

    python tests/compatibility/write_format_2.py

Run this script with adframe 2.0.0 only. The files represent data that users have saved, so a test
that fails on them indicates a change that requires a new format version.
"""

import pickle
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import Ridge

import adframe as adf
from adframe._search import principal_axes

sys.path.append(str(Path(__file__).parents[1] / "support"))

from daily_feed import fit_daily_domain, make_feed, replace_fraction
from stress_cases import CASES
from table_factories import TABLE_FACTORIES

FIXTURE_DIRECTORY = Path(__file__).with_name("format_2")


def write_results(name, estimator, batch):
    batch.write_parquet(FIXTURE_DIRECTORY / f"{name}_batch.parquet")
    estimator.annotate(batch).write_parquet(FIXTURE_DIRECTORY / f"{name}_rows.parquet")
    if isinstance(estimator, adf.ApplicabilityDomain):
        estimator.summary(batch).checks.write_parquet(FIXTURE_DIRECTORY / f"{name}_checks.parquet")


def generate_estimators():
    for name in ("criteria", "robust_grouped", "cosine", "repeats", "packed"):
        yield name, CASES[name].fit(), CASES[name].batch

    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1530, 2))
    rows = pl.DataFrame(factors @ rng.normal(size=(2, 12)) + rng.normal(0, 0.02, (1530, 12)))
    rows = rows.with_columns(y=factors[:, 0] + rng.normal(0, 0.1, 1530))
    principal_axes._MIN_VALUE_COUNT = 0  # gives a small file the index of a large one
    sited = rows.with_columns(site=rng.integers(0, 3, len(rows)))
    domain = adf.ApplicabilityDomain(knn_k=3).fit(sited[30:], "y", categorical="site")
    yield "correlated", domain, sited[:30]
    domain = adf.ApplicabilityDomain(extra_criteria=[adf.PLS(1)])
    yield "pls", domain.fit(rows[30:90], "y"), rows[:30]
    model = adf.ReliabilityModel(0).fit(rows[30:330], "y", model=Ridge(), conformal_alpha=0.1)
    yield "regression", model, rows[:30]


def main():
    warnings.simplefilter("ignore", adf.AdframeWarning)
    shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
    FIXTURE_DIRECTORY.mkdir()
    for name, estimator, batch in generate_estimators():
        estimator.save(FIXTURE_DIRECTORY / f"{name}.adf")
        write_results(f"{name}.adf", estimator, batch)

    history = make_feed(0, 8, 60).with_columns(replace_fraction("delay", -99999, 0.001))
    batch = make_feed(1, 1, 60).with_columns(replace_fraction("load", 0))
    domain = fit_daily_domain(history, allow_unseen="site")
    domain.save(FIXTURE_DIRECTORY / "feed.adf")
    (FIXTURE_DIRECTORY / "feed.pickle").write_bytes(pickle.dumps(domain))
    store = fit_daily_domain(TABLE_FACTORIES["dask"](history), store=FIXTURE_DIRECTORY / "store")
    for name, estimator in {"feed.adf": domain, "feed.pickle": domain, "store": store}.items():
        write_results(name, estimator, batch)


if __name__ == "__main__":
    main()
