"""Find duplicate rows with a linear-probing hash table.

The table's length is a power of two. Each slot holds a row index, or -1 if it is empty.
"""

from adframe._arrays import Array
from adframe._kernels.jit import compile_inline, compile_kernel
from adframe._kernels.simd import I64, Emitter, Pointer, Value, define_intrinsic
from adframe._kernels.structs import QueryBatch, Segment
from adframe._kernels.top_k import insert_candidate

HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_PREFETCH_DISTANCE = 8  # the rows between consecutive stages of a lookup


@define_intrinsic()
def _prefetch_entry(emit: Emitter, array: Pointer, index: Value) -> None:
    (array.get_row(index.cast_to(I64)) if len(array.shape) == 2 else array + index).prefetch(0)


@compile_inline
def hash_row(words: Array, row: int) -> int:
    state = 0
    for column in range(words.shape[1]):
        word = words[row, column]
        word = (word ^ (word >> 32) ^ column << 20) * HASH_MULTIPLIER
        state += (word ^ word >> 29) * (2 * column + 1)
    return (state ^ state >> 32) * HASH_MULTIPLIER


@compile_kernel
def hash_rows(words: Array, table_size: int, slots: Array) -> None:
    """Write to `slots` the slot at which the lookup of each row of `words` starts."""
    for row in range(len(words)):
        slots[row] = (hash_row(words, row) >> 32) & (table_size - 1)


@compile_inline
def _find_slot(words: Array, row: int, slots: Array, keys: Array, table: Array) -> int:
    """Return the slot of the row of `keys` that equals `words[row]`, or else an empty slot."""
    last, slot = len(slots) - 1, slots[row]
    _prefetch_entry(table, slots[min(row + 2 * _PREFETCH_DISTANCE, last)])
    _prefetch_entry(keys, max(table[slots[min(row + _PREFETCH_DISTANCE, last)]], 0))
    while table[slot] >= 0:
        differences = 0
        for column in range(words.shape[1]):
            differences |= words[row, column] ^ keys[table[slot], column]
        if not differences:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compile_kernel
def factorize_rows(
    words: Array, slots: Array, table: Array, labels: Array, first_indices: Array
) -> int:
    """Label distinct rows in order of first occurrence, fill the empty `table`, and count them."""
    distinct_count = 0
    for row in range(len(words)):
        slot = _find_slot(words, row, slots, words, table)
        if table[slot] < 0:
            table[slot], first_indices[distinct_count], labels[row] = row, row, distinct_count
            distinct_count += 1
        else:
            labels[row] = labels[table[slot]]
    return distinct_count


@compile_kernel
def insert_duplicates(
    query_words: Array,
    slots: Array,
    point_words: Array,
    table: Array,
    segment: Segment,
    batch: QueryBatch,
    remaining: Array,
) -> int:
    """Complete the queries that equal k rows. List the others in `remaining`, and count them."""
    remaining_count, k = 0, batch.reduced_distances.shape[1]
    for query in range(len(query_words)):
        point, match_count = table[_find_slot(query_words, query, slots, point_words, table)], 0
        if point >= 0:
            for offset in range(segment.row_offsets[point], segment.row_offsets[point + 1]):
                match_count += segment.groups[offset] != batch.excluded_groups[query]
                if match_count == k:
                    break
        if match_count == k:
            deduplicate = batch.reduced_distances[query, 0] == 0
            insert_candidate(segment, point, 0.0, batch, query, deduplicate)
        else:
            remaining[remaining_count] = query
            remaining_count += 1
    return remaining_count
