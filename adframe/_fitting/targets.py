"""Read the `y` of a fit, for the criteria that model it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.base import Criterion
from adframe._features import Chunk
from adframe._features.column import is_numeric_dtype
from adframe._features.schema import FeatureSchema
from adframe._messages import Parameter
from adframe._tables import TableAdapter
from adframe._tables.numpy import fill_masked
from adframe.errors import InputError

TARGET_ARRAY = "kept_targets"  # the segment array with a column per target

type Targets = str | Array | None  # a column name, a row per training row, or None if unused


def resolve_targets(table: TableAdapter, y: Any, criteria: Iterable[Criterion]) -> Targets:
    if not any(criterion.requires_targets for criterion in criteria):
        return None
    if isinstance(y, str):
        if not is_numeric_dtype(dtype := table.get_dtypes([y], allow_read=True)[y]):
            raise InputError(t"PLS requires a numeric {Parameter('y')}, and {y!r} is {dtype}.")
        return y
    try:
        targets = np.array(fill_masked(y), np.float64)
    except TypeError, ValueError:
        targets = np.empty(())
    if targets.ndim not in (1, 2) or not targets.size:
        raise InputError(
            t"PLS requires {Parameter('y')}: a column name, or a numeric array with a row per "
            t"training row. Pass it to the fit, or give PLS a fitted PLSRegression."
        )
    return targets.reshape(len(targets), -1)


def read_targets(
    targets: str | Array, schema: FeatureSchema, chunk: Chunk, rows: Array, selection: Any
) -> Array:
    """Return the targets of the `selection` of `chunk`, whose row numbers are `rows`."""
    if isinstance(targets, str):
        targets = schema.to_frame(chunk)[targets].cast(pl.Float64).to_numpy()[:, None]
    selected = np.array(targets[selection], order="C")
    if len(invalid_rows := rows[selection][~np.isfinite(selected).all(axis=1)]):
        raise InputError(
            t"{Parameter('y')} is null, NaN or infinite in row {invalid_rows[0]}. "
            t"Remove such rows before a fit with PLS."
        )
    return selected
