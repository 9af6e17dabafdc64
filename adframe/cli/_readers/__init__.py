"""Read input files as one lazy Polars table.

`discovery` expands arguments to files. Parquet, IPC and NDJSON have their own types and are
scanned directly. Delimited text and worksheets are split into text cells; `text_conversion`
converts only the required columns, so that all other columns keep their text.
"""

from adframe.cli._readers.discovery import find_sources
from adframe.cli._readers.options import ColumnRequirements, ReadOptions
from adframe.cli._readers.scan import read_table
from adframe.cli._readers.source import Format, Source

__all__ = ["ColumnRequirements", "Format", "ReadOptions", "Source", "find_sources", "read_table"]
