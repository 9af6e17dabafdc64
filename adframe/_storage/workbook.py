"""Write rows to an ``.xlsx`` worksheet. Text never becomes a formula, a link or a number."""

import datetime
import decimal
import math
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa

from adframe.errors import InputError, import_extra

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767  # the header takes one row
_MAX_DIGITS = 15
_DATE_RANGE = range(1901, 10_000)  # Excel counts 1900 as a leap year, and has no earlier dates
_NUMBER_FORMATS = {
    str: "@",
    int: "0",
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
}


def _create_limit_error(cause: str) -> InputError:
    return InputError(f"{cause}, which is Excel's limit. Write to a .csv or .parquet file.")


def _validate_cell_lengths(text: pl.Series, subject: str) -> None:
    long_text = text.filter(text.str.len_bytes() > MAX_CELL_LENGTH)
    if any(len(cell.encode("utf-16-le")) // 2 > MAX_CELL_LENGTH for cell in long_text):
        raise _create_limit_error(f"{subject} has more than {MAX_CELL_LENGTH:,} characters")


def _convert_column(column: pl.Series) -> pl.Series:
    """Convert the types that Excel lacks to text."""
    dtype = column.dtype
    if dtype in (pl.Time, pl.Duration) or getattr(dtype, "time_zone", None):
        return column.dt.to_string("iso")
    if dtype == pl.Float32:  # a direct cast would show 0.1 as 0.100000001490116
        return column.cast(pl.String).cast(pl.Float64)
    return column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else column


def _convert_value(value: Any) -> Any:
    """Return text for a value that Excel would change, and None for NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, int) and abs(value) >= 10**_MAX_DIGITS:
        return str(value)
    if isinstance(value, decimal.Decimal):
        is_exact = decimal.Context(_MAX_DIGITS).plus(value) == value
        return float(value) if is_exact and value.adjusted() < _MAX_DIGITS else f"{value:f}"
    if isinstance(value, datetime.date) and value.year not in _DATE_RANGE:
        return str(value)
    return value


class WorkbookEncoder:
    """Spools rows until `finish`, so that limits are checked before the slow encoding."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._row_count = file, 0
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets: list[int] = []
        self._names: list[str] = []

    def write_frame(self, frame: pl.DataFrame) -> None:
        self._row_count += len(frame)
        if self._row_count > MAX_ROWS:
            raise _create_limit_error(f"The output has more than {MAX_ROWS:,} rows")
        if frame.width > MAX_COLUMNS:
            raise _create_limit_error(f"The output has more than {MAX_COLUMNS:,} columns")
        self._names, frame = frame.columns, pl.DataFrame(list(map(_convert_column, frame)))
        _validate_cell_lengths(pl.Series(self._names), "A column name")
        for column in frame:
            if column.dtype == pl.String:
                _validate_cell_lengths(column, f"A value in the column {column.name!r}")
        table = frame.to_arrow()
        self._offsets.append(self._spool.tell())
        with pa.ipc.new_stream(self._spool, table.schema) as stream:
            stream.write_table(table)

    def _iterate_rows(self) -> Iterable[tuple[Any, ...]]:
        yield tuple(self._names)
        for offset in self._offsets:
            self._spool.seek(offset)
            yield from pl.DataFrame(pa.ipc.open_stream(self._spool).read_all()).iter_rows()

    def finish(self) -> None:
        xlsxwriter = import_extra("xlsxwriter", "excel")
        with tempfile.TemporaryDirectory(prefix="adframe-") as directory:
            path = Path(directory, "output.xlsx")  # the output file may not be seekable
            options = {"constant_memory": True, "tmpdir": directory, "use_zip64": True}
            # Not a context manager, which would compress the sheet even after an error.
            workbook = xlsxwriter.Workbook(path, options)
            try:
                self._write_sheet(workbook)
                workbook.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None  # the OSError, such as a full disk
            with path.open("rb") as encoded:
                shutil.copyfileobj(encoded, self._file)

    def _write_sheet(self, workbook: Any) -> None:
        sheet = workbook.add_worksheet()
        formats = {
            cls: workbook.add_format({"num_format": f}) for cls, f in _NUMBER_FORMATS.items()
        }
        sheet.set_column(0, len(self._names) - 1, 19)  # the width of a datetime
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, self._row_count, len(self._names) - 1)
        for row_index, row in enumerate(self._iterate_rows()):
            for column_index, value in enumerate(map(_convert_value, row)):
                write_cell = sheet.write_string if isinstance(value, str) else sheet.write
                write_cell(row_index, column_index, value, formats.get(type(value)))

    def close(self) -> None:
        self._spool.close()
