import numpy as np
import polars as pl
import pytest

import adframe as adf
from adframe._formatting import format_percent
from adframe._gate.rendering import format_score


@pytest.fixture(scope="module")
def grid_domain():
    """A unit grid_domain: a row is inside if its nearest training row is within distance 1."""
    rows = pl.DataFrame({"x": np.repeat(np.arange(5.0), 5), "y": np.tile(np.arange(5.0), 5)})
    return adf.ApplicabilityDomain(None, scale=None).fit(rows)


def test_str_failed_batch_lists_counts_and_cases(grid_domain):
    summary = grid_domain.summary(
        pl.DataFrame({"x": [1, 3004, 2, 2], "y": [1.0, 2, None, -1.1]}), 0
    )
    assert str(summary).splitlines() == [
        "Failed. 3 of 4 rows (75.0%) are outside the domain, and max_outside=0 allows none.",
        "Rows: 1 inside, 1 borderline, 1 outside, 1 unknown",
        "Reasons: knn 2, missing 1",
        "Top features: 'y' 2, 'x' 1",
        "  row 2: missing: 'y' is missing or unusable",
        "  row 1: knn, score 3000: 'x' = 3004 (trained on 0 to 4)",
        "  row 3: knn, score 1.1: 'y' = -1.1 (trained on 0 to 4)",
    ]


def test_str_passed_batch_reports_counts(grid_domain):
    rows = pl.DataFrame({"x": [1, 2, 6], "y": 1})
    assert repr(grid_domain.summary(rows[:2])) == "Passed. 2 of 2 rows are inside the domain."
    assert str(grid_domain.summary(rows, 1)).startswith("Passed. 1 of 3 rows (33.3%) are outside")
    assert str(grid_domain.summary(rows[:0], min_rows=0)).startswith("Passed. The batch is empty")


def test_str_value_in_range_shows_nearest_value():
    line = pl.DataFrame({"x": np.arange(11.0), "y": np.arange(11.0) * 100})
    domain = adf.ApplicabilityDomain(None, scale=None, knn_threshold=1).fit(line)
    assert "'x' = 9 (nearest 2)" in str(domain.summary(pl.DataFrame({"x": [9], "y": 200})))


def test_str_close_values_have_distinct_digits():
    domain = adf.ApplicabilityDomain(None).fit(pl.DataFrame({"t": 1e9 + np.arange(5)}))
    text = str(domain.summary(pl.DataFrame({"t": [1e9 + 9]})))
    assert "1000000009 (trained on 1000000000 to 1000000004)" in text


@pytest.mark.parametrize("id_name", ["id", "level", "ad_nearest_id"])
def test_str_control_characters_escaped_and_truncated(id_name):
    name = "\x1b[2J\n" + "n" * 5000
    train = pl.DataFrame({name: np.arange(9.0), id_name: "\x1b]0;title\x07" + "i" * 5000})
    domain = adf.ApplicabilityDomain().fit(train, id=id_name)
    lines = str(domain.summary(train[:1].with_columns(pl.lit(99.0).alias(name)), 0)).split("\n")
    assert len(lines) == 5
    assert all(line.isprintable() and len(line) < 200 for line in lines)
    assert lines[-1].endswith("= 99 (trained on 0 to 8)")


def test_format_near_boundary_not_rounded_across():
    assert [format_percent(fraction) for fraction in (0, 1e-6, 0.05, 1 - 1e-6, 1)] == [
        "0.0%", "<0.1%", "5.0%", ">99.9%", "100.0%",
    ]  # fmt: skip
    assert [format_score(score) for score in (1, 1.0001, 999.9)] == [
        "1",
        "just over 1",
        "1000",
    ]


@pytest.mark.parametrize(("label", "expected"), [(0, "0"), (394, "394"), ("394", "'394'")])
def test_str_only_string_id_quoted(label, expected):
    train = pl.DataFrame({"x": np.arange(9.0), "id": label})
    domain = adf.ApplicabilityDomain().fit(train, id="id")
    summary = domain.summary(train[:1].with_columns(x=99), 0)
    assert f"row 0 ({expected}): " in str(summary)
    assert summary._repr_html_().count(f">{label}</td>") == 1 + (label == 0)


def test_failure_several_checks_of_one_column_lists_first(grid_domain):
    batch = pl.DataFrame({"x": [None, 3004, *[7] * 8, 1, 1], "y": 1})
    assert grid_domain.summary(batch, checks=False).failure.splitlines()[:3] == [
        "x: 1 row has a null, NaN or infinite value; such rows cannot be scored (invalid_rows).",
        "2 more checks failed.",
        "10 of 12 rows (83.3%) are outside the domain.",
    ]
    assert grid_domain.summary(batch[:1], min_rows=2).failure.startswith(
        "The batch has only 1 row, and min_rows=2 requires more."
    )


def test_str_same_level_as_nearest_reported_as_rare():
    train = pl.DataFrame({"x": np.arange(9) / 100, "site": ["a", *"b" * 8]})
    domain = adf.ApplicabilityDomain(None, 3, 0.5, scale=None).fit(train, categorical="site")
    assert "'site' = 'a' (rare among its neighbors)" in str(domain.summary(train[:1]))
