"""Read labeled rows from any table into memory, in one pass."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy.sparse import issparse

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._features.schema import convert_array_to_frame
from adframe._fitting.column_roles import hash_groups
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._reliability.data.target import read_labels
from adframe._tables import ChunkTask, TableAdapter, open_table
from adframe.errors import InputError

_MAX_SPARSE_CELLS = 2**28  # 2 GiB as float64


class LabeledRows(NamedTuple):
    chunk: Chunk
    labels: pl.Series
    groups: Array | None
    table: TableAdapter  # the source, or the computed columns of a Dask frame
    has_folds: bool = False  # whether `groups` are the test sets of cross-validation splits


def restore_levels(text: pl.Series, kind: str) -> pl.Series:
    if kind == "text":
        return text
    if kind == "boolean":
        return text == "true"
    integers = text.cast(pl.Int64, strict=False)
    return (
        integers
        if integers.null_count() == text.null_count()
        else text.cast(pl.Float64, strict=False)
    )


def get_original_column(
    table: TableAdapter, name: str | None, column: pl.Series
) -> pd.Series | None:
    """Return a pandas column with the type and levels that `table` has, if `column` lost them."""
    if name is None:
        return None
    if isinstance(table.data, pd.DataFrame):
        return table.data.iloc[:, table.column_names.index(name)]
    if not type(table.data).__module__.startswith("pyarrow"):
        return None
    schema = getattr(table.data, "projected_schema", None) or table.data.schema
    if not pa.types.is_dictionary(arrow_type := schema.field(name).type):
        return None
    if isinstance(table.data, pa.Table | pa.RecordBatch):
        return table.data[name].to_pandas()
    values = column.drop_nulls().cast(pl.String).to_arrow().cast(arrow_type.value_type)
    encoded = values.dictionary_encode().to_pandas()
    return encoded.cat.set_categories(values.unique().to_pandas(), ordered=arrow_type.ordered)


def _restore_labels(table: TableAdapter, column: pl.Series) -> pl.Series:
    """Convert categorical labels, which are read as text, back to numbers or booleans."""
    original = get_original_column(table, column.name, column)
    kind = "O" if original is None else original.astype("category").cat.categories.dtype.kind
    level_type = "boolean" if kind == "b" else "number" if kind in "iuf" else "text"
    return restore_levels(column.cast(pl.String), level_type)


def validate_label_column(table: TableAdapter, labels: Any) -> None:
    if isinstance(labels, str) and labels not in table.column_names:
        raise InputError(
            t"{Parameter('labels', labels)} is not a column of the table. Pass one of "
            t"{format_names(table.column_names)}, or one label per row."
        )


def _validate_index_order(data: Any, values: Any, name: str) -> None:
    """Reject `values` whose index is a permutation of `data.index`: rows align by position."""
    if isinstance(data, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame):
        is_different = len(data) == len(values) and not data.index.equals(values.index)
        if is_different and set(data.index) == set(values.index):
            raise InputError(
                t"{Parameter(name)} have the table's index in another order. Pass "
                t"{name}.loc[X.index] to align by index, or {name}.to_numpy() to align by position."
            )


def _validate_dense_size(data: Any) -> None:
    """Reject a sparse matrix whose dense copy, which the members get, could exhaust memory."""
    if issparse(data) and (cell_count := math.prod(data.shape)) > _MAX_SPARSE_CELLS:
        raise InputError(
            f"ReliabilityModel converts labeled rows to a dense array, and this sparse matrix has "
            f"{cell_count:,} cells ({cell_count / 2**27:,.1f} GiB as float64). The limit is "
            f"{_MAX_SPARSE_CELLS:,}. Pass fewer rows or columns, or X.toarray() if memory allows."
        )


def read_rows(
    table: TableAdapter,
    columns: Sequence[str],
    labels: Any,
    group_columns: Sequence[str] = (),
    group_array: Any = None,
) -> LabeledRows:
    validate_label_column(table, labels)
    _validate_dense_size(table.data)
    _validate_index_order(table.data, labels, "labels")
    _validate_index_order(table.data, group_array, "groups")
    extra_columns = [*group_columns, *([labels] if isinstance(labels, str) else [])]
    required_columns = (
        table.column_names
        if table.is_positional
        else list(dict.fromkeys([*columns, *extra_columns]))
    )
    if table.is_distributed and not table.is_positional:  # only the rows hold unknown categories
        table.validate_unique_names(required_columns)
        column_labels = dict(zip(table.column_names, table.data.columns, strict=True))
        table = open_table(table.data[[column_labels[name] for name in required_columns]].compute())
    chunks = table.reduce_chunks(
        ChunkTask(_EmptyState(), _wrap_chunk, required_columns), list.__add__
    )
    chunk: Any
    if isinstance(chunks[0], np.ndarray):
        chunk = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        frame = (
            convert_array_to_frame(chunk, table.column_names) if extra_columns else pl.DataFrame()
        )
    else:
        frame = pl.concat(chunks, how="vertical_relaxed")
        chunk = frame[list(columns)]
    if not len(chunk):
        raise InputError("The table has no rows.")
    if isinstance(labels, str):
        column = frame[labels]
        labels = _restore_labels(table, column) if column.dtype == pl.Categorical else column
    groups = None
    if group_columns:
        groups = hash_groups(frame[list(group_columns)])
    elif group_array is not None:
        groups = hash_groups(read_labels(group_array, len(chunk), "groups").to_frame())
    return LabeledRows(chunk, read_labels(labels, len(chunk)), groups, table)


def factorize_groups(groups: Array | None, row_count: int) -> Array:
    """Number `groups` by first occurrence, so that results do not depend on their labels."""
    return np.arange(row_count) if groups is None else pd.factorize(groups)[0]


class _EmptyState:
    token = "no-model"


def _wrap_chunk(_: _EmptyState, chunk: Chunk) -> list[Chunk]:
    return [chunk]
