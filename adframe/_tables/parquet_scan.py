"""Read the Parquet scan of a LazyFrame in slices, because Polars decodes whole row groups.

With 4 kB of text per row, a default row group takes 400 MB (Polars) to 4 GB (PyArrow), and the
streaming engine prefetches several. A slice that is pushed into the scan decodes only its rows.
"""

import contextlib
import dataclasses
import glob
import itertools
import json
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Self

import polars as pl
lazy import pyarrow as pa
lazy from pyarrow.parquet import read_metadata, read_schema

from adframe.errors import InputError
lazy from adframe._arrow import is_polars_type

SLICE_BYTES = 48 << 20
_FILE_SCAN = re.compile(r"\b(Parquet|Ipc) SCAN")
_ROW_WISE_NODES = ("Select", "HStack", "SimpleProjection")


@dataclasses.dataclass(frozen=True)
class ParquetScan:
    """The local Parquet files that are the only source of a query."""

    paths: list[Path]
    columns: list[str] | None  # None for all
    is_sliceable: bool

    @classmethod
    def from_query(cls, frame: pl.LazyFrame) -> Self | None:
        # The public `explain` abbreviates the paths, so this reads the plan as Polars' engines do.
        plan: Any = frame.slice(1, 1)._ldf.visit()
        is_row_wise = True
        try:
            while len(inputs := plan.get_inputs()) == 1:
                is_row_wise &= type(plan.view_current_node()).__name__ in _ROW_WISE_NODES
                plan.set_node(inputs[0])
            node = plan.view_current_node()
        except NotImplementedError:  # such as a scan of an in-memory buffer
            return None
        if type(node).__name__ != "Scan" or node.scan_type[0] != "parquet":
            return None
        paths, options = list(map(Path, node.paths)), node.file_options
        if not (paths and all(path.is_file() for path in paths)):
            return None
        is_sliceable = is_row_wise and node.predicate is None and options.n_rows is not None
        return cls(paths, options.with_columns, is_sliceable)

    def read_pandas_metadata(self) -> Any:
        return json.loads(pl.read_parquet_metadata(self.paths[0]).get("pandas", "null"))

    def compute_slice_rows(self) -> int | None:
        """Return the row count of a slice, or None if streaming is possible or required."""
        sizes = list(self._read_row_group_sizes()) if self.is_sliceable else []
        row_counts = [SLICE_BYTES * count // size for count, size in sizes if size > SLICE_BYTES]
        return max(1, min(row_counts)) if row_counts else None

    def _read_row_group_sizes(self) -> Iterator[tuple[int, int]]:
        """Yield the row count of each row group, and the uncompressed bytes of `columns`."""
        prefixes = ("",) if self.columns is None else tuple(f"{name}." for name in self.columns)
        for metadata in map(read_metadata, self.paths):
            indices = [
                index
                for index in range(metadata.num_columns)
                if f"{metadata.schema.column(index).path}.".startswith(prefixes)
            ]
            for group in map(metadata.row_group, range(metadata.num_row_groups)):
                yield group.num_rows, sum(group.column(i).total_uncompressed_size for i in indices)

    def read_slices(self, frame: pl.LazyFrame, row_count: int) -> Iterator[pl.DataFrame]:
        """Yield `frame` in slices. Each opens the files again, so they must not change."""
        versions = list(map(_get_file_version, self.paths))
        for offset in itertools.count(0, row_count):
            batch = frame.slice(offset, row_count).collect()
            if len(batch) < row_count:
                break
            yield batch
        for path, version in zip(self.paths, versions, strict=True):
            if _get_file_version(path) != version:
                raise InputError(f"{str(path)!r} was modified while it was read. Retry the call.")
        yield batch


def _get_file_version(path: Path) -> tuple[int, int, int]:
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


@contextlib.contextmanager
def translate_decoding_errors(
    frame: pl.LazyFrame, columns: Collection[str] | None = None
) -> Iterator[None]:
    """Raise InputError if Polars fails on the Arrow type of one of `columns`, by default any."""
    try:
        yield
    except (pl.exceptions.PanicException, pl.exceptions.PolarsError) as error:
        is_panic = isinstance(error, pl.exceptions.PanicException)
        # The search for the column serializes the plan, including any frames in memory.
        if not is_panic and (
            columns is None or not _FILE_SCAN.search(frame.explain(optimized=False))
        ):
            raise
        fix = (
            "Pass pyarrow.dataset.dataset(path) in place of the LazyFrame, and cast the column "
            "if it is a feature."
        )
        for field in itertools.chain.from_iterable(_read_source_schemas(frame)):
            if (columns is None or field.name in columns) and not is_polars_type(field.type):
                raise InputError(
                    f"The column {field.name!r} has the Arrow type {field.type}, which Polars "
                    f"cannot read. {fix}"
                ) from error
        if columns is None:
            raise InputError(f"Polars cannot read the type of a column ({error}). {fix}") from error
        raise


def _read_source_schemas(frame: pl.LazyFrame) -> Iterator[pa.Schema]:
    """Yield the schema of the first file of each local Parquet or IPC source of `frame`."""
    # Serialization is the only view of a plan that does not resolve its schema.
    try:
        with warnings.catch_warnings(action="ignore"):
            plan = frame.serialize(format="json")
    except pl.exceptions.PolarsError:
        return
    for pattern in map(json.loads, re.findall(r'"Paths":\[\{"inner":("(?:[^"\\]|\\.)*")', plan)):
        matches = glob.iglob(f"{pattern}/**" if Path(pattern).is_dir() else pattern, recursive=True)  # noqa: PTH207
        files = (path for path in itertools.chain([pattern], matches) if Path(path).is_file())
        for path in itertools.islice(files, 1):
            with contextlib.suppress(pa.ArrowException, OSError), pa.OSFile(path) as file:
                is_parquet = file.read(4) == b"PAR1"
                yield read_schema(file) if is_parquet else pa.ipc.open_file(file).schema
