"""Polars frames, lazy frames and expressions."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._formatting import format_names
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._parallel.thread_pool import poll_for_interrupt
from adframe._tables.base import ChunkTask, ColumnTypes, LocalTableAdapter, choose_batch_row_count
from adframe._tables.batching import (
    group_by_size,
    has_variable_size,
    iterate_batches,
    iterate_scan_batches,
    split_by_size,
)
from adframe._tables.parquet_scan import ParquetScan, translate_decoding_errors
from adframe._tables.saved_index import parse_index_names
from adframe.errors import InputError

_MAX_DECIMAL_PRECISION = 38
_PYTHON_SOURCE = re.compile(r"\bPYTHON(\[.*\])? SCAN", re.DOTALL)


def _raise_if_interrupted() -> None:
    """Python handles Ctrl-C only on the main thread, which is blocked in the query.

    Polars also records the signal, and raises KeyboardInterrupt from any query that starts.
    """
    pl.LazyFrame().select(pl.lit(0)).collect(engine="in-memory")


def build_expression(task: ChunkTask, *, column_name: str | None = None) -> pl.Expr:
    """Return a streaming expression for a struct of the task's columns, or for `column_name`."""
    validate_polars_threads()

    def apply_task(batch: pl.Series) -> pl.Series:
        with poll_for_interrupt(_raise_if_interrupted):
            frame: pl.DataFrame = task(batch.struct.unnest())
        return frame.to_struct() if column_name is None else frame[column_name]

    dtype = (
        pl.Struct(task.output_schema) if column_name is None else task.output_schema[column_name]
    )
    # By name, since `pl.col` reads "^a$" and "*" as patterns.
    columns = pl.struct(pl.selectors.by_name(task.columns))
    return columns.map_batches(apply_task, dtype, is_elementwise=True).alias(column_name or "ad")


def convert_to_arrow(batch: pl.DataFrame) -> Any:
    validate_polars_threads()
    unsupported_types = (pl.Int128, pl.UInt128, pl.Object)
    if names := [name for name, dtype in batch.schema.items() if dtype in unsupported_types]:
        raise InputError(f"Arrow has no type for {format_names(names)}. Cast or drop each column.")
    return batch.to_arrow()


def _read_batches(frame: pl.LazyFrame, schema: ColumnTypes) -> Iterator[pl.DataFrame]:
    scan = ParquetScan.from_query(frame)
    if not any(map(has_variable_size, schema.values())):
        iterate = iterate_scan_batches if scan and scan.is_sliceable else iterate_batches
        return iterate(frame, choose_batch_row_count(schema))
    if scan and (row_count := scan.compute_slice_rows()):
        batches = scan.read_slices(frame, row_count)
    else:
        batches = iterate_batches(frame)
    return map(pl.concat, group_by_size(batches, pl.DataFrame.estimated_size))


class DataFrameAdapter(LocalTableAdapter):
    def __init__(self, data: pl.DataFrame) -> None:
        super().__init__(data, data.columns)

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        dtypes = dict(zip(self.column_names, self.data.dtypes, strict=True))
        return {name: dtypes[name] for name in columns}

    def _select_columns(self, columns: Sequence[str]) -> pl.DataFrame:
        return self.data if columns == self.column_names else self.data[list(columns)]

    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[Chunk]:
        yield self._select_columns(columns)

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        max_rows = choose_batch_row_count(self.data.schema)
        for batch in split_by_size(self.data, pl.DataFrame.estimated_size, max_rows):
            yield convert_to_arrow(batch), batch[list(columns)]

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        result = task(self._select_columns(task.columns))
        return self.data.hstack(result) if keep_input else result

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        validate_polars_threads()
        result = task(self._select_columns(task.columns))
        mask = result[mask_column]
        return self.data.filter(mask), self.data.hstack(result).filter(~mask)


class LazyFrameAdapter(LocalTableAdapter):
    is_in_memory = False

    def __init__(self, data: pl.LazyFrame) -> None:
        validate_polars_threads()
        with translate_decoding_errors(data):
            self._schema = data.collect_schema()
        self._last_pass: tuple[Sequence[str], Array] | None = None
        super().__init__(data, self._schema.names())

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        schema = {name: self._schema[name] for name in columns}
        for name, dtype in () if allow_read else schema.items():
            if isinstance(dtype, pl.Decimal) and dtype.precision > _MAX_DECIMAL_PRECISION:
                raise InputError(
                    f"The column {name!r} is a decimal256, which Polars cannot read. Drop it, "
                    "or read the file with PyArrow and cast the column to float64."
                )
        return schema

    def get_index_names(self) -> set[str]:
        scan = ParquetScan.from_query(self.data)
        return parse_index_names(scan and scan.read_pandas_metadata())

    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        schema, batch = self.get_dtypes(columns), None
        selected = self.data.select(pl.selectors.by_name(columns))
        counts = np.zeros(1 + len(schema), np.int64)
        self._last_pass = columns, counts
        with translate_decoding_errors(self.data, columns):
            for batch in _read_batches(selected, schema):
                counts += [len(batch), *(column.null_count() for column in batch)]
                yield batch
        if batch is None:
            yield pl.DataFrame(schema=schema)

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        for batch in self.iterate_chunks(self.column_names):
            yield convert_to_arrow(batch), batch[list(columns)]

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        result = build_expression(task).struct.unnest()
        return self.data.with_columns(result) if keep_input else self.data.select(result)

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        inside = self.data.filter(build_expression(task, column_name=mask_column))
        return inside, self._append_columns(task, keep_input=True).filter(~pl.col(mask_column))

    def _has_python_source(self) -> bool:
        return bool(_PYTHON_SOURCE.search(self.data.explain(optimized=False)))

    def is_exhausted(self) -> bool:
        # A plan does not distinguish a single-use stream from other Python sources, and a union or
        # join may still return rows, so this compares the row and null counts of a second pass.
        if self._last_pass is None or not self._has_python_source():
            return False
        columns, first_counts = self._last_pass
        try:
            collections.deque(self.iterate_chunks(columns), maxlen=0)
        except Exception:  # a plugin may raise any type when it is read again
            return True
        return not np.array_equal(first_counts, self._last_pass[1])
