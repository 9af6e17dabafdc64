"""`validate` returns its input, so it must reject a source that its own pass exhausted."""

import duckdb
import polars as pl
import pytest
from polars.io.plugins import register_io_source

import adframe as adf


def scan_plugin(frame, read_frames):
    def read_batches(columns, predicate, row_count, batch_size):
        return (rows.select(columns or pl.all()) for rows in read_frames())

    return register_io_source(read_batches, schema=frame.schema, explain_name="topic [1]")


def scan_iterator(frame):
    frames = iter([frame])
    return scan_plugin(frame, lambda: frames)


def scan_stream(frame):
    return pl.scan_arrow_c_stream(frame.to_arrow().to_reader())


SINGLE_USE_SOURCES = {
    "plugin": scan_iterator,
    "plugin_that_raises": lambda frame: scan_plugin(frame, [[frame]].pop),
    "stream": scan_stream,
    "union": lambda frame: pl.concat([frame.lazy(), scan_stream(frame)]),
    "join": lambda frame: frame.lazy().select("name").join(scan_stream(frame), "name", "left"),
    "duckdb": lambda frame: duckdb.connect().from_arrow(frame.to_arrow().to_reader()),
    "reader": lambda frame: frame.to_arrow().to_reader(),
}


@pytest.mark.parametrize("name", SINGLE_USE_SOURCES)
def test_validate_single_use_source_raises_input_error(domain, batch, name):
    with pytest.raises(adf.InputError, match="only once"):
        domain.validate(SINGLE_USE_SOURCES[name](batch[[0, 2, 5]]))


def test_validate_repeatable_plugin_returns_all_rows(domain, batch):
    rows = batch[[0, 2, 5]]
    assert domain.validate(scan_plugin(rows, lambda: [rows])).collect().equals(rows)
