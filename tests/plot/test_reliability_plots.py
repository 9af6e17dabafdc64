import io

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn.linear_model import LinearRegression, LogisticRegression

import adframe as adf
from adframe.plot import ranking, reliability_diagram, trust_map

FEATURES = ["a", "b", "c"]


def generate_rows(row_count=300, seed=0):
    """Return features, and a binary, a multiclass and a continuous label column."""
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame(rng.normal(size=(row_count, 3)), FEATURES)
    amount = rows["a"] + rows["b"] + rng.normal(0, 0.7, row_count)
    grade = np.digitize(amount, [-0.7, 0.7]).astype(str)
    return rows.with_columns(active=(amount > 0).cast(int), grade=grade, amount=amount)


def fit_model(train=None, labels="active", **options):
    options = {"model": LogisticRegression(), "n_bootstrap": 8, "features": FEATURES} | options
    train = generate_rows() if train is None else train
    return adf.ReliabilityModel(0).fit(train, labels, **options)


BATCH = generate_rows(90, seed=1).with_columns(
    pl.col("a").shift(), name=pl.format(r"$\oops{{ {} $", pl.int_range(90))
)


@pytest.fixture
def ax():
    """Axes that are rendered at teardown, which detects invalid mathtext."""
    figure = Figure((3, 2), dpi=30)
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), format="png")


@pytest.fixture(scope="module")
def model():
    return fit_model()


def get_points(ax):
    layers = (layer for layer in ax.collections if not layer.get_label().startswith("_"))
    return {layer.get_label(): np.asarray(layer.get_offsets()) for layer in layers}


def test_reliability_diagram_three_bins_matches_wilson_intervals(model, ax):
    assert reliability_diagram(model, BATCH[1:], "active", n_bins=3, ax=ax) is ax
    bins = model.eval(BATCH[1:], "active", 3).bins
    np.testing.assert_allclose(ax.lines[1].get_xydata(), bins["predicted", "observed"])
    for bar, row in zip(ax.collections[0].get_segments(), bins.iter_rows(named=True), strict=True):
        test = binomtest(round(row["observed"] * row["n_rows"]), row["n_rows"])
        np.testing.assert_allclose(bar[:, 1], test.proportion_ci(method="wilson"), atol=1e-4)


def test_trust_map_any_table_type_plots_valid_rows(model, kind, ax):
    assert trust_map(model, kind(BATCH), ax=ax) is ax
    rows = model.annotate(BATCH)
    reliable, actual = rows.filter("reliable")["score", "ood_score"], get_points(ax)
    np.testing.assert_allclose(actual[f"reliable ({len(reliable)})"], reliable)
    assert sum(map(len, actual.values())) == 89
    assert "unknown, not drawn (1)" in actual


def test_trust_map_large_batch_downsamples_and_retains_outlier(model, ax):
    large_batch = generate_rows(40_000, seed=2)
    large_batch[123, "c"] = -9999
    actual = np.concatenate(list(get_points(trust_map(model, large_batch, ax=ax)).values()))
    assert len(actual) < 20_000
    assert actual[:, 1].max() == pytest.approx(model.predict(large_batch[123])["ood_score"][0])


@pytest.mark.parametrize("lowest", [False, True])
def test_ranking_any_table_type_uses_global_row_indices(model, kind, lowest, ax):
    assert ranking(model, kind(BATCH), top=7, lowest=lowest, ax=ax) is ax
    rows = model.annotate(BATCH).with_row_index()[1:].sort("score", descending=not lowest)[:7]
    assert [text.get_text() for text in ax.get_yticklabels()] == [f"row {i}" for i in rows["index"]]
    bars = np.concatenate([layer.get_segments() for layer in ax.collections[::2]])
    np.testing.assert_allclose(bars[np.argsort(bars[:, 0, 1]), :, 0], rows["ci_low", "ci_high"])


def test_ranking_mathtext_in_names_is_escaped(ax):
    train = generate_rows().with_columns(active=pl.format(r"$\oops{{ {} $", "active"))
    model = fit_model(train, label_pos=train["active"][0])
    ranking(model, BATCH, label="name", ax=ax)
    assert ax.get_yticklabels()[0].get_text().startswith(r"\$\oops{")
    assert r"\$\oops{" in ax.get_xlabel()


@pytest.mark.parametrize("plot", [trust_map, ranking])
@pytest.mark.parametrize("row_count", [0, 90])
@pytest.mark.parametrize(
    "options",
    [
        {"labels": "grade"},
        {"labels": "amount", "model": LinearRegression()},
        {"labels": "amount", "model": [LinearRegression()], "conformal_alpha": None},
    ],
)
def test_model_plot_multiclass_or_regression_plots_expected_count(plot, row_count, options, ax):
    actual = get_points(plot(fit_model(**options), BATCH[:row_count], ax=ax))
    assert sum(map(len, actual.values())) == (0 if not row_count else 20 if plot is ranking else 89)


def test_ranking_infinite_interval_clipped_to_axis_end(ax):
    with pytest.warns(adf.AdframeWarning, match="infinite"):
        model = fit_model(generate_rows(8), "amount", model=LinearRegression())
    ranking(model, BATCH, ax=ax)
    assert ax.get_xticklabels()[-1].get_text() == "∞"


def test_model_plots_invalid_input_raises(model):
    with pytest.raises(adf.InputError, match="must be a fitted ReliabilityModel"):
        trust_map(model.domain_, BATCH)
    with pytest.raises(adf.NotFittedError):
        ranking(adf.ReliabilityModel(), BATCH)
    with pytest.raises(adf.InputError, match="label='nom' is not a column"):
        ranking(model, BATCH, label="nom")
    with pytest.raises(adf.InputError, match="top=1000 exceeds the maximum of 100"):
        ranking(model, BATCH, top=1000)
    with pytest.raises(adf.InputError, match="model must be a classifier"):
        reliability_diagram(fit_model(labels="amount", model=LinearRegression()))


def test_ranking_pandas_index_names_rows():
    values = np.random.default_rng(0).normal(size=60)
    rows = pl.DataFrame({"x": values}).to_pandas().rename(index="c{}".format)
    model = adf.ReliabilityModel(0).fit(rows, values, features="x", n_bootstrap=3)
    expected = model.predict(rows)["prediction"].nlargest(3).index
    ax = adf.plot.ranking(model, rows, top=3, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected)


@pytest.mark.parametrize("labels", ["active", "amount"])
def test_evaluation_plots_points_match_eval(labels, model, ax):
    model = model if labels == "active" else fit_model(labels=labels, model=LinearRegression())
    evaluation = model.eval(n_bins=3)
    nominal, observed = adf.plot.draw_coverage_by_distance(model, n_bins=3, ax=ax).lines
    np.testing.assert_allclose(nominal.get_ydata(), 0.9)
    np.testing.assert_allclose(observed.get_ydata(), evaluation.by_distance["coverage"])
    ax.clear()
    _, curve = adf.plot.draw_risk_coverage(model, ax=ax).lines
    np.testing.assert_allclose(curve.get_xydata(), evaluation.risk_coverage["fraction", "risk"])


def test_draw_coverage_by_distance_without_conformal_output_raises(ax):
    with pytest.raises(adf.InputError, match="no conformal sets"):
        adf.plot.draw_coverage_by_distance(fit_model(conformal_alpha=None, n_bootstrap=2), ax=ax)
