"""Field declarations of the saved format."""

from types import SimpleNamespace

import pytest

from adframe._serialization.fields import SavedField, describe_fields, restore_fields

FIELDS = (SavedField("n", "row_count"), SavedField("nullable", "is_nullable", default=False))


@pytest.mark.parametrize(
    ("is_nullable", "content"), [(False, {"n": 3}), (True, {"n": 3, "nullable": True})]
)
def test_saved_field_with_default_is_written_only_if_different(is_nullable, content):
    attributes = {"row_count": 3, "is_nullable": is_nullable}
    assert describe_fields(SimpleNamespace(**attributes), FIELDS) == content
    assert restore_fields(content, FIELDS) == attributes


def test_restore_fields_missing_required_key_raises():
    with pytest.raises(KeyError, match="'n'"):
        restore_fields({"nullable": True}, FIELDS)
