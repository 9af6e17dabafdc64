"""Validate Polars, pandas and Dask frames against a domain with pandera.

After this module is imported, a ``DataFrameModel`` can set ``in_domain = domain`` in its
``Config``, and pandera's ``from_yaml`` can restore a schema that refers to a saved domain.
"""

import copy
from collections.abc import Mapping
from typing import Any, Literal

from pandera.api.checks import Check
from pandera.api.dataframe.container import DataFrameSchema
from pandera.api.dataframe.model import DataFrameModel
lazy import pandera.pandas as pandas_api
lazy import pandera.polars as polars_api

from adframe._gate.policy import Names, Tolerance
from adframe._messages import Parameter
from adframe.errors import InputError, import_extra
from adframe.pandera._check import DomainCheck
from adframe.pandera._constraint import DomainConstraint, DomainSource
from adframe.pandera._schema import enforce_domain_checks, get_schema_library

__all__ = ["in_domain", "schema"]


def in_domain(
    domain: DomainSource,
    max_outside: Tolerance | None = 0,
    *,
    min_rows: int = 1,
    checks: bool | Names | None = None,
    ignore: Names = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Check:
    """Create the bare ``Check``, for the ``checks=`` of a ``DataFrameSchema``.

    pandera schedules it: by default it skips a LazyFrame, and validates each partition of a Dask
    frame, where the check rejects a tolerance, `checks` and `min_rows`. :func:`schema` has neither
    limitation.

    Args:
        domain: A fitted domain, or the path or URL of a saved one.
        max_outside: As in :meth:`~adframe.ApplicabilityDomain.validate`.
        min_rows: The minimum row count.
        checks: True, False or the names of the batch checks to run, as in ``validate``.
        ignore: Feature columns that the checks exempt.
        storage_options: fsspec options for a URL. They are never written to a schema file.

    Returns:
        A check that fails the rows outside the domain if they exceed `max_outside`, and every
        row if the batch fails one of `checks`.

    Raises:
        InputError: An argument is invalid, or `domain` is no domain and no saved domain's path.
        NotFittedError: `domain` is not fitted.

    >>> import polars as pl, pandera.polars as pa, adframe as adf
    >>> domain = adf.ApplicabilityDomain().fit(pl.DataFrame({"logp": [1.0, 1.5, 2.0, 3.0]}))
    >>> pa.DataFrameSchema(checks=in_domain(domain)).validate(pl.DataFrame({"logp": [2.1]})).shape
    (1, 1)
    """
    constraint = DomainConstraint(domain, max_outside, storage_options, min_rows, checks, ignore)
    return DomainCheck(constraint, always=False)


def schema(
    domain: DomainSource,
    base: DataFrameSchema[Any] | type[DataFrameModel[Any, Any]] | None = None,
    max_outside: Tolerance | None = 0,
    backend: Literal["polars", "pandas", "dask"] = "polars",
    *,
    min_rows: int = 1,
    checks: bool | Names | None = None,
    ignore: Names = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Create a ``DataFrameSchema`` that validates every row eagerly and raises pandera's errors.

    The domain receives the table that `base` returns, after coercion. It streams a LazyFrame,
    applies the tolerance to a whole Dask frame, and ignores ``head=``, ``sample=`` and pandera's
    validation settings.

    Args:
        domain: A fitted domain, or the path or URL of a saved one. Schema files require a path.
        base: Your schema or ``DataFrameModel``, which is copied. None requires the feature columns.
        max_outside: As in :meth:`~adframe.ApplicabilityDomain.validate`.
        backend: The table library if `base` is None. ``"pandas"`` and ``"dask"`` are equivalent.
        min_rows: The minimum row count.
        checks: True, False or the names of the batch checks to run, as in ``validate``.
        ignore: Feature columns that the checks exempt.
        storage_options: fsspec options for a URL. They are never written to a schema file.

    Returns:
        A ``DataFrameSchema`` of ``pandera.polars`` or ``pandera.pandas``.

    Raises:
        InputError: An argument is invalid, or `base` is a Polars schema and `backend` is not.
        NotFittedError: `domain` is not fitted.
        MissingExtraError: `backend` requires pandas, which is not installed.

    >>> import polars as pl, adframe as adf
    >>> domain = adf.ApplicabilityDomain().fit(pl.DataFrame({"logp": [1.0, 1.5, 2.0, 3.0]}))
    >>> schema(domain).validate(pl.LazyFrame({"logp": [2.1, 9.0]}))
    Traceback (most recent call last):
    pandera.errors.SchemaError: 1 of 2 rows (50.0%) are outside the domain...
    """
    if backend not in ("polars", "pandas", "dask"):
        raise InputError(
            t"{Parameter('backend')} must be 'polars', 'pandas' or 'dask', not {backend!r}."
        )
    constraint = DomainConstraint(domain, max_outside, storage_options, min_rows, checks, ignore)
    if base is None:
        result = _create_feature_schema(constraint.feature_names, backend)
    else:
        result = _copy_base_schema(base, backend)
    result.checks = [*result.checks, DomainCheck(constraint, always=True)]
    enforce_domain_checks(result)
    return result


def _create_feature_schema(feature_names: list[str], backend: str) -> Any:
    """Require only the column names: the domain validates dtypes and nulls."""
    if backend != "polars":
        import_extra("pandas", "dask" if backend == "dask" else "models")
    api: Any = polars_api if backend == "polars" else pandas_api
    return api.DataFrameSchema({name: api.Column(nullable=True) for name in feature_names})


def _copy_base_schema(base: Any, backend: str) -> Any:
    is_model = isinstance(base, type) and issubclass(base, DataFrameModel)
    result = base.to_schema() if is_model else base
    if get_schema_library(result) == "polars" and backend != "polars":
        raise InputError(
            t"{Parameter('base')} is a Polars schema, but {Parameter('backend', backend)}. "
            t"Construct it with pandera.pandas."
        )
    return copy.deepcopy(result)
