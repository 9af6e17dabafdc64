"""Detect a forked process in which a Polars query would deadlock.

A fork copies Polars' thread pools without their threads. Scoring a numeric matrix uses neither
pool, so only the code that runs a query calls `validate_polars_threads`.
"""

import os
import threading

lazy import polars as pl

from adframe.errors import AdframeError

PROBE_TIMEOUT_SECONDS = 3.0


class _Probe:
    """Polars does not report whether its pools started before the fork, so this runs a query."""

    def __init__(self) -> None:
        self._lock, self._succeeded = threading.Lock(), threading.Event()
        self._has_started = False

    def _run_queries(self) -> None:
        query = pl.LazyFrame({"value": [2, 1]}).select(pl.col("value").sort(), other=1)
        query.collect(engine="in-memory")
        query.collect(engine="streaming")
        self._succeeded.set()

    def has_threads(self) -> bool:
        with self._lock:
            if not self._has_started:
                self._has_started = True
                threading.Thread(target=self._run_queries, daemon=True).start()
                self._succeeded.wait(PROBE_TIMEOUT_SECONDS)
        return self._succeeded.is_set()


_probe: _Probe | None = None


def _create_probe() -> None:
    global _probe
    _probe = _Probe()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_create_probe)


def validate_polars_threads() -> None:
    """Raise AdframeError if this process was forked after Polars started its threads."""
    if _probe is not None and not _probe.has_threads():
        raise AdframeError(
            "This call requires Polars' threads, which a process created with the 'fork' start "
            "method does not inherit. Use multiprocessing.get_context('spawn') or 'forkserver', "
            "or fit and load only after the fork."
        )
