"""One input column: its kind, the types it accepts, and its conversion to numbers."""

import dataclasses
import datetime
import functools
import itertools
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._parallel.fork_detection import validate_polars_threads

ColumnKind = Literal["number", "vector", "packed", "category"]
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_MAX_LOOKUP_ROWS = 256  # up to here, a dict lookup per row is faster than a cast
_NUMPY_TYPES = frozenset(
    [pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8]
)


def is_numeric_dtype(dtype: pl.DataType) -> bool:
    """Include Null: the rows of an all-null column are invalid, but its dtype is not."""
    return dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null)


def is_temporal_dtype(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is converted to seconds."""
    return isinstance(dtype, pl.Duration | pl.Time)


def _convert_to_seconds(series: pl.Series) -> Array:
    """Convert whole seconds and the fraction separately, so that the unit has no effect."""
    ticks = clear_name(series).to_physical()
    ticks_per_second = _TICKS_PER_SECOND[getattr(series.dtype, "time_unit", "ns")]
    seconds, remainders = np.divmod(ticks.fill_null(0).to_numpy(), ticks_per_second)
    return np.where(ticks.is_null().to_numpy(), np.nan, seconds + remainders / ticks_per_second)


def infer_column_kind(dtype: pl.DataType) -> ColumnKind | None:
    """Return the default feature kind of `dtype`, or None if it is unsupported."""
    if is_numeric_dtype(dtype) or is_temporal_dtype(dtype):
        return "number"
    if isinstance(dtype, pl.Array | pl.List):
        return "vector" if is_numeric_dtype(dtype.inner) else None  # type: ignore[arg-type]
    if isinstance(dtype, pl.Enum | pl.Categorical):
        return "category"
    return "packed" if isinstance(dtype, pl.Binary) else None


def clear_name(series: pl.Series) -> pl.Series:
    """Remove the name, because most Series methods parse "^a$" as a regular expression."""
    validate_polars_threads()  # those methods run a query
    return series.alias("")


def format_levels(series: pl.Series) -> pl.Series:
    """Format levels so that they match by value: 3, 3.0 and "3" are one level. NaN is null.

    Datetimes are independent of unit and time zone. A date equals its midnight, as in pandas.
    """
    series, dtype = clear_name(series), series.dtype
    if isinstance(dtype, pl.String):
        return series
    if isinstance(dtype, pl.Datetime):
        series = series.dt.convert_time_zone("UTC") if dtype.time_zone else series
        return series.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
    if isinstance(dtype, pl.Time):
        return series.dt.to_string("%T%.f")  # a cast drops fractional seconds
    if isinstance(dtype, pl.Duration):
        return series.dt.to_string("iso")
    if isinstance(dtype, pl.Decimal) and dtype.scale:
        return series.cast(pl.String).str.strip_chars_end("0").str.strip_suffix(".")
    if not dtype.is_float():
        return series.cast(pl.String)
    return (series + 0.0).fill_nan(None).cast(pl.String).str.strip_suffix(".0").replace("-0", "0")


def format_mixed_levels(cells: Sequence[Any]) -> pl.Series | None:
    """Apply `format_levels` if `cells` mixes strings with other scalars, else return None."""
    types = set(map(type, cells)) - {type(None)}
    scalar_types = str | numbers.Number | np.bool_ | datetime.date
    if len(types) < 2 or not any(issubclass(cls, str) for cls in types):
        return None
    if not all(issubclass(cls, scalar_types) for cls in types) or complex in types:
        return None
    levels = pl.Series(dtype=pl.String).clear(len(cells))
    for cls in types:
        indices = [index for index, cell in enumerate(cells) if type(cell) is cls]
        values = [str(cells[index]) if cls is int else cells[index] for index in indices]
        levels.scatter(indices, format_levels(pl.Series(values)))
    return levels


@dataclasses.dataclass(frozen=True)
class Column:
    """An input column of a fitted domain.

    Attributes:
        kind: ``number``; ``vector`` (an Array or List); ``packed`` (bits in a Binary column);
            or ``category``.
        width: The number of features in the column.
        levels: A category's levels, as text.
        nullable_offsets: The indices, within the column, of the features that accept nulls.
        allows_unseen: Whether an unseen level is only a mismatch in the distance.
        is_temporal: Whether the column was a Duration or Time, which is converted to seconds.
    """

    name: str
    kind: ColumnKind
    width: int = 1
    levels: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    nullable_offsets: tuple[int, ...] = dataclasses.field(default=(), repr=False)
    allows_unseen: bool = dataclasses.field(default=False, repr=False)
    is_temporal: bool = dataclasses.field(default=False, repr=False)

    @property
    def code_count(self) -> int:
        """The number of level codes. The last one of a nullable category is that of null."""
        return len(self.levels) + len(self.nullable_offsets)

    @property
    def null_code(self) -> float:
        """The encoding of a null level, which is NaN unless the category is nullable."""
        return len(self.levels) if self.nullable_offsets else np.nan

    @property
    def feature_names(self) -> list[str]:
        if self.kind in ("number", "category"):
            return [self.name]
        return [f"{self.name}[{index}]" for index in range(self.width)]

    def describe_mismatch(self, dtype: pl.DataType) -> str | None:
        """Describe the expected dtype, or return None if `dtype` is compatible."""
        if type(dtype) is pl.Null or (self.kind == "number" and type(dtype) in _NUMPY_TYPES):
            return None
        if self.kind == "category":
            is_opaque = isinstance(dtype, pl.Object | pl.Binary | pl.BaseExtension)
            return "a category" if is_opaque or dtype.is_nested() else None
        if is_temporal_dtype(dtype) and self.kind == "number":
            return None if self.is_temporal else "numeric"
        size = getattr(dtype, "size", self.width)
        if infer_column_kind(dtype) == self.kind and size == self.width:
            return None
        if self.kind == "packed":
            return f"Binary, {self.width // 8} bytes a row"
        return "numeric" if self.kind == "number" else f"an Array or List of {self.width} numbers"

    def to_numpy(self, series: pl.Series) -> Array:
        """Convert without a copy if possible. Nulls become NaN; lists of another length, inf."""
        dtype = series.dtype
        if self.kind == "category":
            return self._encode_levels(series)
        if is_temporal_dtype(dtype):
            return _convert_to_seconds(series)
        if self.kind == "number":
            is_numpy_type = type(dtype) in _NUMPY_TYPES
            return (series if is_numpy_type else series.cast(pl.Float64)).to_numpy()
        series, inner = clear_name(series), getattr(dtype, "inner", None)
        if isinstance(dtype, pl.List):
            has_other_length = (series.list.len() != self.width).fill_null(False)
            if has_other_length.any():
                values = self.to_numpy(series.set(has_other_length, None))
                return np.where(has_other_length.to_numpy()[:, None], np.inf, values)
        inner_dtype = inner if type(inner) in _NUMPY_TYPES else pl.Float64
        return series.cast(pl.Array(inner_dtype, self.width)).to_numpy()  # type: ignore[arg-type]

    def to_bytes(self, series: pl.Series) -> tuple[Array, Array]:
        """Return packed bits, and a mask of the rows that have the fitted length."""
        size = self.width // 8
        rows = clear_name(series).cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, size))
        valid = rows.is_not_null().to_numpy()
        packed = np.zeros((len(rows), size), np.uint8)
        packed[valid] = rows.drop_nulls().to_numpy()
        return packed, valid

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def level_codes(self) -> dict[str | None, float]:
        """The code of each level, and of null."""
        return {**dict(zip(self.levels, itertools.count())), None: self.null_code}

    @functools.cached_property
    def level_names(self) -> pl.Series:
        """The text of each code, followed by null."""
        return pl.Series([*self.levels, None], dtype=pl.String)

    @functools.cached_property
    def _enum_dtype(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def _encode_levels(self, series: pl.Series) -> Array:
        text = format_levels(series)
        # A cast to an Enum takes time in proportion to its levels, however few rows there are.
        if len(text) < max(len(self.levels), _MAX_LOOKUP_ROWS):
            values = map(self.level_codes.get, text.to_list(), itertools.repeat(-1))
            return np.fromiter(values, np.float64, len(text))
        codes = text.cast(self._enum_dtype, strict=False).to_physical().cast(pl.Float64)
        if not codes.has_nulls():
            return codes.to_numpy()
        present_codes = np.nan_to_num(codes.to_numpy(), nan=-1)
        return np.where(text.is_null().to_numpy(), self.null_code, present_codes)
