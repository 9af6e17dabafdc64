"""Hive partition directories as columns."""

from pathlib import Path

import polars as pl
import pytest

import adframe as adf
from adframe._tables import parquet_scan

DIRECTORY_VALUES = {"007": "007", "1.10": "1.10", "NA": "NA", "a%2Fb%20c": "a/b c"}
DIRECTORY_VALUES["__HIVE_DEFAULT_PARTITION__"] = None


def write_partition(rows, directory, file_format="parquet"):
    Path(directory).mkdir(parents=True)
    getattr(rows, f"write_{file_format}")(Path(directory, f"0.{file_format}"))


@pytest.mark.parametrize(
    ("file_format", "is_distributed"),
    [
        *((file_format, False) for file_format in ("parquet", "ipc", "csv", "ndjson")),
        pytest.param("parquet", True, marks=pytest.mark.slow),
    ],
)
def test_partition_values_remain_text(
    score_inputs, reference, request, file_format, is_distributed
):
    for index, text in enumerate(DIRECTORY_VALUES):
        write_partition(reference[index], f"feed/order={index}/lab={text}", file_format)
    options = request.getfixturevalue("scheduler_arguments") if is_distributed else ()
    expected = [(str(index), value) for index, value in enumerate(DIRECTORY_VALUES.values())]
    assert score_inputs("feed", *options)["order", "lab"].rows() == expected


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_partition_of_numeric_feature_is_converted(score_inputs, reference, file_format):
    for text in ("01", "2.5", "__HIVE_DEFAULT_PARTITION__"):
        write_partition(reference[:1, ["x"]], f"feed/Y={text}", file_format)
    assert score_inputs("feed")["y"].to_list() == [1, 2.5, None]


def test_partition_of_numeric_feature_with_text_is_rejected(run_command, reference):
    write_partition(reference[:1, ["x"]], "feed/y=high")
    assert "'high' is not a number" in run_command("check xy.adf feed", expected_code=2).stderr


def test_fit_categorical_partition_has_text_levels(run_command, reference):
    write_partition(reference[:60], "feed/lab=01")
    write_partition(reference[60:], "feed/lab=1")
    run_command("fit feed -o lab.adf --categorical lab")
    assert adf.load("lab.adf").columns_[-1].levels == ("01", "1")


def test_partition_column_stored_in_file_keeps_its_type(score_inputs, reference):
    reference.with_columns(day=pl.date(2027, 1, 5)).write_parquet("feed", partition_by="day")
    assert score_inputs("feed")["day"].dtype == pl.Date


def test_check_partition_by_output_round_trips(run_command, score_inputs, reference):
    expected = reference.with_columns(lab=pl.Series(["01"] * 40 + ["a/b"] * 40 + [None] * 40))
    expected.write_csv("a.csv")
    run_command("check xy.adf a.csv --passed passed --partition-by lab")
    assert Path("passed/lab=01").is_dir()
    assert score_inputs("passed")[expected.columns].sort("x").equals(expected.sort("x"))


@pytest.mark.parametrize("arguments", [["feed"], ["feed/lab=1", "--progress"]])
def test_large_row_groups_are_read_in_slices(score_inputs, reference, monkeypatch, arguments):
    write_partition(reference[:60].with_columns(note=pl.row_index().cast(str)), "feed/lab=1")
    write_partition(reference[60:].cast(pl.Float32), "feed/lab=2")
    expected = score_inputs(*arguments)
    slice_sizes, read_slices = [], parquet_scan.ParquetScan.read_slices

    def record_slices(scan, frame, row_count):
        slice_sizes.append(row_count)
        return read_slices(scan, frame, row_count)

    monkeypatch.setattr(parquet_scan, "SLICE_BYTES", 400)
    monkeypatch.setattr(parquet_scan.ParquetScan, "read_slices", record_slices)
    assert score_inputs(*arguments).equals(expected)
    assert 0 < max(slice_sizes) < 60


def test_glob_in_directory_with_special_characters_matches(score_inputs, reference):
    write_partition(reference, "run[1]/a%20b/lab=3")
    write_partition(reference[:1], "run1/a%20b/lab=4")
    assert score_inputs("run[1]/a%20b/*/*.parquet")["lab"].to_list() == ["3"] * 120
