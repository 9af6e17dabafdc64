"""Past batches, checks and saved models on the command line."""

import datetime
import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from daily_feed import fit_daily_domain, make_feed

import adframe as adf
from adframe.cli._batch_keys import BatchColumns

DAY = pl.col("time").dt.day()
HISTORY = make_feed(0, 20)
FEED = make_feed(0, 4).with_columns(pl.when(DAY != 3).then("humidity"))
FIT_LINE = "-o fitted.adf -k 3 --categorical site --batch time --every 1d"


@pytest.fixture(scope="module")
def daily_domain():
    return fit_daily_domain(HISTORY)


@pytest.fixture(autouse=True)
def _write_inputs(run_command, daily_domain):
    daily_domain.save("daily.adf")
    FEED.write_csv("feed.csv")
    FEED.filter(DAY == 3).write_csv("broken.csv")


def convert_keys(texts, **options):
    table = pl.LazyFrame({"^k$": texts})
    conversions = BatchColumns(["^k$"], **options).infer_conversions(table)
    return table.with_columns(conversions).collect().to_series().to_list()


@pytest.mark.parametrize(
    "time_format",
    [
        *("%F", "%FT%T%.3f", "%F %T+00:00", "%FT%TZ", "%Y/%m/%d %H:%M", "%Y%m%d", "%d.%m.%Y"),
        *("%d/%m/%Y", "%-m/%-d/%y %-I:%M %p", "%d-%b-%Y", "%B %-d, %Y", "%-d %b %Y"),
    ],
)
def test_batch_columns_common_date_formats_are_parsed(time_format):
    times = pl.Series([datetime.datetime(2024, 1, 5, 15), None, datetime.datetime(2024, 2, 13, 9)])
    expected = times if ":" in time_format or "%T" in time_format else times.dt.date()
    assert convert_keys(times.dt.to_string(time_format), every="1d") == expected.to_list()


def test_batch_columns_ambiguous_or_mixed_text_is_not_guessed():
    texts = ["05/01/2024", "06/01/2024"]
    assert convert_keys(texts) == texts
    assert convert_keys(["01", "2"]) == ["01", "2"]
    assert convert_keys(["10", "2"]) == [10, 2]
    assert convert_keys(texts, date_format="%d/%m/%Y")[1] == datetime.datetime(2024, 1, 6).date()
    with pytest.raises(adf.InputError, match=r"ambiguous\. Pass --date-format '%d/%m/%Y' or"):
        convert_keys(texts, every="1d")
    with pytest.raises(adf.InputError, match="has 'unknown'"):
        convert_keys(["2024-01-05"] * 2000 + ["unknown"], every="1d")


def test_fit_batch_in_csv_matches_python_api(run_command, daily_domain):
    HISTORY.write_csv("history.csv", datetime_format="%d/%m/%Y %H:%M")
    assert "20 batches of 400 rows" in run_command(f"fit history.csv {FIT_LINE}").stdout
    assert adf.load("fitted.adf").summary(FEED).checks.equals(daily_domain.summary(FEED).checks)
    history = json.loads(run_command("info fitted.adf --json").stdout)["history"]
    assert history["expected_alarm_rate"] == daily_domain.expected_alarm_rate_


@pytest.mark.parametrize(
    ("options", "exit_code"),
    [
        ("--checks", 1),
        ("--checks broken.csv", 1),
        ("--checks null_rate --ignore humidity", 0),
        ("--checks location,spread", 0),
        ("--checks location --max-outside 0", 1),
        ("--checks null_rate --passed good.csv", 1),
        ("--max-outside 99% --no-checks", 0),
        ("--checks --no-checks", 2),
        ("--checks nul_rate", 2),
        ("--ignore humidity", 2),
    ],
)
def test_check_gate_options_determine_exit_code(run_command, options, exit_code):
    output = run_command(f"check daily.adf broken.csv {options}", expected_code=exit_code)
    assert ("--checks" in output.stderr) == (exit_code == 2)
    assert not Path("good.csv").exists()


def test_monitor_outputs_match_python_api(run_command, daily_domain):
    line = "monitor daily.adf feed.csv --by time --every 1d"
    expected = daily_domain.summarize_batches(FEED, "time", "1d")
    lines = run_command(
        line, "-o", "out.csv", "--plot", "out.svg", expected_code=1
    ).stdout.splitlines()
    assert lines[3].startswith("2024-01-03")
    assert "FAILED: null_rate" in lines[3]
    assert lines[-1] == "1 of 4 batches failed."
    assert "humidity: nulls" in Path("out.svg").read_text()
    assert pl.read_csv("out.csv")["failed_checks"][2] == ",".join(expected["failed_checks"][2])
    records = json.loads(run_command(line, "--json", "-o", "out.parquet", expected_code=1).stdout)
    assert pl.read_parquet("out.parquet").equals(expected)
    assert pl.DataFrame(records).drop("time").rows() == expected.drop("time").rows()
    run_command(line, "--checks", "location")


def test_monitor_empty_table_fails_and_invalid_output_raises(run_command):
    FEED.clear().write_csv("empty.csv")
    line = "monitor daily.adf empty.csv --by time --every 1d"
    assert "empty" in run_command(line, "--plot", "out.png", expected_code=1).stdout
    assert ".png" in run_command(line, "--plot", "out.txt", expected_code=2).stderr


@pytest.mark.slow
def test_fit_and_monitor_on_dask_match_local_results(run_command, scheduler_arguments):
    for name, table in {"history": HISTORY, "feed": FEED}.items():
        table.with_columns(pl.col("time").dt.to_string("%d.%m.%Y")).write_parquet(f"{name}.parquet")
    assert (
        "20 batches" in run_command(f"fit history.parquet {FIT_LINE}", *scheduler_arguments).stdout
    )
    line = "monitor fitted.adf feed.parquet --by time --json"
    expected = run_command(line, expected_code=1).stdout
    assert '"time": "2024-01-03"' in expected
    assert run_command(line, *scheduler_arguments, expected_code=1).stdout == expected


def test_score_saved_model_matches_annotate(run_command):
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), ["x", "y"])
    labels = np.array(["a", "b", "c"])[np.digitize(rows["x"], [-0.4, 0.4])]
    model = adf.ReliabilityModel(0).fit(rows, labels, n_bootstrap=12)
    model.save("model.adf")
    rows.write_csv("rows.csv")
    expected = model.annotate(rows, conformal_alpha=0.2)
    line = "score model.adf rows.csv --conformal-alpha 0.2"
    run_command(line, "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").equals(expected)
    sets = pl.read_csv(io.StringIO(run_command(line).stdout))["conformal_set"]
    assert sets.to_list() == [",".join(labels) for labels in expected["conformal_set"]]
    assert "multiclass ('a', 'b', 'c')" in run_command("info model.adf").stdout
    assert json.loads(run_command("info model.adf --json").stdout)["model"]["task"] == "multiclass"
    line = "score xy.adf rows.csv --conformal-alpha 0.2"
    assert "ReliabilityModel" in run_command(line, expected_code=2).stderr
