"""Detection of the header among the first rows of a file."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from adframe._formatting import quote_text
from adframe.cli._readers.options import ColumnRequirements, ReadOptions, normalize_name
from adframe.cli._readers.value_parsing import DASHES, MISSING_NUMBERS
from adframe.errors import InputError

HEAD_ROW_COUNT = 200
# The probability that 8 independent values are monotonic is 1 in 20,160.
_MIN_AXIS_LENGTH = 8

NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,\s']{0,400}(e[-+]?\d+)?|inf)|true|false", re.I)


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def nonempty_count(self) -> int:
        return len(self.cells) - self.cells.count("")


class TextBlock(NamedTuple):
    """Rows of trimmed text, in columns named "0", "1", ..., and the line each row starts on."""

    lines: NDArray[np.int64]
    cells: pl.DataFrame


class TableStart(NamedTuple):
    """The header cells ("" for an unnamed column) and the head rows that follow them."""

    header: list[str]
    rows: list[Row]
    has_row_names: bool = False


def make_block(rows: Iterable[Row], column_count: int) -> TextBlock:
    """Return `rows` as a block. Raise InputError if a field count is not `column_count`."""
    lines, table = [], []
    for line, cells in rows:
        if not any(cells) and len(cells) != column_count:
            if column_count > 1:
                continue
            cells = [""]
        if len(cells) < column_count or any(cells[column_count:]):
            cause = "truncated" if len(cells) < column_count else "split by an unquoted separator"
            raise InputError(
                f"line {line} has {len(cells)} field{'s' * (len(cells) > 1)} where the table has "
                f"{column_count}; it starts with {quote_text(cells[0])}. "
                f"It may be a comment, or {cause}. "
                "Correct or remove it, or pass the correct --separator."
            )
        lines.append(line)
        table.append(cells[:column_count])
    columns = zip(*table, strict=True) if table else [()] * column_count
    series = [pl.Series(str(i), column, pl.String) for i, column in enumerate(columns)]
    return TextBlock(np.array(lines, np.int64), pl.DataFrame(series))


def find_table_start(
    head: Sequence[Row],
    separator: str | None,
    options: ReadOptions,
    requirements: ColumnRequirements,
) -> TableStart | None:
    """Skip titles and notes, and return the header. Return None for an empty file."""
    rows = [row for row in head if any(row.cells)]
    if not rows:
        return None
    data_rows = [row for row in head if row.line >= rows[0].line]
    if options.header is False or (options.names and not options.header):
        return TableStart([""] * len(rows[0].cells), data_rows)
    if separator in ("\t", " ") and _has_unnamed_row_names(rows):
        return TableStart(["", *rows[0].cells], data_rows[1:], has_row_names=True)
    header = rows[0] if options.header else _find_header(rows, requirements)
    names = [re.sub(r"^#\s+", "", header.cells[0]), *header.cells[1:]]  # As numpy.savetxt writes.
    next_rows = [row for row in head if row.line > header.line]
    while not names[-1] and next_rows and all(len(row.cells) < len(names) for row in next_rows):
        names.pop()
    return TableStart(names, next_rows)


def _has_unnamed_row_names(rows: list[Row]) -> bool:
    """Detect R's ``write.table``: each row has a unique name, for which the header has no field."""
    header, *data = (row.cells for row in rows)
    row_names = {cells[0] for cells in data}
    return (
        {len(cells) for cells in data} == {len(header) + 1}
        and all(header)
        and not header[0].startswith("#")
        and not all(map(_is_value, header))
        and any(cells[-1] for cells in data)
        and any(cell and _is_value(cell) for cell in data[0])
        and len(row_names) == len(data)
        and not any(re.fullmatch(r"-?\d*[.,]\d+|", name) for name in row_names)
    )


def _find_header(rows: list[Row], requirements: ColumnRequirements) -> Row:
    known_names = {normalize_name(name) for name in requirements.names}
    column_count = _infer_column_count(rows)

    def score_candidate(row: Row) -> tuple[int, bool, int]:
        matches = len(known_names.intersection(map(normalize_name, row.cells)))
        return (matches, not row.cells[0].startswith("#"), min(row.nonempty_count, column_count))

    # Only rows before the first row with values can be skipped.
    preamble = list(takewhile(lambda row: not _contains_values(row, column_count), rows))
    candidates = [
        row for row in rows[: len(preamble) + 1] if 2 * row.nonempty_count >= column_count
    ]
    for header in sorted(candidates, key=score_candidate, reverse=True):
        next_rows = [row for row in rows if row.line > header.line and row.nonempty_count]
        if _is_header(header, next_rows, column_count, requirements):
            _validate_single_header(header, next_rows)
            return header
    first = rows[min(len(preamble), len(rows) - 1)]
    raise InputError(
        f"no header found: line {first.line} looks like data "
        f"({quote_text(', '.join(first.cells))}). "
        "Pass --no-header if the file has none, or --header if its first line names the columns "
        "(after --skip-rows lines, if there is a title)."
    )


def _is_value(cell: str) -> bool:
    return cell in MISSING_NUMBERS or NUMBER.fullmatch(cell) is not None


def _infer_column_count(rows: list[Row]) -> int:
    """Return the number of nonempty columns in the rows of modal length."""
    counts = Counter(len(row.cells) for row in rows)
    modal_length = max(counts, key=lambda length: (counts[length] * min(length, 4), length))
    table = [row.cells for row in rows if len(row.cells) == modal_length]
    return sum(map(any, zip(*table, strict=True)))


def _contains_values(row: Row, column_count: int) -> bool:
    first = row.cells[0]
    # A labeled note, such as "Year:, 2027".
    is_labeled_note = row.nonempty_count <= 2 < column_count and first and not _is_value(first)
    if len(row.cells) < column_count or is_labeled_note or first.startswith("# "):
        return False
    return any(cell and _is_value(cell) for cell in row.cells)


def _select_numeric_headers(row: Row, next_rows: list[Row]) -> list[str]:
    """Return the cells of `row` whose columns are numeric in `next_rows`."""
    table = [other.cells for other in next_rows[:20] if len(other.cells) >= row.nonempty_count]
    return [
        cell
        for cell, column in zip(row.cells, zip(*table, strict=False), strict=False)
        if cell and all(map(_is_value, column)) and any(map(NUMBER.fullmatch, column))
    ]


def _is_header(
    row: Row, next_rows: list[Row], column_count: int, requirements: ColumnRequirements
) -> bool:
    values = [cell for cell in row.cells if cell and _is_value(cell)]
    if not values:
        # "c001,,," is a row whose numbers are all missing.
        return (
            all(row.cells[1:column_count])
            or not next_rows
            or bool(_select_numeric_headers(row, next_rows))
        )
    features = {normalize_name(name) for name in requirements.features}
    if features and features <= set(map(normalize_name, row.cells)):
        return True
    if len(values) < len(row.cells) and _is_spectral_axis(row, next_rows):
        return True
    text_cells = [cell for cell in _select_numeric_headers(row, next_rows) if not _is_value(cell)]
    return len(text_cells) > len(values) or (bool(text_cells) and _is_evenly_spaced(values))


def _is_evenly_spaced(cells: list[str]) -> bool:
    """Return whether `cells` are an arithmetic progression, such as wavelengths or years."""
    try:
        differences = {round(float(b) - float(a), 6) for a, b in pairwise(cells)}
    except ValueError:
        return False
    return len(cells) > 2 and len(differences) == 1 and 0 not in differences


def _is_spectral_axis(row: Row, next_rows: list[Row]) -> bool:
    """Return whether the numbers of `row` are strictly monotonic, and unlike the rows `below`."""
    indices = [index for index, cell in enumerate(row.cells) if NUMBER.fullmatch(cell)]
    data = [other for other in next_rows[:20] if len(other.cells) == len(row.cells)]
    if len(indices) < _MIN_AXIS_LENGTH or len(data) < 2:
        return False
    cells = pl.Series([other.cells[index] for other in (row, *data) for index in indices])
    numbers = cells.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
    numbers = np.where(np.isfinite(numbers), numbers, np.nan).reshape(-1, len(indices))
    differences = np.sign(np.diff(numbers))
    is_monotonic = (differences == 1).all(axis=1) | (differences == -1).all(axis=1)
    # The next row may be a second axis, so it is not compared.
    axis, values = numbers[0], numbers[2:]
    is_distant = np.abs(axis).min() > 10 * np.abs(np.nan_to_num(values)).max()
    return bool(is_monotonic[0] and (is_distant or not is_monotonic[2:].any()))


def _validate_single_header(header: Row, next_rows: list[Row]) -> None:
    if _is_spectral_axis(header, next_rows) and _is_spectral_axis(next_rows[0], next_rows[1:]):
        raise InputError(
            f"lines {header.line} and {next_rows[0].line} both contain monotonic numbers, so "
            "either could be the header. Remove one, or pass --header to read the second as data."
        )
    if not next_rows or next_rows[0].cells == header.cells:
        return
    if any(map(NUMBER.fullmatch, next_rows[0].cells)):
        return
    cells = _select_numeric_headers(next_rows[0], next_rows[1:])
    if len(cells) > 1 and all(cell in DASHES or not _is_value(cell) for cell in cells):
        raise InputError(
            f"line {next_rows[0].line} has no numbers, and looks like a row of units or a second "
            f"header ({quote_text(', '.join(next_rows[0].cells))}). Remove it, or pass --header to "
            "read it as data."
        )
