"""Message text that refers to parameters, so that each interface can use its own names."""

import dataclasses
from collections.abc import Callable, Iterator
from string.templatelib import Template, convert
from typing import Any, Self

NO_VALUE = sentinel("NO_VALUE")


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A parameter in a t-string. Python shows ``k``, ``k=5``, or ``k=...`` for an Ellipsis."""

    name: str
    value: Any = NO_VALUE

    def __str__(self) -> str:
        if self.value is NO_VALUE:
            return self.name
        return f"{self.name}={'...' if self.value is ... else repr(self.value)}"


class Message(str):
    """Text with Python's parameter names, which `render` can format for another interface.

    >>> message = Message(t"{Parameter('knn_k', 9)} exceeds the row count {1000:,}.")
    >>> print(message)
    knn_k=9 exceeds the row count 1,000.
    >>> message.render(lambda parameter: f"--{parameter.name} {parameter.value}")
    '--knn_k 9 exceeds the row count 1,000.'
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *sources: str | Parameter | Template) -> Self:
        parts = tuple(part for source in sources for part in _iterate_parts(source))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.parts

    def render(self, format_parameter: Callable[[Parameter], str]) -> str:
        return "".join(p if isinstance(p, str) else format_parameter(p) for p in self.parts)


def _iterate_parts(source: str | Parameter | Template) -> Iterator[str | Parameter]:
    if isinstance(source, Message):
        yield from source.parts
    elif not isinstance(source, Template):
        yield source
    else:
        for item in source:
            if isinstance(item, str):
                yield item
            elif isinstance(item.value, Message | Parameter | Template):
                yield from _iterate_parts(item.value)
            else:
                yield format(convert(item.value, item.conversion), item.format_spec)
