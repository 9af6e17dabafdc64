"""Describe a domain's criteria and features in words."""

from typing import NamedTuple

from adframe._formatting import format_names, format_number, format_printable
from adframe._state.domain_state import DomainState, FittedCriterion
from adframe._state.parameters import DomainParameters

_VALUES = {
    "range": "Largest distance of a descriptor from the middle of its range, in half-ranges",
    "standardization": "Standardization approach of Roy, Kar and Ambure (2015)",
    "mahalanobis": "Mahalanobis distance from the training mean",
    "dissimilarity": "Dissimilarity index of Meyer and Pebesma (2021)",
}


class CriterionDescription(NamedTuple):
    name: str
    value: str
    threshold: float
    rule: str


class FeatureDescription(NamedTuple):
    """`statistics` holds the minimum, maximum, mean and sd, or is empty."""

    name: str
    statistics: tuple[float, ...]
    note: str


def describe_criteria(
    state: DomainState, parameters: DomainParameters
) -> list[CriterionDescription]:
    return [
        CriterionDescription(
            entry.name,
            _describe_value(state, entry, parameters),
            entry.threshold,
            _describe_rule(entry, parameters),
        )
        for entry in state.fitted_criteria
        if entry.has_output_column
    ]


def _describe_value(
    state: DomainState, entry: FittedCriterion, parameters: DomainParameters
) -> str:
    if entry is state.get_latent_criterion(entry.name):
        method = "PLS" if "loadings" in entry.arrays else "PCA"
        statistic = "Hotelling's T²" if entry.name == "t2" else "Squared residual Q"
        return f"{statistic} of a {method} model with {len(entry.arrays['axes'])} components"
    if entry.name == "knn":
        metric = state.index.space.metric.capitalize()
        if state.k == 1:
            return f"{metric} distance to the nearest training row"
        return f"Mean {metric} distance to the {state.k} nearest training rows"
    if entry.name == "leverage":
        return f"Hat value, {'with' if parameters.leverage_intercept else 'without'} an intercept"
    return _VALUES.get(entry.name, f"Custom criterion {type(entry.criterion).__name__}")


def _describe_rule(entry: FittedCriterion, parameters: DomainParameters) -> str:
    if parameters.coverage is not None:
        return f"Leave-one-out rank for a joint coverage of {100 * parameters.coverage:g}%"
    criterion = entry.criterion
    match entry.name, getattr(parameters, f"{entry.name}_threshold", None):
        case "leverage", "auto":
            return "3(p + 1)/n"
        case "leverage", "adaptive":
            return "3(p + 1)/n, or a higher leave-one-out rank"
        case "knn", "auto" | "percentile":
            return f"Percentile {parameters.knn_percentile:g} of the leave-one-out values"
        case "knn", "mean_std":
            return f"Mean + {parameters.knn_z:g} sd of the leave-one-out values"
        case ("knn", "tukey") | ("dissimilarity", _):
            return "Tukey's fence of the leave-one-out values"
        case "knn" | "leverage" | "range" | "standardization", _:
            return "Fixed"
        case "mahalanobis", _ if (percentile := getattr(criterion, "percentile", None)) is not None:
            return f"Percentile {percentile:g} of the leave-one-out values"
        case "mahalanobis" | "t2" | "q", _ if hasattr(criterion, "confidence"):
            return f"{100 * criterion.confidence:g}% confidence"
    return "Set by the criterion"


def describe_features(
    state: DomainState, parameters: DomainParameters, max_count: int
) -> list[FeatureDescription]:
    """Describe up to `max_count` features. The bits of a fingerprint share one entry."""
    schema, moments, weights = state.schema, state.moments, parameters.weights or {}
    if schema.is_fingerprint:
        note = (
            f"Fingerprint of {schema.numeric_count:,} bits: {format_number(moments.mean.sum())} "
            f"are set on average, and {int((moments.high == 0).sum()):,} in no training row"
        )
        return [FeatureDescription(format_names(schema.column_names, 1, str), (), note)]
    descriptions: list[FeatureDescription] = []
    for column in schema.columns:
        notes = [f"weight {weights[column.name]:.3g}"] if column.name in weights else []
        if column.kind == "category":
            levels = format_names(column.levels, 12, lambda level: format_printable(level, 40))
            note = "; ".join([f"levels: {levels}", *notes])
            descriptions.append(FeatureDescription(column.name, (), note))
            continue
        for index, name in enumerate(
            column.feature_names, schema.feature_slices[column.name].start
        ):
            statistics = tuple(float(values[index]) for values in moments[1:5])
            null_count = moments.n_rows - moments.present_counts[index]
            remarks = ["constant"] * (statistics[0] == statistics[1])
            remarks += [f"{null_count:,} missing"] * bool(null_count)
            descriptions.append(FeatureDescription(name, statistics, "; ".join(remarks + notes)))
    return descriptions[:max_count]
