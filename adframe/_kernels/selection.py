"""Insert, select and sort the entries of a top-k list."""

from adframe._arrays import Array
from adframe._kernels.jit import compile_kernel
from adframe._kernels.simd import I64, Emitter, Pointer, Value, Variable, define_intrinsic
from adframe._kernels.structs import QueryBatch

SORT_STACK_SIZE = 64  # the shorter range is sorted first, so each level at least halves it
_MAX_INSERTION_SORT_SIZE = 10
_LANES = 4  # the entries that an insertion moves at once

type EmittedBatch = QueryBatch[Pointer, Value]
type _Entry = list[Value]


class TopKList:
    """The entries of one query. Non-negative distances are ordered like their bits."""

    def __init__(self, batch: EmittedBatch, query: Value) -> None:
        arrays = batch.reduced_distances, batch.neighbor_indices
        self._fields = [array.get_row(query).view_as(I64) for array in arrays]

    def __getitem__(self, index: Value) -> _Entry:
        return self.load(index, 1)

    def __setitem__(self, index: Value, entry: _Entry) -> None:
        for field, value in zip(self._fields, entry, strict=True):
            (field.store_unmasked if value.lanes > 1 else field.store)(index, value)

    def load(self, index: Value, lanes: int) -> _Entry:
        return [field.load(index, lanes) for field in self._fields]


def is_nearer(left: _Entry, right: _Entry) -> Value:
    return left[0] - (left[1] < right[1]).cast_to(I64) < right[0]


def _partition_list(
    emit: Emitter, batch: EmittedBatch, query: Value, start: Value, stop: Value
) -> Value:
    """Partition without branches around the median of three entries, and return its index."""
    entries, last, end = TopKList(batch, query), stop - 1, Variable(start)
    left, middle, right = (start + ((last - start) * quarter >> 2) for quarter in (1, 2, 3))
    is_ascending = is_nearer(entries[left], entries[middle])
    outer = (is_ascending ^ is_nearer(entries[left], entries[right])).select(left, right)
    median = (is_ascending ^ is_nearer(entries[middle], entries[right])).select(outer, middle)
    pivot, entries[median] = entries[median], entries[last]
    with emit.loop(start, last) as index:
        entry = entries[index]
        entries[index], entries[end.value] = entries[end.value], entry
        end.value += is_nearer(entry, pivot).cast_to(I64)
    entries[last], entries[end.value] = entries[end.value], pivot
    return end.value


_partition_range = define_intrinsic(int)(_partition_list)


def select_nearest(emit: Emitter, batch: EmittedBatch, query: Value) -> None:
    """Reduce the list of `query` to its k nearest entries, and copy the k-th to the last column."""
    start, stop = emit.make_variable(I64, 0), Variable(batch.list_sizes[query])
    with emit.loop_while(lambda: stop.value - start.value > 1):
        pivot = _partition_list(emit, batch, query, start.value, stop.value)
        start.value = (pivot < batch.k).select(pivot + 1, start.value)
        stop.value = (pivot >= batch.k - 1).select(pivot, stop.value)
    entries = TopKList(batch, query)
    entries[batch.reduced_distances.shape[1] - 1] = entries[batch.k - 1]
    batch.list_sizes[query] = batch.k


def insert_sorted(emit: Emitter, entries: TopKList, size: Value, entry: _Entry) -> None:
    """Insert `entry` into `size` sorted entries, and discard the farthest.

    Every entry is rewritten, so that no branch or store address depends on the insertion rank.
    """
    vector_start = size & _LANES - 1
    carries = [Variable(value) for value in entry]  # the farther of `entry` and the previous entry
    with emit.loop(0, vector_start) as rank:
        old = entries[rank]
        is_shifted = is_nearer(entry, old)
        mask = is_shifted.cast_to(I64) * -1
        swaps = [(carry.value ^ value) & mask for carry, value in zip(carries, old, strict=True)]
        entries[rank] = [value ^ swap for value, swap in zip(old, swaps, strict=True)]
        for carry, swap in zip(carries, swaps, strict=True):
            carry.value ^= swap
    carries = [Variable(carry.value.splat(_LANES)) for carry in carries]
    entry = [value.splat(_LANES) for value in entry]
    with emit.loop(vector_start, size, _LANES) as rank:
        old, new = entries.load(rank, _LANES), []
        is_shifted = is_nearer(entry, old)
        for carry, inserted, value in zip(carries, entry, old, strict=True):
            farther = is_shifted.select(value, inserted)
            previous = carry.value.shuffle_lanes(farther, [*range(_LANES - 1, 2 * _LANES - 1)])
            new.append(is_shifted.select(previous, value))
            carry.value = farther
        entries[rank] = new


@define_intrinsic()
def _sort_by_insertion(
    emit: Emitter, batch: EmittedBatch, query: Value, start: Value, stop: Value
) -> None:
    entries = TopKList(batch, query)
    with emit.loop(start + 1, stop) as index:
        entry, rank = entries[index], Variable(index)
        with emit.loop_while(lambda: rank.value > start) as exit_unless:
            previous = entries[rank.value - 1]
            exit_unless(is_nearer(entry, previous))
            entries[rank.value] = previous
            rank.value -= 1
        entries[rank.value] = entry


@compile_kernel
def sort_lists(batch: QueryBatch, stack: Array) -> None:
    """Sort the k nearest entries of each long list into its first k columns."""
    for query in range(len(batch.list_sizes)):
        stack[0, 0], stack[0, 1], top = 0, batch.list_sizes[query], 1
        while top and not batch.stop_flag[0]:
            top -= 1
            start, stop = stack[top, 0], stack[top, 1]
            if stop - start <= _MAX_INSERTION_SORT_SIZE:
                _sort_by_insertion(batch, query, start, stop)
            elif start < batch.k:
                pivot = _partition_range(batch, query, start, stop)
                is_left_shorter = pivot - start < stop - pivot
                left, right = top + is_left_shorter, top + 1 - is_left_shorter
                stack[left, 0], stack[left, 1] = start, pivot
                stack[right, 0], stack[right, 1] = pivot + 1, stop
                top += 2
