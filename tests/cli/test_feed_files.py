"""Sentinels, inferred types and failed transfers in the files of a recurring feed."""

from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from adframe.cli._readers import scan


@pytest.mark.parametrize("text", ["-9999", "-9999.0", "-9999.00", "-9.999e3", '"-9999,0"'])
def test_na_option_equal_number_in_csv_becomes_null(score_inputs, text):
    Path("day.csv").write_text(f"x,y,note\n{text},0,-9999\n1,0,ok\n")
    scored = score_inputs("day.csv", "--na", "-9999")
    assert scored.select("x", "note").rows() == [(None, "-9999"), (1, "ok")]
    assert scored["ad_reason"][0] == "missing"


@pytest.mark.parametrize(
    ("values", "marker"),
    [
        (pl.Series([-9999, None, 1], dtype=pl.Int16), "-9999"),
        (pl.Series([255, None, 1], dtype=pl.UInt8), "255.0"),
        (pl.Series([-999.9, None, 1], dtype=pl.Float32), "-999.9"),
        (pl.Series([Decimal("-999.9"), None, Decimal(1)]), "-999.9"),
    ],
)
@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_na_option_typed_file_keeps_dtype_and_other_columns(score_inputs, values, marker, format):
    getattr(pl.DataFrame({"x": values, "y": 0.0, "other": values}), f"write_{format}")("day")
    scored = score_inputs("day", "--na", marker, "--na", "1.5", "--na", "ERR")
    assert scored["x"].dtype == values.dtype
    assert scored["x"].to_list() == [None, None, 1]
    assert scored["other"].to_list() == values.to_list()


@pytest.mark.slow
def test_na_option_applies_on_scheduler(score_inputs, scheduler_arguments):
    pl.DataFrame({"x": [-9999.0, 1.0], "y": 0.0}).write_parquet("day.parquet")
    scored = score_inputs("day.parquet", "--na", "-9999", *scheduler_arguments)
    assert scored["x"].to_list() == [None, 1]


def test_na_option_large_row_groups_are_streamed(score_inputs, monkeypatch):
    monkeypatch.setattr(scan, "has_large_row_groups", lambda table: True)
    pl.DataFrame({"x": [-9999.0, 1.0], "y": 0.0}).write_parquet("day.parquet")
    assert score_inputs("day.parquet", "--na", "-9999")["x"].to_list() == [None, 1]


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson"])
def test_fit_na_option_makes_feature_nullable(run_command, reference, format):
    history = reference.with_columns(x=pl.when(pl.row_index() < 6).then(-9999).otherwise("x"))
    getattr(history, f"write_{format}")("history")
    result = run_command("fit history -o feed.adf --na -9999")
    assert "Nullable: 'x'" in " ".join(result.stdout.split())
    assert not result.stderr


@pytest.mark.parametrize("dtype", [pl.Duration("us"), pl.Time])
def test_score_time_feature_matches_training_rows(run_command, score_inputs, reference, dtype):
    history = reference.with_columns((pl.col("x").abs() * 1e10).cast(pl.Int64).cast(dtype))
    history.write_parquet("monday.parquet")
    run_command("fit monday.parquet -o feed.adf")
    scored = score_inputs("monday.parquet", domain="feed.adf")
    assert scored["x"].equals(history["x"])
    assert scored["ad_nearest_train"].to_list() == list(range(len(history)))

    history.cast({"x": pl.Int64}).write_parquet("tuesday.parquet")
    result = run_command("check feed.adf monday.parquet tuesday.parquet", expected_code=2)
    assert f"tuesday.parquet: 'x' is Int64, but it is {dtype.base_type()} in" in result.stderr


def test_check_null_string_column_fails_null_rate(run_command, score_inputs, reference):
    reference.write_parquet("monday.parquet")
    reference.with_columns(x=pl.lit(None, pl.String)).write_parquet("tuesday.parquet")
    result = run_command("check xy.adf tuesday.parquet --max-outside expected", expected_code=1)
    assert "x: 100% of values are null" in result.stdout
    scored = score_inputs("monday.parquet", "tuesday.parquet")
    assert scored["x"].to_list() == [*reference["x"], *[None] * len(reference)]


def test_check_empty_string_columns_fail_as_empty_batch(run_command):
    pl.read_csv(b"x,y\n").write_parquet("day.parquet")
    assert "The batch is empty" in run_command("check xy.adf day.parquet", expected_code=1).stdout


@pytest.mark.parametrize("name", ["day.csv", "day.parquet"])
@pytest.mark.parametrize("start", ["<!DOCTYPE html>", "\n<HTML>", '<?xml version="1.0"?>'])
def test_check_markup_file_names_cause(run_command, name, start):
    Path(name).write_text(f"{start}\n<title>503 Service Unavailable</title>\n")
    assert f"{name} is HTML or XML" in run_command("check xy.adf", name, expected_code=2).stderr


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_check_truncated_file_names_cause(run_command, reference, format):
    getattr(reference, f"write_{format}")("day")
    Path("day").write_bytes(Path("day").read_bytes()[:-100])
    result = run_command("check xy.adf day", expected_code=2)
    assert "truncated or still being written" in result.stderr
