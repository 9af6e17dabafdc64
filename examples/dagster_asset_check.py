"""A Dagster asset check that blocks the downstream assets, and attaches the failed checks.

In the second run, a sensor reports zeros.
"""

import dagster as dg
import numpy as np
import polars as pl

import adframe as adf


def generate_readings(seed: int) -> pl.DataFrame:
    values = np.random.default_rng(seed).normal([70, 0], [4, 1], size=(500, 2))
    return pl.DataFrame(values, ["celsius", "tilt"])


history = pl.concat(generate_readings(day).with_columns(day=day) for day in range(30))
domain = adf.ApplicabilityDomain(knn_k=5).fit(history, batch="day")  # or adf.load(path)


class SensorConfig(dg.Config):
    is_stuck: bool


@dg.asset
def readings(config: SensorConfig) -> pl.DataFrame:
    batch = generate_readings(seed=30)
    return batch.with_columns(tilt=0.0) if config.is_stuck else batch


@dg.asset_check(asset=readings, blocking=True)
def check_domain(readings: pl.DataFrame) -> dg.AssetCheckResult:
    summary = domain.summary(readings)
    return dg.AssetCheckResult(
        passed=summary.passed, description=summary.failure, metadata=summary.to_dict()
    )


@dg.asset
def predictions(readings: pl.DataFrame) -> pl.DataFrame:
    return readings.with_columns(wear=0.01 * pl.col("celsius") + pl.col("tilt").abs())


def materialize_assets(*, is_sensor_stuck: bool) -> dg.ExecuteInProcessResult:
    return dg.materialize_to_memory(
        [readings, check_domain, predictions],
        run_config={
            "ops": {"readings": {"config": {"is_stuck": is_sensor_stuck}}},
            "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
        },
        instance=dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}),
        raise_on_error=False,
    )


if __name__ == "__main__":
    for is_sensor_stuck in (False, True):
        result = materialize_assets(is_sensor_stuck=is_sensor_stuck)
        events = result.get_asset_materialization_events()
        print("Materialized:", [event.asset_key.to_user_string() for event in events])
        print(result.get_asset_check_evaluations()[0].description or "The check passed.")
