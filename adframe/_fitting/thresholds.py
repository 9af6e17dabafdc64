"""Fit the criteria, and set their thresholds from the leave-one-out scores."""

import math
from collections.abc import Mapping

import numpy as np

from adframe._arrays import Array, NamedArrays, make_readonly_view
from adframe._criteria.base import Criterion
from adframe._criteria.dissimilarity import Dissimilarity
from adframe._criteria.knn import NearestNeighbors
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.conformal_rank import (
    compute_conformal_rank,
    compute_min_score_count,
)
from adframe._fitting.out_of_fold_scaling import compute_out_of_fold_distances
from adframe._messages import Parameter
from adframe._state.domain_state import FittedCriterion
from adframe.errors import InputError, emit_warning

_MAX_DISTANCES = {"tanimoto": 1, "cosine": 2}


def fit_criteria(
    criteria: list[Criterion], reference: Reference, coverage: float | None
) -> tuple[list[FittedCriterion], Array]:
    """Return the fitted criteria, and a row of leave-one-out values for each."""
    score_count = len(reference.sample_groups)
    if coverage is not None and score_count < (min_count := compute_min_score_count(coverage)):
        raise InputError(
            t"{Parameter('coverage', float(coverage))} needs at least {min_count:,} leave-one-out "
            t"scores, and there are {score_count:,}. Lower it, or use more rows "
            t"(see also {Parameter('calibration_rows')})."
        )
    fitted_arrays = [_fit_arrays(criterion, reference) for criterion in criteria]
    if requires_neighbors := any(criterion.searches for criterion in criteria):
        # Search first, because BLAS threads busy-wait after a large matrix product.
        reference.get_leave_one_out_distances()
        entries = zip(criteria, fitted_arrays, strict=True)
        if any(_is_threshold_collapsed(*entry, reference) for entry in entries):
            reference.exclude_duplicates()
    fitted_criteria, leave_one_out = [], []
    for criterion, arrays in zip(criteria, fitted_arrays, strict=True):
        leave_one_out.append(_score_leave_one_out(criterion, arrays, reference))
        threshold = _compute_threshold(criterion, arrays, leave_one_out[-1])
        fitted_criteria.append(FittedCriterion(criterion, arrays, threshold))
        if _has_distance_rule(criterion) and not threshold:
            emit_warning(
                t"The {criterion.name} threshold is 0, because too few reference rows differ from "
                t"each other. Only exact copies of them are inside."
            )
    # Thresholds keep their published definitions. Only the ranked scores are corrected.
    if requires_neighbors and (distances := compute_out_of_fold_distances(reference)) is not None:
        reference.set_leave_one_out_distances(distances)
        for index, (criterion, arrays) in enumerate(zip(criteria, fitted_arrays, strict=True)):
            if criterion.searches:
                leave_one_out[index] = _score_leave_one_out(criterion, arrays, reference)
    values = np.stack(leave_one_out)
    if coverage is not None:
        fitted_criteria = _calibrate_thresholds(fitted_criteria, values, coverage)
    return fitted_criteria, values


def _score_leave_one_out(criterion: Criterion, arrays: NamedArrays, reference: Reference) -> Array:
    values = FittedCriterion(criterion, arrays, 0).validate_values(
        criterion.left_out(arrays, reference), len(reference.sample_groups)
    )
    return np.where(np.isnan(values), np.inf, values)


def _compute_threshold(criterion: Criterion, arrays: NamedArrays, leave_one_out: Array) -> float:
    threshold = float(criterion.threshold(arrays, leave_one_out.copy()))
    if not 0 <= threshold < math.inf:
        raise InputError(
            f"The {criterion.name} threshold came out as {threshold}, and must be finite and "
            "not negative. Look for extreme values in the reference."
        )
    return threshold


def _fit_arrays(criterion: Criterion, reference: Reference) -> dict[str, Array]:
    if not isinstance(result := criterion.fit(reference), Mapping):
        raise InputError(
            f"The fit of {criterion!r} must return a dict of named arrays, "
            f"not {type(result).__name__}."
        )
    arrays = {str(name): np.array(value, order="C") for name, value in result.items()}
    if non_numeric := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise InputError(
            f"The fit of {criterion!r} must return arrays of numbers, unlike {non_numeric[0]!r}."
        )
    return {name: make_readonly_view(array) for name, array in arrays.items()}


def _has_distance_rule(criterion: Criterion) -> bool:
    """Return whether the threshold is a statistic of the leave-one-out distances."""
    if isinstance(criterion, NearestNeighbors):
        return isinstance(criterion.rule, str)
    return isinstance(criterion, Dissimilarity)


def _is_threshold_collapsed(
    criterion: Criterion, arrays: NamedArrays, reference: Reference
) -> bool:
    """Return whether duplicate rows lower the threshold of `criterion` substantially."""
    is_duplicate = reference.get_leave_one_out_distances()[:, 0] == 0
    if not (_has_distance_rule(criterion) and is_duplicate.any()):
        return False
    values, fraction = _score_leave_one_out(criterion, arrays, reference), is_duplicate.mean()
    threshold = criterion.threshold(arrays, values.copy())
    if threshold > 0 and (reference.grouped or fraction < 0.05):
        return False
    return bool(
        fraction >= 0.3 or threshold < 0.8 * criterion.threshold(arrays, values[~is_duplicate])
    )


def _calibrate_thresholds(
    fitted_criteria: list[FittedCriterion], leave_one_out: Array, coverage: float
) -> list[FittedCriterion]:
    """Give all criteria one leave-one-out rank: the conformal rank of each row's worst rank."""
    row_count, sorted_values = leave_one_out.shape[1], np.sort(leave_one_out, axis=1)
    # Ties take their lowest rank. No threshold accepts an infinite value.
    ranks = np.stack(list(map(np.searchsorted, sorted_values, leave_one_out, strict=True)))
    ranks[np.isinf(leave_one_out)] = row_count
    rank = np.sort(ranks.max(axis=0))[compute_conformal_rank(row_count, coverage) - 1]
    if rank == row_count:
        decisive = fitted_criteria[int(np.isinf(leave_one_out).sum(axis=1).argmax())]
        if decisive.has_output_column:
            cause = t"have an infinite {decisive.name} value. Drop near-constant columns"
        else:
            cause = t"have a level that no other row has. Merge rare levels, "
            cause += t"pass {Parameter('allow_unseen', ...)}"
        raise InputError(
            t"{Parameter('coverage', float(coverage))} cannot be met: in leave-one-out scoring, "
            t"too many reference rows {cause}, or lower the coverage."
        )
    return [
        fitted._replace(threshold=float(values[: rank + 1][np.isfinite(values[: rank + 1])].max()))
        if fitted.has_output_column
        else fitted
        for fitted, values in zip(fitted_criteria, sorted_values, strict=True)
    ]


def limit_borderline(
    borderline: float, fitted_criteria: list[FittedCriterion], metric: str
) -> float:
    """End the borderline band at most halfway from a threshold to the metric's largest distance."""
    for criterion, arrays, threshold in fitted_criteria if metric in _MAX_DISTANCES else ():
        if criterion.searches and (distance := criterion.enough(arrays, threshold)) > 0:
            borderline = min(borderline, max(_MAX_DISTANCES[metric] / distance - 1, 0) / 2)
    return float(borderline)
