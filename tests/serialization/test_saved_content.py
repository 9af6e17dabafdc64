"""File objects, pickles and validation of saved content."""

import copy
import doctest
import io
import pickle
import subprocess
import sys

import cloudpickle
import joblib
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from saved_files import rewrite_archive
from sklearn.base import clone

import adframe as adf
from adframe._domain import get_fitted_state
from adframe._storage import archive
from adframe._storage.archive import Archive
from adframe._storage.series_codec import decode_series, encode_series

_generator = np.random.default_rng(5)
ROWS = pl.DataFrame(_generator.normal(size=(80, 3))).with_columns(
    site=pl.Series(["north", "south"] * 40), name=pl.format("sample {}", pl.int_range(80))
)


class Magnitude(adf.Criterion):
    name = "magnitude"

    def __init__(self):
        self.transform = np.abs

    def fit(self, reference):
        return {}

    def values(self, arrays, block):
        return self.transform(block.numbers).sum(axis=1)


def fit_domain(*criteria):
    criteria += (
        adf.Range(),
        adf.Standardization(),
        adf.Mahalanobis(),
        adf.PCA(2),
        adf.Dissimilarity(),
    )
    domain = adf.ApplicabilityDomain(extra_criteria=list(criteria), n_jobs=1)
    return domain.fit(ROWS, id="name", categorical="site", groups=np.arange(80) // 2)


@pytest.fixture(scope="module")
def fitted_domain():
    return fit_domain()


def test_save_file_object_at_offset_round_trips(fitted_domain, tmp_path):
    fitted_domain.save(tmp_path / "domain.adf")
    with (tmp_path / "bundle").open("wb") as file:
        file.write(b"abc")
        fitted_domain.save(file)
    assert (tmp_path / "bundle").read_bytes() == b"abc" + (tmp_path / "domain.adf").read_bytes()
    with (tmp_path / "bundle").open("rb") as file:
        file.read(3)
        loaded = adf.load(file)
    assert_frame_equal(loaded.annotate(ROWS), fitted_domain.annotate(ROWS), check_exact=True)


def test_load_large_file_object_outlives_source(fitted_domain, monkeypatch):
    monkeypatch.setattr(archive, "_MAX_COPIED_BYTES", 100)
    with io.BytesIO() as buffer:
        fitted_domain.save(buffer)
        buffer.seek(0)
        loaded = adf.load(buffer)
    assert_frame_equal(loaded.annotate(ROWS), fitted_domain.annotate(ROWS), check_exact=True)


@pytest.mark.parametrize("target", [io.StringIO(), b"content", None])
def test_save_and_load_invalid_target_raise(fitted_domain, target):
    for function in (fitted_domain.save, adf.load):
        with pytest.raises(adf.InputError, match="binary mode"):
            function(target)


def test_storage_options_without_location_raise(fitted_domain):
    with pytest.raises(adf.InputError, match="requires a URL"):
        fitted_domain.save(io.BytesIO(), storage_options={"anon": True})
    with pytest.raises(adf.InputError, match="requires store"):
        adf.ApplicabilityDomain().fit([[0], [1]], storage_options={"anon": True})


def change_last(increment):
    def change(array):
        array = array.copy()
        array.reshape(-1)[-1] += increment
        return array

    return change


def truncate_ids(stream):
    return encode_series(decode_series(stream).head(3))


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("k", lambda k: 0),
        ("k", lambda k: 80),
        ("k", lambda k: 1.5),
        ("metric", lambda metric: "tanimoto"),
        ("farthest", lambda distance: None),
        ("borderline", str),
        ("rules", lambda rules: []),
        ("rules", lambda rules: [rule | {"threshold": -1} for rule in rules]),
        ("rules", lambda rules: [rule | {"settings": {}} for rule in rules]),
        ("options", lambda options: options | {"knn_k": -1}),
        ("segments", lambda digests: ["../other"]),
        ("blueprint", lambda schema: schema | {"columns": schema["columns"][1:]}),
        (
            "blueprint",
            lambda schema: (
                schema | {"columns": [c | {"levels": c["levels"][:1]} for c in schema["columns"]]}
            ),
        ),
        ("counts", change_last(1)),
        ("starts", change_last(1)),
        ("sample", change_last(1)),
        ("sample", np.flip),
        ("rules/0/scaling", lambda array: np.tile(array, 50)),
        ("rules/0/triangle", lambda array: np.tile(array, 50)),
        ("rules/0/constant_columns", lambda array: np.array([9])),
        ("segments/0/kept", change_last(1)),
        ("segments/0/kept", np.flip),
        ("segments/0/rows", change_last(10**6)),
        ("segments/0/point_of", change_last(10**6)),
        ("segments/0/nodes", lambda array: array * 1000),
        ("segments/0/ids", truncate_ids),
    ],
)
def test_load_invalid_value_raises(fitted_domain, key, change, tmp_path):
    fitted_domain.save(path := tmp_path / "domain.adf")
    rewrite_archive(path, key, change)
    with pytest.raises(adf.SavedFileError, match="invalid content"):
        adf.load(path).annotate(ROWS)


@pytest.mark.parametrize(
    "change",
    [None, lambda array: array.astype(np.float16), lambda array: array[None]],
    ids=["missing", "dtype", "shape"],
)
@pytest.mark.slow
def test_load_any_malformed_array_raises(fitted_domain, change, tmp_path):
    fitted_domain.save(path := tmp_path / "domain.adf")
    original, saved = path.read_bytes(), Archive.open(path)
    keys = [*saved, *(() if change else saved.content)]
    for key in keys:
        path.write_bytes(original)
        with np.errstate(over="ignore"):
            rewrite_archive(path, key, change)
        with pytest.raises(adf.SavedFileError):
            adf.load(path).annotate(ROWS)
    assert len(keys) > 40


def dump_with_joblib(estimator):
    joblib.dump(estimator, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("dump", [pickle.dumps, cloudpickle.dumps, dump_with_joblib])
def test_pickle_domain_names_no_private_module(dump):
    domain = fit_domain(Magnitude()).set_params(knn_k=7)
    data = dump(domain)
    assert b"adframe._" not in data
    loaded = joblib.load(io.BytesIO(data))
    assert (repr(loaded), loaded.n_jobs, loaded.knn_k) == (repr(domain), 1, 7)
    assert_frame_equal(loaded.annotate(ROWS), domain.annotate(ROWS), check_exact=True)


@pytest.mark.parametrize("criteria", [adf.Range((0.1, 0.9)), (adf.PCA(),), [], None, ["invalid"]])
def test_pickle_unfitted_domain_keeps_parameters(criteria):
    domain = adf.ApplicabilityDomain(extra_criteria=criteria)
    data = pickle.dumps(domain)
    assert b"adframe._" not in data
    assert repr(pickle.loads(data)) == repr(domain)


def test_copy_shares_state_and_clone_discards_it(fitted_domain):
    assert get_fitted_state(copy.copy(fitted_domain)) is get_fitted_state(fitted_domain)
    duplicate = copy.deepcopy(fitted_domain)
    assert duplicate.extra_criteria is not fitted_domain.extra_criteria
    assert duplicate.__dask_tokenize__() == fitted_domain.__dask_tokenize__()
    assert not clone(fitted_domain).__sklearn_is_fitted__()


@pytest.mark.parametrize("name", ["ApplicabilityDomain", "ReliabilityModel"])
def test_estimator_docstring_examples_pass(name):
    """Doctest collection skips a class whose `__module__` is not the module that defines it."""
    test = doctest.DocTestParser().get_doctest(getattr(adf, name).__doc__, {}, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.slow
def test_import_is_lazy_and_missing_extra_raises():
    program = """
import sys, adframe as adf
assert not {"polars", "numba", "numpy"} & set(sys.modules)
assert set(adf.__all__) <= set(dir(adf))
sys.modules.update(matplotlib=None, sklearn=None)
for name in ("plot", "report", "ReliabilityModel"):
    try:
        getattr(adf, name)
    except adf.MissingExtraError:
        print(name)
del sys.modules["matplotlib"]
print(adf.plot.scores.__name__, adf.report.html.__name__, adf.pandera.in_domain.__name__)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == [
        "plot",
        "report",
        "ReliabilityModel",
        "scores",
        "html",
        "in_domain",
    ], result.stderr
