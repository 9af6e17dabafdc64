"""Convert the parameters and state of a domain to and from JSON content and named arrays.

To save a new attribute, add a `SavedField` with a `default` to the field table of its class.
"""

import functools
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array, NamedArrays
from adframe._criteria.statistics.moments import Moments
from adframe._search import METRICS
from adframe._serialization.criteria_format import (
    MAX_ROW_COUNT,
    describe_criterion,
    describe_fitted_criterion,
    restore_criterion,
    restore_fitted_criteria,
)
from adframe._serialization.criteria_format import CustomCriteria as CustomCriteria
from adframe._serialization.criteria_format import read_whitening_arrays as read_whitening_arrays
from adframe._serialization.fields import Content as Content
from adframe._serialization.fields import (
    SavedField,
    convert_to_json,
    describe_fields,
    restore_fields,
)
from adframe._serialization.history_format import describe_history, restore_history
from adframe._serialization.schema_format import describe_schema, read_flag, restore_schema
from adframe._serialization.segment_format import iterate_segment_arrays as iterate_segment_arrays
from adframe._serialization.segment_format import restore_index
from adframe._state.domain_state import DomainState
from adframe._state.parameters import DomainParameters, normalize_criteria
from adframe._state.series import SeriesMap
from adframe._storage.format_checks import (
    get_choice,
    get_integer,
    get_number,
    read_array,
)
from adframe._storage.paths import Location
from adframe._storage.series_codec import decode_series, encode_series

# `DomainParameters` validates these values, and its attribute names are the public parameters.
_PARAMETER_FIELDS = tuple(
    SavedField(name, name)
    for name in (
        "leverage_threshold",
        "knn_k",
        "knn_threshold",
        "knn_percentile",
        "knn_z",
        "scale",
        "weights",
        "metric",
        "leverage_intercept",
        "coverage",
        "borderline",
        "calibration_rows",
        "random_state",
    )
)
_read_count = functools.partial(get_integer, minimum=0, maximum=MAX_ROW_COUNT)
_STATE_FIELDS = (
    SavedField("k", "k", _read_count),
    SavedField("borderline", "borderline", get_number),
    SavedField("farthest", "max_knn_distance", functools.partial(get_number, nullable=True)),
    SavedField("n_dropped", "dropped_count", _read_count),
    SavedField("excludes_duplicates", "excludes_duplicates", read_flag, False),
)


def describe_parameters(parameters: DomainParameters, *, embed_objects: bool = False) -> Content:
    content = describe_fields(parameters, _PARAMETER_FIELDS)
    if parameters.weights is not None:
        content["weights"] = {str(name): weight for name, weight in parameters.weights.items()}
    records = [
        describe_criterion(criterion, embed_objects=embed_objects)
        for criterion in normalize_criteria(parameters.extra_criteria)
    ]
    return {**convert_to_json(content), "extra_criteria": records}


def _restore_parameters(content: Content, custom_criteria: CustomCriteria) -> DomainParameters:
    criteria = tuple(restore_criterion(each, custom_criteria) for each in content["extra_criteria"])
    arguments = restore_fields(content, _PARAMETER_FIELDS)
    return DomainParameters(**arguments, extra_criteria=criteria, n_jobs=None)


def describe_domain(
    parameters: DomainParameters,
    state: DomainState,
    *,
    is_linked: bool = False,
    embed_objects: bool = False,
) -> tuple[Content, dict[str, Array]]:
    """Return the content, and the arrays outside segments. `is_linked` lists segment digests."""
    index, moments = state.index, state.moments
    segments: Any = index.segments
    content = {
        "kind": "domain",
        "options": describe_parameters(parameters, embed_objects=embed_objects),
        "segments": [segment.digest for segment in segments] if is_linked else None,
        "blueprint": describe_schema(state.schema),
        "metric": index.space.metric,
        "rules": [
            describe_fitted_criterion(fitted, embed_objects=embed_objects)
            for fitted in state.fitted_criteria
        ],
        **describe_fields(state, _STATE_FIELDS),
    }
    arrays = {
        "multipliers": index.space.multipliers,
        "starts": index.starts,
        "counts": index.counts,
        "moments": np.stack([moments.low, moments.high, moments.mean, moments.sd]),
        "sample": state.sample_rows,
        "left_out": state.leave_one_out_values,
    }
    if len(state.schema.nullable_columns):
        arrays["present_counts"] = moments.present_counts
    if len(state.outlier_columns):
        arrays["inlier_bounds"] = state.inlier_bounds
    if state.id_dtype is not None:
        arrays["id_type"] = encode_series(pl.Series("id", dtype=state.id_dtype))
    if state.history is not None:
        content["history"], history_arrays = describe_history(state.history)
        arrays |= history_arrays
    for position, fitted in enumerate(state.fitted_criteria):
        arrays |= {f"rules/{position}/{name}": array for name, array in fitted.arrays.items()}
    return content, arrays


def restore_domain(
    content: Content,
    arrays: NamedArrays,
    custom_criteria: CustomCriteria = (),
    directory: Location | None = None,
) -> tuple[DomainParameters, DomainState]:
    """Validate and restore a domain. Call it inside `translate_format_errors`.

    Args:
        content: The JSON content.
        arrays: The named arrays. All except those of segments are copied.
        custom_criteria: The custom criteria, as classes or instances.
        directory: The store that holds the segments, if `content` lists their digests.
    """
    custom_criteria = list(custom_criteria)
    metric = get_choice(content, "metric", *METRICS)
    schema = restore_schema(content["blueprint"], metric)
    criteria = restore_fitted_criteria(
        content["rules"], arrays, schema.numeric_count, custom_criteria
    )
    id_dtype = None
    if schema.id_column is not None:
        id_dtype = decode_series(read_array(arrays, "id_type", np.uint8, None)).dtype
    sample = read_array(arrays, "sample", np.int64, None)
    index = restore_index(
        content["segments"],
        arrays,
        directory,
        schema=schema,
        metric=metric,
        sample=sample,
        id_dtype=id_dtype,
    )
    row_count = int(index.counts.sum())
    moments = read_array(arrays, "moments", np.float64, 4, schema.numeric_count)
    present_counts, inlier_bounds = np.full(schema.numeric_count, row_count), moments[:2]
    if len(schema.nullable_columns):
        present_counts = read_array(arrays, "present_counts", np.int64, schema.numeric_count)
    if "inlier_bounds" in arrays:
        inlier_bounds = read_array(arrays, "inlier_bounds", np.float64, 2, schema.numeric_count)
    get_integer(content, "k", 1, row_count - 1)
    get_number(content, "farthest", nullable=not any(each.criterion.searches for each in criteria))
    history = None
    if "history" in content or "history/bins" in arrays:
        history = restore_history(content["history"], arrays, SeriesMap(schema), row_count)
    state = DomainState(
        schema=schema,
        index=index,
        moments=Moments._make([row_count, *moments, present_counts]),
        inlier_bounds=inlier_bounds,
        fitted_criteria=criteria,
        sample_rows=sample,
        leave_one_out_values=read_array(arrays, "left_out", np.float64, len(criteria), len(sample)),
        id_dtype=id_dtype,
        history=history,
        **restore_fields(content, _STATE_FIELDS),
    )
    return _restore_parameters(content["options"], custom_criteria), state
