"""Convert a feature schema to and from its saved record."""

import functools
import math

from adframe._features.column import Column
from adframe._features.schema import FeatureSchema
from adframe._features.selection import validate_metric
from adframe._serialization.fields import (
    Content,
    SavedField,
    convert_to_json,
    describe_fields,
    restore_fields,
)
from adframe._storage.format_checks import (
    get_choice,
    get_field,
    get_integer,
    require_valid,
)


def _read_levels(record: Content, key: str) -> tuple[str, ...]:
    levels = tuple(get_field(record, key, list))
    are_strings = all(isinstance(level, str) for level in levels)
    require_valid(are_strings and len(set(levels)) == len(levels), key, "be distinct strings")
    return levels


def _read_width(record: Content, key: str) -> int:
    return get_integer(record, key, 1, 1 if record["kind"] in ("number", "category") else 2**31)


def _read_nullable_offsets(record: Content, key: str) -> tuple[int, ...]:
    offsets = get_field(record, key, list)
    are_indices = all(type(offset) is int and 0 <= offset < record["width"] for offset in offsets)
    require_valid(are_indices and offsets == sorted(set(offsets)), key, "be ascending indices")
    return tuple(offsets)


def _read_fill_values(record: Content, key: str) -> tuple[float, ...]:
    values = tuple(get_field(record, key, list))
    are_finite = all(type(value) is float and math.isfinite(value) for value in values)
    require_valid(are_finite, key, "be finite numbers")
    return values


def read_flag(record: Content, key: str) -> bool:
    return bool(get_choice(record, key, False, True))


_COLUMN_KINDS = ("number", "vector", "packed", "category")
_COLUMN_FIELDS = (
    SavedField("name", "name", functools.partial(get_field, expected_type=str)),
    SavedField("kind", "kind", lambda record, key: get_choice(record, key, *_COLUMN_KINDS)),
    SavedField("width", "width", _read_width),
    SavedField("levels", "levels", _read_levels),
    SavedField("nullable_offsets", "nullable_offsets", _read_nullable_offsets, ()),
    SavedField("allows_unseen", "allows_unseen", read_flag, False),
    SavedField("is_temporal", "is_temporal", read_flag, False),
)
_SCHEMA_FIELDS = (
    SavedField("id", "id_column", functools.partial(get_field, expected_type=str | None)),
    SavedField(
        "array_width", "array_width", functools.partial(get_integer, minimum=0, maximum=2**31)
    ),
    SavedField("bits", "is_fingerprint"),
    SavedField("fill_values", "fill_values", _read_fill_values, ()),
)


def describe_schema(schema: FeatureSchema) -> Content:
    columns = [describe_fields(column, _COLUMN_FIELDS) for column in schema.columns]
    return dict(convert_to_json({"columns": columns, **describe_fields(schema, _SCHEMA_FIELDS)}))


def restore_schema(content: Content, metric: str) -> FeatureSchema:
    columns = [Column(**restore_fields(record, _COLUMN_FIELDS)) for record in content["columns"]]
    name_count = len({column.name for column in columns})
    require_valid(0 < name_count == len(columns), "columns", "have distinct names")
    validate_metric(columns, metric)
    get_choice(content, "bits", metric == "tanimoto")
    schema = FeatureSchema(tuple(columns), **restore_fields(content, _SCHEMA_FIELDS))
    nullable_count = len(schema.nullable_columns)
    is_consistent = len(schema.fill_values) == nullable_count
    require_valid(is_consistent, "fill_values", "have one value per nullable numeric feature")
    is_supported = not nullable_count or metric in ("euclidean", "manhattan")
    require_valid(is_supported, "nullable_offsets", f"be empty for the {metric} metric")
    return schema
