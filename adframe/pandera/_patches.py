"""Every dependency on the private API of pandera and Dask. Each has a contract test."""

import enum
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from pandera.api.checks import Check
from pandera.api.dataframe.container import DataFrameSchema
lazy import pandas as pd
lazy from dask.dataframe.utils import clear_known_categories


class TaskInput(enum.Enum):
    """What the Dask task that is running in this thread operates on."""

    WHOLE_TABLE = enum.auto()  # also outside any task
    PARTITION = enum.auto()
    UPSTREAM_FRAME = enum.auto()  # another task's result, which may derive from a partition


def detect_task_input() -> TaskInput:
    """Inspect the call stack, because a partition is indistinguishable from a pandas frame.

    Every scheduler calls ``Task.__call__``. Keys of partitions are tuples; other keys are strings.
    """
    result, frame = TaskInput.WHOLE_TABLE, inspect.currentframe()
    task_module = sys.modules.get("dask._task_spec")
    while task_module and frame:
        if frame.f_code is task_module.Task.__call__.__code__:
            task, values = frame.f_locals["self"], frame.f_locals["values"]
            if any(isinstance(key, tuple) for key in (task.key, *task.dependencies)):
                return TaskInput.PARTITION
            if any(isinstance(values[key], pd.DataFrame) for key in task.dependencies):
                result = TaskInput.UPSTREAM_FRAME
        frame = frame.f_back
    return result


def transform_dask_meta(frame: Any, transform: Callable[[Any], Any]) -> Any:
    """Return the metadata of a Dask frame after `transform`, with unknown categories."""
    return clear_known_categories(transform(frame._meta))


def find_schema_library(schema: Any) -> str | None:
    """Return "polars", "pandas" or None, without importing either back end."""
    for library in ("polars", "pandas"):
        module = sys.modules.get(f"pandera.api.{library}.container")
        if module is not None and isinstance(schema, module.DataFrameSchema):
            return library
    return None


def requires_only_column_names(schema: Any) -> bool:
    """Whether the schema has default attributes and only nullable, unconstrained columns."""
    column_types = {type(column) for column in schema.columns.values()}
    is_builtin = type(schema).__module__.startswith("pandera.")
    if not is_builtin or [column_type.__name__ for column_type in column_types] != ["Column"]:
        return False
    column_defaults = vars(column_types.pop()(nullable=True))
    return vars(schema) | {"columns": {}} == vars(type(schema)()) and all(
        vars(column) == column_defaults | {"name": name} for name, column in schema.columns.items()
    )


def copy_schema_as(schema: Any, schema_class: type, checks: list[Any]) -> Any:
    """Return a shallow copy with another class and other checks."""
    result: Any = object.__new__(schema_class)
    vars(result).update(vars(schema), checks=checks)
    return result


def add_schema_mixin(schema: Any, mixin: type) -> None:
    """Put `mixin` before the class of `schema`, which it can read as ``original_class``."""
    schema.__class__ = _create_subclass(mixin, schema.__class__)


@functools.cache
def _create_subclass(mixin: type, original_class: Any) -> type:
    attributes = {
        "original_class": original_class,
        # pandera reads the module to find its Column class, and the name for its reports.
        "__module__": original_class.__module__,
        "__reduce__": lambda self: (_create_empty_schema, (mixin, original_class), vars(self)),
        "get_backend": original_class.get_backend,  # back ends are registered by exact class
    }
    return type(original_class.__name__, (mixin, original_class), attributes)


def _create_empty_schema(mixin: type, original_class: type) -> Any:
    return object.__new__(_create_subclass(mixin, original_class))


def add_constructor_hook(hook: Callable[[Any], None]) -> None:
    """Call `hook` on each new schema: ``from_yaml`` and models cannot construct a subclass."""
    original_init = DataFrameSchema.__init__

    @functools.wraps(original_init)
    def init_with_hook(self: Any, *args: Any, **options: Any) -> None:
        original_init(self, *args, **options)
        hook(self)

    DataFrameSchema.__init__ = init_with_hook  # type: ignore[method-assign]


def register_check_factory(name: str, factory: Callable[..., Check]) -> None:
    """``register_check_method`` would import pandas, and cannot construct a subclass of Check."""
    Check.REGISTERED_CUSTOM_CHECKS.setdefault(name, factory)
