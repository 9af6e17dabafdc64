"""Encode one row, given as a mapping. Common Python types need no Polars call."""

import datetime
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.block import BitBlock, Block
from adframe._features.column import Column, format_levels
from adframe._features.schema import FeatureSchema
from adframe._formatting import format_printable
from adframe._messages import Parameter
from adframe.errors import InputError

_MAX_EXACT_INTEGER = 1e15  # Polars formats larger floats with an exponent


def _is_null(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType")


def _convert_to_series(column: Column, value: Any) -> pl.Series:
    """Return `value` as a row of `column`. Raise InputError if it has an incompatible type."""
    try:
        is_numpy = isinstance(value, np.generic | np.ndarray)
        series = pl.Series(np.asarray(value)[None] if is_numpy else [value])
    except TypeError, ValueError, OverflowError, pl.exceptions.PolarsError:
        series = pl.Series([value], dtype=pl.Object)
    if expected := column.describe_mismatch(series.dtype):
        raise InputError(
            f"{column.name!r} must be {expected}, got {format_printable(repr(value), 40)}."
        )
    return series


class _ColumnEncoder:
    """Converts one value to the numbers that `Column.to_numpy` gives for it."""

    def __init__(self, column: Column) -> None:
        self.column = column

    def encode_number(self, value: Any) -> float:
        if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64):
            return value
        if _is_null(value):
            return math.nan
        if isinstance(value, np.bool_ | np.floating) or (
            isinstance(value, np.integer) and not isinstance(value, np.timedelta64)
        ):
            return float(value)
        if self.column.is_temporal and type(value) is datetime.timedelta:
            return value.days * 86_400 + value.seconds + value.microseconds / 10**6
        return float(self.column.to_numpy(_convert_to_series(self.column, value))[0])

    def encode_level(self, value: Any) -> float:
        if isinstance(value, str):
            text = value
        elif _is_null(value):
            return self.column.null_code
        elif isinstance(value, bool):
            text = str(value).lower()
        elif type(value) is int or (
            isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER
        ):
            text = str(int(value))
        elif (text := format_levels(_convert_to_series(self.column, value)).item()) is None:
            return self.column.null_code
        return self.column.level_codes.get(text, -1)

    def encode_vector(self, value: Any) -> Array | float:
        if _is_null(value):
            return math.nan
        is_list = isinstance(value, list | tuple) and all(
            issubclass(cls, numbers.Real | None) for cls in set(map(type, value))
        )
        if is_list or (
            type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "biuf"
        ):
            return np.array(value, float) if len(value) == self.column.width else math.inf
        return self.column.to_numpy(_convert_to_series(self.column, value)).ravel()

    def encode_bits(self, value: Any) -> BitBlock:
        bit_count = self.column.width
        if isinstance(value, bytes) and 8 * len(value) == bit_count:
            packed = np.frombuffer(value, np.uint8)[None]
            return BitBlock.from_packed(packed, np.ones(1, bool), bit_count)
        series = _convert_to_series(self.column, None if _is_null(value) else value)
        return BitBlock.from_packed(*self.column.to_bytes(series), bit_count)


class RecordEncoder:
    """Encodes a mapping as `FeatureSchema.encode_chunk` encodes a table of that one row."""

    def __init__(self, schema: FeatureSchema) -> None:
        self._schema = schema
        self._fields: list[tuple[str, int | slice, Callable[[Any], Any]]] = []
        for column in schema.columns:
            encoder, indices = _ColumnEncoder(column), schema.feature_slices[column.name]
            encode_value = {
                "number": encoder.encode_number,
                "category": encoder.encode_level,
                "vector": encoder.encode_vector,
                "packed": encoder.encode_bits,
            }[column.kind]
            target = indices if column.kind == "vector" else indices.start
            self._fields.append((column.name, target, encode_value))

    def encode_record(self, record: Mapping[str, Any]) -> Block:
        """Return a block of one row, which may be invalid. Other keys of `record` are ignored."""
        if not isinstance(record, dict | Mapping):
            raise InputError(
                t"{Parameter('record')} must map column names to values, got a "
                t"{type(record).__name__}. For several rows, use a method that takes a table."
            )
        if not all(map(record.__contains__, self._schema.column_names)):
            record = {str(name): value for name, value in record.items()}
            self._schema.validate_dtypes(dict.fromkeys(record, pl.Null()))
            source_names = self._schema.resolve_source_names(list(record))
            record = dict(
                zip(self._schema.column_names, map(record.get, source_names), strict=True)
            )
        if self._schema.columns[0].kind == "packed":
            name, _, encode_bits = self._fields[0]
            block: Block = encode_bits(record[name])
            return block
        if self._schema.is_all_numeric:
            values = list(map(record.__getitem__, self._schema.column_names))
            if set(map(type, values)) == {float}:
                return self._schema.encode_parts([np.array([values])])
        row = np.empty(len(self._schema.feature_names))
        for name, target, encode_value in self._fields:
            row[target] = encode_value(record[name])
        return self._schema.encode_parts([row[None]])
