"""Packs objects for a worker that has none of the user's files.

Code that is not installed travels by value, and its source travels with it, since the worker compiles
from source. So do the derivative rules that the user has registered for it.
"""

from __future__ import annotations

import contextlib
import functools
import io
import linecache
import marshal
import pickle
import random
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from stadt.distributed._randomness import GENERATORS, Generator, global_generators, without_state
from stadt.driver.arguments import location_of
from stadt.errors import StadtError
from stadt.frontend.source import _text
from stadt.runtime.origins import is_library, is_ours
from stadt.specialise.calls.custom_rules import Rule, _parts, _rules, set_rule
from stadt.transforms.user_rules import _UserRule

_UNPICKLABLE = (TypeError, ValueError, pickle.PicklingError)
_SIGNS_OF_GLOBAL_DRAWS = frozenset({"random", "rvs", "sample"})  # among the names that code uses
_registry_lock = threading.Lock()


@functools.lru_cache(maxsize=4096)
def _marshalled(code: types.CodeType, file: str) -> bytes:
    """Kept, since the bytes depend on reference counts and must repeat. Equal code may be from two files."""
    return marshal.dumps(code)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.sources: dict[str, str] = {}
        self.met: dict[int, Any] = {}
        self.may_draw = False  # from a global generator, which no pickle holds

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, types.CodeType):
            self.met[id(obj)] = obj
            if any(obj is generator for generator in global_generators()):
                self.may_draw = True
                return _global_generator, (isinstance(obj, random.Random),)
            self.may_draw |= obj is random or obj is np.random
            return without_state(obj) if isinstance(obj, GENERATORS) else super().reducer_override(obj)
        self.may_draw |= _may_draw(obj)
        if obj.co_filename not in self.sources:
            self.sources[obj.co_filename] = _text(obj, {})
        return marshal.loads, (_marshalled(obj, obj.co_filename),)  # cloudpickle would drop the file's name


def _global_generator(is_pythons: bool) -> Generator:
    return global_generators()[is_pythons]


def _may_draw(code: types.CodeType) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return not _SIGNS_OF_GLOBAL_DRAWS.isdisjoint(code.co_names) or any(map(_may_draw, inner))


def _can_be_named(callee: Any) -> bool:
    """A ctypes function cannot. A worker that meets one has no rule for it, and refuses."""
    try:
        cloudpickle.dumps(callee)
    except _UNPICKLABLE:
        return False
    return True


def _rules_to_send(packer: _Packer) -> list[tuple[Any, Rule]]:
    """The user's rules for what has been packed, and for installed functions, which any code may reach."""

    def is_needed(callee: Any) -> bool:
        function, instance = _parts(callee)
        if id(function) in packer.met or id(callee) in packer.met:
            return instance is None or id(instance) in packer.met
        where = location_of(function)
        is_installed = instance is None and (where is None or is_library(where.file))
        return bool(packer.sources) and is_installed and _can_be_named(callee)

    written = [(callee, rule) for callee, rule in list(_rules.values()) if isinstance(rule, _UserRule)]
    return [(callee, rule) for callee, rule in written if id(rule) not in packer.met and is_needed(callee)]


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


class Packed(NamedTuple):
    data: bytes
    generators: list[Generator]  # those that the value can reach, in the order of its transfer's


def packed(value: Any, what: str, generators: Sequence[Generator] | None = None) -> Packed:
    file = io.BytesIO()
    packer = _Packer(file)
    try:
        with _by_value():
            packer.dump(value)
            while rules := _rules_to_send(packer):  # a rule may use a function that has a rule
                packer.dump(rules)
            generators = _generators_met(packer) if generators is None else list(generators)
            packer.dump(tuple(generators))
    except _UNPICKLABLE as error:
        raise StadtError(
            f"{what} cannot be sent to the workers: {error}",
            "Keep open files, locks and clients out of it, and out of the globals that it uses.",
        ) from error
    return Packed(pickle.dumps((packer.sources, file.getvalue()), pickle.HIGHEST_PROTOCOL), generators)


def _generators_met(packer: _Packer) -> list[Generator]:
    found = {key: obj for key, obj in packer.met.items() if isinstance(obj, GENERATORS)}
    return list((found | {id(one): one for one in global_generators() if packer.may_draw}).values())


class Transfer:
    """What `packed` made, opened on a worker. Dask passes it on to another in the same way."""

    def __init__(self, data: bytes) -> None:
        sources, body = pickle.loads(data)
        for file, text in sources.items():
            if text:  # with no time stamp, linecache never looks for the file
                linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        stream = io.BytesIO(body)
        reader = pickle.Unpickler(stream)
        self.contents, self._size = reader.load(), len(data)
        while isinstance(part := reader.load(), list):
            for callee, rule in part:
                set_rule(callee, rule)
        self.generators = part

    def __sizeof__(self) -> int:
        """Dask runs a task where most of its input is."""
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Transfer, (packed(self.contents, "a worker's data", self.generators).data,)
