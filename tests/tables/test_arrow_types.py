"""Arrow types that PyArrow cannot filter, or that Polars reads differently or not at all."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import adframe as adf
from adframe._arrow import decode_run_ends

INSIDE_ROWS, OUTSIDE_ROWS = [0, 2, 5], [1, 3, 4]
TEXT = ["skipped", "longer than twelve bytes", "a", "a", None, "a", "b"]
VALUE_ARRAYS = {
    "string_view": pa.array(TEXT, pa.string_view()),
    "binary_view": pa.array(TEXT, pa.binary_view()),
    "run_end": pc.run_end_encode(pa.array(TEXT), run_end_type=pa.int16()),
}
OFFSETS = [0, 1, 3, 3, 4, 4, 5, 7]
NULL_MASK = pa.array([False, False, True, False, False, False, False])
CONTAINERS = {
    "flat": lambda values: values,
    "list": lambda values: pa.ListArray.from_arrays(OFFSETS, values, mask=NULL_MASK),
    "large_list": lambda values: pa.LargeListArray.from_arrays(OFFSETS, values),
    "fixed_size_list": lambda values: pa.FixedSizeListArray.from_arrays(values, 1),
    "struct": lambda values: pa.StructArray.from_arrays([values], ["field"], mask=NULL_MASK),
    "map": lambda values: pa.MapArray.from_arrays(OFFSETS, pa.array(range(7)), values),
}
SOURCES = {
    "table": lambda table: table,
    "dataset": ds.dataset,
    "stream": lambda table: table.to_reader(max_chunksize=4),
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.fixture(params=[(a, b) for a in VALUE_ARRAYS for b in CONTAINERS], ids="-".join)
def column(request):
    """Six rows, at a nonzero offset."""
    value_name, container_name = request.param
    return CONTAINERS[container_name](VALUE_ARRAYS[value_name])[1:]


def assert_rows_equal(table, column, row_indices):
    table.validate(full=True)
    assert table["extra"].type == column.type
    assert table["extra"].to_pylist() == [column[index].as_py() for index in row_indices]


@pytest.mark.parametrize("source", ["table", "dataset", "stream"])
def test_split_unfilterable_column_keeps_type_and_values(domain, batch, column, source):
    table = batch.to_arrow().append_column("extra", column)
    inside, outside = map(pa.table, domain.split(SOURCES[source](table)))
    assert_rows_equal(inside, column, INSIDE_ROWS)
    assert_rows_equal(outside, column, OUTSIDE_ROWS)


def test_split_without_outside_rows_keeps_type(domain, batch, column):
    table = batch.to_arrow().append_column("extra", column)[:1]
    assert_rows_equal(domain.split(table)[1], column, [])


def test_quarantine_unfilterable_column_keeps_type_in_ipc(domain, batch, column, tmp_path):
    paths = tmp_path / "passed.arrow", tmp_path / "rejected.arrow"
    domain.quarantine(batch.to_arrow().append_column("extra", column), *paths)
    for path, row_indices in zip(paths, (INSIDE_ROWS, OUTSIDE_ROWS), strict=True):
        assert_rows_equal(pa.ipc.open_file(path.read_bytes()).read_all(), column, row_indices)


def test_quarantine_unfilterable_column_keeps_values_in_parquet(domain, batch, column, tmp_path):
    paths = tmp_path / "passed.parquet", tmp_path / "rejected.parquet"
    domain.quarantine(batch.to_arrow().append_column("extra", column), *paths)
    expected = [column[index].as_py() for index in INSIDE_ROWS]
    assert pq.read_table(paths[0])["extra"].to_pylist() == expected


def test_decode_run_ends_nested_column_keeps_values(column):
    decoded = decode_run_ends(pa.chunked_array([column]))
    assert "run_end" not in str(decoded.type)
    assert decoded.to_pylist() == column.to_pylist()


def test_annotate_run_end_feature_matches_plain_feature(domain, batch):
    table = batch.to_arrow()
    encoded = table.drop_columns("b").append_column("b", pc.run_end_encode(table["b"]))
    assert domain.annotate(encoded)["ood_score"] == domain.annotate(table)["ood_score"]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "levels",
    [[5, 9, 7], [datetime.date(2024, 1, day) for day in (5, 9, 7)], [True, True, False]],
    ids=["integer", "date", "boolean"],
)
def test_fit_dictionary_column_is_categorical(train, source, levels):
    table = train["a", "b"].to_arrow()
    table = table.append_column("lot", pa.array(levels[:2] * 150).dictionary_encode())
    domain = adf.ApplicabilityDomain().fit(SOURCES[source](table))
    assert domain.columns_[2].kind == "category"
    queries = pa.table({"a": [2.0] * 3, "b": [300.0] * 3, "lot": levels})
    assert domain.predict(queries).tolist() == [True, True, False]


@pytest.mark.parametrize("source", [*SOURCES, "lazy"])
def test_fit_decimal256_column_raises_input_error(source, tmp_path):
    prices = pa.array([decimal.Decimal(1)] * 3, pa.decimal256(50, 2))
    table = pa.table({"x": [1.0, 2.0, 4.0], "price": prices})
    pq.write_table(table, tmp_path / "train.parquet")
    create_source = SOURCES.get(source, lambda _: pl.scan_parquet(tmp_path / "train.parquet"))
    with pytest.raises(adf.InputError, match=r"'price'.*decimal256.*float64"):
        adf.ApplicabilityDomain().fit(create_source(table))
    domain = adf.ApplicabilityDomain().fit(create_source(table), exclude="price")
    assert domain.n_features_in_ == 1


@pytest.mark.parametrize("categorical", [(), "extra"])
@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        (pd.period_range("2024", periods=3, freq="M"), "'extra' is a pandas Period.*astype"),
        ([{"type": 1, "size": 1, "indices": [0], "values": [1.0]}] * 3, "'extra'.*vector_to_array"),
        (np.array([1j, 2j, 3j]), "not numbers: 'extra'"),
    ],
    ids=["period", "spark_vector", "complex"],
)
def test_fit_unsupported_type_names_column_and_fix(values, expected_message, categorical):
    table = pd.DataFrame({"x": [1.0, 2.0, 4.0], "extra": values})
    with pytest.raises(adf.InputError, match=expected_message):
        adf.ApplicabilityDomain().fit(table, categorical=categorical)
