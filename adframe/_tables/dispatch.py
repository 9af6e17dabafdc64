"""Select the adapter for a table without importing any table library."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from adframe._parallel.fork_detection import validate_polars_threads
from adframe._tables.base import TableAdapter
from adframe._tables.numpy import ArrayAdapter, SparseAdapter
from adframe._tables.polars import DataFrameAdapter, LazyFrameAdapter
from adframe.errors import InputError
lazy from adframe._tables.arrow import open_arrow
lazy from adframe._tables.dask import DaskAdapter
lazy from adframe._tables.pandas import PandasAdapter, has_default_index
lazy from adframe._tables.records import RecordsAdapter
lazy from adframe._tables.xarray import XarrayAdapter


def _is_instance(data: Any, *class_paths: str) -> bool:
    """Check `data` against those of the dotted `class_paths` whose module is already imported."""
    paths = (path.rpartition(".") for path in class_paths)
    return any(isinstance(data, getattr(sys.modules.get(path[0]), path[2], ())) for path in paths)


def open_table(data: Any) -> TableAdapter:
    if isinstance(data, pl.DataFrame):
        return DataFrameAdapter(data)
    if isinstance(data, pl.LazyFrame):
        return LazyFrameAdapter(data)
    if isinstance(data, list | tuple) and not data:
        raise InputError("An empty list has no columns. Pass an empty frame with the features.")
    if isinstance(data, list | tuple) and isinstance(data[0], Mapping):
        return RecordsAdapter(data)
    if isinstance(data, np.ndarray | list | tuple):
        return ArrayAdapter(data)
    if _is_instance(data, "pandas.DataFrame"):
        return PandasAdapter(data, preserve_index=not has_default_index(data))
    if _is_instance(data, "dask.dataframe.DataFrame", "dask.array.Array"):
        validate_polars_threads()
        return DaskAdapter(data)
    if _is_instance(data, "scipy.sparse.sparray", "scipy.sparse.spmatrix"):
        return SparseAdapter(data)
    if _is_instance(data, "xarray.Dataset"):
        return XarrayAdapter(data)
    if _is_instance(data, "xarray.DataArray") and data.ndim != 2:
        raise InputError(
            f"A DataArray with {data.ndim} dimensions is not a table. Make each feature a "
            "variable with to_dataset(dim=...), or with to_dataset(name=...) for one feature."
        )
    if isinstance(data, pl.Series) or _is_instance(data, "pandas.Series"):
        raise InputError(
            "A Series is not a table. Pass series.to_frame() for one column, "
            "or select one row as a table, as with frame.iloc[[0]]."
        )
    is_dataset = _is_instance(data, "pyarrow.dataset.Dataset", "pyarrow.dataset.Scanner")
    if is_dataset or hasattr(data, "__arrow_c_stream__"):
        return open_arrow(data)
    if hasattr(data, "__array__"):
        return ArrayAdapter(data)
    fix = "Pass a Polars, pandas, PyArrow, Dask or xarray table, a list of dicts or a 2-D array."
    if isinstance(data, str | os.PathLike):
        fix = "Open the file first, for instance with polars.scan_parquet(path)."
    elif isinstance(data, Mapping):
        fix = "Pass [mapping] for one row, or polars.DataFrame(mapping) for a mapping of columns."
    raise InputError(f"A {type(data).__name__} is not a table. {fix}")
