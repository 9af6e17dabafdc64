"""Each column's weight in distances."""

from collections.abc import Mapping

import numpy as np

from adframe._arrays import Array
from adframe._features.schema import FeatureSchema
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._validation import validate_range
from adframe.errors import InputError


def compute_feature_weights(
    weights: Mapping[str, float] | None,
    schema: FeatureSchema,
    full_schema: FeatureSchema | None = None,
) -> Array:
    """Return a weight for each column of a block: 1 unless it, or its Array column, is named.

    `weights` may name any column of `full_schema`, which includes the excluded empty columns.
    """
    if not weights:
        return np.ones(len(schema.feature_names))
    full_schema = full_schema or schema
    weights_by_name = {str(name): weight for name, weight in weights.items()}
    known_names = {*full_schema.column_names, *full_schema.feature_names}
    if unknown := [name for name in weights_by_name if name not in known_names]:
        raise InputError(
            t"{Parameter('weights')} names {format_names(unknown)}, not among the features "
            t"{format_names(schema.column_names)}."
        )
    for name, weight in weights_by_name.items():
        validate_range(f"The weight of {name!r}", weight, 0, np.finfo(float).max)
    result = np.array(
        [
            float(weights_by_name.get(feature, weights_by_name.get(column.name, 1)))
            for column in schema.columns_in_block_order
            for feature in column.feature_names
        ]
    )
    if not result.any():
        raise InputError(
            t"All {Parameter('weights')} are 0, so every distance would be 0. Set one above 0."
        )
    return result
