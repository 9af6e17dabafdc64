"""The Arrow types that Polars cannot import, or that have no PyArrow filter kernel."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from adframe._arrays import Array
from adframe.errors import InputError

_INTERVAL_DTYPE = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_VIEW_STORAGE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def has_take_kernel(dtype: pa.DataType) -> bool:
    if isinstance(dtype, pa.BaseExtensionType):
        return has_take_kernel(dtype.storage_type)
    if pa.types.is_string_view(dtype) or pa.types.is_binary_view(dtype):
        return False
    if isinstance(dtype, pa.ListViewType | pa.LargeListViewType):  # only offsets are selected
        return True
    return not pa.types.is_run_end_encoded(dtype) and all(
        has_take_kernel(dtype.field(index).type) for index in range(dtype.num_fields)
    )


def contains_type(dtype: pa.DataType, predicate: Callable[[pa.DataType], bool]) -> bool:
    """Return whether `predicate` is true for `dtype` or a type nested in it."""
    children = [dtype.field(index).type for index in range(dtype.num_fields)]
    if pa.types.is_dictionary(dtype):
        children = [dtype.value_type]
    elif isinstance(dtype, pa.BaseExtensionType):
        children = [dtype.storage_type]
    return predicate(dtype) or any(contains_type(child, predicate) for child in children)


def is_polars_type(dtype: pa.DataType) -> bool:
    """Return whether Polars can import `dtype` without a conversion."""
    if pa.types.is_floating(dtype) or pa.types.is_integer(dtype):  # fast path for wide tables
        return True
    # A trial would panic for these.
    predicates = pa.types.is_decimal256, pa.types.is_interval, pa.types.is_run_end_encoded
    if any(contains_type(dtype, predicate) for predicate in predicates):
        return False
    try:
        pl.Series(pa.nulls(0, dtype))
    except pl.exceptions.PolarsError:
        return False
    return True


def create_type_error(name: str, dtype: pa.DataType) -> InputError:
    fix = "Cast it to float64" if contains_type(dtype, pa.types.is_decimal) else "Cast it"
    return InputError(
        f"The column {name!r} has the Arrow type {dtype}, which Polars cannot read. "
        f"{fix} with PyArrow, or drop it."
    )


def normalize_column(name: str, column: Any) -> Any:
    """Return the values of `column` in a type that Polars can import, or raise InputError."""
    if is_polars_type(column.type):
        return column
    result = decode_run_ends(column)
    if pa.types.is_timestamp(result.type):  # Polars has no time zone for an offset such as +05:30
        result = result.cast(pa.timestamp(result.type.unit, "UTC"))
    elif result.type == pa.month_day_nano_interval():
        result = _convert_intervals(name, result)
    elif isinstance(result.type, pa.ListViewType | pa.LargeListViewType):
        views = result.combine_chunks() if isinstance(result, pa.ChunkedArray) else result
        offsets = np.append(0, views.value_lengths().fill_null(0).to_numpy().cumsum())
        result = pa.LargeListArray.from_arrays(offsets, views.flatten(), mask=views.is_null())
    if not is_polars_type(result.type):
        raise create_type_error(name, column.type)
    return result


def _convert_intervals(name: str, column: Any) -> Any:
    """Convert month-day-nanosecond intervals, such as DuckDB's, to durations of 24-hour days."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    is_null = array.is_null().to_numpy(zero_copy_only=False)
    fields = np.frombuffer(array.buffers()[1] or b"", _INTERVAL_DTYPE, array.offset + len(array))
    months, days, nanoseconds = (
        np.where(is_null, 0, fields[field][array.offset :]) for field in _INTERVAL_DTYPE.names or ()
    )
    if months.any() or (np.abs(days * 86_400e9) + np.abs(nanoseconds * 1.0) > 9.2e18).any():
        raise InputError(
            f"The column {name!r} has the Arrow type {array.type}, with months or over 290 years, "
            "which no duration equals. Convert it to a number, as with DuckDB's epoch()."
        )
    ticks = days.astype(np.int64) * (86_400 * 10**9) + nanoseconds
    return pa.array(ticks, pa.duration("ns"), mask=is_null)


def convert_to_series(name: str, column: Any) -> pl.Series:
    return pl.Series(name, normalize_column(name, column))


def create_empty_table(schema: pa.Schema) -> pa.Table:
    """`Schema.empty_table` and `nulls` fail on nested run-end encoding, so it gets no chunk."""
    columns = [
        pa.chunked_array([], dtype)
        if contains_type(dtype, pa.types.is_run_end_encoded)
        else pa.nulls(0, dtype)
        for dtype in schema.types
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def decode_run_ends(column: Any) -> Any:
    """Expand run-end encoding at any depth, since neither Polars nor Parquet supports it."""
    if not contains_type(column.type, pa.types.is_run_end_encoded):
        return column
    if isinstance(column, pa.Array):
        return take_rows(column, np.arange(len(column)), decode=True)
    return pa.chunked_array(list(map(decode_run_ends, column.chunks or [pa.nulls(0, column.type)])))


def filter_rows(batch: Any, mask: Array) -> Any:
    """Return the rows of a table or record batch where `mask` is true, with the same schema."""
    if all(map(has_take_kernel, batch.schema.types)):
        return batch.filter(pa.array(mask))
    columns = [_filter_column(column, mask) for column in batch.columns]
    return type(batch).from_arrays(columns, schema=batch.schema)


def _filter_column(column: Any, mask: Array) -> Any:
    if has_take_kernel(column.type):
        return column.filter(pa.array(mask))
    if isinstance(column, pa.Array):
        return take_rows(column, np.flatnonzero(mask))
    if not column.chunks:
        return column
    masks = np.split(mask, np.cumsum([len(chunk) for chunk in column.chunks[:-1]], dtype=np.intp))
    return pa.chunked_array(
        list(map(_filter_column, column.chunks, masks, strict=True)), column.type
    )


def take_rows(array: Any, indices: Array, *, decode: bool = False) -> Any:
    """Return the values of `array` at `indices`. The type changes only with `decode`."""
    dtype, take_child = array.type, functools.partial(take_rows, decode=decode)
    if has_take_kernel(dtype) or pa.types.is_union(dtype):
        return array.take(indices)
    if isinstance(dtype, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(dtype, take_rows(array.storage, indices))
    if dtype in _VIEW_STORAGE:
        return array.cast(_VIEW_STORAGE[dtype]).take(indices).cast(dtype)
    if pa.types.is_run_end_encoded(dtype):
        run_indices = _find_run_indices(array, indices)
        if decode:
            return take_child(array.values, run_indices)
        run_ends = np.flatnonzero(np.diff(run_indices, append=-1)) + 1
        values = take_rows(array.values, run_indices[run_ends - 1])
        children = [pa.array(run_ends, dtype.run_end_type), values]
        return pa.Array.from_buffers(dtype, len(indices), [None], children=children)
    buffers = [array.is_valid().take(indices).buffers()[1]]
    if pa.types.is_struct(dtype):
        children = [take_child(array.field(index), indices) for index in range(dtype.num_fields)]
    elif pa.types.is_fixed_size_list(dtype):
        starts = (indices + array.offset) * dtype.list_size
        children = [
            take_child(array.values, (starts[:, None] + np.arange(dtype.list_size)).ravel())
        ]
    else:  # a list, large list or map
        offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int64)
        lengths = np.diff(offsets)[indices]
        new_offsets = np.append(0, lengths.cumsum())
        shifts = np.repeat(offsets[indices] - new_offsets[:-1], lengths)
        children = [take_child(array.values, np.arange(len(shifts)) + shifts)]
        buffers.append(pa.py_buffer(new_offsets.astype(offsets.dtype)))
    if decode:
        dtype = _replace_child_types(dtype, [child.type for child in children])
    return pa.Array.from_buffers(dtype, len(indices), buffers, children=children)


def _replace_child_types(dtype: pa.DataType, child_types: list[pa.DataType]) -> pa.DataType:
    fields = [dtype.field(index).with_type(child) for index, child in enumerate(child_types)]
    if pa.types.is_struct(dtype):
        return pa.struct(fields)
    if pa.types.is_map(dtype):
        return pa.map_(*child_types[0], keys_sorted=dtype.keys_sorted)
    if pa.types.is_large_list(dtype):
        return pa.large_list(fields[0])
    return pa.list_(fields[0], getattr(dtype, "list_size", -1))


def _find_run_indices(array: Any, indices: Array) -> Array:
    return np.searchsorted(array.run_ends.to_numpy(), indices + array.offset, "right")
