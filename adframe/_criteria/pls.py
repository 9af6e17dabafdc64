"""Hotelling's T² and the squared residual Q in the latent space of a PLS regression."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from adframe._arrays import Array, NamedArrays
from adframe._criteria.base import Criterion
from adframe._criteria.block import Block
from adframe._criteria.latent import (
    LatentCriterion,
    ResidualCriterion,
    fit_principal_components,
    validate_component_count,
)
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.partial_least_squares import add_residual_arrays, fit_pls
from adframe._criteria.statistics.scatter_matrix import standardize_rows
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._validation import validate_range
from adframe.errors import InputError

type ModelRecord = dict[str, Any]  # the parameters of a PLSRegression, as JSON values

_LARGE_SCORE = 2.0**100  # the mean is below the rounding error of its reconstruction


class PLS(LatentCriterion):
    """Two criteria, ``t2`` and ``q``, in the latent space of a partial least squares regression.

    Nullable features are excluded. The fitted domain has ``components_`` and
    ``explained_variance_``.

    Args:
        n_components: A count, for a model of the ``y`` of ``fit``. Or a fitted scikit-learn
            ``PLSRegression``, which needs no ``y``, keeps its own scaling, and gives Q in the
            units of the features.
        confidence: The fraction of new rows that each threshold accepts. Q's is cross-validated.

    Raises:
        InputError: If `n_components` or `confidence` is invalid.

    Examples:
        >>> import numpy as np, adframe as adf
        >>> rng = np.random.default_rng(0)
        >>> amounts = rng.normal(size=(40, 3))
        >>> spectra = amounts @ rng.normal(size=(3, 200)) + rng.normal(0, 0.01, (40, 200))
        >>> domain = adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[adf.PLS(3)])
        >>> domain.fit(spectra, amounts[:, 0]).annotate(rng.normal(size=(1, 200)))["ad_reason"][0]
        'q'
    """

    score_ddof = 0  # as in chemotools

    def __init__(self, n_components: Any = 2, confidence: float = 0.95) -> None:
        self.model: ModelRecord | None = None
        if hasattr(n_components, "x_rotations_"):
            self.model = _describe_model(n_components)
            n_components = len(self.model["variances"])
        is_count = isinstance(n_components, int | np.integer) and n_components >= 1
        if isinstance(n_components, bool) or not is_count:
            raise InputError(
                "n_components must be a positive integer or a fitted PLSRegression, "
                f"got {n_components!r}."
            )
        validate_range("confidence", confidence, 0.001, 0.999999)
        self.n_components, self.confidence = int(n_components), float(confidence)

    @classmethod
    def from_settings(cls, n_components: int, confidence: float, model: ModelRecord | None) -> Self:
        criterion = cls(n_components, confidence)
        criterion.model = model
        return criterion

    @property
    def requires_targets(self) -> bool:  # type: ignore[override]
        return self.model is None

    def expand(self) -> Sequence[Criterion]:
        return [self, PLSResidual.from_settings(self.n_components, self.confidence, self.model)]

    def fit(self, reference: Reference) -> NamedArrays:
        self._validate_features("PLS", reference)
        if self.model is not None:
            return _convert_model(self.model, reference)
        arrays = reference.get_or_compute("pls", lambda: self._fit_targets(reference))
        if not len(arrays["axes"]):
            raise InputError(
                t"PLS has no component, because {Parameter('y')} is constant or uncorrelated with "
                t"all features. Use PCA instead."
            )
        validate_component_count("PLS", self.n_components, len(arrays["axes"]))
        return arrays

    def _fit_targets(self, reference: Reference) -> NamedArrays:
        model = fit_pls(
            reference,
            reference.scale,
            self.n_components,
            operator.attrgetter("targets"),
            scales_targets=reference.scaling is not None,
        )
        return add_residual_arrays(model, np.ones(reference.width))

    def _fit_fold(
        self, arrays: NamedArrays, reference: Reference, training: Reference
    ) -> NamedArrays:
        if self.model is None:
            return self._fit_targets(training)
        coefficients = reference.get_or_compute(
            "pls_targets", functools.partial(_recover_targets, self.model, arrays, reference)
        )
        predict = functools.partial(_predict_targets, arrays["scaling"], coefficients)
        moments = training.moments
        scale = np.where(moments.is_constant | (not self.model["is_scaled"]), 1, moments.sd)
        model = fit_pls(training, scale, self.n_components, predict, scales_targets=False)
        return add_residual_arrays(model, scale)

    def __repr__(self) -> str:
        count = self.n_components
        components = count if self.model is None else f"PLSRegression(n_components={count})"
        return f"{type(self).__name__}(n_components={components}, confidence={self.confidence!r})"


class PLSResidual(ResidualCriterion, PLS):
    pass


def _recover_targets(model: ModelRecord, arrays: NamedArrays, reference: Reference) -> Array:
    """Return the least squares coefficients of the targets, which a PLSRegression does not retain.

    For one target they are exact, and with more features than rows they reproduce its values.
    """
    order = _match_features(model, reference.feature_names)
    principal = fit_principal_components(reference, 1 / arrays["scaling"][1])
    covariances = principal["axes"] @ np.take(model["covariances"], order, axis=1).T
    return np.asarray(principal["axes"].T @ (covariances / principal["variances"][:, None]))


def _predict_targets(scaling: Array, coefficients: Array, block: Block) -> Array:
    return np.asarray(standardize_rows(scaling, block) @ coefficients)


def _describe_model(estimator: Any) -> ModelRecord:
    """Copy the parameters of a fitted PLSRegression, through its public attributes."""
    if not hasattr(estimator, "x_scores_"):
        raise InputError(f"PLS takes a fitted PLSRegression, got {type(estimator).__name__}.")
    loadings, variances = estimator.x_loadings_.T, estimator.x_scores_.var(axis=0)
    validate_component_count("PLSRegression", len(variances), int((variances > 0).sum()))
    scores = np.vstack([np.zeros(len(loadings)), _LARGE_SCORE * np.eye(len(loadings))])
    mean, *reconstructions = estimator.inverse_transform(scores)
    scaled_norms = np.abs(loadings).sum(axis=0) * _LARGE_SCORE
    norms = np.abs(reconstructions - mean).sum(axis=0)
    scale = np.divide(norms, scaled_norms, out=np.ones(len(mean)), where=norms > 0)
    # The first weights are the directions of the covariances of the features with the targets.
    magnitudes = variances * np.linalg.norm(estimator.y_loadings_, axis=0)
    covariances = (estimator.x_weights_ * magnitudes).T
    return {
        "feature_names": list(map(str, getattr(estimator, "feature_names_in_", ()))),
        "is_scaled": bool(estimator.scale),
        "row_count": len(estimator.x_scores_),
        "mean": mean.tolist(),
        "scale": scale.tolist(),
        "axes": estimator.x_rotations_.T.tolist(),
        "loadings": loadings.tolist(),
        "covariances": covariances[: len(estimator.y_loadings_)].tolist(),
        "variances": variances.tolist(),
    }


def _match_features(model: ModelRecord, names: Sequence[str]) -> list[int]:
    """Return the index in `model` of each feature: by name, or by position if no name is shared."""
    indices = {name: index for index, name in enumerate(model["feature_names"])}
    if indices.keys() == set(names):
        return [indices[name] for name in names]
    if len(names) == len(model["mean"]) and indices.keys().isdisjoint(names):
        return list(range(len(names)))
    differences = sorted(indices.keys() ^ set(names)) if indices else []
    raise InputError(
        t"The PLSRegression has {len(model['mean']):,} features, and the domain has "
        t"{len(names):,} numeric features"
        t"{f'; only one has {format_names(differences)}' if differences else ''}. "
        t"Pass the model's features as {Parameter('features', ...)}."
    )


def _convert_model(model: ModelRecord, reference: Reference) -> NamedArrays:
    order = _match_features(model, reference.feature_names)
    if reference.is_nullable.any():
        raise InputError(
            t"A PLSRegression requires all of its features, and some are nullable. "
            t"Pass {Parameter('missing', 'drop')}."
        )
    mean, scale, axes, loadings = (
        np.take(model[key], order, axis=-1) for key in ("mean", "scale", "axes", "loadings")
    )
    total = np.square(reference.moments.sd / scale).sum() * len(reference) / (len(reference) - 1)
    arrays = {
        "scaling": np.stack([mean, 1 / scale]),
        "axes": axes,
        "loadings": loadings,
        "variances": np.array(model["variances"]),
        "total": np.array(total),
        "n_rows": np.array(model["row_count"]),
    }
    return add_residual_arrays(arrays, scale)
