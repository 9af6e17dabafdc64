"""Leave-one-group-out leverage, without a refit.

The rows are whitened, so that A'A over the whole reference is the identity. Without a group's
rows F, a row's leverage is a'(I - F'F)⁻¹a = |a|² + |Ta|², where T'T = F'(I - FF')⁻¹F (Woodbury).
Groups of one size are processed as one stack of matrices.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.scatter_matrix import (
    apply_variance_floor,
    compute_triangular_factor,
)

Whiten = Callable[[Block], Array]


class LeaveOneOutForm(NamedTuple):
    values: Array
    row_counts: Array  # in the fit that scored each row


class _Factors(NamedTuple):
    """Rows with the same F'F as each group's, as a list of arrays, and the group sizes."""

    group_indices: list[Array]  # each row's group, as an index into the sampled groups
    rows: list[Array]
    sizes: Array

    def merge(self, other: _Factors) -> _Factors:
        merged = _Factors(
            self.group_indices + other.group_indices,
            self.rows + other.rows,
            self.sizes + other.sizes,
        )
        # Compressing at each doubling bounds memory by the group count, in amortized linear time.
        has_doubled = sum(map(len, merged.group_indices)) > max(
            2 * len(self.group_indices[0]), 1 << 18
        )
        return merged.compress_rows() if has_doubled else merged

    def compress_rows(self) -> _Factors:
        """Concatenate `rows`, and reduce each group to at most one row per column."""
        rows, column_count = np.concatenate(self.rows), self.rows[0].shape[1]
        group_indices, factors = [self.group_indices[0][:0]], [rows[:0]]
        for groups, row_indices in _group_by_size(np.concatenate(self.group_indices)):
            stack = (
                compute_triangular_factor(rows[row_indices])
                if row_indices.shape[1] > column_count
                else rows[row_indices]
            )
            group_indices.append(np.repeat(groups, stack.shape[1]))
            factors.append(stack.reshape(-1, column_count))
        return _Factors([np.concatenate(group_indices)], [np.concatenate(factors)], self.sizes)


class _Update(NamedTuple):
    groups: Array
    matrices: Array  # T


def compute_group_leverages(reference: Reference, whiten: Whiten) -> LeaveOneOutForm:
    sampled_groups, group_indices = np.unique(reference.sample_groups, return_inverse=True)
    factors = reference.reduce(
        functools.partial(_collect_factors, whiten, sampled_groups), _Factors.merge
    ).compress_rows()
    updates = [
        update
        for groups, row_indices in _group_by_size(factors.group_indices[0])
        for update in _compute_updates(groups, factors.rows[0][row_indices])
    ]
    leverages = reference.score(
        functools.partial(_compute_leverages, whiten, sampled_groups, updates)
    )
    return LeaveOneOutForm(leverages, len(reference) - factors.sizes[group_indices])


def _group_by_size(group_indices: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the groups of each size, and one row of row indices for each group."""
    order, sizes = np.argsort(group_indices), np.bincount(group_indices)
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        groups = np.flatnonzero(sizes == size)
        yield groups, order[starts[groups, None] + np.arange(size)]


def _collect_factors(whiten: Whiten, sampled_groups: Array, block: Block) -> _Factors:
    group_indices = np.minimum(
        np.searchsorted(sampled_groups, block.groups), len(sampled_groups) - 1
    )
    row_indices = np.flatnonzero(sampled_groups[group_indices] == block.groups)
    sizes = np.bincount(group_indices[row_indices], minlength=len(sampled_groups))
    factors = _Factors([group_indices[row_indices]], [whiten(block)[row_indices]], sizes)
    return factors.compress_rows() if sizes.max() > 4 * factors.rows[0].shape[1] else factors


def _compute_updates(groups: Array, factors: Array) -> Iterator[_Update]:
    group_hat_matrices = factors @ factors.swapaxes(1, 2)
    remainders = np.eye(group_hat_matrices.shape[1]) - group_hat_matrices
    # With a trace below 0.9 the remainder is positive definite, and Cholesky is faster than eigh.
    is_small = np.einsum("gii->g", group_hat_matrices) < 0.9
    matrices = _solve_lower_triangular(np.linalg.cholesky(remainders[is_small]), factors[is_small])
    yield _Update(groups[is_small], matrices)
    variances, vectors = np.linalg.eigh(remainders[~is_small])
    matrices = (
        vectors.swapaxes(1, 2)
        @ factors[~is_small]
        / np.sqrt(apply_variance_floor(variances))[..., None]
    )
    yield _Update(groups[~is_small], matrices)


def _solve_lower_triangular(lower: Array, right_sides: Array) -> Array:
    """Solve a stack of lower triangular systems in place. NumPy has only a general solver."""
    for row in range(lower.shape[1]):
        right_sides[:, row] -= np.einsum("gk,gkc->gc", lower[:, row, :row], right_sides[:, :row])
        right_sides[:, row] /= lower[:, row, row, None]
    return right_sides


def _compute_leverages(
    whiten: Whiten, sampled_groups: Array, updates: list[_Update], block: Block
) -> Array:
    rows = whiten(block)
    leverages = np.einsum("rc,rc->r", rows, rows)
    update_indices, stack_indices = np.empty((2, len(sampled_groups)), np.int64)
    for update_index, update in enumerate(updates):
        update_indices[update.groups], stack_indices[update.groups] = (
            update_index,
            np.arange(len(update.groups)),
        )
    for groups, same_size_members in _group_by_size(np.searchsorted(sampled_groups, block.groups)):
        for update_index in np.unique(update_indices[groups]):
            is_selected = update_indices[groups] == update_index
            update, row_indices, indices = (
                updates[update_index],
                same_size_members[is_selected],
                stack_indices[groups[is_selected]],
            )
            squares = np.square(rows[row_indices] @ update.matrices[indices].swapaxes(1, 2))
            leverages[row_indices] += np.einsum("grk->gr", squares)
    return np.asarray(leverages)
