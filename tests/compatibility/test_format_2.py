"""Files of format version 2 must always load and reproduce their recorded outputs."""

import pickle
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import adframe as adf

FIXTURE_DIRECTORY = Path(__file__).with_name("format_2")
DOMAINS = ["criteria", "robust_grouped", "cosine", "repeats", "packed", "correlated", "pls", "feed"]


def assert_recorded_table(actual, name, suffix):
    expected = pl.read_parquet(FIXTURE_DIRECTORY / f"{name}_{suffix}.parquet")
    assert_frame_equal(actual, expected, rel_tol=1e-9, abs_tol=1e-12)


def read_batch(name):
    return pl.read_parquet(FIXTURE_DIRECTORY / f"{name}_batch.parquet")


@pytest.mark.parametrize("name", [*(f"{name}.adf" for name in DOMAINS), "store", "feed.pickle"])
def test_load_version_2_domain_reproduces_outputs(name):
    path, batch = FIXTURE_DIRECTORY / name, read_batch(name)
    domain = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else adf.load(path)
    assert_recorded_table(domain.annotate(batch), name, "rows")
    assert_recorded_table(domain.summary(batch).checks, name, "checks")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_load_version_2_model_reproduces_outputs():
    model = adf.ReliabilityModel.load(FIXTURE_DIRECTORY / (name := "regression.adf"))
    assert_recorded_table(model.annotate(read_batch(name)), name, "rows")
