"""The quadratic form z'(Z'Z)⁺z of leverage and the Mahalanobis distance.

A pseudo-inverse ignores the component of a row outside the span of the training rows. A direction
with zero variance therefore gets `FLOOR_VARIANCE`, so that such a row has a large, finite value.
"""

import functools

import numpy as np

from adframe._arrays import Array, NamedArrays
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.group_leverage import LeaveOneOutForm, compute_group_leverages
from adframe._criteria.statistics.scaling import MIN_SCALE
from adframe._criteria.statistics.scatter_matrix import (
    FLOOR_VARIANCE,
    MAX_SCORE,
    NULL_VARIANCE,
    apply_variance_floor,
    clip_overflow,
    compute_inverse_root,
    compute_principal_axes,
    compute_triangular_factor,
    standardize_and_clip,
    standardize_rows,
)

_CONSTANT_TOLERANCE = 2.0**-23  # float32 rounding
_TIE_RATIO = 1 - 1e-9  # collinear features tie despite BLAS rounding


def fit_whitening(reference: Reference, center: Array) -> NamedArrays:
    moments = reference.moments
    # Without centering, a nonzero constant column is an intercept: a column of ones in Z.
    # Its scale is that of the tolerance, so that a change within the tolerance has no effect.
    is_constant = moments.is_constant & ~reference.is_nullable
    is_intercept = is_constant & (moments.low != center)
    scales = np.where(
        moments.is_constant, is_intercept * np.maximum(np.abs(moments.low), 1), moments.sd
    )
    scales[reference.is_nullable] = 0  # an imputed value must not reject a row
    center = np.where(is_intercept, moments.low - np.copysign(scales, moments.low), center)
    scaling = np.stack([center, (scales > 0) / np.maximum(scales, MIN_SCALE)])
    root, rank = compute_inverse_root(reference, scaling), np.count_nonzero(scaling[1])
    if root is None:
        singular_values, axes = compute_principal_axes(reference, scaling)
        degrees_of_freedom = len(reference) - 1
        is_null = singular_values**2 < NULL_VARIANCE * degrees_of_freedom
        roots = np.where(is_null, np.sqrt(FLOOR_VARIANCE * degrees_of_freedom), singular_values)
        root, rank = compute_triangular_factor(axes / roots[:, None]), np.count_nonzero(~is_null)
    constant_columns = np.flatnonzero(is_constant)
    return {
        "scaling": scaling,
        "triangle": root,
        "constant_columns": constant_columns,
        "constant_values": moments.low[constant_columns],
        "n_rows": np.array(len(reference)),
        "rank": np.array(rank),
    }


def _compute_constant_penalties(arrays: NamedArrays, block: Block) -> Array:
    constants = arrays["constant_values"]
    with np.errstate(over="ignore"):
        changes = np.abs(block.numbers[:, arrays["constant_columns"]] - constants)
        changes /= np.maximum(np.abs(constants), 1)
        return np.where(changes > _CONSTANT_TOLERANCE, (1 + changes**2) / FLOOR_VARIANCE, 0)


def find_changed_constants(arrays: NamedArrays, block: Block) -> Array:
    """Return a column in which each row differs from all other training rows' value, or -1.

    The form must be centered on the mean.
    """
    # Only the single exception in an otherwise constant column has a squared score of n - 1.
    squares = np.square(standardize_and_clip(arrays["scaling"], block))
    penalties = np.isclose(squares, arrays["n_rows"] - 1, rtol=1e-9).astype(np.float64)
    penalties[:, arrays["constant_columns"]] = _compute_constant_penalties(arrays, block)
    return np.where(penalties.any(axis=1), penalties.argmax(axis=1), -1)


def compute_quadratic_form(arrays: NamedArrays, block: Block) -> Array:
    values = block.compute_squared_norms(arrays["scaling"], arrays["triangle"], triangular=True)
    if len(arrays["constant_columns"]):
        values += _compute_constant_penalties(arrays, block).max(axis=1)
    return clip_overflow(values)


def compute_form_contributions(
    arrays: NamedArrays, block: Block, *, is_conditional: bool = True
) -> Array:
    """Return the decrease in the form if one feature were replaced by its conditional mean.

    A fault in one feature raises this for all that correlate with it. With `is_conditional`, they
    keep only the part that remains after the top feature is replaced. The top feature is the same.
    """
    precision = arrays["triangle"].T @ arrays["triangle"]
    gradients = standardize_and_clip(arrays["scaling"], block) @ precision
    curvatures = np.maximum(np.diag(precision), 1 / MAX_SCORE)
    contributions = gradients**2 / curvatures
    if is_conditional:
        maxima = contributions.max(axis=1, keepdims=True)
        top = (contributions >= maxima * _TIE_RATIO).argmax(axis=1)
        slopes = precision[top] / curvatures[top, None]
        gradients -= slopes * np.take_along_axis(gradients, top[:, None], axis=1)
        # The bound applies to the top feature, whose curvature is now rounding error.
        curvatures = np.maximum(curvatures - slopes * precision[top], curvatures * 1e-14)
        remainders = np.minimum(gradients**2 / curvatures, contributions)
        # A feature that explains the row almost as well keeps its part, by its likelihood ratio.
        deficits = np.maximum(maxima * _TIE_RATIO - contributions, 0)
        likelihoods = np.exp(-deficits * (arrays["n_rows"] - 1) / 2)
        contributions = remainders + likelihoods * (contributions - remainders)
    contributions[:, arrays["constant_columns"]] += _compute_constant_penalties(arrays, block)
    return np.asarray(contributions)


def compute_leave_one_out_form(
    arrays: NamedArrays, reference: Reference, *, recenter: bool
) -> LeaveOneOutForm:
    """Return each scored row's form in a fit without its group.

    With `recenter`, the mean also excludes the group.
    """
    row_count = len(reference)
    intercept = row_count**-0.5 if recenter else 0.0
    if reference.grouped:
        form = compute_group_leverages(
            reference, functools.partial(_whiten_rows, arrays, intercept)
        )
    else:
        leverages = (
            reference.score(functools.partial(compute_quadratic_form, arrays)) + intercept**2
        )
        row_counts = np.full(len(leverages), row_count - 1)
        form = LeaveOneOutForm(leverages / apply_variance_floor(1 - leverages), row_counts)
    return form._replace(values=np.maximum(form.values - recenter / form.row_counts, 0))


def _whiten_rows(arrays: NamedArrays, intercept: float, block: Block) -> Array:
    """Return rows A such that A'A over the whole reference is the identity."""
    rows = standardize_rows(arrays["scaling"], block) @ arrays["triangle"].T
    return np.column_stack([rows, np.full(len(rows), intercept)])
