"""Validate the parameters of `ReliabilityModel`."""

from dataclasses import dataclass
from typing import Any

from adframe._criteria.statistics.conformal_rank import parse_decimal
from adframe._fitting.schema_learning import MissingPolicy
from adframe._messages import Parameter
from adframe._validation import validate_choice, validate_count, validate_range
from adframe.errors import InputError

DEFAULT_CI = 90
_MAX_MEMBERS = 10_000


def parse_alpha(alpha: float | None) -> float | None:
    """Validate `alpha`, and return the float that it prints as, also for a float32."""
    if alpha is None:
        return None
    validate_range("conformal_alpha", alpha, 0, 1, is_open=True)
    return float(parse_decimal(alpha))


@dataclass(frozen=True)
class FitParameters:
    model: Any
    label_pos: Any
    ci: float
    n_bootstrap: int
    calibrate: bool
    calibration_method: str
    conformal_alpha: float | None
    task: str
    missing: MissingPolicy
    n_jobs: int | None
    progress: bool | None

    def __post_init__(self) -> None:
        # The lower bound of 1 rejects a fraction that is passed in place of a percentage.
        validate_range("ci", self.ci, 1, 100, is_open=True)
        parse_alpha(self.conformal_alpha)
        if validate_count("n_bootstrap", self.n_bootstrap, 0) > _MAX_MEMBERS:
            raise InputError(t"{Parameter('n_bootstrap')} is limited to {_MAX_MEMBERS:,}. Try 20.")
        if self.calibrate not in (True, False):
            raise InputError(
                t"{Parameter('calibrate')} must be True or False, got {self.calibrate!r}. "
                t"Pass a method as {Parameter('calibration_method')}."
            )
        methods = ("auto", "sigmoid", "isotonic")
        validate_choice("calibration_method", self.calibration_method, methods)
        validate_choice("task", self.task, ("auto", "classification", "regression"))
        validate_choice("missing", self.missing, ("learn", "raise", "drop"))
