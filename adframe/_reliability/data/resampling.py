"""Stratified resampling of whole groups.

`groups` are consecutive integers from 0. `strata` are class indices, or all 0 for regression.
"""

import numpy as np

from adframe._arrays import Array
from adframe._messages import Parameter
from adframe.errors import InputError

_HOLDOUT_FRACTION = 0.3
_MAX_ATTEMPTS = 200
_LOST_CLASS_MESSAGE = (
    t"No sample of {Parameter('groups')} retained every class in {_MAX_ATTEMPTS} attempts. "
    t"Merge or drop rare classes, or pass smaller groups."
)


class Resampler:
    def __init__(self, strata: Array, groups: Array, rng: np.random.Generator):
        self._strata, self.groups, self.rng = strata, groups, rng
        self._group_count = int(groups.max()) + 1
        # The stratum of a group with several classes is its least frequent class.
        frequency_ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
        group_strata = np.full(self._group_count, len(frequency_ranks))
        np.minimum.at(group_strata, groups, frequency_ranks[strata])
        self._pools = [
            np.flatnonzero(group_strata == stratum) for stratum in np.unique(group_strata)
        ]

    def sample_bootstrap(self) -> Array:
        """Return the row indices of groups sampled with replacement."""
        for _ in range(_MAX_ATTEMPTS):
            sampled_groups = np.concatenate(
                [self.rng.choice(pool, len(pool)) for pool in self._pools]
            )
            repeat_counts = np.bincount(sampled_groups, minlength=self._group_count)[self.groups]
            if self._has_every_class(repeat_counts > 0):
                # Shuffled, or a member's own cross-validation would see sorted classes.
                return self.rng.permutation(np.repeat(np.arange(len(repeat_counts)), repeat_counts))
        raise InputError(_LOST_CLASS_MESSAGE)

    def sample_holdout_mask(self) -> Array:
        """Return a row mask that selects `_HOLDOUT_FRACTION` of the groups in each stratum."""
        sizes = [(pool, round(_HOLDOUT_FRACTION * len(pool))) for pool in self._pools]
        for _ in range(_MAX_ATTEMPTS):
            sampled_groups = [self.rng.permutation(pool)[:size] for pool, size in sizes]
            mask = np.isin(self.groups, np.concatenate(sampled_groups))
            if self._has_every_class(~mask):
                return mask
        raise InputError(_LOST_CLASS_MESSAGE)

    def assign_folds(self, fold_count: int) -> Array:
        """Return the fold index of each row."""
        shuffled_groups = np.concatenate([self.rng.permutation(pool) for pool in self._pools])
        return np.asarray(np.argsort(shuffled_groups)[self.groups] % fold_count)

    def _has_every_class(self, mask: Array) -> bool:
        return len(np.unique(self._strata[mask])) == len(np.unique(self._strata))
