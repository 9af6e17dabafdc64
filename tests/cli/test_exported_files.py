"""Files as Excel, pandas, R, spectrometers and descriptor calculators export them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

import adframe as adf

ERROR_TEXTS = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"]


def test_workbook_error_rows_are_invalid(score_inputs):
    with xlsxwriter.Workbook("errors.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(2, 1, ["x", "y", "note"])
        for row_index, text in enumerate(ERROR_TEXTS, 3):
            for column_index in (1, 2, 3):
                sheet.write_formula(row_index, column_index, "=A1", None, text)
    actual = score_inputs("errors.xlsx")
    assert actual["note"].to_list() == ERROR_TEXTS
    assert actual["ad_status"].to_list() == ["unknown"] * 7


def test_workbook_text_with_decimal_comma_names_cause(run_command):
    with xlsxwriter.Workbook("text.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate([["x", "y"], [1.5, 0.5], [1.5, "2,04"]]):
            sheet.write_row(row_index, 0, row)
    error = run_command("score xy.adf text.xlsx", expected_code=2).stderr
    assert "'2,04' in column 'y', but the decimal mark is '.'. Store it as a number" in error


def write_error_workbook(text, column_index):
    with xlsxwriter.Workbook("errors.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["x", "site"])
        for row_index in range(1, 40):
            sheet.write_row(row_index, 0, [row_index**1.5, "ab"[row_index % 2]])
        sheet.write_formula(7, column_index, "=A1", None, text)


@pytest.mark.parametrize("text", ["#DIV/0!", "#N/A"])
@pytest.mark.parametrize(("column_index", "name"), [(0, "x"), (1, "site")])
def test_fit_workbook_error_cell_is_rejected(run_command, text, column_index, name):
    write_error_workbook(text, column_index)
    command = "fit errors.xlsx -o out.adf --categorical site"
    error = run_command(command, expected_code=2).stderr
    assert f"line 8 has '{text}' in column '{name}', which is a spreadsheet error" in error
    run_command(command, "--missing", "drop")
    assert adf.load("out.adf").n_dropped_ == 1


def test_score_error_cell_in_nullable_feature_is_rejected(run_command, score_inputs):
    train = pd.DataFrame({"x": [np.nan] * 10 + [index**1.5 for index in range(40)]})
    adf.ApplicabilityDomain().fit(train).save("nullable.adf")
    write_error_workbook("#DIV/0!", 0)
    assert "line 8" in run_command("check nullable.adf errors.xlsx", expected_code=2).stderr
    for options in (["--text-as-missing"], ["--na", "#DIV/0!"]):
        actual = score_inputs("errors.xlsx", *options, domain="nullable.adf")
        assert actual["x", "ad_status"].row(6) == (None, "inside")
    for text, expected_code in (("#N/A", 0), ("#REF!", 2)):
        Path("errors.csv").write_text(f"x,site\n1,a\n{text},a\n")
        run_command("check nullable.adf errors.csv", expected_code=expected_code)


@pytest.mark.parametrize("index_name", [None, "sample_number"])
@pytest.mark.parametrize("writer", ["to_parquet", "to_feather"])
def test_fit_saved_pandas_index_is_not_a_feature(run_command, reference, index_name, writer):
    index = pd.Index(np.random.default_rng(1).permutation(120), name=index_name)
    getattr(reference.to_pandas().set_axis(index), writer)("indexed")
    run_command("fit indexed -o out.adf")
    assert list(adf.load("out.adf").feature_names_in_) == ["x", "y"]
    if index_name:
        run_command("fit indexed -o out.adf --id", index_name)
        assert adf.load("out.adf").id_ == index_name


def write_spectra(*header_rows):
    values = np.random.default_rng(2).random((70, len(header_rows[0]) - 1))
    rows = [*header_rows, *([f"leaf{index}", *row] for index, row in enumerate(values))]
    Path("spectra.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


WAVELENGTHS = [400.2, 403.5, 406.7, 410.1, 413.3, 416.8, 420.0, 423.4, 426.9]


@pytest.mark.parametrize("wavelengths", [WAVELENGTHS, WAVELENGTHS[::-1]])
def test_fit_monotonic_wavelengths_are_a_header(run_command, wavelengths):
    write_spectra(["leaf", *wavelengths])
    run_command("fit spectra.csv -o out.adf --exclude leaf")
    assert list(adf.load("out.adf").feature_names_in_) == list(map(str, wavelengths))


def test_fit_two_numeric_header_rows_are_rejected(run_command):
    write_spectra(["leaf", *WAVELENGTHS], ["wavenumber", *(1e7 / np.array(WAVELENGTHS))])
    result = run_command("fit spectra.csv -o out.adf --exclude leaf", expected_code=2)
    assert "lines 1 and 2" in result.stderr


def test_fit_cumulative_rows_are_not_a_header(run_command):
    values = np.random.default_rng(3).random((40, 10)).cumsum(axis=1)
    pd.DataFrame(values, index=[f"s{index}" for index in range(40)]).to_csv("a.csv", header=False)
    assert "--no-header" in run_command("fit a.csv -o out.adf", expected_code=2).stderr


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("quote", ['"', ""])
def test_r_table_row_names_are_not_a_feature(
    run_command, score_inputs, reference, separator, quote
):
    lines = [f"{quote}x{quote} {quote}y{quote}"]
    lines += [f"{quote}{index}{quote} {x} {y}" for index, (x, y) in enumerate(reference.rows(), 1)]
    Path("r.txt").write_text("\n".join(lines).replace(" ", separator))
    actual = score_inputs("r.txt")
    assert_frame_equal(actual["x", "y"], reference)
    assert actual["column_1"][-1] == "120"
    run_command("fit r.txt -o out.adf")
    assert list(adf.load("out.adf").feature_names_in_) == ["x", "y"]


def test_text_as_missing_reads_error_text_as_null(run_command, score_inputs):
    Path("a.csv").write_text(
        'x,y\n0.5,1\n"max() arg is an empty sequence (MAXsLi)",2\n1.5,failed\n'
    )
    assert "--text-as-missing" in run_command("score xy.adf a.csv", expected_code=2).stderr
    actual = score_inputs("a.csv", "--text-as-missing")
    assert actual["x", "y"].rows() == [(0.5, 1), (None, 2), (1.5, None)]
