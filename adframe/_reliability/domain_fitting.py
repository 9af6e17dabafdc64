"""Construct and fit the domain, and resolve the columns of training and calibration rows."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from adframe._domain import ApplicabilityDomain, get_fitted_state, is_fitted
from adframe._features.schema import FeatureSchema
from adframe._features.selection import resolve_selection
from adframe._fitting.column_roles import ColumnRoles, resolve_column_roles
from adframe._formatting import format_names
from adframe._messages import Message, Parameter
from adframe._reliability.data.dataset import LabeledRows, read_rows, validate_label_column
from adframe._reliability.data.model_features import ModelFeatures, learn_feature_schema
from adframe._reliability.parameters import FitParameters
from adframe._scoring.tasks import resolve_input_columns
from adframe._state.domain_state import DomainState
from adframe._tables import TableAdapter, open_table
from adframe._validation import validate_count, validate_range
from adframe.errors import InputError

_DEFAULTS = {"k": 5, "ad_percentile": 95, "ad_borderline": 0.25}


class RoleArguments(NamedTuple):
    """The arguments of `fit` that assign roles to columns."""

    labels: Any
    features: Any
    exclude: Any
    categorical: Any
    id: Any
    groups: Any


def choose_domain(
    domain: Any, k: int, percentile: float, borderline: float, n_jobs: int | None
) -> ApplicabilityDomain:
    if domain is None:
        validate_count("k", k)
        validate_range("ad_percentile", percentile, 0, 100)
        validate_range("ad_borderline", borderline, 0, 1e308)
        return ApplicabilityDomain(
            None, k, knn_percentile=percentile, borderline=borderline, n_jobs=n_jobs
        )
    if not isinstance(domain, ApplicabilityDomain):
        raise InputError(
            t"{Parameter('domain')} must be an ApplicabilityDomain, got {type(domain).__name__}."
        )
    given = zip(_DEFAULTS.items(), (k, percentile, borderline), strict=True)
    if changed := [name for (name, default), value in given if value != default]:
        raise InputError(
            t"{Parameter('domain')} replaces {format_names(changed)}. Set knn_k, knn_percentile "
            t"and borderline on the domain instead."
        )
    return copy.copy(domain)


def resolve_training_columns(
    table: TableAdapter,
    domain: ApplicabilityDomain,
    estimators: list[Any],
    arguments: RoleArguments,
) -> ColumnRoles:
    labels, features, exclude, categorical, id_column, groups = arguments
    validate_label_column(table, labels)
    # Labels passed as `table["y"]` are still in the table, and must not become a feature.
    label = labels if isinstance(labels, str) else getattr(labels, "name", None)
    label = label if isinstance(label, str) and label in table.column_names else None
    listed = features if isinstance(features, list | tuple) else ()
    if not isinstance(labels, str) and label in [item for item in listed if isinstance(item, str)]:
        label = None  # labels derived from a feature inherit its name
    fitted_names = None if table.is_positional else _get_fitted_feature_names(estimators)
    if is_fitted(domain):
        state = get_fitted_state(domain)
        domain_columns = resolve_input_columns(state, table)
        if label in domain_columns and not table.is_positional:
            raise InputError(
                t"{Parameter('domain')} was fitted on the label column {label!r}, which new rows "
                t"lack. Fit it with {Parameter('exclude', label)}."
            )
        if table.is_positional:
            fitted_names = state.schema.column_names if state.schema.array_width else None
        elif set(fitted_names or ()) <= {*domain_columns, *state.schema.feature_names}:
            fitted_names = domain_columns
        features = fitted_names if features is None else _list_items(features)
        categorical = [*_list_items(categorical), *_select_categories(state, table, features)]
    features = fitted_names if features is None else features
    return resolve_column_roles(table, label, features, exclude, categorical, id_column, groups)


def _list_items(selection: Any) -> list[Any]:
    is_single = isinstance(selection, str | pl.Expr) or not isinstance(selection, Iterable)
    return [selection] * (selection is not None) if is_single else list(selection)


def _select_categories(domain: DomainState, table: TableAdapter, features: Any) -> list[str]:
    """Return the categories of `domain` that are among the model's `features`."""
    names = [column.name for column in domain.schema.categorical_columns]
    if not names or features is None:
        return names
    dtypes = table.get_dtypes(table.column_names, allow_read=True)
    selected = resolve_selection("features", features, dtypes)
    return [name for name in names if name in selected]


def build_model_features(
    domain: DomainState, schema: FeatureSchema, rows: LabeledRows, *, may_differ: bool
) -> ModelFeatures:
    """Share the domain's features, unless `may_differ` and `schema` has other columns."""
    table, domain_schema = rows.table, domain.schema
    if table.is_positional and not domain_schema.array_width:
        return ModelFeatures(domain)
    domain_names = domain_schema.get_required_columns(table.column_names)
    if not may_differ or set(schema.column_names) == set(domain_names):
        return ModelFeatures(domain)
    return ModelFeatures(domain, learn_feature_schema(schema, rows.chunk))


def _get_fitted_feature_names(estimators: list[Any]) -> list[str] | None:
    """Return the union of ``feature_names_in_``, or None unless every estimator has it."""
    name_lists: list[Any] = [getattr(item, "feature_names_in_", None) for item in estimators]
    if not name_lists or any(names is None for names in name_lists):
        return None
    return list(dict.fromkeys(str(name) for names in name_lists for name in names))


def fit_domain(
    domain: ApplicabilityDomain, schema: FeatureSchema, rows: LabeledRows, parameters: FitParameters
) -> DomainState:
    """Return the state of `domain`, after fitting it on `rows` if it is unfitted."""
    if not is_fitted(domain):
        domain.fit(
            rows.chunk,
            rows.labels,
            features=schema.column_names,
            categorical=[column.name for column in schema.categorical_columns],
            id=schema.id_column,
            groups=rows.groups,
            missing=parameters.missing,
            progress=parameters.progress,
        )
    return get_fitted_state(domain)


def fit_default_domain(*arguments: Any) -> DomainState:
    """Call `fit_domain`, and rename ``knn_k`` in its errors to ``k``, which the user passed."""
    try:
        return fit_domain(*arguments)
    except InputError as error:
        parts = list(error.message.parts)
        for index, part in enumerate(parts):
            if isinstance(part, Parameter) and part.name == "knn_k":
                parts[index] = Parameter("k", part.value)
        if tuple(parts) == error.message.parts:
            raise
        raise InputError(Message(*parts)) from None


def read_training(
    table: TableAdapter, roles: ColumnRoles, domain: ApplicabilityDomain, labels: Any, groups: Any
) -> LabeledRows:
    columns, group_array = roles.column_names, None if roles.group_columns else groups
    if is_fitted(domain):
        domain_columns = resolve_input_columns(get_fitted_state(domain), table)
        columns = list(dict.fromkeys(columns + domain_columns))
    # `roles` has rejected nested items other than splits, and has converted those to fold labels.
    has_folds = isinstance(groups, list | tuple) and any(
        isinstance(item, list | tuple) for item in groups[:1]
    )
    group_array = roles.group_array if has_folds else group_array
    rows = read_rows(table, columns, labels, roles.group_columns, group_array)
    return rows._replace(has_folds=has_folds)


def read_calibration(
    calibration: Any, features: ModelFeatures, roles: ColumnRoles
) -> LabeledRows | None:
    if calibration is None:
        return None
    if not isinstance(calibration, tuple | list) or len(calibration) not in (2, 3):
        raise InputError(t"{Parameter('calibration')} must be (X, labels) or (X, labels, groups).")
    data, labels, groups = (*calibration, None)[:3]
    table = open_table(data)
    group_columns = [groups] if isinstance(groups, str) else []
    if group_columns and groups not in table.column_names:
        raise InputError(f"The calibration table has no group column {groups!r}.")
    if groups is None and set(roles.group_columns) <= set(table.column_names):
        group_columns = roles.group_columns
    return read_rows(table, features.resolve_columns(table), labels, group_columns, groups)
