"""`count_neighbors`, against a brute force."""

import numpy as np
import oracle
import polars as pl
import pytest
import xarray as xr

import adframe as adf
from adframe._fitting import index_builder
from adframe._scoring import local_density


def count_exactly(train, queries, radius, **options):
    return np.array([(oracle.distances(train, row, **options) <= radius).sum() for row in queries])


@pytest.mark.parametrize(
    ("metric", "width", "radius"),
    [
        ("euclidean", 2, 1.0),
        ("euclidean", 12, 3.0),
        ("manhattan", 5, 3.0),
        ("cosine", 6, 0.2137),
        ("tanimoto", 16, 0.5),
    ],
)
@pytest.mark.parametrize("max_count", [1, 100, None])
def test_count_neighbors_ties_and_duplicates_match_oracle(
    metric, width, radius, max_count, monkeypatch
):
    monkeypatch.setattr(index_builder, "SEGMENT_BYTES", 30_000)
    monkeypatch.setattr(local_density, "_MAX_LIST_ENTRIES", 2000)
    values = np.random.default_rng(0).integers(2 if metric == "tanimoto" else 3, size=(760, width))
    train, queries = np.vstack([values[:700], values[:50]]), values[690:]
    domain = adf.ApplicabilityDomain(None, knn_threshold=0.5, metric=metric, scale=None).fit(train)
    expected = count_exactly(train, queries, radius, metric=metric)
    assert expected.max() > 16
    actual = domain.count_neighbors(queries, radius, max_count)
    np.testing.assert_array_equal(actual, np.minimum(expected, max_count or len(train)))


def test_count_neighbors_any_table_uses_threshold_and_gives_zero_if_invalid(
    kind, domain, train, batch
):
    rows, queries = train["a", "b", "c"].to_numpy(), batch["a", "b", "c"].to_numpy()
    expected = count_exactly(rows, queries, domain.knn_threshold_, multipliers=1 / rows.std(axis=0))
    assert expected[[3, 4]].tolist() == [0, 0]
    np.testing.assert_array_equal(domain.count_neighbors(kind(batch)), expected, strict=True)
    assert domain.count_neighbors(kind(batch[:0])).shape == (0,)


def test_count_neighbors_nulls_and_levels_match_oracle():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(260) < 0.2, np.nan, rng.normal(size=260))
    levels = np.append(rng.integers(3, size=259), 7)
    table = pl.DataFrame({"x": values, "level": levels})
    domain = adf.ApplicabilityDomain().fit(table[:200], categorical="level")
    scores = (values - np.nanmean(values[:200])) / np.nanstd(values[:200])
    points = np.column_stack([np.nan_to_num(scores), np.isnan(values), levels])
    expected = count_exactly(points[:200], points[200:], 1.1, categories=1)
    np.testing.assert_array_equal(domain.count_neighbors(table[200:], 1.1, None), expected)


@pytest.mark.parametrize("chunks", [None, 4])
def test_count_neighbors_dissimilarity_grid_is_positive_exactly_inside(chunks):
    rng = np.random.default_rng(0)
    grid = xr.Dataset(
        {name: (("y", "x"), rng.normal(0, 2, (8, 9))) for name in "ab"}, {"x": np.arange(9.0)}
    )
    grid["a"][0, 0] = np.nan
    domain = adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[adf.Dissimilarity()])
    domain.fit(pl.DataFrame(rng.normal(size=(80, 2)), ["a", "b"]))
    counts = domain.count_neighbors(grid.chunk(chunks) if chunks else grid)
    assert counts.dtype == np.int64
    xr.testing.assert_equal(counts > 0, domain.annotate(grid)["in_domain"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass radius="),
        ({"radius": -1}, "radius must"),
        ({"radius": 1, "max_count": 0}, "max_c"),
    ],
)
def test_count_neighbors_invalid_parameter_raises(train, options, message):
    domain = adf.ApplicabilityDomain(knn_threshold=None).fit(train, id="name")
    with pytest.raises(adf.InputError, match=message):
        domain.count_neighbors(train, **options)
