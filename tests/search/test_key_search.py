"""Compare the key search with brute force, on data that is adversarial for its rounding margins."""

import numpy as np
import oracle
import pytest

from adframe._kernels.keys.projection import compute_relative_error
from adframe._search import MetricSpace, build_segment, search_segments, validate_segment
from adframe._search.keys import compute_keys, get_key_layout

ROW_COUNT, WIDTH = 4000, 40


def make_low_rank(rng, noise=0.0):
    rows = rng.normal(size=(ROW_COUNT, 4)) @ rng.normal(size=(4, WIDTH))
    return rows + rng.normal(0, noise, rows.shape)


def make_tight_clusters(rng):
    """Return clusters whose members differ by less than the precision of a key."""
    rows = make_low_rank(rng, 0.01)[rng.integers(400, size=ROW_COUNT)]
    return rows + rng.normal(0, 1e-9, rows.shape)


CORRELATED = {
    "noisy": lambda rng: make_low_rank(rng, 0.1),
    "rank deficient": make_low_rank,
    "huge offset": lambda rng: 1e12 + make_low_rank(rng),
    "tiny scale": lambda rng: 1e-90 * make_low_rank(rng, 0.1),
    "huge scale": lambda rng: 1e90 * make_low_rank(rng, 0.1),
    "heavy tails": lambda rng: make_low_rank(rng, 0.01) * rng.lognormal(0, 2, (ROW_COUNT, 1)),
    "tight clusters": make_tight_clusters,
    "distant cluster": lambda rng: make_low_rank(rng) + 3e3 * (rng.random((ROW_COUNT, 1)) < 0.03),
    "lattice": lambda rng: 1.0 * rng.integers(16, size=(ROW_COUNT, 4)).repeat(WIDTH // 4, axis=1),
}


def assert_exact_search(space, train, queries, k):
    """Check the distances of all neighbors, and return the segment and both sides' rows."""
    segment = build_segment(space, train, np.arange(len(train)), None)
    validate_segment(space, segment)
    actual = search_segments(space, [segment], queries, k, stop_flag=np.zeros(1, np.int64))
    options = {"multipliers": space.multipliers, "categories": space.category_count}
    distances, rows = oracle.nearest(train, queries, k, metric=space.metric, **options)
    tolerance = 1e-15 if space.metric == "cosine" else 0
    np.testing.assert_allclose(actual.distances, distances, rtol=1e-13, atol=tolerance)
    return segment, actual.rows, rows


@pytest.mark.parametrize("k", [1, 7, 40])
@pytest.mark.parametrize("name", CORRELATED)
def test_search_projected_keys_matches_brute_force(name, k):
    rng = np.random.default_rng(k)
    train = CORRELATED[name](rng)
    spread = np.median(np.abs(train - np.median(train, axis=0)))
    shifts = rng.normal(size=(24, WIDTH)) * np.geomspace(1e-10, 1e8, 24)[:, None] * spread
    midpoints = (train[:12] + train[12:24]) / 2
    queries = np.vstack([train[:12], midpoints, train[:24] + shifts])
    space = MetricSpace("euclidean", np.ones(WIDTH), WIDTH)
    segment, actual, expected = assert_exact_search(space, train, queries, k)
    assert 0 < segment["key_axes"].shape[1] < WIDTH // 2
    row_count = 24 if name == "lattice" else 12  # other midpoints tie up to rounding
    np.testing.assert_array_equal(actual[:row_count], expected[:row_count])


@pytest.mark.parametrize("k", [4, 60])
def test_search_queries_far_from_axes_match_brute_force(k):
    """Their keys leave so many candidates that a second search must complete their lists."""
    rng = np.random.default_rng(0)
    rows, levels = make_low_rank(rng, 0.3), rng.integers([3, 900], size=(ROW_COUNT, 2))
    train, groups = np.hstack([rows, levels]), np.arange(ROW_COUNT) // 3
    queries = train[:40].copy()
    queries[:, :WIDTH] += rng.normal(size=(40, WIDTH)) * np.geomspace(0.1, 100, 40)[:, None]
    space = MetricSpace("euclidean", np.ones(WIDTH + 2), WIDTH)
    segment = build_segment(space, train, np.arange(ROW_COUNT), groups)
    assert segment["key_axes"].size
    actual = search_segments(
        space, [segment], queries, k, stop_flag=np.zeros(1, np.int64), excluded_groups=groups[:40]
    )
    _, expected = oracle.nearest(
        train, queries, k, hidden=groups[:40, None] == groups, categories=2
    )
    np.testing.assert_array_equal(actual.rows, expected)


@pytest.mark.parametrize(("shift", "fraction"), [(2, 0.7), (30, 0.7), (30, 1)])
def test_search_batch_with_many_off_axis_queries_matches_brute_force(shift, fraction):
    """A sample of them determines whether the others skip the key search."""
    rng = np.random.default_rng(0)
    train = make_low_rank(rng, 0.3)
    queries = train[:300] + rng.normal(0, shift, (300, WIDTH)) * (rng.random((300, 1)) < fraction)
    space = MetricSpace("euclidean", np.ones(WIDTH), WIDTH)
    segment, actual, expected = assert_exact_search(space, train, queries, 5)
    assert segment["key_axes"].size
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("k", range(1, 10))
@pytest.mark.parametrize("query_count", [1, 20], ids=["scan", "tree"])
def test_search_tied_distances_returns_lowest_rows_for_each_list_size(query_count, k):
    rng = np.random.default_rng(k)
    train, queries = np.split(rng.integers(3, size=(300 + query_count, 6)).astype(float), [300])
    space = MetricSpace("euclidean", np.ones(6), 5)
    _, actual, expected = assert_exact_search(space, train, queries, k)
    np.testing.assert_array_equal(actual, expected)


def test_search_narrow_keys_and_distant_queries_match_brute_force():
    rng = np.random.default_rng(0)
    train = rng.lognormal(0, 2, (12_000, 4))
    queries = rng.normal(size=(60, 4)) * np.geomspace(1e-3, 1e12, 60)[:, None]
    segment, _, _ = assert_exact_search(MetricSpace("euclidean", np.ones(4), 4), train, queries, 3)
    assert "key_codes" in segment


def test_search_neighbors_across_rounded_key_boundary_are_found():
    """A cluster spans several leaves, whose boxes float32 rounding moves apart."""
    rng = np.random.default_rng(0)
    train = rng.normal(size=(7000, 5))
    train[:3000] = 3 + rng.normal(0, 1e-7, (3000, 5))
    queries = train[:200] + rng.normal(0, 1e-8, (200, 5))
    segment, _, _ = assert_exact_search(MetricSpace("euclidean", np.ones(5), 5), train, queries, 3)
    assert "key_codes" in segment


def test_compute_keys_rank_deficient_rows_are_within_error_bound():
    """The residual's norm is the root of a difference, which cancellation dominates here."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(WIDTH, 5))).Q * (1 - 1e-13)
    coordinates = rng.normal(size=(300, 5))
    arrays = {"key_origin": np.zeros(WIDTH), "key_unit": np.ones(1), "key_axes": axes}
    space = MetricSpace("euclidean", np.ones(WIDTH), WIDTH)
    rows = space.embed_rows(coordinates @ axes.T, is_reference=True)
    keys, norms = compute_keys(space, arrays, get_key_layout(space, arrays), rows)
    errors = np.linalg.norm(keys - np.pad(coordinates, [(0, 0), (0, 3)]), axis=1) / norms
    assert 2.0**-23 < errors.max() <= compute_relative_error(WIDTH, 5)


def test_search_cosine_projected_keys_matches_brute_force():
    rows = make_low_rank(np.random.default_rng(0), 0.05)
    rows[[7, -1]] = 0
    space = MetricSpace("cosine", np.ones(WIDTH), WIDTH)
    segment, _, _ = assert_exact_search(space, rows[:-40], rows[-40:], 5)
    assert segment["key_axes"].size


def test_search_near_ties_on_sphere_returns_nearest_rows():
    """All rows are equally distant, up to differences far below the precision of a key."""
    rng = np.random.default_rng(0)
    rows = make_low_rank(rng)
    radii = 1 + 1e-12 * rng.permutation(ROW_COUNT)
    rows *= (radii / np.linalg.norm(rows, axis=1))[:, None]
    space = MetricSpace("euclidean", np.ones(WIDTH), WIDTH)
    segment, actual, _ = assert_exact_search(space, rows, np.zeros((1, WIDTH)), 9)
    assert segment["key_axes"].size
    np.testing.assert_array_equal(actual[0], np.argsort(radii)[:9])


@pytest.mark.parametrize("width", [8, 30, 200])
def test_build_segment_uncorrelated_columns_are_not_projected(width):
    rows = np.random.default_rng(0).normal(size=(160_000 // width, width))
    space = MetricSpace("euclidean", np.ones(width), width)
    segment = build_segment(space, rows, np.arange(len(rows)), None)
    assert "codes" in segment or not segment["key_axes"].size


@pytest.mark.parametrize("k", [3, 70])
@pytest.mark.parametrize("weights", [[1], [0, 1 / 64, 1], [1, 1024], [2.0**-30]], ids=str)
@pytest.mark.parametrize(
    ("width", "level_counts"),
    [(0, [3] * 21), (5, [2, 7, 30] * 4), (2, [600, 255, 256]), (128, [4, 4])],
)
def test_search_many_categories_returns_lowest_tied_rows(width, level_counts, weights, k):
    rng = np.random.default_rng(width)
    shape = 2500 if width < 100 else 500, width + len(level_counts)
    rows = rng.integers([6] * width + level_counts, size=shape).astype(float)
    queries = rows[-24:].copy()
    queries[:8, width:][rng.random((8, len(level_counts))) < 0.4] = -1  # unseen levels
    multipliers = np.append(np.ones(width), np.resize(weights, len(level_counts)))
    space = MetricSpace("euclidean", multipliers, width)
    segment, actual, expected = assert_exact_search(space, rows[:-20], queries, k)
    assert "key_codes" in segment
    if min(weights) > 2.0**-30:  # otherwise the order of a sum determines its rounding
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("metric", "width"), [("manhattan", 3), ("euclidean", 6), ("euclidean", 70)]
)
@pytest.mark.parametrize("k", [48, 49, 1000, 3000])
def test_search_large_k_returns_lowest_tied_rows(metric, width, k):
    rows = np.random.default_rng(k).integers(5, size=(3010, width)).astype(float)
    space = MetricSpace(metric, np.ones(width), width)
    _, actual, expected = assert_exact_search(space, rows[:3000], rows[3000:], k)
    np.testing.assert_array_equal(actual, expected)


def test_search_batch_size_does_not_change_results():
    rng = np.random.default_rng(0)
    train, queries = make_low_rank(rng, 0.1), make_low_rank(np.random.default_rng(0), 0.3)
    space, stop_flag = MetricSpace("euclidean", np.ones(WIDTH), WIDTH), np.zeros(1, np.int64)
    segments = [build_segment(space, train, np.arange(ROW_COUNT), None)]
    whole = search_segments(space, segments, queries, 5, stop_flag=stop_flag)
    for rows in np.split(np.arange(ROW_COUNT), [1, 4, 13, 500]):
        part = search_segments(space, segments, queries[rows], 5, stop_flag=stop_flag)
        np.testing.assert_array_equal(part.rows, whole.rows[rows])
        np.testing.assert_array_equal(part.distances, whole.distances[rows])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("width", [3, 4, 11, 70])
def test_search_single_query_gives_distances_of_batch(width, metric):
    rng = np.random.default_rng(0)
    train = rng.normal(size=(200, width))
    queries = rng.normal(size=(40, width)) * np.geomspace(0.1, 1e8, 40)[:, None]
    space, stop_flag = MetricSpace(metric, np.ones(width), width), np.zeros(1, np.int64)
    segments = [build_segment(space, train, np.arange(len(train)), None)]
    expected = search_segments(space, segments, queries, 5, stop_flag=stop_flag)
    for query, distances in zip(queries, expected.distances, strict=True):
        actual = search_segments(space, segments, query[None], 5, stop_flag=stop_flag)
        np.testing.assert_array_equal(actual.distances[0], distances)
