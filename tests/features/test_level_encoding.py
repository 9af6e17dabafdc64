"""Levels have the same codes for few rows, which are looked up, and many, which are cast."""

import pickle

import numpy as np
import polars as pl
import pytest

from adframe._features.column import Column


@pytest.mark.parametrize("repeat_count", [1, 200])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Int64])
@pytest.mark.parametrize(("nullable_offsets", "null_code"), [((), np.nan), ((0,), 2)])
def test_to_numpy_any_row_count_gives_level_codes(repeat_count, dtype, nullable_offsets, null_code):
    column = Column("c", "category", levels=("10", "7"), nullable_offsets=nullable_offsets)
    codes = column.to_numpy(pl.Series(["7", None, "8", "10"] * repeat_count).cast(dtype))
    np.testing.assert_array_equal(codes, [1, null_code, -1, 0] * repeat_count)


def test_pickle_used_column_omits_lookup_tables():
    column = Column("c", "category", levels=tuple(map(str, range(100))))
    unused = pickle.dumps(column)
    column.to_numpy(column.level_names)
    assert pickle.dumps(column) == unused
