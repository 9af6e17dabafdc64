"""Call every scoring method on one batch, and return Python values that compare exactly."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
from table_factories import to_polars

import adframe as adf


def normalize_values(column):
    """Normalize the effects of a pandas round trip: NaN becomes None, and a date a datetime."""
    column = column.alias("")
    column = column.cast(pl.Datetime) if column.dtype == pl.Date else column
    return [None if value != value else value for value in column.to_list()]


def convert_to_dict(frame):
    return {column.name: normalize_values(column) for column in frame}


def _get_output_columns(table):
    frame = to_polars(table)
    return convert_to_dict(frame[[name for name in frame.columns if name.startswith("_:")]])


def _count_gate_failures(domain, table):
    if isinstance(table, pa.RecordBatchReader):  # validate rejects a single-use stream
        return domain.summary(table, 0).n_outside or None
    try:
        assert domain.validate(table, min_rows=0) is table
    except adf.OutOfDomainError as error:
        return error.n_outside
    return None


def _run_quarantine(domain, table, output_directory):
    is_distributed = isinstance(table, dd.DataFrame)
    paths = [
        output_directory / (name if is_distributed else f"{name}.parquet")
        for name in ("passed", "rejected")
    ]
    summary = domain.quarantine(table, *paths, min_rows=0, prefix="_:")
    parts = [sorted(path.glob("*.parquet")) if is_distributed else [path] for path in paths]
    passed, rejected = ([pl.read_parquet(file) for file in files] for files in parts)
    return (
        summary.by_status,
        sum(map(len, passed)),
        _get_output_columns(pl.concat(rejected, how="vertical_relaxed")),
    )


def outcomes(domain, batch, output_directory, make_table=lambda frame: frame):
    """`make_table` converts a Polars frame to the table type under test."""
    valid_rows = batch.filter(domain.annotate(batch, prefix="_:")["_:ad_status"] != "unknown")
    inside, outside = domain.split(make_table(batch), prefix="_:")
    summary = domain.summary(make_table(batch))
    profile = domain.error_profile(make_table(batch), np.arange(len(batch)) % 7)
    evaluated = vars(domain.evaluate(make_table(valid_rows)))
    return {
        "annotate": _get_output_columns(domain.annotate(make_table(batch), prefix="_:")),
        "split": (len(to_polars(inside)), _get_output_columns(outside)),
        "predict": domain.predict(make_table(valid_rows)).tolist(),
        "evaluate": {name: array.tobytes() for name, array in evaluated.items()},
        "summary": (summary.by_status, summary.by_reason, summary.features, summary.p_value),
        "failure_cases": convert_to_dict(summary.failure_cases),
        "validate": _count_gate_failures(domain, make_table(batch)),
        "quarantine": _run_quarantine(domain, make_table(batch), output_directory),
        "neighbors": convert_to_dict(domain.neighbors(make_table(batch))),
        "explain": convert_to_dict(domain.explain(make_table(batch))),
        "error_profile": (convert_to_dict(profile.bands), profile.n_left_out),
    }


def assert_methods_agree(domain, batch, actual):
    """Methods that terminate a search early, or only count, must agree with `annotate`."""
    scored = actual["annotate"]
    inside, statuses = scored["_:in_domain"], scored["_:ad_status"]
    rejected = {
        name: [value for value, passed in zip(column, inside, strict=True) if not passed]
        for name, column in scored.items()
    }
    counts = {status: statuses.count(status) for status in actual["summary"][0]}
    assert actual["split"] == (sum(inside), rejected)
    assert actual["quarantine"] == (counts, sum(inside), rejected)
    assert actual["summary"][0] == counts
    assert actual["validate"] == (inside.count(False) or None)
    assert actual["predict"] == [status == "inside" for status in statuses if status != "unknown"]
    assert actual["evaluate"]["in_domain"] == bytes(actual["predict"])
    assert actual["error_profile"][1] == counts["unknown"]
    assert set(actual["explain"]["row"]) == set(range(len(batch)))
    for frame in (batch, batch.lazy()):
        assert to_polars(frame.select(domain.contains()))["in_domain"].to_list() == inside
        assert _get_output_columns(frame.select(domain.expr(prefix="_:").struct.unnest())) == scored


def assert_same(actual, expected):
    for method, result in expected.items():
        assert actual[method] == result, method
