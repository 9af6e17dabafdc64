import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse

import adframe as adf
from adframe._fitting import index_builder
from adframe._tables import numpy as numpy_tables


def make_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, 6)) * (rng.random((row_count, 6)) < 0.7)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(numpy_tables, "choose_batch_row_count", lambda schema: 32)
    monkeypatch.setattr(index_builder, "SEGMENT_BYTES", 6000)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
def test_methods_sparse_match_dense(convert, small_chunks, tmp_path):
    train, rows = make_rows(200, 0), make_rows(100, 1) * 1.5
    expected, domain = (adf.ApplicabilityDomain().fit(each) for each in (train, convert(train)))
    assert domain.thresholds_ == pytest.approx(expected.thresholds_, rel=1e-9)
    matrix, result = convert(rows), domain.annotate(convert(rows))
    assert_frame_equal(result, expected.annotate(rows)[:, 6:], rel_tol=1e-9)
    mask = result["in_domain"].to_numpy()
    assert 0 < mask.sum() < 100
    assert domain.predict(matrix).tolist() == mask.tolist()
    assert_frame_equal(domain.neighbors(matrix, 2), domain.neighbors(rows, 2))
    assert_frame_equal(domain.explain(matrix), domain.explain(rows))
    inside, outside = domain.split(matrix)
    np.testing.assert_array_equal(inside.toarray(), rows[mask])
    assert outside["row"].to_list() == np.flatnonzero(~mask).tolist()
    summary = domain.quarantine(matrix, tmp_path / "passed.parquet", None)
    assert summary.by_status == domain.summary(rows).by_status
    np.testing.assert_array_equal(pl.read_parquet(tmp_path / "passed.parquet"), rows[mask])
    assert domain.annotate(convert(rows[:0])).schema == result.schema


def test_fit_sparse_with_column_roles_matches_dense(small_chunks):
    train = np.column_stack([make_rows(200, 0), np.arange(200) % 3])
    roles = {"exclude": "x0", "categorical": "x6"}
    expected = adf.ApplicabilityDomain().fit(train, **roles)
    domain = adf.ApplicabilityDomain().fit(sparse.csr_array(train), **roles)
    assert_frame_equal(domain.reference(), expected.reference(), rel_tol=1e-9)


def test_fit_and_annotate_sparse_fingerprints_stay_below_dense_size(monkeypatch):
    monkeypatch.setattr(numpy_tables, "choose_batch_row_count", lambda schema: 128)
    monkeypatch.setattr(index_builder, "SEGMENT_BYTES", 1 << 20)
    matrix = sparse.random_array((6000, 512), density=0.03, format="csr", rng=0).sign()
    domain = adf.ApplicabilityDomain(None, metric="tanimoto", calibration_rows=200)
    domain.fit(matrix[:300]).annotate(matrix[:10])  # compiles the kernels
    tracemalloc.start()
    try:
        result = domain.fit(matrix).annotate(matrix)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["ad_nearest_train"].to_list() == list(range(6000))
    assert peak_bytes < 6000 * 512 * 8 / 3


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (sparse.coo_array([1.0, 2.0]), "Expected a 2-D array"),
        (sparse.csr_array([[1j]]), "complex128 cannot be used"),
        (sparse.csr_array((5, 1 << 20)), "limit is 65,536"),
    ],
)
def test_fit_unsupported_sparse_matrix_raises(matrix, message):
    with pytest.raises(adf.InputError, match=message):
        adf.ApplicabilityDomain().fit(matrix)
