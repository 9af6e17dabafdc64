"""Parsing of option values. The library validates their ranges."""

import contextlib
import csv
import io
import itertools
import json
import pkgutil
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import adframe
from adframe.cli._console import SECRET_KEY
from adframe.errors import InputError

_CLASS_NAMES = "Range", "Standardization", "Mahalanobis", "PCA", "PLS", "Dissimilarity"
CRITERIA = {name.lower(): name for name in _CLASS_NAMES}
ALL_CHECKS = "all"


def expand_bare_checks(arguments: Sequence[str]) -> list[str]:
    """Give ``--checks`` its default value where it has none, which Typer does not support."""
    return [
        f"--checks={ALL_CHECKS}"
        if argument == "--checks" and not re.fullmatch(r"[\w, ]*", following)
        else argument
        for argument, following in itertools.pairwise([*arguments, "-"])
    ]


def parse_names(options: Sequence[str] | None) -> list[str]:
    """Split comma-separated `options`, with CSV quoting."""
    rows = csv.reader(options or (), skipinitialspace=True)
    return [name for row in rows for name in row if name]


def parse_setting(text: str) -> Any:
    """Return `text` as an int, a float, None for ``none``, or a lowercase string."""
    for convert in (int, float):
        with contextlib.suppress(ValueError):
            return convert(text)
    return None if text.lower() == "none" else text.lower()


def parse_tolerance(text: str) -> Any:
    number = parse_setting(text.removesuffix("%"))
    if text.endswith("%"):
        if not (isinstance(number, int | float) and 0 <= number < 100):
            raise InputError(f"--max-outside {text} is not a percentage below 100.")
        return float(Decimal(text[:-1]) / 100)  # 0.7% of 1,000 rows must be 7, not 6.99...
    if isinstance(number, float) and number >= 1:
        raise InputError(
            f"--max-outside {text} is neither a row count nor a fraction below 1. "
            f"For a percentage, write {text}%."
        )
    if isinstance(number, str) and number != "expected":
        raise InputError(
            "--max-outside takes a row count (25), a fraction (0.1 or 10%), expected or none, "
            f"not {text!r}."
        )
    return number


def parse_assignments(option: str, items: Sequence[str]) -> dict[str, Any]:
    """Parse ``NAME=VALUE`` items. A value such as ``0.01/0.99`` is a tuple."""
    values = {}
    for item in items:
        name, _, text = item.rpartition("=")
        if not name:
            raise InputError(f"{option} takes NAME=VALUE, not {item!r}.")
        values[name] = (
            tuple(map(parse_setting, text.split("/"))) if "/" in text else parse_setting(text)
        )
    return values


def parse_storage_options(items: Sequence[str] | None) -> dict[str, Any]:
    """Parse ``KEY=VALUE`` items. Booleans, integers and JSON objects are converted."""
    options = {}
    for item in items or ():
        key, separator, text = item.partition("=")
        # The item is not in the messages, because it can contain a password.
        if not (key and separator):
            raise InputError("--storage-option takes KEY=VALUE.")
        is_scalar = re.fullmatch(r"true|false|0|[1-9][0-9]*", text, re.IGNORECASE)
        try:
            if text.startswith("{"):
                options[key] = json.loads(text)
            else:
                is_converted = is_scalar and not SECRET_KEY.search(key)
                options[key] = json.loads(text.lower()) if is_converted else text
        except ValueError:
            raise InputError(f"The value of --storage-option {key} is not valid JSON.") from None
    return options


def resolve_criterion_class(name: str) -> Any:
    if name.lower() in CRITERIA:
        return getattr(adframe, CRITERIA[name.lower()])
    if "." not in name:
        raise InputError(
            f"--criterion takes {', '.join(CRITERIA)} or a custom module.Class, not {name!r}."
        )
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--criterion {name} could not be imported: {error}") from error


def parse_criterion(text: str) -> Any:
    """Instantiate a criterion from `text`, such as ``pca:n_components=3,confidence=0.99``."""
    name, _, options = text.partition(":")
    try:
        return resolve_criterion_class(name)(
            **parse_assignments("--criterion", parse_names([options]))
        )
    except TypeError as error:
        raise InputError(f"--criterion {text}: {error}") from error


def parse_separator(text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and not (len(text) == 1 and text.isascii() and text not in '"\r\n\0'):
        raise InputError(f"--separator takes one ASCII character or 'tab', not {text!r}.")
    return text


def parse_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError:
        raise InputError(f"--encoding {name} is unknown. Try cp1252 or utf-16.") from None
    # utf-8-sig accepts an optional byte order mark.
    return "utf-8-sig" if name.lower() in ("utf-8", "utf8") else name
