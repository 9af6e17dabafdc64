"""The fitted columns, which validate and encode each scored table."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.block import BitBlock, Block
from adframe._features import Chunk
from adframe._features.column import Column, format_levels, format_mixed_levels
from adframe._formatting import format_names
from adframe._parallel.fork_detection import validate_polars_threads
from adframe.errors import InputError

MAX_BULK_CONVERSION_ROWS = 512  # up to here, one conversion of the frame beats one per column


def make_positional_names(count: int) -> list[str]:
    return [f"x{index}" for index in range(count)]


def convert_array_to_frame(array: Array, names: Sequence[str]) -> pl.DataFrame:
    """Name the columns of `array`. An object array gets one inferred dtype per column."""
    if array.dtype != object:
        return pl.DataFrame(array, schema=list(names), orient="row")
    validate_polars_threads()
    columns = map(_convert_cells, array.T.tolist())
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _convert_cells(cells: list[Any]) -> pl.Series:
    cells = [None if cell is np.ma.masked or cell != cell else cell for cell in cells]
    levels = format_mixed_levels(cells)
    return pl.Series(cells, strict=False) if levels is None else levels


@dataclasses.dataclass(frozen=True)
class FeatureSchema:
    """The feature columns in the user's order. In a block, the categories come last."""

    columns: tuple[Column, ...]
    id_column: str | None = None
    array_width: int = 0  # column count of the training array; 0 for a table with column names
    is_fingerprint: bool = False
    fill_values: tuple[float, ...] = ()  # the replacement of a null, by nullable numeric feature

    @functools.cached_property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @functools.cached_property
    def categorical_columns(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "category"]

    @functools.cached_property
    def columns_in_block_order(self) -> list[Column]:
        return sorted(self.columns, key=lambda column: column.kind == "category")

    @functools.cached_property
    def feature_names(self) -> list[str]:
        """The name of each column of a block."""
        return [name for column in self.columns_in_block_order for name in column.feature_names]

    @functools.cached_property
    def numeric_count(self) -> int:
        return len(self.feature_names) - len(self.categorical_columns)

    @functools.cached_property
    def feature_slices(self) -> dict[str, slice]:
        """The columns of a block that each input column occupies."""
        columns = self.columns_in_block_order
        stops = itertools.accumulate(column.width for column in columns)
        return {c.name: slice(stop - c.width, stop) for c, stop in zip(columns, stops, strict=True)}

    @functools.cached_property
    def is_nullable(self) -> Array:
        """Whether each column of a block, numeric or categorical, accepts nulls."""
        is_nullable = np.zeros(len(self.feature_names), bool)
        for column in self.columns:
            if column.nullable_offsets:
                is_nullable[self.feature_slices[column.name]][list(column.nullable_offsets)] = True
        return is_nullable

    @functools.cached_property
    def nullable_columns(self) -> Array:
        """The indices of the nullable numeric features."""
        return np.flatnonzero(self.is_nullable[: self.numeric_count])

    @functools.cached_property
    def _fill_row(self) -> Array:
        """The replacement of NaN in each column of a block, which is NaN unless it is nullable."""
        row = np.full(len(self.feature_names), np.nan)
        row[self.nullable_columns] = self.fill_values
        return row

    @functools.cached_property
    def is_all_numeric(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    def resolve_source_names(self, names: Sequence[str]) -> list[str]:
        """Return the names of the features in a table that has these `names`."""
        has_array_width = self.array_width == len(names) == len(self.column_names)
        is_positional = has_array_width and set(names).isdisjoint(self.column_names)
        return list(names) if is_positional else self.column_names

    def get_required_columns(self, names: Sequence[str], *, with_id: bool = False) -> list[str]:
        """Return the columns to read from a table that has these `names`."""
        required, present = self.resolve_source_names(names), set(names)
        if with_id and self.id_column is not None and self.id_column not in required:
            required = [*required, self.id_column]
        return [name for name in required if name in present]

    def validate_dtypes(
        self, schema: Mapping[str, pl.DataType], other_names: Iterable[str] = ()
    ) -> None:
        """Raise one error that lists every missing or mistyped column."""
        missing, problems = [], []
        names = self.resolve_source_names(list(schema))
        for name, column in zip(names, self.columns, strict=True):
            if name not in schema:
                missing.append(name)
            elif expected := column.describe_mismatch(schema[name]):
                problems.append(f"{name!r} is {schema[name]} and must be {expected}")
        if not (missing or problems):
            return
        hint = "Cast it, and read markers such as 'NA' as nulls." if problems else ""
        if missing:
            problems.insert(0, f"it lacks {format_names(missing, limit=200)}")
            hint = f"{_get_rename_hint(missing, [*schema, *other_names])} {hint}"
            if self.array_width:
                hint += (
                    f" A domain fitted on an array takes exactly {len(self.column_names)} columns."
                )
        raise InputError(f"The table does not match the fit: {'; '.join(problems)}. {hint}".strip())

    def validate_width(self, width: int) -> None:
        if width != (expected_width := self.array_width or len(self.feature_names)):
            raise InputError(
                f"X has {width} features, but adframe is expecting {expected_width} features as "
                f"input. An array is matched by position: this one has {width} columns, and the "
                f"fit has the features {format_names(self.feature_names)}."
            )

    @functools.cached_property
    def _selects_array_columns(self) -> bool:
        positional_names = make_positional_names(self.array_width)
        return bool(self.array_width) and self.column_names != positional_names

    def encode_chunk(self, chunk: Chunk) -> Block:
        parts = self._convert_columns(chunk)
        if isinstance(parts, tuple):
            return BitBlock.from_packed(*parts, self.numeric_count)
        return self.encode_parts(parts)

    def encode_parts(self, parts: list[Array]) -> Block:
        """Encode 1-D and 2-D arrays of numbers and level codes, which are in block order."""
        if not self.is_fingerprint:
            block = Block(parts, self.numeric_count)
            if self.fill_values:
                return block.impute_nulls(self.nullable_columns, self._fill_row)
            return block
        values = parts[0] if len(parts) == 1 and parts[0].ndim == 2 else np.column_stack(parts)
        is_set = values == 1
        valid = (is_set | (values == 0)).all(axis=1)
        return BitBlock.from_packed(np.packbits(is_set, axis=1), valid, self.numeric_count)

    def _convert_columns(self, chunk: Chunk) -> list[Array] | tuple[Array, Array]:
        if isinstance(chunk, np.ndarray):
            self.validate_width(chunk.shape[1])
            needs_frame = self.categorical_columns or self._selects_array_columns
            if chunk.dtype.kind in "biuf" and not needs_frame:
                return [chunk]
        frame = self.to_frame(chunk)
        is_ordered = self.is_all_numeric and frame.columns == self.column_names
        if is_ordered and all(type(dtype) is pl.Float64 for dtype in frame.dtypes):
            if len(frame) <= MAX_BULK_CONVERSION_ROWS:
                return [frame.to_numpy(order="c")]
            return [column.to_numpy() for column in frame.get_columns()]
        series = dict(zip(frame.columns, frame.get_columns(), strict=True))
        self.validate_dtypes({name: column.dtype for name, column in series.items()})
        if (first := self.columns[0]).kind == "packed":
            return first.to_bytes(series[first.name])
        return [column.to_numpy(series[column.name]) for column in self.columns_in_block_order]

    def to_frame(self, chunk: Chunk) -> pl.DataFrame:
        """Convert `chunk` to a frame with the fitted column names."""
        if isinstance(chunk, pl.DataFrame):
            if self.array_width:
                names = self.resolve_source_names(chunk.columns)
                if names is not self.column_names:
                    return chunk.rename(dict(zip(names, self.column_names, strict=True)))
            return chunk
        if self.array_width:
            return convert_array_to_frame(chunk, make_positional_names(self.array_width))
        validate_polars_threads()
        names = [name for column in self.columns for name in column.feature_names]
        flat_frame = convert_array_to_frame(chunk, names)
        return flat_frame.select(
            pl.concat_arr([flat_frame[name] for name in column.feature_names]).alias(column.name)
            if column.kind == "vector"
            else flat_frame[column.name]
            for column in self.columns
        )

    def format_categorical_columns(self, chunk: Chunk) -> list[pl.Series]:
        """Return each category's values, as text."""
        frame = self.to_frame(chunk) if self.categorical_columns else pl.DataFrame()
        return [format_levels(frame[column.name]) for column in self.categorical_columns]

    def decode_block(self, block: Block) -> pl.DataFrame:
        """Decode a block of training rows into the fitted columns."""
        if self.columns[0].kind == "packed":
            rows = block.search_keys.view(np.uint8)[:, : self.numeric_count // 8]
            return pl.Series(self.column_names[0], list(map(bytes, rows)), pl.Binary).to_frame()
        series, all_values = {}, block.restore_nulls()
        for column in self.columns:
            values = all_values[:, self.feature_slices[column.name]]
            if column.kind == "category":
                levels = pl.Series([*column.levels, None], dtype=pl.Enum(column.levels))
                series[column.name] = levels.gather(values[:, 0].astype(np.uint32))
            elif column.kind == "vector":
                flat_values = pl.Series(values.ravel(), nan_to_null=True)
                series[column.name] = flat_values.reshape(values.shape)
            else:
                series[column.name] = pl.Series(values[:, 0], nan_to_null=True)
        return pl.DataFrame(series)

    def find_invalid_values(self, chunk: Chunk) -> Array:
        """Return a mask of the invalid values, with one column per feature."""
        if self.is_fingerprint and self.columns[0].kind != "packed":
            return ~np.isin(np.column_stack(self._convert_columns(chunk)), (0, 1))
        return np.asarray(~np.isfinite(self.encode_chunk(chunk).values))

    def describe_invalid_row(self, chunk: Chunk, row: int) -> str:
        """Describe the first invalid value in `row`."""
        feature = int(self.find_invalid_values(chunk[row : row + 1]).argmax())
        if self.columns[0].kind == "packed":
            byte_count = self.numeric_count // 8
            return f"column {self.column_names[0]!r} is null or not {byte_count} bytes long"
        reason = "not 0 or 1" if self.is_fingerprint else "null, NaN or infinite"
        reason = "infinite" if self.is_nullable[feature] else reason
        source_column = [c for c in self.columns_in_block_order for _ in range(c.width)][feature]
        if source_column.kind == "vector":
            reason += f", or {source_column.name!r} does not hold {source_column.width} values"
        return f"column {self.feature_names[feature]!r} is {reason}"

    def get_ids(self, chunk: Chunk) -> pl.Series | None:
        if self.id_column is None or not (self.array_width or isinstance(chunk, pl.DataFrame)):
            return None
        return self.to_frame(chunk).get_column(self.id_column, default=None)


def _get_rename_hint(missing: Sequence[str], present: Sequence[str]) -> str:
    names_by_key = {name.strip().casefold(): name for name in present}
    pairs = [
        (names_by_key[key], name)
        for name in missing
        if (key := name.strip().casefold()) in names_by_key
    ]
    if pairs:
        return "Rename " + ", ".join(f"{actual!r} to {name!r}" for actual, name in pairs[:8]) + "."
    return "Columns are matched by name."
