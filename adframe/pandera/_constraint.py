"""Apply a domain and a gate policy to a table."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from pandera.errors import SchemaDefinitionError

from adframe import ApplicabilityDomain, load
from adframe._domain import get_fitted_state
from adframe._formatting import format_names, quote_text
from adframe._gate.batch_statistics import MAX_FAILURE_CASES
from adframe._gate.policy import GatePolicy, Names, Tolerance
from adframe._gate.summary import Summary
from adframe._gate.validation import validate_table
from adframe._messages import Parameter
from adframe._storage.paths import is_url, normalize_location
from adframe._storage.redaction import redact_url
from adframe._tables import open_table
from adframe.errors import InputError, OutOfDomainError
from adframe.pandera._patches import TaskInput, detect_task_input

type DomainSource = ApplicabilityDomain | str | os.PathLike[str]

_DEFAULT_OPTIONS: dict[str, Any] = {"min_rows": 1, "checks": None, "ignore": []}


class PartitionToleranceError(InputError, SchemaDefinitionError):
    """pandera propagates this class, and reports any other exception as a failed check."""


class Failures(NamedTuple):
    """`cases` is None if no row caused the error, and `inside_mask` if the rows were not read."""

    message: str
    cases: pl.DataFrame | None = None
    inside_mask: pl.Series | None = None


def _list_failed_checks(summary: Summary) -> list[str]:
    failures = summary.checks.filter(~pl.col("passed")).select("check", "column")
    return [
        check if column is None else f"{check} of {quote_text(column)}"
        for check, column in failures.unique(maintain_order=True).iter_rows()
    ]


class DomainConstraint:
    """Immutable, so copies of a schema share it. `path` is serialized, and has no credentials."""

    def __init__(
        self,
        source: DomainSource,
        max_outside: Tolerance | None,
        storage_options: Mapping[str, Any] | None,
        min_rows: int,
        checks: bool | Names | None,
        ignore: Names,
    ) -> None:
        if isinstance(checks, Iterable):
            checks = [checks] if isinstance(checks, str) else list(checks)
        self.policy = policy = GatePolicy.parse(max_outside, min_rows, checks, ignore)
        if not policy.is_enforced:
            raise InputError(
                t"{Parameter('max_outside', None)} would accept every table. "
                t"Pass a row count, a fraction or {Parameter('checks', True)}."
            )
        # YAML rejects NumPy scalars and tuples.
        self.max_outside: Tolerance | None = np.asarray(max_outside).item()
        options = {
            "min_rows": int(min_rows),
            "checks": np.asarray(checks).tolist(),
            "ignore": list(policy.ignored_columns),
        }
        # A schema file has only the arguments that differ from their defaults.
        self.options: dict[str, Any] = {
            name: value for name, value in options.items() if value != _DEFAULT_OPTIONS[name]
        }
        self.path: str | None = None
        if isinstance(source, ApplicabilityDomain):
            self.domain = copy.copy(source)  # unaffected by a refit of the original
        elif isinstance(source, str | os.PathLike):
            self.path = redact_url(normalize_location(source))
            if is_url(source) and "***" in os.fspath(source):
                raise InputError(
                    f"The credentials of {self.path!r} were redacted. Use a URL without "
                    "credentials, and set them in the environment or in fsspec's configuration."
                )
            self.domain = load(source, storage_options=storage_options)
        else:
            raise InputError(
                t"{Parameter('domain')} must be a fitted ApplicabilityDomain or the path of a "
                t"saved one, not {type(source).__name__}."
            )
        self.feature_names = [column.name for column in self.domain.columns_]
        self.policy.find_ignored_features(get_fitted_state(self.domain))

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DomainConstraint) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self.max_outside)

    def _get_key(self) -> tuple[Any, ...]:
        return self.policy, self.domain.__dask_tokenize__()

    @property
    def has_batch_rules(self) -> bool:
        """Whether a batch can fail for a reason that dropping rows does not remove."""
        return bool(self.policy.check_names) or self.policy.min_rows > 1

    def _validate_task_input(self, *, allow_upstream_frame: bool = True) -> bool:
        """Return whether the input is a Dask partition, or raise if the policy forbids that."""
        task_input = detect_task_input()
        is_partition = task_input is TaskInput.PARTITION
        is_ambiguous = task_input is TaskInput.UPSTREAM_FRAME and not allow_upstream_frame
        if (self.max_outside != 0 or self.has_batch_rules) and (is_partition or is_ambiguous):
            parameter = Parameter("max_outside", self.max_outside)
            if self.max_outside in (0, None):
                name = "checks" if self.policy.check_names else "min_rows"
                parameter = Parameter(name, self.options[name])
            raise PartitionToleranceError(
                t"{parameter} cannot be applied to each partition of a Dask frame, and this "
                t"task's input may be one. Pass the whole table to "
                t"adframe.pandera.schema(domain, backend='dask')."
            )
        return is_partition

    def validate_table(self, table: Any, *, allow_upstream_frame: bool = True) -> None:
        """Raise unless the table passes. Each row is searched once."""
        is_partition = self._validate_task_input(allow_upstream_frame=allow_upstream_frame)
        self._apply_policy(table, min_rows=0 if is_partition else self.policy.min_rows)

    def _apply_policy(self, table: Any, **changes: Any) -> None:
        policy = dataclasses.replace(self.policy, **changes)
        validate_table(get_fitted_state(self.domain), open_table(table), policy, self.domain.n_jobs)

    def drop_outside_rows(self, table: Any) -> Any:
        """Drop the rows outside the domain by position. A nonzero tolerance limits their count."""
        is_partition = self._validate_task_input()
        if self.max_outside != 0 or self.has_batch_rules:
            self._apply_policy(table, max_outside=self.max_outside or None)
        elif not is_partition:
            # One row suffices to detect an empty table and missing or mistyped columns.
            is_dask = open_table(table).is_distributed
            first_row = table.head(1, npartitions=-1) if is_dask else table.head(1)
            self._apply_policy(first_row, max_outside=None)
        if isinstance(table, pl.DataFrame | pl.LazyFrame):
            return table.filter(self.domain.contains())
        return self.domain.split(table, prefix="_adframe_")[0]

    def find_failures(self, table: Any, error: Exception) -> Failures:
        """Find the first rows that caused `error`: pandera assumes that the cases are these."""
        if not isinstance(error, OutOfDomainError):
            return Failures(str(error))
        if failed_checks := _list_failed_checks(error.summary):
            return Failures(f"{error}\nFailed checks: {format_names(failed_checks, 20, str)}")
        if error.n_rows < self.policy.min_rows:
            return Failures(str(error))
        adapter: Any = open_table(table)
        if adapter.is_distributed:
            return Failures(str(error), error.failure_cases.sort("row"))
        required_columns = {*self.feature_names, self.domain.id_}
        masks: list[pl.Series] = []
        outside_rows: list[pl.DataFrame] = []
        capacity = MAX_FAILURE_CASES
        for chunk in adapter.iterate_chunks(
            [name for name in adapter.column_names if name in required_columns]
        ):
            masks.append(chunk.select(self.domain.contains()).to_series())
            if capacity and not masks[-1].all():
                outside_rows.append(chunk[(~masks[-1]).arg_true().head(capacity)])
                capacity -= len(outside_rows[-1])
        if not outside_rows:  # the first pass exhausted a stream
            return Failures(str(error))
        inside_mask = pl.concat(masks)
        cases = self.domain.summary(pl.concat(outside_rows), None).failure_cases.sort("row")
        row_indices = (~inside_mask).arg_true().head(len(cases)).cast(pl.Int64)
        return Failures(str(error), cases.with_columns(row=row_indices), inside_mask)
