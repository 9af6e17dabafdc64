"""Each result is compared with that of the table from `Dataset.to_dataframe`."""

import dask
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from polars.testing import assert_frame_equal
from sklearn.naive_bayes import GaussianNB

import adframe as adf
from adframe._tables import xarray as xarray_tables

DIMENSIONS = ["time", "y", "x"]


def make_dataset(seed):
    rng = np.random.default_rng(seed)
    return xr.Dataset(
        {
            "elevation": (("x", "y"), rng.normal(size=(7, 6)), {"units": "m"}),
            "rain": (DIMENSIONS, rng.normal(size=(3, 6, 7)).astype(">f4")),
            "soil": ("y", np.array(["clay", "sand"] * 3, object)),
            "crs": 0,
        },
        {"time": pd.date_range("2020", periods=3), "y": np.arange(6.0)[::-1], "x": np.arange(7)},
        {"title": "grid"},
    )


def flatten_dataset(dataset):
    native = dataset.assign(rain=dataset["rain"].astype("f4"))
    return pl.from_pandas(native.to_dataframe(DIMENSIONS).reset_index())


@pytest.fixture(params=[5, 30, 1000])
def cells_per_chunk(request, monkeypatch):
    monkeypatch.setattr(xarray_tables, "choose_batch_row_count", lambda schema: request.param)


@pytest.fixture(scope="module")
def domain():
    features = ["elevation", "rain", "soil"]
    train = flatten_dataset(make_dataset(0))
    return adf.ApplicabilityDomain().fit(train, features=features, categorical="soil", id="x")


@pytest.fixture
def grid():
    dataset = make_dataset(1)
    dataset["elevation"][2, 3] = np.nan
    return dataset


def test_fit_dataset_excludes_coordinates_and_scalars(domain, cells_per_chunk):
    actual = adf.ApplicabilityDomain().fit(make_dataset(0), categorical="soil", id="x")
    assert_frame_equal(actual.reference(), domain.reference())
    with_coordinate = adf.ApplicabilityDomain().fit(make_dataset(0), features=["rain", "y"])
    assert list(with_coordinate.feature_names_in_) == ["rain", "y"]


@pytest.mark.parametrize("chunks", [None, {"x": 3, "time": 2}])
def test_annotate_dataset_matches_table(domain, grid, chunks, cells_per_chunk):
    result = domain.annotate(grid if chunks is None else grid.chunk(chunks)).compute()
    xr.testing.assert_identical(result[list(grid)], grid)
    assert result["in_domain"].dims == tuple(DIMENSIONS)
    assert result["in_domain"].dtype == bool
    assert (result["ad_status"].isel(x=2, y=3) == "unknown").all()
    expected = domain.annotate(flatten_dataset(grid))
    assert_frame_equal(flatten_dataset(result), expected, check_dtypes=False, check_exact=True)


def test_annotate_dask_backed_dataset_is_lazy(domain, grid):
    def reject_computation(*arguments, **options):
        raise AssertionError("a chunk was computed")

    grid = grid.assign(rain=grid["rain"].chunk(x=2))
    with dask.config.set(scheduler=reject_computation):
        assert domain.annotate(grid)["ood_score"].chunks == ((3,), (6,), (2, 2, 2, 1))


def test_methods_dataset_match_table(domain, grid, cells_per_chunk, tmp_path):
    table = flatten_dataset(grid)
    assert_frame_equal(domain.neighbors(grid, 2), domain.neighbors(table, 2))
    assert_frame_equal(domain.explain(grid), domain.explain(table))
    assert domain.validate(grid, 126) is grid
    summary = domain.quarantine(grid, tmp_path / "passed.parquet", None)
    assert summary.by_status == domain.summary(table).by_status
    passed = pl.read_parquet(tmp_path / "passed.parquet")
    assert_frame_equal(passed, domain.split(table)[0], check_column_order=False, check_dtypes=False)


def test_annotate_dataset_ignores_dimensions_of_other_variables(domain, grid, tmp_path):
    grid["profile"] = ("depth", [1.0, 2.0])
    assert domain.annotate(grid)["in_domain"].shape == (3, 6, 7)
    with pytest.raises(adf.InputError, match=r"'profile'.*drop_vars"):
        domain.quarantine(grid, tmp_path / "passed.parquet", None)


@pytest.mark.parametrize("selection", [{"x": slice(0)}, {"time": 0, "y": 0, "x": 0}])
def test_annotate_empty_or_scalar_dataset_keeps_shape(domain, grid, selection):
    expected = domain.annotate(grid).isel(selection)
    xr.testing.assert_identical(domain.annotate(grid.isel(selection)), expected)


def test_annotate_dataset_result_saves_as_netcdf(domain, grid, tmp_path):
    result = domain.annotate(grid)
    result.to_netcdf(tmp_path / "result.nc", engine="scipy")
    saved = xr.load_dataset(tmp_path / "result.nc", engine="scipy")
    xr.testing.assert_equal(saved[["ood_score", "ad_status"]], result[["ood_score", "ad_status"]])


def test_annotate_dataset_with_inexact_integer_id_raises(grid):
    train = flatten_dataset(make_dataset(0)).with_columns(key=pl.int_range(126) + 2**60)
    domain = adf.ApplicabilityDomain().fit(train, features="rain", id="key")
    with pytest.raises(adf.InputError, match="'ad_nearest_id' has integers that float64"):
        domain.annotate(grid)


def test_split_dataset_or_annotate_data_array_raises(domain, grid):
    with pytest.raises(adf.InputError, match=r"where\(result\['in_domain'\]\)"):
        domain.split(grid)
    with pytest.raises(adf.InputError, match="to_dataset"):
        domain.annotate(grid["rain"])


def test_reliability_model_dataset_matches_table(grid):
    train = make_dataset(0).assign(is_wet=lambda dataset: dataset["rain"] > 0)
    options = {"features": ["elevation", "rain"], "model": GaussianNB(), "n_bootstrap": 5}
    model = adf.ReliabilityModel(0).fit(train, "is_wet", **options)
    expected = adf.ReliabilityModel(0).fit(flatten_dataset(train), "is_wet", **options)
    scores = expected.annotate(flatten_dataset(grid))["score"]
    np.testing.assert_array_equal(model.annotate(grid)["score"].values.ravel(), scores)
