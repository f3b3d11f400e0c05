"""`vjp_rule` and `jvp_rule`. Either gives the other mode too, by transposing its linear part.

A rule is given copies of the arguments, and its result is copied, so that later writes reach neither.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np

from stadt.driver.arguments import Trees, location_of, put_together, with_own_integers
from stadt.driver.dispatch import rule_dispatcher_of
from stadt.driver.sweeps import add_to, read_shadow
from stadt.errors import StadtError
from stadt.ir.nodes import Value
from stadt.ir.types import Const
from stadt.rules.references import moves, observes
from stadt.runtime.ledger import Ledger, is_inexact
from stadt.runtime.memory import fresh
from stadt.runtime.reach import reaches_active
from stadt.runtime.shadows import accumulate, take
from stadt.runtime.structure import Skeleton, flatten, leaf_count, matching_leaves, unflatten
from stadt.specialise.builder import Keywords
from stadt.specialise.calls.custom_rules import Rule, own_rule, set_rule
from stadt.specialise.heap.facts import Attribute, HasType, Item, known
from stadt.specialise.heap.witnesses import is_literal
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.inlined_rules import inlined
from stadt.transforms.transposing import transposed
from stadt.transforms.vectors import Array, Span, length_of, spans_of, to_leaves, to_vector, unit_vector

Pullback = Callable[[], None]
_SHORT = 128  # a linear map of so few numbers is tabulated, which works on compiled code too


@dataclass(frozen=True)
class _Written:
    """One rule as the user wrote it."""

    function: Callable[..., Any]
    title: str

    def error(self, cause: str, remedy: str) -> StadtError:
        return StadtError(f"the {self.title} {cause}", remedy, location_of(self.function))


def _accepts(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> inspect.BoundArguments | None:
    if location_of(function) is None:
        return None
    try:
        return inspect.signature(function).bind(*args, **keywords)
    except TypeError:
        return None


def _are_all_given(function: Any, args: Sequence[Any]) -> bool:
    """The usual case, which is not worth making a signature for."""
    if type(function) is not FunctionType or hasattr(function, "__wrapped__"):
        return False
    return len(args) == function.__code__.co_argcount and not function.__code__.co_kwonlyargcount


@moves
def _by_position(
    function: Any, written: _Written, args: tuple[Any, ...], keywords: dict[str, Any], is_reverse: bool
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The call with its keywords in their positions, and with its defaults if the rule takes them."""
    bound = None if not keywords and _are_all_given(function, args) else _accepts(function, args, keywords)
    if bound is None:
        return args, keywords
    given = bound.args, bound.kwargs
    bound.apply_defaults()
    taken = bound.args if is_reverse else ((), ())
    options = ((bound.args, bound.kwargs), (bound.args, {k: v for k, v in bound.kwargs.items() if k in keywords}))
    return next((option for option in options if _accepts(written.function, taken, option[1])), given)


@moves
def _taken_apart(ledger: Ledger, written: _Written, function: Any, args: tuple[Any, ...], keywords: Any) -> Trees:
    """The numbers among the arguments. The rule knows nothing of any others, so they must be constant."""
    chosen = [
        (k, flatten(value))
        for k, value in enumerate(args)
        if type(value) in (np.ndarray, list, tuple, dict)
        or (is_inexact(value) and not isinstance(value, np.ndarray))
        or reaches_active(ledger, [value])
    ]
    fixed = [part for _, (_, _, parts) in chosen for part in parts]
    if reaches_active(ledger, [function, keywords, fixed]):
        raise StadtError(
            f"the {written.title} covers only positional arguments, and a differentiated value reaches this call "
            "through a keyword, a closure or an object",
            "Make that value a positional argument.",
        )
    leaves = [leaf for _, (_, found, _) in chosen for leaf in found]
    return Trees(tuple(k for k, _ in chosen), tuple(parts[0] for _, parts in chosen), leaves, fixed)


@observes
def _active_shadows(ledger: Ledger, leaves: Sequence[Any]) -> list[Any]:
    return [ledger.shadow(leaf) if ledger.is_active(leaf) else None for leaf in leaves]


@observes
def _require_pair(written: _Written, result: Any, is_reverse: bool) -> None:
    if not isinstance(result, (tuple, list)) or len(result) != 2 or (is_reverse and not callable(result[1])):
        raise written.error("does not return a pair", f"Return (value, {'pullback' if is_reverse else 'tangent'}).")


@observes
def _require_unwritten(written: _Written, originals: Sequence[Any], copies: Sequence[Any]) -> None:
    for original, copy in zip(originals, copies):
        if isinstance(original, np.ndarray) and original.tobytes() != copy.tobytes():
            raise written.error("writes to an argument", "Allocate the result inside the function, and return it.")


@observes
def _require_fit(written: _Written, what: str, derivatives: Sequence[Any], spans: Sequence[Span]) -> None:
    for derivative, span in zip(derivatives, spans):
        given = np.asarray(derivative)
        if derivative is not None and (given.shape != span.shape or given.dtype.kind not in "biufc"):
            raise written.error(
                f"gives a {what} that is {given.dtype} of shape {given.shape}, for a value of shape {span.shape}",
                f"Give each {what} the shape of its value, or None for zero.",
            )


@moves
def _cotangent_leaves(written: _Written, cotangents: Any, trees: Trees, count: int, shadows: list[Any]) -> list[Any]:
    """Those of the active leaves, and None for the rest."""
    if not isinstance(cotangents, (tuple, list)) or len(cotangents) != count:
        is_sized = isinstance(cotangents, (tuple, list))
        raise written.error(
            f"has a pullback that returns {f'{len(cotangents)} cotangent(s)' if is_sized else 'no tuple'} "
            f"for {count} argument(s)",
            "Return a tuple with one entry for each argument, and None for one that has no derivative.",
        )
    what, pairs = f"cotangent from the {written.title}", zip(trees.positions, trees.skeletons)
    leaves: list[Any] = []
    for k, skeleton in pairs:
        size = leaf_count(skeleton)
        is_needed = any(shadow is not None for shadow in shadows[len(leaves) : len(leaves) + size])
        if is_needed and cotangents[k] is Ellipsis:
            raise written.error(
                f"still has dots for the cotangent of argument {k + 1}, which is differentiated",
                "Write it in their place, or None for zero.",
            )
        leaves += matching_leaves(skeleton, cotangents[k], what) if is_needed else [None] * size
    return [None if shadow is None else leaf for leaf, shadow in zip(leaves, shadows)]


@moves
def _tangent_trees(trees: Trees, count: int, leaves: list[Any]) -> tuple[Any, ...]:
    tangents, start = dict[int, Any](), 0
    for position, skeleton in zip(trees.positions, trees.skeletons):
        tangents[position] = unflatten(skeleton, leaves[start:])
        start += leaf_count(skeleton)
    return tuple(tangents.get(position) for position in range(count))


def _probe(length: int, seed: int) -> Array:
    return 10 * np.random.default_rng(seed).normal(size=length)


@observes
def _require_linear(written: _Written, linear: Any, transpose: Any, length: int) -> None:
    u = _probe(length, 0)
    image = linear(u)
    v = _probe(len(image), 1)
    left, right = image * v, u * transpose(v)
    if abs(left.sum() - right.sum()) > 1e-4 * (np.abs(left).sum() + np.abs(right).sum()):
        raise written.error(
            "is not linear in the derivative that it is given, so the other mode cannot be derived from it",
            "Register both a vjp_rule and a jvp_rule.",
        )


def _transpose(ledger: Ledger, written: _Written, linear: Any, length: int) -> Callable[[Array], Array]:
    transpose: Callable[[Array], Array]
    if length <= _SHORT:
        transpose = _times(np.array([linear(unit_vector(length, position)) for position in range(length)]))
    else:
        transpose = transposed(linear, length, rule_dispatcher_of(ledger).dispatcher.settings)
    _require_linear(written, linear, transpose, length)
    return transpose


def _times(matrix: Array) -> Callable[[Array], Array]:
    return lambda vector: matrix @ vector


class _Call:
    """One call through a rule. `linear` is what the rule gives of the derivative, from leaves to leaves."""

    def __init__(
        self, ledger: Ledger, written: _Written, is_reverse: bool, function: Any, args: Any, keywords: Any
    ) -> None:
        self.ledger, self.written, self.is_reverse = ledger, written, is_reverse
        args, self.keywords = _by_position(function, written, args, keywords, is_reverse)
        self.trees = _taken_apart(ledger, written, function, args, self.keywords)
        self.inputs, self.shadows = spans_of(self.trees.leaves), _active_shadows(ledger, self.trees.leaves)
        own, copies = with_own_integers(self.trees), [fresh(leaf) for leaf in self.trees.leaves]
        self.args, self.copies = tuple(put_together(own, copies, args)), [*copies, *own.fixed]

    def tangents(self) -> list[Any]:
        leaves = zip(self.shadows, self.trees.leaves)
        return [read_shadow(np.zeros_like(leaf) if shadow is None else shadow, leaf) for shadow, leaf in leaves]

    def run(self, tangents: list[Any]) -> Any:
        """The value, in memory of its own and active."""
        result = self.written.function(*self.args, **self.keywords) if self.is_reverse else self._push(tangents)
        _require_pair(self.written, result, self.is_reverse)
        _require_unwritten(self.written, [*self.trees.leaves, *self.trees.fixed], self.copies)
        self.derivative = result[1]
        self.skeleton: Skeleton
        self.skeleton, leaves, fixed = flatten(result[0])
        self.outputs, values = spans_of(leaves), [fresh(leaf) for leaf in leaves]
        self.result_shadows = [self.ledger.activate(value) for value in values]
        return unflatten(self.skeleton, values, fixed)

    def _push(self, tangents: list[Any]) -> Any:
        return self.written.function(self.args, _tangent_trees(self.trees, len(self.args), tangents), **self.keywords)

    def tangent_leaves(self, tangent: Any) -> list[Any]:
        leaves = matching_leaves(self.skeleton, tangent, f"tangent from the {self.written.title}")
        _require_fit(self.written, "tangent", leaves, self.outputs)
        return leaves

    def linear(self, leaves: list[Any]) -> list[Any]:
        if not self.is_reverse:
            return self.tangent_leaves(self._push(leaves)[1])
        cotangents = self.derivative(unflatten(self.skeleton, leaves))
        found = _cotangent_leaves(self.written, cotangents, self.trees, len(self.args), self.shadows)
        _require_fit(self.written, "cotangent", found, self.inputs)
        return found

    def transpose(self) -> Callable[[list[Any]], list[Any]]:
        varied = [k for k in range(len(self.shadows)) if self.shadows[k] is not None]
        if self.is_reverse:
            domain, image = self.outputs, self.inputs
        else:  # constant data takes no part, however long it is
            domain, image = spans_of([self.trees.leaves[k] for k in varied]), self.outputs
        zeros = [read_shadow(np.zeros_like(leaf), leaf) for leaf in self.trees.leaves]

        def widened(leaves: list[Any]) -> list[Any]:
            given = dict(zip(varied, leaves))
            return leaves if self.is_reverse else [given.get(k, zeros[k]) for k in range(len(zeros))]

        def on_vectors(vector: Array) -> Array:
            return to_vector(self.linear(widened(to_leaves(vector, domain))), image)

        if not length_of(domain):
            return lambda leaves: widened(to_leaves(np.zeros(0), domain))
        transpose = _transpose(self.ledger, self.written, on_vectors, length_of(domain))
        return lambda leaves: widened(to_leaves(transpose(to_vector(leaves, image)), domain))


def _add_cotangents(shadows: list[Any], cotangents: list[Any]) -> None:
    for shadow, cotangent in zip(shadows, cotangents):
        if shadow is not None and cotangent is not None:
            accumulate(shadow, np.asarray(cotangent) if np.iscomplexobj(shadow) else np.real(cotangent))


def _refuse_shape(written: _Written, what: str, derivative: Any, value: Any) -> None:
    _require_fit(written, what, [derivative], spans_of([value]))


def _is_fixed_default(argument: Any) -> bool:
    return isinstance(argument, Value) or argument is None or is_literal(argument)


def _is_for_reverse_mode(s: Specialiser) -> bool | None:
    """None if the code may serve either mode, as a dispatched call's does when reverse mode stands in for forward."""
    if not s.is_unstaged:
        return None
    if s.leaf_count is not None:
        return True
    return False if isinstance(s.ledger, Ledger) and not rule_dispatcher_of(s.ledger).dispatcher.reverse else None


@dataclass(frozen=True)
class _UserRule(Rule):
    vjp: _Written | None = None
    jvp: _Written | None = None

    def _call(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> _Call:
        is_reverse = self.jvp is None or (self.vjp is not None and not rule_dispatcher_of(ledger).is_forward)
        written = self.vjp if is_reverse else self.jvp
        assert written is not None
        return _Call(ledger, written, is_reverse, function, args, keywords)

    def inlined(self, s: Specialiser, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
        is_reverse = self.jvp is None or (self.vjp is not None and _is_for_reverse_mode(s))
        if (written := None if is_reverse is None else self.vjp if is_reverse else self.jvp) is None:
            return None
        given, named = _by_position(function, written, tuple(args), dict(keywords), bool(is_reverse))
        if not all(isinstance(value, Value) for value in (*given, *named.values())):
            if type(function) is not FunctionType or not all(map(_is_fixed_default, (*given, *named.values()))):
                return None
            s.witnesses.assume(HasType(Attribute(known(function), "__defaults__"), Const(function.__defaults__)))
            for name, default in (function.__kwdefaults__ or {}).items():
                s.witnesses.assume(HasType(Item(Attribute(known(function), "__kwdefaults__"), name), Const(default)))
        misfit = functools.partial(_refuse_shape, written, "cotangent" if is_reverse else "tangent")
        values = {name: s.lift(value) for name, value in named.items()}
        return inlined(s, written.function, bool(is_reverse), misfit, [*map(s.lift, given)], values)

    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call = self._call(ledger, function, args, keywords)
        tangents = call.tangents()
        value = call.run(tangents)
        found = call.transpose()(tangents) if call.is_reverse else call.tangent_leaves(call.derivative)
        add_to(call.result_shadows, found, f"tangent from the {call.written.title}")
        return value

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Pullback]:
        call = self._call(ledger, function, args, keywords)
        value = call.run([] if call.is_reverse else to_leaves(np.zeros(length_of(call.inputs)), call.inputs))
        pull = call.linear if call.is_reverse else call.transpose()

        def pullback() -> None:
            taken = [take(shadow) for shadow in call.result_shadows]
            _add_cotangents(call.shadows, pull(taken))

        return value, pullback


@moves
def register(function: Any, kind: str, rule: Callable[..., Any]) -> None:
    """`kind` is "vjp" or "jvp". A rule of the other kind stays."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    before = own_rule(function)
    written = {kind: _Written(rule, f"{kind}_rule for {name}")}
    set_rule(function, replace(before if isinstance(before, _UserRule) else _UserRule(), **written))
