import collections
import io

import dask.array
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import adframe as adf
from adframe import plot
from adframe.plot._downsampling import MAX_POINTS

BATCH_PLOTS = [plot.criteria, plot.scores, plot.pca_map]


def draw_plot(function, *arguments, **options):
    ax = Figure().add_subplot()
    assert function(*arguments, ax=ax, **options) is ax
    return ax


def get_points(ax):
    """Return the coordinates of each scatter layer by legend label."""
    return {layer.get_label(): np.asarray(layer.get_offsets()) for layer in ax.collections}


def get_texts(labels):
    return [label.get_text() for label in labels]


def get_thresholds(ax):
    """Return the positions of the vertical and of the horizontal dashed lines."""
    dashed = [line.get_data() for line in ax.lines if line.get_linestyle() == "--"]
    return [x[0] for x, _ in dashed if x[0] == x[1]], [y[0] for _, y in dashed if y[0] == y[1]]


def assert_all_visible(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    for layer in get_points(ax).values():
        assert all(ax.bbox.contains(*position) for position in ax.transData.transform(layer))


def standardize_rows(train, rows):
    training = train["a", "b", "c"].to_numpy()
    return (rows["a", "b", "c"].to_numpy() - training.mean(axis=0)) / training.std(axis=0)


def compute_leverages(train, rows):
    training, queries = standardize_rows(train, train), standardize_rows(train, rows)
    return np.einsum("ij,jk,ik->i", queries, np.linalg.inv(training.T @ training), queries)


def generate_rows(row_count):
    values = np.random.default_rng(1).normal([2, 300, 0], [1, 50, 0.01], size=(row_count, 3))
    return pl.DataFrame(values, ["a", "b", "c"])


@pytest.fixture(scope="module")
def large_batch():
    """150,000 in-distribution rows, of which 30 have a distinct extreme value in column b."""
    rows = generate_rows(150_000)
    return rows.with_columns(
        rows["b"].scatter(np.arange(30) * 4999 + 1, -2000 * 1.2 ** np.arange(30))
    )


def test_criteria_any_table_type_matches_brute_force(domain, train, batch, kind):
    ax = draw_plot(plot.criteria, domain, kind(batch))
    valid_rows, layers = batch[[0, 2, 5, 1]], get_points(ax)
    differences = standardize_rows(train, valid_rows)[:, None] - standardize_rows(train, train)
    knn = np.sort(np.linalg.norm(differences, axis=2))[:, :3].mean(axis=1)
    expected = np.column_stack([compute_leverages(train, valid_rows), knn])
    assert list(layers) == ["training", "inside (3)", "outside (1)", "unknown, not drawn (2)"]
    np.testing.assert_allclose(np.vstack(list(layers.values())[1:]), expected)
    assert get_thresholds(ax) == ([3 * 4 / 300], [domain.knn_threshold_])


def test_criteria_explicit_names_select_axes(train, batch):
    domain = adf.ApplicabilityDomain(extra_criteria=[adf.Range()]).fit(train, id="name")
    ax = draw_plot(plot.criteria, domain, batch, y="leverage", x="range")
    assert get_thresholds(ax) == ([1], [0.04])
    assert draw_plot(plot.criteria, domain, y="leverage").get_xlabel().startswith("kNN distance")
    with pytest.raises(adf.InputError, match=r"x='q' is not a criterion.*'leverage', 'knn'"):
        plot.criteria(domain, batch, x="q")


def test_pca_map_numeric_features_matches_sklearn(domain, train):
    query = generate_rows(1)
    oracle = PCA(2).fit(standardize_rows(train, train))
    ax = draw_plot(plot.pca_map, domain, query)
    expected = oracle.transform(standardize_rows(train, pl.concat([train.drop("name"), query])))
    np.testing.assert_allclose(
        abs(np.vstack(list(get_points(ax).values()))), abs(expected), atol=2e-4
    )
    assert ax.get_xlabel() == f"PC 1, {oracle.explained_variance_ratio_[0]:.0%} of the variance"


def test_scores_large_batch_counts_every_row(domain, large_batch):
    heights, edges, _ = draw_plot(plot.scores, domain, large_batch.lazy()).patches[1].get_data()
    scores = domain.annotate(large_batch)["ood_score"].to_numpy()
    np.testing.assert_allclose(
        heights, np.histogram(scores, edges)[0] / len(large_batch), atol=1e-3
    )
    assert heights[edges[1:] < 1 + 1e-9].sum() == pytest.approx((scores <= 1).mean())
    assert heights.sum() == pytest.approx(1)


@pytest.mark.parametrize("function", BATCH_PLOTS)
def test_batch_plot_large_batch_downsamples_and_retains_outliers(domain, large_batch, function):
    ax = draw_plot(function, domain, large_batch.lazy())
    counts = collections.Counter(domain.annotate(large_batch)["ad_status"])
    outside = get_points(ax)[f"outside ({counts['outside']:,})"]
    expected = get_points(draw_plot(function, domain, large_batch.filter(pl.col("b") < -1000)))[
        "outside (30)"
    ]
    assert set(expected[:, 0]) <= set(outside[:, 0])
    assert sum(map(len, get_points(ax).values())) <= MAX_POINTS + 300
    assert "log scale past" in ax.get_xlabel() + ax.get_ylabel()


@pytest.mark.parametrize("function", BATCH_PLOTS)
def test_batch_plot_summary_includes_unsampled_worst_row(domain, function):
    rows = generate_rows(9000)
    rows[1, "b"] = -999.0
    summary = domain.summary(rows)
    assert summary.batch_sample.scores["ood_score"].max() < 5
    actual = get_points(draw_plot(function, summary))[f"outside ({summary.by_status['outside']})"]
    expected = get_points(draw_plot(function, domain, rows[1]))["outside (1)"]
    assert expected[0, 0] in actual[:, 0]


@pytest.mark.parametrize("function", BATCH_PLOTS)
def test_batch_plot_extreme_values_clipped_with_separate_tick(domain, function):
    rows = pl.DataFrame({"a": [2, 1e300, -1e160, 40], "b": 300.0, "c": 0.0}, strict=False)
    ax = draw_plot(function, domain, rows)
    assert len(get_points(ax)["outside (3)"]) == 3
    assert get_texts(ax.get_xticklabels())[-1][0] in "∞≥"
    assert_all_visible(ax)


@pytest.mark.parametrize("function", BATCH_PLOTS)
def test_batch_plot_no_rows_shows_only_training(domain, batch, function):
    for data in (None, batch[:0], batch[:0].lazy()):
        assert get_texts(draw_plot(function, domain, data).get_legend().get_texts()) == ["training"]


def test_pca_map_single_feature_plots_ood_score(train, batch):
    domain = adf.ApplicabilityDomain().fit(train["b"].to_frame())
    z_score = (900 - train["b"].mean()) / train["b"].std(ddof=0)
    expected = [[z_score, domain.annotate(batch)["ood_score"][1]]]
    layers = get_points(draw_plot(plot.pca_map, domain, batch[1]))
    np.testing.assert_allclose(layers["outside (1)"], expected, rtol=1e-6)


def test_batch_plot_categorical_domain_supports_only_scores():
    train = pl.DataFrame({"site": ["a", "b"] * 9})
    domain = adf.ApplicabilityDomain(None).fit(train, categorical="site")
    ax = draw_plot(plot.scores, domain, pl.DataFrame({"site": ["a", "z", None]}))
    assert get_points(ax)["outside (1)"][0, 0] == ax.get_xticks()[-1]
    assert get_texts(ax.get_xticklabels())[-1] == "∞"
    assert_all_visible(ax)
    with pytest.raises(adf.InputError, match=r"numeric feature, got none\. Use plot\.scores"):
        plot.pca_map(domain)


def test_domain_plots_fingerprints_support_map_and_explanation():
    bits = np.random.default_rng(0).random((90, 64)) < 0.3
    domain = adf.ApplicabilityDomain(metric="tanimoto").fit(bits[:60])
    ax = draw_plot(plot.pca_map, domain, bits[60:])
    assert sum(map(len, get_points(ax).values())) == 90
    expected = PCA(2).fit_transform(bits[:60].astype(float))
    np.testing.assert_allclose(abs(get_points(ax)["training"]), abs(expected), atol=2e-4)
    assert len(draw_plot(plot.explanation, domain, bits, 70).get_yticks()) == 6
    with pytest.raises(adf.InputError, match="requires two criteria, got 'knn'"):
        plot.criteria(domain, bits)
    with pytest.raises(adf.InputError, match="requires the leverage criterion"):
        plot.williams(domain, bits, np.ones(90))


def test_williams_residual_column_matches_brute_force(domain, train, batch, kind):
    rows = batch.with_columns(residual=pl.Series([1, 2, -8, 0, 0, None]))
    ax = draw_plot(plot.williams, domain, kind(rows), "residual", train=(train, [2, -2] * 150))
    layers, expected = get_points(ax), compute_leverages(train, batch[:3])
    np.testing.assert_allclose(layers["within limits (1)"], [[expected[0], 0.5]])
    np.testing.assert_allclose(layers["high leverage (1)"], [[expected[1], 1]])
    np.testing.assert_allclose(layers["large residual (1)"], [[expected[2], -4]])
    np.testing.assert_allclose(layers["training"][:, 0], compute_leverages(train, train))
    assert "incomplete, not drawn (3)" in layers
    assert get_thresholds(ax) == ([0.04], [-3, 3])


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_williams_no_train_scales_by_batch_residuals(domain, batch, scale):
    array = batch[[0, 2]]["a", "b", "c"].to_numpy()
    layers = get_points(draw_plot(plot.williams, domain, array, np.array([1, -7]) * scale))
    np.testing.assert_allclose(layers["within limits (2)"][:, 1], [0.2, -1.4])


def test_williams_large_batch_counts_every_row(domain, train, large_batch):
    layers = get_points(
        draw_plot(plot.williams, domain, large_batch.lazy(), np.zeros(len(large_batch)))
    )
    assert f"high leverage ({(compute_leverages(train, large_batch) > 0.04).sum():,})" in layers
    assert sum(map(len, layers.values())) <= MAX_POINTS


def test_error_profile_four_bins_plots_mean_errors(domain):
    rows = generate_rows(100)
    errors = -domain.annotate(rows)["ood_score"].to_numpy()
    expected = np.sort(-errors).reshape(4, 25).mean(axis=1)
    for ax in (
        draw_plot(plot.error_profile, domain, rows, errors, bands=4),
        draw_plot(plot.error_profile, domain.error_profile(rows, errors, 4)),
    ):
        np.testing.assert_allclose([bar.get_height() for bar in ax.patches], expected)
        assert ax.get_xlabel() == "ood_score of 100 rows; rank correlation 1.00"


@pytest.mark.parametrize("function", [plot.williams, plot.error_profile])
def test_residual_plot_empty_batch_shows_message(domain, batch, function):
    ax = draw_plot(function, domain, batch[:0].with_columns(error=1.0), "error")
    assert get_texts(ax.texts) == ["No rows to draw"]


def test_explanation_any_table_type_matches_brute_force(domain, train, batch, kind):
    rows = pl.concat([batch[[0] * 20], batch])
    ax = draw_plot(plot.explanation, domain, kind(rows), 21)
    squares = (standardize_rows(train, batch[1]) - standardize_rows(train, train)) ** 2
    contributions = squares[np.argsort(squares.sum(axis=1))[:3]].sum(axis=0)
    actual = dict(zip(get_texts(ax.get_yticklabels()), ax.containers[1].datavalues, strict=True))
    assert actual == pytest.approx(
        dict(zip("abc", contributions / contributions.sum(), strict=True))
    )
    assert ax.get_title("left").startswith("Row 21 (n1) is outside")
    assert ax.texts[0].get_text().startswith("900; neighbors ")


def test_explanation_dask_array_selects_row(domain, batch):
    array = batch["a", "b", "c"].to_numpy()[::-1]
    ax = draw_plot(plot.explanation, domain, dask.array.from_array(array, chunks=(3, 2)), 4)
    assert ax.texts[0].get_text().startswith("900; ")


def test_explanation_invalid_row_lists_missing_feature(domain, batch):
    ax = draw_plot(plot.explanation, domain, batch, 3)
    assert (get_texts(ax.get_yticklabels()), get_texts(ax.texts)) == (
        ["a"],
        ["missing or unusable"],
    )


def test_explanation_markup_in_names_rendered_literally():
    names = ["$\\nonsense{$", "_hidden", "<script>\n", "start" + "x" * 5000 + "end"]
    train = pl.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), names).with_columns(
        site=pl.lit("$a^$"), level=pl.lit("$\\id{$")
    )
    domain = adf.ApplicabilityDomain().fit(train, categorical="site", id="level")
    ax = Figure(layout="constrained").add_subplot()
    plot.explanation(domain, train.with_columns(site=pl.lit("$_$")), ax=ax)
    image = io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(image, format="svg")
    for text in ("$\\nonsense{$", "_hidden", "&lt;script&gt;\\n", "x…x", "“$_$”", "($\\id{$)"):
        assert text in image.getvalue()
    assert ax.get_position().width > 0.5


def test_scores_no_ax_creates_figure(domain):
    first, second = plot.scores(domain), plot.scores(domain)
    assert first.figure is not second.figure
    assert pyplot.gca() is second
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda domain, rows: plot.scores(rows), "must be a fitted ApplicabilityDomain"),
        (lambda domain, rows: plot.scores(adf.ApplicabilityDomain(), rows), "not fitted"),
        (lambda domain, rows: plot.scores(domain.summary(rows), rows), "data must be None"),
        (
            lambda domain, rows: plot.scores(domain, rows, ax=Figure()),
            "ax must be a matplotlib Axes",
        ),
        (lambda domain, rows: plot.pca_map(domain, rows.drop("a")), "'a'"),
        (lambda domain, rows: plot.explanation(domain, rows, 6), "row=6 .* data has 6 rows"),
        (lambda domain, rows: plot.explanation(domain, rows, -1), "row must be"),
        (
            lambda domain, rows: plot.error_profile(domain.error_profile(rows[:3], "a", 1), rows),
            "data and error must be None",
        ),
        (lambda domain, rows: plot.williams(domain, rows, "y"), "'y' is not a column"),
        (lambda domain, rows: plot.williams(domain, rows, "note"), "residuals must be numeric"),
        (lambda domain, rows: plot.williams(domain, rows, [1, 2]), "2 values for 6 rows"),
        (lambda domain, rows: plot.williams(domain, rows, 1.0), "column name or a 1-D array"),
        (lambda domain, rows: plot.williams(domain, rows, "a", train=rows), "train must be a pair"),
    ],
)
def test_domain_plots_invalid_input_raises_without_figure(domain, batch, call, message):
    figure_numbers = pyplot.get_fignums()
    with pytest.raises(adf.AdframeError, match=message):
        call(domain, batch)
    assert pyplot.get_fignums() == figure_numbers


@pytest.mark.parametrize("source", ["scores", "criteria", "summary", "williams"])
def test_plot_constant_feature_rows_grouped_and_clipped(source):
    rows = generate_rows(400).with_columns(azide=0.0)
    with pytest.warns(adf.AdframeWarning, match="constant"):
        domain, batch = adf.ApplicabilityDomain().fit(rows[:300]), rows[300:].clone()
    batch[list(range(30)), "azide"] = 1.0
    if source == "summary":
        ax = draw_plot(plot.scores, domain.summary(batch))
    else:
        residuals = [np.ones(100)] * (source == "williams")
        ax = draw_plot(getattr(plot, source), domain, batch, *residuals)
    layers = get_points(ax)
    assert len(layers.pop("new value in azide (30)")) == 30
    assert sum(map(len, layers.values())) - 300 * (source == "criteria") <= 70
    assert ax.get_xscale() == "linear"
    assert get_texts(ax.get_xticklabels())[-1].startswith("≥1e")
    assert_all_visible(ax)
