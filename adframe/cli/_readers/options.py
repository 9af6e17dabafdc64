"""Reader options, column requirements and size limits."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from adframe import _formatting
from adframe._formatting import quote_text
from adframe.errors import InputError, emit_warning

MAX_COLUMNS = 50_000
MAX_LINE_LENGTH = 10_000_000

_UNNAMED_COLUMN = re.compile(r"Unnamed: \d+")


@dataclass(frozen=True)
class ReadOptions:
    """The layout of a text file or worksheet. None selects automatic detection."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    header: bool | None = None
    names: Sequence[str] = ()
    skip_rows: int = 0
    missing: Collection[str] | None = None
    sheet: str | None = None
    text_as_missing: bool = False


@dataclass(frozen=True)
class ColumnRequirements:
    """The columns that a command reads, by their canonical names.

    Attributes:
        features: Required, in order. Numbers, unless they are in ``categories`` or ``arrays``.
        categories: Required categorical columns, with their known levels.
        arrays: Vector features, which text formats do not support.
        required: Other required columns, which are not converted.
        excluded: Those of `required` whose values are not used.
        optional: Columns whose names are normalized if they are present.
        is_default_numeric: Every unlisted column is a numeric feature.
        keep_all_columns: Whether to read unlisted columns.
        match_by_position: Whether a headerless file can be matched to `features` by index.
        hint: Appended to the error message for a non-numeric cell.
        is_nullable: Whether a missing value in a feature can leave its row valid.
        partition_names: Columns that the path supplies, which the file may lack.
    """

    features: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    arrays: Collection[str] = ()
    required: Sequence[str] = ()
    excluded: Collection[str] = ()
    optional: Sequence[str] = ()
    is_default_numeric: bool = False
    keep_all_columns: bool = True
    match_by_position: bool = False
    hint: str = ""
    is_nullable: Callable[[str], bool] = lambda name: False
    partition_names: Collection[str] = ()

    @property
    def file_column_names(self) -> list[str]:
        return [name for name in self._required_names if name not in self.partition_names]

    @property
    def _required_names(self) -> list[str]:
        return list(dict.fromkeys([*self.features, *self.categories, *self.required]))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._required_names, *self.optional]))

    def select_numeric_names(self, columns: Sequence[str]) -> list[str]:
        """Return the names in `columns` that must be numeric."""
        numeric = {*self.features} - {*self.categories, *self.arrays}
        if self.is_default_numeric:
            numeric |= {*columns} - {*self.names}
        return [name for name in columns if name in numeric]

    def normalize_names(self, columns: Sequence[str]) -> list[str]:
        """Return `columns`, matched to `names` regardless of case and whitespace."""
        if len(columns) > MAX_COLUMNS:
            raise make_column_limit_error(len(columns))
        if any("\0" in column for column in columns):
            raise InputError("its header contains NUL bytes. If it is text, pass --encoding.")
        if duplicates := [name for name, count in Counter(columns).items() if count > 1]:
            raise InputError(
                f"more than one column is named {quote_names(duplicates)}. Rename them."
            )
        present_names, requested_names = set(columns), set(self.names)
        variants = defaultdict(list)
        for column in columns:
            if column not in requested_names:
                variants[normalize_name(column)].append(column)
        renamed = {}
        for name in self.names:
            if name not in present_names and (matches := variants.pop(normalize_name(name), None)):
                if len(matches) > 1:
                    raise InputError(f"{quote_names(matches)} could each be {name!r}. Rename one.")
                renamed[matches[0]] = name
                present_names.add(name)
        if missing_names := [name for name in self.file_column_names if name not in present_names]:
            raise InputError(
                f"missing column{'s' * (len(missing_names) > 1)} "
                f"{quote_names(missing_names)}. Its columns are {quote_names(columns)}. "
                "Columns are matched by name; --header with --names renames those of a text file."
            )
        columns = [renamed.get(column, column) for column in columns]
        if self.is_default_numeric:
            validate_no_unnamed_columns(
                [c for c in columns if c not in requested_names and _UNNAMED_COLUMN.fullmatch(c)]
            )
        return columns


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def quote_names(names: Iterable[str]) -> str:
    return _formatting.format_names(list(names), 50, quote_text)


def emit_file_warning(file: str, message: str) -> None:
    emit_warning(f"{file}: {message}")


def validate_no_unnamed_columns(columns: Sequence[str]) -> None:
    """Raise InputError if any unnamed `columns` would implicitly become features."""
    if columns:
        raise InputError(
            f"{quote_names(columns)} has no name and may be a saved row index. "
            f"Exclude it with --exclude {quote_text(columns[0])}, or name it."
        )


def make_column_limit_error(count: int) -> InputError:
    return InputError(
        f"{count:,} columns are more than the limit of {MAX_COLUMNS:,}. "
        "Store long vectors as one Array column of a Parquet file."
    )
