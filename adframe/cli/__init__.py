"""The ``adframe`` entry point: maps exceptions and signals to exit codes."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence

from adframe.cli._console import format_message, hide_secrets, print_error, redact_secrets
from adframe.errors import AdframeError, AdframeWarning
lazy from adframe.cli import _commands

__all__ = ["main"]

PASSED, FAILED, ERROR = 0, 1, 2
# A shell reports a signal as 128 plus its number.
HANGUP, INTERRUPTED, BROKEN_PIPE, TERMINATED = 129, 130, 141, 143
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit code: 1 only when data has failed the gate."""
    if arguments is None:
        _reduce_garbage_collection()
    with hide_secrets(sys.argv[1:] if arguments is None else arguments):
        try:
            with _handle_signals(), _print_warnings():
                return _run_app(arguments)
        except KeyboardInterrupt:
            return INTERRUPTED
        except BrokenPipeError:
            return BROKEN_PIPE
        except SystemExit as system_exit:
            return HANGUP if system_exit.code == HANGUP else TERMINATED
        except BaseException as error:  # A panic in Polars is not an Exception.
            if os.environ.get("ADFRAME_DEBUG"):
                print(redact_secrets(traceback.format_exc()), end="", file=sys.stderr)
            print_error("error", _format_error(error))
            return ERROR
        finally:
            _discard_unwritable_output()


def _reduce_garbage_collection() -> None:
    """Collections during imports and at exit would take a third of a small job's time."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _run_app(arguments: Sequence[str] | None) -> int:
    try:
        _commands.app(arguments, prog_name="adframe")
    except _commands.GateFailedError:
        return FAILED
    except SystemExit as system_exit:
        # Typer exits with 1 on a broken pipe or an abort, and here 1 has another meaning.
        if isinstance(system_exit.__context__, BrokenPipeError):
            return BROKEN_PIPE
        if system_exit.code:
            is_signal = system_exit.code in (HANGUP, INTERRUPTED, TERMINATED)
            return int(system_exit.code) if is_signal else ERROR
    return PASSED


def _format_error(error: BaseException) -> str:
    if isinstance(error, AdframeError):
        return format_message(error.message)
    if isinstance(error, OSError):
        return ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
    if isinstance(error, MemoryError):
        return "Out of memory."
    cause = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {cause} (set ADFRAME_DEBUG=1 for a traceback)"


@contextlib.contextmanager
def _handle_signals() -> Iterator[None]:
    """Unwind once on SIGINT, SIGTERM or SIGHUP, so that temporary files are removed."""

    def raise_interrupt(signal_number: int, _: object) -> None:
        # Polars reports a Ctrl-C too, and a second exception would abort the cleanup.
        if not isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
            raise (
                KeyboardInterrupt
                if signal_number == signal.SIGINT
                else SystemExit(128 + signal_number)
            )

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (
                member for member in signal.Signals if member.name in _SIGNAL_NAMES
            ):
                if signal.getsignal(signal_number) != signal.SIG_IGN:
                    stack.callback(
                        signal.signal, signal_number, signal.signal(signal_number, raise_interrupt)
                    )
        yield


@contextlib.contextmanager
def _print_warnings() -> Iterator[None]:
    def print_warning(message: Warning | str, *_: object, **__: object) -> None:
        text = message.message if isinstance(message, AdframeWarning) else str(message)
        print_error("warning", format_message(text))

    with warnings.catch_warnings(action="default", category=AdframeWarning):
        warnings.showwarning = print_warning
        yield


def _discard_unwritable_output() -> None:
    """Prevent a failed flush at interpreter shutdown from replacing the exit code."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
