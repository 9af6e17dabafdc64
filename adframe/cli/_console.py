"""Console output: option names, secret redaction, escaping and progress."""

import contextlib
import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from adframe._messages import NO_VALUE, Message, Parameter
lazy from adframe._storage.redaction import redact_url

# Control characters other than tab and line feed, and those that reorder text.
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_OPTION_PARAMETERS = """
    borderline calibration_rows categorical coverage exclude features groups id knn_k
    knn_percentile knn_threshold knn_z leverage_intercept leverage_threshold max_outside metric
    min_rows missing n_jobs partition_by passed prefix progress random_state rejected scale
    store weights allow_unseen batch every by checks ignore conformal_alpha
"""
_OPTION_NAMES = {name: f"--{name.replace('_', '-')}" for name in _OPTION_PARAMETERS.split()} | {
    "criteria": "--criterion MODULE.CLASS",
    "extra_criteria": "--criterion",
    "k": "--neighbors",
    "storage_options": "--storage-option",
    "top": "--explain",
    "trusted": "--trust",
}

SECRET_KEY = re.compile(r"pass|secret|token|key|credential|connection_string|sig|auth", re.I)
_ASSIGNMENT = re.compile(r"""(?=(?<![\w-])([\w-]+)(?:=([^&]+)|"\s*:\s*"([^"]+)))""")
_SECRETS: ContextVar[Sequence[str]] = ContextVar("secrets", default=())


def hide_secrets(arguments: Sequence[str]) -> contextlib.AbstractContextManager[object]:
    """Within the block, `redact_secrets` removes the passwords and tokens in `arguments`."""
    secrets: set[str] = set()
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if "://" in argument:  # The secrets of a URL are the parts that `redact_url` masks.
            pattern = "(.+)".join(map(re.escape, redact_url(argument).split("***")))
            if match := re.fullmatch(pattern, argument):
                secrets.update(match.groups())
        if previous.startswith("--storage") or argument.startswith("--storage"):
            assignments = _ASSIGNMENT.findall(argument)
        else:
            assignments = _ASSIGNMENT.findall(argument.partition("://")[2].partition("?")[2])
        secrets.update(text or value for key, text, value in assignments if SECRET_KEY.search(key))
    return _SECRETS.set(sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True))


def redact_secrets(text: str) -> str:
    """Redact by value, because the messages of other libraries repeat URLs and options."""
    for secret in _SECRETS.get():
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda control: ascii(control[0])[1:-1], text)


def format_message(message: str) -> str:
    """Format parameters as options: ``missing="drop"`` becomes ``--missing drop``."""
    return Message(message).render(_format_option)


def _format_option(parameter: Parameter) -> str:
    option, value = _OPTION_NAMES.get(parameter.name), parameter.value
    if option is None:
        return str(parameter)
    if value is NO_VALUE or value is ... or value is True or parameter.name == "criteria":
        return option
    if parameter.name == "extra_criteria" and isinstance(value, list | tuple):
        return " ".join(f"{option} {_format_criterion(type(item))}" for item in value) or option
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    return f"{option} {'none' if value is None else shlex.quote(str(value))}"


def _format_criterion(criterion_class: type) -> str:
    module, name = criterion_class.__module__, criterion_class.__qualname__
    return name.lower() if module.partition(".")[0] == "adframe" else f"{module}.{name}"


def print_output(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    encoded = escape_control_characters(text).encode(encoding, "backslashreplace")
    print(encoded.decode(encoding), flush=True)


def print_json(document: Any) -> None:
    print_output(json.dumps(document, indent=2, allow_nan=False))


def print_error(kind: str, message: str) -> None:
    """Print one line to standard error. A write failure must not change the exit code."""
    line = escape_control_characters(" ".join(redact_secrets(message).splitlines()))
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            print(f"adframe: {kind}: {line}", file=sys.stderr)


@contextlib.contextmanager
def show_progress(description: str, show: bool | None) -> Iterator[Callable[[int], None] | None]:
    """Yield a row counter, or None if hidden. If `show` is None, it is shown on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if show is None else show):
        yield None
        return

    columns = SpinnerColumn(), "{task.description}", TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=not show, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=None)

        def add_rows(row_count: int) -> None:
            progress.advance(task, row_count)
            progress.update(
                task, description=f"{description}: {progress.tasks[0].completed:,.0f} rows"
            )

        yield add_rows
