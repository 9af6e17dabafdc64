"""The public interface for custom criteria."""

import numpy as np
import pytest
from criterion_helpers import (
    get_leave_one_out,
    make_correlated_rows,
    make_single_criterion_domain,
    score_by_refit,
)
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import adframe as adf

TRAIN, NEW = make_correlated_rows(0, 100), 1.3 * make_correlated_rows(1, 50)


class Total(adf.Criterion):
    name = "total"

    def fit(self, reference):
        return {"mean_total": sum(block.numbers.sum() for block in reference) / len(reference)}

    def values(self, arrays, block):
        return abs(block.numbers.sum(axis=1) - arrays["mean_total"])


class Farthest(adf.Criterion):
    name, searches = "farthest", True

    def fit(self, reference):
        return {}

    def values(self, arrays, block):
        return block.neighbors.distances[:, -1]


def compute_total_deviation(train, rows):
    return abs(rows.sum(axis=1) - train.sum(axis=1).mean())


def make_criterion(**methods):
    return type("Changed", (Total,), methods)()


def test_criterion_defaults_exclude_groups_and_use_95th_percentile():
    groups = np.arange(100) % 7
    domain, expected = (
        make_single_criterion_domain(Total()).fit(TRAIN, groups=groups),
        score_by_refit(compute_total_deviation, TRAIN, groups),
    )
    threshold, scored = np.percentile(expected, 95), domain.annotate(NEW)
    assert_allclose(get_leave_one_out(domain, "ad_total"), expected)
    assert domain.thresholds_ == {"total": pytest.approx(threshold)}
    assert_allclose(scored["ood_score"], compute_total_deviation(TRAIN, NEW) / threshold)
    assert (
        scored["ad_reason"].to_list()
        == np.where(compute_total_deviation(TRAIN, NEW) > threshold, "total", None).tolist()
    )


@pytest.mark.parametrize("calibration_rows", [None, 30])
def test_criterion_leave_one_out_never_scores_training_row(calibration_rows):
    spy = make_criterion(
        fit=lambda self, reference: {"seen": np.concatenate([b.numbers[:, 0] for b in reference])},
        values=lambda self, arrays, block: np.isin(block.numbers[:, 0], arrays["seen"]),
    )
    domain = make_single_criterion_domain(spy, calibration_rows=calibration_rows).fit(TRAIN)
    assert np.count_nonzero(get_leave_one_out(domain, "ad_total") == 0) == (calibration_rows or 100)
    assert not domain.predict(TRAIN).any()


def test_criterion_with_searches_receives_neighbors():
    domain = adf.ApplicabilityDomain(None, 3, scale=None, extra_criteria=[Farthest()]).fit(TRAIN)
    assert_allclose(get_leave_one_out(domain, "ad_farthest"), np.sort(cdist(TRAIN, TRAIN))[:, 3])
    assert_allclose(domain.annotate(NEW)["ad_farthest"], np.sort(cdist(NEW, TRAIN))[:, 2])
    assert domain.predict(NEW).tolist() == domain.annotate(NEW)["in_domain"].to_list()


def test_criterion_nan_value_fails():
    def values(self, arrays, block):
        return np.where(block.numbers[:, 0] == 0, np.nan, 1)

    scored = (
        make_single_criterion_domain(make_criterion(values=values))
        .fit(TRAIN)
        .annotate([[0] * 4, [1] * 4])
    )
    assert scored.select("ad_status", "ood_score").rows() == [("outside", np.inf), ("inside", 1)]


def test_criterion_contributions_select_feature():
    criterion = make_criterion(
        contributions=lambda self, arrays, block: np.eye(4)[[2] * len(block)]
    )
    domain = make_single_criterion_domain(criterion).fit(TRAIN)
    assert domain.summary([[1e6, 0, 0, 0]]).features == {domain.feature_names_in_[2]: 1}


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"fit": lambda self, reference: None}, "dict of named arrays"),
        (
            {"fit": lambda self, reference: {"mean_total": "text"}},
            "arrays of numbers, unlike 'mean_total'",
        ),
        ({"values": lambda self, arrays, block: block.numbers}, "one value for each"),
        ({"values": lambda self, arrays, block: 1.0}, "one value for each"),
        ({"values": lambda self, arrays, block: np.ones(3)}, "one value for each"),
        ({"threshold": lambda self, arrays, scores: np.nan}, "threshold came out as nan"),
        ({"name": "reason"}, "cannot name a criterion"),
    ],
)
def test_criterion_invalid_implementation_raises(methods, message):
    with pytest.raises(adf.InputError, match=message):
        make_single_criterion_domain(make_criterion(**methods)).fit(TRAIN)
