"""Assign rows to batches by the values of columns, or by the period of a time column."""

import dataclasses
import datetime
from collections.abc import Sequence

import polars as pl

from adframe._features import Chunk
from adframe._features.column import clear_name
from adframe._features.schema import convert_array_to_frame, make_positional_names
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._tables import TableAdapter
from adframe.errors import InputError

type Period = str | datetime.timedelta
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_UTC_OFFSET = r"(Z|[+-]\d\d:?\d\d)$"


@dataclasses.dataclass(frozen=True)
class BatchKey:
    parameter_name: str
    columns: list[str]
    every: Period | None

    def read_keys(self, chunk: Chunk) -> pl.DataFrame:
        """Return the key of each row, in types that do not depend on the table library."""
        if not isinstance(chunk, pl.DataFrame):
            chunk = convert_array_to_frame(chunk, make_positional_names(chunk.shape[1]))
        keys = (clear_name(chunk.get_column(name)) for name in self.columns)
        return pl.DataFrame(dict(zip(self.columns, map(self._normalize_key, keys), strict=True)))

    def _normalize_key(self, key: pl.Series) -> pl.Series:
        if key.dtype.is_nested() or isinstance(key.dtype, pl.Object | pl.BaseExtension):
            raise InputError(
                t"{Parameter(self.parameter_name)} must name columns of numbers, text or dates, "
                t"got {key.dtype}. Cast it first."
            )
        if isinstance(key.dtype, pl.Categorical | pl.Enum):
            key = key.cast(pl.String)
        if self.every is not None:
            key = self._truncate_times(key, self.every)
        if isinstance(key.dtype, pl.Datetime):
            return key.dt.cast_time_unit("us")
        return key.fill_nan(None) if key.dtype.is_float() else key

    def _truncate_times(self, key: pl.Series, every: Period) -> pl.Series:
        if key.null_count() == len(key) and not key.dtype.is_temporal():
            return key.cast(pl.Null) if len(key) else key.cast(pl.Datetime)
        requirement = (
            t"{Parameter('every', every)} requires a period such as '1h', '1d' or '1mo', and a "
            t"Date, Datetime or ISO 8601 text column in {Parameter(self.parameter_name)}"
        )
        try:
            if key.dtype == pl.String and key.str.contains(_ISO_DATE).all():
                has_offset = key.str.slice(10).str.contains(_UTC_OFFSET).any()
                key = key.str.to_datetime(time_zone="UTC" if has_offset else None)
            if isinstance(key.dtype, pl.Date | pl.Datetime):
                return key.dt.truncate(every)
        except pl.exceptions.PolarsError as error:
            raise InputError(t"{requirement}: {str(error).partition('\n')[0]}") from None
        raise InputError(
            t"{requirement}. {self.columns[0]!r} is {key.dtype}, such as {key.drop_nulls()[0]!r}."
        )


def resolve_batch_key(
    table: TableAdapter, parameter_name: str, columns: object, every: Period | None
) -> BatchKey:
    """Validate the arguments that name the batches of `table`."""
    parameter = Parameter(parameter_name)
    if columns is None and every is not None:
        raise InputError(t"{Parameter('every')} requires {parameter}, the time column to truncate.")
    if isinstance(columns, int) and table.is_positional:
        columns = f"x{columns}"
    names = [columns] if isinstance(columns, str) else columns
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise InputError(t"{parameter} must be one or more column names, got {type(columns)}.")
    if absent := [name for name in names if name not in table.column_names]:
        raise InputError(
            t"{parameter} names {format_names(absent)}, which the table lacks. Its columns are "
            t"{format_names(table.column_names, 20)}."
        )
    if every is not None and (len(names) > 1 or not isinstance(every, str | datetime.timedelta)):
        raise InputError(
            t"{Parameter('every')} must be a period such as '1d', for one column in {parameter}."
        )
    return BatchKey(parameter_name, list(dict.fromkeys(names)), every)
