"""Valid Arrow types that a Polars scan cannot decode, and the round trip of each output format."""

import datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import adframe as adf

DECIMALS = pa.array([Decimal(1)] * 3, pa.decimal256(10, 2))
UNSUPPORTED_COLUMNS = {
    "union": pa.UnionArray.from_sparse(pa.array([0] * 3, pa.int8()), [pa.array([1, 2, 3])]),
    "interval": pa.array([(1, 2, 3)] * 3, pa.month_day_nano_interval()),
    "decimal": DECIMALS,
    "extension": pa.ExtensionArray.from_storage(pa.opaque(DECIMALS.type, "a", "b"), DECIMALS),
    "duplicate_fields": pa.StructArray.from_arrays([pa.array([1, 2, 3])] * 2, ["a", "a"]),
}
INSTANT = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
CONVERTIBLE_COLUMNS = {
    "run_end": pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]),
    "list_view": pa.ListViewArray.from_arrays(
        [1, 0, 0], [2, 1, 1], [1.0, 2.0, 3.0], mask=pa.array([False, True, False])
    ),
    "offset_time_zone": pa.array([INSTANT] * 3, pa.timestamp("us", "+05:30")),
}


def make_table(column):
    return pa.table({"x": [0.0, 1.0, 3.0], "y": [1.0, 0.0, 2.0], "extra": column})


def write_ipc(column):
    table = make_table(column)
    with pa.ipc.new_file("input.arrow", table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("name", UNSUPPORTED_COLUMNS)
def test_commands_unsupported_type_fails_only_if_used(run_command, name):
    write_ipc(UNSUPPORTED_COLUMNS[name])
    for command in ("score xy.adf input.arrow", "fit input.arrow -o out.adf"):
        error = run_command(command, expected_code=2).stderr
        assert "input.arrow: The column 'extra' has the Arrow type" in error
    run_command("fit input.arrow -o out.adf --exclude extra")
    run_command("check xy.adf input.arrow --max-outside 3")


@pytest.mark.parametrize("name", CONVERTIBLE_COLUMNS)
def test_score_convertible_type_keeps_values(score_inputs, name):
    write_ipc(CONVERTIBLE_COLUMNS[name])
    assert score_inputs("input.arrow")["extra"].to_list() == CONVERTIBLE_COLUMNS[name].to_pylist()


@pytest.mark.parametrize("name", UNSUPPORTED_COLUMNS)
def test_methods_unsupported_type_names_column(run_command, name):
    column, domain = UNSUPPORTED_COLUMNS[name], adf.load("xy.adf")
    write_ipc(column)
    for table in (make_table(column), pl.scan_ipc("input.arrow")):
        with pytest.raises(adf.InputError, match="'extra'"):
            adf.ApplicabilityDomain().fit(table)
        with pytest.raises(adf.InputError, match="'extra'"):
            domain.quarantine(table, "passed.csv", None)


def test_methods_lazy_parquet_with_offset_time_zone_names_column(run_command):
    pq.write_table(make_table(CONVERTIBLE_COLUMNS["offset_time_zone"]), "input.parquet")
    with pytest.raises(adf.InputError, match=r"'extra'.*05:30.*pyarrow\.dataset"):
        adf.load("xy.adf").annotate(pl.scan_parquet("*.parquet"))
    run_command("score xy.adf input.parquet")


def test_quarantine_lazy_parquet_with_nested_decimal256_names_column(run_command):
    column = pa.array([[Decimal(1)]] * 3, pa.list_(pa.decimal256(50, 2)))
    pq.write_table(make_table(column), "input.parquet")
    with pytest.raises(adf.InputError, match=r"'extra'.*decimal256"):
        adf.load("xy.adf").quarantine(pl.scan_parquet("input.parquet"), "a.arrow", None)


def test_quarantine_union_column_to_parquet_names_column(run_command):
    with pytest.raises(adf.InputError, match="Parquet cannot hold the column 'extra'"):
        adf.load("xy.adf").quarantine(make_table(UNSUPPORTED_COLUMNS["union"]), "a.parquet", None)


@pytest.mark.parametrize("suffix", ["csv.zst", "ndjson", "ndjson.bz2", "xlsx"])
def test_check_output_is_readable_input(run_command, score_inputs, reference, suffix):
    table = reference.with_columns(name=pl.format("=00{}", pl.int_range(120)))
    table.write_parquet("input.parquet")
    run_command(f"check xy.adf input.parquet --passed passed.{suffix} --rejected rejected.{suffix}")
    assert_frame_equal(score_inputs(f"passed.{suffix}")[table.columns], table, rel_tol=1e-15)
    run_command(f"check xy.adf rejected.{suffix} --min-rows 0")
