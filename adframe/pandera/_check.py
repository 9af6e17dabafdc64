"""Define the pandera ``Check``, and format its failures for pandera's back ends."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import polars as pl
from pandera.api.base.checks import CheckResult
from pandera.api.checks import Check
from pandera.constants import CHECK_OUTPUT_KEY
from pandera.errors import SchemaDefinitionError
lazy import pandas as pd

from adframe._formatting import format_names
from adframe._gate.batch_statistics import MAX_FAILURE_CASES
from adframe._gate.policy import Names, Tolerance
from adframe.errors import InputError
from adframe.pandera._constraint import DomainConstraint, DomainSource, Failures
from adframe.pandera._patches import register_check_factory

_REGISTRY_NAME = "adframe_in_domain"


class DomainCheck(Check):
    """If `always` is true, the schema runs this check itself; otherwise pandera schedules it."""

    get_backend = Check.get_backend  # back ends are registered by exact class

    def __init__(self, constraint: DomainConstraint, *, always: bool) -> None:
        self.domain_constraint, self.always = constraint, always
        super().__init__(
            functools.partial(_compute_check_output, constraint),
            name="in_domain",
            ignore_na=False,
            n_failure_cases=MAX_FAILURE_CASES,
            statistics={
                "domain": constraint.path,
                "max_outside": constraint.max_outside,
                "always": always,
                **constraint.options,
            },
        )

    @property
    def registry_name(self) -> str:
        """Every serializer reads this, and would silently skip a check that returns None."""
        if self.domain_constraint.path is None:
            raise InputError(
                "A domain that is only in memory cannot be written to a schema file. Call "
                "domain.save(path), and create the schema or check from that path."
            )
        return _REGISTRY_NAME

    def __call__(self, check_obj: Any, column: str | None = None) -> CheckResult:
        if column is not None or getattr(check_obj, "ndim", 2) != 2:
            raise SchemaDefinitionError(
                "in_domain validates whole rows. Add it to the checks of the DataFrameSchema, "
                "not to those of a column."
            )
        if type(check_obj).__module__.startswith("narwhals"):
            return super().__call__(check_obj)
        table = check_obj.lazy() if isinstance(check_obj, pl.DataFrame) else check_obj
        failures = _run_constraint(self.domain_constraint, table)
        is_polars, passed = isinstance(table, pl.LazyFrame), failures is None
        result: Any = pl.LazyFrame({CHECK_OUTPUT_KEY: [passed]}) if is_polars else passed
        if failures is None:
            return CheckResult(result, result, table, None)
        output, cases = format_failures(table, failures)
        if is_polars:
            output, cases = output.lazy(), cases.lazy()
        return CheckResult(output, result, table, cases)


def _run_constraint(constraint: DomainConstraint, table: Any) -> Failures | None:
    try:
        constraint.validate_table(table, allow_upstream_frame=False)
    except SchemaDefinitionError:
        raise
    except Exception as error:  # `drop_invalid_rows` keeps every row if a check raises
        return constraint.find_failures(table, error)
    return None


def _compute_check_output(constraint: DomainConstraint, data: Any) -> Any:
    """The check function that pandera's Narwhals back end calls."""
    table = data[0] if isinstance(data, tuple) else data  # PolarsData starts with the frame
    failures = _run_constraint(constraint, table)
    if failures is None or failures.inside_mask is None:
        return failures is None
    return format_failures(table, failures)[0]


def format_failures(table: Any, failures: Failures) -> tuple[Any, Any]:
    """Return the check output and failure cases. An error without cases fails every row."""
    if not isinstance(table, pl.DataFrame | pl.LazyFrame):
        return _format_pandas_failures(table, failures)
    if failures.cases is not None and failures.inside_mask is not None:
        return failures.inside_mask.to_frame(CHECK_OUTPUT_KEY), failures.cases
    row_count = table.lazy().select(pl.len()).collect().item()
    # pandera requires a failing row for each failure case, even if the table is empty.
    output = pl.repeat(False, max(row_count, 1), eager=True).to_frame(CHECK_OUTPUT_KEY)
    return output, pl.DataFrame({"failure_case": [failures.message]})


def _format_pandas_failures(table: Any, failures: Failures) -> tuple[Any, Any]:
    """Create one case per row, not per cell. A Dask frame has no output and positional indices."""
    output, index, case_texts = None, [None], [failures.message]
    if failures.cases is not None:
        index = failures.cases["row"].to_list()
        case_texts = [json.dumps(case, default=str) for case in failures.cases.to_dicts()]
    if isinstance(table, pd.DataFrame):
        mask = False if failures.inside_mask is None else failures.inside_mask.to_numpy()
        output = pd.Series(mask, table.index, bool)
        index = index if failures.cases is None else table.index[index].tolist()
    return output, pd.DataFrame({"column": None, "index": index, "failure_case": case_texts})


def _create_check(
    domain: DomainSource | DomainCheck,
    max_outside: Tolerance | None = 0,
    always: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    *,
    min_rows: int = 1,
    checks: bool | Names | None = None,
    ignore: Names = (),
    **options: Any,
) -> DomainCheck:
    """Create the check for a schema file or a model's Config. Scripts pass Check's `options`."""
    if not isinstance(check := domain, DomainCheck):
        constraint = DomainConstraint(check, max_outside, storage_options, min_rows, checks, ignore)
        check = DomainCheck(constraint, always=always)
    if unknown_names := [name for name in options if name not in vars(check)]:
        raise InputError(
            "in_domain takes domain, max_outside, min_rows, checks, ignore and storage_options, "
            f"not {format_names(unknown_names)}."
        )
    vars(check).update(options)
    return check


register_check_factory(_REGISTRY_NAME, _create_check)
register_check_factory("in_domain", _create_check)
