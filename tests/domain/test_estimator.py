import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import adframe as adf


def run_program(program, **environment):
    process = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process


def test_methods_before_fit_raise():
    domain = adf.ApplicabilityDomain(knn_k=2)
    assert repr(domain) == "ApplicabilityDomain(knn_k=2)"
    assert not hasattr(domain, "knn_threshold_")
    for call in (
        lambda: domain.predict([[1]]),
        domain.expr,
        domain.reference,
        lambda: domain.save("x"),
    ):
        with pytest.raises(adf.NotFittedError, match="fit"):
            call()


def test_attributes_after_fit_match_training_data(domain):
    assert (domain.n_samples_fit_, domain.n_features_in_) == (300, 3)
    assert domain.thresholds_ == {"leverage": 12 / 300, "knn": domain.knn_threshold_}
    assert domain.expected_outside_ == (~domain.reference().collect()["in_domain"]).mean()
    assert "300 rows and 3 features ('a', 'b', 'c')" in repr(domain)


@pytest.mark.parametrize(
    "parameters",
    [
        {"knn_k": 0},
        {"knn_k": 1.5},
        {"knn_k": 300},
        {"knn_threshold": "median"},
        {"knn_threshold": -1},
        {"leverage_threshold": float("nan")},
        {"knn_percentile": 101},
        {"scale": "minmax"},
        {"metric": "hamming"},
        {"borderline": -1},
        {"coverage": 95},
        {"n_jobs": 0},
        {"weights": [1, 2, 3]},
        {"weights": {"z": 1}},
        {"extra_criteria": [adf.Range]},
        {"calibration_rows": 0},
        {"leverage_threshold": None, "knn_threshold": None},
        {"leverage_intercept": "yes"},
    ],
    ids=str,
)
def test_fit_invalid_parameter_raises_and_retains_state(domain, train, parameters):
    other = copy.copy(domain).set_params(**parameters)
    with pytest.raises(adf.InputError, match=next(iter(parameters))):
        other.fit(train, id="name")
    assert other.thresholds_ == domain.thresholds_


@pytest.mark.slow
def test_clone_in_pipeline_predicts_same(train):
    from sklearn.base import clone
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows = train.drop("name").to_numpy()
    domain = adf.ApplicabilityDomain(knn_k=2, scale=None, extra_criteria=[adf.Range()])
    pipeline = clone(make_pipeline(StandardScaler(), domain)).fit(rows, np.zeros(300))
    expected = (
        adf.ApplicabilityDomain(knn_k=2, extra_criteria=[adf.Range()]).fit(rows).predict(rows * 1.1)
    )
    np.testing.assert_array_equal(pipeline.predict(rows * 1.1), expected)


def test_reference_sampled_rows_have_scores(train):
    domain = adf.ApplicabilityDomain(calibration_rows=50).fit(train, id="name")
    table = domain.reference()
    assert_frame_equal(table.select(train.columns).collect(), train)
    assert table.filter(pl.col("ad_knn").is_not_null()).select(pl.len()).collect().item() == 50
    assert table.head(7).collect()["train_row"].to_list() == list(range(7))


@pytest.mark.parametrize("feature_count", [3, 20, 90])
@pytest.mark.slow
def test_annotate_any_batch_or_thread_is_bit_identical(feature_count):
    rows = pl.DataFrame(np.random.default_rng(feature_count).lognormal(size=(9000, feature_count)))
    extras = [adf.PCA(2), adf.Mahalanobis(), adf.Standardization(), adf.Range()]
    domain = adf.ApplicabilityDomain(knn_k=4, extra_criteria=extras, calibration_rows=500).fit(
        rows[:3000]
    )
    queries = rows[3000:]
    expected = domain.annotate(queries)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(
            domain.annotate,
            [queries[:1], queries[1:2], queries[2:35], *queries[35:].iter_slices(701)],
        )
    others = [
        pl.concat(results),
        pickle.loads(pickle.dumps(domain)).set_params(n_jobs=5).annotate(queries),
        domain.annotate(queries[queries.columns[::-1]])[expected.columns],
        domain.annotate(queries.to_numpy(order="c")).rename(
            dict(zip((f"x{i}" for i in range(feature_count)), queries.columns, strict=True))
        ),
    ]
    for other in others:
        assert_frame_equal(other, expected, check_exact=True)
    np.testing.assert_array_equal(domain.predict(queries), expected["in_domain"])


@pytest.mark.slow
def test_annotate_spawned_process_matches(domain, batch):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_frame_equal(pool.apply(domain.annotate, [batch]), domain.annotate(batch))


@pytest.mark.slow
def test_annotate_sigint_stops_workers():
    started, row_counts = threading.Event(), []

    class Signal(adf.Range):
        name, is_enabled = "signal", False

        def values(self, arrays, block):
            if Signal.is_enabled and not started.is_set():
                started.set()
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            row_counts.append(len(block))
            return super().values(arrays, block)

    rows = np.random.default_rng(0).normal(size=(20_000, 64))
    domain = adf.ApplicabilityDomain(extra_criteria=[Signal()], calibration_rows=100, n_jobs=1).fit(
        rows
    )
    expected, Signal.is_enabled = domain.predict(rows[:5]), True
    row_counts.clear()
    with pytest.raises(KeyboardInterrupt):
        domain.annotate(np.tile(rows, (15, 1)))
    np.testing.assert_array_equal(domain.predict(rows[:5]), expected)
    assert sum(row_counts) < 150_000


@pytest.mark.slow
def test_summary_polars_input_imports_no_extra_and_prints_nothing():
    process = run_program("""
import sys, numpy as np, polars as pl, adframe as adf
rows = pl.DataFrame(np.random.default_rng(0).normal(size=(50, 2)))
adf.ApplicabilityDomain().fit(rows).summary(rows)
loaded = {"pandera", "dask", "pandas", "sklearn", "matplotlib", "rich"} & set(sys.modules)
assert not loaded, loaded
""")
    assert process.stdout + process.stderr == ""


@pytest.mark.slow
def test_fit_unwritable_cache_directory_succeeds(tmp_path):
    (tmp_path / "file").touch()
    program = """
import adframe as adf
assert adf.ApplicabilityDomain(knn_threshold=None).fit([[0], [1], [3]]).predict([[2]])
"""
    run_program(
        program,
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
    )


def test_fit_progress_enabled_writes_stderr(train, capsys):
    adf.ApplicabilityDomain().fit(train, id="name", progress=True)
    output = capsys.readouterr()
    assert "Leaving rows out" in output.err
    assert not output.out
