"""The fitted feature schema, and the encoding of columns as numbers."""

import polars as pl

from adframe._arrays import Array

# The output of a table adapter: a frame matched by name, or an array matched by position.
Chunk = pl.DataFrame | Array
