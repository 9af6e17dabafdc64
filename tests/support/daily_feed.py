"""A synthetic daily feed, whose days differ more than independent rows would."""

import datetime

import numpy as np
import polars as pl

import adframe as adf

START = datetime.datetime(2024, 1, 1)
SITES = ["north", "south", "east", "west"]


def make_day(rng, day=0, row_count=400):
    level = rng.normal(0, 0.3)
    load = rng.normal(level, 1, row_count)
    frame = pl.DataFrame(
        {
            "time": np.datetime64(START, "us")
            + (86400 * day + rng.integers(0, 86400, row_count)).astype("m8[s]"),
            "load": 50 + 5 * load,
            "power": 200 + 20 * (load + rng.normal(0, 0.3, row_count)),
            "delay": rng.gamma(2, 10 * np.exp(rng.normal(0, 0.15)), row_count).round(),
            "humidity": rng.uniform(30, 90, row_count),
            "site": rng.choice(SITES, row_count, p=[0.4, 0.3, 0.2, 0.1]),
        }
    )
    is_present = pl.Series(rng.random(row_count) > 0.03)
    return frame.with_columns(pl.when(is_present).then("humidity"))


def make_feed(seed, day_count, row_count=400):
    rng = np.random.default_rng(seed)
    return pl.concat([make_day(rng, day, row_count) for day in range(day_count)])


def fit_daily_domain(history, **options):
    domain = adf.ApplicabilityDomain(knn_k=3)
    return domain.fit(history, batch="time", every="1d", categorical="site", **options)


def replace_fraction(name, value, fraction=0.3):
    is_replaced = pl.int_range(pl.len()) < fraction * pl.len()
    return pl.when(~is_replaced).then(name).otherwise(pl.lit(value))
