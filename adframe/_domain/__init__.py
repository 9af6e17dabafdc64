"""The `ApplicabilityDomain` estimator, and access to fitted state for other packages."""

from adframe._domain.base_estimator import BaseEstimator, get_fitted_state, is_fitted
from adframe._domain.estimator import (
    ApplicabilityDomain,
    get_fit_parameters,
    restore_domain_estimator,
)

__all__ = [
    "ApplicabilityDomain",
    "BaseEstimator",
    "get_fit_parameters",
    "get_fitted_state",
    "is_fitted",
    "restore_domain_estimator",
]
