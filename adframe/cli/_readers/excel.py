"""Conversion of a worksheet to blocks of text cells, which are parsed as for a CSV file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from adframe.cli._readers.header import HEAD_ROW_COUNT, Row, TextBlock
from adframe.cli._readers.options import (
    ColumnRequirements,
    ReadOptions,
    normalize_name,
    quote_names,
)
from adframe.cli._readers.value_parsing import SPREADSHEET_ERRORS
from adframe.errors import InputError, import_extra


class Worksheet:
    """`head` contains the first rows, and `iterate_blocks` yields the remaining rows."""

    separator = None

    def __init__(self, data: bytes, options: ReadOptions, requirements: ColumnRequirements) -> None:
        fastexcel = import_extra("fastexcel", "excel")
        try:
            workbook = fastexcel.read_excel(data)
            name = _select_sheet(workbook, options.sheet, requirements)
            text_sheet, number_sheet = (
                workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
                for dtype in ("string", "float")
            )
            text, numbers = _read_text_with_errors(text_sheet), number_sheet.to_polars()
        except fastexcel.FastExcelError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"not a readable workbook ({cause}). If it is a zip archive, extract it."
            ) from None
        cells = pl.DataFrame(
            _restore_precision(*pair).alias(str(i))
            for i, pair in enumerate(zip(text, numbers, strict=True))
        )
        self._start_index = options.skip_rows
        self._cells = cells.slice(self._start_index)
        rows = enumerate(self._cells.head(HEAD_ROW_COUNT).rows(), self._start_index + 1)
        self.head = [Row(line, list(row)) for line, row in rows]

    def iterate_blocks(self, column_count: int) -> Iterator[TextBlock]:
        lines = self._start_index + 1 + np.arange(len(self._cells))
        yield TextBlock(lines[HEAD_ROW_COUNT:], self._cells.slice(HEAD_ROW_COUNT))


def _select_sheet(workbook: Any, sheet_name: str | None, requirements: ColumnRequirements) -> str:
    """Return `sheet_name`, or if it is None, the only sheet with the required columns."""
    names: list[str] = workbook.sheet_names
    if sheet_name is not None:
        if sheet_name not in names:
            raise InputError(
                f"there is no sheet {sheet_name!r}. Its sheets are {quote_names(names)}."
            )
        return sheet_name
    if len(names) == 1:
        return names[0]
    required_names, candidates = set(map(normalize_name, requirements.file_column_names)), []
    for name in names:
        sheet = workbook.load_sheet(name, header_row=None, n_rows=HEAD_ROW_COUNT, dtypes="string")
        cells = {
            normalize_name(cell) for column in sheet.to_polars() for cell in column.drop_nulls()
        }
        if cells and required_names <= cells:
            candidates.append(name)
    if len(candidates) != 1:
        raise InputError(f"it has the sheets {quote_names(names)}. Choose one with --sheet.")
    return candidates[0]


def _read_text_with_errors(sheet: Any) -> list[pl.Series]:
    """Return the columns of `sheet`, with the text of error cells, which fastexcel nulls."""
    batch, cell_errors = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    error_texts: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for error in cell_errors.errors if cell_errors else ():
        row_index, column_index = error.offset_position
        kind = re.search(r"Error\((\w+)\)", error.detail)
        error_texts[column_index][row_index] = SPREADSHEET_ERRORS.get(
            kind[1] if kind else "", "#VALUE!"
        )
    for column_index, texts in error_texts.items():
        columns[column_index].scatter(list(texts), list(texts.values()))
    return columns


def _restore_precision(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restore from `numbers` the digits that fastexcel rounds off in `text`."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text).fill_null("").str.strip_chars()
