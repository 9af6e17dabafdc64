"""Enforce a schema's domain checks, after pandera has validated the rest of the schema.

pandera would skip a domain check on a LazyFrame, restrict it with ``head=``, disable it by a
setting, apply it to each Dask partition, and ignore its exceptions.
"""

from collections.abc import Iterator
from typing import Any

from pandera.api.dataframe.container import DataFrameSchema
from pandera.config import ValidationDepth, config_context, get_config_context
from pandera.errors import SchemaDefinitionError, SchemaError, SchemaErrorReason, SchemaErrors

from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._tables import open_table
from adframe.errors import AdframeError, InputError, OutOfDomainError
from adframe.pandera import _patches
from adframe.pandera._base_validation import validate_base
from adframe.pandera._check import DomainCheck, format_failures


def get_schema_library(schema: Any) -> str:
    if library := _patches.find_schema_library(schema):
        return library
    raise InputError(
        "Expected a DataFrameSchema or DataFrameModel of pandera.polars or pandera.pandas, "
        f"not {type(schema).__module__}.{type(schema).__name__}."
    )


def _is_enforced(schema: Any, check: Any) -> bool:
    """Include a bare check for which pandera would drop every row of a failed batch."""
    return isinstance(check, DomainCheck) and (
        check.always or (schema.drop_invalid_rows and check.domain_constraint.has_batch_rules)
    )


class EnforcementMixin(DataFrameSchema[Any]):
    """Precedes the schema's `original_class` in the method resolution order."""

    original_class: Any
    checks: Any

    def validate(
        self,
        check_obj: Any,
        head: int | None = None,
        tail: int | None = None,
        sample: int | None = None,
        random_state: int | None = None,
        lazy: bool = False,
        inplace: bool = False,
    ) -> Any:
        """Validate as pandera does, then apply the domain checks to every row of the result."""
        _validate_table_library(check_obj, library := get_schema_library(self))
        if not get_config_context().validation_enabled and not open_table(check_obj).column_names:
            return check_obj  # pandera creates an empty frame to read a pydantic annotation
        if self.drop_invalid_rows and not lazy:
            raise SchemaDefinitionError("When drop_invalid_rows is True, lazy must be set to True.")
        errors: list[SchemaError] = []
        subset = {"head": head, "tail": tail, "sample": sample, "random_state": random_state}
        base_checks = [check for check in self.checks if not _is_enforced(self, check)]
        base = _patches.copy_schema_as(self, self.original_class, base_checks)
        try:
            table = validate_base(base, check_obj, lazy=lazy, inplace=inplace, **subset)
        except SchemaErrors as base_errors:
            if not lazy:
                raise
            table, errors = base_errors.data, list(base_errors.schema_errors)
        cause = None
        for check_index, check in enumerate(self.checks):
            if not _is_enforced(self, check):
                continue
            try:
                if self.drop_invalid_rows and not errors:
                    table = check.domain_constraint.drop_outside_rows(table)
                else:
                    check.domain_constraint.validate_table(table)
            except SchemaDefinitionError:
                raise
            except AdframeError as error:
                cause = error
                errors.append(self._create_error(table, check_index, error))
                if not lazy:
                    raise errors[0] from error
        if errors:
            # At any other depth, pandera omits errors from the message.
            with config_context(validation_depth=ValidationDepth.SCHEMA_AND_DATA):
                raise SchemaErrors(self, errors, table) from cause
        has_accessor = library == "pandas" and hasattr(type(table), "pandera")
        return table.pandera.add_schema(self) if has_accessor else table

    def _create_error(self, table: Any, check_index: int, error: AdframeError) -> SchemaError:
        check = self.checks[check_index]
        failures = check.domain_constraint.find_failures(table, error)
        has_cases = failures.cases is not None
        output, cases = format_failures(table, failures) if has_cases else (None, failures.message)
        reason = "DATAFRAME_CHECK" if isinstance(error, OutOfDomainError) else "CHECK_ERROR"
        return SchemaError(  # type: ignore[no-untyped-call]
            self,
            table,
            # A lazy=True report deletes line breaks, which would concatenate words.
            failures.message.replace("\n", " \n"),
            failure_cases=cases,
            check=check,
            check_index=check_index,
            check_output=output,
            reason_code=SchemaErrorReason[reason],
        )

    def to_yaml(self, *args: Any, **options: Any) -> Any:
        """Write YAML, or raise if it would omit a check or parser."""
        return self.original_class.to_yaml(_require_serializable(self), *args, **options)

    def to_json(self, *args: Any, **options: Any) -> Any:
        """Write JSON, or raise if it would omit a check or parser."""
        return self.original_class.to_json(_require_serializable(self), *args, **options)

    def to_script(self, *args: Any, **options: Any) -> Any:
        """Write Python, or raise if it would omit a check or parser."""
        if options.get("script_type") == "model":
            raise InputError("pandera omits the domain from a model script. Write a schema script.")
        return self.original_class.to_script(_require_serializable(self), *args, **options)


def _validate_table_library(table: Any, schema_library: str) -> None:
    packages = {base.__module__.partition(".")[0] for base in type(table).__mro__}
    library = (
        "polars" if "polars" in packages else "pandas" if packages & {"pandas", "dask"} else ""
    )
    if library == schema_library and hasattr(type(table), "columns"):
        return
    hint = t"Convert it, or call domain.validate, which accepts any table."
    if library not in ("", schema_library):
        hint = t"Pass {Parameter('backend', library)}, or a base schema from pandera.{library}."
    expected = "Polars" if schema_library == "polars" else "pandas and Dask"
    actual = f"{type(table).__module__}.{type(table).__name__}"
    raise InputError(t"This schema validates {expected} frames, not {actual}. {hint}")


def _require_serializable(schema: Any) -> Any:
    if names := list(_find_unserializable_names(schema)):
        raise InputError(
            f"pandera would omit {format_names(names)} from the file. Register such checks with "
            "pandera.extensions.register_check_method, or construct this schema in code."
        )
    return schema


def _find_unserializable_names(schema: Any) -> Iterator[str]:
    indexes = [] if schema.index is None else getattr(schema.index, "indexes", [schema.index])
    for component in (schema, *schema.columns.values(), *indexes):
        yield from (check.name for check in component.checks if check.registry_name is None)
        yield from (parser.name for parser in component.parsers or ())


def enforce_domain_checks(schema: Any) -> None:
    """Add the mixin to a schema that has a domain check which pandera must not schedule."""
    has_enforced_check = any(_is_enforced(schema, check) for check in schema.checks)
    if has_enforced_check and not isinstance(schema, EnforcementMixin):
        get_schema_library(schema)  # raises for an unsupported back end
        _patches.add_schema_mixin(schema, EnforcementMixin)


# Without the hook, a schema restored from a file would accept any LazyFrame.
_patches.add_constructor_hook(enforce_domain_checks)
