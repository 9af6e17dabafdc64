import io
import pickle

import numpy as np
import pytest
import sklearn
from polars.testing import assert_frame_equal
from reliability_data import fit_model, make_table
from saved_files import rewrite_archive
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import adframe as adf
from adframe._storage import archive

NEW = make_table(50, seed=1)
TREE = "sklearn.tree._tree.Tree"


class CustomClassifier(GaussianNB):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"model": None, "n_bootstrap": 2},
        {"model": None, "n_bootstrap": 2, "labels": "amount"},
        {"labels": "grade", "calibration_method": "isotonic"},
        {"labels": "amount", "model": LinearRegression(), "conformal_alpha": None},
        {"model": [make_pipeline(StandardScaler(), LogisticRegression()), GaussianNB()]},
        {"label_pos": 0, "domain": adf.ApplicabilityDomain(extra_criteria=[adf.Range()])},
        {"model": None, "n_bootstrap": 2, "categorical": "grade", "id": "amount"},
    ],
)
@pytest.mark.slow
def test_model_round_trip_any_configuration_is_exact(options, tmp_path):
    model = fit_model(**options)
    model.save(tmp_path / "model.adf")
    loaded = adf.ReliabilityModel.load(tmp_path / "model.adf")
    for copy in loaded, pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(loaded)):
        assert_frame_equal(copy.predict(NEW), model.predict(NEW), check_exact=True)
        assert_frame_equal(copy.eval().metrics, model.eval().metrics)
        assert repr(copy) == repr(model)
    assert b"adframe._" not in pickle.dumps(model)


def test_model_round_trip_infinite_or_absent_thresholds_is_exact(tmp_path):
    with pytest.warns(adf.AdframeWarning, match="always in the conformal set"):
        tiny_alpha = fit_model(conformal_alpha=0.001)
    for model in tiny_alpha, fit_model(model=[GaussianNB()], calibrate=False, conformal_alpha=None):
        model.save(tmp_path / "model.adf")
        loaded = adf.ReliabilityModel.load(tmp_path / "model.adf")
        assert_frame_equal(loaded.predict(NEW), model.predict(NEW))


def test_model_load_untrusted_type_requires_trusted(tmp_path):
    model, path = fit_model(model=CustomClassifier()), tmp_path / "model.adf"
    model.save(path)
    with pytest.raises(
        adf.SavedFileError, match=r"trusted=\['test_model_serialization.CustomClassifier'\]"
    ):
        adf.ReliabilityModel.load(path)
    for trusted_type in CustomClassifier, "test_model_serialization.CustomClassifier":
        loaded = adf.ReliabilityModel.load(path, trusted=[trusted_type])
        assert_frame_equal(loaded.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize(
    ("field", "value"), [("feature", 3), ("children_left", 0), ("children_right", 10**6)]
)
@pytest.mark.slow
def test_model_load_invalid_tree_indices_raises(field, value, tmp_path):
    model = fit_model(model=None, n_bootstrap=2)
    getattr(model.members_[1].estimators_[4].tree_, field)[0] = value
    model.save(tmp_path / "model.adf")
    with pytest.raises(adf.SavedFileError, match=TREE):
        adf.ReliabilityModel.load(tmp_path / "model.adf")


def test_model_load_wrong_or_corrupt_file_raises(tmp_path):
    model, path = fit_model(), tmp_path / "model.adf"
    model.domain_.save(path)
    with pytest.raises(adf.SavedFileError, match=r"adframe\.load"):
        adf.ReliabilityModel.load(path)
    model.save(path)
    with pytest.raises(adf.SavedFileError, match=r"ReliabilityModel\.load"):
        adf.load(path)
    content = path.read_bytes()
    for name, damaged in (
        ("cut", content[:-100]),
        ("changed", content.replace(b"coef_", b"coeF_", 1)),
    ):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(adf.SavedFileError, match="damaged"):
            adf.ReliabilityModel.load(tmp_path / name)


@pytest.fixture(scope="module")
def classifier():
    return fit_model(model=LogisticRegression(), n_bootstrap=2, labels="grade")


def test_model_save_file_object_round_trips(classifier):
    classifier.save(buffer := io.BytesIO())
    loaded = adf.ReliabilityModel.load(io.BytesIO(buffer.getvalue()))
    assert_frame_equal(loaded.predict(NEW), classifier.predict(NEW), check_exact=True)


def test_model_save_with_dtypes_is_rejected_by_version_1_reader(classifier, tmp_path, monkeypatch):
    classifier.save(tmp_path / "model.adf")
    monkeypatch.setattr(archive, "FORMAT_VERSION", 1)
    with pytest.raises(adf.SavedFileError, match=r"version 2.*Upgrade"):
        adf.ReliabilityModel.load(tmp_path / "model.adf")


def save_with_old_version(model, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.3")
        model.save(path)


def test_model_load_compatible_old_members_predicts(classifier, tmp_path, monkeypatch):
    save_with_old_version(classifier, tmp_path / "model.adf", monkeypatch)
    with pytest.warns(InconsistentVersionWarning):
        loaded = adf.ReliabilityModel.load(tmp_path / "model.adf")
    assert_frame_equal(loaded.predict(NEW), classifier.predict(NEW))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("failing_method", ["__setstate__", "predict_proba"])
def test_model_load_incompatible_old_members_names_versions(failing_method, tmp_path, monkeypatch):
    def raise_type_error(*arguments):
        raise TypeError("takes exactly 4 positional arguments")

    save_with_old_version(fit_model(model=[GaussianNB()]), tmp_path / "model.adf", monkeypatch)
    monkeypatch.setattr(GaussianNB, failing_method, raise_type_error)
    pattern = rf"1\.2\.3.*{sklearn.__version__}.*scikit-learn==1\.2\.3"
    with pytest.raises(adf.SavedFileError, match=pattern):
        adf.ReliabilityModel.load(tmp_path / "model.adf")


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("codes", lambda codes: [[0, 1, 7]] * len(codes)),
        ("codes", lambda codes: []),
        ("width", lambda width: width + 1),
        ("route", None),
        ("inputs", lambda inputs: inputs | {"dtypes": {}}),
        ("judge", lambda judge: judge | {"ci": "wide"}),
        ("members/1", None),
        ("members/0", lambda dump: dump[:100]),
        ("diagnostics/scaling", lambda array: np.tile(array, 50)),
        ("diagnostics/triangle", lambda array: array.astype(np.float32)),
        ("judge/classes", lambda stream: stream[:40]),
        ("judge/limits", lambda array: array[:1]),
        ("judge/curves/1", None),
        ("held_out/truth", lambda array: array + 5),
        ("held_out/folds", lambda array: array[1:]),
        ("domain/segments/0/point_of", lambda array: array + 10**6),
    ],
)
def test_model_load_invalid_content_raises(classifier, key, change, tmp_path):
    classifier.save(path := tmp_path / "model.adf")
    rewrite_archive(path, key, change)
    with pytest.raises(adf.SavedFileError):
        adf.ReliabilityModel.load(path).predict(NEW)


@pytest.mark.slow
def test_model_load_s3_url_uses_storage_options(classifier, s3_bucket):
    url, options = f"{s3_bucket.url}/model.adf", s3_bucket.storage_options
    classifier.save(url, storage_options=options)
    restored = adf.ReliabilityModel.load(url, storage_options=options)
    assert_frame_equal(restored.predict(NEW), classifier.predict(NEW))
    assert options["secret"].encode() not in s3_bucket.filesystem.cat_file(url)
