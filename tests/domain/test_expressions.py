import polars as pl
import pytest
from polars.testing import assert_frame_equal

import adframe as adf


def test_expr_eager_frame_matches_annotate(domain, batch):
    scored = domain.annotate(batch)
    assert_frame_equal(batch.with_columns(domain.expr().struct.unnest()), scored)
    assert batch.with_columns(domain.expr()).columns == [*batch.columns, "ad"]
    assert_frame_equal(batch.select(domain.contains()), scored[["in_domain"]])
    assert len(batch.filter(domain.contains())) + len(batch.filter(~domain.contains())) == 6


def test_contains_grouped_counts_per_group(domain, batch):
    rows = batch.with_columns(side=pl.Series([0, 0, 0, 1, 1, 1]))
    assert rows.group_by("side").agg(domain.contains().sum()).sort("side").rows() == [
        (0, 2),
        (1, 1),
    ]
    assert rows.select(domain.contains().sum().over("side")).to_series().to_list() == [
        2,
        2,
        2,
        1,
        1,
        1,
    ]
    assert rows.group_by(domain.contains()).len()["len"].to_list() == [3, 3]


@pytest.mark.parametrize("row_group_size", [1, 2, 100])
def test_contains_streaming_parquet_matches_eager(domain, batch, tmp_path, row_group_size):
    batch.write_parquet(tmp_path / "in.parquet", row_group_size=row_group_size)
    source = pl.scan_parquet(tmp_path / "in.parquet")
    source.filter(domain.contains()).sink_parquet(tmp_path / "trusted.parquet")
    source.pipe(domain.annotate).filter(~pl.col("in_domain")).sink_parquet(
        tmp_path / "rest.parquet"
    )
    assert_frame_equal(pl.read_parquet(tmp_path / "trusted.parquet"), batch[[0, 2, 5]])
    assert_frame_equal(
        pl.read_parquet(tmp_path / "rest.parquet"), domain.annotate(batch)[[1, 3, 4]]
    )


def test_annotate_lazy_frame_ignores_refit(train, batch):
    calls = []
    source = batch.lazy().map_batches(lambda frame: calls.append(1) or frame, schema=batch.schema)
    domain = adf.ApplicabilityDomain().fit(train, id="name")
    before, lazy, expression = domain.annotate(batch), domain.annotate(source), domain.contains()
    assert not calls
    domain.fit(train.with_columns(pl.col("a") + 50), id="name")
    assert_frame_equal(lazy.collect(), before)
    assert len(batch.filter(expression)) == 3


def test_contains_string_column_raises(domain, batch):
    with pytest.raises(adf.InputError, match="'b' is String"):
        batch.with_columns(pl.col("b").cast(pl.String)).filter(domain.contains())


def test_annotate_regex_column_names_are_literal(train, batch):
    names = {"a": "^a.*$", "b": "*"}
    domain = adf.ApplicabilityDomain().fit(train.rename(names).lazy(), id="name")
    rows = batch.rename(names)
    assert domain.annotate(rows.lazy()).collect()["in_domain"].to_list() == [
        True,
        False,
        True,
        False,
        False,
        True,
    ]
    assert domain.summary(rows).n_outside == domain.summary(rows.lazy()).n_outside == 3
