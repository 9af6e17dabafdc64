"""The model report, and its Williams plot."""

import io
import re

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression, LogisticRegression

import adframe as adf
from adframe.report import _model_page

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(autouse=True)
def low_resolution(monkeypatch):
    monkeypatch.setattr(_model_page, "_PRINT_DPI", 30)


@pytest.fixture(scope="module")
def tables():
    """Row 7 has a high leverage and row 8 a large residual. New rows from 30 have a new `group`."""
    values = np.random.default_rng(0).normal(size=(160, 3))
    values[[7, 107], 0], values[[8, 108], 2] = 8, 12
    table = pl.DataFrame(values, ["a", SCRIPT, "y"]).with_columns(
        y=pl.col("a") + pl.col("y") / 4,
        group=(pl.int_range(160) >= 130).cast(pl.Float64),
        id=pl.format("<b>${}$", pl.int_range(160)),
    )
    return table[:100], table[100:]


@pytest.fixture(scope="module")
def model(tables):
    with pytest.warns(adf.AdframeWarning, match="constant"):
        return adf.ReliabilityModel(0).fit(tables[0], "y", model=LinearRegression(), id="id")


def render_page(directory, model, *arguments, **options):
    adf.report.write_model_report(model, directory / "model.html", *arguments, **options)
    return (directory / "model.html").read_text("utf-8")


def get_table_rows(page, section):
    content = re.search(f'<section id="{section}">(.*?)</section>', page, re.DOTALL)[1]
    return [
        [re.sub("<.*?>", "", cell) for cell in re.findall(r"<t[hd]\b.*?>(.*?)</t[hd]>", row)]
        for row in re.findall("<tr>(.*?)</tr>", content, re.DOTALL)
    ]


def test_model_report_single_use_table_has_metrics_groups_and_escaped_text(model, tables, tmp_path):
    train, test = tables
    page = render_page(tmp_path, model, test.to_arrow().to_reader(), "y", title=SCRIPT)
    assert not re.search("<script|<b>|https?:", page)
    assert page.count("data:image/png") == 3
    scored = model.annotate(test).filter("in_domain")
    mean_error = (scored["y"] - scored["prediction"]).abs().mean()
    inside = get_table_rows(page, "validation")[1]
    assert [inside[0], inside[1], inside[3]] == ["inside", str(len(scored)), f"{mean_error:.3g}"]
    assert get_table_rows(page, "domain")[1][2] == f"{model.ad_threshold_:.4g}"
    assert get_table_rows(page, "descriptors")[1][:3] == ["a", f"{train['a'].min():.4g}", "8"]
    outliers = get_table_rows(page, "outliers")
    assert {"&lt;b&gt;$107$", "&lt;b&gt;$108$"} <= {row[0] for row in outliers}
    assert len(outliers) < 10
    assert outliers[-1][:2] == ["group", "30"]


def test_model_residuals_saved_model_matches_hat_values_and_labels_outliers(model, tables):
    model.save(buffer := io.BytesIO())
    restored = adf.ReliabilityModel.load(io.BytesIO(buffer.getvalue()))
    ax = adf.plot.draw_model_residuals(restored, ax=Figure().add_subplot())
    design = sm.add_constant(tables[0]["a", SCRIPT].to_numpy())
    expected = sm.OLS(np.zeros(100), design).fit().get_influence().hat_matrix_diag
    leverages = np.concatenate([layer.get_offsets()[:, 0] for layer in ax.collections])
    assert len(leverages) == model.eval()["n_rows"]
    assert np.isclose(np.asarray(leverages)[:, None], expected, rtol=1e-9).any(axis=1).all()
    assert {"h* = 0.12", r"<b>\$7\$", r"<b>\$8\$"} <= {text.get_text() for text in ax.texts}


def test_model_residuals_floor_rows_do_not_flatten_axis(model, tables):
    ax = adf.plot.draw_model_residuals(model, tables[1], "y", ax=Figure().add_subplot())
    assert ax.get_xlim()[1] < 2
    assert ax.collections[-1].get_label() == "new value in group (30)"


def test_model_report_classifier_groups_unique_training_value(tables, tmp_path):
    train = tables[0].with_columns(
        group=(pl.int_range(100) == 3).cast(pl.Float64),
        y=pl.Series(["<i>", "b", "c"]).gather(np.arange(100) % 3),
    )
    options = {"model": LogisticRegression(), "domain": adf.ApplicabilityDomain()}
    page = render_page(tmp_path, adf.ReliabilityModel(0).fit(train, "y", exclude="id", **options))
    assert "<i><" not in page
    assert "&lt;i&gt;" in page
    assert page.count("data:image/png") == 3
    *outliers, group = get_table_rows(page, "outliers")
    assert (group[0], group[-1]) == ("group", "row 3")
    assert "row 3" not in [row[0] for row in outliers]


def test_model_report_fingerprints_without_intervals_use_ood_score(tmp_path):
    bits = np.random.default_rng(0).integers(2, size=(60, 128))
    estimator = LinearRegression().fit(bits[:40], bits[:40, :9].mean(axis=1))
    model = adf.ReliabilityModel(0).fit(
        bits[:40], bits[:40, :9].mean(axis=1), model=estimator, conformal_alpha=None
    )
    with pytest.raises(adf.InputError, match="Pass data and labels"):
        render_page(tmp_path, model)
    page = render_page(tmp_path, model, bits[40:], bits[40:, :9].mean(axis=1))
    for text in ("Fingerprint of 128 bits", "Leverage is undefined", "no conformal intervals"):
        assert text in page


def test_model_report_failed_write_keeps_previous_file(model, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    (tmp_path / "model.html").write_text("previous")
    monkeypatch.setattr(_model_page, "_render_figures", lambda *_: {})
    monkeypatch.setattr("os.replace", fail)
    with pytest.raises(OSError, match="disk full"):
        render_page(tmp_path, model)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_model_report_domain_in_place_of_model_raises(domain, tmp_path):
    with pytest.raises(adf.InputError, match="must be a fitted ReliabilityModel"):
        render_page(tmp_path, domain)


def test_model_report_training_table_is_not_described_as_external(model, tables, tmp_path):
    page = render_page(tmp_path, model, tables[0], "y")
    assert "This is not a validation" in page
    assert "external rows" not in page
    assert "Leverage is not a criterion of this domain" in page


@pytest.mark.parametrize("groups", [None, np.arange(120) // 3])
def test_model_report_replicates_states_whether_groups_were_excluded(groups, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 2)).repeat(3, axis=0)
    model = adf.ReliabilityModel(0).fit(X, X[:, 0] ** 2, model=LinearRegression(), groups=groups)
    assert ("excludes the whole group" in render_page(tmp_path, model)) == (groups is not None)
