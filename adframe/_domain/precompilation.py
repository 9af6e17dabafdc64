"""Fill the kernel cache ahead of time, by running a small job for each kernel signature."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from adframe._criteria.dissimilarity import Dissimilarity
from adframe._domain.estimator import ApplicabilityDomain
from adframe._kernels.jit import save_kernels
from adframe._kernels.top_k import MAX_SORTED_K
from adframe.errors import AdframeWarning

_ROW_COUNT = 1200


def _list_jobs() -> list[tuple[pl.DataFrame, dict[str, Any]]]:
    """Return a table and the domain's parameters, for each kind of index."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(_ROW_COUNT, 160))
    rows = pl.DataFrame(values[:, :8])
    levels = pl.Series("level", np.arange(_ROW_COUNT) // 3).cast(pl.String).cast(pl.Categorical)
    return [
        (rows, {"extra_criteria": [Dissimilarity()]}),
        (rows.with_columns(levels, pl.when(pl.row_index() > 50).then(pl.nth(0))), {}),
        (rows, {"metric": "manhattan"}),
        (pl.DataFrame(rng.integers(8, size=(_ROW_COUNT, 2))), {}),  # mostly duplicates
        (pl.DataFrame(np.tile(values[:, :4], 40) + values / 100), {}),  # principal axes
        (pl.DataFrame(values * 1e-150), {"scale": None}),  # no keys
        (pl.DataFrame(values > 0), {"metric": "tanimoto", "extra_criteria": [Dissimilarity()]}),
    ]


def compile_kernels() -> Path:
    """Compile every kernel for this CPU and save it, so that no later process compiles.

    Call it when you build a container image. The cache may be read-only afterwards. On another
    CPU model, the kernels compile again on first use.

    Returns:
        The cache directory, which ``NUMBA_CACHE_DIR`` selects.

    Raises:
        OSError: If a kernel cannot be saved.

    Examples:
        >>> import adframe as adf
        >>> adf.compile_kernels().is_dir()
        True
    """
    with warnings.catch_warnings(action="ignore", category=AdframeWarning):
        for table, parameters in _list_jobs():
            domain = ApplicabilityDomain(**parameters).fit(table)
            domain.neighbors(table[:2], k=MAX_SORTED_K + 1)
            domain.annotate(table)
            # Copies of one row fail the checks whose messages need further kernels.
            domain.summary(table[[0] * _ROW_COUNT], "expected")
    return save_kernels()
