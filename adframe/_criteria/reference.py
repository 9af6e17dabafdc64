"""The training rows: the input of `Criterion.fit`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.statistics.moments import Moments
from adframe._criteria.statistics.quantiles import compute_quantiles
from adframe._criteria.statistics.scaling import compute_center_and_scale
from adframe._search import MetricSpace, Neighbors
from adframe.errors import InputError


class BlockSource(Protocol):
    """Applies functions to the training rows, in memory, on disk or on a cluster."""

    def iterate_blocks(self) -> Iterator[Block]: ...

    def map_blocks[ResultT](self, function: Callable[[Block], ResultT]) -> Iterator[ResultT]: ...

    def score_sample(
        self, function: Callable[[Block], Array], k: int, excludes_duplicates: bool
    ) -> Array: ...

    def sample_keys(self, count: int) -> Array: ...


@dataclasses.dataclass(eq=False)
class Reference:
    """The valid training rows, as blocks that need not fit in memory together.

    ``len()`` counts the rows, and iteration yields the blocks in this process. :meth:`reduce` and
    :meth:`score` run on all cores, or on the cluster for a fit on Dask, so their functions must be
    picklable.

    Attributes:
        centre: The value that ``scale=`` subtracts from each numeric column.
        scale: The divisor of each numeric column.
        grouped: Whether the fit has ``groups=``.
        is_nullable: Whether each numeric column is nullable. Its statistics exclude its nulls.
        sample_groups: The group of each row in the calibration sample.
    """

    source: BlockSource
    space: MetricSpace
    centre: Array
    scale: Array
    scaling: str | None
    grouped: bool
    sample_groups: Array
    k: int
    is_nullable: Array
    cache: dict[Any, Any]
    feature_names: Sequence[str] = ()  # of the numeric features
    excluded_groups: Array | None = None
    fold: int | None = None
    excludes_duplicates: bool = False  # whether a leave-one-out search skips copies of the row

    def __iter__(self) -> Iterator[Block]:
        blocks = self.source.iterate_blocks()
        return filter(len, (_exclude_groups(self.excluded_groups, block) for block in blocks))

    def __len__(self) -> int:
        return self.moments.n_rows

    @property
    def moments(self) -> Moments:
        """``n_rows``, and each numeric column's ``low``, ``high``, ``mean`` and ``sd``."""
        return self.get_or_compute("moments", lambda: self.reduce(_compute_moments, Moments.merge))

    @property
    def width(self) -> int:
        """The number of numeric features."""
        return len(self.centre)

    @property
    def required_count(self) -> int:
        """The number of numeric features that are not nullable."""
        return self.width - int(self.is_nullable.sum())

    def get_or_compute[ResultT](self, key: Any, compute: Callable[[], ResultT]) -> ResultT:
        """Memoize a result that several criteria use."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]

    def reduce[ResultT](
        self, function: Callable[[Block], ResultT], merge: Callable[[Any, Any], Any]
    ) -> ResultT:
        """Aggregate over all blocks.

        Args:
            function: Computes the result of one block.
            merge: Combines two consecutive results.

        Returns:
            The results, merged in row order.
        """
        apply = functools.partial(_apply_without_groups, function, self.excluded_groups)
        return functools.reduce(merge, (*results for results in self.source.map_blocks(apply)))

    def quantiles(self, levels: Sequence[float]) -> Array:
        """Compute exact, linearly interpolated quantiles.

        Args:
            levels: Probabilities from 0 to 1.

        Returns:
            One row per level and one column per numeric feature.
        """
        return compute_quantiles(self.reduce, self.moments, levels)

    def score(self, function: Callable[[Block], Array], *, searches: bool = False) -> Array:
        """Score the calibration sample: the rows that get leave-one-out values.

        Args:
            function: Computes one value per row of a block.
            searches: Whether the blocks have ``neighbors``, which exclude each row's own group.

        Returns:
            The values, concatenated in row order.
        """
        return self.source.score_sample(function, self.k * searches, self.excludes_duplicates)

    def get_leave_one_out_distances(self) -> Array:
        """Return each sampled row's nearest and mean k-nearest distance, without its group."""
        return self.get_or_compute("distances", lambda: self.score(_get_distances, searches=True))

    def exclude_duplicates(self) -> None:
        """Make all later leave-one-out searches skip the copies of each row."""
        self.excludes_duplicates = True
        self.cache.pop("distances", None)

    def set_leave_one_out_distances(self, distances: Array) -> None:
        self.cache["distances"] = distances

    def assign_folds(self, fold_count: int) -> tuple[Array, Array, Iterator[Reference]]:
        """Return the sampled groups, their folds, and the training rows without each fold."""
        groups = np.unique(self.sample_groups)
        group_folds = np.random.default_rng(0).permutation(len(groups)) % fold_count
        folds = range(min(fold_count, len(groups)))
        return groups, group_folds, (self._exclude_fold(groups[group_folds == f], f) for f in folds)

    def _exclude_fold(self, groups: Array, fold: int) -> Reference:
        training = dataclasses.replace(self, cache={}, excluded_groups=groups, fold=fold)
        # A row that contributes to the scale gets a lower score than a new row does.
        training.centre, training.scale = self.get_or_compute(
            ("scaling", groups.tobytes()),
            lambda: compute_center_and_scale(self.scaling, training.moments, training.quantiles),
        )
        return training

    def cross_fit[ResultT](
        self,
        fit: Callable[[Reference], ResultT],
        values: Callable[[ResultT, Block], Array],
        folds: int = 10,
        *,
        searches: bool = False,
    ) -> Array:
        """Score each fold of the calibration sample with a fit that excludes its groups.

        Args:
            fit: Fits on the rows outside one fold.
            values: Scores a block with the result of `fit`.
            folds: The number of folds.
            searches: As in :meth:`score`.

        Returns:
            One value per row of the calibration sample.

        Raises:
            InputError: If `values` does not return one value per row.
        """
        groups, group_folds, training_sets = self.assign_folds(folds)
        models = [fit(training) for training in training_sets]
        score_folds = functools.partial(_score_folds, values, models, groups, group_folds)
        return self.score(score_folds, searches=searches)


def _compute_moments(block: Block) -> Moments:
    return block.compute_moments()


def stack_nearest_and_mean(neighbors: Neighbors) -> Array:
    return np.column_stack([neighbors.distances[:, 0], neighbors.mean])


def _get_distances(block: Block) -> Array:
    return stack_nearest_and_mean(block.neighbors)


def _exclude_groups(groups: Array | None, block: Block) -> Block:
    return block if groups is None else block[np.flatnonzero(~np.isin(block.groups, groups))]


def _apply_without_groups[ResultT](
    function: Callable[[Block], ResultT], excluded_groups: Array | None, block: Block
) -> list[ResultT]:
    block = _exclude_groups(excluded_groups, block)
    return [function(block)] if len(block) else []


def _score_folds[ResultT](
    compute_values: Callable[[ResultT, Block], Array],
    models: list[ResultT],
    groups: Array,
    group_folds: Array,
    block: Block,
) -> Array:
    row_folds = group_folds[np.searchsorted(groups, block.groups)]
    scores = np.empty(len(block))
    for fold in np.unique(row_folds):
        rows = np.flatnonzero(row_folds == fold)
        if np.shape(values := compute_values(models[fold], block[rows])) != rows.shape:
            raise InputError(
                f"A criterion must return one value for each of {len(rows)} rows, "
                f"got the shape {np.shape(values)}."
            )
        scores[rows] = values
    return scores
