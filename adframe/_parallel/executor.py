"""The interface of a task executor."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

type ItemFunction[ResultT] = Callable[[Any, Any], ResultT]


class Executor(Protocol):
    """Runs `function(state, item)` in this process or on the cluster that stores the table."""

    worker_count: int

    def map_items[ResultT](
        self, function: ItemFunction[ResultT], state: Any, items: list[Any]
    ) -> Iterator[ResultT]: ...

    def run_item[ResultT](
        self, function: ItemFunction[ResultT], state: Any, item: Any
    ) -> ResultT: ...
