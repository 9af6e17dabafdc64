"""Hive partition columns: the ``name=value`` directories in a file's path."""

import contextlib
from urllib.parse import unquote

import polars as pl

from adframe._formatting import quote_text
from adframe.cli._readers.options import ColumnRequirements, ReadOptions, normalize_name
from adframe.cli._readers.value_parsing import convert_labels
from adframe.errors import InputError

type PartitionValues = tuple[tuple[str, str | None], ...]

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parse_partition_values(path: str) -> PartitionValues:
    """Return the percent-decoded name and value of each partition directory of the file `path`."""
    values = {}
    for component in path.split("/")[:-1]:
        name, separator, value = component.partition("=")
        if name and separator:
            values[unquote(name)] = None if value in ("", _NULL_VALUE) else unquote(value)
    return tuple(values.items())


def normalize_partition_names(
    values: PartitionValues, requirements: ColumnRequirements
) -> dict[str, str | None]:
    """Match partition names to required names, ignoring case as for the columns of a file."""
    names = {normalize_name(name): name for name in requirements.names}
    return {
        name if name in requirements.names else names.get(normalize_name(name), name): value
        for name, value in values
    }


def add_partition_columns(
    table: pl.LazyFrame,
    values: dict[str, str | None],
    options: ReadOptions,
    requirements: ColumnRequirements,
) -> pl.LazyFrame:
    """Append the `values` that `table` lacks: as numbers for numeric features, else as text."""
    schema = table.collect_schema()
    names = [name for name in values if name not in schema]
    numeric_names = requirements.select_numeric_names(names)
    markers = ReadOptions(missing=options.missing or ())
    for name in names:
        text = values[name]
        if name in numeric_names:
            text = None if text in (options.missing or ()) else text
            table = table.with_columns(
                _parse_partition_number(name, text, requirements.hint).alias(name)
            )
            continue
        table = table.with_columns(pl.lit(text, pl.String).alias(name))
        if name in requirements.categories:
            table = table.with_columns(convert_labels(name, requirements.categories[name], markers))
    return table


def _parse_partition_number(name: str, text: str | None, hint: str) -> pl.Expr:
    if text is None:
        return pl.lit(None, pl.Int64)
    if text.lower() in ("true", "false"):
        return pl.lit(text.lower() == "true")
    for dtype in (pl.Int64, pl.Float64):
        with contextlib.suppress(pl.exceptions.InvalidOperationError):
            return pl.lit(pl.Series([text]).cast(dtype).item(), dtype)
    raise InputError(
        f"the partition column {quote_text(name)} is a numeric feature, but its value "
        f"{quote_text(text)} is not a number. {hint}".strip()
    )
