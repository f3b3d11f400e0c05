"""`stop_gradient` and `hook`. Both give copies, since one object has one derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.driver.dispatch import rule_dispatcher_of
from stadt.driver.sweeps import add_to
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.rules.references import observes
from stadt.rules.standard.deferred import Deferred
from stadt.rules.stopping import detached
from stadt.runtime.language import refuse
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import fresh
from stadt.runtime.reach import reaches_active
from stadt.runtime.shadows import accumulate, take
from stadt.runtime.structure import flatten, matching_leaves, unflatten
from stadt.specialise.calls.custom_rules import Rule, set_rule
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.virtual_trees import rebuild, take_apart

_HIDDEN = "a differentiated value inside an object that is not a tuple, list, dict or plain instance"
_PASS_NUMBERS = "Apply it to the numbers, before they go into that object."


def _allow(parts: list[Any]) -> None:
    """Constant parts are fine."""


def _forbid(parts: list[Any]) -> None:
    refuse(f"stop_gradient cannot reach {_HIDDEN}", _PASS_NUMBERS)


_require_constant = Deferred(_allow, _forbid)


def stop_gradient(x: Any) -> Any:
    """The value of `x`, which may be a tree, with no derivative of any order."""
    skeleton, leaves, fixed = flatten(x, True)
    _require_constant(fixed)
    return unflatten(skeleton, [detached(leaf) for leaf in leaves], fixed)


@expands(stop_gradient)
def _stop_while_compiling(s: Specialiser, x: Value) -> Value | None:
    tree = take_apart(s, x)
    if tree is None or not all(types.is_numeric(part.type) or types.is_inert(part.type) for part in tree.fixed):
        return None
    return rebuild(s, tree.skeleton, [s.apply(detached, leaf) for leaf in tree.leaves], tree.fixed)


def hook(fn: Callable[[Any], Any], x: Any) -> Any:
    """The value of `x`, with `fn` applied to its cotangent. If `fn` returns None the cotangent goes on unchanged."""
    _require_function(fn)
    return _copied(x)[0]


def _copied(x: Any) -> tuple[Any, list[Any], list[Any]]:
    skeleton, leaves, fixed = flatten(x)
    copies = [fresh(leaf) for leaf in leaves]
    return unflatten(skeleton, copies, fixed), leaves, copies


@observes
def _require_function(fn: Any) -> None:
    if not callable(fn):
        raise StadtError(f"hook expected a function, and got a {type(fn).__name__}", "Write hook(fn, x).")


@observes
def _varies(ledger: Ledger, x: Any) -> bool:
    _, leaves, fixed = flatten(x)
    if reaches_active(ledger, fixed):
        raise StadtError(f"hook cannot reach {_HIDDEN}", _PASS_NUMBERS)
    return any(map(ledger.is_active, leaves))


def _through(ledger: Ledger, fn: Any, x: Any) -> tuple[Any, Any, list[Any], list[Any]]:
    """`fn`, a copy of `x`, and the shadows before and after. An outer derivative sees only the copying."""
    _require_function(fn)
    value, leaves, copies = _copied(x)
    if not _varies(ledger, x):
        return fn, value, [], []
    return fn, value, [ledger.shadow(leaf) for leaf in leaves], [ledger.activate(copy) for copy in copies]


class _Hook(Rule):
    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        _, value, before, after = _through(ledger, *args, **keywords)
        for source, target in zip(before, after):
            accumulate(target, source)
        return value

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        fn, value, before, after = _through(ledger, *args, **keywords)
        skeleton, applies = flatten(value)[0], bool(after) and not rule_dispatcher_of(ledger).is_forward

        def pullback() -> None:
            cotangents = [take(shadow) for shadow in after]
            changed = fn(unflatten(skeleton, cotangents)) if applies else None
            what = "cotangent from the hook"
            add_to(before, cotangents if changed is None else matching_leaves(skeleton, changed, what), what)

        return value, pullback


set_rule(hook, _Hook())
