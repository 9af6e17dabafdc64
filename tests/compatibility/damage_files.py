"""Corrupt saved files under a memory limit. Each must raise SavedFileError or give equal results.

python tests/compatibility/damage_files.py ROUNDS SEED
"""

import collections
import json
import random
import resource
import sys
import tempfile
from pathlib import Path

import polars as pl
import psutil

import adframe as adf

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
MEMORY_MARGIN_BYTES = 1 << 30
_SIZES = [0, 1, -1, 8, 2**31 - 1, -(2**31), 2**32, 2**40, 2**62]


def corrupt_bytes(data, generator):
    """Modify the header or footer with probability 0.5: they have no checksum."""
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 8])):
        size = len(data)
        offset = (
            generator.choice(
                [generator.randrange(size)] * 2
                + [generator.randrange(600), -generator.randrange(9, 1500)]
            )
            % size
        )
        length = generator.choice([1, 4, 8, 64, 1000])
        match generator.randrange(8):
            case 0 | 1:
                data[offset] ^= 1 << generator.randrange(8)
            case 2 | 3 | 4:
                word = generator.choice(_SIZES).to_bytes(8, "little", signed=True)[: max(length, 4)]
                data[offset & -4 : (offset & -4) + len(word)] = word
            case 5:
                data[offset : offset + length] = generator.randbytes(length)
            case 6:
                source = generator.randrange(size)
                data[offset : offset + length] = data[source : source + length]
            case _:
                del data[offset : offset + length]
    return data


def compute_results(path, batch):
    domain = adf.load(path)
    return domain.annotate(batch).rows(), domain.describe()


def main(round_count, seed):
    originals = []
    for name in ("narrow", "robust_grouped", "packed"):
        rows = pl.read_parquet(FIXTURE_DIRECTORY / f"{name}.parquet").tail(4)
        batch, path = rows[:, : rows.columns.index("in_domain")], FIXTURE_DIRECTORY / f"{name}.adf"
        originals.append((path.read_bytes(), batch, compute_results(path, batch)))
    memory_limit = psutil.Process().memory_info().data + MEMORY_MARGIN_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    generator, counts = random.Random(seed), collections.Counter()
    with tempfile.TemporaryDirectory() as directory:
        for attempt in range(round_count):
            data, batch, expected = generator.choice(originals)
            path = Path(directory, f"{attempt}.adf")
            path.write_bytes(corrupt_bytes(data, generator))
            try:
                assert compute_results(path, batch) == expected, (
                    f"round {attempt} gave other results"
                )
                counts["unharmed"] += 1
            except adf.SavedFileError:
                counts["refused"] += 1
            path.unlink()
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
