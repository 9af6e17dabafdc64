"""Directory listings, glob matching and local copies, for local paths and fsspec URLs."""

import contextlib
import fnmatch
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

# Maps each entry of a directory to whether it is a directory.
type Listing = dict[str, bool]


class LocalStorage:
    """The local file system. Paths use forward slashes, and each directory is listed once."""

    def __init__(self, temp_directory: Path) -> None:
        self.temp_directory = temp_directory
        self._listings: dict[str, Listing] = {}

    def path_exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_directory(self, path: str) -> bool:
        return Path(path).is_dir()

    def resolve_path(self, path: str) -> str:
        return Path(path).resolve().as_posix()

    def format_path(self, path: str) -> str:
        return path

    def open_file(self, path: str) -> IO[bytes]:
        return Path(path).open("rb")

    def fetch_files(self, paths: Sequence[str]) -> list[Path]:
        """Return a local file that supports multiple reads for each of `paths`."""
        return [Path(path) if Path(path).is_file() else self._copy_file(path) for path in paths]

    def copy_stream(self, stream: IO[bytes]) -> Path:
        with tempfile.NamedTemporaryFile(dir=self.temp_directory, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        return Path(copy.name)

    def list_directory(self, directory: str) -> Listing:
        if directory not in self._listings:
            self._listings[directory] = self._read_listing(directory)
        return self._listings[directory]

    def contains_entry(self, directory: str, name: str) -> bool:
        """Test for one entry without listing `directory`, which may be large or unreadable."""
        if directory in self._listings:
            return name in self._listings[directory]
        with contextlib.suppress(PermissionError):
            return self.path_exists(posixpath.join(directory, name))
        return False

    def get_ancestors(self, path: str) -> list[str]:
        """Return the parent directories of the resolved `path`, innermost first."""
        parent = posixpath.dirname(path)
        return [] if parent in ("", path) else [parent, *self.get_ancestors(parent)]

    def match_pattern(self, pattern: str) -> Iterator[tuple[str, bool]]:
        """Yield the matches of `pattern`, and whether each is a directory.

        A component that names an existing entry is literal: ``run[1]/*.csv`` matches in ``run[1]``.
        """
        parts = pattern.split("/")
        index = next((i for i, part in enumerate(parts) if re.search(r"[*?[]", part)), None)
        if index is not None:
            base = "/".join(parts[:index]) or ("/" if index else "")
            if self.is_directory(base):
                yield from self.match_parts(base, [part for part in parts[index:] if part])

    def match_parts(self, directory: str, parts: list[str]) -> Iterator[tuple[str, bool]]:
        part, *remaining = parts
        listing = self.list_directory(directory)
        visible = [name for name in listing if not name.startswith(".")]
        if part == "**":
            yield from self.match_parts(directory, remaining or ["*"])
            names, remaining = visible, parts
        else:
            names = [part] if part in listing else fnmatch.filter(visible, part)
        for name in names:
            path = posixpath.join(directory, name)
            if not remaining:
                yield path, listing[name]
            elif listing[name]:
                yield from self.match_parts(path, remaining)

    def _read_listing(self, directory: str) -> Listing:
        with os.scandir(directory or ".") as entries:
            return {entry.name: entry.is_dir() for entry in entries}

    def _copy_file(self, path: str) -> Path:
        with self.open_file(path) as stream:
            return self.copy_stream(stream)


class RemoteStorage(LocalStorage):
    """An fsspec file system. Files are downloaded to `temp_directory` once."""

    def __init__(self, temp_directory: Path, filesystem: Any, url_prefix: str) -> None:
        super().__init__(temp_directory)
        self._filesystem, self._url_prefix = filesystem, url_prefix

    def path_exists(self, path: str) -> bool:
        # Unlike `exists`, `info` distinguishes a missing file from an access error.
        try:
            self._filesystem.info(path)
        except FileNotFoundError:
            return False
        return True

    def is_directory(self, path: str) -> bool:
        return self.path_exists(path) and self._filesystem.info(path)["type"] == "directory"

    def resolve_path(self, path: str) -> str:
        return path

    def format_path(self, path: str) -> str:
        return self._url_prefix + path

    def open_file(self, path: str) -> IO[bytes]:
        return self._filesystem.open(path, "rb")

    def fetch_files(self, paths: Sequence[str]) -> list[Path]:
        directory = Path(tempfile.mkdtemp(dir=self.temp_directory))
        copies = [directory / str(index) for index in range(len(paths))]
        for path, copy in zip(paths, copies, strict=True):
            self._filesystem.get_file(path, str(copy))
        return copies

    def get_ancestors(self, path: str) -> list[str]:
        # An HTTP path is a complete URL, and its prefixes are not directories.
        return [] if "://" in path else super().get_ancestors(path)

    def _read_listing(self, directory: str) -> Listing:
        return {
            posixpath.basename(path): entry["type"] == "directory"
            for entry in self._filesystem.ls(directory, detail=True)
            if (path := entry["name"].rstrip("/")) != directory
        }
