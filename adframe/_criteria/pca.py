"""Hotelling's T² in a principal component model, and its squared residual Q."""

from collections.abc import Sequence

import numpy as np

from adframe._arrays import NamedArrays
from adframe._criteria.base import Criterion
from adframe._criteria.latent import (
    LatentCriterion,
    ResidualCriterion,
    fit_principal_components,
    get_principal_components,
    validate_component_count,
)
from adframe._criteria.reference import Reference
from adframe._validation import validate_range
from adframe.errors import InputError


class PCA(LatentCriterion):
    """Two criteria, ``t2`` and ``q``, that also work with more features than rows.

    Nullable features are excluded. The fitted domain has ``components_`` and
    ``explained_variance_``.

    Args:
        n_components: A count, or the fraction of the variance to explain.
        confidence: The fraction of new rows that each threshold accepts. Q's is cross-validated.

    Raises:
        InputError: If `n_components` or `confidence` is out of range.

    Examples:
        >>> import numpy as np, adframe as adf
        >>> rng = np.random.default_rng(0)
        >>> spectra = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 200))
        >>> spectra += rng.normal(0, 0.01, spectra.shape)
        >>> domain = adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[adf.PCA(3)])
        >>> domain.fit(spectra).annotate(rng.normal(size=(1, 200)))["ad_reason"].item()
        'q'
    """

    def __init__(self, n_components: float = 0.95, confidence: float = 0.95) -> None:
        is_count = isinstance(n_components, int | np.integer) and n_components >= 1
        is_fraction = isinstance(n_components, float | np.floating) and 0 < n_components < 1
        if isinstance(n_components, bool) or not (is_count or is_fraction):
            raise InputError(
                "n_components must be a positive integer, or a fraction of the variance "
                f"between 0 and 1, got {n_components!r}."
            )
        validate_range("confidence", confidence, 0.001, 0.999999)
        self.n_components = int(n_components) if is_count else float(n_components)
        self.confidence = float(confidence)

    def expand(self) -> Sequence[Criterion]:
        return [self, Residual(self.n_components, self.confidence)]

    def fit(self, reference: Reference) -> NamedArrays:
        self._validate_features("PCA", reference)
        model = get_principal_components(reference)
        variances = model["variances"]
        if self.n_components < 1:
            target_variance = self.n_components * model["total"]
            return _truncate_components(
                model, int(np.searchsorted(variances.cumsum(), target_variance)) + 1
            )
        validate_component_count("PCA", int(self.n_components), len(variances))
        return _truncate_components(model, int(self.n_components))

    def _fit_fold(
        self, arrays: NamedArrays, reference: Reference, training: Reference
    ) -> NamedArrays:
        model = fit_principal_components(training, training.scale)
        return _truncate_components(model, len(arrays["axes"]))


class Residual(ResidualCriterion, PCA):
    pass


def _truncate_components(model: NamedArrays, count: int) -> NamedArrays:
    return {**model, "axes": model["axes"][:count].copy(), "variances": model["variances"][:count]}
