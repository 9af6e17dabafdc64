"""Conversions between a Polars frame and each supported table type."""

import itertools

import dask
import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset


def _make_chunked_frame(frame):
    return pl.concat([frame[: len(frame) // 3], frame[len(frame) // 3 :]], rechunk=False)


def _make_pandas_frame(frame):
    table = frame.to_pandas()
    table.index = [row // 2 + 100 for row in range(len(frame))]  # repeated, and not from 0
    return table


def _make_dask_frame(frame):
    table = _make_pandas_frame(frame)
    boundaries = [0, len(table) // 3, len(table) // 3, len(table)]  # the middle partition is empty
    parts = [
        dask.delayed(table.iloc[a:b], traverse=False) for a, b in itertools.pairwise(boundaries)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(parts, meta=table.iloc[:0])


def _make_duckdb_relation(frame):
    return duckdb.connect().from_arrow(frame.to_arrow())


TABLE_FACTORIES = {
    "polars": _make_chunked_frame,
    "lazy": lambda frame: _make_chunked_frame(frame).lazy(),
    "pandas": _make_pandas_frame,
    "arrow": lambda frame: _make_chunked_frame(frame).to_arrow(),
    "dataset": lambda frame: pyarrow.dataset.dataset(frame.to_arrow()),
    "reader": lambda frame: frame.to_arrow().to_reader(max_chunksize=7),
    "duckdb": _make_duckdb_relation,
    "dask": _make_dask_frame,
}


def to_polars(table):
    if isinstance(table, dd.DataFrame):
        table = table.compute()
    if isinstance(table, pa.RecordBatchReader):
        table = table.read_all()
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    return pl.from_pandas(table) if isinstance(table, pd.DataFrame) else pl.DataFrame(table)
