"""Test an installation without extras. `nox -s wheel` runs this script outside the checkout."""

import contextlib
import importlib.util
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandera.polars as pa
import polars as pl

import adframe as adf
from adframe.pandera import schema

OPTIONAL_MODULES = ["dask", "distributed", "fastexcel", "jinja2", "matplotlib", "pandas", "sklearn"]
TRAIN = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), ["a", "b"])
BATCH = pl.DataFrame({"a": [0.0, 9.0, None], "b": [0.1, 0.0, 0.0]})
EXPECTED_STATUSES = ["inside", "outside", "unknown"]


def get_error_message(error_type, function, *arguments):
    try:
        function(*arguments)
    except error_type as error:
        return str(error)
    raise AssertionError(f"{function} did not raise {error_type.__name__}")


def run_command(command_line, exit_code=0):
    executable = Path(sys.executable).with_name("adframe")
    process = subprocess.run([executable, *command_line.split()], capture_output=True, text=True)
    assert process.returncode == exit_code, (command_line, process.returncode, process.stderr)
    return process


def check_library():
    domain = adf.ApplicabilityDomain(knn_k=3).fit(TRAIN.lazy())
    scored = domain.annotate(BATCH)
    assert scored["ad_status"].to_list() == EXPECTED_STATUSES
    assert domain.annotate(BATCH.to_arrow())["ad_status"].to_pylist() == EXPECTED_STATUSES

    domain.save("library.adf")
    assert adf.load("library.adf").annotate(BATCH.lazy()).collect().equals(scored)

    assert domain.quarantine(BATCH.lazy(), "passed.parquet", "rejected.csv").n_outside == 2
    assert pl.read_parquet("passed.parquet").equals(BATCH[:1])
    assert pl.read_csv("rejected.csv")["ad_status"].to_list() == EXPECTED_STATUSES[1:]

    gate = schema(domain)
    assert gate.validate(BATCH[:1]).equals(BATCH[:1])
    assert "outside the domain" in get_error_message(
        pa.errors.SchemaError, gate.validate, BATCH[:2].lazy()
    )


def check_command_line():
    TRAIN.write_csv("train.csv")
    BATCH.write_csv("batch.csv")
    run_command("fit train.csv -o command.adf -k 3")
    assert "300" in run_command("info command.adf").stdout
    run_command("check command.adf train.csv --max-outside expected")
    run_command("check command.adf batch.csv", exit_code=1)
    scored = run_command("score command.adf batch.csv").stdout
    assert pl.read_csv(scored.encode())["ad_status"].to_list() == EXPECTED_STATUSES


def check_missing_extras():
    for name, extra in [("ReliabilityModel", "models"), ("plot", "plot"), ("report", "plot")]:
        assert f'pip install ".[{extra}]"' in get_error_message(
            adf.MissingExtraError, getattr, adf, name
        )

    with zipfile.ZipFile("batch.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    for arguments, extra in [
        ("batch.csv --report report.html", "plot"),
        ("batch.csv --scheduler inproc://unused", "dask"),
        ("batch.xlsx", "excel"),
    ]:
        message = run_command(f"check command.adf {arguments}", exit_code=2).stderr
        assert f'pip install ".[{extra}]"' in message, message


if __name__ == "__main__":
    if installed := [name for name in OPTIONAL_MODULES if importlib.util.find_spec(name)]:
        sys.exit(f"Expected an installation without extras, found {installed}. Run nox -s wheel.")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        check_library()
        check_command_line()
        check_missing_extras()
    print("The installation without extras works.")
