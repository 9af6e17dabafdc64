"""The code in the README, the pages and examples/ runs, and prints what is shown."""

import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest

import adframe as adf

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
SNIPPET = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```)?", re.MULTILINE | re.DOTALL
)


def read_text(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(read_text(page))], ids=lambda page: page.name
)
def test_page_snippets_print_shown_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    # A real module, since pandera looks up a model's annotations in the one that defines it.
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = read_text(page)
    for snippet in SNIPPET.finditer(text):
        lines_above = "\n" * text.count("\n", 0, snippet.start("code"))  # for tracebacks
        exec(compile(lines_above + snippet["code"], page, "exec"), vars(module))
        printed = capsys.readouterr().out
        if snippet["shown"] is not None:
            assert printed == snippet["shown"]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example_runs_without_warning(example, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    if "distributed" in read_text(example):  # worker processes import the main module
        subprocess.run([sys.executable, "-W", "error", example], check=True, timeout=220)
    else:
        monkeypatch.setattr(sys, "argv", [str(example)])
        runpy.run_path(str(example), run_name="__main__")
    stdout, stderr = capfd.readouterr()
    assert "Warning" not in stderr  # one raised in a thread or at exit leaves the exit code at 0
    assert stdout


def test_readme_first_snippet_shows_output():
    assert SNIPPET.search(read_text(README))["shown"]


def test_readme_test_command_matches_ci():
    (command,) = (line for line in read_text(README).splitlines() if line.endswith("nox -s tests"))
    assert command in read_text(ROOT / ".ci" / "run").splitlines()


def test_readme_links_cover_all_pages_and_exist():
    linked = {ROOT / target for target in re.findall(r"\]\(([\w./-]+)[#)]", read_text(README))}
    assert set(PAGES) - linked == {README}
    assert [path for path in linked if not path.exists()] == []


def test_api_page_lists_every_public_name():
    listed = set(re.findall(r":: adframe\.([\w.]+)", read_text(ROOT / "docs" / "api.md")))
    report_names = (f"report.{name}" for name in adf.report.__all__)
    assert listed == {*adf.__all__, *report_names, "pandera", "plot"}


def test_plots_page_lists_every_plot():
    text = read_text(ROOT / "docs" / "plots.md")
    assert [name for name in adf.plot.__all__ if not re.search(rf"`{name}[(`]", text)] == []
