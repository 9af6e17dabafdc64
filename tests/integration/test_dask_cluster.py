"""Fitting and scoring on a Dask cluster of worker processes."""

import os
import pickle
import threading

import daily_feed
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal
from table_factories import TABLE_FACTORIES, to_polars

import adframe as adf
from adframe._domain import get_fitted_state
from adframe._fitting import index_builder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    environment = {"ADFRAME_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            env=environment,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def rows():
    values = np.random.default_rng(0).integers(30, size=(8000, 6)).astype(float)
    return pl.DataFrame(values, list("abcdef")).with_columns(
        name=pl.int_range(8000).cast(pl.String), site=(pl.int_range(8000) // 3000).cast(pl.String)
    )


def create_dask_frame(frame, partition_count=5):
    return dd.from_pandas(frame.to_pandas(), npartitions=partition_count)


def fit_domain(table, **options):
    domain = adf.ApplicabilityDomain(
        knn_k=3, scale=options.pop("scale", None), extra_criteria=options.pop("extras", ())
    )
    return domain.fit(table, id="name", categorical="site", **options)


def test_fit_nullable_features_on_cluster_equals_in_memory_fit(client, rows, tmp_path):
    table = rows.with_columns(pl.when(pl.row_index() > 2000).then(pl.col("a", "site")))
    fit_domain(create_dask_frame(table), store=tmp_path / "store")
    queries = table[::40].with_columns(pl.col("b") + 0.25)
    actual = to_polars(adf.load(tmp_path / "store").annotate(create_dask_frame(queries)))
    columns = ["ad_status", "ad_knn", "ad_nearest_id"]
    assert_frame_equal(actual[columns], fit_domain(table).annotate(queries)[columns])


def test_scoring_methods_on_cluster_equal_in_memory_results(client, rows, tmp_path):
    domain, queries = fit_domain(rows[:6000]), rows[5000:]
    scored = domain.annotate(create_dask_frame(queries))
    assert scored.compute().dtypes.equals(scored.dtypes)
    assert scored.divisions == create_dask_frame(queries).divisions
    assert_frame_equal(to_polars(scored), domain.annotate(queries), check_exact=True)
    assert (
        domain.summary(create_dask_frame(queries, 40)).to_dict()
        == domain.summary(queries).to_dict()
    )
    domain.quarantine(create_dask_frame(queries, 12), tmp_path / "passed", tmp_path / "rejected")
    assert_frame_equal(pl.read_parquet(tmp_path / "passed"), domain.split(queries)[0])


def test_validate_partitioned_table_reports_global_row_indices(client, domain, batch):
    with pytest.raises(adf.OutOfDomainError) as caught:
        domain.validate(create_dask_frame(batch[[0, 1] * 3], 3))
    assert caught.value.failure_cases["row"].to_list() == [1, 3, 5]


def test_annotate_column_selection_reads_only_required_columns(client, domain, batch, tmp_path):
    batch.write_parquet(tmp_path / "in.parquet")
    selected = domain.annotate(dd.read_parquet(tmp_path / "in.parquet"))[["name", "in_domain"]]
    (scan,) = selected.expr.simplify().find_operations(dd.dask_expr.io.parquet.ReadParquet)
    assert sorted(scan.columns) == ["a", "b", "c", "name"]
    assert_frame_equal(to_polars(selected), domain.annotate(batch)["name", "in_domain"])


def test_annotate_categorical_ids_round_trip_through_parquet(client, train, tmp_path):
    domain = adf.ApplicabilityDomain().fit(train.cast({"name": pl.Categorical}), id="name")
    domain.annotate(create_dask_frame(train, 1)).to_parquet(tmp_path)
    assert pl.read_parquet(tmp_path)["ad_nearest_id"].to_list() == train["name"].to_list()


def test_fit_partitioned_table_matches_in_memory_thresholds(client, rows):
    options = {
        "scale": "robust",
        "extras": [adf.PCA(3), adf.Dissimilarity(), adf.Range()],
        "groups": np.arange(3000) // 5,
    }
    expected = fit_domain(rows[2000:5000], **options)
    assert fit_domain(
        TABLE_FACTORIES["dask"](rows[2000:5000]), **options
    ).thresholds_ == pytest.approx(expected.thresholds_, rel=1e-9)


def test_dask_array_matches_numpy_results(client, rows):
    values = rows[:, :6].to_numpy()
    expected, array = (
        adf.ApplicabilityDomain().fit(values[:500]),
        da.from_array(values, chunks=(300, 2)),
    )
    assert adf.ApplicabilityDomain().fit(array[:500]).thresholds_ == pytest.approx(
        expected.thresholds_
    )
    assert_frame_equal(
        to_polars(expected.annotate(array[500:999])), expected.annotate(values[500:999])
    )
    np.testing.assert_array_equal(
        expected.split(array[500:999])[0], expected.split(values[500:999])[0]
    )


@pytest.mark.parametrize("address", ["{}", "local://{}"], ids=["shared disk", "url"])
def test_fit_store_written_by_workers_matches_in_memory_fit(
    client, rows, tmp_path, monkeypatch, address
):
    expected, queries = fit_domain(rows[:7000]), rows[6500:]
    monkeypatch.setattr(index_builder, "SEGMENT_BYTES", 200_000)
    monkeypatch.setenv("ADFRAME_CACHE_DIR", str(tmp_path / "cache"))
    store = address.format(tmp_path / "store")
    domain = fit_domain(create_dask_frame(rows[:7000]), store=store)
    assert len(list((tmp_path / "store" / "segments").iterdir())) > 2
    assert domain.thresholds_ == pytest.approx(expected.thresholds_)
    assert_frame_equal(
        domain.neighbors(create_dask_frame(queries)), expected.neighbors(queries), check_exact=True
    )
    assert (
        domain.summary(create_dask_frame(queries)).n_outside == expected.summary(queries).n_outside
    )
    assert not any(
        "_archive" in vars(segment) for segment in get_fitted_state(domain).index.segments
    )
    assert len(pickle.dumps(domain)) < 300_000

    adf.load(store).save(tmp_path / "single_file.adf")
    assert_frame_equal(
        adf.load(tmp_path / "single_file.adf").neighbors(queries), expected.neighbors(queries)
    )
    next((tmp_path / "store" / "segments").iterdir()).unlink()
    monkeypatch.setenv("ADFRAME_CACHE_DIR", str(tmp_path / "new cache"))
    with pytest.raises(adf.SavedFileError, match="missing"):
        adf.load(store).annotate(queries)


@pytest.mark.parametrize("has_store", [False, True])
def test_batch_gate_on_cluster_equals_in_memory_results(client, tmp_path, has_store):
    history, feed = daily_feed.make_feed(0, 24, 150), daily_feed.make_feed(1, 3, 150)
    expected = daily_feed.fit_daily_domain(history)
    store = tmp_path / "store" if has_store else None
    domain = daily_feed.fit_daily_domain(create_dask_frame(history, 3), store=store)
    domain = adf.load(store) if has_store else domain
    healthy = create_dask_frame(feed[:150], 2)
    assert domain.validate(healthy, "expected") is healthy
    faulty = feed.with_columns(humidity=daily_feed.replace_fraction("humidity", None, 0.2))
    with pytest.raises(adf.OutOfDomainError, match="humidity"):
        domain.validate(create_dask_frame(faulty[:150], 2), "expected")
    assert_frame_equal(
        domain.summarize_batches(create_dask_frame(faulty, 4), "time", "1d", detail=True),
        expected.summarize_batches(faulty, "time", "1d", detail=True),
    )


def test_tokenize_domain_depends_only_on_content(rows, tmp_path):
    first, duplicate, other = (
        fit_domain(rows[:900]),
        fit_domain(rows[:900]),
        fit_domain(rows[1:901]),
    )
    first.save(tmp_path / "first.adf")
    tokens = [
        dask.base.tokenize(domain)
        for domain in (first, duplicate, adf.load(tmp_path / "first.adf"), other)
    ]
    assert tokens[0] == tokens[1] == tokens[2] != tokens[3]


def test_broadcast_large_domain_loads_once_per_worker_and_survives_worker_loss(client, tmp_path):
    class Spy(adf.Range):
        name = "spy"

        def __setstate__(self, state):
            vars(self).update(state)
            with (tmp_path / f"loaded-{os.getpid()}").open("a") as log:
                log.write("x")

        def values(self, arrays, block):
            if "Dask" in threading.current_thread().name:
                assert not any(
                    thread.name.startswith("adframe") for thread in threading.enumerate()
                )
                try:
                    (tmp_path / "kill_worker").unlink()
                except FileNotFoundError:
                    pass
                else:
                    os.kill(os.getpid(), 9)
            return super().values(arrays, block)

    # This size exceeds the threshold of Dask's large-graph warning.
    values = np.random.default_rng(0).normal(size=(200_000, 12))
    domain = adf.ApplicabilityDomain(extra_criteria=[Spy()], calibration_rows=500).fit(
        values, store=tmp_path / "a.adf"
    )
    (tmp_path / "a.adf").unlink()  # the workers do not need the client's disk
    queries = values[:4000] * 1.1
    expected = domain.annotate(queries)
    client.amm.stop()  # otherwise its timer may free an idle worker's copy between the two jobs
    for _ in range(2):
        assert_frame_equal(to_polars(domain.annotate(da.from_array(queries, chunks=200))), expected)
    assert [(tmp_path / f"loaded-{pid}").read_text() for pid in client.run(os.getpid).values()] == [
        "x",
        "x",
    ]

    client.amm.start()
    (tmp_path / "kill_worker").touch()
    assert_frame_equal(to_polars(domain.annotate(da.from_array(queries, chunks=100))), expected)
    assert not (tmp_path / "kill_worker").exists()
    client.wait_for_workers(2)


def test_annotate_large_domain_survives_restart_and_runs_on_threads(client, caplog, tmp_path):
    values = np.random.default_rng(0).normal(size=(150_000, 8))
    domain = adf.ApplicabilityDomain(calibration_rows=500).fit(values)
    queries = values[:2000] * 1.1
    expected = domain.annotate(queries)
    scored = domain.annotate(da.from_array(queries, chunks=500))
    inside = domain.split(da.from_array(queries))[0]  # one partition, so that Dask fuses tasks
    assert_frame_equal(to_polars(scored), expected)
    client.restart()
    assert_frame_equal(to_polars(scored), expected)
    assert_frame_equal(to_polars(scored.compute(scheduler="threads")), expected)
    assert_frame_equal(to_polars(scored.to_delayed()[0].compute()), expected[:500])
    scored.to_parquet(tmp_path, write_index=False)
    assert_frame_equal(pl.read_parquet(tmp_path), expected)
    np.testing.assert_array_equal(inside.compute(), queries[expected["in_domain"].to_numpy()])
    assert "run_spec" not in caplog.text  # the scheduler's warning about a conflicting task
