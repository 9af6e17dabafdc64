"""Validate a table against the user's base schema, before the domain checks run."""

import collections
import copy
import functools
from typing import Any

import polars as pl
from pandera.config import ValidationDepth, config_context, get_config_context, get_config_global
from pandera.errors import SchemaDefinitionError, SchemaError, SchemaErrors

from adframe._tables import open_table
from adframe.pandera._patches import requires_only_column_names, transform_dask_meta


def validate_base(base: Any, table: Any, **options: Any) -> Any:
    """Validate schema and data, unless another depth is configured. May modify `base`."""
    adapter, is_polars = open_table(table), isinstance(table, pl.DataFrame | pl.LazyFrame)
    if not get_config_context().validation_enabled:
        return table
    # For such a schema, pandera would copy and scan the table to no effect.
    if requires_only_column_names(base) and set(base.columns) <= set(adapter.column_names):
        return table if is_polars else table.copy(deep=False)
    depth = get_config_context(None).validation_depth or get_config_global().validation_depth
    with config_context(validation_depth=depth or ValidationDepth.SCHEMA_AND_DATA):
        if is_polars:
            return _validate_polars(table, base, options)
        if adapter.is_distributed:
            meta = transform_dask_meta(table, functools.partial(_coerce_empty_frame, base))
            options["inplace"] = False
            return table.map_partitions(_validate_pandas, base, options, meta=meta)
        return _validate_pandas(table, base, options)


def _validate_polars(table: Any, base: Any, options: dict[str, Any]) -> Any:
    if isinstance(table, pl.LazyFrame):
        table = _coerce_streaming(base, table)
    drops_rows, base.drop_invalid_rows = base.drop_invalid_rows, False
    try:
        return base.validate(table, **options)
    except SchemaErrors as errors:
        # When it drops rows, pandera discards errors without output, such as a check's exception.
        if not drops_rows or any(error.check_output is None for error in errors.schema_errors):
            raise
    base.drop_invalid_rows = True
    return base.validate(table, **options)


def _coerce_streaming(base: Any, table: pl.LazyFrame) -> pl.LazyFrame:
    """Pandera collects the whole table to test each cast, so it gets only the casts that fail."""
    has_coercion = base.coerce or any(column.coerce for column in base.columns.values())
    has_parsers = base.parsers or any(column.parsers for column in base.columns.values())
    reads_rows = get_config_context().validation_depth is not ValidationDepth.SCHEMA_ONLY
    if has_parsers or not (has_coercion and reads_rows):
        return table
    try:
        with config_context(validation_depth=ValidationDepth.SCHEMA_ONLY):
            coerced: pl.LazyFrame = base.coerce_dtype(table)
        adapter: Any = open_table(coerced)
        collections.deque(adapter.iterate_chunks(adapter.column_names), maxlen=0)
    except SchemaError, SchemaErrors, pl.exceptions.PolarsError:
        return table
    base.coerce, base.columns = False, copy.deepcopy(base.columns)
    for column in base.columns.values():
        column.coerce = False
    return coerced


def _validate_pandas(table: Any, base: Any, options: dict[str, Any]) -> Any:
    result = base.validate(table, **options)
    drops_rows = any(component.drop_invalid_rows for component in (base, *base.columns.values()))
    if not drops_rows or len(result) == len(table) or table.index.is_unique:
        return result
    # pandera drops by label, which includes valid rows that share a label with an invalid row.
    if base.index is None and not base.parsers:
        valid_rows = base.validate(table.reset_index(drop=True), **options)
        dropped_mask = table.index.isin(table.index.delete(valid_rows.index))
        if table.index[~dropped_mask].equals(result.index):  # false if a check reads the index
            return valid_rows.set_axis(table.index[valid_rows.index])
    raise SchemaDefinitionError(
        "drop_invalid_rows would drop valid rows that share an index label with invalid rows. "
        "Make the index unique, for example with reset_index()."
    )


def _coerce_empty_frame(base: Any, frame: Any) -> Any:
    """Return the columns and dtypes after coercion; pandera declares those before it."""
    with config_context(validation_depth=ValidationDepth.SCHEMA_ONLY):
        try:
            return base.validate(frame, lazy=True)
        except SchemaErrors as errors:  # each partition raises these errors again
            return errors.data
