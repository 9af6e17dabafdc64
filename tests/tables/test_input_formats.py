"""Behavior that is specific to one table library or column type."""

from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import adframe as adf

MATRIX = np.random.default_rng(0).integers(0, 100, (80, 3))


def compute_scores(domain, rows):
    return np.asarray(domain.annotate(rows)["ood_score"])


@pytest.fixture(scope="module")
def array_domain():
    return adf.ApplicabilityDomain().fit(MATRIX[:60])


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.float16,
        np.uint8,
        np.ndarray.tolist,
        lambda rows: np.repeat(rows, 2, axis=1).astype(float)[:, ::2],
        lambda rows: np.asfortranarray(rows[::-1, ::-1], float)[::-1, ::-1],
        lambda rows: np.asfortranarray(rows[:, ::-1], float)[:, ::-1],
        lambda rows: rows.astype(object),
        lambda rows: rows.astype(">f8"),
        pd.DataFrame,
        lambda rows: pl.DataFrame(rows, ["p", "q", "r"]),
    ],
)
def test_annotate_any_array_layout_matches_by_position(array_domain, convert):
    np.testing.assert_array_equal(
        compute_scores(array_domain, convert(MATRIX[60:])),
        compute_scores(array_domain, MATRIX[60:] * 1.0),
    )


def test_array_invalid_values_are_unknown_and_invalid_shapes_raise(array_domain):
    rows = [[50, 50, 50], [50, None, 50], [999, 0, 0]]
    assert array_domain.annotate(rows)["ad_status"].to_list() == ["inside", "unknown", "outside"]
    assert (
        array_domain.annotate(np.ma.masked_equal([[50, 7, 50]], 7))["ad_status"].item() == "unknown"
    )
    inside, outside = array_domain.split(np.array(rows, float))
    assert (inside.tolist(), len(outside)) == ([[50, 50, 50]], 2)
    for invalid_input, expected_message in [
        ([1, 2, 3], "reshape"),
        ([[1, 2]], "has 2 columns"),
        ([[1, 2, 3], [1]], "different lengths"),
        ([["1", 2, 3]], "'x0' is String"),
        ("new.csv", "scan_parquet"),
        (pl.Series([1]), "to_frame"),
        (np.ones((1, 3), complex), "real numbers"),
        ({"x0": [1]}, "not a table"),
    ]:
        with pytest.raises(adf.InputError, match=expected_message):
            array_domain.predict(invalid_input)


def test_fit_array_mutated_afterwards_keeps_training_rows():
    rows = MATRIX * 1.0
    domain = adf.ApplicabilityDomain(metric="cosine").fit(rows)
    rows[:] = 0
    np.testing.assert_array_equal(domain.reference().collect()["x0", "x1", "x2"], MATRIX)


def test_fit_array_column_subset_matches_sliced_array():
    domain = adf.ApplicabilityDomain().fit(MATRIX[:60], features=[2, 0])
    expected = compute_scores(
        adf.ApplicabilityDomain().fit(MATRIX[:60, [2, 0]]), MATRIX[60:, [2, 0]]
    )
    np.testing.assert_array_equal(compute_scores(domain, MATRIX[60:]), expected)


@pytest.mark.parametrize(
    "dtype", [pl.Int8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(10, 2)]
)
def test_annotate_polars_numeric_dtype_matches_array(array_domain, dtype):
    rows = pl.DataFrame(MATRIX[60:], ["x0", "x1", "x2"]).cast(dtype)
    with_null = pl.concat([rows, rows.clear(1)])
    np.testing.assert_array_equal(
        compute_scores(array_domain, with_null),
        [*compute_scores(array_domain, MATRIX[60:]), np.nan],
    )


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "double[pyarrow]", "Sparse[float]", object])
def test_annotate_pandas_extension_dtype_matches_array(array_domain, dtype):
    rows = pd.DataFrame([*MATRIX[60:].tolist(), [None] * 3]).astype(dtype)
    np.testing.assert_array_equal(
        compute_scores(array_domain, rows), [*compute_scores(array_domain, MATRIX[60:]), np.nan]
    )


def test_annotate_pandas_preserves_index_and_object_columns(domain, batch):
    rows = batch.to_pandas().assign(objects=[{}, 1, "x", None, Decimal(1), object])
    rows.index = pd.MultiIndex.from_tuples([("u", 1)] * 6, names=["k", "l"])
    scored = domain.annotate(rows)
    pd.testing.assert_frame_equal(scored[rows.columns], rows)
    assert scored["in_domain"].dtype == bool
    assert scored.dtypes.equals(domain.annotate(rows[:1]).dtypes)
    scored.iloc[0, scored.columns.get_loc("ood_score")] = 0  # results are writable
    with pytest.raises(adf.InputError, match="Several columns are named 'a'"):
        domain.annotate(pd.concat([rows, rows["a"]], axis=1))


@pytest.mark.parametrize("dtype", [pl.Array(pl.Float32, 3), pl.List(pl.Int64)])
def test_fit_vector_column_expands_to_features(array_domain, dtype):
    rows = pl.DataFrame({"v": MATRIX.tolist()}).cast(dtype)
    domain = adf.ApplicabilityDomain().fit(rows[:60])
    assert domain.feature_names_in_.tolist() == ["v[0]", "v[1]", "v[2]"]
    for queries in (rows[60:], rows[60:].to_pandas(), rows[60:].to_arrow(), MATRIX[60:]):
        np.testing.assert_array_equal(
            compute_scores(domain, queries), compute_scores(array_domain, MATRIX[60:])
        )
    ragged = pl.DataFrame({"v": [[50, 50, 50], None, [1, 2], [1, None, 3], [], [1, 2, 3, 4]]})
    assert domain.annotate(ragged)["ad_status"].to_list() == ["inside"] + ["unknown"] * 5
    with pytest.raises(adf.InputError, match="one length"):
        adf.ApplicabilityDomain().fit(ragged)


def test_fit_fingerprint_encodings_give_equal_scores():
    bits = np.random.default_rng(0).random((60, 24)) < 0.4
    packed = [bytes(row) for row in np.packbits(bits, axis=1)]
    tables = [
        pl.DataFrame(bits),
        pl.DataFrame({"fp": bits.astype(np.uint8)}),
        pl.DataFrame({"fp": packed}),
    ]
    expected = compute_scores(adf.ApplicabilityDomain(metric="tanimoto").fit(bits[:50]), bits[50:])
    for table in tables:
        domain = adf.ApplicabilityDomain(metric="tanimoto").fit(table[:50])
        np.testing.assert_array_equal(compute_scores(domain, table[50:]), expected)
        np.testing.assert_array_equal(compute_scores(domain, bits[50:]), expected)
    assert domain.reference().collect()["fp"].to_list() == packed[:50]
    assert domain.summary(pl.DataFrame({"fp": [b"ab", None]})).by_status["unknown"] == 2
    assert domain.summary(np.full((1, 24), 2)).by_status["unknown"] == 1
    with pytest.raises(adf.InputError, match="not 0 or 1"):
        adf.ApplicabilityDomain(metric="tanimoto").fit(MATRIX)


def test_annotate_rdkit_fingerprints_matches_rdkit_similarity():
    from rdkit import Chem, DataStructs

    fingerprints = [
        Chem.RDKFingerprint(Chem.MolFromSmiles(text))
        for text in ("CCO", "CCCN", "c1ccccc1O", "CCCO")
    ]
    table = pd.DataFrame({"fp": pd.Series([*fingerprints, None], dtype=object)})
    scored = adf.ApplicabilityDomain(metric="tanimoto").fit(table[:3]).annotate(table[3:])
    nearest = max(DataStructs.BulkTanimotoSimilarity(fingerprints[3], fingerprints[:3]))
    np.testing.assert_allclose(scored["ad_knn"], [1 - nearest, np.nan])


def test_annotate_levels_of_any_dtype_match_by_value():
    train = pl.DataFrame({"x": MATRIX[:, 0] + np.arange(80) / 80, "site": MATRIX[:, 1] % 3})
    domain = adf.ApplicabilityDomain().fit(train, categorical="site")
    queries = pd.DataFrame({"x": [50.0] * 3, "site": [2, 0, 7]})
    expected = compute_scores(domain, queries)
    assert np.isinf(expected).tolist() == [False, False, True]
    for site in (
        [2.0, -0.0, 7.0],
        ["2", "0", "7"],
        pd.Categorical([2, 0, 7], [7, 2, 0]),
        pd.Categorical([2.0, 0.0, 7.0]),
    ):
        np.testing.assert_array_equal(compute_scores(domain, queries.assign(site=site)), expected)
    np.testing.assert_array_equal(compute_scores(domain, queries.to_numpy()), expected)
    by_dtype = adf.ApplicabilityDomain().fit(train.to_pandas().astype({"site": "category"}))
    np.testing.assert_array_equal(compute_scores(by_dtype, queries), expected)
    explanation = domain.explain(queries, top=1).filter(row=2)
    assert explanation["feature", "level"].row(0) == ("site", "7")


def test_fit_column_selection_resolves_features(train):
    rows = train.with_columns(y=pl.col("a") * 2)

    def select_features(*arguments, **options):
        return adf.ApplicabilityDomain().fit(rows, *arguments, **options).feature_names_in_.tolist()

    assert (
        select_features("y", id="name")
        == select_features(features=cs.numeric(), exclude="y")
        == ["a", "b", "c"]
    )
    assert select_features(np.zeros(300), features=["c", pl.col("a")]) == ["c", "a"]
    assert select_features(exclude=[cs.string(), "a"], groups="b") == ["c", "y"]
    for arguments, options, expected_message in [
        ([["a", "b"]], {}, "features="),
        ([], {}, r"'name' \(String\).*categorical="),
        ([], {"features": ["a", "z"]}, "lacks: 'z'"),
        ([], {"features": []}, "No feature"),
        ([], {"features": pl.col("a") * 2}, "beforehand"),
        ([], {"id": "name", "groups": [1, 2]}, "2 labels for 300"),
        ([], {"id": "name", "missing": "skip"}, "missing must be"),
    ]:
        with pytest.raises(adf.InputError, match=expected_message):
            select_features(*arguments, **options)


def test_stream_second_read_raises_input_error(domain, batch):
    inside_rows = batch[[0, 2]].to_arrow()
    reader = inside_rows.to_reader()
    assert domain.summary(reader).n_rows == 2
    with pytest.raises(adf.InputError, match="read already"):
        domain.annotate(reader)
    with pytest.raises(adf.InputError, match="only once"):
        domain.validate(pl.scan_arrow_c_stream(inside_rows.to_reader()))
    relation = duckdb.connect().from_arrow(inside_rows)
    assert len(domain.validate(relation.pl(lazy=True)).collect()) == 2


def test_annotate_record_batch_returns_record_batch(domain, batch):
    scored = domain.annotate(batch.to_arrow().to_batches()[0])
    assert isinstance(scored, pa.RecordBatch)
    assert_frame_equal(pl.DataFrame(scored), domain.annotate(batch))
