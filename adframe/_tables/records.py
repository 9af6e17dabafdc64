"""Lists of mappings, with one mapping per row. Results are Polars frames."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from adframe._parallel.fork_detection import validate_polars_threads
from adframe._tables.arrow_conversion import convert_objects
from adframe._tables.base import ChunkTask
from adframe._tables.polars import DataFrameAdapter
from adframe.errors import InputError


class RecordsAdapter(DataFrameAdapter):
    """The columns are the keys of all records. A key that a record lacks is null in its row."""

    def __init__(self, records: Sequence[Mapping[Any, Any]]) -> None:
        validate_polars_threads()
        for index, record in enumerate(records):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"Row {index} is a {type(record).__name__}, and row 0 is a mapping. "
                    "Pass a dict for every row."
                )
        keys = dict.fromkeys(itertools.chain.from_iterable(records))
        self.column_names = list(map(str, keys))
        self.validate_unique_names(self.column_names)
        columns = [convert_objects(str(key), [row.get(key) for row in records]) for key in keys]
        super().__init__(pl.DataFrame(columns))
        self._records = records

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        annotated = self._append_columns(task, keep_input=True)
        mask = annotated[mask_column]
        return list(itertools.compress(self._records, mask)), annotated.filter(~mask)
