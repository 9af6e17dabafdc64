"""A progress bar on standard error, for long-running work."""

import sys
import time
from collections.abc import Iterable, Iterator

lazy from rich.console import Console
lazy from rich.progress import Progress

PROGRESS_DELAY_SECONDS = 0.5


def track_progress[ItemT](
    items: Iterable[ItemT], description: str, total: int | None, show: bool | None
) -> Iterator[ItemT]:
    """Yield `items`. With `show=None`, a bar appears only on a terminal, after a delay."""
    remaining, completed_count = iter(items), 0
    if not show:
        is_terminal = show is None and sys.stderr is not None and sys.stderr.isatty()
        deadline = time.monotonic() + PROGRESS_DELAY_SECONDS
        for item in remaining:
            yield item
            del item  # releases a large item before the next one is computed
            completed_count += 1
            if is_terminal and time.monotonic() > deadline:
                break
        else:
            return

    console = Console(stderr=True)
    with Progress(console=console, transient=not show, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, completed=completed_count)
        for item in remaining:
            yield item
            del item
            bar.advance(task)
