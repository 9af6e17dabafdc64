import importlib
import re
import shutil
import sys

import fsspec
import numpy as np
import polars as pl
import pytest
from daily_feed import fit_daily_domain, make_feed, replace_fraction
from fsspec.implementations.memory import MemoryFileSystem
from matplotlib import pyplot
from matplotlib.figure import Figure

import adframe as adf
from adframe.report._distributions import draw_distribution

SCRIPT = "<script>document.title='run'</script>"
IMAGE = '"><img src=x onerror="document.title=1">'
LONG_NAME = "w" * 3000


def render_page(summary, directory):
    adf.report.html(summary, directory / "report.html")
    return (directory / "report.html").read_text("utf-8")


@pytest.fixture(scope="module")
def markup_summary():
    """A summary whose feature names, ids and levels contain HTML and template syntax."""
    values = np.random.default_rng(0).normal(size=(200, 3))
    rows = pl.DataFrame(values, [SCRIPT, LONG_NAME, "{{ 7 * 7 }} $x$"]).with_columns(
        site=pl.lit("</td>µ"), id=pl.format("<b>{}", pl.int_range(200))
    )
    domain = adf.ApplicabilityDomain().fit(rows, categorical="site", id="id")
    batch = rows[:50].clone()
    batch[0, "site"], batch[0, "id"] = IMAGE, SCRIPT
    batch[1, SCRIPT], batch[2, LONG_NAME], batch[3, "{{ 7 * 7 }} $x$"] = 500.0, -9999.0, None
    return domain.summary(batch, max_outside=0)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("chromium or google-chrome is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--no-sandbox"])


@pytest.fixture(scope="module")
def markup_page_url(markup_summary, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    adf.report.html(markup_summary, path, title=IMAGE)
    return path.as_uri()


@pytest.mark.parametrize("width", [1280, 340])
@pytest.mark.slow
def test_html_in_browser_renders_markup_as_text(browser, markup_page_url, width):
    page, requests, console_messages = (
        browser.new_page(viewport={"width": width, "height": 700}),
        [],
        [],
    )
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    page.goto(markup_page_url)

    assert [url for url in requests if not url.startswith("data:")] == [markup_page_url]
    assert console_messages == []
    assert page.title() == f"Failed: {IMAGE}"
    assert page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 500)") == [True] * 3
    selectors = ["h1", "#reasons", "#features", "#plots", "#worst"]
    y_positions = [page.locator(selector).bounding_box()["y"] for selector in selectors]
    assert y_positions == sorted(y_positions)
    assert y_positions[0] < 150
    assert page.inner_text(".why").startswith("4 of 50 rows")
    assert page.locator(".counts b").all_inner_texts() == ["46", "0", "3", "1"]
    features = page.inner_text("#features")
    assert SCRIPT in features
    assert "{{ 7 * 7 }} $x$" in features
    cells = page.locator("article", has_text="Row 0").locator("td").all_inner_texts()
    assert cells == [IMAGE, "</td>µ", ""]
    assert "-9999 below range" in page.locator("article", has_text="Row 2 <b>2").first.inner_text()


@pytest.mark.slow
def test_repr_html_markup_in_names_rendered_as_text(browser, markup_summary):
    page = browser.new_page()
    page.set_content(markup_summary._repr_html_())
    assert page.locator("script, img").count() == 0
    assert page.locator(".mathjax_ignore tr").count() == 5
    assert page.locator("tr", has_text="unseen").locator("td").all_inner_texts()[1] == SCRIPT


@pytest.mark.slow
def test_html_markup_and_long_names_escaped_and_truncated(markup_summary, tmp_path):
    text = render_page(markup_summary, tmp_path)
    assert "&lt;script&gt;" in text
    for markup in ("<script", "<img src=x", "</td>µ", "w" * 200):
        assert markup not in text


def test_html_outside_row_shows_nearest_training_row(domain, train, batch, tmp_path):
    training, row = train["a", "b", "c"].to_numpy(), batch[1]["a", "b", "c"].to_numpy()
    nearest = int((((training - row) / training.std(axis=0)) ** 2).sum(axis=1).argmin())
    text = render_page(domain.summary(batch[1]), tmp_path)
    assert f'training row {nearest} <bdi class="id">t{nearest}</bdi>' in text
    assert f"<td>{training[nearest, 1]:.4g}</td>" in text
    assert f"<td>{training[:, 1].min():.4g} to {training[:, 1].max():.4g}</td>" in text


@pytest.mark.parametrize(
    ("rows", "result", "explanation", "image_count"),
    [
        ([], "Failed", "The batch is empty", 0),
        ([3, 4], "Failed", "2 rows have a null", 0),
        ([0, 2], "Passed", "2 of 2 rows are inside", 3),
    ],
)
def test_html_batch_contents_determine_sections(
    domain, batch, tmp_path, rows, result, explanation, image_count
):
    text = render_page(domain.summary(batch.filter(pl.row_index().is_in(rows))), tmp_path)
    assert f"<h1>{result}</h1>" in text
    assert explanation in text
    assert text.partition('id="plots"')[2].count('<img src="data:image/png;') == image_count
    assert ("Worst rows" in text) == (rows == [3, 4])


@pytest.mark.parametrize(
    ("options", "image_count"),
    [
        ({"knn_threshold": None, "leverage_threshold": 0.1}, 2),
        ({"metric": "tanimoto", "knn_threshold": 0.1}, 2),
        ({"leverage_threshold": None}, 1),
    ],
    ids=["no-knn", "tanimoto", "categories"],
)
@pytest.mark.slow
def test_html_domain_criteria_determine_plots(tmp_path, options, image_count):
    bits = pl.DataFrame((np.random.default_rng(0).random((80, 24)) < 0.3).astype(int))
    categorical = bits.columns if image_count == 1 else ()
    domain = adf.ApplicabilityDomain(**options).fit(bits, categorical=categorical)
    text = render_page(domain.summary(bits[:3].select(pl.all() * 0 + 1), 0), tmp_path)
    assert text.partition('id="plots"')[2].count('<img src="data:image/png;') == image_count
    assert text.count("<article") == 3


@pytest.mark.slow
def test_html_zero_tolerance_includes_hint(domain, train, tmp_path):
    rows = train[:100].with_columns(pl.col("a") + 0.3)
    assert "That is no more than normal" in render_page(domain.summary(rows, 0), tmp_path)


@pytest.mark.slow
def test_html_user_style_ignored_and_preserved(domain, batch, tmp_path):
    summary, figure_numbers = domain.summary(batch), pyplot.get_fignums()
    expected = render_page(summary, tmp_path)
    with pyplot.style.context("dark_background"):
        assert render_page(summary, tmp_path) == expected
        assert pyplot.rcParams["figure.facecolor"] == "black"
    assert pyplot.get_fignums() == figure_numbers


def test_html_write_failure_preserves_existing_file(domain, batch, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        render_page(domain.summary(batch[:0]), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_html_storage_options_passed_to_file_system(domain, batch):
    class TokenFileSystem(MemoryFileSystem):
        def __init__(self, token):
            assert token == "expected"
            super().__init__()

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("report-token://"))

    fsspec.register_implementation("report-token", TokenFileSystem, clobber=True)
    url, summary = "report-token://reports/page.html", domain.summary(batch[:0])
    adf.report.html(summary, url, storage_options={"token": "expected"})
    with fsspec.open(url, "rt", encoding="utf-8", token="expected") as file:
        assert "<h1>Failed</h1>" in file.read()
    MemoryFileSystem().rm("/reports", recursive=True)


def test_html_non_summary_raises(batch, tmp_path):
    with pytest.raises(adf.InputError, match=r"got DataFrame\. Pass domain\.summary"):
        render_page(batch, tmp_path)


@pytest.mark.parametrize(
    ("package", "dependency"),
    [("plot", "matplotlib"), ("report", "matplotlib"), ("report", "jinja2")],
)
def test_import_missing_extra_names_install_command(monkeypatch, package, dependency):
    monkeypatch.delitem(sys.modules, f"adframe.{package}", raising=False)
    monkeypatch.setitem(sys.modules, dependency, None)
    with pytest.raises(
        adf.MissingExtraError, match=rf'{dependency}.*pip install "adframe\[plot\]"'
    ):
        importlib.import_module(f"adframe.{package}")


@pytest.fixture(scope="module")
def daily_domain():
    return fit_daily_domain(make_feed(0, 20))


def test_html_failed_check_precedes_rows_and_omits_p_value(daily_domain, tmp_path):
    batch = make_feed(1, 1).with_columns(replace_fraction("delay", 14.0, 0.5))
    summary = daily_domain.summary(batch, checks="point_mass")
    assert summary.n_outside
    text = render_page(summary, tmp_path)
    assert re.findall(r'<section id="(\w+)"', text) == ["checks", "columns", "rows", "plots"]
    assert '<p class="why">delay: ' in text
    assert f"<b>{(batch['delay'] == 14).mean():.1%}</b>" in text
    assert not re.search(r"\bp (=|&lt;) ", text)


def test_html_markup_in_failed_check_escaped(tmp_path):
    rows = pl.DataFrame({"x": np.arange(200.0), IMAGE: [SCRIPT, "$a_$"] * 100})
    domain = adf.ApplicabilityDomain().fit(rows, categorical=IMAGE)
    text = render_page(domain.summary(rows[1::2], checks="level_frequency"), tmp_path)
    assert "<q>&lt;script&gt;" in text
    assert "<script" not in text
    assert "<img src=x" not in text


def test_draw_distribution_shows_nulls_and_levels_of_invalid_rows(daily_domain):
    batch = make_feed(1, 1).with_columns(
        replace_fraction("load", None, 0.25), replace_fraction("site", "new", 0.6)
    )
    samples = daily_domain.summary(batch)._column_samples
    draw_distribution(samples["load"], "load", None, ax=(ax := Figure().add_subplot()))
    assert ax.get_xticklabels()[-1].get_text() == "null"
    assert [bar.get_height() for bar in ax.patches[-2:]] == [0, 0.25]
    assert samples["load"].reference.mean() == pytest.approx(50, abs=1)

    draw_distribution(samples["site"], "site", None, ax=(ax := Figure().add_subplot()))
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == ["'new'", "'north'"]
    training, current = ([bar.get_width() for bar in bars[:2]] for bars in ax.containers)
    assert training == pytest.approx([0, 0.4], abs=0.03)
    assert current == pytest.approx([0.6, (batch["site"] == "north").mean()])


@pytest.mark.parametrize("value", [None, 0.0, 1e308, -np.inf, 1e17])
def test_draw_distribution_degenerate_batch_renders(daily_domain, value):
    batch = make_feed(1, 1).with_columns(load=pl.lit(value, pl.Float64))
    sample, figure = daily_domain.summary(batch)._column_samples["load"], Figure()
    draw_distribution(sample, "load", None, ax=figure.add_subplot())
    figure.draw_without_rendering()


def test_html_constant_feature_rows_are_a_separate_group(tmp_path):
    values = np.column_stack([np.random.default_rng(0).normal(size=(400, 2)), np.zeros(400)])
    rows = pl.DataFrame(values, ["x", "y", "azide"])
    with pytest.warns(adf.AdframeWarning, match="constant"):
        domain, batch = adf.ApplicabilityDomain().fit(rows[:300]), rows[300:].clone()
    batch[list(range(30)), "azide"], batch[77, "x"] = 1.0, 9.0
    text = render_page(domain.summary(batch, 0), tmp_path)
    group, worst = text.partition('id="constant"')[2].split('id="worst"')
    assert re.search(r"azide</th>\s+<td>30</td>\s+<td>0</td>", group)
    listed_rows = list(map(int, re.findall(r"<h3>Row (\d+)", worst)))
    assert listed_rows[0] == 77
    assert sorted(listed_rows) == (np.flatnonzero(~domain.predict(batch[30:])) + 30).tolist()
