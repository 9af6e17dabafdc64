"""Conversion of the text in a batch column to dates or integers, which sort and truncate."""

import dataclasses
import re
from collections.abc import Sequence

import polars as pl

from adframe._formatting import quote_text
from adframe.errors import InputError

_SAMPLE_SIZE, _VALUE = 1000, pl.col("value")
_DATE_FORMATS = (
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "")),
    *(f"%d{mark}%m{mark}%{year}" for mark in "/-." for year in "Yy"),
    *(f"%m{mark}%d{mark}%{year}" for mark in "/-" for year in "Yy"),
    *("%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y"),
)
_TIME_FORMATS = (
    *("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"),
    *(" %H:%M%#z", " %H:%M:%S%.f%#z", " %H:%M:%S%.f UTC"),
)


@dataclasses.dataclass(frozen=True)
class BatchColumns:
    """With `every` or `date_format`, the columns must contain dates."""

    names: Sequence[str] = ()
    every: str | None = None
    date_format: str | None = None

    def infer_conversions(self, table: pl.LazyFrame) -> list[pl.Expr]:
        """Return an expression for each column whose values all have one other type."""
        schema, conversions = table.collect_schema(), []
        requires_dates = bool(self.every or self.date_format)
        for name in self.names:
            if name not in schema:
                continue
            if schema[name] == pl.String or (requires_dates and schema[name].is_integer()):
                column = pl.selectors.by_name(name).as_expr().cast(pl.String)
                values = table.select(value=column).drop_nulls()
                conversion = None if requires_dates else _infer_integers(column, values)
                if conversion is None:
                    conversion = self._infer_dates(name, column, values)
                conversions += [] if conversion is None else [conversion.alias(name)]
        return conversions

    def _infer_dates(self, name: str, column: pl.Expr, values: pl.LazyFrame) -> pl.Expr | None:
        sample = values.head(_SAMPLE_SIZE).collect()
        if sample.is_empty():
            return None
        families = [[date + time for time in _TIME_FORMATS] for date in _DATE_FORMATS]
        candidates: list[list[str]] = []
        mismatches = []
        for formats in [[self.date_format]] if self.date_format else families:
            if matches := [f for f in formats if _is_matched(sample, f)]:
                if (mismatch := _find_mismatch(values, _parse_dates(_VALUE, matches))) is None:
                    candidates.append(matches)
                else:
                    mismatches.append(mismatch)
        if len(candidates) == 1:
            return _parse_dates(column, candidates[0])
        if not (self.every or self.date_format):
            return None
        if candidates:
            options = " or ".join(repr(formats[0]) for formats in candidates)
            raise InputError(
                f"The dates in {quote_text(name)} are ambiguous. Pass --date-format {options}."
            )
        example = quote_text(mismatches[0] if mismatches else sample.item(0, 0))
        raise InputError(
            f"{quote_text(name)} must contain dates in one format, but has {example}. "
            "Correct the value, or pass its --date-format, such as '%d/%m/%Y %H:%M'."
        )


def _parse_dates(text: pl.Expr, formats: Sequence[str]) -> pl.Expr:
    """Parse each value with the first format that matches. An offset is converted to UTC."""
    if not any("T" in time_format for time_format in formats):
        text = text.str.replace(r"(\d)T(\d)", "$1 $2")
    times = pl.coalesce(
        text.str.to_datetime(time_format, time_unit="us", strict=False).dt.replace_time_zone(None)
        for time_format in formats
    )
    times = pl.when(times.dt.year().is_between(1000, 2999)).then(times)  # %Y accepts two digits.
    has_time = any(re.search("%-?[HIMRTcXs+]", time_format) for time_format in formats)
    return times if has_time else times.dt.date()


def _is_matched(sample: pl.DataFrame, time_format: str) -> bool:
    try:
        return bool(sample.select(_parse_dates(_VALUE, [time_format]).is_not_null().any()).item())
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"--date-format {time_format!r} is invalid: {cause}") from None


def _find_mismatch(values: pl.LazyFrame, conversion: pl.Expr) -> str | None:
    """Return the first value that `conversion` turns into null."""
    mismatches = values.filter(conversion.is_null()).head(1).collect(engine="streaming")
    return mismatches.item() if len(mismatches) else None


def _infer_integers(column: pl.Expr, values: pl.LazyFrame) -> pl.Expr | None:
    """Convert only if no text is lost: 01 is a label."""
    is_exact = _VALUE.cast(pl.Int64, strict=False).cast(pl.String) == _VALUE
    is_integer = _find_mismatch(values, pl.when(is_exact).then(_VALUE)) is None
    return column.cast(pl.Int64) if is_integer else None
