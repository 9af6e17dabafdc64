"""Inputs on which other tools give a wrong answer."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from criterion_helpers import (
    get_leave_one_out,
    make_column,
    make_correlated_rows,
    make_knn_domain,
    make_single_criterion_domain,
)
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import adframe as adf


def find_nearest(domain, queries):
    return domain.annotate(queries).select("ad_nearest_train", "ad_knn").rows()


def test_knn_large_offset_no_cancellation():
    train = make_column([offset + step for offset in (-1e9, 1e9) for step in (0, 1, 3)])
    assert find_nearest(make_knn_domain(scale=None).fit(train), [[1e9 + 2.75]]) == [(5, 0.25)]


@pytest.mark.parametrize("copies", [1, 2000])
def test_knn_batch_size_same_distance(copies):
    domain = make_knn_domain(scale=None).fit(np.tile(4096 + make_column([0, 1, 3, 7]), 128))
    assert set(find_nearest(domain, np.full((copies, 128), 4098.75))) == {(2, 8**0.5)}


def test_knn_tie_returns_lowest_row():
    domain = make_knn_domain(1, 2.0, scale=None).fit([[1, 0], [0, 1], [-1, 0], [0, -1]] * 20)
    assert find_nearest(domain, [[0, 0]]) == [(0, 1)]


def test_leave_one_out_duplicate_row_is_excluded_unless_rows_are_groups():
    train = make_column([0, 0, 1, 3, 7])
    domain = make_knn_domain(2, scale=None).fit(train)
    assert get_leave_one_out(domain, "ad_knn").tolist() == [2, 2, 1, 2.5, 5]
    domain.fit(train, groups=np.arange(5))
    assert get_leave_one_out(domain, "ad_knn").tolist() == [0.5, 0.5, 1, 2.5, 5]
    assert domain.knn_threshold_ == pytest.approx(4.5)


def test_leave_one_out_fewer_than_k_other_rows_keeps_copies():
    domain = make_knn_domain(2, scale=None).fit(make_column([0, 0, 0, 4]))
    assert get_leave_one_out(domain, "ad_knn").tolist() == [0, 0, 0, 4]


def test_knn_zero_threshold_accepts_only_duplicates():
    with pytest.warns(adf.AdframeWarning, match="knn threshold is 0") as caught:
        domain = make_knn_domain(7, scale=None, knn_percentile=50).fit(make_column([0] + [1] * 11))
    assert caught[0].filename == __file__
    scored = domain.annotate([[100], [1]])
    assert scored.select("ad_status", "ood_score").rows() == [("outside", np.inf), ("inside", 0)]


def test_fit_small_variance_not_constant():
    train = pl.DataFrame({"a": [14.62] * 50, "b": 1e-20 * np.arange(50)})
    with pytest.warns(adf.AdframeWarning, match=r"constant in the reference: 'a'\."):
        domain = adf.ApplicabilityDomain().fit(train)
    new = pl.DataFrame({"a": [14.62, 14.62], "b": [20.5e-20, 1e-17]})
    assert domain.predict(new).tolist() == [True, False]


def test_moments_empty_partition_merged():
    frame = pd.DataFrame({"x": 1e9 + np.arange(4)})
    train = dd.from_map(lambda rows: frame[rows], [slice(2), slice(0), slice(2, 4)], meta=frame[:0])
    distance = make_knn_domain().fit(train).evaluate([[1e9 + 4]]).knn_distance.item()
    assert distance**-2 == pytest.approx(1.25, rel=1e-14)


@pytest.mark.parametrize("scale", ["standard", "robust", None])
def test_leverage_off_span_row_fails(scale):
    domain = adf.ApplicabilityDomain(scale=scale).fit([[-1, -1], [0, 0], [1, 1]])
    result = domain.evaluate([[100, -100], [0.5, 0.5]])
    assert result.leverage_ok.tolist() == [False, True]
    assert np.isfinite(result.leverage).all()
    assert result.leverage[1] == pytest.approx(0.125)


@pytest.mark.parametrize("huge", [1e160, 1.7e308])
@pytest.mark.parametrize(
    "domain",
    [
        adf.ApplicabilityDomain(),
        adf.ApplicabilityDomain(metric="manhattan"),
        *(
            make_single_criterion_domain(each())
            for each in (adf.Range, adf.Standardization, adf.Mahalanobis, adf.Dissimilarity)
        ),
        make_single_criterion_domain(adf.PCA(2)),
    ],
    ids=["default", "manhattan", "range", "standardization", "mahalanobis", "dissimilarity", "pca"],
)
def test_criteria_huge_value_outside_without_nan(domain, huge):
    train = make_correlated_rows(0, 40)
    queries = np.tile(train.mean(axis=0), (2, 1))
    queries[:, 0], queries[1, 1] = huge, -huge
    scored = domain.fit(train).annotate(queries)
    assert scored["ad_status"].to_list() == ["outside", "outside"]
    assert not np.isnan(scored.select(pl.col(pl.Float64)).to_numpy()).any()
    assert domain.summary(queries[:1]).features == {domain.feature_names_in_[0]: 1}
    assert not domain.summary(queries).passed


def test_fit_dropped_rows_keep_indices():
    with pytest.warns(adf.AdframeWarning, match="Dropped 1 of 4"):
        domain = make_knn_domain(scale=None).fit(make_column([0, np.nan, 1, 3]), missing="drop")
    assert find_nearest(domain, [[2.9]]) == [(3, pytest.approx(0.1))]
    assert get_leave_one_out(domain, "train_row").tolist() == [0, 2, 3]


def test_p_value_farthest_row_is_minimum():
    domain = adf.ApplicabilityDomain(scale=None).fit(make_column(range(100)))
    assert domain.annotate([[1e6]])["ad_pvalue"].item() == 1 / 101


def test_annotate_reordered_and_extra_columns_unchanged(domain, batch):
    shuffled = batch.select(reversed(batch.columns)).with_columns(extra=7)
    expected = domain.annotate(batch)
    assert_frame_equal(domain.annotate(shuffled)[expected.columns], expected, check_exact=True)


def test_neighbors_dictionary_levels_matched_by_value():
    def make_batch(levels, codes, values):
        colors = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), levels)
        return pa.record_batch({"x": values, "color": colors})

    train = [
        make_batch(["red", "blue"], [0, 1], [0.0, 0.0]),
        make_batch(["blue", "red"], [0, 1], [9.0, 9.0]),
    ]
    new = [make_batch(["blue", "red"], [0], [0.25]), make_batch(["green", "red"], [1], [8.5])]
    domain = make_knn_domain(scale=None).fit(pa.Table.from_batches(train))
    actual = domain.neighbors(pa.Table.from_batches(new))
    assert actual["train_row"].to_list() == [1, 3]
    assert_allclose(actual["distance"], [0.25, 0.5])


def test_validate_partitions_report_global_row_indices():
    domain = make_knn_domain().fit(pd.DataFrame({"x": np.arange(10.0)}))
    feed = dd.from_pandas(pd.DataFrame({"x": [1.0, 99.0] * 3}), chunksize=2)
    with pytest.raises(adf.OutOfDomainError) as caught:
        domain.validate(feed)
    assert caught.value.failure_cases["row"].to_list() == [1, 3, 5]


@pytest.mark.filterwarnings("ignore:.*(constant|repeated)")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("varying", [0, 1, 5, 9])
@pytest.mark.parametrize("options", [{}, {"scale": None}, {"leverage_intercept": True}])
def test_annotate_non_finite_value_unknown_with_constant_columns(value, varying, options):
    train = np.random.default_rng(0).normal(size=(80, 9))
    train[:, : 9 - varying] = 2.0
    domain = adf.ApplicabilityDomain(knn_threshold=None, **options).fit(train)
    for index in range(9):
        batch = train[:70].copy()
        batch[index * 8, index] = value
        unknown = domain.annotate(batch)["ad_status"] == "unknown"
        assert unknown.arg_true().to_list() == [index * 8]


@pytest.mark.filterwarnings("ignore:The reference has extreme outliers")
def test_dissimilarity_overflowing_mean_distance_raises():
    rows = np.append(np.linspace(0, 1, 69), -1e155)[:, None]
    domain = adf.ApplicabilityDomain(None, scale="robust", extra_criteria=[adf.Dissimilarity()])
    with pytest.raises(adf.InputError, match="overflows"):
        domain.fit(rows)
