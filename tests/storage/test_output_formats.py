"""Outputs are read with the standard library, and workbooks as their raw XML."""

import bz2
import csv
import datetime
import gzip
import json
import zipfile
from compression import zstd
from decimal import Decimal
from xml.etree import ElementTree

import dask.dataframe as dd
import polars as pl
import pyarrow as pa
import pytest

import adframe as adf
from adframe._storage import table_writer, workbook
from adframe._storage.table_writer import TableWriter

OPEN_FUNCTIONS = {"": open, ".gz": gzip.open, ".bz2": bz2.open, ".zst": zstd.open}


def write_table(path, *tables):
    with TableWriter(path) as writer:
        for table in tables:
            writer.write(pa.table(table))
        writer.commit()


def read_cells(path):
    """Return the type and the text of each cell by reference. A number has no type."""
    with zipfile.ZipFile(path) as archive:
        sheet = ElementTree.fromstring(archive.read("xl/worksheets/sheet1.xml"))
    assert sheet.find(".//{*}f") is sheet.find(".//{*}hyperlink") is None
    return {
        cell.get("r"): (cell.get("t"), "".join(cell.itertext()))
        for cell in sheet.iterfind(".//{*}c")
    }


@pytest.mark.parametrize("compression", OPEN_FUNCTIONS)
@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".ndjson"])
def test_writer_text_format_keeps_rows_of_all_batches(suffix, compression, tmp_path, monkeypatch):
    monkeypatch.setattr(table_writer, "_ROW_GROUP_ROWS", 1)
    path = tmp_path / f"rows.v1{suffix}{compression}"
    write_table(path, {"id": ["007"], "note": ['a,"b"\n']}, {"id": ["é"], "note": ["=1+1"]})
    with OPEN_FUNCTIONS[compression](path, "rt", encoding="utf-8", newline="") as file:
        dialect = "excel" if suffix == ".csv" else "excel-tab"
        rows = (
            map(json.loads, file) if suffix == ".ndjson" else csv.DictReader(file, dialect=dialect)
        )
        assert list(rows) == [{"id": "007", "note": 'a,"b"\n'}, {"id": "é", "note": "=1+1"}]


def test_writer_ndjson_keeps_vectors_and_nulls_infinity(tmp_path):
    write_table(tmp_path / "rows.jsonl", {"v": [[0.1, 2]], "x": [float("inf")], "id": [2**63 - 1]})
    actual = json.loads((tmp_path / "rows.jsonl").read_text())
    assert actual == {"v": [0.1, 2], "x": None, "id": 2**63 - 1}


def test_writer_workbook_keeps_text(tmp_path):
    texts = ["=1+1", "{=A1}", "https://example.org", "007", " 1e5 ", "<r><t>a</t></r>", "@a", ""]
    write_table(tmp_path / "rows.xlsx", {"=A1": texts[:3]}, {"=A1": texts[3:]})
    assert list(read_cells(tmp_path / "rows.xlsx").values()) == [
        ("inlineStr", text) for text in ["=A1", *texts]
    ]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (999_999_999_999_999, (None, "999999999999999")),
        (-1_234_567_890_123_456_789, ("inlineStr", "-1234567890123456789")),
        (Decimal("1.50"), (None, "1.5")),
        (Decimal("12345678901234567890"), ("inlineStr", "12345678901234567890")),
        (pa.scalar(0.1, pa.float32()), (None, "0.1")),
        (float("inf"), ("inlineStr", "inf")),
        (float("nan"), None),
        (None, None),
        (True, ("b", "1")),
        (datetime.datetime(2000, 1, 1, 12), (None, "36526.5")),
        (datetime.date(1850, 1, 2), ("inlineStr", "1850-01-02")),
        (pa.scalar(0, pa.timestamp("ms", "UTC")), ("inlineStr", "1970-01-01 00:00:00.000+00:00")),
        (datetime.timedelta(hours=25), ("inlineStr", "P1DT1H")),
    ],
    ids=str,
)
def test_writer_workbook_keeps_value(value, expected, tmp_path):
    write_table(tmp_path / "rows.xlsx", {"value": [value]})
    assert read_cells(tmp_path / "rows.xlsx").get("A2") == expected


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("a.xlsx", {"x": pa.nulls(1 << 20, pa.int8())}, "more than 1,048,575 rows"),
        ("a.xlsx", {str(index): [1] for index in range(4)}, "more than 3 columns"),
        ("a.xlsx", {"note": ["\U0001f600" * 16_384]}, "'note' has more than 32,767 characters"),
        ("a.xlsx", {"vector": [[1.0]]}, "XLSX cannot hold the type of 'vector'"),
        ("a.ndjson", {"bits": [[{"a": b"\xff"}]]}, "NDJSON cannot hold the type of 'bits'"),
        ("a.csv.gz", {"bits": [b"\xff"]}, "CSV cannot hold the type of 'bits'"),
        ("a.parquet.gz", {"x": [1]}, "Cannot infer the format"),
    ],
    ids=range(7),
)
def test_writer_unsupported_table_keeps_target(name, columns, message, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_COLUMNS", 3)
    (tmp_path / name).write_text("previous")
    with pytest.raises(adf.InputError, match=message):
        write_table(tmp_path / name, columns)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_quarantine_dask_writes_compressed_and_workbook_parts(domain, batch, tmp_path):
    table = dd.from_pandas(batch.to_pandas(), npartitions=2)
    domain.quarantine(table, tmp_path / "passed.csv.gz", tmp_path / "rejected.xlsx")
    passed = pl.read_csv(tmp_path / "passed.csv.gz/part.*.csv.gz", infer_schema=False)
    assert passed["name"].to_list() == ["n0", "n2", "n5"]
    assert read_cells(tmp_path / "rejected.xlsx/part.0.xlsx")["C2"] == ("inlineStr", "=1+1")
