"""A category level that the reference does not have."""

import functools
from collections.abc import Sequence

import numpy as np

from adframe._arrays import Array, NamedArrays
from adframe._criteria.base import Criterion
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference


class UnseenCategory(Criterion):
    """Infinite for an unseen level, else 0. It is a reason without a column or threshold."""

    name = "unseen_category"
    has_output_column = False

    def __init__(self, n_levels: list[int], exempt_columns: Sequence[int] = ()) -> None:
        """`exempt_columns` indexes the categories in which an unseen level is allowed."""
        self.n_levels, self.exempt_columns = n_levels, list(exempt_columns)

    def _score_flags(self, is_unseen: Array) -> Array:
        if self.exempt_columns:
            is_unseen[:, self.exempt_columns] = False
        return np.where(is_unseen.any(axis=1), np.inf, 0.0)

    def fit(self, reference: Reference) -> NamedArrays:
        return {}

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        return self._score_flags(block.levels < 0)

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        max_groups, negated_min_groups = reference.reduce(self._compute_group_bounds, np.maximum)
        return reference.score(
            functools.partial(self._score_leave_one_out, max_groups == -negated_min_groups)
        )

    def _compute_level_indices(self, block: Block) -> Array:
        return np.asarray(block.levels.astype(np.int64) + np.cumsum([0, *self.n_levels[:-1]]))

    def _compute_group_bounds(self, block: Block) -> Array:
        bounds = np.full((2, sum(self.n_levels)), -np.iinfo(np.int64).max)
        for level_indices in self._compute_level_indices(block).T:
            np.maximum.at(bounds[0], level_indices, block.groups)
            np.maximum.at(bounds[1], level_indices, -block.groups)
        return bounds

    def _score_leave_one_out(self, is_in_one_group: Array, block: Block) -> Array:
        return self._score_flags(is_in_one_group[self._compute_level_indices(block)])

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        return 1.0
