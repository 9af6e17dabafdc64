"""Convert a Polars Series to and from an Arrow IPC stream in a uint8 array."""

import numpy as np
import polars as pl
lazy import pyarrow as pa

from adframe._arrays import Array


def encode_series(series: pl.Series) -> Array:
    return np.frombuffer(series.to_frame().write_ipc_stream(None).getbuffer(), np.uint8)


def decode_series(stream: Array) -> pl.Series:
    """Validate `stream` and return its Series. PyArrow reads in place, and Polars would copy."""
    table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
    table.validate(full=True)
    return pl.DataFrame(table).to_series()
