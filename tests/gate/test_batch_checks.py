"""The checks stop each kind of incident, name it, and pass healthy batches."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from benchmarks.gate import make_discrete_rows, make_mixed_rows, simulate_alarms
from daily_feed import fit_daily_domain, make_day, make_feed, replace_fraction
from polars.testing import assert_frame_equal
from scipy import stats
from table_factories import TABLE_FACTORIES

import adframe as adf

HISTORY = make_feed(0, 40)
TODAY = make_day(np.random.default_rng(1)).drop("time")


@pytest.fixture(scope="module")
def daily_domain():
    return fit_daily_domain(HISTORY)


def get_check(summary, check, column=None, value=None):
    rows = summary.checks.filter(pl.col("check") == check)
    rows = rows if column is None else rows.filter(pl.col("column") == column)
    return (rows if value is None else rows.filter(pl.col("value") == value)).row(0, named=True)


INCIDENTS = {
    "zero fill": (TODAY.with_columns(replace_fraction("delay", 0)), "delay: 30% of values are 0;"),
    "default fill": (
        TODAY.with_columns(replace_fraction("load", 50.25)),
        "load: 30% of values are 50.25;",
    ),
    "stuck": (TODAY.with_columns(humidity=61.5), "humidity: 100% of values are 61.5;"),
    "nulls": (TODAY.with_columns(replace_fraction("humidity", None)), "(null_rate)"),
    "new nulls": (
        TODAY.with_columns(replace_fraction("load", None)),
        "load: 30% of values are null",
    ),
    "unit": (TODAY.with_columns(pl.col("power") * 10), "power: 100% of values are outside"),
    "offset": (TODAY.with_columns(pl.col("delay") + 40), "delay: the typical value is"),
    "compressed": (TODAY.with_columns(pl.col("humidity") / 5 + 48), "humidity: the spread"),
    "replay": (pl.concat([TODAY, TODAY[::2]]), "33% of rows repeat another row"),
    "one row": (pl.concat([TODAY[0]] * 986), "(duplicate_rate)"),
    "lost level": (TODAY.filter(pl.col("site") != "south"), "site: 0% of values are 'south';"),
    "new level": (
        TODAY.with_columns(replace_fraction("site", "North")),
        "site: 30% of values are new levels, such as 'North';",
    ),
    "shuffled": (TODAY.with_columns(pl.col("power").shuffle(0)), "(correlation)"),
}


@pytest.mark.parametrize("incident", INCIDENTS)
def test_validate_incident_first_line_names_cause(daily_domain, incident):
    batch, expected = INCIDENTS[incident]
    with pytest.raises(adf.OutOfDomainError) as caught:
        daily_domain.validate(batch, "expected")
    assert expected in str(caught.value).splitlines()[0]
    checks = caught.value.summary.checks.drop_nulls("observed")
    is_within_limits = checks["observed"].is_between(checks["lower"], checks["upper"])
    assert is_within_limits.equals(checks["passed"], check_names=False)


@pytest.mark.parametrize("has_batch_column", [True, False])
def test_summarize_batches_healthy_days_pass(daily_domain, has_batch_column):
    domain = daily_domain
    if not has_batch_column:
        domain = adf.ApplicabilityDomain(knn_k=3).fit(HISTORY, exclude="time", categorical="site")
    days = domain.summarize_batches(make_feed(2, 100), by="time", every="1d")
    assert days["passed"].sum() >= 97
    assert domain.expected_alarm_rate_ <= 0.05


def test_validate_any_batch_size_passes(daily_domain):
    rng = np.random.default_rng(3)
    for row_count in (1, 2, 12, 50, 30_000):
        daily_domain.validate(make_day(rng, row_count=row_count), "expected")
    daily_domain.validate(make_feed(4, 60), "expected")


def test_checks_observed_values_match_direct_computation(daily_domain):
    batch = pl.concat([TODAY, TODAY[:50]]).with_columns(replace_fraction("site", "new", 0.1))
    summary, known = daily_domain.summary(batch), batch.filter(pl.col("site") != "new")
    expected = {
        ("outside_rate",): 1 - daily_domain.predict(batch).mean(),
        ("null_rate", "humidity"): batch["humidity"].is_null().mean(),
        ("duplicate_rate",): 1 - batch.n_unique() / len(batch),
        ("unseen_level_rate", "site"): 0.1,
        ("level_frequency", "site", "east"): (known["site"] == "east").mean(),
    }
    for key, value in expected.items():
        assert get_check(summary, *key)["observed"] == pytest.approx(value), key
    ranks = stats.ecdf(HISTORY["load"].to_numpy()).cdf.evaluate(batch["load"].to_numpy())
    approximate = {
        ("location", "load"): np.quantile(HISTORY["load"], ranks.mean()),
        ("spread", "load"): ranks.std() * np.sqrt(12),
        ("correlation", "load"): stats.spearmanr(batch["load"], batch["power"]).statistic,
    }
    for key, value in approximate.items():
        assert get_check(summary, *key)["observed"] == pytest.approx(value, rel=0.01), key


def test_history_outside_rate_leaves_out_whole_batches():
    """Each day is a tight cluster, so a new day is outside although no training row is."""
    rng = np.random.default_rng(0)
    centers = np.repeat(rng.normal(size=(31, 4)), 100, axis=0)
    feed = pl.DataFrame(centers + rng.normal(0, 0.01, centers.shape))
    feed = feed.with_columns(day=np.repeat(np.arange(31), 100))
    domain = adf.ApplicabilityDomain().fit(feed[:3000], batch="day")
    summary = domain.summary(feed[3000:], checks="outside_rate")
    assert (summary.n_outside, summary.passed) == (100, True)
    assert not domain.summary(feed[3000:], checks=False).passed


def test_history_with_incidents_keeps_limits():
    is_storm = pl.col("time").dt.ordinal_day().is_in([3, 20]) & (pl.col("load") > 47)
    domain = fit_daily_domain(HISTORY.with_columns(pl.when(~is_storm).then("humidity")))
    assert not domain.summary(INCIDENTS["nulls"][0]).passed
    assert domain.expected_alarm_rate_ == pytest.approx(2 / 40)


def test_null_rate_column_null_without_its_partner_fails():
    fractions = np.random.default_rng(0).uniform(0, 0.5, 40).repeat(400)
    is_present = pl.Series(np.random.default_rng(1).random(len(HISTORY)) > fractions)
    domain = fit_daily_domain(
        HISTORY.with_columns(pl.when(is_present).then(pl.col("load", "delay")))
    )
    both = TODAY.with_columns(replace_fraction("load", None), replace_fraction("delay", None))
    assert domain.summary(both).passed
    failure = domain.summary(INCIDENTS["new nulls"][0]).failure
    assert failure.startswith("load: 30% of values are null where 'delay' is present")


def test_validate_small_share_of_new_level_passes(daily_domain):
    batch = make_day(np.random.default_rng(5), row_count=20_000)
    daily_domain.validate(batch.with_columns(replace_fraction("site", "new", 0.01)), "expected")


def test_checks_argument_selects_checks(daily_domain):
    batch = INCIDENTS["zero fill"][0]
    assert daily_domain.summary(batch, 0.9).checks.is_empty()
    assert not daily_domain.summary(batch, 0.9, checks=True).passed
    assert not daily_domain.summary(batch, None, checks=True).passed
    narrowed = daily_domain.summary(batch, checks=["null_rate", "duplicate_rate"])
    assert (narrowed.passed, set(narrowed.checks["check"])) == (
        True,
        {"null_rate", "duplicate_rate"},
    )


def test_ignore_exempts_column_and_rows_that_it_puts_outside(daily_domain):
    batch = INCIDENTS["unit"][0].with_columns(pl.col("power") * 100)
    summary = daily_domain.summary(batch, ignore="power")
    assert (summary.passed, summary.n_outside) == (True, len(batch))
    assert "power" not in [*summary.checks["column"], *summary.checks["value"]]


@pytest.mark.parametrize(("dropped_count", "expected"), [(0, False), (2, True)])
@pytest.mark.filterwarnings("ignore:Dropped")
def test_invalid_rows_tolerated_only_if_reference_had_some(dropped_count, expected):
    history = HISTORY[:4000]
    domain = fit_daily_domain(
        history.with_columns(history["load"].scatter(range(dropped_count), None))
    )
    one, many = (TODAY.with_columns(TODAY["load"].scatter(range(n), None)) for n in (1, 10))
    assert (domain.summary(one).passed, domain.summary(many).passed) == (expected, False)
    assert not domain.summary(one, checks=False).passed


def test_point_mass_reference_median_has_own_history():
    """Each day has a few repeated readings, so only the value shows that it was imputed."""
    rng = np.random.default_rng(0)
    readings = rng.integers(0, 1000, (41, 3)).repeat(40, axis=1).astype(float)
    feed = pl.DataFrame({"day": np.arange(41).repeat(120), "x": readings.ravel()})
    feed = feed.with_columns(y=rng.normal(size=len(feed)), x=pl.col("x") + pl.row_index() % 2)
    history, today = feed[:-120], feed[-120:]
    median = history["x"].quantile(0.5, "higher")
    domain = adf.ApplicabilityDomain().fit(history, batch="day")
    passed = [
        domain.summary(
            today.with_columns(replace_fraction("x", x, 0.2)), checks="point_mass"
        ).passed
        for x in (median + 0.25, median)
    ]
    assert passed == [True, False]


def test_ignore_null_column_suspends_outside_rate(daily_domain):
    batch = TODAY.with_columns(humidity=None)
    summary = daily_domain.summary(batch, ignore="humidity")
    assert (summary.passed, get_check(summary, "outside_rate")["observed"]) == (True, None)
    shifted = batch.with_columns(pl.col("delay") + 40)
    assert not daily_domain.summary(shifted, ignore="humidity").passed


def test_row_count_only_when_named(daily_domain):
    assert daily_domain.summary(TODAY[:200]).passed
    assert daily_domain.summary(TODAY[:380], checks="all").passed
    assert not daily_domain.summary(INCIDENTS["zero fill"][0], checks="all").passed
    failure = daily_domain.summary(TODAY[:200], checks="all").failure
    assert failure.startswith("The batch has 200 rows; past batches had 400 (row_count).")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checks": "nulls"}, "no check named 'nulls'"),
        ({"checks": 3}, "checks must be"),
        ({"ignore": "lod"}, "'lod', which is not a feature"),
        ({"max_outside": 5, "ignore": "load"}, "none runs"),
        ({"checks": ["row_count"]}, "Fit with batch="),
    ],
)
def test_summary_invalid_check_argument_raises(options, message):
    domain = adf.ApplicabilityDomain().fit(TODAY, categorical="site")
    with pytest.raises(adf.InputError, match=message):
        domain.summary(TODAY, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": "day"}, "which the table lacks"),
        ({"batch": "time"}, "median size of 1.*every='1d'"),
        ({"batch": "time", "every": "1y"}, "gives 1 batch,"),
        ({"batch": "time", "every": "daily"}, "requires a period"),
        ({"batch": "load", "every": "1d", "exclude": "time"}, "'load' is Float64"),
        ({"every": "1d"}, "every requires batch"),
        ({"batch": "humidity", "exclude": "time"}, "batch has nulls"),
    ],
)
def test_fit_invalid_batch_argument_raises(options, message):
    with pytest.raises(adf.InputError, match=message):
        adf.ApplicabilityDomain().fit(HISTORY[:3000], categorical="site", **options)


def test_fit_batch_column_keeps_row_scores(daily_domain):
    plain = adf.ApplicabilityDomain(knn_k=3).fit(HISTORY, exclude="time", categorical="site")
    assert plain.thresholds_ == daily_domain.thresholds_


def test_fit_category_selector_skips_batch_column():
    history = HISTORY[:2000].with_columns(pl.col("time").dt.to_string("%F"))
    domain = adf.ApplicabilityDomain().fit(history, batch="time", categorical=pl.selectors.string())
    assert [column.name for column in domain.columns_] == TODAY.columns


def test_fit_text_dates_and_shuffled_rows_give_same_batches(daily_domain):
    history = HISTORY.sample(fraction=1, shuffle=True, seed=0)
    domain = fit_daily_domain(history.with_columns(pl.col("time").dt.to_string("%FT%T")))
    expected = daily_domain.summary(TODAY, checks="null_rate").checks
    assert_frame_equal(domain.summary(TODAY, checks="null_rate").checks, expected)


LARGE_BATCH = pl.concat([make_feed(6, 8), make_feed(6, 3)]).with_columns(
    replace_fraction("load", 50.25),
    replace_fraction("power", None, 0.01),
    replace_fraction("site", "new", 0.4),
)


@pytest.mark.parametrize("table_type", TABLE_FACTORIES)
def test_checks_any_table_type_identical(daily_domain, table_type):
    create_table = TABLE_FACTORIES[table_type]
    actual = daily_domain.summary(create_table(LARGE_BATCH)).checks
    assert_frame_equal(actual, daily_domain.summary(LARGE_BATCH).checks, check_exact=True)
    days = daily_domain.summarize_batches(create_table(LARGE_BATCH), "time", "1d")
    assert_frame_equal(days, daily_domain.summarize_batches(LARGE_BATCH, "time", "1d"))


def test_checks_row_order_has_no_effect(daily_domain):
    shuffled = LARGE_BATCH.sample(fraction=1, shuffle=True, seed=0)
    expected = daily_domain.summary(LARGE_BATCH).checks
    assert_frame_equal(daily_domain.summary(shuffled).checks, expected, check_exact=True)


@pytest.mark.parametrize("batch", ["time", None])
def test_checks_after_save_and_pickle_identical(batch, tmp_path):
    options = {"batch": batch, "every": "1d"} if batch else {"exclude": "time"}
    domain = adf.ApplicabilityDomain().fit(HISTORY[:4000], categorical="site", **options)
    copy = pickle.loads(pickle.dumps(domain))
    domain.save(tmp_path / "domain.adf")
    for other in (copy, adf.load(tmp_path / "domain.adf")):
        assert other.summary(LARGE_BATCH).to_dict() == domain.summary(LARGE_BATCH).to_dict()
        assert other.summary(TODAY).checks.equals(domain.summary(TODAY).checks)
        assert other.expected_alarm_rate_ == domain.expected_alarm_rate_


def test_summarize_batches_matches_summary_of_each(daily_domain):
    feed = LARGE_BATCH.with_columns(pl.when(pl.col("delay") > 3).then("site").alias("segment"))
    rows = daily_domain.summarize_batches(feed, "segment")
    details = daily_domain.summarize_batches(feed, "segment", detail=True)
    assert rows["segment"].to_list() == ["east", "new", "north", "south", "west", None]
    for segment, *fields in rows.rows():
        is_member = pl.col("segment").eq_missing(segment)
        summary = daily_domain.summary(feed.filter(is_member))
        names = [check["check"] for check in summary.to_dict()["failed_checks"]]
        assert fields == [
            summary.n_rows,
            summary.n_outside,
            summary.passed,
            [*dict.fromkeys(names)],
        ]
        assert_frame_equal(details.filter(is_member).drop("segment"), summary.checks)


def test_summarize_batches_empty_table_has_columns(daily_domain):
    rows = daily_domain.summarize_batches(HISTORY[:0], "time", "1d")
    assert rows.schema == daily_domain.summarize_batches(HISTORY[:9], "time", "1d").schema


def test_summarize_batches_too_many_keys_raises(daily_domain):
    feed = pl.concat([HISTORY] * 3).with_row_index()
    with pytest.raises(adf.InputError, match="batches, the limit"):
        daily_domain.summarize_batches(feed, "index")


def test_to_dict_records_load_as_one_table(daily_domain):
    batches = [TODAY, TODAY[:0], *(batch for batch, _ in INCIDENTS.values())]
    lines = [json.dumps(daily_domain.summary(b).to_dict(), allow_nan=False) for b in batches]
    table = pl.read_ndjson("\n".join(lines).encode())
    assert table["domain_digest"].n_unique() == 1
    assert table["failed_checks"].explode().struct.field("observed").dtype == pl.Float64


@pytest.mark.parametrize("metric", ["cosine", "tanimoto"])
def test_checks_long_vector_is_one_series(metric):
    rng = np.random.default_rng(0)
    values = rng.random((1300, 256)) < 0.1
    if metric == "cosine":
        values = values / np.linalg.norm(values, axis=1, keepdims=True)
    domain = adf.ApplicabilityDomain(metric=metric).fit(pl.DataFrame({"v": values[:1000]}))
    summary = domain.summary(pl.DataFrame({"v": values[1000:].astype(np.float32)}))
    assert (summary.passed, len(summary.checks) < 12) == (True, True)
    faulty = values[1000:] * 3.0 if metric == "cosine" else values[1000:] & (np.arange(256) < 99)
    assert domain.summary(pl.DataFrame({"v": faulty})).failure.startswith("v: ")


@pytest.mark.parametrize("make_rows", [make_discrete_rows, make_mixed_rows])
def test_checks_independent_rows_pass(make_rows):
    assert simulate_alarms(make_rows, 600, 2, {10: 100, 100: 100, 20_000: 1})["passed"].all()


@pytest.mark.filterwarnings("ignore:.*outlier")
def test_extreme_outlier_exempts_only_heavy_tailed_column():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"index": rng.lognormal(0, 6, 3000), "mass": rng.lognormal(0, 1, 3000)})
    domain = adf.ApplicabilityDomain().fit(rows[:500])
    rows[-1, "index"] = np.exp(6 * 4)  # one row in 30,000 is beyond this
    assert not domain.summary(rows[500:], checks=False).passed
    assert domain.summary(rows[500:]).passed
    faulty = rows[500:].with_columns(replace_fraction("mass", -9999, 0.0001))
    assert domain.summary(faulty).failure.startswith("mass: a row is")
