"""Concatenation of input files of any format into one lazy table."""

import dataclasses
import io
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from adframe._formatting import quote_text
from adframe._tables.parquet_scan import ParquetScan
from adframe._tables.polars import LazyFrameAdapter
from adframe.cli._readers.delimited import DelimitedText
from adframe.cli._readers.excel import Worksheet
from adframe.cli._readers.options import ColumnRequirements, ReadOptions, emit_file_warning
from adframe.cli._readers.partitions import add_partition_columns, normalize_partition_names
from adframe.cli._readers.source import Format, Source
from adframe.cli._readers.text_conversion import read_cells
from adframe.cli._readers.typed_formats import scan_typed_files
from adframe.cli._readers.value_parsing import make_sentinel_replacements
from adframe.errors import InputError


def read_table(
    sources: Sequence[Source],
    options: ReadOptions,
    requirements: ColumnRequirements,
    temp_directory: Path,
) -> pl.LazyFrame | None:
    """Return the rows of `sources`, or None if all are empty. Uses `temp_directory` lazily."""
    tables, names, empty_names = [], [], []
    for index, (_, group) in enumerate(groupby(sources, _get_scan_key)):
        files = list(group)
        partition_values = normalize_partition_names(files[0].partition_values, requirements)
        file_requirements = dataclasses.replace(requirements, partition_names=partition_values)
        with files[0].add_file_context():
            table = _read_sources(
                files, options, file_requirements, temp_directory / f"table-{index}"
            )
            if table is not None and partition_values:
                table = add_partition_columns(table, partition_values, options, requirements)
        if table is None:
            empty_names.append(files[0].name)
        else:
            tables.append(table)
            names.append(files[0].name)
    if not tables:
        return None
    for name in empty_names:
        emit_file_warning(name, "it is empty.")
    tables = [_replace_sentinels(table, options, requirements) for table in tables]
    if len(tables) == 1:
        return tables[0]
    _validate_time_dtypes(tables, names, requirements)
    if requirements.keep_all_columns and any(map(has_large_row_groups, tables)):
        return stream_tables(tables)
    return pl.concat(tables, how="diagonal_relaxed")


def _replace_sentinels(
    table: pl.LazyFrame, options: ReadOptions, requirements: ColumnRequirements
) -> pl.LazyFrame:
    replacements = make_sentinel_replacements(table.collect_schema(), options, requirements)
    if not replacements:
        return table
    table = stream_tables([table]) if has_large_row_groups(table) else table
    return table.with_columns(replacements)


def _validate_time_dtypes(
    tables: Sequence[pl.LazyFrame], file_names: Sequence[str], requirements: ColumnRequirements
) -> None:
    """Concatenation would convert between a number and a Duration or Time in an arbitrary unit."""
    first_uses: dict[str, tuple[str, type[pl.DataType]]] = {}
    for table, file_name in zip(tables, file_names, strict=True):
        schema = table.collect_schema()
        for name in requirements.select_numeric_names(schema.names()):
            if (dtype := schema[name].base_type()) == pl.Null:
                continue
            first_file, first_dtype = first_uses.setdefault(name, (file_name, dtype))
            if dtype != first_dtype and {dtype, first_dtype} & {pl.Duration, pl.Time}:
                raise InputError(
                    f"{file_name}: {quote_text(name)} is {dtype}, but it is {first_dtype} in "
                    f"{first_file}. Write it with one type."
                )


def _get_scan_key(source: Source) -> object:
    """Return a key that is equal for files that a single, faster scan can read."""
    if source.format is not Format.PARQUET:
        return object()
    if (metadata := source.delta_file) is not None:
        has_row_mask = metadata.row_mask is not None
        return object() if has_row_mask else (metadata.schema, metadata.partition_values)
    with source.add_file_context():
        scan = pl.scan_parquet(source.path, glob=False, hive_partitioning=False)
        return list(scan.collect_schema().items()), source.partition_values


def _read_sources(
    sources: Sequence[Source],
    options: ReadOptions,
    requirements: ColumnRequirements,
    spool_path: Path,
) -> pl.LazyFrame | None:
    source = sources[0]
    if source.format is not Format.TEXT:  # Typed formats use a decimal point in every locale.
        options = dataclasses.replace(options, decimal=".")
    if source.format is Format.WORKBOOK:
        sheet = Worksheet(source.path.read_bytes(), options, requirements)
        return read_cells(sheet, source.name, options, requirements, spool_path)
    if source.format is not Format.TEXT:
        return scan_typed_files(sources, options, requirements, spool_path)
    try:
        with io.TextIOWrapper(source.open_stream(), encoding=options.encoding) as stream:
            text = DelimitedText(stream, options)
            return read_cells(text, source.name, options, requirements, spool_path)
    except UnicodeError:
        encoding = options.encoding.removesuffix("-sig").upper()
        raise InputError(
            f"it is not {encoding} text. Pass --encoding, "
            "such as cp1252 for Excel's CSV on Western Windows, or utf-16 for its Unicode text."
        ) from None


def has_large_row_groups(table: pl.LazyFrame) -> bool:
    """Return whether `table` must be read in slices, which any other query node prevents."""
    scan = ParquetScan.from_query(table)
    return scan is not None and scan.compute_slice_rows() is not None


def stream_tables(tables: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Concatenate `tables` one chunk at a time. `pl.concat` decodes several whole row groups."""
    schema = pl.concat(tables, how="diagonal_relaxed").collect_schema()

    def read_batches(
        columns: list[str] | None, predicate: pl.Expr | None, row_limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        names = schema.names() if columns is None else columns
        empty = pl.DataFrame(schema={name: schema[name] for name in names})
        for table in tables:
            table_names = table.collect_schema().names()
            selected = [name for name in names if name in table_names] or table_names[:1]
            for chunk in LazyFrameAdapter(table).iterate_chunks(selected):
                batch = pl.concat([empty, pl.DataFrame(chunk)], how="diagonal_relaxed")[names]
                if row_limit is not None:
                    batch = batch.head(row_limit)
                    row_limit -= len(batch)
                yield batch if predicate is None else batch.filter(predicate)
                if row_limit == 0:
                    return

    return register_io_source(read_batches, schema=schema, explain_name="input files")
