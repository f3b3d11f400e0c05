"""A call of pandas or xarray that meets an active number, and the table of what handles each function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from stadt.errors import StadtError
from stadt.rules.import_paths import import_path
from stadt.rules.tables.leaves import held_by, is_indexer
from stadt.runtime.ledger import Ledger
from stadt.runtime.tables import kind_of

_F = TypeVar("_F", bound=Callable[..., Any])
TO_ARRAYS = (
    "Compute it with NumPy or SciPy, on the .to_numpy() of each column or variable, or pass its arguments through "
    "stadt.stop_gradient."
)
_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def fits(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    try:
        _signature(function).bind(*args, **keywords)
    except TypeError:
        return False
    return True


@dataclass(frozen=True)
class Call:
    function: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    ledgers: tuple[Ledger, ...]  # of this derivative, and of those that enclose it

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def subject(self) -> Any:
        return self.args[0] if self.args else None

    @property
    def is_in_place(self) -> bool:
        return self.keywords.get("inplace") is True

    def run(self) -> Any:
        return self.function(*self.args, **self.keywords)

    def wrapped(self) -> Call:
        """The library's call, if this is the call of one of the `WRAPPERS`."""
        function, args, keywords, *_ = self.args
        return Call(function, args, keywords, self.ledgers)

    def options(self) -> dict[str, Any]:
        """The arguments that were given, by name."""
        signature = _signature(self.function)
        if not fits(self.function, self.args, self.keywords):
            return {}  # the library raises its own error
        given = signature.bind(*self.args, **self.keywords).arguments
        rest = (given.pop(name, {}) for name, p in signature.parameters.items() if p.kind is p.VAR_KEYWORD)
        return {**next(rest, {}), **given}

    def is_active(self, leaf: Any) -> bool:
        return any(ledger.is_active(leaf) for ledger in self.ledgers)

    def refusal(self, problem: str, remedy: str = TO_ARRAYS) -> StadtError:
        if self.function in WRAPPERS:
            return self.wrapped().refusal(problem, remedy)
        return StadtError(f"{self._title()} is given differentiated values, and {problem}", remedy)

    def _title(self) -> str:
        """The function as a user knows it."""
        subject = self.subject
        if held_by(subject) and is_indexer(subject):
            return f"{type(subject.obj).__name__}.{subject.name}"
        if hasattr(type(subject), self.name) and (kind_of(subject) or held_by(subject)):
            return f"{type(subject).__name__}.{self.name}".removesuffix(".__init__")
        return str(import_path(self.function) or self.name)


@dataclass(frozen=True)
class Rewrite:
    """The call is to be replaced by that of the first of `values`, which is compiled."""

    values: tuple[Any, ...]


Handler = Callable[[Call], Any]  # gives a `Plan` or a `Rewrite`
HANDLERS: dict[Any, Handler] = {}
WRAPPERS: set[Any] = set()


def wrapper(handler: Handler) -> Callable[[_F], _F]:
    """For a function that makes the call in its first three arguments, and is handled like one of the library's."""

    def register(function: _F) -> _F:
        WRAPPERS.add(function)
        HANDLERS[function] = handler
        return function

    return register


def handle(handler: Handler, owners: Iterable[Any], names: str) -> None:
    """Of the classes or modules that are `owners`, each may lack some `names`, in this version or in all."""
    for owner in owners:
        for name in names.split():
            member = inspect.getattr_static(owner, name, None)
            if (function := getattr(member, "fget", None) or getattr(member, "__func__", member)) is not None:
                HANDLERS[function] = handler


def rewriting(rewrite: Callable[..., Any]) -> Handler:
    """`rewrite(function, *args, **keywords)` is compiled in place of the call."""
    return lambda call: Rewrite((_spread, rewrite, call.function, call.args, call.keywords))


def _spread(rewrite: Callable[..., Any], function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return rewrite(function, *args, **keywords)
