"""The object layout that adframe 1.0.0 pickled, and its conversion to format version 1.

Every name in this module describes existing pickles. These names are fixed: do not update them
when current code is renamed.
"""

from collections import namedtuple
from typing import Any

import numpy as np
import polars as pl

from adframe._storage.series_codec import encode_series

PUBLIC_CLASSES = {
    ("adframe._domain.estimator", "ApplicabilityDomain"),
    ("adframe._reliability.model", "ReliabilityModel"),
    ("adframe._criteria.protocol", "Criterion"),
    ("adframe._criteria.block", "Block"),
    ("adframe._criteria.reference", "Reference"),
    ("adframe._criteria.dissimilarity", "Dissimilarity"),
    ("adframe._criteria.mahalanobis", "Mahalanobis"),
    ("adframe._criteria.pca", "PCA"),
    ("adframe._criteria.range", "Range"),
    ("adframe._criteria.standardization", "Standardization"),
}
# Pickled by position, with these fields.
_TUPLE_FIELDS = {
    ("adframe._domain.fitted", "Fitted"): (
        "blueprint index moments rules k borderline sample left_out farthest n_dropped id_type"
    ),
    ("adframe._domain.fitted", "Rule"): "criterion arrays threshold",
    ("adframe._domain.index", "_unpickle"): "space segments starts counts",
    ("adframe._domain.store", "StoredSegment"): "folder digest",
    ("adframe._criteria.moments", "Moments"): "n_rows low high mean sd",
    ("adframe._reliability.state", "HeldOut"): "rows status folds",
    ("adframe._reliability.members", "Opinion"): "mean std",
}
# Pickled as their `__dict__`. A criterion has its saved name.
_OBJECT_CLASSES = {
    ("adframe._criteria.knn", "NearestNeighbors"): "knn",
    ("adframe._criteria.leverage", "Leverage"): "leverage",
    ("adframe._criteria.pca", "Residual"): "q",
    ("adframe._criteria.unseen", "UnseenCategory"): "unseen_category",
    ("adframe._domain.options", "Options"): None,
    ("adframe._features.blueprint", "Blueprint"): None,
    ("adframe._features.columns", "Column"): None,
    ("adframe._reliability.calibration", "Calibrator"): None,
    ("adframe._reliability.inputs", "Inputs"): None,
    ("adframe._reliability.judges", "ClassJudge"): None,
    ("adframe._reliability.judges", "Labelled"): None,
    ("adframe._reliability.judges", "QuantityJudge"): None,
    ("adframe._reliability.labels", "Target"): None,
    ("adframe._reliability.members", "Members"): None,
    ("adframe._reliability.state", "State"): None,
}
STUB_CLASSES: dict[tuple[str, str], type] = {
    **{key: namedtuple(key[1], fields) for key, fields in _TUPLE_FIELDS.items()},
    **{
        key: type(key[1], (), {"saved_name": saved_name})
        for key, saved_name in _OBJECT_CLASSES.items()
    },
}


def _read_fields(stub: Any, names: str) -> dict[str, Any]:
    """Return attributes of `stub` by name. NumPy scalars become Python's."""
    fields = {name: getattr(stub, name) for name in names.split()}
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in fields.items()}


def _add_prefix(prefix: str, arrays: Any) -> dict[str, Any]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def _convert_criterion(criterion: Any) -> dict[str, Any]:
    if type(criterion) not in STUB_CLASSES.values():
        return {"object": criterion}
    return {"name": criterion.saved_name, "class": None, "settings": vars(criterion)}


def _convert_domain(parameters: Any, fitted: Any) -> dict[str, Any]:
    index, rules = fitted.index, fitted.rules
    metric, multipliers, _ = index.space
    is_linked = isinstance(index.segments[0], tuple)
    columns = [
        _read_fields(column, "name kind width") | {"levels": list(column.levels)}
        for column in fitted.blueprint.columns
    ]
    extra_criteria = [_convert_criterion(criterion) for criterion in parameters.extra_criteria]
    content = _read_fields(fitted, "k borderline farthest n_dropped") | {
        "kind": "domain",
        "blueprint": _read_fields(fitted.blueprint, "id array_width bits") | {"columns": columns},
        "metric": metric,
        "rules": [
            _convert_criterion(rule.criterion) | _read_fields(rule, "threshold") for rule in rules
        ],
        "options": vars(parameters) | {"extra_criteria": extra_criteria},
        "segments": [segment.digest for segment in index.segments] if is_linked else None,
    }
    arrays = {
        "multipliers": multipliers,
        "moments": np.stack(fitted.moments[1:]),
        **_read_fields(index, "starts counts"),
        **_read_fields(fitted, "sample left_out"),
    }
    if fitted.id_type is not None:
        arrays["id_type"] = encode_series(pl.Series("id", dtype=fitted.id_type))
    for position, rule in enumerate(rules):
        arrays |= _add_prefix(f"rules/{position}", rule.arrays)
    for position, segment in enumerate(() if is_linked else index.segments):
        arrays |= _add_prefix(f"segments/{position}", segment)
    store = index.segments[0].folder if is_linked else None
    return {"content": content, "arrays": arrays, "store": store}


def _convert_model(domain: Any, state: Any) -> dict[str, Any]:
    fields = vars(state)
    postprocessor, members, held_out = fields["judge"], fields["members"], fields["held_out"]
    arrays = _add_prefix("diagnostics", fields["diagnostics"])
    if "classes" in vars(postprocessor):
        settings = _read_fields(postprocessor, "ci alpha method")
        arrays["judge/classes"] = encode_series(postprocessor.classes)
        if postprocessor.limits is not None:
            arrays["judge/limits"] = postprocessor.limits
        if postprocessor.calibrator is not None:
            arrays |= _add_prefix("judge/curves", dict(enumerate(postprocessor.calibrator.curves)))
    else:
        settings = _read_fields(postprocessor, "floor alpha")
        if postprocessor.limit is not None:
            arrays["judge/limit"] = np.array([postprocessor.limit])
    if held_out is not None:
        arrays |= _add_prefix("held_out", _read_fields(held_out.rows, "truth groups"))
        arrays["held_out/opinion"] = np.stack(held_out.rows.opinion)
        arrays["held_out/status"] = encode_series(held_out.status)
        arrays["held_out/folds"] = held_out.folds
    content = _read_fields(members, "width transform_output") | {
        "kind": "reliability",
        "judge": settings,
        "inputs": _read_fields(fields["inputs"], "named largest level_types"),
        "route": fields["route"],
        "codes": [codes.tolist() for codes in members.codes],
    }
    return {
        "content": content,
        "arrays": arrays,
        "domain": domain,
        "members": members.estimators,
        "token": fields["token"],
    }


def convert_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled state of format version 1 for an estimator's 1.0.0 `__dict__`."""
    attributes, payload = dict(attributes), None
    if (state := attributes.pop("_state", None)) is not None:
        if "_options" in attributes:
            payload = _convert_domain(attributes.pop("_options"), state)
        else:
            payload = _convert_model(attributes.pop("_domain"), state)
    return {
        "adframe_format": 1,
        "attributes": attributes,
        "extra_criteria": None,
        "kind": payload and payload["content"]["kind"],
        "payload": payload,
    }
