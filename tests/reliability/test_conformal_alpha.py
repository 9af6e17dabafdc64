"""`conformal_alpha` at prediction time."""

import io
import warnings
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reliability_data import fit_model, make_table
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import LinearRegression, LogisticRegression

import adframe as adf

NEW = make_table(100, seed=1)
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "format_1"


@pytest.mark.parametrize("fitted_alpha", [0.1, None])
@pytest.mark.parametrize("labels", ["active", "grade", "amount"])
def test_conformal_alpha_any_method_equals_refit(labels, fitted_alpha):
    estimator = LinearRegression() if labels == "amount" else LogisticRegression()
    options = {"labels": labels, "model": estimator, "n_bootstrap": 3}
    model, file = fit_model(conformal_alpha=fitted_alpha, **options), io.BytesIO()
    refitted, original = fit_model(conformal_alpha=0.3, **options), model.predict(NEW)
    expected = refitted.predict(NEW)
    assert not expected.equals(original)
    assert_frame_equal(model.predict(NEW, conformal_alpha=0.3), expected)
    annotated = model.annotate(NEW.lazy(), conformal_alpha=0.3).collect()
    assert_frame_equal(annotated, NEW.hstack(expected))
    both = NEW.select(model.expr(conformal_alpha=0.3), original=model.expr())
    assert_frame_equal(both["ad"].struct.unnest(), expected)
    assert_frame_equal(both["original"].struct.unnest(), original)
    assert_frame_equal(model.eval(conformal_alpha=0.3).coverage, refitted.eval().coverage)
    model.save(file)
    restored = adf.ReliabilityModel.load(io.BytesIO(file.getvalue()))
    assert_frame_equal(restored.predict(NEW, conformal_alpha=0.3), expected)


def test_conformal_alpha_version_1_model_scales_interval():
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        model = adf.ReliabilityModel.load(FIXTURE_DIRECTORY / "regression.adf")
    rows = pl.read_parquet(FIXTURE_DIRECTORY / "regression.parquet").drop_nulls("prediction")
    result = model.predict(rows, conformal_alpha=0.5)
    ratios = (result["conformal_high"] - rows["prediction"]) / (
        rows["conformal_high"] - rows["prediction"]
    )
    assert 0 < ratios.min() == pytest.approx(ratios.max())
    assert ratios.max() < 1
    model.save(file := io.BytesIO())
    restored = adf.ReliabilityModel.load(io.BytesIO(file.getvalue()))
    assert_frame_equal(restored.predict(rows), model.predict(rows))


def test_conformal_alpha_too_few_rows_warns():
    model = fit_model(labels="amount", model=LinearRegression())
    with pytest.warns(adf.AdframeWarning, match="needs 999 calibration rows"):
        assert model.predict(NEW, conformal_alpha=0.001)["conformal_high"].is_infinite().all()


@pytest.mark.parametrize("alpha", [0, 1, 90, "0.1", float("nan")])
def test_conformal_alpha_invalid_value_raises(alpha):
    with pytest.raises(adf.InputError, match="conformal_alpha"):
        fit_model(n_bootstrap=2).expr(conformal_alpha=alpha)


def test_conformal_alpha_without_calibration_rows_raises():
    model = fit_model(labels="amount", model=[LinearRegression()], conformal_alpha=None)
    with pytest.raises(adf.InputError, match="needs calibration rows"):
        model.predict(NEW, conformal_alpha=0.1)
