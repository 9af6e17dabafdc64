"""Benchmark timing and Markdown output. Import before NumPy: it selects the BLAS kernel."""

import os
import platform
import time
import warnings
from pathlib import Path

from peer_process import RemoteCall

_CPU_INFO = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
if "avx512f" in _CPU_INFO:
    # By default, the OpenBLAS bundled with faiss can select a kernel that is three times slower.
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
warnings.filterwarnings("ignore", message=".*(repeated|constant|outliers).*")


def _time_once(call):
    if isinstance(call, RemoteCall):
        return call.time_once()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_seconds(call, repeats=3, budget_seconds=0.4):
    """Return the minimum duration of `call`. Calls far above `budget_seconds` run at most twice."""
    time.sleep(0.15)  # Wait for the previous library's threads to stop spinning.
    times = []
    while len(times) < repeats or (sum(times) < budget_seconds and len(times) < 200):
        times.append(_time_once(call))
        if sum(times) > 5 * budget_seconds and (len(times) > 1 or times[0] > 10 * budget_seconds):
            break
    return min(times)


def time_interleaved(calls, rounds=3, aggregate=min):
    """Return the duration of each call. Rounds are interleaved, so system load affects all calls.

    Use the minimum as `aggregate` against peers, and the more stable median between adframe calls.
    """
    times = {name: [measure_seconds(call, 2, 0.1)] for name, call in calls.items()}
    for _ in range(rounds - 1):
        for name, call in calls.items():
            if times[name][0] < 3:  # A long run already averages over load variation.
                times[name].append(measure_seconds(call, 1, 0.1))
    return {name: aggregate(durations) for name, durations in times.items()}


def print_header(*columns):
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_count(number):
    for size, unit in ((1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.3g}"


def describe_hardware():
    names = [
        line.partition(": ")[2] for line in _CPU_INFO.splitlines() if line.startswith("model name")
    ]
    instruction_set = (
        "AVX-512 VNNI"
        if "avx512_vnni" in _CPU_INFO
        else "AVX2"
        if "avx2" in _CPU_INFO
        else "no AVX"
    )
    return (
        f"{os.cpu_count()} cores of {names[0] if names else platform.machine()}, {instruction_set}"
    )
