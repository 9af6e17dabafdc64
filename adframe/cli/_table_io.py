"""Opening of the input table, and output to a file or standard output."""

import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl

from adframe._storage.atomic_file import AtomicFile
from adframe._storage.paths import Location, normalize_location, validate_disjoint_paths
from adframe._storage.table_writer import FORMATS, TableWriter, format_text, get_suffix
from adframe._tables.polars import LazyFrameAdapter
from adframe.cli import _dask, _parsing
from adframe.cli._batch_keys import BatchColumns
from adframe.cli._console import escape_control_characters, show_progress
from adframe.cli._options import ExecutionOptions, ReaderOptions
from adframe.cli._readers import ColumnRequirements, ReadOptions, Source, find_sources, read_table
from adframe.cli._readers.arrow_files import normalize_arrow_file
from adframe.cli._readers.scan import has_large_row_groups, stream_tables
from adframe.errors import InputError


@contextlib.contextmanager
def open_input_table(
    arguments: Sequence[str],
    requirements: ColumnRequirements,
    reader: ReaderOptions,
    execution: ExecutionOptions,
    outputs: Sequence[str],
    domain: str | None = None,
    batch_columns: BatchColumns | None = None,
) -> Iterator[Any]:
    """Yield the files as a Polars or Dask table. `domain` is None for training data."""
    read_options = _parse_read_options(reader)
    with contextlib.ExitStack() as stack:
        client = execution.scheduler and stack.enter_context(
            _dask.connect_client(execution.scheduler)
        )
        directory = tempfile.TemporaryDirectory(prefix="adframe-", ignore_cleanup_errors=True)
        temp_directory = Path(stack.enter_context(directory))
        with show_progress("Reading", execution.progress):
            storage_options = _parsing.parse_storage_options(execution.storage_option)
            sources = find_sources(arguments, temp_directory, storage_options)
            _validate_outputs(outputs, sources, domain)
            sources = [normalize_arrow_file(s, requirements, temp_directory) for s in sources]
            table = read_table(sources, read_options, requirements, temp_directory)
        if table is None:
            if domain is None:
                raise InputError(f"{sources[0].name} is empty: fit requires training rows.")
            table = pl.LazyFrame(schema=dict.fromkeys(requirements.features, pl.Null))
        conversions = batch_columns.infer_conversions(table) if batch_columns else []
        if conversions:
            table = stream_tables([table]) if has_large_row_groups(table) else table
            table = table.with_columns(conversions)
        # A fit shows its own progress.
        add_rows = stack.enter_context(
            show_progress("Scoring", False if domain is None else execution.progress)
        )
        if client:
            yield _dask.distribute_table(
                client, table, sources, read_options, requirements, temp_directory, conversions
            )
        else:
            yield table if add_rows is None else _count_rows(table, add_rows)


def validate_writable(output: Location) -> None:
    with AtomicFile(output):
        pass


def annotate_batches(table: Any, annotate: Callable[[Any], Any]) -> Iterator[pl.DataFrame]:
    """Yield the annotated rows of a Polars or Dask `table`, in at least one batch."""
    if not isinstance(table, pl.LazyFrame):
        yield from _dask.gather_partitions(annotate(table))
        return
    # Not one lazy query: if that is cancelled, as on a full disk, Polars' threads call Python
    # during interpreter shutdown, and the process aborts.
    schema = table.collect_schema()
    yield annotate(pl.DataFrame(schema=schema))
    yield from map(annotate, LazyFrameAdapter(table).iterate_chunks(schema.names()))


def join_list_column(frame: pl.DataFrame, name: str, output: Location | None) -> pl.DataFrame:
    """Join the items of the column `name` with commas, unless `output` can hold lists."""
    holds_lists = output and FORMATS.get(get_suffix(output)) in ("parquet", "ipc", "ndjson")
    if holds_lists or not isinstance(frame.schema.get(name), pl.List):
        return frame
    column = pl.selectors.by_name(name).as_expr()
    return frame.with_columns(column.cast(pl.List(pl.String)).list.join(","))


def write_batches(batches: Iterable[pl.DataFrame], output: Location | None) -> None:
    """Stream batches to a file, atomically, or as CSV to standard output."""
    if output is None:
        _print_csv(batches)
        return
    with TableWriter(output) as writer, ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: None)
        for batch in batches:  # Writing overlaps with computing the next batch.
            future.result()
            future = executor.submit(writer.write, batch.to_arrow())
        future.result()
        writer.commit()


def _parse_read_options(reader: ReaderOptions) -> ReadOptions:
    return ReadOptions(
        separator=_parsing.parse_separator(reader.separator),
        decimal=reader.decimal,
        encoding=_parsing.parse_encoding(reader.encoding),
        header=reader.header,
        names=_parsing.parse_names(reader.names),
        skip_rows=reader.skip_rows,
        missing=reader.na or None,
        sheet=reader.sheet,
        text_as_missing=reader.text_as_missing,
    )


def _validate_outputs(
    outputs: Sequence[str], sources: Sequence[Source], domain: str | None
) -> None:
    for pair in itertools.combinations(outputs, 2):
        validate_disjoint_paths(*pair)
    inputs = [normalize_location(path) for path in (domain, *(s.name for s in sources)) if path]
    for output in outputs:
        target = Path(normalize_location(output))
        if any(Path(path).is_relative_to(target) for path in inputs):
            raise InputError(
                f"Writing {output} would replace an input. Use a different output path."
            )


def _count_rows(table: pl.LazyFrame, add_rows: Callable[[int], None]) -> pl.LazyFrame:
    def count_batch(batch: pl.DataFrame) -> pl.DataFrame:
        add_rows(len(batch))
        return batch

    if has_large_row_groups(table):
        table = stream_tables([table])
    return table.map_batches(
        count_batch, streamable=True, projection_pushdown=True, validate_output_schema=False
    )


def _print_csv(batches: Iterable[pl.DataFrame]) -> None:
    for index, batch in enumerate(batches):
        text = format_text(batch, "csv", include_header=index == 0)
        text = escape_control_characters(text) if sys.stdout.isatty() else text
        sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
