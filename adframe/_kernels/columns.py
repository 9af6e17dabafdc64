"""Read float64 columns in place, so that a table needs no row-major copy.

A `layout` has one row per column: its address, and its stride in elements.
"""

import math

from adframe._arrays import Array
from adframe._kernels.jit import VECTOR_BYTES, compile_kernel
from adframe._kernels.simd import F64, I64, Emitter, Pointer, Value, Variable, define_intrinsic

_LANES = VECTOR_BYTES // 8
# The register block of `squared_norms`: PANEL outputs for TILE rows.
PANEL_SIZE, TILE_SIZE = 4, _LANES * (4 if VECTOR_BYTES == 64 else 3)
# LLVM splits a vector into scalars unless its length is a power of two, so a tile has several.
_TILE_OFFSETS = range(0, TILE_SIZE, _LANES)
_TRANSPOSE_SIZE = max(_LANES, 4)
_COPY_ROWS = 64  # the rows that `gather` copies at a time, so that they stay in cache
_ADDRESS, _STRIDE, _LENGTH = 0, 1, 1  # columns of `layout` and of `buffers`
_CENTER, _FACTOR = range(2)  # rows of `scaling`


@define_intrinsic(float)
def _load_value(emit: Emitter, layout: Pointer, column: Value, row: Value) -> Value:
    return emit.make_pointer(layout[column, _ADDRESS], F64)[row * layout[column, _STRIDE]]


@define_intrinsic(int)
def _is_finite(emit: Emitter, address: Value, count: Value) -> Value:
    values, lanes = emit.make_pointer(address, F64), 4 * _LANES
    # A value times zero is zero, unless the value is infinite or NaN.
    sums = emit.make_variable(F64, 0, lanes)
    with emit.loop(0, count & -lanes, lanes) as index:
        sums.value += values.load(index, lanes) * 0
    total = Variable(sums.value.sum_lanes())
    with emit.loop(count & -lanes, count) as index:
        total.value += values[index] * 0
    return total.value.equals(0).cast_to(I64)


@compile_kernel
def are_all_finite(buffers: Array) -> bool:
    """Return whether contiguous `buffers`, each an address and a length, are all finite."""
    is_finite = 1
    for index in range(len(buffers)):
        is_finite &= _is_finite(buffers[index, _ADDRESS], buffers[index, _LENGTH])
    return is_finite == 1


@define_intrinsic()
def _transpose_block(
    emit: Emitter, layout: Pointer, column: Value, row: Value, rows: Pointer
) -> None:
    """Copy a square block of contiguous columns into `rows`."""
    size, half = _TRANSPOSE_SIZE, _TRANSPOSE_SIZE // 2
    vectors = [
        emit.make_pointer(layout[(column + i) * 2 + _ADDRESS], F64).load(row, size)
        for i in range(size)
    ]
    for _ in range(half.bit_length()):
        vectors = [
            vectors[i // 2].shuffle_lanes(
                vectors[i // 2 + half],
                [i % 2 * half + lane // 2 + lane % 2 * size for lane in range(size)],
            )
            for i in range(size)
        ]
    for i, vector in enumerate(vectors):
        rows.get_row(row + i).store(column, vector)


@compile_kernel
def gather_rows(layout: Array, is_contiguous: bool, rows: Array) -> None:
    """Copy the columns of `layout` into the row-major array `rows`."""
    row_count, width = rows.shape
    for start in range(0, row_count, _COPY_ROWS):
        if is_contiguous and width >= _TRANSPOSE_SIZE and start + _COPY_ROWS <= row_count:
            for column in range(0, width, _TRANSPOSE_SIZE):
                for row in range(start, start + _COPY_ROWS, _TRANSPOSE_SIZE):
                    _transpose_block(layout, min(column, width - _TRANSPOSE_SIZE), row, rows)
            continue
        for column in range(width):
            for row in range(start, min(start + _COPY_ROWS, row_count)):
                rows[row, column] = _load_value(layout, column, row)


@compile_kernel
def impute_rows(
    rows: Array,
    nullable_columns: Array,
    fill_row: Array,
    numeric_count: int,
    is_null: Array,
    keys: Array,
) -> None:
    """Replace NaN in the `nullable_columns` of `rows`, and copy `rows` to `keys`.

    `is_null` marks the replacements. `keys` has these marks after `numeric_count` columns.
    """
    indicator_count = len(nullable_columns)
    for row in range(len(rows)):
        for column in range(numeric_count):
            keys[row, column] = rows[row, column]
        for column in range(numeric_count, rows.shape[1]):
            keys[row, column + indicator_count] = rows[row, column]
        for index in range(indicator_count):
            column = nullable_columns[index]
            value, fill_value = rows[row, column], fill_row[column]
            is_null[row, index] = keys[row, numeric_count + index] = is_nan = value != value
            rows[row, column] = keys[row, column] = fill_value if is_nan else value


@define_intrinsic()
def _load_tile(
    emit: Emitter, layout: Pointer, start: Value, row_count: Value, scaling: Pointer, tile: Pointer
) -> None:
    with emit.loop(0, scaling.shape[1]) as column:
        stride, target = layout[column, _STRIDE], tile.get_row(column)
        source = emit.make_pointer(layout[column, _ADDRESS], F64) + start * stride
        center, factor = scaling[_CENTER, column], scaling[_FACTOR, column]
        is_full_vector = stride.equals(1) & (row_count >= TILE_SIZE)
        with emit.if_then(is_full_vector):
            for offset in _TILE_OFFSETS:
                target.store(offset, (source.load(offset, _LANES) - center) * factor)
            # The hardware prefetcher cannot track one stream per column.
            for offset in range(2 * TILE_SIZE, 3 * TILE_SIZE, 8):
                source.prefetch(offset)
        with emit.if_then(~is_full_vector), emit.loop(0, row_count.min(TILE_SIZE)) as row:
            target[row] = (source[row * stride] - center) * factor


@define_intrinsic()
def _project_tile(
    emit: Emitter, tile: Pointer, matrix: Pointer, triangular: Value, norms: Pointer, start: Value
) -> None:
    def make_sums() -> list[Variable]:
        return [emit.make_variable(F64, 0, _LANES) for _ in _TILE_OFFSETS]

    for offset in _TILE_OFFSETS:  # the totals stay in memory, which leaves the registers to `sums`
        norms.store(start + offset, emit.make_constant(F64, 0, _LANES))
    with emit.loop(0, matrix.shape[0], PANEL_SIZE) as panel:
        sums = [make_sums() for _ in range(PANEL_SIZE)]
        with emit.loop(panel * triangular, matrix.shape[1]) as column:
            vectors = [tile.get_row(column).load(offset, _LANES) for offset in _TILE_OFFSETS]
            for i, outputs in enumerate(sums):
                entry = matrix[panel + i, column]
                for output, values in zip(outputs, vectors, strict=True):
                    output.value = values.call_math("fmuladd", entry, output.value)
        for index, offset in enumerate(_TILE_OFFSETS):
            total = norms.load(start + offset, _LANES)
            for output in (outputs[index] for outputs in sums):
                total = output.value.call_math("fmuladd", output.value, total)
            norms.store(start + offset, total.min(math.inf))  # overflow can cause a NaN


@compile_kernel
def compute_squared_norms(
    layout: Array,
    row_count: int,
    scaling: Array,
    matrix: Array,
    triangular: int,
    tile: Array,
    norms: Array,
) -> None:
    """Write |matrix @ z|^2 to `norms` for each row, with z = (row - scaling[0]) * scaling[1].

    Each row has its own vector lane, so its result does not depend on the batch. `matrix` is
    padded to a multiple of PANEL rows, and `norms` to a multiple of TILE.
    """
    for start in range(0, row_count, TILE_SIZE):
        _load_tile(layout, start, row_count - start, scaling, tile)
        _project_tile(tile, matrix, triangular, norms, start)


@compile_kernel
def compute_statistics(
    rows: Array, low: Array, high: Array, mean: Array, sd: Array, scale: Array
) -> None:
    """Compute column statistics. On entry `mean` and `sd` are 0, and `low` and `high` are a row.

    Values are scaled by the column's range, so that neither 1e160 nor 1e-170 is ever squared.
    """
    width = len(low)
    for row in range(len(rows)):
        for column in range(width):
            value = rows[row, column]
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]
    for column in range(width):
        scale[column] = 1 / max(high[column] / 2 - low[column] / 2, 1e-300)
    for row in range(len(rows)):
        for column in range(width):
            mean[column] += (rows[row, column] - rows[0, column]) * scale[column]
    for column in range(width):
        mean[column] /= len(rows)
    for row in range(len(rows)):
        for column in range(width):
            deviation = (rows[row, column] - rows[0, column]) * scale[column] - mean[column]
            sd[column] += deviation * deviation
    for column in range(width):
        sd[column] = math.sqrt(sd[column] / len(rows)) / scale[column]
        mean[column] = rows[0, column] + mean[column] / scale[column]
