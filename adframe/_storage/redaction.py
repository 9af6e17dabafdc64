"""Remove the credentials in a URL from messages and exceptions."""

import contextlib
import os
import re
import traceback
from collections.abc import Iterator
from urllib.parse import unquote

from adframe.errors import InputError

_MASK = "***"
# A password may contain an unescaped "@" or "/". A port number is not a password.
_PASSWORD = re.compile(r"://[^/:@]*:(?!\d+/|[\da-fA-F:]*\])((?:(?!://).)+)@")
# Azure URLs have the container name, which is no secret, in the position of a token.
_TOKEN = re.compile(r"(?<!abfs)(?<!abfss)(?<!wasb)(?<!wasbs)://([^/:@]+)@")
_QUERY = re.compile(r"://[^?]*\?(.*=.*)")
_MIN_QUERY_SECRET_LENGTH = 8


def redact_url(location: str | os.PathLike[str]) -> str:
    """Return `location` without its password, token or query string.

    >>> redact_url("https://ann:secret@host/model.adf?signature=abc")
    'https://ann:***@host/model.adf?***'
    """
    text = os.fspath(location)
    for pattern in (_PASSWORD, _TOKEN, _QUERY):
        for match in reversed(list(pattern.finditer(text))):
            text = text[: match.start(1)] + _MASK + text[match.end(1) :]
    return text


def _find_secrets(url: str) -> list[str]:
    """Return the credentials in `url`, both quoted and unquoted, longest first."""
    secrets = {*_PASSWORD.findall(url), *_TOKEN.findall(url)}
    for query in _QUERY.findall(url):
        values = (pair.partition("=")[2] for pair in query.split("&"))
        secrets |= {query, *(value for value in values if len(value) >= _MIN_QUERY_SECRET_LENGTH)}
    return sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True)


def _format_chain(error: BaseException | None) -> str:
    """Format `error` and its causes, including the contexts that a traceback suppresses."""
    errors: list[BaseException] = []
    while error is not None and error not in errors:
        errors.append(error)
        error = error.__cause__ or error.__context__
    return "".join(line for each in errors for line in traceback.format_exception_only(each))


@contextlib.contextmanager
def redact_errors(location: str | os.PathLike[str]) -> Iterator[None]:
    """Replace an exception whose chain contains a credential of `location` by a redacted one."""
    try:
        yield
    except Exception as error:
        secrets, chain = _find_secrets(os.fspath(location)), _format_chain(error)
        if not any(secret in chain for secret in secrets):
            raise
        message = str(error)
        for secret in secrets:
            message = message.replace(secret, _MASK)
        # Other libraries' exception classes cannot be constructed from a message.
        is_builtin = isinstance(error, OSError) and type(error).__module__ == "builtins"
        replacement = (
            type(error)(message)
            if is_builtin or isinstance(error, InputError)
            else OSError(f"{type(error).__name__}: {message}")
        )
        try:
            raise replacement from None
        finally:
            replacement.__context__ = None
