"""The features that the members read, which may differ from those of the domain."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._features import Chunk
from adframe._features.encoding import encode_valid_rows
from adframe._features.schema import FeatureSchema
from adframe._features.selection import validate_metric
from adframe._fitting.column_statistics import infer_column_widths
from adframe._messages import Parameter
from adframe._scoring.tasks import resolve_input_columns
from adframe._state.domain_state import DomainState
from adframe._tables import TableAdapter, open_table
from adframe.errors import InputError


@dataclasses.dataclass(frozen=True)
class ModelFeatures:
    """Encodes rows for the members, with NaN for a null.

    Attributes:
        own_schema: None if the members read the domain's features.
        nullable_indices: The columns of a block in which the members accept a null.
    """

    domain: DomainState
    own_schema: FeatureSchema | None = None
    nullable_indices: tuple[int, ...] = ()

    @property
    def schema(self) -> FeatureSchema:
        return self.own_schema or self.domain.schema

    @property
    def column_names(self) -> list[str]:
        """The columns that the members or the domain read."""
        return list(dict.fromkeys(self.schema.column_names + self.domain.schema.column_names))

    @property
    def can_have_nulls(self) -> bool:
        """Whether a row that is valid for the domain can have a null or infinite feature."""
        return self.own_schema is not None or bool(self.domain.schema.is_nullable.any())

    def resolve_columns(self, table: TableAdapter) -> list[str]:
        """Validate `table`, and return the columns to read."""
        schema, names = self.own_schema, table.column_names
        if schema is None or (table.is_positional and schema.array_width):
            return resolve_input_columns(self.domain, table)
        if table.is_positional:
            raise InputError(
                "The model and its domain read different columns, so an array is ambiguous. Pass "
                "a table with column names."
            )
        columns = schema.get_required_columns(names)
        schema.validate_dtypes(table.get_dtypes(columns), names)
        return list(dict.fromkeys(columns + resolve_input_columns(self.domain, table)))

    def select_fields(self, record: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the feature fields of `record`, or all if it lacks one, for the error's hint."""
        if not isinstance(record, Mapping):
            raise InputError(
                t"{Parameter('record')} must map column names to values, got a "
                t"{type(record).__name__}. For several rows, use predict() or annotate()."
            )
        names = self.column_names
        has_all_names = all(name in record for name in names)
        return {name: record[name] for name in names} if has_all_names else record

    def encode_rows(self, chunk: Chunk, domain_block: Block, valid_indices: Array | None) -> Block:
        """Encode the rows of `chunk` at `valid_indices`, which `domain_block` holds."""
        if self.own_schema is not None:
            block = self.own_schema.encode_chunk(chunk)
            return block if valid_indices is None else block[valid_indices]
        if not (self.can_have_nulls and len(domain_block)):
            return domain_block
        values = np.array(domain_block.restore_nulls())
        levels = values[:, domain_block.numeric_count :]
        levels[levels == [column.null_code for column in self.schema.categorical_columns]] = np.nan
        return Block([values], domain_block.numeric_count)

    def find_invalid_values(self, block: Block) -> Array | None:
        """Return a mask of the values that the members reject, or None if there is none."""
        if not (self.can_have_nulls and len(block)) or block.compute_valid_mask() is None:
            return None
        mask, indices = ~np.isfinite(block.values), list(self.nullable_indices)
        mask[:, indices] = np.isinf(block.values[:, indices])
        return mask if mask.any() else None

    def select_valid_rows(self, chunk: Chunk) -> tuple[Block, Array]:
        """Return the rows that both the domain and the members accept, and their indices."""
        domain_block, valid_indices = encode_valid_rows(self.domain.schema, chunk)
        block = self.encode_rows(chunk, domain_block, valid_indices)
        indices = np.arange(len(block)) if valid_indices is None else valid_indices
        if (invalid_values := self.find_invalid_values(block)) is None:
            return block, indices
        positions = np.flatnonzero(~invalid_values.any(axis=1))
        return block[positions], indices[positions]

    def find_first_invalid_row(self, chunk: Chunk) -> tuple[int, str] | None:
        """Return the index of the first invalid row, and the reason."""
        _, indices = self.select_valid_rows(chunk)
        if (index := int(np.count_nonzero(indices == np.arange(len(indices))))) == len(chunk):
            return None
        row = chunk[index : index + 1]
        domain_block, _ = encode_valid_rows(self.domain.schema, row)
        if not len(domain_block):
            return index, self.domain.schema.describe_invalid_row(row, 0)
        block = self.encode_rows(row, domain_block, None)
        feature = int(np.asarray(self.find_invalid_values(block)).argmax())
        is_null = np.isnan(block.values[0, feature])
        reason = "null or NaN, which the model does not accept" if is_null else "infinite"
        return index, f"column {self.schema.feature_names[feature]!r} is {reason}"


def learn_feature_schema(schema: FeatureSchema, chunk: Chunk) -> FeatureSchema:
    """Set the widths and levels of `schema` from the training rows in `chunk`."""
    is_packed = [column.kind for column in schema.columns] == ["packed"]
    metric, table = "tanimoto" if is_packed else "euclidean", open_table(chunk)
    with contextlib.closing(table.cache_partitions(table.column_names, None, False)) as partitions:
        schema = infer_column_widths(schema, partitions, metric)
    validate_metric(list(schema.columns), metric)
    texts = zip(schema.categorical_columns, schema.format_categorical_columns(chunk), strict=True)
    levels = {column.name: tuple(sorted(text.drop_nulls().unique())) for column, text in texts}
    columns = (dataclasses.replace(c, levels=levels.get(c.name, ())) for c in schema.columns)
    return dataclasses.replace(schema, columns=tuple(columns), is_fingerprint=is_packed)
