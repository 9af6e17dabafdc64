"""Ensembles, probability calibration and conformal prediction on an applicability domain."""

from adframe.errors import import_extra

import_extra("sklearn", "models")
import_extra("pandas", "models")

from adframe._reliability.estimator import ReliabilityModel  # noqa: E402
from adframe._reliability.evaluation import Evaluation  # noqa: E402

__all__ = ["Evaluation", "ReliabilityModel"]
