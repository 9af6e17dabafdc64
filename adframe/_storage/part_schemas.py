"""Unify the schemas of part files whose types were inferred partition by partition."""

import collections
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile

from adframe._storage.paths import Location, get_filesystem
from adframe._storage.table_writer import FORMATS, PartFile, TableWriter, get_suffix
from adframe.errors import InputError

_BATCH_ROWS = 4096


def _get_value_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def _unify_types(name: str, types: list[pa.DataType]) -> pa.DataType:
    types = [dtype for dtype in types if dtype != pa.null()] or [pa.null()]
    if not all(map(pa.types.is_dictionary, types)):
        types = list(map(_get_value_type, types))
    try:
        schemas = [pa.schema({name: dtype}) for dtype in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(name).type
    except pa.ArrowException as error:
        raise InputError(
            f"The column {name!r} has incompatible types in different partitions: "
            f"{', '.join(map(str, types))}. Cast it with astype()."
        ) from error


def infer_column_types(parts: Sequence[PartFile]) -> dict[str, pa.DataType]:
    """Return each column's common type. An all-null part counts only if all parts are null."""
    declared: dict[str, dict[pa.DataType, None]] = collections.defaultdict(dict)
    observed: dict[str, dict[pa.DataType, None]] = collections.defaultdict(dict)
    for part in parts:
        for field in part.schema:
            column_types = observed if field.name in part.non_null_columns else declared
            column_types[field.name][field.type] = None
    types = {name: list(each) for name, each in (declared | observed).items()}
    for name in declared.keys() - observed.keys():
        types[name] = [dtype for dtype in types[name] if dtype != pa.null()][:1]
    return {name: _unify_types(name, each) for name, each in types.items()}


def select_schema(parts: Sequence[PartFile], types: dict[str, pa.DataType]) -> pa.Schema:
    """Return the schema for all `parts`, with the pandas metadata of the closest one."""
    if len({frozenset(part.schema.names) for part in parts}) > 1:
        raise InputError(
            "The Dask partitions have different column or index names. Make them match `meta`."
        )
    closest = max(
        (part.schema for part in parts),
        key=lambda schema: sum(field.type == types[field.name] for field in schema),
    )
    return pa.schema([field.with_type(types[field.name]) for field in closest], closest.metadata)


def _cast_column(column: Any, field: pa.Field) -> Any:
    if column.null_count == len(column):
        return pa.nulls(len(column), field.type)
    try:
        if pa.types.is_dictionary(field.type) and not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise InputError(
            f"The column {field.name!r} is {column.type} in one partition, and cannot be cast to "
            f"the common type {field.type}: {error}. Cast it with astype()."
        ) from error


def _read_batches(file: IO[bytes], file_format: str) -> Iterator[pa.RecordBatch]:
    if file_format == "parquet":
        return ParquetFile(file, pre_buffer=False).iter_batches(_BATCH_ROWS, use_threads=False)
    reader = pa.ipc.open_file(file)
    return map(reader.get_batch, range(reader.num_record_batches))


def rewrite_part(location: Location, schema: pa.Schema) -> None:
    """Replace the Parquet or IPC file at `location` by one with `schema`."""
    filesystem, path = get_filesystem(location)
    with TableWriter(location) as writer:
        writer.write(schema.empty_table())
        with filesystem.open(path, "rb") as file:
            for batch in _read_batches(file, FORMATS[get_suffix(location)]):
                columns = [_cast_column(batch[field.name], field) for field in schema]
                writer.write(pa.Table.from_arrays(columns, schema=schema))
        writer.commit()
