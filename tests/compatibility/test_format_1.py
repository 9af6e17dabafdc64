"""Files of format version 1 must always load and reproduce their recorded outputs."""

import pickle
import sys
import warnings
from pathlib import Path

import joblib
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.exceptions import InconsistentVersionWarning
from stress_cases import CASES
from stress_oracle import assert_right
from stress_user_classes import NamedDomain

import adframe as adf
from adframe._storage.archive import Archive

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")


def assert_recorded_domain(domain, name, case):
    """The input tables are fixtures too, since NumPy's random streams may change."""
    rows = pl.read_parquet(FIXTURE_DIRECTORY / f"{name}.parquet")
    train, expected = rows.filter(pl.col("ad_status").is_null()), rows.drop_nulls("ad_status")
    case = case._replace(train=train[case.train.columns], batch=expected[case.train.columns])
    assert_frame_equal(domain.annotate(case.batch), expected, rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(case.batch.select(domain.contains()), expected[["in_domain"]])
    assert_right(domain, case)
    assert len(domain.reference().collect()) == len(train)


@pytest.mark.parametrize("name", CASES)
def test_load_version_1_domain_reproduces_outputs(name):
    assert_recorded_domain(adf.load(FIXTURE_DIRECTORY / f"{name}.adf"), name, CASES[name])


def test_load_version_1_store_reproduces_outputs():
    assert_recorded_domain(adf.load(FIXTURE_DIRECTORY / "store"), "store", CASES["robust_grouped"])


@pytest.fixture
def ignore_sklearn_version():
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        yield


def assert_recorded_outputs(estimator, name):
    expected = pl.read_parquet(FIXTURE_DIRECTORY / f"{name}.parquet")
    batch = expected[:, : expected.columns.index("site") + 1]
    assert_frame_equal(estimator.annotate(batch), expected, rel_tol=1e-9, abs_tol=1e-12)
    if name == "regression":
        expected_metrics = pl.read_parquet(FIXTURE_DIRECTORY / "regression_metrics.parquet")
        assert_frame_equal(estimator.eval().metrics, expected_metrics, rel_tol=1e-9)


def load_pickle(name):
    with (FIXTURE_DIRECTORY / f"{name}.pickle").open("rb") as file:
        return pickle.load(file)


@pytest.mark.usefixtures("ignore_sklearn_version")
@pytest.mark.parametrize("name", ["regression", "categorical_classifier", "reliability"])
def test_model_load_version_1_file_reproduces_outputs(name):
    model = adf.ReliabilityModel.load(FIXTURE_DIRECTORY / f"{name}.adf")
    assert_recorded_outputs(model, "reliability_model" if name == "reliability" else name)
    if name == "reliability":
        assert_recorded_domain(model.domain_, name, CASES["narrow"])


@pytest.mark.parametrize("name", CASES)
def test_domain_save_after_load_writes_same_content(name, tmp_path):
    adf.load(FIXTURE_DIRECTORY / f"{name}.adf").save(tmp_path / "copy.adf")
    actual, expected = (
        Archive.open(tmp_path / "copy.adf"),
        Archive.open(FIXTURE_DIRECTORY / f"{name}.adf"),
    )
    assert actual.content == expected.content | {"history": actual.content["history"]}
    assert {key for key in actual if not key.startswith("history/")} == set(expected)


@pytest.mark.usefixtures("ignore_sklearn_version")
@pytest.mark.parametrize(
    ("name", "outputs_name"),
    [
        ("regression", "regression"),
        ("categorical_classifier", "categorical_classifier"),
        ("robust_grouped", "robust_grouped_pickle"),  # has every built-in criterion
        ("packed", "packed_pickle"),
    ],
)
def test_migrate_pickles_fitted_estimator_reproduces_outputs(name, outputs_name):
    with adf.migrate_pickles():
        estimator = load_pickle(name)
    assert_recorded_outputs(estimator, outputs_name)
    data = pickle.dumps(estimator)
    assert b"adframe._" not in data
    assert_recorded_outputs(pickle.loads(data), outputs_name)


def test_migrate_pickles_unfitted_estimator_keeps_parameters():
    with adf.migrate_pickles():
        domain = load_pickle("unfitted")
    assert repr(domain) == repr(
        adf.ApplicabilityDomain("auto", 3, metric="euclidean", extra_criteria=[adf.PCA(2)])
    )


@pytest.mark.usefixtures("ignore_sklearn_version")
def test_migrate_pickles_joblib_pipeline_reproduces_outputs():
    with adf.migrate_pickles():
        pipeline = joblib.load(FIXTURE_DIRECTORY / "pipeline.joblib")
    expected = pl.read_parquet(FIXTURE_DIRECTORY / "pipeline.parquet")
    actual = pipeline.predict(expected.drop("in_domain").to_numpy())
    assert actual.tolist() == expected["in_domain"].to_list()


def test_migrate_pickles_user_criterion_subclass_and_store_reproduce_outputs(monkeypatch):
    with adf.migrate_pickles():
        domain, stored_domain = load_pickle("user_classes")
    assert (type(domain), domain.note) == (NamedDomain, "line 4")
    assert_recorded_outputs(domain, "user_classes")
    monkeypatch.chdir(FIXTURE_DIRECTORY)  # the store's path is relative
    assert_recorded_domain(stored_domain, "store", CASES["robust_grouped"])


@pytest.mark.usefixtures("ignore_sklearn_version")
def test_migrate_pickles_without_old_modules_reproduces_outputs(monkeypatch):
    expected_class = adf.ReliabilityModel
    with adf.migrate_pickles(), monkeypatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith("adframe._")]:
            patch.setitem(sys.modules, name, None)
        model = load_pickle("categorical_classifier")
    assert type(model) is expected_class
    assert_recorded_outputs(model, "categorical_classifier")


def test_migrate_pickles_nested_exit_by_error_restores_pickle():
    def get_attributes():
        return dict(vars(pickle)), dict(vars(pickle._Unpickler))

    expected = get_attributes()
    with adf.migrate_pickles():
        with pytest.raises(EOFError), adf.migrate_pickles():
            pickle.loads(b"")
        assert load_pickle("unfitted").knn_k == 3
    assert get_attributes() == expected


def test_pickle_load_unfitted_without_migration_names_fix():
    with pytest.raises(adf.SavedFileError, match=r"1\.0\.0.*migrate_pickles"):
        load_pickle("unfitted")


@pytest.mark.parametrize("name", ["packed", "regression"])
def test_pickle_load_fitted_without_migration_raises(name):
    with pytest.raises(ModuleNotFoundError, match=r"adframe\._"):
        load_pickle(name)


def test_fixtures_version_1_cover_every_index_layout():
    archives = {
        name: Archive.open(FIXTURE_DIRECTORY / f"{name}.adf").get_section("segments/0/")
        for name in CASES
    }
    bits = {name: archives[name]["bits"].item() for name in ("criteria", "wide")}
    assert bits == {"criteria": 16, "wide": 8}
    assert "codes" not in archives["narrow"]
    assert "equal" in archives["repeats"]
    assert "by_level" in archives["levels"]
