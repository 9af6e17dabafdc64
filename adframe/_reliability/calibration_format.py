"""Map a postprocessor and the held-out rows to and from the saved format."""

import numpy as np
import polars as pl

from adframe._arrays import NamedArrays
from adframe._reliability.domain_columns import ORIGIN_FIELDS
from adframe._reliability.ensemble.prediction import EnsemblePrediction
from adframe._reliability.model_state import HeldOut
from adframe._reliability.uncertainty.calibration import Calibrator
from adframe._reliability.uncertainty.conformal import ConformalScores
from adframe._reliability.uncertainty.error_model import ErrorModel
from adframe._reliability.uncertainty.postprocessors import (
    ClassificationPostprocessor,
    LabeledPredictions,
    Postprocessor,
    RegressionPostprocessor,
)
from adframe._serialization.fields import Content
from adframe._storage.archive import ArchiveSection
from adframe._storage.format_checks import (
    get_choice,
    get_field,
    get_number,
    read_array,
    require_indices,
    require_valid,
)
from adframe._storage.series_codec import decode_series, encode_series

_ERROR_MODEL_KEYS = ("intercept", "spread_weight", "distance_weight", "distance_threshold")


def _read_series(arrays: NamedArrays, name: str) -> pl.Series:
    stream = read_array(arrays, name, np.uint8, None)
    decode_series(stream)  # validates the offsets, but only Polars restores every dtype
    return pl.read_ipc_stream(stream.tobytes()).to_series()


def describe_postprocessor(postprocessor: Postprocessor) -> tuple[Content, NamedArrays]:
    settings: Content = {"alpha": postprocessor.alpha}
    arrays = {}
    # Thresholds are arrays because they may be infinite, which JSON cannot represent.
    if postprocessor.thresholds is not None:
        arrays["limit" if postprocessor.classes is None else "limits"] = postprocessor.thresholds
    if (scores := postprocessor.conformal_scores) is not None:
        arrays["conformal/scores"], arrays["conformal/groups"], arrays["conformal/classes"] = scores
    if isinstance(postprocessor, RegressionPostprocessor):
        if not postprocessor.has_expected_error:
            return settings | {"floor": postprocessor.error_model.intercept}, arrays
        record = dict(zip(_ERROR_MODEL_KEYS, map(float, postprocessor.error_model), strict=True))
        return settings | {"error_model": record, "error_scale": postprocessor.error_scale}, arrays
    arrays["classes"] = encode_series(postprocessor.classes)
    if postprocessor.calibrator is not None:
        for index, curve in enumerate(postprocessor.calibrator.curves):
            arrays[f"curves/{index}"] = curve
    return settings | {"ci": float(postprocessor.ci), "method": postprocessor.method}, arrays


def restore_postprocessor(settings: Content, arrays: NamedArrays) -> Postprocessor:
    classes = _read_series(arrays, "classes") if "classes" in arrays else None
    require_valid(classes is None or len(classes) > 1, "classes", "have at least 2 values")
    name, count = ("limit", 1) if classes is None else ("limits", len(classes))
    fields = {
        "alpha": get_number(settings, "alpha", 1, nullable=True),
        "thresholds": read_array(arrays, name, np.float64, count) if name in arrays else None,
        "conformal_scores": _restore_scores(ArchiveSection(arrays, "conformal/"), count),
    }
    if classes is None:
        return RegressionPostprocessor(**fields, **_restore_error_model(settings))
    method, calibrator = get_choice(settings, "method", "sigmoid", "isotonic", None), None
    if ArchiveSection(arrays, "curves/"):
        shape = {"sigmoid": (2,), "isotonic": (2, None)}[method]
        curves = tuple(
            read_array(arrays, f"curves/{index}", np.float64, *shape)
            for index in range(1 if count == 2 else count)
        )
        require_valid(all(curve.size for curve in curves), "curves", "not be empty")
        calibrator = Calibrator(method, curves)
    ci = get_number(settings, "ci", 100)
    return ClassificationPostprocessor(
        classes=classes, ci=ci, method=method, calibrator=calibrator, **fields
    )


def _restore_error_model(settings: Content) -> Content:
    if "floor" in settings:  # format version 1
        error_model = ErrorModel(intercept=get_number(settings, "floor"))
        return {"error_model": error_model, "has_expected_error": False}
    record = get_field(settings, "error_model", dict)
    error_model = ErrorModel(*(get_number(record, key) for key in _ERROR_MODEL_KEYS))
    is_positive = error_model.intercept > 0 and error_model.distance_threshold > 0
    require_valid(is_positive, "error_model", "have a positive intercept and distance_threshold")
    scale = get_number(settings, "error_scale", nullable=True)
    return {"error_model": error_model, "error_scale": scale}


def _restore_scores(arrays: NamedArrays, class_count: int) -> ConformalScores | None:
    if not arrays:
        return None
    scores = read_array(arrays, "scores", np.float64, None)
    class_indices = read_array(arrays, "classes", np.int64, len(scores))
    require_indices("classes", class_indices, 0, class_count)
    groups = read_array(arrays, "groups", np.int64, len(scores))
    return ConformalScores(scores, groups, class_indices)


def describe_held_out(held_out: HeldOut) -> NamedArrays:
    rows = held_out.rows
    return {
        **({} if rows.origins is None else {"origins": rows.origins}),
        "opinion": np.stack([rows.prediction.mean, rows.prediction.std]),
        "truth": rows.y_true,
        "groups": rows.groups,
        "domain_scores": np.stack([rows.distances, rows.ood_scores]),
        "status": encode_series(held_out.status),
        "folds": held_out.folds,
    }


def restore_held_out(arrays: NamedArrays, output_count: int) -> HeldOut:
    status = _read_series(arrays, "status")
    require_valid(len(status) and status.dtype == pl.String, "status", "contain strings")
    row_count = len(status)
    y_true = read_array(arrays, "truth", np.float64 if output_count == 1 else np.int64, row_count)
    if output_count > 1:
        require_indices("truth", y_true, 0, output_count)
    mean, std = read_array(arrays, "opinion", np.float64, 2, row_count, output_count)
    groups = read_array(arrays, "groups", np.int64, row_count)
    distances, ood_scores = np.zeros(row_count), np.full(row_count, np.nan)  # format version 1
    if "domain_scores" in arrays:
        distances, ood_scores = read_array(arrays, "domain_scores", np.float64, 2, row_count)
    origins = None
    if "origins" in arrays:
        origins = read_array(arrays, "origins", np.float64, row_count, len(ORIGIN_FIELDS))
    prediction = EnsemblePrediction(mean, std)
    rows = LabeledPredictions(prediction, y_true, groups, distances, ood_scores, origins)
    return HeldOut(rows, status, read_array(arrays, "folds", np.int64, row_count))
