"""Fit on a Dask cluster, then score and quarantine a partitioned table on it."""

import tempfile
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
from distributed import Client

import adframe as adf

SENSORS = [f"sensor_{index}" for index in range(6)]


def generate_readings(row_count, seed):
    values = da.random.default_rng(seed).normal(size=(row_count, len(SENSORS)), chunks=(25_000, -1))
    return dd.from_dask_array(values, columns=SENSORS)


def main(directory):
    # The workers write the reference to the store; this process never loads it.
    domain = adf.ApplicabilityDomain(knn_k=5, calibration_rows=10_000)
    domain.fit(generate_readings(50_000, seed=0), store=directory / "store")

    batch = generate_readings(100_000, seed=1)
    domain.annotate(batch).to_parquet(directory / "scored")
    print(
        domain.quarantine(
            batch, directory / "passed", directory / "rejected", max_outside="expected"
        )
    )

    drifted = batch.assign(sensor_3=batch["sensor_3"] + 1.5)
    try:
        adf.load(directory / "store").validate(drifted, max_outside="expected")
    except adf.OutOfDomainError as error:
        print(f"\nRejected: {error}")


if __name__ == "__main__":
    # For a real cluster, pass its address, and a shared directory or an fsspec URL.
    with (
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None),
        tempfile.TemporaryDirectory() as shared_directory,
    ):
        main(Path(shared_directory))
