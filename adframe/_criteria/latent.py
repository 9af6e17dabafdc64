"""Hotelling's T² and the squared residual Q of a linear latent model, for PCA and PLS.

The scores of a row are ``axes @ z``, where z is the row after ``scaling``. PCA reconstructs z with
the same axes. PLS reconstructs it with ``loadings``, and multiplies the residual by ``units``.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array, NamedArrays, divide_magnitudes
from adframe._criteria.base import Criterion, validate_required_features
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.conformal_rank import compute_rank_threshold
from adframe._criteria.statistics.hotelling import HotellingDistribution
from adframe._criteria.statistics.scatter_matrix import (
    NULL_VARIANCE,
    clip_overflow,
    compute_principal_axes,
    standardize_and_clip,
    standardize_rows,
)
from adframe._messages import Parameter
from adframe.errors import InputError

_REFIT_BUDGET = 2e9  # multiply-adds: permits leave-one-out refits of a small reference


class Components(NamedTuple):
    """A row of loadings, and the explained variance (ddof 1) and its fraction, per component."""

    loadings: Array | None = None
    explained_variance: Array | None = None
    explained_variance_ratio: Array | None = None


class LatentCriterion(Criterion):
    """T². A subclass fits the model."""

    name = "t2"
    confidence: float
    score_ddof = 1  # of the ``variances`` of the scores

    @abstractmethod
    def _fit_fold(
        self, arrays: NamedArrays, reference: Reference, training: Reference
    ) -> NamedArrays:
        """Refit the model of `arrays` on `training`: the rows of `reference` outside one fold."""

    @staticmethod
    def _validate_features(method: str, reference: Reference) -> None:
        validate_required_features(method, reference)
        if (reference.moments.is_constant | reference.is_nullable).all():
            raise InputError(
                f"{method} requires a non-constant feature, and all features are constant."
            )

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        whitened = arrays["axes"] / np.sqrt(arrays["variances"])[:, None]
        return clip_overflow(block.compute_squared_norms(arrays["scaling"], whitened))

    def left_out(self, arrays: NamedArrays, reference: Reference) -> Array:
        row_count, width = len(reference), reference.width
        fold_count = int(
            np.clip(_REFIT_BUDGET / (row_count * width * min(row_count, width)), 10, 100)
        )

        def fit_fold(training: Reference) -> NamedArrays:
            key = "components", training.fold  # T² and Q share each refit
            return reference.get_or_compute(
                key, lambda: self._fit_fold(arrays, reference, training)
            )

        return reference.cross_fit(fit_fold, self.values, fold_count if row_count < 1000 else 10)

    def _get_variance_correction(self, arrays: NamedArrays) -> float:
        """Return the factor from the ``variances`` to those with ddof 1."""
        return float((arrays["n_rows"] - self.score_ddof) / (arrays["n_rows"] - 1))

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        distribution = HotellingDistribution(int(arrays["n_rows"]), len(arrays["axes"]))
        factor = self._get_variance_correction(arrays)
        return factor * distribution.compute_threshold(left_out / factor, self.confidence)

    def contributions(self, arrays: NamedArrays, block: Block) -> Array:
        rows = standardize_and_clip(arrays["scaling"], block)
        gradients = (rows @ arrays["axes"].T / arrays["variances"]) @ arrays["axes"]
        return np.asarray(np.maximum(rows * gradients, 0))  # unclipped, they sum to T²

    def get_components(self, arrays: NamedArrays) -> Components:
        axes = arrays["axes"]
        loadings = arrays.get("loadings", axes * get_signs(axes)[:, None]).copy()
        variances = arrays["variances"] * np.square(loadings).sum(axis=1)
        variances *= self._get_variance_correction(arrays)
        return Components(loadings, variances, variances / arrays["total"])


class ResidualCriterion(LatentCriterion):
    """Q. It precedes the class that fits the model among the bases of a subclass."""

    name = "q"

    def expand(self) -> Sequence[Criterion]:
        return [self]

    def fit(self, reference: Reference) -> NamedArrays:
        arrays = super().fit(reference)  # type: ignore[safe-super]
        # These rows have the covariance of the training rows as their sum of squares.
        principal = get_principal_components(reference)
        rows = np.sqrt(principal["variances"])[:, None] * principal["axes"] * reference.scale
        rows *= _get_residual_scaling(arrays)[1]
        means = _compute_decreases(arrays, _subtract_reconstruction(arrays, rows)).sum(axis=0)
        floor = max(0.01 * means.mean(), _get_residual_floor(arrays))
        return {**arrays, "contribution_scales": np.sqrt(1 + means / floor)}

    def values(self, arrays: NamedArrays, block: Block) -> Array:
        scaling = _get_residual_scaling(arrays)
        explained = block.compute_squared_norms(scaling, arrays.get("basis", arrays["axes"]))
        with np.errstate(over="ignore", invalid="ignore"):
            total = np.square(standardize_rows(scaling, block)).sum(axis=1)
            residuals = total - explained
            if "in_plane_residual" in arrays:
                residuals += block.compute_squared_norms(scaling, arrays["in_plane_residual"])
            # A difference below 1e-13 of the total is rounding error.
            return clip_overflow(np.where(residuals < 1e-13 * total, 0, residuals))

    def threshold(self, arrays: NamedArrays, left_out: Array) -> float:
        return max(compute_rank_threshold(left_out, self.confidence), _get_residual_floor(arrays))

    def contributions(self, arrays: NamedArrays, block: Block) -> Array:
        """Return each reconstruction-based contribution over the root of its training mean.

        Without that divisor the noisiest features precede a weak fault, and with its square the
        quietest features precede a strong one.
        """
        contributions = _compute_decreases(arrays, compute_residuals(arrays, block))
        return np.asarray(contributions / arrays.get("contribution_scales", 1))  # not in version 1


def _compute_decreases(arrays: NamedArrays, residuals: Array) -> Array:
    """Return the decrease in Q if one feature were replaced by its reconstruction."""
    axes, loadings = get_projection(arrays)
    gradients = residuals - residuals @ loadings.T @ axes
    curvatures = 1 + (axes * (loadings @ loadings.T @ axes - 2 * loadings)).sum(axis=0)
    return np.asarray(np.square(gradients) / np.maximum(curvatures, NULL_VARIANCE))


def get_signs(vectors: Array) -> Array:
    """Return the sign of each row's largest element, by which scikit-learn orients components."""
    return np.asarray(np.sign(vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)]))


def _get_residual_floor(arrays: NamedArrays) -> float:
    # The smallest unit, so that the floor is negligible for every feature.
    return NULL_VARIANCE * float(arrays["total"] * np.min(arrays.get("units", 1)) ** 2)


def _get_residual_scaling(arrays: NamedArrays) -> Array:
    scaling = arrays["scaling"]
    return np.stack([scaling[0], scaling[1] * arrays["units"]]) if "units" in arrays else scaling


def get_projection(arrays: NamedArrays) -> tuple[Array, Array]:
    """Return the axes and the loadings for rows in the units of Q."""
    units = arrays.get("units", 1)
    return arrays["axes"] / units, arrays.get("loadings", arrays["axes"]) * units


def compute_residuals(arrays: NamedArrays, block: Block) -> Array:
    """Return each row minus its reconstruction. The squares of a row sum to its Q."""
    rows = standardize_and_clip(_get_residual_scaling(arrays), block)
    return _subtract_reconstruction(arrays, rows)


def _subtract_reconstruction(arrays: NamedArrays, rows: Array) -> Array:
    axes, loadings = get_projection(arrays)
    return np.asarray(rows - rows @ axes.T @ loadings)


def validate_component_count(method: str, requested_count: int, available_count: int) -> None:
    if requested_count > available_count:
        raise InputError(
            f"{method}(n_components={requested_count}) exceeds the {available_count} "
            "components of the training data. Lower n_components."
        )


def get_principal_components(reference: Reference) -> NamedArrays:
    return reference.get_or_compute(
        "components", lambda: fit_principal_components(reference, reference.scale)
    )


def fit_principal_components(reference: Reference, scale: Array) -> NamedArrays:
    """Return all components with a nonzero variance, of the centered rows divided by `scale`."""
    max_scaled_sd = divide_magnitudes(reference.moments.sd, scale).max()
    if max_scaled_sd and not 1e-100 < max_scaled_sd < 1e100:
        raise InputError(
            t"PCA or PLS overflows on features whose scaled deviation is {max_scaled_sd:.1e}. "
            t"Use {Parameter('scale', 'standard')}, or take logarithms."
        )
    scaling = np.stack([reference.moments.mean, ~reference.is_nullable / scale])
    singular_values, axes = compute_principal_axes(reference, scaling)
    variances = singular_values**2 / max(len(reference) - 1, 1)
    is_nonzero = variances > 1e-20 * variances.sum()
    return {
        "scaling": scaling,
        "axes": axes[is_nonzero],
        "variances": variances[is_nonzero],
        "total": np.array(variances.sum()),
        "n_rows": np.array(len(reference)),
    }
