"""Predict the training rows, and score them against the domain as if they were new rows."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._features.encoding import encode_valid_rows
from adframe._reliability.domain_columns import build_origins, compute_hat_values, get_distances
from adframe._reliability.ensemble.fast_paths import take_rows
from adframe._reliability.model_state import ReliabilityState, validate_finite_scores
from adframe._reliability.uncertainty.postprocessors import LabeledPredictions
from adframe._scoring.scorer import ExactRows, score_chunk
from adframe._state.domain_state import DomainState, compute_ood_scores

_MAX_SAMPLE_ROWS = 2_000


@dataclass(frozen=True)
class TrainingRowScorer:
    """`features`, `y_true` and `groups` cover the rows of `chunk` at `indices`."""

    state: ReliabilityState
    chunk: Chunk
    indices: Array
    features: Any
    y_true: Array
    groups: Array
    n_jobs: int | None

    @functools.cached_property
    def _is_reference(self) -> bool:
        return is_domain_reference(self.state.domain, self.chunk)

    @functools.cached_property
    def _domain_scores(self) -> Array:
        """The distances and the ``ood_score`` values; NaN for a row that was not sampled."""
        domain, is_regression = self.state.domain, self.state.target.classes is None
        if not self._is_reference:
            return _score_new_rows(domain, self.chunk, self.n_jobs)[:, self.indices]
        scores = np.full((2, len(self.chunk)), np.nan)
        needs_distances = is_regression and domain.requires_neighbors
        scores[0, domain.sample_rows] = _compute_sample_distances(domain) if needs_distances else 0
        ood_scores, _ = compute_ood_scores(domain.fitted_criteria, domain.leave_one_out_values)
        scores[1, domain.sample_rows] = ood_scores
        return scores[:, self.indices]

    def predict_unseen_rows(self, train_indices: list[Array]) -> LabeledPredictions:
        """Predict each row with the members whose `train_indices` lack it."""
        masks = [~np.isin(np.arange(len(self.y_true)), item) for item in train_indices]
        prediction = self.state.ensemble.predict_out_of_bag(self.features, masks)
        block = self.state.domain.schema.encode_chunk(self.chunk)[self.indices]
        hat_values = compute_hat_values(self.state.diagnostics, block)
        origins = build_origins(self.indices, hat_values, is_reference=self._is_reference)
        distances, scores = self._domain_scores
        rows = LabeledPredictions(prediction, self.y_true, self.groups, distances, scores, origins)
        is_scored = np.any(masks, axis=0)
        if self.state.target.classes is None:
            is_scored &= ~np.isnan(rows.distances)
        return validate_finite_scores(rows.take_rows(is_scored))

    def predict_seen_rows(
        self, train_indices: Array | None, rng: np.random.Generator
    ) -> LabeledPredictions:
        """Predict a sample of the rows at `train_indices`, or of all rows, with all members."""
        population = np.arange(len(self.y_true)) if train_indices is None else train_indices
        has_distance = ~np.isnan(self._domain_scores[0, population])
        population = population[has_distance] if has_distance.any() else population
        sample = rng.permutation(population)[:_MAX_SAMPLE_ROWS]
        prediction = self.state.ensemble.predict_rows(take_rows(self.features, sample))
        arrays = self.y_true, self.groups, *np.nan_to_num(self._domain_scores)
        rows = LabeledPredictions(prediction, *(array[sample] for array in arrays))
        return validate_finite_scores(rows)


def is_domain_reference(domain: DomainState, chunk: Chunk) -> bool:
    """Whether `domain` was fitted on the rows of `chunk`."""
    block, valid_indices = encode_valid_rows(domain.schema, chunk)
    indices = np.arange(len(block)) if valid_indices is None else valid_indices
    if len(block) != len(domain.index) or not np.isin(domain.sample_rows, indices).all():
        return False
    sample = block[np.searchsorted(indices, domain.sample_rows)]
    return np.array_equal(
        sample.search_keys, domain.index.take_rows(domain.sample_rows).search_keys
    )


def _compute_sample_distances(domain: DomainState) -> Array:
    """Return each sampled row's mean kNN distance, without its own group.

    The domain's stored values may also exclude a row's duplicates. A new row does match those, so
    intervals that were calibrated on the stored values would be too narrow.
    """
    index, distances = domain.index, []
    for segment, positions in index.iterate_ranges():
        is_sampled = np.isin(index.read_array(segment, "kept", positions), domain.sample_rows)
        block = index.get_block(segment, positions.start + np.flatnonzero(is_sampled))
        distances.append(index.find_neighbors(block, domain.k, excluded_groups=block.groups).mean)
    return np.concatenate(distances)


def _score_new_rows(domain: DomainState, chunk: Chunk, n_jobs: int | None) -> Array:
    def score_slice(rows: Chunk) -> Array:
        scores = score_chunk(domain, rows, ExactRows.ALL)
        columns = get_distances(domain, scores), scores.ood_scores
        return np.stack([scores.expand_to_all_rows(column, np.nan) for column in columns])

    return np.hstack(list(domain.map_slices(score_slice, chunk, n_jobs)))
