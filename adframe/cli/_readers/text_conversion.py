"""Blocks of text cells to a table whose features are numbers and labels.

The text is parsed once, into a compressed temporary file. Memory is bounded, a fit can make
multiple passes, and an error on the last line is raised before any output is written.
"""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa

from adframe._formatting import quote_text
from adframe.cli._readers.delimited import DelimitedText
from adframe.cli._readers.excel import Worksheet
from adframe.cli._readers.header import Row, TextBlock, find_table_start, make_block
from adframe.cli._readers.options import (
    ColumnRequirements,
    ReadOptions,
    emit_file_warning,
    quote_names,
    validate_no_unnamed_columns,
)
from adframe.cli._readers.value_parsing import (
    NumericTypeInference,
    convert_labels,
    validate_no_error_cells,
    warn_similar_levels,
)
from adframe.errors import InputError

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def read_cells(
    file: DelimitedText | Worksheet,
    name: str,
    options: ReadOptions,
    requirements: ColumnRequirements,
    spool_path: Path,
) -> pl.LazyFrame | None:
    """Return the table in `file`, or None if it has neither a header nor rows."""
    start = find_table_start(file.head, file.separator, options, requirements)
    if start is None:
        return None
    if requirements.arrays:
        raise InputError(
            f"{quote_names(requirements.arrays)} must contain vectors, which text formats "
            "do not support. Use Parquet, IPC or NDJSON."
        )
    columns = requirements.normalize_names(
        _resolve_column_names(start.header, options, requirements)
    )
    requested_names = set(requirements.names)
    keeps_all = requirements.keep_all_columns or requirements.is_default_numeric
    selected_columns = [name for name in columns if keeps_all or name in requested_names]
    has_header = any(start.header)
    unnamed = {
        c for c, cell in zip(columns, start.header, strict=True) if not cell
    } - requested_names
    unnamed -= set(options.names)
    numeric_names = [
        c for c in requirements.select_numeric_names(columns) if not (has_header and c in unnamed)
    ]
    inference = NumericTypeInference(numeric_names, options, file.separator, requirements.hint)

    row_filter = _RowFilter(start.header, columns)
    empty_columns = unnamed  # A trailing separator produces an empty column.
    schema = pl.DataFrame(schema=dict.fromkeys(selected_columns, pl.String)).to_arrow().schema
    ipc_options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(str(spool_path), schema, options=ipc_options) as writer:
        for block in chain(
            [make_block(start.rows, len(columns))], file.iterate_blocks(len(columns))
        ):
            lines, cells = row_filter.filter_block(block)
            inference.update_statistics(cells, lines)
            is_workbook = isinstance(file, Worksheet)
            validate_no_error_cells(cells, lines, options, requirements, is_workbook=is_workbook)
            empty_columns = {c for c in empty_columns if (cells[c] == "").all()}
            writer.write_table(cells.select(cs.by_name(selected_columns)).to_arrow())
    if row_filter.skipped_count:
        emit_file_warning(name, f"skipped rows that have no values: {row_filter.skipped_count:,}.")
    if has_header and requirements.is_default_numeric:
        if start.has_row_names:
            empty_columns |= unnamed & {columns[0]}
        validate_no_unnamed_columns(sorted(unnamed - empty_columns))

    categories = {
        c: levels for c, levels in requirements.categories.items() if c in selected_columns
    }
    labels = [convert_labels(c, levels, options) for c, levels in categories.items()]
    table = (
        pl.scan_ipc(spool_path, glob=False)
        .head(row_filter.row_count)
        .with_columns(*inference.make_conversions(), *labels)
        .drop(cs.by_name(empty_columns, require_all=False))
        .with_columns(pl.col(pl.String).replace("", None))
    )
    if row_filter.last_row:
        _validate_no_totals_row(
            table, [c for c in numeric_names if c not in empty_columns], row_filter.last_row
        )
    warn_similar_levels(table, name, categories)
    return table


class _RowFilter:
    """Drops blank rows, and the repeated headers that ``cat *.csv`` produces.

    In a single-column table a blank line is a missing value; `row_count` excludes trailing ones.
    """

    def __init__(self, header: list[str], columns: list[str]) -> None:
        self._header, self._columns = header, columns
        self._retained_count = self.row_count = self.skipped_count = 0
        self.last_row: Row | None = None

    def filter_block(self, block: TextBlock) -> TextBlock:
        is_blank, is_header = np.ones((2, len(block.lines)), bool)
        is_header &= any(self._header)
        for column, name in zip(block.cells, self._header, strict=True):
            if not is_blank.any() and not is_header.any():
                break
            is_blank &= (column == "").to_numpy()
            is_header &= (column.str.strip_prefix("\ufeff") == name).to_numpy()
        is_skipped = is_blank & (len(self._columns) > 1)
        is_retained = ~(is_skipped | is_header)
        lines, cells = block.lines[is_retained], block.cells.filter(is_retained)
        cells.columns = self._columns
        if len(nonblank_indices := np.flatnonzero(~is_blank[is_retained])):
            last = int(nonblank_indices[-1])
            self.row_count = self._retained_count + last + 1
            self.last_row = Row(int(lines[last]), list(cells.row(last)))
        self._retained_count += len(lines)
        self.skipped_count += int(is_skipped.sum())
        return TextBlock(lines, cells)


def _resolve_column_names(
    header: list[str], options: ReadOptions, requirements: ColumnRequirements
) -> Sequence[str]:
    if options.names:
        if len(options.names) != len(header):
            raise InputError(f"it has {len(header)} columns, but --names has {len(options.names)}.")
        return options.names
    names = [cell or f"column_{number}" for number, cell in enumerate(header, 1)]
    if any(header) or set(requirements.file_column_names) <= set(names):
        return names
    features = [name for name in requirements.features if name not in requirements.partition_names]
    if requirements.match_by_position and len(names) == len(features):
        return features
    raise InputError(
        f"without a header its columns are column_1 to column_{len(names)}, but "
        f"{quote_names(requirements.file_column_names)} are required. Pass --names."
    )


def _validate_no_totals_row(table: pl.LazyFrame, numeric_names: list[str], row: Row) -> None:
    label = next(filter(_TOTAL.fullmatch, row.cells), None)
    if label is None or not numeric_names:
        return
    values = table.select(cs.by_name(numeric_names).cast(pl.Float64))
    last = values.tail(1).collect().to_numpy()
    preceding_sum = values.sum().collect(engine="streaming").to_numpy() - last
    if (np.isclose(last, preceding_sum, rtol=1e-3) & (last != 0)).any():
        raise InputError(
            f"line {row.line} ({quote_text(label)}) adds up the rows above it. Remove it."
        )
