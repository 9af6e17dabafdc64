"""Exceptions and warnings."""

import functools
import importlib
import os
import sys
import warnings
from pathlib import Path
from string.templatelib import Template
from types import ModuleType
from typing import Any, Self

from adframe._messages import Message


class _StructuredException(Exception):
    """Keeps the parameters that a t-string message refers to in `message`."""

    def __init__(self, message: str | Template = "") -> None:
        self.message = Message(message)
        # `str(error)` must be an exact `str`: serializers such as execnet reject subclasses.
        super().__init__(self.message.render(str))


class AdframeError(_StructuredException):
    """Base class of all adframe errors."""


class InputError(AdframeError, ValueError):
    """A table, file or parameter is invalid. The message names the cause and the fix."""


class SavedFileError(InputError):
    """A saved file is truncated, corrupt, from a newer release, or not an adframe file."""


class NotFittedError(AdframeError, RuntimeError, ValueError, AttributeError):
    """A method or attribute was used before ``fit``.

    In a program that imports scikit-learn, it is also a ``sklearn.exceptions.NotFittedError``.
    """

    def __new__(cls, *args: Any, **options: Any) -> Self:
        """Select the class for each instance, since scikit-learn may be imported at any time."""
        # A lazy import is resolved by the `except` clause, after the error has been created.
        imported_modules = (sys.modules, sys.lazy_modules)
        if cls is NotFittedError and any("sklearn.exceptions" in each for each in imported_modules):
            return super().__new__(_create_sklearn_error_class(), *args)
        return super().__new__(cls, *args)


@functools.cache
def _create_sklearn_error_class() -> Any:
    """Create the subclass of both `NotFittedError` classes. It is pickled as adframe's."""
    bases = (NotFittedError, importlib.import_module("sklearn.exceptions").NotFittedError)
    namespace = {"__reduce__": lambda error: (NotFittedError, error.args, vars(error))}
    return type(NotFittedError.__name__, bases, namespace)


class MissingExtraError(AdframeError, ImportError):
    """An optional dependency is not installed."""


class OutOfDomainError(AdframeError, ValueError):
    """A batch failed the gate.

    Attributes:
        summary: The :class:`~adframe.Summary` of the batch.
        n_rows: The row count of the batch.
        n_outside: The number of rows that are not inside, for any reason.
        failure_cases: A Polars frame of the highest-scoring rows, with reasons and features.
    """

    def __init__(self, message: str | Template, summary: Any = None) -> None:
        """Store `summary`, which is None when Polars rebuilds the error from its message."""
        super().__init__(message)
        self.summary = summary
        if summary is not None:
            self.n_rows: int = summary.n_rows
            self.n_outside: int = summary.n_outside
            self.failure_cases = summary.failure_cases


class AdframeWarning(_StructuredException, UserWarning):
    """The fit succeeded, but a property of the training data affects its results."""


def emit_warning(message: str | Template) -> None:
    """Emit an `AdframeWarning` that is attributed to the first caller outside adframe."""
    package_prefix = f"{Path(__file__).parent}{os.sep}"
    warnings.warn(AdframeWarning(message), skip_file_prefixes=(package_prefix,))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import the optional dependency `module`, or raise an error with its install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This requires {module.partition('.')[0]}, from adframe's {extra!r} extra. "
            f'Install it with: pip install "adframe[{extra}]" '
            f'(in a clone of adframe: pip install ".[{extra}]")'
        ) from error
