"""Quantize rows to 8- or 16-bit integer codes, and bound the rounding error.

A *quantizer* is a center and a unit. A row is centered, weighted, divided by the unit, and then
divided by its own scale, so that an outlier does not reduce the precision of other rows. Codes are
packed into 32-bit words. Before 8-bit rounding a row is rotated, which preserves distances and
distributes a heavy-tailed column over many columns.
"""

import math
from collections.abc import Callable

from adframe._arrays import Array
from adframe._kernels import structs
from adframe._kernels.jit import VECTOR_BYTES, compile_kernel, has_cpu_feature
from adframe._kernels.simd import F32, F64, I8, I16, I32, Emitter, Pointer, Value, define_intrinsic
from adframe._kernels.structs import ERROR, NORM, SCALE, SQUARED_NORM, CodeBuffers, QuantizedPoints

ZERO_POINT = 127  # added to stored 8-bit codes, to make them unsigned
BLOCK_SIZE, SMALL_BLOCK_SIZE = 64, 16  # the columns that are rotated together
HAS_BYTE_DOT = has_cpu_feature("avx512vnni" if VECTOR_BYTES == 64 else "avxvnni")
HAS_BYTE_PAIRS = VECTOR_BYTES > 16 and not HAS_BYTE_DOT
# The maximum code, and the maximum norm of a block's codes in each of two 16-bit lanes. Without a
# byte dot product, x86 accumulates in those lanes. A pair, 2 * 254 * 64, then fits 16 bits, and by
# Cauchy-Schwarz so does a lane's sum: rounding adds less than 3 to each norm.
_POINT_LIMITS = ZERO_POINT, 250
_QUERY_LIMITS = (64, 126) if HAS_BYTE_PAIRS else (ZERO_POINT, math.inf)
_MAX_16_BIT_NORM = 30_000  # keeps a dot product of 16-bit codes within 32 bits
_MAX_ROW_NORM = 1e12  # in the quantizer's unit; keeps every product within float32
_MIN_SCALE = 1 / _MAX_ROW_NORM / _MAX_16_BIT_NORM
_SIGN_BITS = 0x9E3779B97F4A7C15  # part of the saved format, as is the rotation


def _rotate_block(values: Value) -> Value:
    """Apply fixed sign flips and the orthonormal Walsh-Hadamard transform."""
    lanes = range(values.lanes)
    values *= [(1 - 2 * (_SIGN_BITS >> lane & 1)) / math.sqrt(values.lanes) for lane in lanes]
    for stage in range(values.lanes.bit_length() - 1):
        signs = [1.0 - 2 * (lane >> stage & 1) for lane in lanes]
        values = values * signs + values[[lane ^ 1 << stage for lane in lanes]]
    return values


def _sum_by_16_bit_lane(sums: Value) -> tuple[Value, Value]:
    """Reduce 16 column sums to one sum for each of the two 16-bit lanes of a word."""
    halves = sums[range(8)] + sums[range(8, 16)]
    quarters = halves[range(4)] + halves[range(4, 8)]
    return quarters[0] + quarters[1], quarters[2] + quarters[3]


def _rotate_and_compute_scale(
    emit: Emitter, values: Pointer, width: Value, code_limit: int, norm_limit: float
) -> Value:
    """Rotate `values` in place, and return the smallest scale that satisfies both limits."""
    maxima, max_square = emit.make_variable(F32, 0, 16), emit.make_variable(F32, 0)
    boundary = (width + SMALL_BLOCK_SIZE - 1) & -BLOCK_SIZE
    for start, stop, size in ((0, boundary, BLOCK_SIZE), (boundary, width, SMALL_BLOCK_SIZE)):
        with emit.loop(start, stop, size) as block:
            values.store(block, _rotate_block(values.load(block, size)))
    with emit.loop(0, width, BLOCK_SIZE) as block:
        vectors = [values.load(block + offset, 16) for offset in range(0, BLOCK_SIZE, 16)]
        for vector in vectors:
            maxima.value = maxima.value.max(abs(vector))
        if norm_limit < math.inf:
            squares = sum((vector * vector for vector in vectors[1:]), vectors[0] * vectors[0])
            max_square.value = max_square.value.max(Value.max(*_sum_by_16_bit_lane(squares)))
    scale = maxima.value.reduce_lanes(Value.max) * (1 / code_limit)
    return scale.max(max_square.value.call_math("sqrt") * (1 / norm_limit))


def _write_8_bit_codes(
    emit: Emitter, buffers: CodeBuffers[Pointer], code_row: Value, width: Value, scale: Value
) -> tuple[Value, Value]:
    """Round `buffers.values`, and return the norm of the rounding error and the codes' sum."""
    codes, offsets = buffers.codes.get_row(code_row), buffers.offsets.get_row(code_row)
    errors, total = emit.make_variable(F32, 0, 16), emit.make_variable(F32, 0, 16)
    inverse = scale.broadcast(1) / scale
    with emit.loop(0, width, BLOCK_SIZE) as block:
        sums = emit.make_constant(F32, 0, 16)
        for offset in range(0, BLOCK_SIZE, 16):
            value = buffers.values.load(block + offset, 16) * inverse
            rounded = value.call_math("rint")
            codes.view_as(I8).store(block + offset, rounded.cast_to(I32).cast_to(I8))
            errors.value += (value - rounded) * (value - rounded)
            sums += rounded
        total.value += sums
        for lane, lane_sum in enumerate(_sum_by_16_bit_lane(sums) if HAS_BYTE_PAIRS else ()):
            correction = (lane_sum.cast_to(I32) * -ZERO_POINT).cast_to(I16)
            offsets.view_as(I16)[block / BLOCK_SIZE * 2 + lane] = correction
    error = errors.value.sum_lanes().call_math("sqrt")
    return error, total.value.cast_to(I32).sum_lanes().cast_to(F32)


def _define_quantizer(limits: tuple[int, float]) -> Callable[..., None]:
    @define_intrinsic()
    def quantize_row(
        emit: Emitter,
        rows: Pointer,
        row: Value,
        weights: Pointer,
        quantized: QuantizedPoints[Pointer, Value],
        leaf: Value,
        buffers: CodeBuffers[Pointer],
        code_row: Value,
    ) -> None:
        """Quantize `rows[row]` with the quantizer of `leaf`, into row `code_row` of `buffers`."""
        center = quantized.centers.get_row(quantized.leaf_layouts[leaf, structs.QUANTIZER])
        width, values = quantized.centers.shape[1], buffers.values
        inverse_unit = quantized.leaf_stats[leaf, structs.INVERSE_UNIT]
        operands, sums = (rows.get_row(row), center, weights), emit.make_variable(F64, 0, 16)

        def center_columns(column: Value, count: Value | None) -> None:
            value, origin, weight = (operand.load(column, 16, count) for operand in operands)
            value = (value - origin) * weight * inverse_unit
            values.store(column, value.cast_to(F32))
            sums.value += value * value

        with emit.loop(0, width & -16, 16) as column:
            center_columns(column, None)
        with emit.if_then((width & 15) > 0):
            center_columns(width & -16, width & 15)
        squared_norm = sums.value.sum_lanes()
        norm = squared_norm.cast_to(F32).call_math("sqrt")

        scale, error, code_sum = (emit.make_variable(F32, 0) for _ in range(3))
        is_in_range = squared_norm < _MAX_ROW_NORM**2
        with emit.if_then(is_in_range & quantized.bit_width.equals(8)):
            scale.value = _rotate_and_compute_scale(emit, values, width, *limits).max(_MIN_SCALE)
            error.value, code_sum.value = _write_8_bit_codes(
                emit, buffers, code_row, width, scale.value
            )
        with emit.if_then(is_in_range & quantized.bit_width.equals(16)):
            scale.value = (norm * (1 / _MAX_16_BIT_NORM)).max(_MIN_SCALE)
            error.value = width.cast_to(F32).call_math("sqrt") * 0.5
            inverse = scale.value.broadcast(1) / scale.value
            with emit.loop(0, width, 16) as column:
                rounded = (values.load(column, 16) * inverse).call_math("rint").cast_to(I32)
                buffers.codes.get_row(code_row).view_as(I16).store(column, rounded.cast_to(I16))
        # The margins cover the float32 rounding errors of the steps above.
        scaled_norm = is_in_range.select(norm / scale.value * 1.00001 + 0.001, 0)
        stats = buffers.stats.get_row(code_row)
        stats[SCALE], stats[SQUARED_NORM] = scale.value.cast_to(F64), squared_norm
        stats[NORM], stats[structs.CODE_SUM] = scaled_norm.cast_to(F64), code_sum.value.cast_to(F64)
        stats[ERROR] = (error.value * 1.01 + scaled_norm * 2e-6 + 0.02).cast_to(F64)

    return quantize_row


quantize_query, _quantize_point = _define_quantizer(_QUERY_LIMITS), _define_quantizer(_POINT_LIMITS)


@compile_kernel
def quantize_points(
    points: Array, weights: Array, quantized: QuantizedPoints, buffers: CodeBuffers
) -> None:
    """Fill the codes, scales and norms of `quantized`, and each leaf's MAX_ERROR and MAX_NORM."""
    codes, stats, strip_size = quantized.codes, buffers.stats[0], quantized.codes.shape[2]
    for leaf in range(len(quantized.leaf_layouts)):
        layout, maxima = quantized.leaf_layouts[leaf], quantized.leaf_stats[leaf]
        for point in range(layout[structs.LEAF_START], layout[structs.LEAF_STOP]):
            _quantize_point(points, point, weights, quantized, leaf, buffers, 0)
            slot = layout[structs.FIRST_SLOT] + point - layout[structs.LEAF_START]
            if stats[SCALE] == 0:
                quantized.half_squared_norms[slot] = -math.inf  # always passes the prefilter
                continue
            quantized.scales[slot] = stats[SCALE]
            quantized.half_squared_norms[slot] = stats[SQUARED_NORM] * (0.5 - 1e-6)
            maxima[structs.MAX_ERROR] = max(maxima[structs.MAX_ERROR], stats[ERROR])
            maxima[structs.MAX_NORM] = max(maxima[structs.MAX_NORM], stats[NORM] + stats[ERROR])
            for word in range(codes.shape[1]):
                codes[slot // strip_size, word, slot % strip_size] = buffers.codes[0, word]
