"""Serialize ensemble members in skops' format, which executes no code from the file.

skops is imported on first use, since it imports all of scikit-learn.
"""

import contextlib
import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import sklearn

from adframe._messages import Parameter
from adframe._reliability.ensemble import sklearn_internals
from adframe._reliability.ensemble.sklearn_internals import TREE_TYPE_NAME, VERSION_ATTRIBUTE
from adframe.errors import InputError, MissingExtraError, SavedFileError, import_extra


def dump_member(member: Any) -> bytes:
    try:
        return bytes(import_extra("skops.io", "models").dumps(member))
    except TypeError as error:
        raise InputError(
            f"skops cannot save {type(member).__name__}: {error}. Pickle the model instead."
        ) from error


def find_other_version(dumps: list[bytes]) -> str | None:
    """Return the scikit-learn version that wrote `dumps`, if it is not the installed one."""
    versions = set()

    def visit_node(node: dict[str, Any]) -> Any:
        if version_node := node.get(VERSION_ATTRIBUTE):
            versions.add(str(json.loads(version_node["content"])))
        return {"content": node.get("content")} if node.get("is_json") else None

    for dump in dumps:
        with zipfile.ZipFile(io.BytesIO(dump)) as archive:
            json.loads(archive.read("schema.json"), object_hook=visit_node)
    return min(versions - {sklearn.__version__}, default=None)


@contextlib.contextmanager
def translate_member_errors(file_name: str, saved_version: str | None) -> Iterator[None]:
    """Convert the errors of restoring members, which may be of any type, to SavedFileError."""
    try:
        yield
    except SavedFileError, MissingExtraError, MemoryError, Warning:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if saved_version is None:
            raise SavedFileError(
                f"The members of {file_name!r} cannot be loaded ({cause}). Install the packages "
                "that they were saved with, or fit and save the model again."
            ) from error
        raise SavedFileError(
            f"{file_name!r} was saved with scikit-learn {saved_version}, and its members cannot "
            f"be loaded with the installed scikit-learn {sklearn.__version__} ({cause}). Install "
            f"scikit-learn=={saved_version}, or fit and save the model again."
        ) from error


def resolve_trusted_names(trusted: Iterable[str | type]) -> list[str]:
    if isinstance(trusted, str) or not isinstance(trusted, Iterable):
        raise InputError(t"{Parameter('trusted')} must be a list of types or qualified type names.")
    return [
        item if isinstance(item, str) else f"{item.__module__}.{item.__name__}" for item in trusted
    ]


def load_members(dumps: list[bytes], trusted_names: list[str]) -> tuple[Any, ...]:
    skops = import_extra("skops.io", "models")
    untrusted = [
        set(skops.get_untrusted_types(data=dump)).difference(trusted_names) for dump in dumps
    ]
    untrusted_error = SavedFileError(
        "The saved members use types that are not trusted by default, and a crafted file could "
        "abuse them. If you trust where the file came from, open it with "
        f"ReliabilityModel.load(path, trusted={sorted(set().union(*untrusted))})."
    )
    if any(types - {TREE_TYPE_NAME} for types in untrusted):
        raise untrusted_error
    members = tuple(skops.loads(dump, trusted=[*trusted_names, TREE_TYPE_NAME]) for dump in dumps)
    # skops distrusts trees because their indices go unchecked. A plain forest's can be checked.
    for member, types in zip(members, untrusted, strict=True):
        if types and not sklearn_internals.is_valid_forest(member):
            raise untrusted_error
    return members
