"""Aggregate the predictions of the ensemble members."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config

from adframe._arrays import Array
from adframe._reliability.data.target import Target
from adframe._reliability.ensemble.fast_paths import call_estimator, take_rows
from adframe._reliability.ensemble.tree_spread import is_tree_average, iterate_tree_predictions
from adframe.errors import InputError


class EnsemblePrediction(NamedTuple):
    """Mean and ddof-0 deviation over members: a column per class, or one for regression."""

    mean: Array
    std: Array


@dataclass(frozen=True)
class Ensemble:
    """Fitted estimators, each with the class indices of its probability columns."""

    estimators: tuple[Any, ...]
    class_indices: tuple[Array, ...]
    output_count: int
    # scikit-learn keeps this setting per thread, and a Pipeline may depend on it.
    transform_output: str
    uses_tree_spread: bool = False

    @classmethod
    def from_members(cls, members: list[Any], target: Target, trained: list[bool]) -> Ensemble:
        """`trained` is False for each member that the user fitted."""
        indices = [_get_class_indices(target, *pair) for pair in zip(members, trained, strict=True)]
        output_count = 1 if target.classes is None else len(target.classes)
        return cls(tuple(members), tuple(indices), output_count, get_config()["transform_output"])

    def enable_tree_spread(self, sample: Any) -> Ensemble:
        """Take the spread from the trees, if the only member is a regression forest."""
        if len(self.estimators) > 1 or self.output_count > 1:
            return self
        with self._guard_member(0) as member:
            return replace(self, uses_tree_spread=is_tree_average(member, sample))

    def predict_rows(self, features: Any) -> EnsemblePrediction:
        if not len(features):
            return EnsemblePrediction(*np.empty((2, 0, self.output_count)))
        with np.errstate(over="ignore", invalid="ignore"):
            if self.uses_tree_spread:
                with self._guard_member(0) as member:
                    return _aggregate_results(iterate_tree_predictions(member, features))
            indices = range(len(self.estimators))
            return _aggregate_results(self.predict_member(index, features) for index in indices)

    def predict_out_of_bag(self, features: Any, masks: list[Array]) -> EnsemblePrediction:
        """Predict each row with the members whose entry in `masks` selects it; NaN if none does."""
        if self.uses_tree_spread:
            mean, std = np.full((2, len(features), 1), np.nan)
            rows = np.flatnonzero(masks[0])
            mean[rows], std[rows] = self.predict_rows(take_rows(features, rows))
            return EnsemblePrediction(mean, std)
        total, squared_deviations, shift = np.zeros((3, len(features), self.output_count))
        counts = np.zeros(len(features))
        for index, mask in enumerate(masks):
            if len(rows := np.flatnonzero(mask)):
                result = self.predict_member(index, take_rows(features, rows))
                is_first = counts[rows] == 0
                shift[rows[is_first]] = result[is_first]
                total[rows] += result
                squared_deviations[rows] += (result - shift[rows]) ** 2
                counts[rows] += 1
        return _build_prediction(
            total, squared_deviations, shift, np.where(counts, counts, np.nan)[:, None]
        )

    @contextlib.contextmanager
    def _guard_member(self, index: int) -> Iterator[Any]:
        """Apply the fit's scikit-learn settings, and name the member in its errors."""
        member = self.estimators[index]
        try:
            with config_context(transform_output=self.transform_output):
                yield member
        except ValueError as error:
            raise InputError(f"{type(member).__name__} cannot score these rows: {error}") from error

    def predict_member(self, index: int, features: Any) -> Array:
        class_indices = self.class_indices[index]
        method = "predict" if self.output_count == 1 else "predict_proba"
        with self._guard_member(index) as member:
            result = call_estimator(member, method, features)
            if result.size != len(features) * len(class_indices):
                raise ValueError(
                    f"its {method} returns the shape {result.shape}, not "
                    f"{(len(features), len(class_indices))}. Use an estimator with a single target."
                )
        result = result.reshape(len(features), len(class_indices))
        if np.array_equal(class_indices, np.arange(self.output_count)):
            return result
        ordered = np.zeros((len(result), self.output_count))
        ordered[:, class_indices] = result
        return ordered


def _aggregate_results(results: Iterator[Array]) -> EnsemblePrediction:
    """Accumulate one result at a time, so that memory is independent of their count."""
    shift = next(results)
    total, squared_deviations, count = shift.copy(), np.zeros_like(shift), 1
    for result in results:
        total += result
        squared_deviations += (result - shift) ** 2
        count += 1
    return _build_prediction(total, squared_deviations, shift, count)


def _build_prediction(
    total: Array, squared_deviations: Array, shift: Array, count: Any
) -> EnsemblePrediction:
    # `shift` is one member's prediction, which is near the mean and so limits cancellation.
    mean = total / count
    return EnsemblePrediction(
        mean, np.sqrt(np.maximum(squared_deviations / count - (mean - shift) ** 2, 0))
    )


def _get_class_indices(target: Target, member: Any, is_trained: bool) -> Array:
    if getattr(member, "n_outputs_", 1) > 1 and hasattr(member, "estimators_"):
        raise InputError(
            f"{type(member).__name__} predicts {member.n_outputs_} targets. "
            "Use an estimator with a single target."
        )
    if target.classes is None:
        return np.zeros(1, dtype=np.intp)
    labels = target.get_training_classes().tolist() if is_trained else target.classes.to_list()
    # scikit-learn's convention, for a model that does not state its order.
    classes = np.asarray(getattr(member, "classes_", sorted(labels))).tolist()
    if is_trained:
        return np.array([labels.index(label) for label in classes], dtype=np.intp)
    return target.get_class_indices(classes, t"The classes of the fitted {type(member).__name__}")
