"""Adapters that map and reduce the chunks of a table, one for each table library."""

from adframe._tables.base import ChunkTask, TableAdapter
from adframe._tables.dispatch import open_table
from adframe._tables.polars import build_expression

__all__ = ["ChunkTask", "TableAdapter", "build_expression", "open_table"]
