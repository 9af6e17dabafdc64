"""The shared thread pool of a process.

Every caller, a Polars thread included, submits its tasks to the pool and waits, so that
concurrent calls cannot oversubscribe the cores and the main thread can always handle Ctrl-C.
"""

import collections
import contextlib
import functools
import itertools
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._parallel.executor import ItemFunction

MIN_TASK_SECONDS = 150e-6  # minimum work that justifies dispatch to another thread
_MAX_INLINE_SECONDS = 0.02  # maximum work on the calling thread, where Ctrl-C cannot cancel it
_POLL_SECONDS = 0.1


class _ThreadState(threading.local):
    is_serial = False
    stop_flag = np.zeros(1, np.int64)
    check_interrupt: Callable[[], None] | None = None
    next_check_time = 0.0


_state = _ThreadState()


def get_stop_flag() -> Array:
    """Return the flag that is set when the caller of this task has cancelled it."""
    return _state.stop_flag


@contextlib.contextmanager
def disable_parallelism() -> Iterator[None]:
    """Run tasks on the calling thread, for use under an external scheduler."""
    previous, _state.is_serial = _state.is_serial, True
    try:
        yield
    finally:
        _state.is_serial = previous


@contextlib.contextmanager
def poll_for_interrupt(check_interrupt: Callable[[], None]) -> Iterator[None]:
    """Call `check_interrupt`, which raises to cancel, while this thread waits for tasks."""
    previous, _state.check_interrupt = _state.check_interrupt, check_interrupt
    try:
        yield
    finally:
        _state.check_interrupt = previous


def get_thread_count(n_jobs: int | None) -> int:
    if _state.is_serial:
        return 1
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, pl.thread_pool_size() + 1 + (n_jobs or -1))


class _ThreadPool:
    """Daemon threads. A ThreadPoolExecutor rejects tasks once the main thread has exited."""

    def __init__(self, max_threads: int) -> None:
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._unstarted_threads = threading.Semaphore(max_threads)

    def submit[ResultT](self, task: Callable[[], ResultT]) -> Future[ResultT]:
        if self._unstarted_threads.acquire(blocking=False):
            threading.Thread(target=self._run_tasks, name="adframe", daemon=True).start()
        future: Future[ResultT] = Future()
        self._tasks.put((future, task))
        return future

    def _run_tasks(self) -> None:
        while True:
            self._run_task(*self._tasks.get())  # an idle thread holds no reference to a task

    @staticmethod
    def _run_task(future: Future[Any], task: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)


@functools.cache
def _get_pool(process_id: int, thread_count: int) -> _ThreadPool:
    """Return the pool of `process_id`. A pool created before a fork deadlocks in the child."""
    return _ThreadPool(thread_count)


def _run_serially(function: Callable[[Any], Any], item: Any, stop_flag: Array) -> Any:
    _state.is_serial, _state.stop_flag = True, stop_flag
    return function(item)


def _wait_for_result[ResultT](future: Future[ResultT]) -> ResultT:
    # Polars' signal handler restarts a plain wait, which Ctrl-C then could not end.
    while True:
        is_done = wait([future], timeout=_POLL_SECONDS).done
        if _state.check_interrupt and time.monotonic() > _state.next_check_time:
            _state.next_check_time = time.monotonic() + _POLL_SECONDS
            _state.check_interrupt()
        if is_done:
            return future.result()


def map_in_order[ItemT, ResultT](
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], n_jobs: int | None
) -> Iterator[ResultT]:
    """Map over `items` on the pool, with a bounded number of pending tasks."""
    if _state.is_serial:
        yield from map(function, items)
        return
    thread_count, stop_flag = get_thread_count(n_jobs), np.zeros(1, np.int64)
    pool = _get_pool(os.getpid(), thread_count)
    futures: collections.deque[Future[ResultT]] = collections.deque()
    try:
        for item in items:
            futures.append(pool.submit(functools.partial(_run_serially, function, item, stop_flag)))
            if len(futures) > 2 * thread_count:
                yield _wait_for_result(futures.popleft())
        while futures:
            yield _wait_for_result(futures.popleft())
    finally:
        stop_flag[0] = 1
        for future in futures:
            future.cancel()


def split_rows(
    row_count: int, max_rows: int, seconds_per_row: float, thread_count: int
) -> list[slice]:
    """Return equal slices of at most `max_rows` rows, the same number for each thread used."""
    max_threads = min(row_count, int(row_count * seconds_per_row / MIN_TASK_SECONDS))
    thread_count = max(1, min(thread_count, max_threads))
    task_count = thread_count * max(1, math.ceil(row_count / (max_rows * thread_count)))
    offsets = (row_count * index // task_count for index in range(task_count + 1))
    return list(itertools.starmap(slice, itertools.pairwise(offsets)))


def map_rows[ResultT](
    function: Callable[[Any], ResultT],
    rows: Any,
    max_rows: int,
    seconds_per_row: float,
    n_jobs: int | None,
) -> Iterable[ResultT]:
    """Apply `function` to slices of `rows`. `seconds_per_row` is an estimate."""
    tasks = split_rows(len(rows), max_rows, seconds_per_row, get_thread_count(n_jobs))
    if len(tasks) == 1 and len(rows) * seconds_per_row < _MAX_INLINE_SECONDS:
        return [function(rows)]
    return map_in_order(function, (rows[task] for task in tasks), n_jobs)


class ThreadExecutor:
    """Runs tasks in this process."""

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs, self.worker_count = n_jobs, get_thread_count(n_jobs)

    def map_items[ResultT](
        self, function: ItemFunction[ResultT], state: Any, items: list[Any]
    ) -> Iterator[ResultT]:
        return map_in_order(functools.partial(function, state), items, self.n_jobs)

    def run_item[ResultT](self, function: ItemFunction[ResultT], state: Any, item: Any) -> ResultT:
        return function(state, item)
