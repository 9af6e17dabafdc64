"""The behavior of the examples that use Dagster, dataframely, Pointblank, FastAPI and DuckDB."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
lazy import duckdb
lazy from fastapi.testclient import TestClient

pytestmark = pytest.mark.slow


def load_example(name):
    path = Path(__file__).parents[2] / "examples" / f"{name}.py"
    return SimpleNamespace(**runpy.run_path(str(path)))


@pytest.fixture(scope="module")
def dagster_example():
    return load_example("dagster_asset_check")


@pytest.fixture(scope="module")
def client():
    with TestClient(load_example("fastapi_endpoint").app) as client:
        yield client


def get_executed_steps(result):
    return [event.step_key for event in result.all_events if event.is_step_start]


def test_dagster_check_valid_batch_runs_downstream_asset(dagster_example):
    result = dagster_example.materialize_assets(is_sensor_stuck=False)
    (evaluation,) = result.get_asset_check_evaluations()
    assert result.success
    assert evaluation.metadata["failed_checks"].value == []
    assert len(result.output_for_node("predictions")) == 500


def test_dagster_check_stuck_sensor_blocks_downstream_asset(dagster_example):
    result = dagster_example.materialize_assets(is_sensor_stuck=True)
    (evaluation,) = result.get_asset_check_evaluations()
    assert not result.success
    assert get_executed_steps(result) == ["readings", "readings_check_domain"]
    failure = evaluation.metadata["failed_checks"].value[0]
    assert (failure["check"], failure["column"], failure["observed"]) == ("point_mass", "tilt", 1)
    assert "tilt" in evaluation.description


def test_dataframely_rule_rejects_outside_and_null_rows():
    example = load_example("dataframely_rule")
    assert example.accepted["parcel"].to_list() == [1, 3]
    assert example.failures.invalid()["parcel"].to_list() == [2, 4]
    assert example.failures.counts() == {"in_domain": 2}
    lazy_accepted, _ = example.Parcels.filter(example.batch.lazy(), eager=False)
    assert lazy_accepted.collect().equals(example.accepted)


def test_pointblank_step_fails_outside_and_null_rows():
    validation = load_example("pointblank_step").validation
    assert validation.n_failed() == {1: 0, 2: 2}
    assert validation.get_data_extracts(i=2, frame=True)["loan"].to_list() == [2, 4]
    assert validation.above_threshold("error")


@pytest.mark.parametrize(
    ("body", "expected_status"),
    [
        ('{"area": 82, "heating": "gas", "note": [1]}', "inside"),
        ('{"area": 900, "heating": "gas"}', "outside"),
        ('{"area": 1e308, "heating": "gas"}', "outside"),
        ('{"area": 82, "heating": "coal"}', "outside"),
        ('{"area": null, "heating": "gas"}', "unknown"),
        ('{"area": 1e999, "heating": "gas"}', "unknown"),
    ],
)
def test_fastapi_endpoint_record_returns_status(client, body, expected_status):
    response = client.post("/score", content=body, headers={"content-type": "application/json"})
    assert response.status_code == 200
    assert response.json()["ad_status"] == expected_status
    assert response.json()["in_domain"] == (expected_status == "inside")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"heating": "gas"}, "'area'"),
        ({"area": "large", "heating": "gas"}, "'area' must be numeric, got 'large'"),
        ({"area": [82, 83], "heating": "gas"}, "'area'"),
        ({"area": 82, "heating": {"fuel": "gas"}}, "'heating'"),
        ([82, "gas"], "dictionary"),
    ],
)
def test_fastapi_endpoint_invalid_record_returns_422_with_cause(client, record, cause):
    response = client.post("/score", json=record)
    assert response.status_code == 422
    assert cause in str(response.json()["detail"])


def test_duckdb_example_writes_all_rows_and_rejects_wrong_unit(tmp_path):
    example = load_example("duckdb_tables")
    with duckdb.connect(tmp_path / "trips.duckdb") as connection:
        example.create_tables(connection, row_count=150_000)
        example.score_trips(connection)
        trips, scored = (pl.DataFrame(connection.table(name)) for name in ("trips", "scored_trips"))
    assert scored.select(trips.columns).sort("trip").equals(trips.sort("trip"))
    is_in_cents = pl.col("trip") % 1000 == 0
    assert scored.filter(is_in_cents)["ad_status"].to_list() == ["outside"] * 150
    assert scored.filter(~is_in_cents)["in_domain"].mean() == pytest.approx(0.95, abs=0.02)
