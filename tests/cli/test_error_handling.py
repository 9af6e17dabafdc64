"""Error messages, and the state of the outputs after an error."""

import errno
import sys
from pathlib import Path

import polars as pl
import pytest

import adframe as adf
from adframe._messages import Parameter
from adframe.cli._parsing import parse_storage_options


def make_failing_function(error):
    def raise_error(*_, **__):
        raise error

    return raise_error


@pytest.mark.slow
def test_check_report_failure_keeps_passed(run_command, reference, monkeypatch):
    reference.write_csv("a.csv")
    Path("passed.csv").write_text("previous")
    disk_error = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(adf.report, "html", make_failing_function(disk_error))
    result = run_command("check xy.adf a.csv --passed passed.csv --report r.html", expected_code=2)
    assert "No space left" in result.stderr
    assert Path("passed.csv").read_text() == "previous"


@pytest.mark.slow
def test_check_without_passing_rows_keeps_passed_and_reports_failure(run_command, reference):
    (reference + 500).write_csv("a.csv")
    Path("passed.csv").write_text("previous")
    result = run_command("check xy.adf a.csv --passed passed.csv --report r.html", expected_code=1)
    assert "--min-rows 1" in result.stdout
    assert "<h1>Failed" in Path("r.html").read_text(encoding="utf-8")
    assert Path("passed.csv").read_text() == "previous"


def test_check_print_failure_after_commit_is_a_warning(run_command, reference, monkeypatch):
    reference.write_csv("a.csv")
    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", make_failing_function(OSError(errno.ENOSPC, "full")))
        result = run_command("check xy.adf a.csv --passed passed.csv")
    assert "passed.csv was written" in result.stderr
    assert pl.read_csv("passed.csv").equals(reference)


def test_eof_error_message_names_the_cause(run_command, monkeypatch):
    monkeypatch.setattr(adf, "load", make_failing_function(EOFError("Ran out of input")))
    assert "Ran out of input" in run_command("info xy.adf", expected_code=2).stderr


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("knn_k", 9), "--knn-k 9"),
        (Parameter("scale", None), "--scale none"),
        (Parameter("exclude", ["a b", "c"]), "--exclude 'a b,c'"),
        (Parameter("storage_options", ...), "--storage-option"),
        (Parameter("weights", {"x": 2, "y": 0.5}), "--weights x=2,y=0.5"),
        (Parameter("extra_criteria", [adf.PCA()]), "--criterion pca"),
        (Parameter("criteria", ...), "--criterion MODULE.CLASS"),
        (Parameter("backend", "threads"), "backend='threads'"),
        ("id=3 and missing='drop'", "id=3 and missing='drop'"),
    ],
)
def test_message_parameter_is_rendered_as_option(run_command, monkeypatch, parameter, expected):
    monkeypatch.setattr(adf, "load", make_failing_function(adf.InputError(t"Set {parameter}.")))
    assert run_command("info xy.adf", expected_code=2).stderr.endswith(f"Set {expected}.\n")


@pytest.mark.parametrize(
    "line",
    [
        "check xy.adf memory://user:hunter2@absent/a.csv",
        "check xy.adf 'memory://absent/a.csv?token=hunter2'",
        "check memory://user:hunter2@absent/a.adf a.csv",
        "info xy.adf memory://user:hunter2@absent",
        "check xy.adf a.csv --storage-option hunter2",
        "check xy.adf a.csv --storage-options=secret=hunter2",
    ],
)
def test_error_message_omits_password(run_command, monkeypatch, line):
    monkeypatch.setenv("ADFRAME_DEBUG", "1")
    stderr = run_command(line, expected_code=2).stderr
    assert "hunter2" not in stderr
    assert "absent" in stderr or "--storage-option" in stderr


def test_library_error_omits_storage_option_secret(run_command, monkeypatch):
    monkeypatch.setattr(adf, "load", make_failing_function(ValueError("invalid key hunter2")))
    result = run_command("check xy.adf a.csv --storage-option secret=hunter2", expected_code=2)
    assert "invalid key ***" in result.stderr


def test_parse_storage_options_converts_values_except_secrets():
    items = ["anon=True", "port=22", "password=123", "token=a==", 'client_kwargs={"verify": false}']
    assert parse_storage_options(items) == {
        "anon": True,
        "port": 22,
        "password": "123",
        "token": "a==",
        "client_kwargs": {"verify": False},
    }
