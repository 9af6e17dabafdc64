"""xarray Datasets. Variables are columns, and the cells of their broadcast shape are rows."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import xarray as xr
lazy import dask.array as dask_array

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._formatting import format_names
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._tables.arrow_conversion import convert_objects
from adframe._tables.base import ChunkTask, ColumnTypes, LocalTableAdapter, choose_batch_row_count
from adframe._tables.polars import convert_to_arrow
from adframe.errors import InputError
lazy from adframe._parallel.dask_broadcast import defer_broadcast
lazy from adframe._parallel.dask_executor import call_single_threaded

type Sizes = dict[Hashable, int]

_NON_NULL_BOOLEAN_COLUMNS = ("in_domain", "reliable")  # they may have a prefix
_MAX_EXACT_INTEGER = 2**53


def _convert_values(name: str, values: Array) -> pl.Series:
    if values.dtype.kind in "biuf":  # netCDF data may be big-endian
        return pl.Series(name, values.astype(values.dtype.newbyteorder("="), copy=False))
    if values.dtype.kind in "SUT":
        text = np.strings.decode(values, errors="replace") if values.dtype.kind == "S" else values
        return pl.Series(name, text.tolist(), pl.String)
    return convert_objects(name, values if values.dtype.kind in "mM" else values.tolist())


def _flatten_variables(variables: dict[str, xr.Variable], sizes: Sizes) -> pl.DataFrame:
    return pl.DataFrame(
        [
            _convert_values(name, variable.compute().set_dims(sizes).to_numpy().ravel())
            for name, variable in variables.items()
        ]
    )


def _iterate_blocks(sizes: Sizes, max_cells: int) -> Iterator[dict[Hashable, slice]]:
    """Yield at least one block of at most `max_cells` cells, in row-major order."""
    if math.prod(sizes.values()) <= max_cells:
        yield {}
        return
    (dimension, size), *others = sizes.items()
    step = max(1, max_cells // math.prod(dict(others).values()))
    for start in range(0, size, step):
        for inner_block in _iterate_blocks(dict(others), max_cells):
            yield {dimension: slice(start, start + step), **inner_block}


def _get_result_dtype(schema: ColumnTypes) -> np.dtype[Any]:
    """Return a structured type that is independent of the values. A null number becomes NaN."""

    def get_field_type(name: str, dtype: pl.DataType) -> type:
        if dtype == pl.Boolean:
            return bool if name.endswith(_NON_NULL_BOOLEAN_COLUMNS) else float
        return float if dtype.is_float() or dtype.is_integer() else object

    return np.dtype([(name, get_field_type(name, dtype)) for name, dtype in schema.items()])


def _convert_result(column: pl.Series, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "O":
        if column.dtype != pl.String:
            return np.fromiter(column.to_list(), object, len(column))
        # Cells share the string objects, which would otherwise take most of the memory.
        levels = column.drop_nulls().unique()
        codes = column.cast(pl.Enum(levels)).to_physical().cast(pl.Int64).fill_null(len(levels))
        return np.array([*levels, None], object)[codes.to_numpy()]
    if dtype.kind == "b":
        return column.to_numpy()
    values = column.cast(pl.Float64).to_numpy()
    if column.dtype.is_integer() and (np.abs(values) >= _MAX_EXACT_INTEGER).any():
        raise InputError(
            f"{column.name!r} has integers that float64 would round, and a Dataset needs floats "
            "for missing values. Fit with those ids or labels as text."
        )
    return values


def _score_dask_block(
    task: ChunkTask,
    dimensions: Sequence[Hashable],
    variable_dimensions: Sequence[tuple[Hashable, ...]],
    state: Any,
    *blocks: Array,
) -> Array:
    values = map(xr.Variable, variable_dimensions, blocks, strict=True)
    variables = dict(zip(task.columns, values, strict=True))
    sizes = _get_sizes(dimensions, variables)
    frame = call_single_threaded(task.function, state, _flatten_variables(variables, sizes))
    result = np.empty(len(frame), _get_result_dtype(task.output_schema))
    for column in frame:
        result[column.name] = _convert_result(column, result.dtype[column.name])
    return result.reshape(tuple(sizes.values()))


def _get_sizes(dimensions: Sequence[Hashable], variables: dict[str, xr.Variable]) -> Sizes:
    """Return the size of those of `dimensions` that any of `variables` has."""
    sizes = {name: size for each in variables.values() for name, size in each.sizes.items()}
    return {name: sizes[name] for name in dimensions if name in sizes}


class XarrayAdapter(LocalTableAdapter):
    """The rows span the dimensions of the columns that a call reads, and no others."""

    is_in_memory = False
    is_grid = True

    def __init__(self, data: xr.Dataset) -> None:
        validate_polars_threads()
        labels = [*data.coords, *data.data_vars]
        super().__init__(data, list(map(str, labels)))
        self._variables = {str(label): data.variables[label] for label in labels}
        by_rank = sorted((data.variables[label] for label in data.data_vars), key=lambda v: -v.ndim)
        self._dimensions = list(
            dict.fromkeys([*(name for each in by_rank for name in each.dims), *data.sizes])
        )

    def get_index_names(self) -> set[str]:
        """Return the coordinates, their cell bounds, and scalars such as a grid mapping."""
        bounds = {str(each.attrs.get("bounds")) for each in self._variables.values()}
        scalars = {name for name, each in self._variables.items() if not each.ndim}
        return {*map(str, self.data.coords), *bounds, *scalars}

    def _select_variables(self, columns: Sequence[str]) -> dict[str, xr.Variable]:
        self.validate_unique_names(columns)
        return {name: self._variables[name] for name in columns}

    def get_dtypes(self, columns: Sequence[str], *, allow_read: bool = False) -> ColumnTypes:
        schema = {}
        for name, variable in self._select_variables(columns).items():
            if isinstance(variable.dtype, np.dtype) and variable.dtype != object:
                schema[name] = _convert_values(name, np.empty(0, variable.dtype)).dtype
            else:  # the first block with a value determines the type
                frames = self._iterate_frames([name], 1 << 16)
                dtypes = (frame.dtypes[0] for frame in frames if frame.dtypes[0] != pl.Null)
                schema[name] = next(dtypes, pl.Null())
        return schema

    def _iterate_frames(self, columns: Sequence[str], max_cells: int) -> Iterator[pl.DataFrame]:
        variables = self._select_variables(columns)
        for block in _iterate_blocks(_get_sizes(self._dimensions, variables), max_cells):
            parts = {n: v.isel(block, missing_dims="ignore") for n, v in variables.items()}
            yield _flatten_variables(parts, _get_sizes(self._dimensions, parts))

    def iterate_chunks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        schema = self.get_dtypes(columns)
        for frame in self._iterate_frames(columns, choose_batch_row_count(schema)):
            yield pl.DataFrame([c.cast(schema[c.name]) if c.dtype == pl.Null else c for c in frame])

    def iterate_records(self, columns: Sequence[str]) -> Iterator[tuple[Any, Chunk]]:
        dimensions = _get_sizes(self._dimensions, self._select_variables(columns)).keys()
        other_names = {n for n, v in self._variables.items() if not set(v.dims) <= dimensions}
        if unwritable_names := sorted(other_names - self.get_index_names()):
            raise InputError(
                f"The variables {format_names(unwritable_names)} have dimensions that the features "
                "lack, so they have no single value in a row. Remove them with drop_vars()."
            )
        # The levels of a stacked dimension are coordinates too.
        indexes = self.data.indexes
        other_names |= {str(n) for n in self.data.sizes if n in indexes and indexes[n].nlevels > 1}
        for frame in self.iterate_chunks([n for n in self.column_names if n not in other_names]):
            yield convert_to_arrow(frame), frame[list(columns)]

    def _append_columns(self, task: ChunkTask, keep_input: bool) -> Any:
        variables = self._select_variables(task.columns)
        sizes, dtype = (
            _get_sizes(self._dimensions, variables),
            _get_result_dtype(task.output_schema),
        )
        if any(variable.chunks for variable in variables.values()):
            arrays = self._score_lazily(task, variables, list(sizes))
        else:
            arrays = {n: np.empty(tuple(sizes.values()), dtype[n]) for n in task.output_schema}
            start = 0
            for frame in map(task, self.iterate_chunks(task.columns)):
                for column in frame:
                    values = _convert_result(column, dtype[column.name])
                    arrays[column.name].reshape(-1)[start : start + len(frame)] = values
                start += len(frame)
        base = self.data if keep_input else self.data.drop_vars(list(self.data.data_vars))
        return base.assign({name: (list(sizes), arrays[name]) for name in task.output_schema})

    def _score_lazily(
        self, task: ChunkTask, variables: dict[str, xr.Variable], dimensions: list[Hashable]
    ) -> Any:
        """Return a structured Dask array with a field for each of the task's columns."""
        function = functools.partial(
            _score_dask_block,
            dataclasses.replace(task, state=None),
            dimensions,
            [variable.dims for variable in variables.values()],
        )
        arguments = [defer_broadcast(task.state), None]
        for variable in variables.values():
            chunked = variable if variable.chunks else variable.to_base_variable().chunk()
            arguments += [chunked.data, variable.dims]
        meta = np.empty((0,) * len(dimensions), _get_result_dtype(task.output_schema))
        return dask_array.blockwise(function, tuple(dimensions), *arguments, meta=meta)

    def _split_rows(self, task: ChunkTask, mask_column: str) -> tuple[Any, Any]:
        raise InputError(
            "split() cannot remove cells from the grid of a Dataset. Call annotate(), and mask "
            f"its result with .where(result[{mask_column!r}])."
        )
