"""Delimited text to blocks of text cells, each row with its line number.

Arrow parses a block in which every line is one row. Any other block (blank lines, line breaks
in cells, an error) is parsed by the ``csv`` module, which validates quotes and reports the line.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TextIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from adframe.cli._readers.header import HEAD_ROW_COUNT, NUMBER, Row, TextBlock, make_block
from adframe.cli._readers.options import (
    MAX_COLUMNS,
    MAX_LINE_LENGTH,
    ReadOptions,
    make_column_limit_error,
)
from adframe.errors import InputError

_SEPARATORS = ",;\t|"
_HEAD_CHARACTER_COUNT = 1 << 21
_BLOCK_CHARACTER_COUNT = 1 << 21


class DelimitedText:
    """`head` contains the first rows, and `iterate_blocks` yields the remaining rows."""

    def __init__(self, stream: TextIO, options: ReadOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        self._stream = stream
        self._parsed_line_count = sum(1 for _ in islice(self._iterate_lines(), options.skip_rows))
        lines = self._read_head_lines()
        declaration = re.fullmatch(r"sep=([ -~\t])\n?", lines[0]) if lines else None
        if declaration:
            lines[0] = "\n"
        self.separator = options.separator or (
            declaration[1] if declaration else _detect_separator(lines)
        )
        self.head = list(self._parse_with_csv(lines))

    def iterate_blocks(self, column_count: int) -> Iterator[TextBlock]:
        # Each column has a fixed overhead per block, so wide tables use larger blocks.
        size = _BLOCK_CHARACTER_COUNT * min(1 + column_count // 2_000, 8)
        while text := self._stream.read(size):
            text += self._read_line(len(text) - text.rfind("\n") - 1)
            yield self._parse_with_arrow(text, column_count) or make_block(
                self._parse_with_csv(io.StringIO(text).readlines()), column_count
            )

    def _read_line(self, consumed_length: int = 0) -> str:
        line = self._stream.readline(max(MAX_LINE_LENGTH + 1 - consumed_length, 0))
        if consumed_length + len(line.removesuffix("\n")) > MAX_LINE_LENGTH:
            raise InputError(
                f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters. "
                "Use Parquet for very wide tables."
            )
        return line

    def _iterate_lines(self) -> Iterator[str]:
        return iter(self._read_line, "")

    def _read_head_lines(self) -> list[str]:
        lines: list[str] = []
        size = 0
        for line in self._iterate_lines():
            if not lines and line.isspace():
                self._parsed_line_count += 1
                continue
            lines.append(line)
            size += len(line)
            if len(lines) == HEAD_ROW_COUNT or (size > _HEAD_CHARACTER_COUNT and len(lines) > 2):
                break
        return lines

    def _parse_with_csv(self, lines: list[str]) -> Iterator[Row]:
        # A quoted cell may extend beyond these lines.
        reader = csv.reader(
            map(self._strip_quote_padding, chain(lines, self._iterate_lines())),
            delimiter=self.separator,
            skipinitialspace=True,
            strict=True,
        )
        while reader.line_num < len(lines):
            line = self._parsed_line_count + reader.line_num + 1
            try:
                cells = next(reader)
            except csv.Error as error:
                raise InputError(
                    f"line {line} has a quotation mark that is not closed at the end of its cell "
                    f'({error}). Quote the entire cell, and escape an inner quote as "".'
                ) from None
            if len(cells) > MAX_COLUMNS:
                raise make_column_limit_error(len(cells))
            yield Row(line, [cell.strip() for cell in cells])
        self._parsed_line_count += reader.line_num

    def _strip_quote_padding(self, line: str) -> str:
        """Remove spaces after a closing quote, which the strict parser rejects."""
        if '" ' not in line:
            return line
        return re.sub(rf'("[^"]*")(?: +(?={re.escape(self.separator)}|$))?', r"\1", line)

    def _parse_with_arrow(self, text: str, column_count: int) -> TextBlock | None:
        last_line = text[text.rfind("\n", 0, -1) + 1 :]
        if last_line.count('"') % 2 or f'{self.separator} "' in text or self.separator == " ":
            return None
        data = text.encode()
        names = [str(index) for index in range(column_count)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != text.count("\n") + (not text.endswith("\n")):
            return None
        lines = self._parsed_line_count + 1 + np.arange(len(table))
        self._parsed_line_count += len(table)
        return TextBlock(lines, pl.DataFrame(table).select(pl.all().str.strip_chars()))


def _detect_separator(lines: list[str]) -> str:
    """Return the separator with the highest `_score_separator`."""
    if _is_space_separated_r_table(lines):
        return " "
    scores = {separator: _score_separator(lines, separator) for separator in _SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    return separator if scores[separator][0] else "\t"  # In a single column, a comma is data.


def _is_space_separated_r_table(lines: list[str]) -> bool:
    """Detect R's ``write.table`` default: spaces, and a header without the row-name field."""
    if len(lines) < 2 or re.search(f"[{_SEPARATORS}]", re.sub(r'"[^"]*"', "", lines[0])):
        return False
    header, *rows = (next(csv.reader([line.strip()], delimiter=" ")) for line in lines)
    has_row_names = {len(cells) for cells in rows if cells} == {len(header) + 1}
    # Without quotes, one header field above two is a single column such as "1 250".
    return has_row_names and (len(header) > 1 or bool(re.match(r'"[^"]*" ', lines[1])))


def _score_separator(lines: Iterable[str], separator: str) -> tuple[int, float]:
    """Return the number of rows with the modal field count, and their fraction of numeric cells."""
    parsed = (next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in lines)
    rows = [cells for cells in parsed if any(map(str.strip, cells))]
    counts = Counter(len(cells) for cells in rows if len(cells) > 1)
    field_count, row_count = counts.most_common(1)[0] if counts else (0, 0)
    if not row_count or (2 * row_count < len(rows) and len(rows[-1]) != field_count):
        return 0, 0
    sample = [cell for cells in rows[-10:] for cell in cells]
    return row_count, sum(bool(NUMBER.fullmatch(cell.strip())) for cell in sample) / len(sample)
