"""Find the past batches that a fit with ``batch=`` learns from."""

import functools

import numpy as np

from adframe._arrays import Array
from adframe._checks.history import MIN_BATCH_COUNT
from adframe._features import Chunk
from adframe._fitting.column_roles import hash_groups
from adframe._gate.batch_keys import BatchKey
from adframe._gate.history_builder import PastBatches
from adframe._messages import Parameter
from adframe._tables.partitions import Partitions
from adframe.errors import InputError

_MIN_MEDIAN_SIZE = 5


def read_batch_labels(key: BatchKey, chunk: Chunk) -> Array:
    """Hash each row's batch to a non-negative integer."""
    keys = key.read_keys(chunk)
    if any(column.has_nulls() for column in keys):
        raise InputError(
            t"{Parameter('batch')} has nulls. Assign a batch to every row, or drop those rows."
        )
    # Formatting is slow, and a batch's rows are usually consecutive.
    keys.columns = [f"key{index}" for index in range(keys.width)]
    runs = keys.to_struct().rle().struct.unnest() if len(keys) else None
    if runs is None:
        return np.zeros(0, np.int64)
    return np.repeat(hash_groups(runs["value"].struct.unnest()), runs["len"].to_numpy())


def _count_labels(key: BatchKey, max_count: int, chunk: Chunk) -> PastBatches:
    labels, counts = np.unique(read_batch_labels(key, chunk), return_counts=True)
    return PastBatches(labels[:max_count], counts[:max_count])


def _merge_batches(max_count: int, first: PastBatches, second: PastBatches) -> PastBatches:
    labels, indices = np.unique(np.append(first.labels, second.labels), return_inverse=True)
    counts = np.bincount(indices, np.append(first.row_counts, second.row_counts))
    return PastBatches(labels[:max_count], counts[:max_count].astype(np.int64))


def select_past_batches(key: BatchKey, partitions: Partitions, max_count: int) -> PastBatches:
    """Return the `max_count` batches with the smallest labels, which is a random sample."""
    results = partitions.map_partitions(functools.partial(_count_labels, key, max_count))
    batches = functools.reduce(functools.partial(_merge_batches, max_count), results)
    median_size, count = np.median(batches.row_counts), len(batches.labels)
    if count < MIN_BATCH_COUNT:
        raise InputError(
            t"{Parameter('batch')} gives {count} batch{'es' * (count != 1)}, and limits require "
            t"{MIN_BATCH_COUNT}. Use more history or a shorter period in {Parameter('every')}, or "
            t"exclude the column, so that consecutive rows are the history."
        )
    if median_size < _MIN_MEDIAN_SIZE:
        raise InputError(
            t"{Parameter('batch')} gives batches with a median size of {median_size:g}, and limits "
            t"require {_MIN_MEDIAN_SIZE} rows. For a time column, pass the period of a batch, such "
            t"as {Parameter('every', '1d')}."
        )
    return batches
