"""Convert criteria to and from saved records. The `fit` of a criterion names its arrays."""

from collections.abc import Iterable

import numpy as np

from adframe._arrays import Array, NamedArrays
from adframe._criteria.base import Criterion
from adframe._criteria.dissimilarity import Dissimilarity
from adframe._criteria.knn import NearestNeighbors
from adframe._criteria.leverage import Leverage
from adframe._criteria.mahalanobis import Mahalanobis
from adframe._criteria.pca import PCA, Residual
from adframe._criteria.pls import PLS, PLSResidual
from adframe._criteria.range import Range
from adframe._criteria.standardization import Standardization
from adframe._criteria.unseen_category import UnseenCategory
from adframe._messages import Parameter
from adframe._serialization.fields import Content, convert_to_json
from adframe._state.domain_state import FittedCriterion
from adframe._state.parameters import MAX_CRITERIA
from adframe._storage.archive import ArchiveSection
from adframe._storage.format_checks import (
    copy_array,
    get_number,
    read_array,
    require_indices,
    require_valid,
)
from adframe.errors import SavedFileError

CustomCriteria = Iterable[Criterion | type[Criterion]]
MAX_ROW_COUNT = 2**62

# For each saved name: the class, and its constructor parameters, which are also its attributes.
_BUILT_IN: dict[str, tuple[type[Criterion], tuple[str, ...]]] = {
    "leverage": (Leverage, ("limit", "intercept")),
    "knn": (NearestNeighbors, ("rule", "percentile", "z")),
    "range": (Range, ("quantiles",)),
    "standardization": (Standardization, ()),
    "mahalanobis": (Mahalanobis, ("confidence", "percentile")),
    "t2": (PCA, ("n_components", "confidence")),
    "q": (Residual, ("n_components", "confidence")),
    "pls_t2": (PLS, ("n_components", "confidence", "model")),
    "pls_q": (PLSResidual, ("n_components", "confidence", "model")),
    "dissimilarity": (Dissimilarity, ()),
    "unseen_category": (UnseenCategory, ("n_levels", "exempt_columns")),
}
_SAVED_NAMES = {built_in_class: name for name, (built_in_class, _) in _BUILT_IN.items()}
_ADDED_SETTINGS: Content = {"exempt_columns": []}  # the values that version 1 implies


def describe_criterion(criterion: Criterion, *, embed_objects: bool = False) -> Content:
    """Return a criterion's record. With `embed_objects`, a custom criterion is embedded."""
    name = getattr(criterion, "name", "")
    if type(criterion) in _SAVED_NAMES and name == type(criterion).name:
        name = _SAVED_NAMES[type(criterion)]
        settings = convert_to_json({key: getattr(criterion, key) for key in _BUILT_IN[name][1]})
        settings = {k: v for k, v in settings.items() if (k, v) not in _ADDED_SETTINGS.items()}
        return {"name": name, "class": None, "settings": settings}
    if embed_objects:
        return {"object": criterion}
    try:
        settings = convert_to_json(vars(criterion))
    except TypeError, ValueError:
        settings = None
    if settings != vars(criterion):
        settings = None  # JSON would change them, so `load` must be given an instance
    return {"name": name, "class": type(criterion).__name__, "settings": settings}


def describe_fitted_criterion(fitted: FittedCriterion, *, embed_objects: bool) -> Content:
    record = describe_criterion(fitted.criterion, embed_objects=embed_objects)
    if record.get("class", "") is None and "contribution_scales" in fitted.arrays:
        record["has_contribution_scales"] = True  # Q of version 1 has none
    return record | {"threshold": fitted.threshold}


class _Expression(str):
    """Source code, which a message shows without quotes."""

    __repr__ = str.__str__


def restore_criterion(record: Content, custom_criteria: CustomCriteria = ()) -> Criterion:
    if isinstance(embedded := record.get("object"), Criterion):
        return embedded
    name, class_name, settings = record["name"], record["class"], record["settings"]
    if class_name is None:
        built_in_class, keys = _BUILT_IN[name]
        settings = _ADDED_SETTINGS | settings
        construct = getattr(built_in_class, "from_settings", built_in_class)
        return construct(*(settings[key] for key in keys))
    for candidate in custom_criteria:
        if isinstance(candidate, Criterion) and candidate.name == name:
            if settings is None:
                return candidate
            candidate = type(candidate)
        if (
            isinstance(candidate, type)
            and candidate.__name__ == class_name
            and settings is not None
        ):
            criterion = object.__new__(candidate)
            vars(criterion).update(settings)
            return criterion
    argument = class_name + "(...)" * (settings is None)
    raise SavedFileError(
        t"The domain has the custom criterion {name!r}, and saved files contain no code. "
        t"Load it with {Parameter('criteria', [_Expression(argument)])}."
    )


def read_whitening_arrays(arrays: NamedArrays, column_count: int) -> dict[str, Array]:
    """Return validated copies of the arrays of leverage or the Mahalanobis distance."""
    constant_columns = read_array(arrays, "constant_columns", np.int64, None)
    require_indices("constant_columns", constant_columns, 0, column_count)
    result = {
        "scaling": read_array(arrays, "scaling", np.float64, 2, column_count),
        "triangle": read_array(arrays, "triangle", np.float64, None, column_count),
        "constant_columns": constant_columns,
        "constant_values": read_array(arrays, "constant_values", np.float64, len(constant_columns)),
        "n_rows": read_array(arrays, "n_rows", np.int64),
        "rank": read_array(arrays, "rank", np.int64),
    }
    require_valid(
        0 < column_count >= len(result["triangle"]), "triangle", f"have at most {column_count} rows"
    )
    require_indices("n_rows", result["n_rows"], 2, MAX_ROW_COUNT)
    return result


def _read_criterion_arrays(
    name: str | None, arrays: NamedArrays, column_count: int
) -> dict[str, Array]:
    """Return validated copies of the arrays of the built-in criterion `name`, or a custom one."""
    match name:
        case "leverage" | "mahalanobis":
            return read_whitening_arrays(arrays, column_count)
        case "t2" | "q":
            axes = read_array(arrays, "axes", np.float64, None, column_count)
            require_valid(axes.size, "axes", "not be empty")
            return {
                "scaling": read_array(arrays, "scaling", np.float64, 2, column_count),
                "axes": axes,
                "variances": read_array(arrays, "variances", np.float64, len(axes)),
                "total": read_array(arrays, "total", np.float64),
                "n_rows": read_array(arrays, "n_rows", np.int64),
            }
        case "pls_t2" | "pls_q":
            result = _read_criterion_arrays("t2", arrays, column_count)
            for key in ("loadings", "basis", "in_plane_residual"):
                result[key] = read_array(arrays, key, np.float64, *result["axes"].shape)
            return result | {"units": read_array(arrays, "units", np.float64, column_count)}
        case "range":
            return {"limits": read_array(arrays, "limits", np.float64, 2, column_count)}
        case "standardization":
            return {
                key: read_array(arrays, key, np.float64, column_count) for key in ("mean", "sd")
            }
        case "dissimilarity":
            return {"mean_distance": read_array(arrays, "mean_distance", np.float64)}
    return {key: copy_array(array) for key, array in arrays.items()}


def restore_fitted_criteria(
    records: list[Content], arrays: NamedArrays, column_count: int, custom_criteria: CustomCriteria
) -> tuple[FittedCriterion, ...]:
    fitted_criteria = []
    for index, record in enumerate(records):
        criterion = restore_criterion(record, custom_criteria)
        # A subclass of a built-in criterion may have other arrays.
        name = record["name"] if record.get("class", "") is None else None
        section = ArchiveSection(arrays, f"rules/{index}/")
        criterion_arrays = _read_criterion_arrays(name, section, column_count)
        if record.get("has_contribution_scales"):
            scales = read_array(section, "contribution_scales", np.float64, column_count)
            criterion_arrays["contribution_scales"] = scales
        fitted_criteria.append(
            FittedCriterion(criterion, criterion_arrays, get_number(record, "threshold"))
        )
    is_valid = (
        0
        < len({fitted.name for fitted in fitted_criteria})
        == len(fitted_criteria)
        <= MAX_CRITERIA + 1
    )
    require_valid(is_valid, "rules", f"have from 1 to {MAX_CRITERIA + 1} distinct criteria")
    return tuple(fitted_criteria)
