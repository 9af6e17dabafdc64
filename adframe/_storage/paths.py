"""Normalize, join and validate local paths and fsspec URLs."""

import dataclasses
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, overload
from urllib.parse import unquote

lazy import fsspec

from adframe._messages import Parameter
from adframe._storage.redaction import redact_errors, redact_url
from adframe.errors import InputError, import_extra

Location = str | os.PathLike[str]

# An upload to these is invisible until it is committed, and they have no rename operation.
_OBJECT_STORE_PROTOCOLS = {"s3", "gs", "abfs"}


@dataclasses.dataclass(frozen=True, repr=False)
class StorageLocation:
    """A path or URL with fsspec options. Only `os.fspath` returns the unredacted text."""

    url: str
    storage_options: dict[str, Any] = dataclasses.field(hash=False)

    def __fspath__(self) -> str:
        return self.url

    def __str__(self) -> str:
        return redact_url(self.url)

    def __repr__(self) -> str:
        return repr(str(self))


def get_storage_options(location: Location) -> dict[str, Any]:
    return location.storage_options if isinstance(location, StorageLocation) else {}


def add_storage_options(location: Location, storage_options: Mapping[str, Any] | None) -> Location:
    """Attach fsspec options to `location`. With None, it keeps the options that it has."""
    if not isinstance(storage_options, Mapping | None):
        raise InputError(
            t"{Parameter('storage_options')} must be a dict, not {type(storage_options).__name__}."
        )
    options = get_storage_options(location) | dict(storage_options or {})
    return StorageLocation(os.fspath(location), options)


def _replace_url(location: Location, url: str) -> Location:
    """Return `url` with the storage options of `location`."""
    is_wrapped = isinstance(location, StorageLocation)
    return StorageLocation(url, get_storage_options(location)) if is_wrapped else url


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


@overload
def normalize_location(location: str | Path) -> str: ...
@overload
def normalize_location(location: Location) -> Location: ...
def normalize_location(location: Location) -> Location:
    """Normalize `location` for use in another process. Only ``file://`` is percent-decoded."""
    text = os.fspath(location)
    if text.startswith("file://"):
        text = unquote(text.replace("file://localhost/", "file:///", 1).removeprefix("file://"))
    text = text.rstrip("/") if is_url(text) else str(Path(text).expanduser().resolve())
    return _replace_url(location, text)


def join_location(location: Location, *names: str) -> Location:
    """Append path components to `location`, and keep its storage options and HTTP query."""
    text = os.fspath(
        normalize_location(location) if os.fspath(location).startswith("file://") else location
    )
    base, *query = text.partition("?") if text.startswith(("http://", "https://")) else (text,)
    return _replace_url(location, "/".join([base.rstrip("/"), *names]) + "".join(query))


def get_filesystem(location: Location) -> tuple[Any, str]:
    """Return the fsspec file system of `location`, with no cached listings, and the path in it."""
    url = os.fspath(normalize_location(location))
    if not is_url(url):
        return fsspec.filesystem("file"), Path(url).as_posix()
    if url.startswith(("s3://", "s3a://")):
        import_extra("s3fs", "s3")
    with redact_errors(location):
        filesystem, path = fsspec.core.url_to_fs(url, **get_storage_options(location))
    filesystem.invalidate_cache()
    return filesystem, path


def is_object_store(filesystem: Any) -> bool:
    protocols = (
        [filesystem.protocol] if isinstance(filesystem.protocol, str) else filesystem.protocol
    )
    return not _OBJECT_STORE_PROTOCOLS.isdisjoint(protocols)


def create_parent_directory(filesystem: Any, path: str) -> None:
    """Create the directory of `path`. Object stores need none, and `makedirs` creates buckets."""
    if not is_object_store(filesystem):
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)


def move_file(filesystem: Any, source: str, target: str) -> None:
    """Move one file. The generic `mv` of fsspec would expand ``[1]`` as a glob pattern."""
    if is_object_store(filesystem) or type(filesystem).mv is fsspec.AbstractFileSystem.mv:
        filesystem.cp_file(source, target)
        filesystem.rm_file(source)
    else:
        filesystem.mv(source, target)


def validate_disjoint_paths(first_path: Location, second_path: Location) -> None:
    first, second = sorted(
        os.fspath(normalize_location(location)).replace(os.sep, "/") + "/"
        for location in (first_path, second_path)
    )
    if second.startswith(first):
        raise InputError(
            f"The outputs {redact_url(first_path)!r} and {redact_url(second_path)!r} overlap. "
            "Output paths must not be equal or nested."
        )


@overload
def make_temporary_path(path: str) -> str: ...
@overload
def make_temporary_path(path: Location) -> Location: ...
def make_temporary_path(path: Location) -> Location:
    """Return a unique temporary sibling of `path`. It is hidden, so dataset readers skip it."""
    directory, slash, name = os.fspath(path).replace(os.sep, "/").rpartition("/")
    return _replace_url(path, f"{directory}{slash}.{name[:50]}.{secrets.token_hex(6)}.tmp")


def validate_bucket(location: Location) -> None:
    """Raise InputError if `location` is in an object store bucket that does not exist."""
    filesystem, path = get_filesystem(location)
    if is_object_store(filesystem) and not filesystem.exists(bucket := path.partition("/")[0]):
        raise InputError(
            f"The bucket {bucket!r} of {redact_url(location)!r} does not exist or is not "
            "accessible. Check its name and the credentials."
        )
