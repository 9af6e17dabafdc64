"""Random schemas, types, nulls, chunkings and options, through every method."""

import datetime
import functools
import itertools
import json
import pickle
import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from stress_methods import assert_methods_agree, assert_same, outcomes
from stress_oracle import Case, Truth, assert_distances, assert_statuses
from table_factories import TABLE_FACTORIES

import adframe as adf

pytestmark = pytest.mark.filterwarnings("ignore::adframe.AdframeWarning")

NAMES = [
    *("a", "b", "two words", "é", "0", "x0", "^a.*$", "id", "index", "literal", "ad"),
    *("row", "rank", "distance", "feature", "features", "value", "share", "level", "score"),
    *("train_row", "train_id", "in_domain", "ad_status", "ad_knn", "ood_score", "ad_nearest_id"),
]
NUMBERS = [pl.Float64, pl.Float32, pl.Int64, pl.Int8, pl.UInt64, pl.Boolean, pl.Decimal(12, 2)]
LABELS = {
    "text": lambda codes: codes.cast(pl.String),
    "integer": lambda codes: codes,
    "float": lambda codes: codes / 2,
    "decimal": lambda codes: codes.cast(pl.Decimal(9, 1)),
    "clock": lambda codes: (codes * 10**9).cast(pl.Time),
    "flag": lambda codes: codes % 2 == 0,
    "date": lambda codes: codes.cast(pl.Date),
    "instant": lambda codes: (codes * 10**6).cast(pl.Datetime("us", "UTC")),
    "span": lambda codes: codes * datetime.timedelta(hours=1),
    "categorical": lambda codes: codes.cast(pl.String).cast(pl.Categorical),
    "enum": lambda codes: codes.cast(pl.String).cast(pl.Enum(map(str, range(99, -1, -1)))),
}
EXTRAS = [adf.Range(), adf.Standardization(), adf.Mahalanobis(), adf.PCA(), adf.Dissimilarity()]
EXTREMES = [0.0, -0.0, 5e-324, 1e-300, 1e-160, 1e30, -1e155, 1e300, 1.7e308, -1.7e308]


def draw_labels(draw, codes):
    cast = LABELS[draw(st.sampled_from(list(LABELS)))]
    return pl.select(cast(pl.lit(pl.Series(codes)))).to_series()


def draw_feature(draw, rng, count, metric, role):
    if role == "category":
        return draw_labels(draw, rng.geometric(0.5, count))
    width, dtype = (
        draw(st.integers(1, 9)) if role == "vector" else 1,
        draw(st.sampled_from(NUMBERS)),
    )
    values = np.abs(rng.normal(0, draw(st.sampled_from([0, 1, 1, 20])), (count, width)))
    values = values > 0.6 if metric == "tanimoto" else values
    if role == "number":
        return pl.Series(values[:, 0] * 1.0).cast(dtype)
    nested = draw(st.sampled_from([pl.Array(dtype, width), pl.List(dtype)]))
    return pl.Series(values * 1.0).cast(nested)


def insert_nulls(column, mask):
    return pl.select(pl.when(pl.Series(~mask)).then(column)).to_series()


def split_randomly(frame, seed):
    """Cut anywhere, so that a piece may be empty or hold nothing but nulls."""
    cuts = np.sort(np.random.default_rng(seed).integers(0, len(frame) + 1, 4)).tolist()
    return [frame[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(frame)])]


def make_dask_frame(seed, frame):
    """Each partition gets its own pandas types, as it does from a directory of files."""
    meta = frame.to_pandas().iloc[:0]
    levels = meta.select_dtypes("category").dtypes.to_dict()  # Dask cannot join empty ones
    tables = [part.to_pandas().astype(levels) for part in split_randomly(frame, seed)]
    parts = [dask.delayed(table, traverse=False) for table in tables]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(parts, meta=meta, verify_meta=False)


def make_lazy_frame(seed, frame):
    return pl.concat([part.lazy() for part in split_randomly(frame, seed)])


MAKERS = TABLE_FACTORIES | {
    f"{make.__name__} {seed}": functools.partial(make, seed)
    for make in (make_dask_frame, make_lazy_frame)
    for seed in range(2)
}


@st.composite
def draw_case(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    metric = draw(st.sampled_from(["euclidean", "euclidean", "manhattan", "cosine", "tanimoto"]))
    n_train, n_batch = draw(st.sampled_from([40, 25, 7])), draw(st.sampled_from([12, 12, 3, 1, 0]))
    count, sites = n_train + n_batch, np.arange(n_train + n_batch) % 5
    label, group, *names = draw(
        st.lists(st.sampled_from(NAMES), min_size=3, max_size=7, unique=True)
    )
    allowed = ["number", "number", "vector"] + ["category"] * (metric in ("euclidean", "manhattan"))
    parts = {name: draw(st.sampled_from(allowed)) for name in names}
    differences = np.repeat(
        [draw(st.sampled_from([0, 0.05])), draw(st.sampled_from([0, 0.1, 0.1, 1]))],
        [n_train, n_batch],
    )
    columns = {
        name: insert_nulls(
            draw_feature(draw, rng, count, metric, role), rng.random(count) < differences
        )
        for name, role in parts.items()
    }
    ids = draw_labels(draw, np.arange(count))
    columns[label] = insert_nulls(ids, rng.random(count) < draw(st.sampled_from([0, 0.3, 1])))
    columns[group] = draw_labels(draw, sites)
    frame = pl.DataFrame(columns)
    cut = n_train + draw(st.integers(0, n_batch))
    batch = pl.concat([frame[n_train:cut], frame[cut:]], rechunk=False)
    options = {
        "metric": metric,
        "knn_k": draw(st.integers(1, 3)),
        "knn_threshold": draw(st.sampled_from(["auto", "mean_std", "tukey", 0.5, 0])),
        "leverage_threshold": draw(st.sampled_from(["auto", None, 0.4])),
        "leverage_intercept": draw(st.booleans()),
        "scale": draw(st.sampled_from(["standard", "robust", None])),
        "extra_criteria": draw(st.lists(st.sampled_from(EXTRAS), max_size=2, unique=True)),
        "n_jobs": draw(st.sampled_from([None, 1, 3])),
    }
    if metric != "tanimoto":
        options["weights"] = draw(
            st.dictionaries(st.sampled_from(names), st.sampled_from([3, 0.1, 0]))
        )
    roles = {
        "features": names,
        "categorical": [name for name, role in parts.items() if role == "category"],
        "id": draw(st.sampled_from([label, label, names[0], None])),
        "groups": draw(st.sampled_from([None, group])),
        "missing": "drop",
    }
    reordered = pl.DataFrame(batch.get_columns()[::-1])
    return Case(frame[:n_train], reordered, options, roles)


def fit_or_reject(case, *make):
    """A fit may raise AdframeError. After a successful fit, no method may raise."""
    try:
        return case.fit(*make)
    except adf.AdframeError:
        reject()


def assert_usable(domain, case, kind):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        eager = outcomes(domain, case.batch, directory)
        assert_methods_agree(domain, case.batch, eager)
        domain.save(directory / "domain.adf")
        copy = pickle.loads(pickle.dumps(adf.load(directory / "domain.adf")))
        assert_same(outcomes(copy, case.batch, directory, MAKERS[kind]), eager)
    summary = domain.summary(case.batch, 0)
    json.dumps([summary.to_dict(), domain.describe(), str(summary), repr(domain)], allow_nan=False)
    assert len(domain.reference(prefix="_").collect()) == domain.n_samples_fit_


@settings(max_examples=40)
@given(draw_case(), st.sampled_from(list(MAKERS)), st.sampled_from(list(MAKERS)))
@pytest.mark.slow
def test_methods_random_tables_match_oracle(case, train_kind, batch_kind):
    # DuckDB turns a duration into an interval, which is unsupported.
    assume("duckdb" not in (train_kind, batch_kind) or pl.Duration not in case.train.dtypes)
    domain = fit_or_reject(case)
    truth = Truth(case)
    assert_distances(domain, case, truth)
    assert_statuses(domain, case, truth)
    assert_usable(domain, case, batch_kind)
    assert_distances(case.fit(MAKERS[train_kind]), case, truth)


@settings(max_examples=20)
@given(st.data())
@pytest.mark.slow
def test_methods_extreme_values_consistent(data):
    draw, width = data.draw, data.draw(st.sampled_from([1, 3, 6, 60]))
    values = np.random.default_rng(width).normal(size=(78, width))
    values[:, 0] *= draw(st.sampled_from([1, 1, 1e-300, 1e-160, 1e150, 1e300]))
    extreme = st.sampled_from(EXTREMES)
    for row in draw(st.lists(st.integers(0, 69), max_size=2)):
        values[row, draw(st.integers(0, width - 1))] = draw(extreme)
    for row in range(70, 76):
        values[row, draw(st.integers(0, width - 1)) :] = draw(extreme)
    values[76, 0] = draw(st.sampled_from([np.nan, np.inf, -np.inf]))
    frame = pl.DataFrame(values)
    options = {
        "metric": draw(st.sampled_from(["euclidean", "manhattan", "cosine"])),
        "scale": draw(st.sampled_from(["standard", "robust", None])),
        "knn_k": draw(st.sampled_from([1, 3])),
        "knn_threshold": draw(st.sampled_from(["auto", "mean_std", "tukey"])),
        "extra_criteria": draw(st.lists(st.sampled_from(EXTRAS), max_size=2, unique=True)),
    }
    case = Case(frame[:70], frame[70:], options, {"features": frame.columns})
    domain = fit_or_reject(case)
    assert np.isfinite(list(domain.thresholds_.values())).all()
    with np.errstate(all="ignore"):
        truth = Truth(case)
    assert_statuses(domain, case, truth)
    assert_usable(domain, case, "lazy")
