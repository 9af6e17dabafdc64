"""Fit a PLS model in bounded memory.

PLS depends on the rows only through Z'Z and Z'Y. NIPALS therefore runs on the diagonal matrix of
Z's singular values, in the basis of its principal axes.
"""

import functools
from collections.abc import Callable

import numpy as np

from adframe._arrays import Array, NamedArrays, make_readonly_view
from adframe._criteria.block import Block
from adframe._criteria.latent import fit_principal_components, get_projection, get_signs
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.moments import Moments
from adframe._criteria.statistics.scatter_matrix import standardize_rows

type TargetReader = Callable[[Block], Array]

_NULL_COVARIANCE = 1e-14  # relative to its upper bound


def fit_pls(
    reference: Reference,
    scale: Array,
    component_count: int,
    read_targets: TargetReader,
    *,
    scales_targets: bool,
) -> NamedArrays:
    """Return the arrays of at most `component_count` components, without those of Q."""
    principal = fit_principal_components(reference, scale)
    moments = reference.reduce(functools.partial(_compute_moments, read_targets), Moments.merge)
    target_scales = moments.sd if scales_targets else np.full_like(moments.sd, moments.sd.max())
    target_scaling = np.stack(
        [moments.mean, ~moments.is_constant / np.where(moments.is_constant, 1, target_scales)]
    )
    cross_products = reference.reduce(
        functools.partial(
            _compute_cross_products, read_targets, principal["scaling"], target_scaling
        ),
        np.add,
    )
    row_count, basis = len(reference), principal["axes"]
    singular_values = np.sqrt(principal["variances"] * (row_count - 1))
    targets = basis @ cross_products / singular_values[:, None]
    tolerance = _NULL_COVARIANCE * singular_values.max(initial=0) * row_count**0.5
    weights, loadings, squares = _run_nipals(singular_values, targets, component_count, tolerance)
    signs = get_signs(weights @ basis)[:, None]
    return {
        **principal,
        "axes": signs * np.linalg.solve(weights @ loadings.T, weights) @ basis,
        "loadings": signs * loadings @ basis,
        "variances": squares / row_count,
    }


def _run_nipals(
    singular_values: Array, targets: Array, max_count: int, tolerance: float
) -> tuple[Array, Array, Array]:
    """Return a row of weights, a row of loadings and the sum of squared scores per component."""
    rows, count = np.diag(singular_values), min(max_count, len(singular_values))
    (weights, loadings), squares = np.zeros((2, count, len(rows))), np.zeros(count)
    for index in range(count):
        directions, covariances, _ = np.linalg.svd(rows.T @ targets, full_matrices=False)
        if covariances[0] <= tolerance:
            return weights[:index], loadings[:index], squares[:index]
        weights[index] = directions[:, 0]
        scores = rows @ weights[index]
        squares[index] = scores @ scores
        loadings[index] = scores @ rows / squares[index]
        rows -= np.outer(scores, loadings[index])
        targets = targets - np.outer(scores, scores @ targets / squares[index])
    return weights, loadings, squares


def add_residual_arrays(model: NamedArrays, units: Array) -> NamedArrays:
    """Split the residual into its parts orthogonal to the loadings and within their span.

    Q then takes one product per component, where the residual matrix takes one per feature.
    """
    model = {**model, "units": units}
    axes, loadings = get_projection(model)
    basis, coordinates = np.linalg.qr(loadings.T)
    return {**model, "basis": basis.T, "in_plane_residual": basis.T - coordinates @ axes}


def _compute_moments(read_targets: TargetReader, block: Block) -> Moments:
    targets = make_readonly_view(np.ascontiguousarray(read_targets(block)))
    return Moments.from_rows(targets, targets.shape[1])


def _compute_cross_products(
    read_targets: TargetReader, scaling: Array, target_scaling: Array, block: Block
) -> Array:
    targets = (read_targets(block) - target_scaling[0]) * target_scaling[1]
    return np.asarray(standardize_rows(scaling, block).T @ targets)
