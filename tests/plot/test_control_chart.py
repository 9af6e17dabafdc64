import numpy as np
import polars as pl
import pytest
from daily_feed import fit_daily_domain, make_feed
from matplotlib import dates, pyplot
from matplotlib.figure import Figure

import adframe as adf
from adframe import plot

DAY = pl.col("time").dt.day()
FEED = make_feed(0, 6).with_columns(
    pl.when(DAY != 3).then("humidity"), delay=pl.when(DAY != 5).then("delay").otherwise(14.0)
)


@pytest.fixture(scope="module")
def daily_domain():
    return fit_daily_domain(make_feed(0, 20))


@pytest.fixture(scope="module")
def checks(daily_domain):
    return daily_domain.summarize_batches(FEED, "time", "1d", detail=True)


def get_titles(figure):
    return [ax.get_title("left") for ax in figure.axes]


def get_failed_positions(ax):
    return [path.get_extents().intervalx.mean() for path in ax.collections[-1].get_paths()]


def test_plot_batches_leading_causes_come_first(daily_domain):
    figure = plot.plot_batches(daily_domain, FEED.lazy(), "time", "1d")
    pyplot.close(figure)
    assert len(figure.axes) == 4
    assert set(get_titles(figure)[:2]) == {
        "humidity: nulls (null_rate)",
        "delay: one repeated value (point_mass)",
    }
    expected = dates.date2num(np.array(["2024-01-03", "2024-01-05"], "M8[D]"))
    for ax in figure.axes:
        assert get_failed_positions(ax) == pytest.approx(expected, rel=1e-9)


def test_plot_batches_selected_statistic_shows_values_and_limits(checks):
    ax = Figure().add_subplot()
    plot.plot_batches(checks.reverse(), panels=[("null_rate", "humidity")], ax=ax)
    rates = FEED.group_by(DAY).agg(pl.col("humidity").is_null().mean()).sort("time")["humidity"]
    assert ax.lines[0].get_ydata() == pytest.approx(rates.to_numpy())
    band, failures, _ = ax.collections
    limits = checks.filter(check="null_rate", column="humidity")["lower", "upper"]
    assert set(band.get_paths()[0].vertices[:, 1]) == set(limits.to_numpy().ravel())
    assert failures.get_offsets()[:, 1].tolist() == [1]


@pytest.mark.parametrize(
    ("key", "positions"),
    [
        (DAY * 10, [30, 50]),
        (pl.format("${}_$", DAY), [2, 4]),
        (pl.when(DAY > 1).then(DAY), [1, 3]),
        (pl.col("time").dt.replace_time_zone("Etc/GMT+12"), [19725.5, 19727.5]),
    ],
    ids=["number", "text", "null", "time_zone"],
)
def test_plot_batches_key_type_sets_positions(checks, key, positions):
    ax = Figure().add_subplot()
    plot.plot_batches(checks.with_columns(time=key), ax=ax).draw_without_rendering()
    assert get_failed_positions(ax) == positions


def test_plot_batches_summary_frame_shows_outside_fraction(daily_domain):
    batches, ax = daily_domain.summarize_batches(FEED, "time", "1d")[2], Figure().add_subplot()
    plot.plot_batches(batches, ax=ax).draw_without_rendering()
    assert ax.lines[0].get_ydata() == [batches["n_outside"].item() / 400]
    assert len(get_failed_positions(ax)) == 1


def test_plot_batches_invalid_arguments_raise(checks):
    for frame, options, message in [
        (checks, {"panels": ["dealy"]}, "No statistic matches 'dealy'"),
        (checks, {"panels": 0}, "panels"),
        (checks, {"ignore": "delay"}, "replaces"),
        (checks[:0], {}, "nothing to plot"),
        (FEED, {}, "summarize_batches"),
    ]:
        with pytest.raises(adf.InputError, match=message):
            plot.plot_batches(frame, **options)
