"""Declare each JSON field of the saved format once, for both writing and reading."""

import json
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

type Content = dict[str, Any]

_REQUIRED = sentinel("_REQUIRED")


class SavedField(NamedTuple):
    """The mapping between a JSON key and an attribute.

    Attributes:
        key: The JSON key, which must never change.
        attribute: The name of the attribute, and of its constructor parameter.
        read: Returns the validated value, given the content and `key`.
        default: For a field added after version 1, the value that earlier files imply. It is
            omitted on write, so a file that does not use the field keeps its earlier layout.
    """

    key: str
    attribute: str
    read: Callable[[Content, str], Any] = operator.getitem
    default: Any = _REQUIRED


def describe_fields(instance: object, fields: Iterable[SavedField]) -> Content:
    values = ((field, getattr(instance, field.attribute)) for field in fields)
    return {field.key: value for field, value in values if value != field.default}


def restore_fields(content: Content, fields: Iterable[SavedField]) -> dict[str, Any]:
    """Return constructor arguments. Raise KeyError if `content` lacks a required key."""
    return {
        attribute: read(content, key) if key in content or default is _REQUIRED else default
        for key, attribute, read, default in fields
    }


def convert_to_json(value: Any) -> Any:
    """Return `value` as JSON types. Raise TypeError or ValueError if it is not serializable."""
    return json.loads(json.dumps(value, default=np.generic.item, allow_nan=False))
