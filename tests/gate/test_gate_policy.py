import numpy as np
import polars as pl
import pytest

import adframe as adf


@pytest.fixture(scope="module")
def in_distribution_rows():
    return pl.DataFrame(
        np.random.default_rng(5).normal([2, 300, 0], [1, 50, 0.01], (2000, 3)), ["a", "b", "c"]
    )


def is_accepted(domain, rows, *arguments, **options):
    try:
        return domain.validate(rows, *arguments, **options) is rows
    except adf.OutOfDomainError:
        return False


def test_validate_count_and_fraction_limits_inclusive(domain, batch):
    rows = batch[[1] * 29 + [0] * 71]
    assert [is_accepted(domain, rows, limit) for limit in (0, 28, 29, 0.28, 0.29)] == [
        False,
        False,
        True,
        False,
        True,
    ]


def test_expected_gate_only_shifted_rows_fail(domain, in_distribution_rows):
    assert is_accepted(domain, in_distribution_rows, "expected")
    with pytest.raises(adf.OutOfDomainError, match=r"^b: "):
        domain.validate(in_distribution_rows.with_columns(pl.col("b") + 100), "expected")


@pytest.mark.parametrize(
    ("value", "message"), [(None, "a: 1 row has a null"), (-9999.0, "a: a row is .* sentinel")]
)
@pytest.mark.parametrize("knn", ["auto", None])
def test_expected_gate_single_corrupt_row_reported(
    train, in_distribution_rows, knn, value, message
):
    domain = adf.ApplicabilityDomain(knn_threshold=knn).fit(train, id="name")
    with pytest.raises(adf.OutOfDomainError, match=message) as caught:
        domain.validate(
            in_distribution_rows.with_columns(
                in_distribution_rows["a"].clone().scatter(1234, value)
            ),
            "expected",
        )
    assert caught.value.failure_cases["row", "features"].row(0) == (1234, "a")


def test_validate_zero_tolerance_hint_only_in_distribution(domain, in_distribution_rows):
    with pytest.raises(adf.OutOfDomainError, match='max_outside="expected" tolerates') as caught:
        domain.validate(in_distribution_rows)
    assert len(str(caught.value).splitlines()) <= 8
    with pytest.raises(adf.OutOfDomainError) as caught:
        domain.validate(in_distribution_rows * 3)
    assert "expected" not in str(caught.value)


def test_validate_below_min_rows_fails(domain, batch):
    assert not is_accepted(domain, batch[:0], 5)
    assert is_accepted(domain, batch[:0], min_rows=0)
    assert not is_accepted(domain, batch[0], min_rows=2)


@pytest.mark.parametrize("tolerance", [-1, 1.0, 2.5, True, "5%", None, float("nan")])
def test_validate_invalid_tolerance_raises(domain, batch, tolerance):
    with pytest.raises(adf.InputError, match="max_outside"):
        domain.validate(batch, tolerance)


@pytest.mark.slow
def test_summary_many_chunks_matches_annotate(domain):
    values = np.random.default_rng(0).normal([2, 300, 0], [1, 50, 0.01], (300_000, 3))
    rows = pl.DataFrame(values, ["a", "b", "c"])
    scored, summary = domain.annotate(rows).with_row_index(), domain.summary(rows)
    assert (
        summary.failure_cases["row"].to_list()
        == scored.sort("ood_score", descending=True)["index"][:20].to_list()
    )
    assert summary.by_status == {"unknown": 0, **dict(scored["ad_status"].value_counts().rows())}
    assert summary.to_dict() == domain.summary(rows.lazy()).to_dict()
    assert 1000 <= len(summary.batch_sample.scores) <= 4000


def test_p_value_matches_leave_one_out_rank(domain, in_distribution_rows):
    leave_one_out_scores = domain.reference().collect()["ood_score"].to_numpy()
    for scored in (
        domain.annotate(pl.concat([in_distribution_rows, in_distribution_rows * 50])),
        domain.reference().collect(),
    ):
        above = (leave_one_out_scores >= scored["ood_score"].to_numpy()[:, None]).sum(axis=1)
        np.testing.assert_array_equal(scored["ad_pvalue"], (1 + above) / 301)
