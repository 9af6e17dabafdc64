"""Compare the search with brute force, on data that is adversarial for prefilters and trees."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adframe._search import MetricSpace, build_segment, search_segments

STOP_FLAG = np.zeros(1, np.int64)
WIDTHS = [1, 2, 3, 4, 5, 8, 13, 31, 56, 70, 200]


def make_clustered(rng, row_count, width):
    return rng.normal(0, 30, (7, width))[rng.integers(7, size=row_count)] + rng.normal(
        size=(row_count, width)
    )


def make_rows_with_outlier(rng, row_count, width):
    rows = rng.normal(size=(row_count, width))
    rows[row_count // 2] *= rng.choice([1e13, 1e20])  # the latter is beyond the range of keys
    return rows


DATASETS = {
    "gaussian": lambda rng, row_count, width: rng.normal(size=(row_count, width)),
    "clustered": make_clustered,
    "heavy tails": lambda rng, row_count, width: rng.lognormal(0, 4, (row_count, width)),
    "one outlier": make_rows_with_outlier,
    "huge offset": lambda rng, row_count, width: 1e12 + rng.normal(size=(row_count, width)),
    "tiny scale": lambda rng, row_count, width: 1e-140 * rng.normal(size=(row_count, width)),
    "huge scale": lambda rng, row_count, width: 1e140 * rng.normal(size=(row_count, width)),
    "mixed scales": lambda rng, row_count, width: (
        rng.normal(size=(row_count, width)) * 10 ** rng.uniform(-8, 8, width)
    ),
    "ties": lambda rng, row_count, width: rng.integers(3, size=(row_count, width)).astype(float),
    "duplicates": lambda rng, row_count, width: (
        rng.integers(50, size=(9, width))[rng.integers(9, size=row_count)] / 4
    ),
    "sparse": lambda rng, row_count, width: (rng.random((row_count, width)) < 0.05).astype(float),
}
EXACT_DATASETS = {"ties", "duplicates", "sparse"}  # no rounding, so rows must match too


def build_segments(space, train, groups=None, segment_count=1):
    partitions = np.array_split(np.arange(len(train)), min(segment_count, len(train)))
    return [
        build_segment(space, train[rows], rows, None if groups is None else groups[rows])
        for rows in partitions
    ]


def assert_matches_oracle(actual, train, queries, *, compare_rows, excluded=None, **options):
    k = actual.rows.shape[1]
    distances, rows = oracle.nearest(train, queries, k, hidden=excluded, **options)
    tolerance = 1e-15 if options.get("metric") == "cosine" else 0
    np.testing.assert_allclose(actual.distances, distances, rtol=1e-9, atol=tolerance)
    np.testing.assert_allclose(actual.mean, distances.mean(axis=1), rtol=1e-9, atol=tolerance)
    if compare_rows:
        np.testing.assert_array_equal(actual.rows, rows)
    for query, neighbor_rows, neighbor_distances in zip(
        queries, actual.rows, actual.distances, strict=True
    ):
        assert len(set(neighbor_rows)) == k
        recomputed = oracle.distances(train[neighbor_rows], query, **options)
        np.testing.assert_allclose(neighbor_distances, recomputed, rtol=1e-9, atol=tolerance)


@pytest.mark.slow
@settings(max_examples=300)
@given(
    name=st.sampled_from(list(DATASETS)),
    metric=st.sampled_from(["euclidean", "euclidean", "manhattan", "cosine"]),
    row_count=st.sampled_from([2, 17, 300, 3000, 6000]),
    width=st.sampled_from(WIDTHS),
    k=st.sampled_from([1, 2, 5, 25, 70, 10**6]),
    segment_count=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_search_numeric_rows_matches_brute_force(
    name, metric, row_count, width, k, segment_count, seed
):
    rng = np.random.default_rng(seed)
    rows = DATASETS[name](rng, row_count + 12, width)
    train, k = rows[:row_count], min(k, row_count - 1, 299)
    if metric == "cosine" and name == "huge offset":
        train = train - 1e12
    distant_rows = rows[-3:] * np.array([[8], [1024], [2.0**20]])
    queries = np.vstack([rows[row_count:], train[:2], distant_rows, np.zeros((1, width))])
    space = MetricSpace(metric, np.ones(width), width)
    actual = search_segments(
        space,
        build_segments(space, train, segment_count=segment_count),
        queries,
        k,
        stop_flag=STOP_FLAG,
    )
    assert_matches_oracle(
        actual,
        train,
        queries,
        compare_rows=name in EXACT_DATASETS and metric != "cosine",
        metric=metric,
    )


@pytest.mark.slow
@settings(max_examples=150)
@given(
    name=st.sampled_from(["gaussian", "clustered", "ties", "duplicates"]),
    metric=st.sampled_from(["euclidean", "manhattan"]),
    width=st.sampled_from([0, *WIDTHS[:-1]]),
    levels=st.lists(st.sampled_from([2, 9, 1500]), max_size=3),
    group_count=st.sampled_from([3, 400, None]),
    k=st.sampled_from([1, 5, 30, 90]),
    segment_count=st.integers(1, 2),
    seed=st.integers(0, 1000),
)
def test_search_weights_categories_and_groups_matches_brute_force(
    name, metric, width, levels, group_count, k, segment_count, seed
):
    rng, row_count, levels = np.random.default_rng(seed), 2500, levels or [4] * (width == 0)
    train = np.column_stack(
        [DATASETS[name](rng, row_count, width), *(rng.integers(c, size=row_count) for c in levels)]
    )
    weights = rng.choice([0, 0.25, 1, 1, 8], train.shape[1])
    groups = None if group_count is None else np.sort(rng.integers(group_count, size=row_count))
    labels = np.arange(row_count) if groups is None else groups
    indices = rng.choice(row_count, 15)
    queries = train[indices]
    queries[:3, width:] = -1  # unseen levels
    space = MetricSpace(metric, weights, width)
    actual = search_segments(
        space,
        build_segments(space, train, groups, segment_count),
        queries,
        k,
        stop_flag=STOP_FLAG,
        excluded_groups=labels[indices],
    )
    assert_matches_oracle(
        actual,
        train,
        queries,
        compare_rows=name in EXACT_DATASETS,
        excluded=labels[indices, None] == labels,
        metric=metric,
        multipliers=weights,
        categories=len(levels),
    )


def pack_bits(bits):
    padded = np.pad(bits.astype(np.uint8), [(0, 0), (0, -bits.shape[1] % 256)])
    return np.packbits(padded, axis=1).view(np.int64)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    bits=st.sampled_from([3, 64, 166, 2048, 5000]),
    density=st.sampled_from([0.0, 0.02, 0.5, 0.98]),
    row_count=st.sampled_from([2, 40, 1300]),
    k=st.sampled_from([1, 5, 39, 200]),
    segment_count=st.integers(1, 2),
    seed=st.integers(0, 1000),
)
def test_search_fingerprints_matches_brute_force(bits, density, row_count, k, segment_count, seed):
    rng = np.random.default_rng(seed)
    rows = (
        rng.random((row_count + 6, bits)) < density * rng.uniform(0.5, 1, (row_count + 6, 1))
    ).astype(np.int8)
    train, queries = (
        rows[:row_count],
        np.vstack([rows[-8:], np.zeros((1, bits), np.int8), np.ones((1, bits), np.int8)]),
    )
    space = MetricSpace("tanimoto", np.ones(bits), bits)
    actual = search_segments(
        space,
        build_segments(space, pack_bits(train), segment_count=segment_count),
        pack_bits(queries),
        min(k, row_count),
        stop_flag=STOP_FLAG,
    )
    assert_matches_oracle(actual, train, queries, compare_rows=True, metric="tanimoto")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "tanimoto"])
@pytest.mark.parametrize(("width", "k"), [(2, 4), (9, 4), (80, 4), (2, 60), (9, 60), (80, 60)])
def test_search_early_stop_at_boundary_classifies_like_full_search(metric, width, k):
    rows = np.random.default_rng(width).normal(size=(5400, width))
    rows = pack_bits(rows > 0.5) if metric == "tanimoto" else rows
    space = MetricSpace(metric, np.ones(width), width)
    segments, queries = build_segments(space, rows[:5000], segment_count=2), rows[5000:]
    exact_means = search_segments(space, segments, queries, k, stop_flag=STOP_FLAG).mean
    for limits in (exact_means, np.nextafter(exact_means, 0), np.full(400, np.median(exact_means))):
        early_means = search_segments(
            space, segments, queries, k, stop_flag=STOP_FLAG, early_stop_distances=limits
        ).mean
        np.testing.assert_array_equal(early_means <= limits, exact_means <= limits)
        np.testing.assert_array_equal(
            early_means[exact_means > limits], exact_means[exact_means > limits]
        )


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("zero", [0.0, -0.0, 1e-200])
def test_search_tie_at_distance_zero_returns_lowest_rows(width, zero):
    train = np.vstack([np.full((1, width), zero), np.zeros((40, width)), np.ones((40, width))])
    space = MetricSpace("euclidean", np.ones(width), width)
    assert search_segments(
        space, build_segments(space, train), train[[5]], 2, stop_flag=STOP_FLAG
    ).rows.tolist() == [[0, 1]]


@pytest.mark.parametrize("width", [2, 9, 80])
def test_search_overflowing_squares_returns_infinity(width):
    train = np.random.default_rng(0).normal(size=(3000, width))
    space = MetricSpace("euclidean", np.ones(width), width)
    actual = search_segments(
        space,
        build_segments(space, train),
        np.full((2, width), [[1e160], [-1.7e308]]),
        3,
        stop_flag=STOP_FLAG,
    )
    assert (actual.distances == np.inf).all()
    assert actual.rows.tolist() == [[0, 1, 2]] * 2


@pytest.mark.parametrize(
    ("metric", "width"),
    [("euclidean", 2), ("euclidean", 9), ("euclidean", 70), ("manhattan", 6), ("cosine", 5)],
)
def test_search_excludes_duplicates_matches_brute_force(metric, width):
    rng = np.random.default_rng(width)
    rows = rng.normal(size=(150, width))[rng.geometric(0.03, 900) % 150]
    space = MetricSpace(metric, np.ones(width), width)
    segments = [
        build_segment(space, rows[part], part, None) for part in np.split(np.arange(900), 2)
    ]
    actual = search_segments(
        space, segments, rows[:200], 4, stop_flag=np.zeros(1, np.int64), excludes_duplicates=True
    )
    is_duplicate = (rows[:200, None] == rows).all(axis=2)
    distances, indices = oracle.nearest(rows, rows[:200], 4, hidden=is_duplicate, metric=metric)
    np.testing.assert_allclose(actual.distances, distances, rtol=1e-9)
    np.testing.assert_array_equal(actual.rows, indices)
