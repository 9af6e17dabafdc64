"""Send a large object to each Dask worker once, with recovery from the loss of a worker.

Scattered data is lost with its worker, and a large literal in a graph causes a warning and is sent
again with every job. The scheduler retains submitted fragments and can recompute the object.
"""

import asyncio
import dataclasses
import pickle
import secrets
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import cloudpickle
import dask
from dask.delayed import Delayed
from dask.task_spec import Alias, DataNode

_FRAGMENT_BYTES = 8_000_000  # under distributed's warning for large graphs
_MIN_BROADCAST_BYTES = 200_000


@dataclasses.dataclass
class _Broadcast:
    """Equal content may pickle to different bytes, so each object has a unique `name`."""

    name: str = dataclasses.field(default_factory=lambda: f"adframe-{secrets.token_hex(16)}")
    futures_by_client: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def future_key(self) -> tuple[str, int]:
        """A Dask frame refers to a Delayed by this key, so its tasks need no further copy."""
        return self.name, 0

    @property
    def is_submitted(self) -> bool:
        return not all(future.cancelled() for future in list(self.futures_by_client.values()))


_broadcasts_by_state: weakref.WeakKeyDictionary[Any, _Broadcast] = weakref.WeakKeyDictionary()


def get_current_client() -> Any:
    """Return the distributed client that `compute` would use, if any."""
    scheduler = dask.base.get_scheduler() if "distributed" in sys.modules else None
    return getattr(scheduler, "__self__", None)


def _unpickle_state(sizes: list[int], *fragments: bytes) -> Any:
    payload, buffers, start = memoryview(b"".join(fragments)), [], 0
    for size in sizes:
        buffers.append(payload[start : start + size])
        start += size + -size % 8
    return pickle.loads(buffers[0], buffers=buffers[1:])


def _split_buffers(buffers: list[memoryview]) -> Iterator[bytes]:
    """Yield the buffers, each padded to 8-byte alignment, in fragments of equal size."""
    fragment = bytearray()
    for buffer in buffers:
        for start in range(0, len(buffer), _FRAGMENT_BYTES):
            fragment += buffer[start : start + _FRAGMENT_BYTES]
            if len(fragment) >= _FRAGMENT_BYTES:
                yield bytes(fragment[:_FRAGMENT_BYTES])
                del fragment[:_FRAGMENT_BYTES]
        fragment += bytes(-len(buffer) % 8)
    yield bytes(fragment)


def _get_broadcast(state: Any) -> _Broadcast:
    """Only a state whose class has a `token` is immutable, so that jobs can share its copies."""
    if not hasattr(type(state), "token"):
        return _Broadcast()
    return _broadcasts_by_state.setdefault(state, _Broadcast())


def _submit_state(state: Any, broadcast: _Broadcast) -> Any:
    """Return a live future of `state`, or None if it is small or there is no client."""
    if (client := get_current_client()) is None:
        return None
    futures = broadcast.futures_by_client
    if client.id in futures and not futures[client.id].cancelled():
        return futures[client.id]
    futures.pop(client.id, None)  # its release must precede the reuse of its key
    arrays: list[pickle.PickleBuffer] = []
    header = cloudpickle.dumps(state, protocol=5, buffer_callback=arrays.append)
    buffers = [memoryview(header), *(array.raw() for array in arrays)]
    sizes = [len(buffer) for buffer in buffers]
    if sum(sizes) < _MIN_BROADCAST_BYTES:
        return None
    fragment_name = f"adframe-fragment-{secrets.token_hex(16)}"
    fragments = [
        client.submit(bytes, fragment, key=(fragment_name, index))
        for index, fragment in enumerate(_split_buffers(buffers))
    ]
    futures[client.id] = client.submit(_unpickle_state, sizes, *fragments, key=broadcast.future_key)
    return futures[client.id]


def broadcast_state(state: Any) -> Any:
    """Return a Dask reference to `state`, for a job that starts now."""
    broadcast = _get_broadcast(state)
    if (future := _submit_state(state, broadcast)) is not None:
        return future
    return dask.delayed(state, name=broadcast.name, traverse=False)


class _BroadcastNode(DataNode):  # type: ignore[misc]
    """A literal for local schedulers. It is broadcast when a client pickles the graph."""

    block_fusion = True  # a fused task would not declare its dependency on the future

    def __init__(self, state: Any) -> None:
        self.broadcast = _get_broadcast(state)
        super().__init__(self.broadcast.name, state)

    def __dask_tokenize__(self) -> Any:
        return self.key

    def __reduce__(self) -> Any:
        # On an event loop, it is the scheduler that sends this node to a worker.
        is_client = asyncio._get_running_loop() is None
        if is_client and _submit_state(self.value, self.broadcast) is not None:
            return Alias, (self.key, self.broadcast.future_key)
        return super().__reduce__()


class _DeferredState(Delayed):  # type: ignore[misc]
    @property
    def dask(self) -> Any:
        """A scheduler in the client's process gets this object in place of its pickled copy."""
        node = self._dask[self.key]
        is_scheduler = threading.current_thread().name.startswith("Dask-Offload")
        if is_scheduler and isinstance(node, _BroadcastNode) and node.broadcast.is_submitted:
            return {self.key: Alias(self.key, node.broadcast.future_key)}
        return self._dask


def defer_broadcast(state: Any) -> Delayed:
    """Return a reference to `state` for a lazy result, which may outlive the client's futures."""
    node = _BroadcastNode(state)
    return _DeferredState(node.key, {node.key: node})
