"""Parsing of text cells as numbers and category levels. Type inference reads every cell."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from adframe._formatting import quote_text
from adframe.cli._readers.options import (
    ColumnRequirements,
    ReadOptions,
    emit_file_warning,
    normalize_name,
    quote_names,
)
from adframe.errors import InputError

DASHES = frozenset({"-", "--", "\u2013", "\u2014"})
SPREADSHEET_ERRORS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
}
# "None", "-" and "?" are ordinary labels, but they cannot be numbers.
MISSING_LABELS = frozenset(
    {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
    | {*SPREADSHEET_ERRORS.values()}
)
MISSING_NUMBERS = (
    MISSING_LABELS
    | DASHES
    | {"na", "n.a.", "N.A.", "#NA", "NAN", "Null", "None", "none", "missing", "?", "."}
)

_DIGIT_SEPARATOR = "[ '\u2019]"


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"line {self.line} has {quote_text(self.text)} in column {quote_text(self.column)}"


def _parse_number(text: pl.Expr, decimal: str) -> pl.Expr:
    """Parse formatted numbers with the mark `decimal`. Other text becomes null."""
    thousands_mark = "," if decimal == "." else "."
    text = text.str.normalize("NFKC").str.replace_all("\u2212", "-").str.to_lowercase()
    grouped_pattern = (
        rf"^[-+]?[1-9]\d{{0,2}}(([{thousands_mark}]|{_DIGIT_SEPARATOR})\d{{3}})+([{decimal}]\d*)?$"
    )
    return (
        pl.when(text.str.contains(grouped_pattern))
        .then(text.str.replace_all(f"[{thousands_mark}]|{_DIGIT_SEPARATOR}", ""))
        .when(~text.str.contains(thousands_mark, literal=True))
        .then(text.replace({"true": "1", "false": "0"}))
        .str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False)
    )


def _parse_simple_number[TextT: (pl.Expr, pl.Series)](text: TextT, decimal: str) -> TextT:
    """Fast path of `_parse_number` for digits, a sign, an exponent and `decimal` only."""
    if decimal == ",":
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)


class NumericTypeInference:
    """Infers the decimal mark and the dtypes of one file's numeric columns, block by block."""

    def __init__(
        self, columns: Sequence[str], options: ReadOptions, separator: str | None, hint: str
    ) -> None:
        self._columns = list(columns)
        self._separator = separator
        self._hint = hint
        self._text_as_missing = options.text_as_missing
        self._missing = sorted(MISSING_NUMBERS | set(options.missing or ()))
        self._declared_missing = list(options.missing or ())
        self._marks = [options.decimal] if options.decimal else [".", ","]
        self._parse_failures: dict[str, Cell] = {}
        self._ambiguous_cell: Cell | None = None
        self._has_values = np.zeros(len(columns), bool)
        self._is_integer, self._is_boolean = np.ones((2, len(columns)), bool)
        self._is_simple = {mark: np.ones(len(columns), bool) for mark in self._marks}

    def update_statistics(self, block: pl.DataFrame, lines: NDArray[np.int64]) -> None:
        if not self._columns or block.is_empty():
            return
        # Concatenate the columns, to avoid a per-column overhead for wide blocks.
        text = pl.concat(map(block.get_column, self._columns), rechunk=True).alias("text")
        shape = len(self._columns), len(block)

        def reshape_mask(mask: pl.Series) -> NDArray[np.bool_]:
            return mask.fill_null(False).to_numpy().reshape(shape)

        def find_first_cell(mask: NDArray[np.bool_]) -> Cell:
            row = int(mask.any(axis=0).argmax())
            column = self._columns[mask[:, row].argmax()]
            return Cell(int(lines[row]), column, block[row, column])

        is_present = ~reshape_mask(text.is_in(self._missing))
        if self._text_as_missing:
            is_present &= reshape_mask(
                text.to_frame().select(_is_number(pl.col("text"))).to_series()
            )
        is_integer = reshape_mask(text.cast(pl.Int64, strict=False).is_not_null())
        self._has_values |= is_present.any(axis=1)
        self._is_integer &= (is_integer | ~is_present).all(axis=1)
        if self._is_boolean.any():
            is_boolean = reshape_mask(text.str.to_lowercase().is_in(["true", "false"]))
            self._is_boolean &= (is_boolean | ~is_present).all(axis=1)

        failure_masks = {}
        for mark in self._get_candidate_marks():
            is_complex = is_present & ~reshape_mask(_parse_simple_number(text, mark).is_not_null())
            self._is_simple[mark] &= ~is_complex.any(axis=1)
            parsed = (
                text.filter(is_complex.ravel())
                .to_frame()
                .select(_parse_number(pl.col("text"), mark))
            )
            parse_failure = np.zeros(shape, bool)
            parse_failure[is_complex] = parsed.to_series().is_null().to_numpy()
            failure_masks[mark] = parse_failure
            if parse_failure.any():
                self._parse_failures[mark] = find_first_cell(parse_failure)
        if not self._get_candidate_marks():
            is_invalid = np.logical_and.reduce(list(failure_masks.values()))
            raise self._make_error(
                find_first_cell(is_invalid) if is_invalid.any() else None, is_invalid
            )
        if len(self._get_candidate_marks()) == 2 and self._ambiguous_cell is None:
            has_mark = is_present & reshape_mask(text.str.contains("[.,]"))
            self._ambiguous_cell = find_first_cell(has_mark) if has_mark.any() else None

    def make_conversions(self) -> list[pl.Expr]:
        decimal = self._resolve_decimal_mark()
        return [self._make_conversion(index, decimal) for index in range(len(self._columns))]

    def _get_candidate_marks(self) -> list[str]:
        return [mark for mark in self._marks if mark not in self._parse_failures]

    def _resolve_decimal_mark(self) -> str:
        marks, cell = self._get_candidate_marks(), self._ambiguous_cell
        if len(marks) == 1 or cell is None:
            return marks[0]
        # Every mark in the file is followed by exactly three digits.
        default_mark = "," if self._separator == ";" else "."
        if default_mark in cell.text:
            return default_mark
        raise InputError(
            f"{cell}, where the mark could be a decimal mark or separate thousands. "
            "Pass --decimal . or --decimal , to specify the decimal mark."
        )

    def _make_conversion(self, index: int, decimal: str) -> pl.Expr:
        name = self._columns[index]
        text = cs.by_name(name).as_expr()
        if self._declared_missing:
            text = text.replace(self._declared_missing, None)
        if not self._has_values[index] or self._is_integer[index]:
            return text.cast(pl.Int64, strict=False)
        if self._is_boolean[index]:
            return text.str.to_lowercase().replace_strict(
                {"true": True, "false": False}, default=None
            )
        if self._is_simple[decimal][index]:
            return _parse_simple_number(text, decimal)
        return _parse_number(text, decimal).alias(name)

    def _make_error(self, cell: Cell | None, is_invalid: NDArray[np.bool_]) -> InputError:
        has_other_mark = cell is not None and pl.select(_is_number(pl.lit(cell.text))).item()
        if cell is None or (has_other_mark and len(self._marks) == 2):
            return InputError(
                f"decimal points and decimal commas are mixed: {self._parse_failures[',']}, and "
                f"{self._parse_failures['.']}. Use one decimal mark."
            )
        if has_other_mark:
            fix = "Change --decimal." if self._separator else "Store it as a number, not as text."
            return InputError(f"{cell}, but the decimal mark is {self._marks[0]!r}. {fix}")
        invalid_columns = [self._columns[index] for index in np.flatnonzero(is_invalid.any(axis=1))]
        other_columns = [name for name in invalid_columns if name != cell.column]
        suffix = f" (there is also text in {quote_names(other_columns)})" if other_columns else ""
        return InputError(
            f"{cell}, which is not a number{suffix}. {self._hint}"
            "Correct the cell, pass --na if it marks a missing value, or pass "
            "--text-as-missing to read all text in numeric columns as missing."
        )


def validate_no_error_cells(
    block: pl.DataFrame,
    lines: NDArray[np.int64],
    options: ReadOptions,
    requirements: ColumnRequirements,
    *,
    is_workbook: bool = False,
) -> None:
    """Reject spreadsheet errors in nullable features. In the others, they invalidate the row."""
    categories = [name for name in requirements.categories if name in block]
    features = [*requirements.select_numeric_names(block.columns), *categories]
    names = list(filter(requirements.is_nullable, features))
    if options.text_as_missing or not names:
        return
    # In text, #N/A is a common marker for a missing value.
    markers = {*(options.missing or ()), *(() if is_workbook else ["#N/A"])}
    errors = {*SPREADSHEET_ERRORS.values()} - markers
    for index in pl.concat(map(block.get_column, names)).is_in(list(errors)).arg_true():
        column_index, row = divmod(index, len(block))
        cell = Cell(int(lines[row]), names[column_index], block[row, names[column_index]])
        if cell.text not in requirements.categories.get(cell.column, ()):
            raise InputError(
                f"{cell}, which is a spreadsheet error. Correct the cell, or pass --na "
                f"{quote_text(cell.text)} or --text-as-missing to read it as a missing value."
            )


def make_sentinel_replacements(
    schema: pl.Schema, options: ReadOptions, requirements: ColumnRequirements
) -> list[pl.Expr]:
    """Replace the numbers in `options.missing` with null by value: -9999 matches -9999.0."""
    markers = pl.Series(list(options.missing or ()), dtype=pl.String)
    sentinels = _parse_simple_number(markers, options.decimal or ".").drop_nulls()
    if sentinels.is_empty():
        return []
    replacements = []
    for name in requirements.select_numeric_names(schema.names()):
        if (dtype := schema[name]).is_numeric():
            # A Float32 column contains the rounded sentinel.
            values = sentinels.cast(dtype) if dtype.is_float() else sentinels
            column = cs.by_name(name).as_expr()
            is_sentinel = column.cast(values.dtype).is_in(values.implode())
            replacements.append(pl.when(is_sentinel).then(None).otherwise(column).alias(name))
    return replacements


def _is_number(text: pl.Expr) -> pl.Expr:
    return pl.coalesce(_parse_number(text, mark) for mark in ".,").is_not_null()


def convert_labels(column: str, levels: Sequence[str], options: ReadOptions) -> pl.Expr:
    """Normalize the cells of `column` to `levels`. A value in `levels` is never missing."""
    markers = MISSING_LABELS if options.missing is None else options.missing
    replacements: dict[str, str | None] = dict.fromkeys(markers)
    for level in levels:  # 3.0 is the level 3, and TRUE the level true.
        if re.fullmatch(r"-?\d+(\.0)?", level):
            digits = level.removesuffix(".0")
            replacements |= dict.fromkeys([digits, f"{digits}.0", f"{digits},0"], level)
        elif level.lower() in ("true", "false"):
            replacements |= dict.fromkeys([level.lower(), level.upper(), level.title()], level)
    replacements |= {unicodedata.normalize("NFC", level.strip()): level for level in levels}
    replacements |= {level: level for level in levels}
    return cs.by_name(column).as_expr().str.normalize("NFC").replace(replacements)


def warn_similar_levels(
    table: pl.LazyFrame, name: str, categories: Mapping[str, Sequence[str]]
) -> None:
    """Warn about a new level that resembles another. They are not merged: CO is not Co."""
    if not categories:
        return
    distinct = cs.by_name(categories).drop_nulls().unique(maintain_order=True).implode()
    distinct_levels = table.select(distinct).collect(engine="streaming").row(0, named=True)
    for column, levels in categories.items():
        known_levels, replacements = (
            set(levels),
            {_normalize_level(level): level for level in levels},
        )
        for level in distinct_levels[column]:
            if (
                level not in known_levels
                and (similar_level := replacements.setdefault(_normalize_level(level), level))
                != level
            ):
                emit_file_warning(
                    name,
                    f"{quote_text(level)} and {quote_text(similar_level)} in column "
                    f"{quote_text(column)} are distinct levels. Use identical text for one level.",
                )
                break


def _normalize_level(level: str) -> str:
    return normalize_name(unicodedata.normalize("NFKC", level)).rstrip(".")
