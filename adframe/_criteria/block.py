"""A range of encoded rows: the input of a criterion."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from adframe._arrays import Array, allocate_aligned, get_address, make_readonly_view
from adframe._criteria.statistics.moments import Moments
from adframe._kernels import columns
from adframe._search import Neighbors


class _MemoryLayout(NamedTuple):
    columns: Array  # the address and stride of each column
    ranges: Array  # the address and length of each contiguous range
    owners: list[Array]  # keeps those addresses valid


class Block:
    """Rows of unscaled feature values. A criterion receives only valid rows, which are finite.

    In a nullable feature, a null is replaced by the feature's center and marked in `is_null`.

    Attributes:
        groups: In the reference, each row's group as an integer; without ``groups=``, its index.
        neighbors: For a criterion with ``searches = True``, the ``distances`` and ``rows`` of the
            ``knn_k`` nearest training rows (1 with kNN disabled), and their ``mean`` distance.
    """

    groups: Array
    neighbors: Neighbors
    targets: Array  # in the reference, a column per target, if a criterion requires them
    nullable_columns: Array = np.zeros(0, np.intp)
    null_indicators: Array  # one Boolean column for each of `nullable_columns`

    def __init__(self, parts: Sequence[Array], numeric_count: int) -> None:
        """Wrap 1-D and 2-D `parts`, which hold `numeric_count` columns and then level codes."""
        self.parts, self.numeric_count = parts, numeric_count
        self._memory_layout: _MemoryLayout | None = None
        self._values: Array | None = None
        self._search_keys: Array | None = None

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: slice | Array) -> Self:
        parts = self.parts if self._values is None else self._get_materialized_parts()
        selected = type(self)([_take_rows(part, rows) for part in parts], self.numeric_count)
        if len(self.nullable_columns):
            selected.set_null_indicators(self.nullable_columns, self.null_indicators[rows])
        if hasattr(self, "groups"):
            selected.groups = self.groups[rows]
        if hasattr(self, "targets"):
            selected.targets = self.targets[rows]
        if hasattr(self, "neighbors"):
            selected.neighbors = Neighbors(*(field[rows] for field in self.neighbors))
        return selected

    def _get_materialized_parts(self) -> Sequence[Array]:
        return [self.values]

    def set_null_indicators(self, nullable_columns: Array, null_indicators: Array) -> Self:
        self.nullable_columns, self.null_indicators = nullable_columns, null_indicators
        return self

    def impute_nulls(self, nullable_columns: Array, fill_row: Array) -> Block:
        """Mark each NaN of `nullable_columns`, and replace it by its column's `fill_row` value."""
        rows, count = self._gather_rows(), len(nullable_columns)
        is_null = np.empty((len(rows), count), bool)
        keys = allocate_aligned((len(rows), rows.shape[1] + count), np.float64, np.empty)
        columns.impute_rows(rows, nullable_columns, fill_row, self.numeric_count, is_null, keys)
        block = Block([rows], self.numeric_count).set_null_indicators(nullable_columns, is_null)
        block._search_keys = keys
        return block

    @classmethod
    def from_search_keys(cls, keys: Array, numeric_count: int, nullable_columns: Array) -> Block:
        """Invert `search_keys`."""
        if not len(nullable_columns):
            return cls([keys], numeric_count)
        indicators = slice(numeric_count, numeric_count + len(nullable_columns))
        block = cls([np.delete(keys, indicators, axis=1)], numeric_count)
        block._search_keys = keys
        return block.set_null_indicators(nullable_columns, keys[:, indicators] != 0)

    @property
    def is_null(self) -> Array:
        """A Boolean array with the shape of `numbers`: where a null has been replaced."""
        is_null = np.zeros((len(self), self.numeric_count), bool)
        if len(self.nullable_columns):
            is_null[:, self.nullable_columns] = self.null_indicators
        return is_null

    def replace_nulls(self, values: Array, replacement: float) -> Array:
        """Return `values`, which has the shape of `numbers`, with `replacement` at each null."""
        return np.where(self.is_null, replacement, values) if len(self.nullable_columns) else values

    def restore_nulls(self) -> Array:
        """Return `values` with NaN at each null of a numeric feature."""
        if not len(self.nullable_columns):
            return self.values
        return np.hstack([self.replace_nulls(self.numbers, np.nan), self.levels])

    @property
    def numbers(self) -> Array:
        """The unscaled numeric features: a read-only float64 array with one row per row."""
        return self.values[:, : self.numeric_count]

    @property
    def levels(self) -> Array:
        """The categorical features, as indices into the fitted levels.

        An unseen level is -1. In a nullable feature, a null is the number of levels.
        """
        return self.values[:, self.numeric_count :]

    @property
    def values(self) -> Array:
        if self._values is None and _is_row_major(parts := self._get_numeric_parts()):
            self._values = make_readonly_view(parts[0])
        elif self._values is None:
            layout, _, parts = self._get_memory_layout()
            if len(parts) == 1 and parts[0].flags.c_contiguous:
                rows = parts[0].reshape(len(self), len(layout))
            else:
                rows = self._gather_rows()
            self._values = make_readonly_view(rows)
        return self._values

    def _gather_rows(self) -> Array:
        """Return a row-major copy of the values."""
        if _is_row_major(parts := self._get_numeric_parts()):
            return parts[0].copy()
        layout = self._get_memory_layout().columns
        rows = allocate_aligned((len(self), len(layout)), np.float64, np.empty)
        columns.gather_rows(layout, bool(layout[:, 1].max() == 1), rows)
        return rows

    @property
    def search_keys(self) -> Array:
        """The rows as the neighbor search compares them: numbers, null indicators, level codes.

        A null is then at the center and differs by 1 in its indicator, which adds z² + 1.
        """
        if not len(self.nullable_columns):
            return self.values
        if self._search_keys is None:
            self._search_keys = np.hstack([self.numbers, self.null_indicators, self.levels])
        return self._search_keys

    def _get_memory_layout(self) -> _MemoryLayout:
        if self._memory_layout is None:
            layout: list[int] = []  # flat, because NumPy converts tuples slowly
            ranges, owners = [], []
            for part in self._get_numeric_parts():
                if part.ndim == 1:
                    part = np.ascontiguousarray(part, np.float64)
                    layout += (address := get_address(part)), 1
                    ranges.append((address, len(part)))
                elif part.strides[0] == 8 and part.dtype == np.float64:  # column-major
                    address, stride = get_address(part), part.strides[1]
                    starts = [address + column * stride for column in range(part.shape[1])]
                    layout += _interleave_stride(starts, 1)
                    ranges += [(start, len(part)) for start in starts]
                else:
                    part = np.ascontiguousarray(part, np.float64)
                    address, width = get_address(part), part.shape[1]
                    layout += _interleave_stride(range(address, address + 8 * width, 8), width)
                    ranges.append((address, part.size))
                owners.append(part)
            pairs = np.array(layout, np.int64).reshape(-1, 2)
            self._memory_layout = _MemoryLayout(pairs, np.array(ranges), owners)
        return self._memory_layout

    def _get_numeric_parts(self) -> Sequence[Array]:
        return self.parts

    def compute_valid_mask(self) -> Array | None:
        """Return a mask of the rows whose values are all finite, or None if all rows are."""
        if columns.are_all_finite(self._get_memory_layout().ranges):
            return None
        return np.asarray(np.isfinite(self.values).all(axis=1))

    def compute_moments(self) -> Moments:
        moments = Moments.from_rows(self.values, self.numeric_count)
        for index, column in enumerate(self.nullable_columns):
            present_values = self.values[:, column][~self.null_indicators[:, index]]
            column_moments = Moments.from_rows(make_readonly_view(present_values[:, None]), 1)
            for field, value in zip(moments[1:], column_moments[1:], strict=True):
                field[column] = value[0]
        return moments

    def compute_squared_norms(
        self, scaling: Array, matrix: Array, *, triangular: bool = False
    ) -> Array:
        """Return ``|matrix @ ((row - scaling[0]) * scaling[1])|**2`` for each row of `numbers`.

        Unlike that of a BLAS product, the result does not depend on the other rows.
        """
        if padding := -len(matrix) % columns.PANEL_SIZE:
            matrix = np.concatenate([matrix, np.zeros((padding, self.numeric_count))])
        norms = np.empty(len(self) + columns.TILE_SIZE)
        columns.compute_squared_norms(
            self._get_memory_layout().columns,
            len(self),
            make_readonly_view(np.ascontiguousarray(scaling)),
            make_readonly_view(np.ascontiguousarray(matrix)),
            int(triangular),
            allocate_aligned((self.numeric_count, columns.TILE_SIZE), np.float64),
            norms,
        )
        return norms[: len(self)]


def _interleave_stride(addresses: Sequence[int], stride: int) -> list[int]:
    pairs = [stride] * (2 * len(addresses))
    pairs[::2] = addresses
    return pairs


def _is_row_major(parts: Sequence[Array]) -> bool:
    rows = parts[0]
    return (
        len(parts) == 1 and rows.ndim == 2 and rows.dtype == np.float64 and rows.flags.c_contiguous
    )


def _take_rows(part: Array, rows: slice | Array) -> Array:
    # `take` is faster than indexing, but copies a non-contiguous array first.
    if isinstance(rows, slice) or not part.flags.c_contiguous:
        return part[rows]
    return part.take(rows, axis=0)


class BitBlock(Block):
    """Fingerprints. `parts` holds the packed words and a mask of the valid rows."""

    @classmethod
    def from_packed(cls, packed: Array, is_valid: Array, bit_count: int) -> BitBlock:
        """Pad the bytes in `packed` to the multiple of 256 bits that the search requires."""
        padded = np.zeros((len(packed), -(-bit_count // 256) * 32), np.uint8)
        padded[:, : packed.shape[1]] = packed
        return cls([padded.view(np.int64), is_valid], bit_count)

    @property
    def search_keys(self) -> Array:
        return self.parts[0]

    def _unpack_bits(self) -> Array:
        return np.unpackbits(self.search_keys.view(np.uint8), axis=1, count=self.numeric_count)

    def _get_numeric_parts(self) -> Sequence[Array]:
        return [np.where(self.parts[1][:, None], self._unpack_bits(), np.nan)]

    def _get_materialized_parts(self) -> Sequence[Array]:
        return self.parts

    def compute_valid_mask(self) -> Array | None:
        return None if self.parts[1].all() else self.parts[1]

    def compute_moments(self) -> Moments:
        counts = np.zeros(self.numeric_count, np.int64)
        for start in range(0, len(self), 255):  # a uint8 sum of 255 rows cannot overflow
            counts += self[start : start + 255]._unpack_bits().sum(axis=0, dtype=np.uint8)
        mean = counts / max(len(self), 1)
        sd, present_counts = np.sqrt(mean * (1 - mean)), np.full(len(mean), len(self))
        return Moments(len(self), np.floor(mean), np.ceil(mean), mean, sd, present_counts)
