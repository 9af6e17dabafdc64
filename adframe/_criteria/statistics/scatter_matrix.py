"""A square root of the reference's scatter matrix, merged block by block."""

import functools

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference

# Z'Z squares the condition number. Up to this bound, eleven digits remain accurate.
_MAX_CONDITION_NUMBER = 1e5
MAX_SCORE = 1e300
NULL_VARIANCE, FLOOR_VARIANCE = 1e-10, 1e-6  # in standard units


def apply_variance_floor(variances: Array) -> Array:
    return np.where(variances < NULL_VARIANCE, FLOOR_VARIANCE, variances)


def standardize_rows(scaling: Array, block: Block) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        rows: Array = block.numbers - scaling[0]
        return np.multiply(rows, scaling[1], out=rows)


def standardize_and_clip(scaling: Array, block: Block) -> Array:
    """Return standardized rows whose products cannot overflow, for feature contributions."""
    return np.clip(np.nan_to_num(standardize_rows(scaling, block)), -1e100, 1e100)


def clip_overflow(squares: Array) -> Array:
    """Replace infinity and NaN, which result from overflow, by `MAX_SCORE` in place."""
    return np.fmin(squares, MAX_SCORE, out=squares)


def compute_principal_axes(reference: Reference, scaling: Array) -> tuple[Array, Array]:
    """Return the descending singular values and right vectors (as rows) of the scaled rows Z.

    Columns whose factor in `scaling` is 0 are excluded.
    """
    active_columns = np.flatnonzero(scaling[1])
    axes = np.zeros((min(len(reference), len(active_columns)), scaling.shape[1]))
    if len(reference) > len(active_columns) > 0:
        squares, vectors = np.linalg.eigh(_get_scatter_matrix(reference, scaling, active_columns))
        if squares[0] * _MAX_CONDITION_NUMBER > squares[-1]:
            axes[:, active_columns] = vectors.T[::-1]
            return np.sqrt(squares[::-1]), axes
    factor = reference.reduce(
        functools.partial(_factorize_block, scaling, active_columns), _merge_factors
    )
    _, singular_values, axes[:, active_columns] = np.linalg.svd(factor, full_matrices=False)
    return singular_values, axes


def compute_inverse_root(reference: Reference, scaling: Array) -> Array | None:
    """Return a triangular T with T'T = (Z'Z)⁻¹, or None unless Z is clearly well conditioned.

    This is several times faster than `compute_principal_axes`.
    """
    active_columns = np.flatnonzero(scaling[1])
    if not len(reference) > len(active_columns) > 0:
        return None
    gram, root = (
        _get_scatter_matrix(reference, scaling, active_columns),
        np.zeros((len(active_columns), scaling.shape[1])),
    )
    try:  # in reverse order, so that the result is upper triangular
        root[:, active_columns] = np.linalg.inv(np.linalg.cholesky(gram[::-1, ::-1])[::-1, ::-1])
    except np.linalg.LinAlgError:
        return None
    condition_bound = float(np.linalg.norm(gram, 1)) * float(np.vdot(root, root))
    return root if condition_bound < _MAX_CONDITION_NUMBER else None


def _get_scatter_matrix(reference: Reference, scaling: Array, active_columns: Array) -> Array:
    def compute_matrix() -> Array:
        gram = reference.reduce(functools.partial(_compute_gram_matrix, scaling), np.add)
        return gram.take(active_columns, 0).take(active_columns, 1)

    return reference.get_or_compute(("scatter", scaling.tobytes()), compute_matrix)


def _compute_gram_matrix(scaling: Array, block: Block) -> Array:
    rows = standardize_rows(scaling, block)
    return rows.T @ rows


def compute_triangular_factor(rows: Array) -> Array:
    """Return the R of a QR decomposition, for a matrix or a stack of them."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _compress_rows(rows: Array) -> Array:
    """Return at most as many rows as columns, with the same Z'Z."""
    return compute_triangular_factor(rows) if len(rows) > rows.shape[1] else rows


def _factorize_block(scaling: Array, active_columns: Array, block: Block) -> Array:
    return _compress_rows(standardize_rows(scaling, block)[:, active_columns])


def _merge_factors(factor: Array, other_factor: Array) -> Array:
    return _compress_rows(np.concatenate([factor, other_factor]))
