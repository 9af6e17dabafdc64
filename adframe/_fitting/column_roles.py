"""Resolve the arguments of `fit` to feature, id and group columns."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.base import Criterion
from adframe._features.column import Column, format_levels
from adframe._features.schema import FeatureSchema, convert_array_to_frame
from adframe._features.selection import build_feature_columns, resolve_selection
from adframe._fitting.targets import Targets, resolve_targets
from adframe._formatting import format_names
from adframe._gate.batch_keys import BatchKey
from adframe._messages import Parameter
from adframe._tables import TableAdapter
from adframe._tables.base import LocalTableAdapter
from adframe._tables.numpy import fill_masked
from adframe._tables.saved_index import find_index_columns
from adframe.errors import InputError

_ERROR_SAMPLE_ROWS = 10_000


@dataclasses.dataclass(frozen=True)
class ColumnRoles:
    schema: FeatureSchema  # levels and List widths are not yet set
    group_columns: list[str]
    group_array: Array | None
    id_candidates: list[str]  # integer columns that are features by default
    empty_text_columns: list[str]  # undeclared categories that have no value in the first rows
    batch_key: BatchKey | None = None
    targets: Targets = None

    @property
    def has_groups(self) -> bool:
        return bool(self.group_columns) or self.group_array is not None

    @property
    def column_names(self) -> list[str]:
        id_columns = [] if self.schema.id_column is None else [self.schema.id_column]
        batch_columns = [] if self.batch_key is None else self.batch_key.columns
        names = self.schema.column_names + id_columns + self.group_columns + batch_columns
        target_columns = [self.targets] if isinstance(self.targets, str) else []
        return list(dict.fromkeys(names + target_columns))


def _is_column_list(value: Any, names: Sequence[str]) -> bool:
    if not isinstance(value, list | tuple) or not 0 < len(value) <= len(names):
        return False
    return all(isinstance(item, str) and item in names for item in value)


def hash_groups(labels: pl.DataFrame) -> Array:
    """Hash labels to non-negative integers, which needs no pass over the whole reference."""
    try:
        text = pl.DataFrame(
            {str(index): format_levels(column) for index, column in enumerate(labels)}
        )
    except pl.exceptions.PolarsError:
        raise InputError(
            t"{Parameter('groups')} must be numbers, text or dates, not {labels.dtypes}."
        ) from None
    if any(column.has_nulls() for column in text.get_columns()):
        raise InputError(t"{Parameter('groups')} has nulls. Assign a group to every row.")
    return np.asarray(text.hash_rows().to_numpy() >> np.uint64(2)).astype(np.int64)


def resolve_column_roles(
    table: TableAdapter,
    y: Any,
    features: Any,
    exclude: Any,
    categorical: Any,
    id: Any,
    groups: Any,
    allow_unseen: Any = (),
    batch_key: BatchKey | None = None,
    criteria: Sequence[Criterion] = (),
) -> ColumnRoles:
    # An iterator would be exhausted by the first of several passes.
    features = list(features) if isinstance(features, Iterator) else features
    categorical = list(categorical) if isinstance(categorical, Iterator) else categorical
    if _is_column_list(y, table.column_names) or isinstance(y, pl.Expr):
        raise InputError(
            t"The second argument of fit is the target y, which is one column. "
            t"To choose columns, pass them as {Parameter('features', ...)}."
        )
    groups = list(groups) if isinstance(groups, Iterator) else groups
    allow_unseen = list(allow_unseen) if isinstance(allow_unseen, Iterator) else allow_unseen
    has_selector = any(
        map(_has_selector, (features, exclude, categorical, id, groups, allow_unseen))
    )
    dtypes = dict(table.get_dtypes(table.column_names, allow_read=True) if has_selector else {})
    dtypes = dtypes or dict.fromkeys(table.column_names, pl.Null())

    def resolve_names(parameter_name: str, selection: Any) -> list[str]:
        return [] if selection is None else resolve_selection(parameter_name, selection, dtypes)

    has_group_columns = isinstance(groups, str | int | pl.Expr | None) or _is_column_list(
        groups, table.column_names
    )
    group_columns, id_columns = (
        resolve_names("groups", groups if has_group_columns else None),
        resolve_names("id", id),
    )
    if len(id_columns) > 1:
        raise InputError(t"{Parameter('id')} takes one column. Join several into one beforehand.")
    if id_columns and table.get_dtypes(id_columns)[id_columns[0]] in (
        pl.Int128,
        pl.UInt128,
    ):  # Arrow has no such type
        raise InputError(
            f"An id cannot be a 128-bit integer. Cast {id_columns[0]!r} to text or Int64."
        )
    excluded = {
        *resolve_names("exclude", exclude),
        *resolve_names("y", y if isinstance(y, str) else None),
    }
    targets = resolve_targets(table, y, criteria)
    if targets is not None and features is None and hasattr(y, "name"):
        excluded.add(y.name)  # `table["y"]` is still in the table
    # An id, group or batch column remains a feature if `features` names it explicitly.
    if features is None or _has_selector(features):
        excluded |= {*id_columns, *group_columns, *(batch_key.columns if batch_key else ())}
    feature_names = table.column_names if features is None else resolve_names("features", features)
    categories = resolve_names("categorical", categorical)
    implicit_index_columns = {
        name
        for name in find_index_columns(table)
        if not any(_is_requested(name, argument, dtypes) for argument in (features, categorical))
    }
    excluded |= implicit_index_columns
    feature_names = [name for name in feature_names if name not in excluded]
    # A selector such as `cs.string()` also matches the id, group and batch columns.
    categories = [
        name
        for name in categories
        if name not in excluded
        or (name not in implicit_index_columns and _is_requested(name, categorical, dtypes))
    ]
    if features is not None:
        feature_names += [
            name for name in categories if name not in feature_names and name not in excluded
        ]
    feature_dtypes = table.get_dtypes(feature_names, allow_read=True)
    read_sample = functools.partial(_read_sample_rows, table)
    # CSV readers give an empty column the String type.
    text_columns = [
        n for n in feature_names if feature_dtypes[n] == pl.String and n not in categories
    ]
    sample = read_sample(text_columns) if text_columns else pl.DataFrame()
    empty_columns = [column.name for column in sample if 0 < len(column) == column.null_count()]
    columns = build_feature_columns(feature_dtypes, categories + empty_columns, sample)
    schema = FeatureSchema(
        _mark_allowed_unseen(columns, resolve_names("allow_unseen", allow_unseen)),
        id_columns[0] if id_columns else None,
        len(table.column_names) * table.is_positional,
    )
    id_candidates = [
        column.name
        for column in (columns if features is None and len(columns) > 1 else ())
        if column.kind == "number" and feature_dtypes[column.name].is_integer()
    ]
    group_array = None if has_group_columns else _hash_group_array(groups)
    return ColumnRoles(
        schema, group_columns, group_array, id_candidates, empty_columns, batch_key, targets
    )


def _mark_allowed_unseen(columns: list[Column], names: list[str]) -> tuple[Column, ...]:
    categories = {column.name for column in columns if column.kind == "category"}
    if other_names := [name for name in names if name not in categories]:
        raise InputError(
            t"{Parameter('allow_unseen')} takes categorical features, unlike "
            t"{format_names(other_names)}. Name them in {Parameter('categorical', ...)} too."
        )
    return tuple(
        dataclasses.replace(column, allows_unseen=True) if column.name in names else column
        for column in columns
    )


def _is_requested(name: str, selection: Any, schema: Mapping[str, pl.DataType]) -> bool:
    """Return whether `selection` includes `name` explicitly, and not by a pattern or dtype."""
    if isinstance(selection, pl.Expr):
        other_columns = {key: dtype for key, dtype in schema.items() if key != name}
        try:
            resolve_selection("features", selection, other_columns)
        except InputError:
            return True
        return False
    if isinstance(selection, Iterable) and not isinstance(selection, str):
        return any(_is_requested(name, item, schema) for item in selection)
    return selection == name or (
        isinstance(selection, int) and list(schema).index(name) == selection
    )


def _read_sample_rows(table: TableAdapter, names: list[str]) -> pl.DataFrame:
    """Read the first rows, unless that consumes a stream or starts a Dask job."""
    if not isinstance(table, LocalTableAdapter) or table.is_single_use:
        return pl.DataFrame()
    rows = next(table.iterate_chunks(names))[:_ERROR_SAMPLE_ROWS]
    return rows if isinstance(rows, pl.DataFrame) else convert_array_to_frame(rows, names)


def _has_selector(selection: Any) -> bool:
    items = selection if isinstance(selection, list | tuple) else [selection]
    return any(isinstance(item, pl.Expr) for item in items)


def _is_split(item: Any) -> bool:
    return isinstance(item, tuple | list) and [np.ndim(part) for part in item] == [1, 1]


def _convert_splits_to_labels(splits: Sequence[Any]) -> Array:
    """Label each row by the (train, test) split that tests it; -1 if none does."""
    parts = [np.asarray(part) for split in splits for part in split]
    indices = np.concatenate([part for part in parts if len(part)] or [np.empty(0)])
    if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= len(indices):
        raise InputError(t"The splits in {Parameter('groups')} must hold the indices of all rows.")
    test_indices = np.concatenate(parts[1::2]).astype(np.int64)
    if np.bincount(test_indices).max(initial=0) > 1:
        raise InputError(
            t"The test sets in {Parameter('groups')} overlap. Pass splits that test each row "
            t"once, such as those of KFold or GroupKFold."
        )
    labels = np.full(indices.max() + 1, -1)
    labels[test_indices] = np.repeat(np.arange(len(splits)), list(map(len, parts[1::2])))
    return labels


def _hash_group_array(groups: Any) -> Array:
    if isinstance(groups, list | tuple) and groups and all(map(_is_split, groups)):
        groups = _convert_splits_to_labels(groups)
    if not isinstance(groups, pl.Series):
        array = np.asarray(fill_masked(groups))
        if array.ndim != 1:
            raise InputError(
                t"{Parameter('groups')} takes a column name, one label for each row, or "
                t"scikit-learn splits such as KFold().split(X)."
            )
        groups = convert_array_to_frame(array[:, None], ["group"]).to_series()
    return hash_groups(groups.to_frame())
