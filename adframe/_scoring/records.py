"""Score one row, and return its output columns as JSON values."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from adframe._scoring.output_columns import STATUSES, get_output_schema
from adframe._scoring.scorer import ExactRows, RowScores, score_block
from adframe._state.domain_state import DomainState


def convert_to_json_value(value: Any) -> Any:
    """Convert NaN to None, infinity to the largest float, and a type that JSON lacks to text."""
    if isinstance(value, dict):
        return {key: convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [convert_to_json_value(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(sys.float_info.max, value)
    return value if isinstance(value, str | int | float | None) else str(value)


def compute_record_scores(state: DomainState, record: Mapping[str, Any]) -> RowScores:
    return score_block(state, state.record_encoder.encode_record(record), ExactRows.ALL)


def build_output_record(state: DomainState, scores: RowScores) -> dict[str, Any]:
    """Return the row that `build_output_frame` gives for the `scores` of one row."""
    if not len(scores.block):
        invalid_row = {"in_domain": False, "ad_status": "unknown", "ad_reason": "missing"}
        return dict.fromkeys(get_output_schema(state)) | invalid_row
    (statuses, p_values), mask = (
        state.classify_scores(scores.ood_scores),
        scores.reason_masks.item(),
    )
    record = {
        "in_domain": not mask,
        "ad_status": STATUSES[statuses.item()],
        "ood_score": min(scores.ood_scores.item(), sys.float_info.max),
        "ad_reason": state.reason_names[mask] if mask else None,
        "ad_pvalue": p_values.item(),
    }
    for entry, values in zip(state.fitted_criteria, scores.criterion_values, strict=True):
        if entry.has_output_column:
            value = values.item()
            record[f"ad_{entry.name}"] = (
                value if math.isfinite(value) else convert_to_json_value(value)
            )
    if state.requires_neighbors:
        nearest_rows = scores.block.neighbors.rows[:, 0]
        record["ad_nearest_train"] = nearest_rows.item()
        if state.id_dtype is not None:
            record["ad_nearest_id"] = convert_to_json_value(state.index.get_id(nearest_rows.item()))
    return record
