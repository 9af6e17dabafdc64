"""Stop the tasks of a failed Dask job. Dask raises an error while other tasks still run."""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError

from adframe._parallel.dask_broadcast import get_current_client

_POLL_SECONDS = 0.02
_lock = threading.Lock()
_running_job_ids: list[str] = []  # one entry for each task that runs in this process
_cancelled_job_ids: set[str] = set()


def raise_if_cancelled(job_id: str) -> None:
    if job_id in _cancelled_job_ids:
        raise CancelledError(f"The job {job_id} was cancelled.")


@contextlib.contextmanager
def register_task(job_id: str) -> Iterator[None]:
    """Count the block as a running task of `job_id`. It does not start after cancellation."""
    with _lock:
        raise_if_cancelled(job_id)
        _running_job_ids.append(job_id)
    try:
        yield
    finally:
        with _lock:
            _running_job_ids.remove(job_id)


def _cancel_tasks(job_id: str) -> bool:
    """Cancel `job_id` in this process, and return whether any of its tasks is still running."""
    with _lock:
        _cancelled_job_ids.add(job_id)
        return job_id in _running_job_ids


def _cancel_worker_tasks(job_id: str) -> bool:
    if (client := get_current_client()) is not None:
        # An unreachable scheduler must not replace the job's error.
        with contextlib.suppress(Exception):
            return any(client.run(_cancel_tasks, job_id, on_error="ignore").values())
    return False


@contextlib.contextmanager
def start_job() -> Iterator[str]:
    """Yield a job id. If the block raises, cancel the job's tasks and wait until they stop."""
    job_id = secrets.token_hex(8)
    try:
        yield job_id
    except BaseException:
        while _cancel_tasks(job_id) or _cancel_worker_tasks(job_id):
            time.sleep(_POLL_SECONDS)
        raise
