"""Compute the numeric columns of keys: centered and weighted rows, or their projection.

A projection has the coordinates on a few orthonormal axes, and the norm of the residual. In exact
arithmetic, the distance between two projections never exceeds that between their rows.
"""

import math

from adframe._arrays import Array
from adframe._kernels.jit import compile_kernel
from adframe._kernels.keys.structs import LANES
from adframe._kernels.simd import F32, F64, Emitter, Pointer, Value, define_intrinsic

BLOCK_ROWS = 4  # the rows of a register block
MAX_ORTHOGONALITY_ERROR = 1e-12  # the Frobenius norm of axes.T @ axes - I


def compute_relative_error(width: int, axis_count: int) -> float:
    """Return a bound on a key's rounding error, relative to the norm of its centered row.

    The residual dominates it: it is the square root of a difference of two squared norms.
    """
    squared_error = MAX_ORTHOGONALITY_ERROR + (width + 8) * (1 + math.sqrt(axis_count)) * 2.0**-51
    return 2.0**-23 + (2 * math.sqrt(squared_error) if axis_count else 0)


@define_intrinsic(float)
def _center_row(
    emit: Emitter, rows: Pointer, row: Value, scaling: Pointer, output: Pointer, output_row: Value
) -> Value:
    """Write (row - scaling[0]) * scaling[1], padded with zeros, and return its squared norm."""
    width, sums = scaling.shape[1], emit.make_variable(F64, 0, LANES)
    operands = rows.get_row(row), scaling.get_row(0), scaling.get_row(1)

    def center_columns(column: Value, count: Value | None) -> None:
        value, origin, weight = (operand.load(column, LANES, count) for operand in operands)
        value = (value - origin) * weight
        output.get_row(output_row).store(column, value.cast_to(output.element))
        sums.value += value * value

    with emit.loop(0, width & -LANES, LANES) as column:
        center_columns(column, None)
    with emit.if_then((width & LANES - 1) > 0):
        center_columns(width & -LANES, width & LANES - 1)
    return sums.value.sum_lanes()


@compile_kernel
def center_rows(rows: Array, scaling: Array, keys: Array, squared_norms: Array) -> None:
    """Fill the numeric columns of `keys`, and write the squared norm of each centered row."""
    for row in range(len(rows)):
        squared_norms[row] = _center_row(rows, row, scaling, keys, row)


@define_intrinsic()
def _project_block(
    emit: Emitter,
    centered: Pointer,
    axes: Pointer,
    axis_count: Value,
    keys: Pointer,
    squared_norms: Pointer,
    start: Value,
) -> None:
    squares = [emit.make_variable(F64, 0, LANES // 2) for _ in range(BLOCK_ROWS)]
    with emit.loop(0, axes.shape[1], LANES, at_least_once=True) as axis:
        sums = [emit.make_variable(F64, 0, LANES) for _ in range(BLOCK_ROWS)]
        with emit.loop(0, axes.shape[0], at_least_once=True) as column:
            entries = axes.get_row(column).load(axis, LANES)
            for row, total in enumerate(sums):
                total.value = entries.call_math("fmuladd", centered[row, column], total.value)
        for row, total in enumerate(sums):
            keys.get_row(start + row).store(axis, total.value.cast_to(F32))
            square = total.value * total.value
            squares[row].value += square[range(LANES // 2)] + square[range(LANES // 2, LANES)]
    for row in range(BLOCK_ROWS):
        residual = (squared_norms[start + row] - squares[row].value.sum_lanes()).max(0)
        keys[start + row, axis_count] = residual.call_math("sqrt").cast_to(F32)


@compile_kernel
def project_rows(
    rows: Array,
    scaling: Array,
    axes: Array,
    axis_count: int,
    centered: Array,
    keys: Array,
    squared_norms: Array,
) -> None:
    """Like `center_rows`, with a projection on the first `axis_count` columns of `axes`.

    `axes` and the scratch array `centered` are zero-padded to a multiple of LANES columns. The
    outputs are padded to a multiple of BLOCK_ROWS rows.
    """
    for start in range(0, len(rows), BLOCK_ROWS):
        for row in range(start, min(start + BLOCK_ROWS, len(rows))):
            squared_norms[row] = _center_row(rows, row, scaling, centered, row - start)
        _project_block(centered, axes, axis_count, keys, squared_norms, start)
