"""Save and load the files and stores of domains. No code is saved, and none is run."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Any

from adframe._messages import Parameter
from adframe._serialization.criteria_format import CustomCriteria as CustomCriteria
from adframe._serialization.domain_format import describe_domain, restore_domain
from adframe._serialization.segment_format import iterate_segment_arrays
from adframe._state.domain_state import DomainState
from adframe._state.parameters import DomainParameters, normalize_criteria
from adframe._storage.archive import (
    FORMAT_VERSION,
    Archive,
    LocationOrFile,
    is_location,
    write_archive,
)
from adframe._storage.format_checks import translate_format_errors
from adframe._storage.paths import (
    Location,
    add_storage_options,
    get_storage_options,
    is_url,
    join_location,
    normalize_location,
)
from adframe._storage.redaction import redact_url
from adframe._storage.segments import MANIFEST_NAME, StoredSegment, get_location_type
from adframe.errors import InputError, SavedFileError


def attach_storage_options(
    target: LocationOrFile, storage_options: Mapping[str, Any] | None
) -> LocationOrFile:
    if storage_options is None:
        return target
    if not is_location(target):
        raise InputError(t"{Parameter('storage_options')} requires a URL, got a file object.")
    return add_storage_options(target, storage_options)


def resolve_store(
    location: Location | None, storage_options: Mapping[str, Any] | None
) -> Location | None:
    """Return the `store` argument of `fit` as an absolute location."""
    if location is None:
        if storage_options:
            raise InputError(t"{Parameter('storage_options')} requires {Parameter('store')}.")
        return None
    if not is_location(location):
        raise InputError(
            t"{Parameter('store')} must be a path or a URL, got {type(location).__name__}."
        )
    return normalize_location(add_storage_options(location, storage_options))


def save_domain(target: LocationOrFile, parameters: DomainParameters, state: DomainState) -> str:
    """Write one file, and return its digest."""
    content, arrays = describe_domain(parameters, state)
    with contextlib.closing(iterate_segment_arrays(state.index.segments)) as segments:
        return write_archive(
            target, content, itertools.chain(arrays.items(), segments), FORMAT_VERSION
        )


def store_domain(
    location: Location, parameters: DomainParameters, state: DomainState
) -> DomainState:
    """Save `state`, and return it with its index mapped from `location`."""
    if isinstance(state.index.segments[0], StoredSegment):
        manifest = join_location(location, MANIFEST_NAME)
        write_archive(manifest, *describe_domain(parameters, state, is_linked=True), FORMAT_VERSION)
        return state
    digest = save_domain(location, parameters, state)
    if is_url(location):
        return state
    archive = Archive.open(location)
    if archive.digest != digest:  # another process has replaced the file
        return state
    criteria = [fitted.criterion for fitted in state.fitted_criteria] + normalize_criteria(
        parameters.extra_criteria
    )
    return dataclasses.replace(state, index=_restore_archive(archive, criteria, None)[1].index)


def _restore_archive(
    archive: Archive, custom_criteria: CustomCriteria, directory: Location | None
) -> tuple[DomainParameters, DomainState]:
    if not isinstance(archive.content, dict) or archive.content.get("kind") != "domain":
        raise SavedFileError(
            f"{archive.name!r} was saved by adframe, but is not a domain. "
            "A reliability model opens with ReliabilityModel.load."
        )
    with archive.guard(), translate_format_errors(archive.name):
        return restore_domain(archive.content, archive, custom_criteria, directory)


def load_domain(
    source: LocationOrFile, custom_criteria: CustomCriteria
) -> tuple[DomainParameters, DomainState]:
    if not is_location(source):
        return _restore_archive(Archive.open(source), custom_criteria, None)
    location = normalize_location(source)
    if get_location_type(location) != "directory":
        return _restore_archive(Archive.open(source), custom_criteria, _get_parent(location))
    try:
        archive = Archive.open(join_location(location, MANIFEST_NAME))
    except FileNotFoundError:
        raise SavedFileError(
            f"The directory {redact_url(location)!r} is not a store: it has no {MANIFEST_NAME}."
        ) from None
    return _restore_archive(archive, custom_criteria, location)


def _get_parent(location: Location) -> Location:
    parent = os.fspath(location).replace("\\", "/").rpartition("/")[0]
    return add_storage_options(parent, get_storage_options(location))
