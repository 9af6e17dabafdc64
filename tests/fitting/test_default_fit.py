"""The thresholds, metric and warnings that a fit derives from the data."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from criterion_helpers import get_leave_one_out, make_knn_domain
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import adframe as adf
from adframe._tables import base

TRAIN = np.random.default_rng(0).normal(size=(300, 3))
BITS = (np.random.default_rng(0).random((60, 128)) < 0.1).astype(float)


@pytest.mark.parametrize(("row_count", "rank"), [(55, 6), (3000, 100)])
def test_adaptive_leverage_is_ranked_leave_one_out_value(row_count, rank):
    train = np.random.default_rng(0).lognormal(size=(row_count, 4))
    centered = train - train.mean(axis=0)
    hat_values = np.square(np.linalg.qr(centered).Q).sum(axis=1) * row_count / (row_count - 1)
    expected = np.sort(hat_values / (1 - hat_values) * row_count / (row_count - 1))[-rank]
    domain = adf.ApplicabilityDomain().fit(train)
    assert domain.leverage_threshold_ == pytest.approx(max(expected, 15 / row_count))


def test_adaptive_leverage_accepts_dense_segment():
    train = np.random.default_rng(0).normal(size=(20_000, 3))
    train[:400] = 0.3 * train[:400] + [8, 0, 0]
    domain = adf.ApplicabilityDomain(knn_threshold=None, calibration_rows=10_000)
    assert domain.fit(train).predict(train[:400]).mean() == pytest.approx(0.75, abs=0.06)
    assert not domain.set_params(leverage_threshold="auto").fit(train).predict(train[:400]).any()


def test_adaptive_leverage_more_features_than_rows_warns():
    with pytest.warns(adf.AdframeWarning, match="3 rows and 3 features"):
        assert list(adf.ApplicabilityDomain().fit(TRAIN[:3]).thresholds_) == ["knn"]


def test_dissimilarity_duplicates_do_not_lower_threshold():
    domain = adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[adf.Dissimilarity()])
    expected = domain.fit(TRAIN).thresholds_
    assert domain.fit(np.repeat(TRAIN, 3, axis=0)).thresholds_ == pytest.approx(expected, rel=0.02)


def set_value(values, index, value):
    values = values.copy()
    values[index] = value
    return values


@pytest.mark.parametrize(
    ("train", "options", "metric"),
    [
        (BITS, {}, "tanimoto"),
        (BITS.astype(bool), {"knn_threshold": 0.6}, "tanimoto"),
        (pl.DataFrame({"fp": [bytes([row, 1]) for row in range(9)]}), {}, "tanimoto"),
        (set_value(BITS, slice(6), np.nan), {}, "tanimoto"),
        (set_value(BITS, (slice(6), 0), np.nan), {}, "euclidean"),
        (set_value(BITS, (-1, -1), 2), {}, "euclidean"),
        (BITS[:, :127], {}, "euclidean"),
        (BITS, {"knn_threshold": 3}, "euclidean"),
        (BITS, {"weights": {"x0": 2}}, "euclidean"),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped 6 of 60|These features are constant")
def test_auto_metric_matches_explicit_metric(train, options, metric):
    domain = adf.ApplicabilityDomain(None, **options).fit(train)
    expected = adf.ApplicabilityDomain(None, metric=metric, **options).fit(train)
    assert domain.metric_ == metric
    assert domain.annotate(train).equals(expected.annotate(train))


def test_tanimoto_non_binary_value_raises():
    with pytest.raises(adf.InputError, match=r"Row 7 .* 'x3' is not 0 or 1"):
        adf.ApplicabilityDomain(metric="tanimoto").fit(set_value(BITS, (7, 3), 2))


def test_tanimoto_zero_similarity_is_outside():
    domain = adf.ApplicabilityDomain(knn_threshold=0.9).fit(BITS)
    assert domain.annotate(np.zeros((1, 128)))["ad_status"].item() == "outside"


@pytest.mark.parametrize("knn_threshold", ["auto", None])
@pytest.mark.parametrize("sentinel", [-9999, 9999])
def test_validate_sentinel_in_reference_is_still_extreme(knn_threshold, sentinel, tmp_path):
    domain = adf.ApplicabilityDomain(knn_threshold=knn_threshold)
    with pytest.warns(adf.AdframeWarning, match=f"outliers: {sentinel} in 'x1'\\."):
        domain.fit(set_value(TRAIN, ([7, 9], 1), sentinel)).save(tmp_path / "domain.adf")
    domain, batch = adf.load(tmp_path / "domain.adf"), TRAIN[20:120] + 0.01
    domain.validate(batch, "expected")
    with pytest.raises(adf.OutOfDomainError, match="sentinel"):
        domain.validate(set_value(batch, (3, 1), sentinel), "expected")


def test_fit_increasing_integer_feature_warns(monkeypatch):
    monkeypatch.setattr(base, "choose_batch_row_count", lambda schema: 100)
    table = pl.DataFrame(TRAIN).with_columns(serial=pl.row_index() * 2, slot=pl.row_index() % 100)
    with pytest.warns(adf.AdframeWarning, match="look like an id.*: 'serial'\\."):
        adf.ApplicabilityDomain().fit(table)
    adf.ApplicabilityDomain().fit(table, features=table.columns)


def test_allow_unseen_level_is_only_a_mismatch(tmp_path):
    table = pl.DataFrame(
        {"x": TRAIN[:, 0], "tail": ["a", "b"] * 150, "site": ["c", "d", "e"] * 100}
    )
    domain = make_knn_domain(1, 1.1).fit(table, categorical=["tail", "site"], allow_unseen="tail")
    domain.save(tmp_path / "domain.adf")
    batch = pl.DataFrame({"x": TRAIN[0, 0], "tail": ["new", "a"], "site": ["c", "new"]})
    scored = adf.load(tmp_path / "domain.adf").annotate(batch)
    assert scored["ad_reason", "ad_knn"].rows() == [(None, 1), ("unseen_category", 1)]
    with pytest.raises(adf.InputError, match="allow_unseen takes categorical features, unlike 'x'"):
        domain.fit(table, categorical=["tail", "site"], allow_unseen="x")


def test_fit_duration_and_time_are_seconds(kind):
    if kind.name == "duckdb":
        pytest.skip("DuckDB exports a calendar interval, which has no fixed length")
    seconds = pl.DataFrame(TRAIN[:, :2] * 1000 + 40_000, ["delay", "start"]).cast(int)
    table = seconds.select(
        delay=pl.duration(seconds="delay", time_unit="ms"),
        start=(pl.col("start") * 10**9).cast(pl.Time),
    )
    domain = adf.ApplicabilityDomain().fit(table)
    expected = adf.ApplicabilityDomain().fit(seconds).evaluate(seconds + 7).knn_distance
    shifted = table.select(
        (pl.col("delay") + timedelta(seconds=7)).cast(pl.Duration("ns")),
        (pl.col("start").cast(int) + 7 * 10**9).cast(pl.Time),
    )
    assert_allclose(domain.evaluate(kind(shifted)).knn_distance, expected)


def test_fit_date_raises_with_example_encoding():
    with pytest.raises(adf.InputError, match=r"pl\.col\('day'\)\.dt\.weekday"):
        adf.ApplicabilityDomain().fit(pl.DataFrame({"day": date(2020, 1, 1), "x": [1, 2]}))


def test_fit_series_weights_equal_dict():
    weights = {"x0": 3.0, "x2": 0.5}
    domain = adf.ApplicabilityDomain(weights=pd.Series(weights)).fit(TRAIN)
    assert domain.describe() == adf.ApplicabilityDomain(weights=weights).fit(TRAIN).describe()


@pytest.mark.parametrize("splitter", [KFold(5), TimeSeriesSplit(4)])
def test_fit_splits_equal_fold_labels(splitter):
    expected = make_knn_domain().fit(TRAIN, groups=np.arange(300) // 60)
    domain = make_knn_domain().fit(TRAIN, groups=splitter.split(TRAIN))
    assert_allclose(get_leave_one_out(domain, "ad_knn"), get_leave_one_out(expected, "ad_knn"))


@pytest.mark.parametrize(
    ("groups", "message"),
    [(list(ShuffleSplit(random_state=0).split(TRAIN)), "overlap"), (KFold(), r"\.split\(X\)")],
)
def test_fit_invalid_splits_raise(groups, message):
    with pytest.raises(adf.InputError, match=message):
        make_knn_domain().fit(TRAIN, groups=groups)
