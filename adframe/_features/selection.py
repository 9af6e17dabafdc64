"""Choose a fit's feature columns from a table's schema and the user's arguments."""

import itertools
from collections.abc import Iterable, Mapping
from string.templatelib import Template
from typing import Any

import polars as pl

from adframe._features.column import Column, clear_name, infer_column_kind, is_temporal_dtype
from adframe._formatting import format_names
from adframe._messages import Message, Parameter
from adframe.errors import InputError

Selection = str | int | pl.Expr | Iterable[str | int | pl.Expr]
MAX_FEATURES = 100_000
_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def resolve_selection(
    parameter_name: str, selection: Any, schema: Mapping[str, pl.DataType]
) -> list[str]:
    """Resolve names, indices and Polars selectors to unique column names, in order."""
    is_single = isinstance(selection, str | pl.Expr) or not isinstance(selection, Iterable)
    names, parameter = list(schema), Parameter(parameter_name)
    selected: list[str] = []
    for item in [selection] if is_single else selection:
        if isinstance(item, pl.Expr):
            if not item.meta.is_column_selection():
                raise InputError(
                    t"{parameter} takes names and selectors. Compute {item} beforehand."
                )
            try:
                selected += pl.selectors.expand_selector(schema, item, strict=False)
            except pl.exceptions.ColumnNotFoundError as error:
                raise InputError(
                    t"{parameter} names a column that the table lacks: {error}"
                ) from None
        elif isinstance(item, int) and str(item) not in schema and 0 <= item < len(names):
            selected.append(names[item])
        else:
            selected.append(str(item))
    if unknown := [name for name in selected if name not in schema]:
        raise InputError(
            t"{parameter} names columns that the table lacks: {format_names(unknown, limit=200)}. "
            t"It has {format_names(names, limit=20)}."
        )
    return list(dict.fromkeys(selected))


def build_feature_columns(
    schema: Mapping[str, pl.DataType], categorical: list[str], sample: pl.DataFrame
) -> list[Column]:
    """Return the feature columns. Lists and packed bits get their width from the data later.

    `sample` holds the first rows of the text columns, if they can be read, for an error message.
    """
    if not schema:
        raise InputError(
            t"No feature column is left. Check {Parameter('features')}, {Parameter('exclude')}, "
            t"{Parameter('id')} and {Parameter('groups')}."
        )
    categories = set(categorical)
    if excluded := sorted(categories.difference(schema)):
        raise InputError(
            t"{Parameter('categorical')} names {format_names(excluded)}, which is also excluded "
            t"from the features."
        )
    columns, unsupported = [], {}
    for name, dtype in schema.items():
        kind = "category" if name in categories else infer_column_kind(dtype)
        width = {"vector": getattr(dtype, "size", 0), "packed": 0}.get(kind or "", 1)
        is_temporal = kind == "number" and is_temporal_dtype(dtype)
        column = kind and Column(name, kind, width, is_temporal=is_temporal)
        if column is None or column.describe_mismatch(dtype):
            unsupported[name] = dtype
        else:
            columns.append(column)
    if unsupported:
        raise InputError(_describe_unsupported_columns(unsupported, sample))
    return columns


def _describe_unsupported_columns(
    dtypes: Mapping[str, pl.DataType], sample: pl.DataFrame
) -> Message:
    string_columns = [name for name, dtype in dtypes.items() if dtype == pl.String]
    numeric_strings = {
        column.name: f"{column.name!r} (with {format_names(markers, 2)})"
        if markers
        else repr(column.name)
        for column in sample
        if column.name in dtypes and (markers := _find_missing_markers(column)) is not None
    }
    sentences: list[str | Template] = []
    if numeric_strings:
        sentences.append(
            t"These columns hold numbers as text: "
            t"{format_names([*numeric_strings.values()], 5, str)}. "
            t"Cast them, reading markers of a missing value as nulls. If they are codes, name "
            t"them in {Parameter('categorical', ...)} or {Parameter('exclude', ...)}."
        )
    if non_numeric := [
        f"{name!r} ({dtype})" for name, dtype in dtypes.items() if name not in numeric_strings
    ]:
        sentences.append(
            t"These columns are not numbers: {format_names(non_numeric, 5, str)}. Omit them with "
            t"{Parameter('exclude', ...)} or {Parameter('id', ...)}, or name categorical "
            t"features in {Parameter('categorical', ...)}."
        )
    hints = filter(None, itertools.starmap(_get_conversion_hint, dtypes.items()))
    sentences += itertools.islice(hints, 3)
    if string_columns and sample.is_empty():
        sentences.append("If one holds numbers, cast it, and read markers such as 'NA' as nulls.")
    if len(string_columns) - len(numeric_strings) > 1:
        sentences.append(
            "In Python, 'categorical=polars.selectors.string()' takes all text columns"
            + (", so cast the numbers first." if numeric_strings else ".")
        )
    return Message(sentences[0], *(t" {sentence}" for sentence in sentences[1:]))


def _get_conversion_hint(name: str, dtype: pl.DataType) -> str | None:
    if isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period":
        return f"{name!r} is a pandas Period: convert it with astype(str) to use it as a category."
    if isinstance(dtype, pl.Date | pl.Datetime):
        return (
            f"New dates lie beyond all training dates, so encode what the model uses of {name!r}, "
            f"as in pl.col({name!r}).dt.weekday()."
        )
    if isinstance(dtype, pl.Struct) and list(dtype.to_schema()) == _SPARK_VECTOR_FIELDS:
        return f"{name!r} is a Spark vector: convert it with pyspark.ml.functions.vector_to_array."
    return None


def _find_missing_markers(column: pl.Series) -> list[str] | None:
    """Return up to 3 non-numeric strings of an otherwise numeric `column`, else None."""
    values = clear_name(column).drop_nulls().unique(maintain_order=True)
    markers = values.filter(values.str.strip_chars().cast(pl.Float64, strict=False).is_null())
    is_numeric = len(markers) <= 3 and 2 * len(markers) < len(values)
    return [marker[:20] for marker in markers] if is_numeric else None


def validate_metric(columns: list[Column], metric: str) -> None:
    """Raise InputError if `columns` has too many features, or `metric` does not support them."""
    if (count := sum(column.width for column in columns)) > MAX_FEATURES:
        raise InputError(f"A domain takes up to {MAX_FEATURES:,} features, and this has {count:,}.")
    categories = [column.name for column in columns if column.kind == "category"]
    if categories and metric in ("cosine", "tanimoto"):
        raise InputError(
            t"{Parameter('metric', metric)} has no meaning for the categories "
            t"{format_names(categories)}. Exclude them, or use the euclidean or manhattan metric."
        )
    packed = [column.name for column in columns if column.kind == "packed"]
    if packed and (metric != "tanimoto" or len(columns) > 1):
        raise InputError(
            t"The Binary column {format_names(packed)} can only be the one feature of "
            t"{Parameter('metric', 'tanimoto')}, as packed bits. Name it alone in "
            t"{Parameter('features', ...)}, or exclude it."
        )
