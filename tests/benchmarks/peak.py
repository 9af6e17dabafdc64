"""Compare the search's multiply-add rate on one core with a register-only loop. Requires VNNI."""

import sys

import harness

import numba
import numpy as np
import workloads

import adframe as adf
from adframe._kernels.prefilter import LANES, _add_byte_products
from adframe._kernels.quantization import HAS_BYTE_DOT
from adframe._kernels.simd import Variable, define_intrinsic

ACCUMULATOR_COUNT, ITERATION_COUNT = 12, 50_000_000


@define_intrinsic()
def multiply_in_registers(code, words):
    operand = words.load(0, LANES)
    accumulators = [Variable(operand + index) for index in range(ACCUMULATOR_COUNT)]
    with code.loop(0, ITERATION_COUNT):
        for accumulator in accumulators:
            accumulator.value = _add_byte_products(accumulator.value, operand, operand)
    for index, accumulator in enumerate(accumulators):
        words.store(index * LANES, accumulator.value)


@numba.njit
def run_reference_loop(words):
    multiply_in_registers(words)


if __name__ == "__main__":
    if not HAS_BYTE_DOT:
        sys.exit("This CPU has no instruction for 8-bit dot products.")
    # With 256 features, the search prunes no leaf.
    train, batch = workloads.generate_workload("gaussian", 100_000, 256, 4_000)
    domain = adf.ApplicabilityDomain(calibration_rows=100, n_jobs=1).fit(train)
    words = np.ones(ACCUMULATOR_COUNT * LANES, np.int32)
    calls = {
        "loop": lambda: run_reference_loop(words),
        "search": lambda: domain.neighbors(batch, k=1),
    }
    times = harness.time_interleaved(calls, rounds=8)
    peak_rate = ACCUMULATOR_COUNT * ITERATION_COUNT * 4 * LANES / times["loop"] / 1e9
    search_rate = train.size * len(batch) / times["search"] / 1e9
    print(
        f"100k x256: {search_rate:.0f} of {peak_rate:.0f} G multiply-adds a second, "
        f"or {search_rate / peak_rate:.0%}"
    )
