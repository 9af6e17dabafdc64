"""Run a function on all rows of a table, and concatenate the results in row order."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._features.column import is_numeric_dtype
from adframe._features.encoding import find_first_invalid_row
from adframe._messages import Parameter
from adframe._scoring.scorer import ExactRows, score_chunk
from adframe._state.domain_state import DomainState
from adframe._tables import ChunkTask, TableAdapter, open_table
from adframe._tables.numpy import fill_masked
from adframe.errors import InputError

type SliceFunction[ResultT] = Callable[[DomainState, Chunk], ResultT]


@dataclasses.dataclass(frozen=True, eq=False)
class ADResult:
    """The result of :meth:`~adframe.ApplicabilityDomain.evaluate`: arrays with a value per row.

    A disabled criterion has NaN values and accepts every row.
    """

    in_domain: Array
    leverage: Array
    leverage_ok: Array
    knn_distance: Array
    knn_ok: Array


def resolve_input_columns(
    state: DomainState, table: TableAdapter, *, with_id: bool = False
) -> list[str]:
    """Validate `table` against the fitted schema, and return the columns to read."""
    schema, names = state.schema, table.column_names
    if table.is_positional:
        schema.validate_width(len(names))
        return names
    schema.validate_dtypes(table.get_dtypes(schema.get_required_columns(names)), names)
    return schema.get_required_columns(names, with_id=with_id)


def _map_chunk(
    function: SliceFunction[Any], n_jobs: int | None, k: int, state: DomainState, chunk: Chunk
) -> list[tuple[int, Any]]:
    return list(state.map_slices(lambda rows: (len(rows), function(state, rows)), chunk, n_jobs, k))


def _map_table[ResultT](
    state: DomainState,
    table: TableAdapter,
    columns: Sequence[str],
    function: SliceFunction[ResultT],
    n_jobs: int | None,
    k: int = 0,
) -> list[tuple[int, ResultT]]:
    """Return the row offset and the result of `function` for each slice of `table`."""
    task = ChunkTask(state, partial(_map_chunk, function, n_jobs, k), columns)
    results, row_offset = [], 0
    for row_count, result in table.reduce_chunks(task, list.__add__):
        results.append((row_offset, result))
        row_offset += row_count
    return results


def build_invalid_row_error(row_index: int | None, reason: str) -> InputError:
    """Return the error for an invalid row. `row_index` is None in a chunk of a lazy table."""
    row = "A row" if row_index is None else f"Row {row_index}"
    return InputError(
        f"{row} is invalid: {reason}. Replace the value, or use annotate(), which returns "
        "ad_status='unknown' for invalid rows."
    )


def _compute_score_arrays(
    exact_rows: ExactRows, state: DomainState, chunk: Chunk
) -> tuple[tuple[int, str] | None, list[Array]]:
    scores = score_chunk(state, chunk, exact_rows)
    values = scores.criterion_values if exact_rows is ExactRows.ALL else []
    invalid_row = find_first_invalid_row(state.schema, chunk, scores.valid_indices)
    return invalid_row, [scores.is_inside, *values]


def collect_score_arrays(
    state: DomainState, data: Any, exact_rows: ExactRows, n_jobs: int | None
) -> list[Array]:
    """Return `in_domain` and, for `ExactRows.ALL`, criterion values. An invalid row raises."""
    table, function = open_table(data), partial(_compute_score_arrays, exact_rows)
    columns, results = resolve_input_columns(state, table), []
    for row_offset, (invalid_row, arrays) in _map_table(state, table, columns, function, n_jobs):
        if invalid_row:
            raise build_invalid_row_error(row_offset + invalid_row[0], invalid_row[1])
        results.append(arrays)
    return list(map(np.concatenate, zip(*results, strict=True)))


def evaluate_table(state: DomainState, data: Any, n_jobs: int | None) -> ADResult:
    in_domain, *criterion_values = collect_score_arrays(state, data, ExactRows.ALL, n_jobs)
    results = {
        criterion.name: (values, values <= criterion.threshold)
        for criterion, values in zip(state.fitted_criteria, criterion_values, strict=True)
    }
    for name in {"leverage", "knn"} - results.keys():
        results[name] = np.full(len(in_domain), np.nan), np.ones(len(in_domain), bool)
    return ADResult(in_domain, *results["leverage"], *results["knn"])


def build_long_table(
    state: DomainState, chunk: Chunk, rows: Array, columns: list[pl.Series]
) -> pl.DataFrame:
    """Prepend `row` and the id column of `chunk`, if it has one, to `columns`."""
    key_columns = [pl.Series("row", rows, pl.Int64)]
    if (ids := state.schema.get_ids(chunk)) is not None:
        has_conflict = ids.name in ("row", *(column.name for column in columns))
        key_columns.append(ids[rows].alias(f"{ids.name}_id" if has_conflict else ids.name))
    return pl.DataFrame(key_columns + columns)


def collect_long_table(
    state: DomainState, data: Any, function: SliceFunction[pl.DataFrame], k: int, n_jobs: int | None
) -> pl.DataFrame:
    """Concatenate the long tables from `function`, with `row` as an index into `data`."""
    table = open_table(data)
    columns = resolve_input_columns(state, table, with_id=True)
    frames = [
        frame.with_columns(frame["row"] + row_offset) if row_offset else frame
        for row_offset, frame in _map_table(state, table, columns, function, n_jobs, k)
    ]
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="vertical_relaxed")


def _convert_to_floats(name: str, values: pl.Series) -> Array:
    if not (is_numeric_dtype(values.dtype) or values.is_empty()):
        raise InputError(t"{Parameter(name)} must be numeric, got {values.dtype}.")
    return values.cast(pl.Float64).to_numpy()


def _append_column_values(
    function: SliceFunction[Array],
    parameter: Parameter,
    is_input: bool,
    state: DomainState,
    chunk: Any,
) -> Array:
    values = _convert_to_floats(parameter.name, chunk[parameter.value])
    if not is_input:
        chunk = chunk.drop(pl.selectors.by_name(parameter.value))
    return np.vstack([function(state, chunk), values])


def collect_results(
    state: DomainState,
    table: TableAdapter,
    columns: Sequence[str],
    function: SliceFunction[Array],
    parameter: Parameter,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Return the results of `function`, with a column per row, and the values of `parameter`.

    `parameter.value` is a column name or a 1-D array. Null and masked values become NaN.
    """
    name, source = parameter.name, fill_masked(parameter.value)
    if isinstance(source, str):
        if table.is_positional or source not in table.column_names:
            raise InputError(t"{parameter} is not a column of {Parameter('data')}.")
        function = partial(_append_column_values, function, parameter, source in columns)
        columns, values = list(dict.fromkeys([*columns, source])), None
    elif np.ndim(source) == 1:
        values = _convert_to_floats(name, pl.Series(np.asarray(source).tolist(), strict=False))
    else:
        raise InputError(t"{Parameter(name)} must be a column name or a 1-D array.")
    slices = _map_table(state, table, columns, function, n_jobs)
    results = np.hstack([np.atleast_2d(array) for _, array in slices])
    return (results[:-1], results[-1]) if values is None else (results, values)


def validate_value_count(parameter: Parameter, value_count: int, row_count: int) -> None:
    if value_count != row_count:
        raise InputError(
            t"{Parameter(parameter.name)} has {value_count:,} values for {row_count:,} rows."
        )


def collect_paired_values(
    state: DomainState,
    data: Any,
    function: SliceFunction[Array],
    parameter: Parameter,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Return the result of `function` and the value of `parameter` for each row of `data`."""
    table = open_table(data)
    columns = resolve_input_columns(state, table)
    (results,), values = collect_results(state, table, columns, function, parameter, n_jobs)
    validate_value_count(parameter, len(values), len(results))
    return results, values
