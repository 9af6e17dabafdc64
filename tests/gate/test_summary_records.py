import json
import sys

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import adframe as adf


def test_summary_records_of_varied_batches_load_as_one_table(train, tmp_path):
    table = train.with_columns(line=pl.lit("first"))
    domain = adf.ApplicabilityDomain().fit(table, id="name", categorical="line")
    inside_rows = table.filter(domain.contains())
    batches = [
        (inside_rows, 0),
        (inside_rows[:0], None),
        (inside_rows.with_columns(a=pl.lit(None, pl.Float64)), 0.5),
        (inside_rows.with_columns(line=pl.lit("second")), "expected"),
        (inside_rows.with_columns(pl.col("b") * 9), 3),
    ]
    records = [domain.summary(*arguments).to_dict() for arguments in batches]
    assert json.loads(json.dumps(records, allow_nan=False)) == records
    assert records[3]["failure_cases"][0]["ood_score"] == sys.float_info.max
    assert records[4]["features"] == {"a": 0, "b": len(inside_rows), "c": 0, "line": 0}
    for log in (records[:1], records, records[::-1]):
        pq.write_table(pa.Table.from_pylist(log), tmp_path / "log.parquet")
        assert pq.read_table(tmp_path / "log.parquet").to_pylist() == log
        assert pl.from_dicts(log).to_dicts() == log
