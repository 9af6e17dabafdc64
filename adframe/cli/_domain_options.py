"""Construction, loading, column requirements and description of a domain."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import adframe
from adframe import ApplicabilityDomain
from adframe._domain import get_fitted_state
from adframe._formatting import format_names
from adframe._storage.archive import Archive
from adframe._storage.segments import get_location_type
from adframe.cli import _parsing
from adframe.cli._options import ColumnOptions, CriterionOptions, ExecutionOptions, Names
from adframe.cli._readers import ColumnRequirements
from adframe.errors import InputError, SavedFileError


def create_domain(
    criteria: CriterionOptions, columns: ColumnOptions, n_jobs: int | None
) -> ApplicabilityDomain:
    parameters = {
        name: _parsing.parse_setting(value) if isinstance(value, str) else value
        for name, value in dataclasses.asdict(criteria).items()
    }
    if criteria.calibration_rows == "all":
        parameters["calibration_rows"] = None
    weights = _parsing.parse_assignments("--weights", _parsing.parse_names(columns.weights))
    extra_criteria = tuple(map(_parsing.parse_criterion, parameters.pop("criterion") or ()))
    if columns.target is None and any(
        getattr(c, "requires_targets", False) for c in extra_criteria
    ):
        raise InputError("--criterion pls requires --target NAME, the column that it models.")
    return ApplicabilityDomain(
        **parameters, weights=weights or None, extra_criteria=extra_criteria, n_jobs=n_jobs
    )


def load_domain(
    path: str, criteria: Names, execution: ExecutionOptions, data: Sequence[str] = ()
) -> ApplicabilityDomain:
    # With swapped arguments, the table would be reported as a corrupt domain.
    if data and data[-1].endswith(".adf") and not path.endswith(".adf"):
        raise InputError(f"DOMAIN must precede DATA: put {data[-1]} first.")
    domain = adframe.load(execution.resolve_location(path), _resolve_criteria(criteria))
    return domain.set_params(n_jobs=execution.n_jobs)


def _resolve_criteria(names: Names) -> list[Any]:
    return [_parsing.resolve_criterion_class(name) for name in names or ()]


def load_domain_or_model(
    path: str,
    criteria: Names,
    trusted: Names,
    execution: ExecutionOptions,
    data: Sequence[str] = (),
) -> tuple[ApplicabilityDomain, adframe.ReliabilityModel | None]:
    """Return the saved domain, or the saved model and its domain."""
    location = execution.resolve_location(path)
    try:
        return load_domain(path, criteria, execution, data), None
    except SavedFileError:
        is_file = get_location_type(location) != "directory"
        content = Archive.open(location).content if is_file else None
        if not isinstance(content, dict) or content.get("kind") != "reliability":
            raise
    classes = _resolve_criteria(criteria)
    model = adframe.ReliabilityModel.load(location, _parsing.parse_names(trusted), classes)
    model.n_jobs = execution.n_jobs
    return model.domain_.set_params(n_jobs=execution.n_jobs), model


def get_fit_requirements(columns: ColumnOptions) -> ColumnRequirements:
    excluded = _parsing.parse_names(columns.exclude)
    keys = [*_parsing.parse_names(columns.groups), *_parsing.parse_names(columns.batch)]
    keys += filter(None, [columns.id])
    features = [name for name in _parsing.parse_names(columns.features) if name not in excluded]
    if columns.target is not None:  # It is parsed as a feature is.
        excluded = [name for name in excluded if name != columns.target]
        features = list(dict.fromkeys([*features, columns.target]))
    return ColumnRequirements(
        features=features,
        categories=dict.fromkeys(_parsing.parse_names(columns.categorical), ()),
        required=[*excluded, *keys],
        excluded={*excluded} - {*keys},
        is_default_numeric=not columns.features,
        keep_all_columns=False,
        is_nullable=lambda name: columns.missing != "drop",
        hint="Pass non-numeric columns to --categorical, --id or --exclude. ",
    )


def get_scoring_requirements(
    domain: ApplicabilityDomain,
    keep_all_columns: bool,
    required: Sequence[str] = (),
    model: adframe.ReliabilityModel | None = None,
) -> ColumnRequirements:
    columns = list(domain.columns_)
    if model is not None:  # Its members may read other columns than its domain.
        member_columns = get_fitted_state(model).features.schema.columns
        columns = list({column.name: column for column in (*member_columns, *columns)}.values())
    nullable_names = {column.name for column in columns if column.nullable_offsets}
    return ColumnRequirements(
        features=[column.name for column in columns],
        categories={c.name: c.levels for c in columns if c.kind == "category"},
        arrays=[column.name for column in columns if column.kind in ("vector", "packed")],
        required=required,
        optional=[] if domain.id_ is None else [domain.id_],
        keep_all_columns=keep_all_columns,
        match_by_position=True,
        is_nullable=lambda name: name in nullable_names,
    )


def _describe_history(domain: ApplicabilityDomain) -> dict[str, Any] | None:
    """Return None if the history is not built yet: that would read every training row."""
    if (history := get_fitted_state(domain).history) is None:
        return None
    sizes = history.profile.batch_sizes
    return {
        "n_batches": len(sizes),
        "batch_rows": [int(sizes.min()), int(sizes.max())] if len(sizes) else None,
        "expected_alarm_rate": history.alarm_rate,
    }


def _describe_model(model: adframe.ReliabilityModel) -> dict[str, Any]:
    state = get_fitted_state(model)
    return {
        "task": model.task_,
        "classes": None if model.classes_ is None else list(map(str, model.classes_)),
        "members": dict(Counter(type(member).__name__ for member in model.members_)),
        "features": state.features.schema.column_names,
        "calibrated_on": model.route_,
        "conformal_alpha": state.postprocessor.alpha,
    }


def build_metadata(
    domain: ApplicabilityDomain, model: adframe.ReliabilityModel | None = None
) -> dict[str, Any]:
    metadata = domain.describe() | {"history": _describe_history(domain)}
    return metadata if model is None else metadata | {"model": _describe_model(model)}


def _format_model(model: dict[str, Any]) -> dict[str, str]:
    classes = f" ({format_names(model['classes'])})" if model["classes"] else ""
    alpha = model["conformal_alpha"]
    return {
        "Model": model["task"] + classes,
        "Members": ", ".join(f"{count} {name}" for name, count in model["members"].items()),
        "Model features": format_names(model["features"], 12),
        "Calibrated on": model["calibrated_on"] or "nothing",
        "Conformal": "none" if alpha is None else f"alpha = {alpha:g}",
    }


def _format_history(history: dict[str, Any]) -> dict[str, str]:
    source = "windows of consecutive rows; --batch names real batches"
    if history["n_batches"]:
        sizes = " to ".join(f"{size:,}" for size in dict.fromkeys(history["batch_rows"]))
        source = f"{history['n_batches']:,} batches of {sizes} rows"
    alarms = f"{history['expected_alarm_rate']:.1%} of batches like those"
    return {"History": source, "Expect alarms": alarms}


def format_description(metadata: dict[str, Any], *, verbose: bool = False) -> str:
    columns = metadata["columns"]
    dropped = (
        f" ({metadata['n_dropped']:,} incomplete rows dropped)" if metadata["n_dropped"] else ""
    )
    conditions = (
        f"{name} <= {threshold:.6g}" for name, threshold in metadata["thresholds"].items()
    )
    lines = _format_model(metadata["model"]) if "model" in metadata else {}
    lines |= {
        "Rows": f"{metadata['n_samples']:,}{dropped}",
        "Features": f"{metadata['n_features']:,}",
    }
    kinds = {"number": "Numbers", "category": "Categories", "vector": "Vectors", "packed": "Bits"}
    for kind, title in kinds.items():
        if names := [column["name"] for column in columns if column["kind"] == kind]:
            lines[title] = format_names(names, len(names) if verbose else 12)
    if nullable_names := metadata["nullable"]:
        lines["Nullable"] = format_names(nullable_names, len(nullable_names) if verbose else 12)
    if metadata["metric"] != "euclidean":
        lines["Metric"] = metadata["metric"]
    if metadata["id"] is not None:
        lines["Id"] = repr(metadata["id"])
    lines["Inside when"] = " and ".join(conditions)
    lines["Expect outside"] = f"{metadata['expected_outside']:.1%} of in-distribution rows"
    if metadata["history"] is not None:
        lines |= _format_history(metadata["history"])
    if verbose:
        lines["Parameters"] = ", ".join(f"{k}={v!r}" for k, v in metadata["parameters"].items())
    return "\n".join(f"{title + ':':16}{text}" for title, text in lines.items())
