"""A streamed query either yields all of its rows or raises."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adframe as adf
from adframe._tables.batching import iterate_batches

ROW_COUNT = 600_000  # several batches


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("query") / "rows.parquet"
    pl.DataFrame({"x": np.arange(ROW_COUNT)}).write_parquet(path, row_group_size=20_000)
    return pl.scan_parquet(path)


def test_iterate_batches_yields_all_rows_in_order(scan):
    batches = list(iterate_batches(scan, 250_000))
    assert list(map(len, batches)) == [250_000, 250_000, 100_000]
    assert pl.concat(batches).equals(scan.collect())


@pytest.mark.parametrize("row_count", [0, 1, 3, 4])
def test_iterate_batches_any_types_and_names_are_unchanged(row_count):
    columns = {"*": [1, None, 3, 4], "^a$": [[1], [], None, [2]], "": list("abcd")}
    frame = pl.DataFrame(columns).hstack([pl.Series("level", list("xyxy"), pl.Categorical)])
    batches = list(iterate_batches(frame[:row_count].lazy(), 2))
    assert all(map(len, batches))
    assert pl.concat([frame.clear(), *batches]).equals(frame[:row_count])


@pytest.mark.parametrize("is_filtered", [False, True])
def test_quarantine_panic_after_first_batch_raises_and_writes_nothing(scan, is_filtered, tmp_path):
    def panic_on_last_rows(values):
        if values.max() == ROW_COUNT - 1:
            raise pl.exceptions.PanicException("simulated")
        return values

    scan = scan.filter(pl.col("x") > 0) if is_filtered else scan
    query = scan.select(pl.col("x").map_batches(panic_on_last_rows, pl.Int64, is_elementwise=True))
    domain = adf.ApplicabilityDomain(knn_threshold=None).fit(pl.DataFrame({"x": [3.0, 1, 2, 7]}))
    with pytest.raises(pl.exceptions.PanicException):
        domain.quarantine(query, tmp_path / "passed.parquet", tmp_path / "rejected.parquet")
    assert not list(tmp_path.iterdir())


def test_package_source_calls_collect_batches_in_one_module():
    paths = Path(adf.__file__).parent.rglob("*.py")
    names = [path.name for path in paths if b".collect_batches(" in path.read_bytes()]
    assert names == ["batching.py"]
