"""The public classes that need no extra. Pickles name them by their path in `adframe`."""

from adframe._criteria.base import Criterion
from adframe._criteria.dissimilarity import Dissimilarity
from adframe._criteria.mahalanobis import Mahalanobis
from adframe._criteria.pca import PCA
from adframe._criteria.pls import PLS
from adframe._criteria.range import Range
from adframe._criteria.standardization import Standardization
from adframe._domain.estimator import ApplicabilityDomain, load
from adframe._gate.summary import Summary
from adframe._scoring.error_profile import ErrorProfile
from adframe._scoring.tasks import ADResult

__all__ = [
    "PCA",
    "PLS",
    "ADResult",
    "ApplicabilityDomain",
    "Criterion",
    "Dissimilarity",
    "ErrorProfile",
    "Mahalanobis",
    "Range",
    "Standardization",
    "Summary",
    "load",
]

for _name in __all__:
    globals()[_name].__module__ = "adframe"
