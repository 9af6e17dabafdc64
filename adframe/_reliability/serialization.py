"""Map a fitted model to and from the saved format. Every key is a string literal here."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from adframe._arrays import Array, NamedArrays
from adframe._domain import (
    ApplicabilityDomain,
    get_fit_parameters,
    get_fitted_state,
    restore_domain_estimator,
)
from adframe._features.schema import FeatureSchema
from adframe._reliability.calibration_format import (
    describe_held_out,
    describe_postprocessor,
    restore_held_out,
    restore_postprocessor,
)
from adframe._reliability.data.column_types import decode_arrow_table
from adframe._reliability.data.estimator_input import EstimatorInput
from adframe._reliability.data.model_features import ModelFeatures
from adframe._reliability.ensemble import serialization as members
from adframe._reliability.ensemble.prediction import Ensemble
from adframe._reliability.model_state import ReliabilityState
from adframe._serialization import domain_format
from adframe._serialization.criteria_format import CustomCriteria
from adframe._serialization.fields import Content
from adframe._serialization.pickling import CODECS, Attributes, StateCodec
from adframe._serialization.schema_format import describe_schema, restore_schema
from adframe._state.domain_state import DomainState
from adframe._storage.archive import (
    FORMAT_VERSION,
    Archive,
    ArchiveSection,
    LocationOrFile,
    write_archive,
)
from adframe._storage.format_checks import (
    get_choice,
    get_field,
    get_number,
    require_indices,
    require_valid,
    translate_format_errors,
)
from adframe.errors import SavedFileError


def save_model(
    target: LocationOrFile,
    state: ReliabilityState,
    domain: ApplicabilityDomain,
    random_state: int | None,
) -> None:
    content, arrays = _describe_state(state)
    parameters = get_fit_parameters(domain)
    content["domain"], domain_arrays = domain_format.describe_domain(parameters, state.domain)
    content["random_state"] = None if random_state is None else int(random_state)
    for index, member in enumerate(state.ensemble.estimators):
        arrays[f"members/{index}"] = np.frombuffer(members.dump_member(member), np.uint8)
    segments = domain_format.iterate_segment_arrays(state.domain.index.segments)
    with contextlib.closing(segments):
        domain_items = itertools.chain(domain_arrays.items(), segments)
        items = ((f"domain/{name}", array) for name, array in domain_items)
        write_archive(target, content, itertools.chain(items, arrays.items()), FORMAT_VERSION)


def load_model(
    source: LocationOrFile, trusted: Iterable[str | type], criteria: CustomCriteria
) -> tuple[ReliabilityState, ApplicabilityDomain, int | None]:
    trusted_names = members.resolve_trusted_names(trusted)
    archive = Archive.open(source)
    content = archive.content
    if not isinstance(content, dict) or content.get("kind") != "reliability":
        raise SavedFileError(
            f"{archive.name!r} was saved by adframe, but is not a reliability model. "
            "Open a domain with adframe.load."
        )
    with archive.guard(), translate_format_errors(archive.name):
        section = archive.get_section("domain/")
        parameters, domain = domain_format.restore_domain(content["domain"], section, criteria)
        random_state = get_field(content, "random_state", int | None)
        dumps = [archive[f"members/{index}"].tobytes() for index in range(len(content["codes"]))]
    with members.translate_member_errors(archive.name, None):
        saved_version = members.find_other_version(dumps)
    with members.translate_member_errors(archive.name, saved_version):
        estimators = members.load_members(dumps, trusted_names)
        with archive.guard(), translate_format_errors(archive.name):
            state = _restore_state(content, archive, domain, estimators, archive.digest)
        if saved_version is not None:
            _predict_training_row(state)
    return state, restore_domain_estimator(parameters, domain), random_state


def _predict_training_row(state: ReliabilityState) -> None:
    """Raise the error of a member that loads, but lacks an attribute that `predict` now reads."""
    domain = state.domain
    chunk = domain.schema.decode_block(domain.index.take_rows(domain.sample_rows[:1]))
    if state.features.own_schema is None:  # the file holds only the domain's features
        state.predict_chunk(state.score_rows(chunk))


def _export_pickle(attributes: Attributes) -> Content:
    domain, state = attributes.pop("_domain"), attributes.pop("_state")
    content, arrays = _describe_state(state)
    return {
        "content": content,
        "arrays": arrays,
        "domain": domain,
        "members": state.ensemble.estimators,
        "token": state.token,
    }


def _import_pickle(payload: Content) -> Attributes:
    content, arrays, domain = payload["content"], payload["arrays"], payload["domain"]
    estimators, token = tuple(payload["members"]), payload["token"]
    state = _restore_state(content, arrays, get_fitted_state(domain), estimators, token)
    return {"_domain": domain, "_state": state}


CODECS["reliability"] = StateCodec(ReliabilityState, _export_pickle, _import_pickle)


def _describe_state(state: ReliabilityState) -> tuple[Content, dict[str, Array]]:
    """Return everything except the domain and the members."""
    features = state.features
    settings, arrays = describe_postprocessor(state.postprocessor)
    content = {
        "kind": "reliability",
        "judge": settings,
        "inputs": _describe_inputs(state.estimator_input),
        "schema": None if features.own_schema is None else describe_schema(features.own_schema),
        "nullable_indices": list(features.nullable_indices),
        "route": state.calibration_strategy,
        "codes": [codes.tolist() for codes in state.ensemble.class_indices],
        "width": state.ensemble.output_count,
        "transform_output": state.ensemble.transform_output,
        "tree_spread": state.ensemble.uses_tree_spread,
    }
    held_out = {} if state.held_out is None else describe_held_out(state.held_out)
    sections = {"diagnostics": state.diagnostics, "judge": arrays, "held_out": held_out}
    return content, {
        f"{key}/{name}": section[name] for key, section in sections.items() for name in section
    }


def _restore_state(
    content: Content, arrays: NamedArrays, domain: DomainState, estimators: Any, token: str
) -> ReliabilityState:
    postprocessor = restore_postprocessor(content["judge"], ArchiveSection(arrays, "judge/"))
    output_count = 1 if postprocessor.classes is None else len(postprocessor.classes)
    get_choice(content, "width", output_count)
    member_codes = tuple(np.array(codes, np.intp) for codes in content["codes"])
    require_valid(member_codes, "codes", "not be empty")
    for codes in member_codes:
        require_valid(codes.ndim == 1 and len(codes), "codes", "contain lists of class indices")
        require_indices("codes", codes, 0, output_count)
    held_out = None
    if section := ArchiveSection(arrays, "held_out/"):
        held_out = restore_held_out(section, output_count)
        if postprocessor.conformal_scores is None:  # format version 1
            scores = postprocessor.compute_conformal_scores(held_out.rows)
            postprocessor = dataclasses.replace(postprocessor, conformal_scores=scores)
    diagnostics: NamedArrays = {}
    if section := ArchiveSection(arrays, "diagnostics/"):
        diagnostics = domain_format.read_whitening_arrays(section, domain.schema.numeric_count)
    transform_output = get_field(content, "transform_output", str)
    strategy = get_choice(content, "route", "out_of_bag", "held_out", "calibration", None)
    uses_tree_spread = "tree_spread" in content and get_field(content, "tree_spread", bool)
    features = _restore_features(content, domain)
    return ReliabilityState(
        features=features,
        diagnostics=diagnostics,
        estimator_input=_restore_inputs(content["inputs"], features.schema),
        ensemble=Ensemble(
            estimators, member_codes, output_count, transform_output, uses_tree_spread
        ),
        postprocessor=postprocessor,
        calibration_strategy=strategy,
        held_out=held_out,
        token=token,
    )


def _restore_features(content: Content, domain: DomainState) -> ModelFeatures:
    """Format version 1 has neither key."""
    features = ModelFeatures(domain)
    if (record := content.get("schema")) is not None:
        schema = restore_schema(record, "tanimoto" if record["bits"] else "euclidean")
        require_valid(not schema.is_nullable.any(), "schema", "have no nullable offsets")
        features = ModelFeatures(domain, schema)
    indices = np.array(content.get("nullable_indices", ()), np.intp)
    require_valid(indices.ndim == 1, "nullable_indices", "be a list of feature indices")
    require_indices("nullable_indices", indices, 0, len(features.schema.feature_names))
    return dataclasses.replace(features, nullable_indices=tuple(indices.tolist()))


def _describe_inputs(inputs: EstimatorInput) -> Content:
    content = {
        "named": inputs.use_dataframe,
        "largest": inputs.clip_limit,
        "level_types": dict(inputs.level_types),
    }
    return content if inputs.dtypes is None else content | {"dtypes": dict(inputs.dtypes)}


def _restore_inputs(content: Content, schema: FeatureSchema) -> EstimatorInput:
    use_dataframe = get_field(content, "named", bool)
    level_types = get_field(content, "level_types", dict)
    dtypes = get_field(content, "dtypes", dict) if "dtypes" in content else None
    for column in schema.categorical_columns if use_dataframe else ():
        if dtypes is None:
            get_choice(level_types, column.name, "text", "number", "boolean")
        else:
            record = dtypes["categorical"][column.name]
            has_keys = set(record) == {"encoded_values", "is_object", "ordered"}
            require_valid(has_keys, "categorical", "have 3 keys")
            decode_arrow_table(record["encoded_values"])["values"]
    if dtypes is not None:
        for dtype_name in dtypes["numeric"].values():
            is_numeric = pd.api.types.pandas_dtype(dtype_name).kind in "biuf"
            require_valid(is_numeric, "numeric", "name numeric dtypes")
        if dtypes["polars_schema"] is not None:
            decode_arrow_table(dtypes["polars_schema"])
    return EstimatorInput(use_dataframe, get_number(content, "largest"), level_types, dtypes)
