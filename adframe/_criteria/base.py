"""The base class of all criteria."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from adframe._arrays import Array, NamedArrays
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.quantiles import compute_percentile
from adframe._messages import Parameter
from adframe.errors import InputError


class Criterion(ABC):
    """A rule that assigns each row a non-negative value, and accepts it up to a threshold.

    A subclass defines ``name``, :meth:`fit` and :meth:`values`. Store options on the instance and
    fitted values in the arrays, which are saved and sent to workers. Do not modify the instance:
    :meth:`fit` runs once for each fold, and :meth:`values` on several threads.

    Attributes:
        name: The identifier in ``ad_reason``, ``thresholds_`` and the column ``ad_<name>``.
        searches: Whether the criterion requires ``block.neighbors``.

    Examples:
        >>> import numpy as np, adframe as adf
        >>> class Total(adf.Criterion):
        ...     "The deviation of a row's sum from the training mean."
        ...     name = "total"
        ...     def fit(self, reference):
        ...         return {"mean": reference.moments.mean.sum()}
        ...     def values(self, arrays, block):
        ...         return abs(block.numbers.sum(axis=1) - arrays["mean"])
        >>> train = np.random.default_rng(0).normal(25, 1, size=(200, 4))
        >>> domain = adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[Total()])
        >>> domain.fit(train).annotate([[10, 20, 30, 40], [30, 30, 30, 30]])["ad_reason"].to_list()
        [None, 'total']
    """

    name: str
    searches = False

    # Traits that only built-in criteria override.
    has_output_column = True
    detects_invalid_rows = False  # its value is MAX_SCORE for a row with a non-finite number
    averages_neighbors = False  # its value is the mean distance to `knn_k` neighbors
    requires_targets = False  # its fit reads `block.targets`

    @abstractmethod
    def fit(self, reference: Reference) -> NamedArrays:
        """Fit the criterion.

        Args:
            reference: The training rows.

        Returns:
            Numeric arrays by name, which the other methods receive as `arrays`.
        """

    @abstractmethod
    def values(self, arrays: NamedArrays, block: Block) -> Array:
        """Score the rows of `block`.

        Args:
            arrays: The result of :meth:`fit`.
            block: The rows to score.

        Returns:
            One value per row, which must depend on that row alone; the last bits of a matrix
            product do not. NaN fails the criterion.
        """

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        """Score training rows out of sample. The default is 10-fold cross-fitting by group.

        Args:
            arrays: The result of :meth:`fit` on all rows.
            reference: The training rows.

        Returns:
            One value per row of ``reference.score``.
        """
        return reference.cross_fit(self.fit, self.values, searches=self.searches)

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        """Compute the threshold. The default is the 95th percentile of `left_out`.

        Args:
            arrays: The result of :meth:`fit`.
            left_out: The result of :meth:`left_out`.

        Returns:
            The largest accepted value.
        """
        return compute_percentile(left_out, 95)

    def contributions(self, arrays: NamedArrays, block: Block) -> Array | None:
        """Attribute each row's value to the numeric features.

        Args:
            arrays: The result of :meth:`fit`.
            block: The rows to explain.

        Returns:
            A non-negative array with the shape of ``block.numbers``, or None to use absolute
            standard scores or, with ``searches``, the terms of the distance.
        """
        return None

    def enough(self, arrays: NamedArrays, threshold: float) -> float:
        """Compute the distance at which a neighbor search may terminate early.

        Args:
            arrays: The result of :meth:`fit`.
            threshold: The fitted threshold.

        Returns:
            A mean neighbor distance that guarantees acceptance, or a negative number for none.
        """
        return -1.0

    def expand(self) -> Sequence[Criterion]:
        """List the criteria that this entry of ``extra_criteria`` adds.

        Returns:
            By default, this criterion alone.
        """
        return [self]

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"


def validate_required_features(name: str, reference: Reference) -> None:
    """Raise InputError unless a criterion that excludes nullable features has one left."""
    validate_numeric_features(name, reference)
    if not reference.required_count:
        raise InputError(
            t"The {name} criterion excludes nullable features, and all numeric features are "
            t"nullable. Disable it, or pass {Parameter('missing', 'drop')}."
        )


def validate_numeric_features(name: str, reference: Reference) -> None:
    if not reference.width:
        raise InputError(
            f"The {name} criterion requires a numeric feature, and all features are categorical. "
            "Disable it, or add a numeric feature."
        )
