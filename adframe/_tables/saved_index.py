"""Find the columns that label rows, such as a saved pandas index or xarray's coordinates."""

import re
from typing import Any

from adframe._tables.base import TableAdapter

UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def parse_index_names(pandas_metadata: Any) -> set[str]:
    """Return the declared index columns. A RangeIndex is a dictionary there, and has no column."""
    names = (pandas_metadata or {}).get("index_columns", ())
    return {name for name in names if isinstance(name, str)}


def find_index_columns(table: TableAdapter) -> set[str]:
    """Return the columns that have a generated index name, or that the table declares."""
    declared = table.get_index_names()
    return {
        name for name in table.column_names if name in declared or UNNAMED_INDEX.fullmatch(name)
    }
