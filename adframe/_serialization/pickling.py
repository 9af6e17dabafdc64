"""The pickled state of the public estimators: saved-format content, and no private class."""

from collections.abc import Callable
from typing import Any, NamedTuple

from adframe._criteria.base import Criterion
from adframe._serialization.criteria_format import describe_criterion, restore_criterion
from adframe._serialization.domain_format import describe_domain, restore_domain
from adframe._serialization.pickle_migration import convert_legacy_state
from adframe._serialization.segment_format import iterate_segment_arrays
from adframe._state.domain_state import DomainState
from adframe._storage.archive import FORMAT_VERSION, validate_format_version
from adframe._storage.format_checks import translate_format_errors
from adframe._storage.redaction import redact_url
from adframe._storage.segments import StoredSegment

type Attributes = dict[str, Any]


class StateCodec(NamedTuple):
    """Converts the fitted attributes of one estimator class.

    Attributes:
        state_class: The class of the estimator's `_state`.
        export_state: Removes the fitted attributes from its argument, and returns their payload.
        import_state: Returns the fitted attributes of a payload.
    """

    state_class: type
    export_state: Callable[[Attributes], dict[str, Any]]
    import_state: Callable[[dict[str, Any]], Attributes]


def _export_domain(attributes: Attributes) -> dict[str, Any]:
    parameters, state = attributes.pop("_options"), attributes.pop("_state")
    segments, store_url = state.index.segments, None
    if is_linked := isinstance(segments[0], StoredSegment):
        store_url = redact_url(segments[0].directory)  # without credentials
    content, arrays = describe_domain(parameters, state, is_linked=is_linked, embed_objects=True)
    if not is_linked:
        arrays.update(iterate_segment_arrays(list(map(dict, segments))))
    return {"content": content, "arrays": arrays, "store": store_url}


def _import_domain(payload: dict[str, Any]) -> Attributes:
    parameters, state = restore_domain(
        payload["content"], payload["arrays"], directory=payload["store"]
    )
    return {"_options": parameters, "_state": state}


# By the saved format's `kind`. `adframe._reliability` adds its own, since it needs scikit-learn.
CODECS = {"domain": StateCodec(DomainState, _export_domain, _import_domain)}


def _export_criteria(value: Any) -> dict[str, Any] | None:
    """Describe the parameter `extra_criteria`. Return None for a value that holds no criteria."""
    criteria = value if type(value) in (list, tuple) else [value]
    if not all(isinstance(criterion, Criterion) for criterion in criteria):
        return None
    return {
        "container": type(value).__name__ if criteria is value else None,
        "records": [describe_criterion(each, embed_objects=True) for each in criteria],
    }


def _import_criteria(description: dict[str, Any]) -> Any:
    criteria = [restore_criterion(record) for record in description["records"]]
    if description["container"] is None:
        return criteria[0]
    return tuple(criteria) if description["container"] == "tuple" else criteria


def export_estimator(attributes: Attributes) -> dict[str, Any]:
    """Return the state to pickle. Parameters and a subclass's attributes keep their names."""
    attributes, kind, payload = dict(attributes), None, None
    for name, codec in CODECS.items():
        if isinstance(attributes.get("_state"), codec.state_class):
            kind, payload = name, codec.export_state(attributes)
    if criteria := _export_criteria(attributes.get("extra_criteria")):
        del attributes["extra_criteria"]
    return {
        "adframe_format": FORMAT_VERSION,
        "attributes": attributes,
        "extra_criteria": criteria,
        "kind": kind,
        "payload": payload,
    }


def import_estimator(state: dict[str, Any]) -> Attributes:
    """Return the instance attributes of a pickled `state`."""
    if "adframe_format" not in state:
        state = convert_legacy_state(state)
    validate_format_version(state["adframe_format"], "The pickle")
    with translate_format_errors("<pickle>"):
        attributes = dict(state["attributes"])
        if state["extra_criteria"] is not None:
            attributes["extra_criteria"] = _import_criteria(state["extra_criteria"])
        if state["kind"] is not None:
            attributes |= CODECS[state["kind"]].import_state(state["payload"])
    return attributes
