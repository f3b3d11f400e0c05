"""The ledger, which finds the derivative of a number that lives in memory.

A float's shadow is found by identity and an array's by its owning buffer, so code that only moves
references needs no rule. The ledger keeps its keys alive, and records no operations.

It also has the *routes* of its call: for a callee and the classes of its arguments, the targets that the dispatcher
has chosen, each behind a guard. A route gives only what the dispatcher would, and sooner.
"""

from __future__ import annotations

from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.c_stack import require_c_stack
from stadt.runtime.clean import CleanSet
from stadt.runtime.devices import cp, is_on_gpu
from stadt.runtime.language import apply
from stadt.runtime.memory import address, extent, holder, view_like
from stadt.runtime.stack import room
from stadt.runtime.store_log import StoreLog
from stadt.runtime.traps import Trap, spring, sprung
from stadt.runtime.versions import watched

if TYPE_CHECKING:
    from stadt.runtime.copies import Copies

Array = Any
Target = Callable[..., Any]
Dispatcher = Callable[["Ledger", Any, tuple[Any, ...], dict[str, Any], bool], Target]
Admits = Callable[[tuple[Any, ...], "Ledger"], Any]  # true or false, of the callee and its arguments
Route = tuple[tuple[Admits, Target | None], ...]  # the first that admits a call decides. None leaves it open

_TRAPPED, _MOST_ROUTES = (None,), 1 << 14
_INEXACT = (float, complex, np.inexact)
_ARRAY, _DOUBLE, _new_zero = np.ndarray, np.float64, np.zeros(()).copy
_VIEWS = (np.ndarray, np.void)  # one record views the memory of its array
_CALLS_BETWEEN_CHECKS, _CALLS_BETWEEN_RAISES = 8, 512  # of the C stack, and of the recursion limit


def no_pullback() -> None:
    """The pullback of a call that met no active number."""


class Ledger:
    """The shadows of one derivative call."""

    def __init__(self, dispatcher: Dispatcher, idle: Any) -> None:
        self.dispatcher = dispatcher
        self.idle = idle  # what a call that did nothing returns in this mode
        self.shadows: dict[int, tuple[Any, Array, int]] = {}
        self.buffers: dict[int, tuple[Array, Array, int]] = {}
        self.active: set[int] = set()
        self.cached: dict[int, tuple[Any, dict[Any, Any]]] = {}  # each `lru_cache`, and what stands in for its table
        self.keeping: dict[Any, bool] = {}  # what the dispatcher has found out about classes during this call
        self.files: list[Any] = []  # weak references to those that this call has opened for writing
        self.numerals: dict[str, bool] = {}  # what active numbers have been written as or to, and whether in full
        self.saved_at = float("inf")  # when the first was written in full. Any file that has changed since may have it
        self.in_memory: dict[int, Any] = {}  # each `StringIO` that one may have been written to in full
        self.calls = 0  # of compiled code
        self.copies: Copies | None = None  # of the differentiated arguments, if they have arrays or containers
        self.large_saves = 0  # that transactions have made, to be able to put arrays back
        self.on_device = False  # it has met a CuPy array, so the arrays that this call creates belong on the GPU
        self.routes: dict[tuple[Any, ...], Route] | None = None  # None if the dispatcher must see every call
        self.versions: dict[object, set[int]] = {}  # the variants that it has used, of each callee
        self.callable_classes: set[type] = set()  # those whose instances share their routes
        self.clean: CleanSet | None = None  # None if code that announces no stores may be running
        self.stores = StoreLog()

    def shadow(self, value: Any) -> Array:
        return (self.shadows.get(id(value)) or self.enter(value))[1]

    def activate(self, value: Any, *sources: Array) -> Array:
        """The shadow of `value`, which is now active. Given `sources`, it is so only if one of them is."""
        key = id(value)
        if (type(value) is float or type(value) is _DOUBLE) and not sources and key not in self.shadows:
            self.shadows[key] = value, (shadow := _new_zero()), key
            self.active.add(key)
            return shadow
        _, shadow, key = self.shadows.get(key) or self.enter(value)
        if not sources or any(map(self.is_active, sources)):
            if not key and issubclass(type(value), np.ndarray) and value.dtype.kind in "OV":
                raise StadtError(
                    "an array of objects or records cannot hold differentiated values", "Use a float array, or a list."
                )
            self.active.add(key)
            if watched:
                watched.pop(key, None)
        return shadow

    def is_active(self, value: Any) -> bool:
        if issubclass(type(value), _VIEWS) and value.base is not None:
            return id(root := holder(value)) in self.active and not _is_constant_field(value, root)
        if self.on_device and is_on_gpu(value):
            value = value.data.mem
        return id(value) in self.active

    def enter(self, value: Any) -> tuple[Any, Array, int]:
        if not is_inexact(value):
            if is_on_gpu(value):
                return value, cp.zeros(value.shape), 0
            return value, np.zeros(value.shape if issubclass(type(value), np.ndarray) else ()), 0
        entry: tuple[Any, Array, int]
        if issubclass(type(value), np.ndarray):
            root = value if value.base is None else holder(value)
            if id(root) not in self.buffers:
                whole = root if isinstance(root, np.ndarray) else np.frombuffer(root, np.uint8)
                before, size = extent(whole)
                self.buffers[id(root)] = whole, np.zeros(size, np.uint8), before
            whole, memory, offset = self.buffers[id(root)]
            if value is not whole:
                offset += address(value) - address(whole)
            entry = value, view_like(value, memory, offset), id(root)
        elif issubclass(type(value), _INEXACT):
            entry = value, np.zeros((), type(value)), id(value)
        else:
            entry = self._enter_on_device(value)
        self.shadows[id(value)] = entry
        return entry

    def _enter_on_device(self, array: Array) -> tuple[Any, Array, int]:
        """CuPy keeps one object for each allocation, which all its views share."""
        self.on_device, self.routes, self.clean, root = True, None, None, array.data.mem
        offset, (before, size) = address(array) - root.ptr, extent(array)
        if size and not before <= offset <= root.size - size + before:
            raise StadtError("this CuPy array borrows memory whose size is not known", "Pass a copy of it.")
        if id(root) not in self.buffers:
            self.buffers[id(root)] = root, cp.zeros(root.size, np.uint8), 0
        return array, view_like(array, self.buffers[id(root)][1], offset), id(root)

    def results_of(self, cached: Any) -> dict[Any, Any]:
        return self.cached.setdefault(id(cached), (cached, {}))[1]

    def every_shadow(self) -> list[Array]:
        return [shadow for _, shadow, _ in self.shadows.values()]

    def note_store(self, holder: Any, *values: Any) -> None:
        """`values` are about to be stored in `holder`. Without them it may be anything, and in None anywhere."""
        clean = self.clean
        if values and clean and clean.has_all(values, self.is_active):
            return
        self.stores.note(holder, self.is_active)
        if clean and clean.objects:
            clean.note_store(holder, self.is_active)

    def note_new(self, array: Array) -> None:
        self.stores.note_new(array)

    def count_call(self) -> None:
        self.calls += 1
        if not self.calls % _CALLS_BETWEEN_CHECKS:
            self._check_stack()

    def _check_stack(self) -> None:
        require_c_stack()
        if not self.calls % _CALLS_BETWEEN_RAISES:
            room.keep_ahead()

    def route_key(self, values: tuple[Any, ...], names: tuple[str, ...], trapped: bool) -> tuple[Any, ...]:
        """`values` are a callee and its arguments, the last under `names`. Methods and closures go by their code."""
        function = values[0]
        cls, key = type(function), (*map(type, values[1:]), *names, *(_TRAPPED if trapped else ()))
        if cls is MethodType:
            return (id(function.__func__), type(function.__self__)), *key
        if cls is FunctionType:
            return id(function.__code__), *key
        if cls is BuiltinFunctionType and type(function.__self__) is not ModuleType:
            return (function.__name__, type(function.__self__)), *key
        if (function is getattr or function is setattr) and len(values) > 2 and type(values[2]) is str:
            return (id(function), values[2]), *key
        return cls if cls in self.callable_classes else id(function), *key

    def route(self, key: tuple[Any, ...]) -> Route:
        return self.routes.get(key, ()) if self.routes else ()

    def set_route(self, key: tuple[Any, ...], route: Route) -> None:
        if self.routes is not None:
            if len(self.routes) > _MOST_ROUTES:  # callees that are made anew would otherwise pile up
                self.routes.clear()
            self.routes[key] = route

    def target(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool) -> Target:
        return self.dispatcher(self, function, args, keywords, trapped)

    def call(self, /, *values: Any, **keywords: Any) -> Any:
        """Run the derivative of the first of `values`, compiled for the types that the others have now.

        A dynamic loop spends most of its time here, so `route_key`, `count_call` and `run_target` are written out.
        """
        function, count = values[0], len(values)
        if self.routes and not keywords and not self.files:
            cls = type(function)
            if cls is BuiltinFunctionType:
                if type(function.__self__) is not ModuleType:
                    callee: object = function.__name__, type(function.__self__)
                elif (function is getattr or function is setattr) and count > 2 and type(values[2]) is str:
                    callee = id(function), values[2]
                else:
                    callee = id(function)
            elif cls is MethodType:
                callee = id(function.__func__), type(function.__self__)
            elif cls is FunctionType:
                callee = id(function.__code__)
            else:
                callee = cls if cls in self.callable_classes else id(function)
            if count == 3:
                key: tuple[Any, ...] = callee, type(values[1]), type(values[2])
            elif count == 2:
                key = callee, type(values[1])
            elif count == 4:
                key = callee, type(values[1]), type(values[2]), type(values[3])
            elif count == 5:
                key = callee, type(values[1]), type(values[2]), type(values[3]), type(values[4])
            else:
                key = callee, *map(type, values[1:])
            for admits, target in self.routes.get(key, ()):
                if not admits(values, self):
                    continue
                if target is None:
                    break
                self.calls += 1
                if not self.calls % _CALLS_BETWEEN_CHECKS:
                    self._check_stack()
                if type(target) is FunctionType:
                    if count == 3:
                        return target(self, None, function, values[1], values[2])
                    if count == 4:
                        return target(self, None, function, values[1], values[2], values[3])
                    if count == 2:
                        return target(self, None, function, values[1])
                    if count == 5:
                        return target(self, None, function, values[1], values[2], values[3], values[4])
                return run_target(target, self, None, function, values[1:])
        args = values[1:]
        while function is apply:
            function, args, keywords = args[0], (*args[1],), {**args[2]}
        routed = self._routed(function, args, keywords, False) if keywords or values[0] is apply else None
        target = routed or self.dispatcher(self, function, args, keywords, False)
        return run_target(target, self, None, function, (*args, *keywords.values()))

    def _routed(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool) -> Target | None:
        if self.routes and not self.files:
            values = function, *args, *keywords.values()
            for admits, target in self.routes.get(self.route_key(values, tuple(keywords), trapped), ()):
                if admits(values, self):
                    self.count_call()
                    return target
        return None

    def attempt(self, trap: Trap, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """`call` under a `try`. A callee that fails part-way still hands back its pullback."""
        if sprung(trap):
            return self.idle
        if function is apply:
            return self.attempt(trap, args[0], *args[1], **args[2])
        try:
            target = self._routed(function, args, keywords, True) or self.target(function, args, keywords, True)
            return run_target(target, self, trap, function, (*args, *keywords.values()))
        except BaseException as error:
            spring(trap, error)
            return self.idle


def _is_constant_field(view: Array, root: Any) -> bool:
    """Records may have text or integers beside their floats."""
    return view.dtype.kind not in "fcV" and issubclass(type(root), _ARRAY) and root.dtype.names is not None


def run_target(target: Target, ledger: Ledger, trap: Trap | None, function: Any, values: tuple[Any, ...]) -> Any:
    """Call `target` without using the C stack, as Python 3.11 does only for a plain function and no `*`."""
    run = getattr(target, "plain_function", target)
    match values:
        case ():
            return run(ledger, trap, function)
        case (a,):
            return run(ledger, trap, function, a)
        case a, b:
            return run(ledger, trap, function, a, b)
        case a, b, c:
            return run(ledger, trap, function, a, b, c)
        case a, b, c, d:
            return run(ledger, trap, function, a, b, c, d)
        case a, b, c, d, e:
            return run(ledger, trap, function, a, b, c, d, e)
        case a, b, c, d, e, f:
            return run(ledger, trap, function, a, b, c, d, e, f)
        case a, b, c, d, e, f, g:
            return run(ledger, trap, function, a, b, c, d, e, f, g)
        case a, b, c, d, e, f, g, h:
            return run(ledger, trap, function, a, b, c, d, e, f, g, h)
    return run(ledger, trap, function, *values)


def is_inexact(value: Any) -> bool:
    if issubclass(type(value), np.ndarray):
        return value.dtype.kind in "fc"
    return issubclass(type(value), _INEXACT) or (is_on_gpu(value) and value.dtype.kind in "fc")
