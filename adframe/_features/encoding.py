"""Select the valid rows of a chunk, and locate the invalid ones."""

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._features import Chunk
from adframe._features.schema import FeatureSchema


def encode_valid_rows(schema: FeatureSchema, chunk: Chunk) -> tuple[Block, Array | None]:
    """Return the valid rows and their indices, which are None if all rows are valid."""
    return select_valid_rows(schema.encode_chunk(chunk))


def select_valid_rows(block: Block) -> tuple[Block, Array | None]:
    if (valid_mask := block.compute_valid_mask()) is None:
        return block, None
    valid_indices = np.flatnonzero(valid_mask)
    return block[valid_indices], valid_indices


def find_first_invalid_row(
    schema: FeatureSchema, chunk: Chunk, valid_indices: Array | None
) -> tuple[int, str] | None:
    """Return the index of the first invalid row, and the reason."""
    if valid_indices is None:
        return None
    row = int(np.count_nonzero(valid_indices == np.arange(len(valid_indices))))
    return row, schema.describe_invalid_row(chunk, row)
