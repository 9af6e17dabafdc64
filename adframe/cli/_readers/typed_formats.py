"""Scans of the typed formats: Parquet, IPC and NDJSON."""

import dataclasses
import io
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.parquet

from adframe._formatting import quote_text
from adframe._tables.batching import iterate_batches
from adframe._tables.saved_index import UNNAMED_INDEX, parse_index_names
from adframe.cli._readers.arrow_files import read_arrow_schema
from adframe.cli._readers.delta import scan_delta_files
from adframe.cli._readers.options import ColumnRequirements, ReadOptions
from adframe.cli._readers.source import Format, Source
from adframe.cli._readers.value_parsing import (
    NumericTypeInference,
    convert_labels,
    validate_no_error_cells,
    warn_similar_levels,
)
from adframe.errors import InputError


def scan_typed_files(
    sources: Sequence[Source],
    options: ReadOptions,
    requirements: ColumnRequirements,
    spool_path: Path,
) -> pl.LazyFrame:
    """Scan `sources`, which have the same format and schema."""
    table = _scan_files(sources, spool_path)
    schema = table.collect_schema()
    names = requirements.normalize_names(schema.names())
    table = table.rename({old: new for old, new in zip(schema, names, strict=True) if old != new})
    if requirements.is_default_numeric:
        arrow_schema = read_arrow_schema(sources[0])
        index_names = parse_index_names(arrow_schema and arrow_schema.pandas_metadata)
        index_names.update(filter(UNNAMED_INDEX.fullmatch, names))
        table = table.drop(cs.by_name(index_names & {*names} - {*requirements.names}))
    if sources[0].format is not Format.NDJSON:
        table = _cast_null_text_columns(table, requirements)
        _validate_numeric_dtypes(table.collect_schema(), requirements)
        return table
    text_names = [
        name for name, dtype in zip(names, schema.dtypes(), strict=True) if dtype == pl.String
    ]
    levels = {
        name: requirements.categories[name]
        for name in text_names
        if name in requirements.categories
    }
    table = table.with_columns(cs.by_name(levels).str.strip_chars())
    table = table.with_columns(convert_labels(name, levels[name], options) for name in levels)
    warn_similar_levels(table, sources[0].name, levels)
    return _convert_text_columns(
        table, requirements.select_numeric_names(text_names), options, requirements
    )


def _cast_null_text_columns(table: pl.LazyFrame, requirements: ColumnRequirements) -> pl.LazyFrame:
    """Writers that infer types store a numeric column without any value as String."""
    text_names = [name for name, dtype in table.collect_schema().items() if dtype == pl.String]
    if not (names := requirements.select_numeric_names(text_names)):
        return table
    value_counts = table.select(cs.by_name(names).count()).collect(engine="streaming")
    null_names = [name for name in names if value_counts[name].item() == 0]
    return table.with_columns(pl.lit(None).alias(name) for name in null_names)


def _validate_numeric_dtypes(schema: pl.Schema, requirements: ColumnRequirements) -> None:
    """Validate before concatenation, so that the error can name the file."""
    mismatches = [
        f"{quote_text(name)} is {schema[name].base_type()}"
        for name in requirements.select_numeric_names(requirements.features)
        if name in schema and schema[name] in (pl.String, pl.Date, pl.Datetime)
    ]
    if mismatches:
        raise InputError(
            f"{', '.join(mismatches)}, where numbers are required. {requirements.hint}"
            "Write numeric features with a numeric type, and missing values as nulls."
        )


def _convert_text_columns(
    table: pl.LazyFrame, columns: list[str], options: ReadOptions, requirements: ColumnRequirements
) -> pl.LazyFrame:
    """Parse `columns` as numbers: in JSON, one "NA" makes a numeric column a string column."""
    if not columns:
        return table
    inference = NumericTypeInference(columns, options, None, requirements.hint)
    table = table.with_columns(cs.by_name(columns).fill_null("").str.strip_chars())
    line = 1
    for block in iterate_batches(table.select(cs.by_name(columns))):
        lines = line + np.arange(len(block))
        inference.update_statistics(block, lines)
        validate_no_error_cells(block, lines, options, requirements)
        line += len(block)
    return table.with_columns(inference.make_conversions())


def _scan_files(sources: Sequence[Source], spool_path: Path) -> pl.LazyFrame:
    first, paths = sources[0], [source.path for source in sources]
    if first.delta_file is not None:
        return scan_delta_files(paths, first.delta_file)
    if first.format is Format.PARQUET:
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)
    if first.format is Format.IPC:
        return pl.scan_ipc(paths, glob=False, hive_partitioning=False)
    if first.format is Format.NDJSON:
        return _scan_ndjson(first, spool_path)
    # A stream may change its dictionaries between batches, which Parquet allows.
    with (
        first.open_stream() as stream,
        pa.ipc.open_stream(stream) as batches,
        pyarrow.parquet.ParquetWriter(spool_path, batches.schema) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
    return pl.scan_parquet(spool_path, glob=False)


def _scan_ndjson(source: Source, spool_path: Path) -> pl.LazyFrame:
    if source.compression:  # Polars decompresses into memory, and does not support bzip2.
        with source.open_stream() as stream, spool_path.open("wb") as spool:
            shutil.copyfileobj(stream, spool)
        source = dataclasses.replace(source, path=spool_path, compression=None)
    # Infer types from all lines. Polars would expand a path as a glob, so pass a file object.
    try:
        with source.path.open("rb") as file:
            schema = pl.scan_ndjson(file, infer_schema_length=None).collect_schema()
            return pl.scan_ndjson(file, schema=schema)
    except pl.exceptions.PolarsError:
        _validate_json_lines(source)  # Polars' error has no line number or cause.
        raise


def _validate_json_lines(source: Source) -> None:
    def reject_constant(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON; write null")

    with io.BufferedReader(source.open_stream()) as stream:
        for line_number, line in enumerate(stream, 1):
            try:
                if line.strip() and not isinstance(
                    json.loads(line, parse_constant=reject_constant), dict
                ):
                    raise ValueError("it is an array or a scalar")
            except ValueError as error:
                cause = getattr(error, "msg", error)
                raise InputError(
                    f"line {line_number} is not one JSON object, as NDJSON requires ({cause})."
                ) from None
