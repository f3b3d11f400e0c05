"""Packs objects for a worker that has none of the user's files.

Code that is not installed travels by value, and its source travels with it, since the worker compiles
from source.
"""

from __future__ import annotations

import contextlib
import io
import linecache
import marshal
import pickle
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle

from stadt.errors import StadtError
from stadt.frontend.source import _text
from stadt.runtime.origins import is_library, is_ours

_REPEATABLE = 2  # the bytes of later versions of marshal depend on reference counts
_registry_lock = threading.Lock()


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.sources: dict[str, str] = {}

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, types.CodeType):
            return super().reducer_override(obj)
        if obj.co_filename not in self.sources:
            self.sources[obj.co_filename] = _text(obj, {})
        return marshal.loads, (marshal.dumps(obj, _REPEATABLE),)  # cloudpickle would drop the file's name


def _users_modules() -> Iterator[types.ModuleType]:
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if isinstance(file, str) and file.endswith(".py") and not (is_library(file) or is_ours(file)):
            yield from [module] if module.__name__ == name else []


@contextlib.contextmanager
def _by_value() -> Iterator[None]:
    """cloudpickle's registry is global, and is left as it was."""
    with _registry_lock, contextlib.ExitStack() as restore:
        already = cloudpickle.list_registry_pickle_by_value()
        for module in _users_modules():
            if module.__name__ not in already:
                cloudpickle.register_pickle_by_value(module)
                restore.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def packed(value: Any, what: str) -> bytes:
    file = io.BytesIO()
    packer = _Packer(file)
    try:
        with _by_value():
            packer.dump(value)
    except (TypeError, pickle.PicklingError) as error:
        raise StadtError(
            f"{what} cannot be sent to the workers: {error}",
            "Keep open files, locks and clients out of it, and out of the globals that it uses.",
        ) from error
    return pickle.dumps((packer.sources, file.getvalue()), pickle.HIGHEST_PROTOCOL)


class Parcel:
    """What `packed` made, opened on a worker. Dask passes it on to another in the same way."""

    def __init__(self, data: bytes) -> None:
        sources, body = pickle.loads(data)
        for file, text in sources.items():
            if text:  # with no time stamp, linecache never looks for the file
                linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        self.contents, self._size = pickle.loads(body), len(data)

    def __sizeof__(self) -> int:
        """Dask runs a task where most of its input is."""
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (packed(self.contents, "a worker's data"),)
