"""Run a fit's passes on Dask. Dask schedules the cores, so each task is single-threaded."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import dask

from adframe._parallel.dask_broadcast import broadcast_state, get_current_client
from adframe._parallel.executor import ItemFunction
from adframe._parallel.thread_pool import disable_parallelism, get_thread_count


def call_single_threaded[ResultT](function: Callable[..., ResultT], *arguments: Any) -> ResultT:
    with disable_parallelism():
        return function(*arguments)


def make_literal(value: Any) -> Any:
    return dask.delayed(value, traverse=False)


class DaskExecutor:
    def __init__(self) -> None:
        client = get_current_client()
        thread_count = sum(client.nthreads().values()) if client else get_thread_count(None)
        self.worker_count = max(1, thread_count)

    def compute_tasks(self, tasks: list[Any], tasks_per_worker: int) -> Iterator[Any]:
        """Compute `tasks` in batches, which bounds the results that the client stores."""
        for batch in itertools.batched(tasks, tasks_per_worker * self.worker_count, strict=False):
            yield from dask.compute(*batch)

    def map_items[ResultT](
        self, function: ItemFunction[ResultT], state: Any, items: list[Any]
    ) -> Iterator[ResultT]:
        references = broadcast_state(function), broadcast_state(state)
        call = dask.delayed(call_single_threaded)
        tasks = [call(*references, make_literal(item)) for item in items]
        return self.compute_tasks(tasks, tasks_per_worker=32)

    def run_item[ResultT](self, function: ItemFunction[ResultT], state: Any, item: Any) -> ResultT:
        return next(self.map_items(function, state, [item]))
