from datetime import time

import polars as pl

import adframe as adf
from adframe._features.column import format_levels


def test_format_levels_time_keeps_fractional_seconds():
    times = pl.Series([time(0), time(9, 5, 7), time(9, 5, 7, 250_000), time(9, 5, 7, 1), None])
    expected = ["00:00:00", "09:05:07", "09:05:07.250", "09:05:07.000001", None]
    assert format_levels(times).to_list() == expected
    assert format_levels(pl.Series([1]).cast(pl.Time)).item() == "00:00:00.000000001"


def test_annotate_time_within_same_second_is_unseen():
    train = pl.DataFrame({"x": range(19), "start": time(9, 5, 7)})
    domain = adf.ApplicabilityDomain().fit(train, categorical="start")
    rows = pl.DataFrame({"x": 10, "start": [time(9, 5, 7), time(9, 5, 7, 500_000)]})
    is_unseen = domain.annotate(rows)["ad_reason"].str.contains("unseen_category")
    assert is_unseen.fill_null(False).to_list() == [False, True]
