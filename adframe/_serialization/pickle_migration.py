"""Redirect the private names in pickles of adframe 1.0.0 while they are loaded."""

import contextlib
import pickle
import pkgutil
import threading
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from adframe._serialization.legacy_pickles import PUBLIC_CLASSES, STUB_CLASSES, convert_estimator
from adframe.errors import SavedFileError

_lock = threading.Lock()
_active_count = 0
_originals: list[tuple[Any, str, Any]] = []
# joblib subclasses the pure Python unpickler.
_PythonUnpickler: Any = pickle._Unpickler
_find_python_class = _PythonUnpickler.find_class


def _find_legacy_class(module: str, name: str) -> Any:
    """Return the replacement of a 1.0.0 global, or None."""
    if not _active_count:  # a module that was first imported in the block may keep `_load`
        return None
    if (module, name) in PUBLIC_CLASSES:
        return pkgutil.resolve_name(f"adframe:{name}")
    return STUB_CLASSES.get((module, name))


class _MigratingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _find_legacy_class(module, name) or super().find_class(module, name)


def _find_class(unpickler: Any, module: str, name: str) -> Any:
    return _find_legacy_class(module, name) or _find_python_class(unpickler, module, name)


def _load(file: Any, **options: Any) -> Any:
    return _MigratingUnpickler(file, **options).load()


def _load_bytes(data: Any, /, **options: Any) -> Any:
    return _load(BytesIO(data), **options)


@contextlib.contextmanager
def migrate_pickles() -> Iterator[None]:
    """Load estimators that adframe 1.0.0 pickled. Dump or save them again afterward.

    Outside the block, such a pickle raises ModuleNotFoundError or SavedFileError.
    Inside the block, ``pickle.load``, ``pickle.loads`` and ``joblib.load`` convert them, in all
    threads. Call the first two as attributes of ``pickle``: they are replaced until the block
    ends. Like any pickle, these files can execute code, so load only those that you trust::

        with adframe.migrate_pickles():
            pipeline = joblib.load("pipeline.joblib")
        joblib.dump(pipeline, "pipeline.joblib")
    """
    global _active_count
    with _lock:
        if not _active_count:
            for owner, name, replacement in (
                (pickle, "load", _load),
                (pickle, "loads", _load_bytes),
                (_PythonUnpickler, "find_class", _find_class),
            ):
                _originals.append((owner, name, getattr(owner, name)))
                setattr(owner, name, replacement)
        _active_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            while _originals and not _active_count:
                setattr(*_originals.pop())


def convert_legacy_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert the instance attributes that 1.0.0 pickled to the current pickled state."""
    state = attributes.get("_state")
    is_redirected = state is None or type(state) in STUB_CLASSES.values()
    if not (_active_count and is_redirected):
        raise SavedFileError(
            "This estimator was pickled by adframe 1.0.0. Call pickle.load or joblib.load inside "
            "`with adframe.migrate_pickles():`, and then dump or save it again."
        )
    return convert_estimator(attributes)
