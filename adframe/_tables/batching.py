"""Read batches, and limit their bytes: a schema does not give the size of text or list values."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl

MAX_BATCH_BYTES = 16 << 20
_END_MARKER = "\x1fadframe_is_end"
_TRUNCATION_MESSAGE = (
    "The query ended before its last row, after a panic that Polars printed to stderr."
)


def iterate_batches(frame: pl.LazyFrame, row_count: int | None = None) -> Iterator[pl.DataFrame]:
    """Stream `frame` in batches of `row_count` rows, and raise if its query does not finish.

    `collect_batches` ends without an error after a panic, so a marker row follows the last row.
    """
    parts = (
        frame.with_columns(pl.lit(False).alias(_END_MARKER)),
        pl.LazyFrame({_END_MARKER: [True]}),
    )
    marked = pl.concat(parts, how="diagonal")
    is_finished = False
    for batch in marked.collect_batches(chunk_size=row_count):
        markers = batch.drop_in_place(_END_MARKER)
        is_finished = is_finished or (len(markers) > 0 and markers[-1])
        if len(rows := batch[:-1] if is_finished else batch):
            yield rows
    if not is_finished:
        raise pl.exceptions.PanicException(_TRUNCATION_MESSAGE)


def iterate_scan_batches(frame: pl.LazyFrame, row_count: int) -> Iterator[pl.DataFrame]:
    """Do the same by counting rows, for a scan whose metadata has their number.

    A marker column would make Polars buffer about 400 MB more of a wide table.
    """
    remaining_count = frame.select(pl.len()).collect().item()
    for batch in filter(len, frame.collect_batches(chunk_size=row_count)):
        remaining_count -= len(batch)
        yield batch
    if remaining_count > 0:
        raise pl.exceptions.PanicException(_TRUNCATION_MESSAGE)


def has_variable_size(dtype: Any) -> bool:
    if isinstance(dtype, pl.Array):
        return has_variable_size(dtype.inner)
    return isinstance(dtype, pl.String | pl.Binary) or dtype.is_nested()


def split_by_size[BatchT: Any](
    batch: BatchT, get_size: Callable[[BatchT], float], max_rows: int | None = None
) -> Iterator[BatchT]:
    """Yield at least one slice of `batch`, each of about `MAX_BATCH_BYTES` or less."""
    for rows in slice_rows(batch, max_rows or len(batch)):
        slice_count = max(1, round(get_size(rows) / MAX_BATCH_BYTES))
        yield from slice_rows(rows, -(-len(rows) // slice_count))


def slice_rows(batch: Any, row_count: int) -> Iterator[Any]:
    indexer, row_count = getattr(batch, "iloc", batch), max(row_count, 1)
    for start in range(0, max(len(batch), 1), row_count):
        yield indexer[start : start + row_count]


def group_by_size[BatchT: Any](
    batches: Iterable[BatchT], get_size: Callable[[BatchT], float]
) -> Iterator[list[BatchT]]:
    """Regroup `batches` into lists of about `MAX_BATCH_BYTES`: a search is faster on many rows."""
    buffered: list[BatchT] = []
    buffered_bytes = 0.0
    for batch in batches:
        for rows in split_by_size(batch, get_size):
            buffered.append(rows)
            buffered_bytes += get_size(rows) + 16 * len(rows)  # narrow rows still produce results
            if buffered_bytes >= MAX_BATCH_BYTES:
                yield buffered
                buffered, buffered_bytes = [], 0
    if buffered:
        yield buffered
