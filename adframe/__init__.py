"""Detect whether a prediction is interpolation or extrapolation.

Fit an :class:`ApplicabilityDomain` on training data, and score new rows in any table library.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from adframe._parallel import fork_detection as _fork_detection  # noqa: F401  (registers a fork handler)
from adframe.errors import (
    AdframeError,
    AdframeWarning,
    InputError,
    MissingExtraError,
    NotFittedError,
    OutOfDomainError,
    SavedFileError,
)

# Lazy, so that the command line starts without Polars or numba, and extras stay optional.
lazy from adframe._criteria.block import Block
lazy from adframe._criteria.reference import Reference
lazy from adframe._domain.precompilation import compile_kernels
lazy from adframe._public import (
    PCA,
    PLS,
    ADResult,
    ApplicabilityDomain,
    Criterion,
    Dissimilarity,
    ErrorProfile,
    Mahalanobis,
    Range,
    Standardization,
    Summary,
    load,
)
lazy from adframe._reliability import Evaluation, ReliabilityModel
lazy from adframe._serialization.pickle_migration import migrate_pickles
lazy from adframe._storage.cleanup import clear_cache, prune_store

__version__ = "2.0.0"
__all__ = [
    "PCA",
    "PLS",
    "ADResult",
    "AdframeError",
    "AdframeWarning",
    "ApplicabilityDomain",
    "Block",
    "Criterion",
    "Dissimilarity",
    "ErrorProfile",
    "Evaluation",
    "InputError",
    "Mahalanobis",
    "MissingExtraError",
    "NotFittedError",
    "OutOfDomainError",
    "Range",
    "Reference",
    "ReliabilityModel",
    "SavedFileError",
    "Standardization",
    "Summary",
    "clear_cache",
    "compile_kernels",
    "load",
    "migrate_pickles",
    "prune_store",
]

if not TYPE_CHECKING:  # a type checker would accept every misspelled attribute

    def __getattr__(name: str) -> ModuleType:
        """Import a subpackage. They import this module, so an import statement would be a cycle."""
        if name in ("pandera", "plot", "report"):
            return importlib.import_module(f"adframe.{name}")
        raise AttributeError(f"module 'adframe' has no attribute {name!r}")
