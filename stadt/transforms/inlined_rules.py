"""A user's rule, compiled into its caller when only one derivative is taken.

The rule runs on copies that have no derivative. Its value is pinned to the image of the arguments under the rule's
linear map, so either mode gets the rule's derivative from that image. A rule whose map is not certainly linear, or that
is not typed, is declined before anything is emitted, and then runs on the ledger.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from types import FunctionType
from typing import Any

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.analysis.effects import obstacles
from stadt.analysis.flow import uses_stacks, written_values
from stadt.analysis.linearity import Linearity
from stadt.autodiff.saving import save_values
from stadt.autodiff.seeded import cotangent_mode
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Effect, Function, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import calls_in, free_values
from stadt.ir.types import NEVER, Array
from stadt.passes.looping import lengths_of
from stadt.rules.standard.deferred import pinned
from stadt.rules.stopping import detached
from stadt.specialise.builder import Keywords, Scope
from stadt.specialise.calls import custom_rules, inlining
from stadt.specialise.heap.facts import Argument
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.staged_modes import seed_type
from stadt.transforms.staging import optimised, splice, tentatively, with_stand_ins
from stadt.transforms.virtual_trees import Tree, matching, rebuild, take_apart

Misfit = Callable[[Any, Any], None]  # raises, given a derivative and the value whose shape it lacks
Images = list[Value | None]  # for each leaf of the result; None is zero


def _is_real(value: Value) -> bool:
    return types.kinds_of(value.type) == {"f"} and not (isinstance(value.type, Array) and not value.type.shape)


def _function_of(scope: Scope, inputs: Sequence[Value], outputs: Sequence[Value]) -> Function:
    """Its other parameters are the caller's own values."""
    body = prune(Function("rule", Block((), tuple(scope.operations), tuple(outputs)))).body
    parameters = tuple(dict.fromkeys([*inputs, *free_values(body.operations, outputs)]))
    return Function("rule", replace(body, parameters=parameters))


def _is_zero(part: Value) -> bool:
    return part.holds(None) or (part.is_constant and types.is_numeric(part.type) and part.constant == 0)


@dataclass
class _Expansion:
    s: Specialiser
    rule: FunctionType
    misfit: Misfit
    args: Sequence[Value]
    keywords: Keywords
    trees: dict[int, Tree]  # of the arguments that hold numbers, by position

    @property
    def leaves(self) -> list[Value]:
        return [leaf for tree in self.trees.values() for leaf in tree.leaves]

    def _arguments(self, leaves: Sequence[Value], are_tangents: bool = False) -> list[Value]:
        rest = iter(leaves)
        built = {
            k: rebuild(self.s, tree.skeleton, [next(rest) for _ in tree.leaves], () if are_tangents else tree.fixed)
            for k, tree in self.trees.items()
        }
        return [built.get(k, NONE if are_tangents else value) for k, value in enumerate(self.args)]

    def _run(self, args: Sequence[Value]) -> tuple[Tree, Value] | None:
        """The rule's value, and its pullback or tangent."""
        s = self.s
        returned = inlining.inline(s, constant(self.rule), args, self.keywords, always=True)
        is_sequence = returned is not None and types.class_of(returned.type) in (tuple, list)
        pair = (s.items(returned) or []) if returned and is_sequence and not s.scope.raised else []
        tree = take_apart(s, pair[0]) if len(pair) == 2 else None
        if tree is None or not all(map(_is_real, tree.leaves)) or not all(types.is_inert(v.type) for v in tree.fixed):
            return None
        return tree, pair[1]

    def _fitted(self, parts: Sequence[Value] | None, values: Sequence[Value]) -> Images | None:
        """The derivatives of `values`, with a test of each length that is not certainly right."""
        s = self.s
        if parts is None:
            return None
        for part, value in zip(parts, values):
            found, wanted = types.shape_of(part.type), types.shape_of(value.type)
            if not _is_zero(part) and not (_is_real(part) and len(found) == len(wanted)):
                return None
            for axis in (axis for axis in range(len(found)) if found[axis] != wanted[axis]):
                differs = s.apply(operator.ne, lengths_of(s, part)[axis], lengths_of(s, value)[axis])
                s.branch(differs, lambda: [s.emit(self.misfit, [part, value], Effect.OBSERVE, NEVER)], lambda: [NONE])  # noqa: B023
        return [None if _is_zero(part) else part for part in parts]

    def pushed(self, primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Tree, Images] | None:
        s = self.s
        found = self._run([s.record(self._arguments(primals)), s.record(self._arguments(tangents, True))])
        images = found and self._fitted(matching(s, found[0].skeleton, found[1]), found[0].leaves)
        return None if found is None or images is None else (found[0], images)

    def _cotangents(self, pullback: Value, seed: Value, primals: Sequence[Value]) -> Images | None:
        s = self.s
        returned = s.call(pullback, [seed], {})
        given = s.items(returned) if types.class_of(returned.type) in (tuple, list) and not s.scope.raised else None
        if given is None or len(given) != len(self.args):
            return None
        parts = [matching(s, tree.skeleton, given[k]) for k, tree in self.trees.items()]
        return None if None in parts else self._fitted([leaf for part in parts for leaf in part or ()], primals)

    def pulled(self, primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Tree, Images] | None:
        s = self.s
        if (found := self._run(self._arguments(primals))) is None:
            return None
        value, pullback = found
        seeds = [Value(seed_type(leaf.type)) for leaf in value.leaves]
        with s.inside(Scope()) as scope:
            parts = self._cotangents(pullback, rebuild(s, value.skeleton, seeds), primals)
        if parts is None:
            return None
        pairs = [(part, tangent) for part, tangent in zip(parts, tangents) if part is not None]
        linear = _function_of(scope, seeds, [part for part, _ in pairs])
        is_pure = _is_typed(linear) and written_values(linear.body.operations).isdisjoint(linear.body.parameters)
        if not is_pure or not Linearity(linear, seeds).holds_for(linear.body.yields):
            return None
        images = _transposed(s, linear, dict(zip(seeds, value.leaves)), [tangent for _, tangent in pairs])
        return None if images is None else (value, images)


def _transposed(s: Specialiser, linear: Function, seeds: dict[Value, Value], vector: Sequence[Value]) -> Images | None:
    """The transpose of a pullback, applied to `vector`. Each of its `seeds` is the cotangent of a value."""
    if not vector:
        return [None] * len(seeds)
    if len(seeds) == 1 and not isinstance((seed := next(iter(seeds))).type, Array):
        slopes = splice(s, linear, {seed: constant(types.dtype_of(seed.type).type(1))})
        terms = [s.apply(operator.mul, slope, part) for slope, part in zip(slopes, vector)]
        sums = [s.apply(np.sum, term) if isinstance(term.type, Array) else term for term in terms]
        return [reduce(lambda a, b: s.apply(operator.add, a, b), sums)]
    weights = [Value(part.type) for part in vector]
    adjoint = cotangent_mode(linear, list(seeds), list(zip(linear.body.yields, weights)))
    saved = adjoint and with_stand_ins(save_values(optimised(s, adjoint), False))
    if saved is None or uses_stacks(saved.body.operations):
        return None
    zeros = {
        seed: s.apply(np.zeros_like, value) if isinstance(seed.type, Array) else s.apply(types.class_of(seed.type), 0)
        for seed, value in seeds.items()
    }
    return list(splice(s, saved, zeros | dict(zip(weights, vector)))[len(vector) :])


def _is_typed(function: Function) -> bool:
    return all(map(custom_rules.is_opaque, obstacles(function.body.operations)))


def is_constant_data(s: Specialiser, value: Value) -> bool:
    """Whether a number from outside had no derivative on entry."""
    if (witness := s.witnesses.seen.get(value)) is None:
        return False
    if s.ledger is not None:
        return not s.ledger.is_active(witness.value)  # type: ignore[attr-defined]
    is_argument = isinstance(witness.path, Argument) and witness.path.position < (s.leaf_count or 0)
    return not is_argument


def _can_stand_for_call(s: Specialiser, function: Function, primals: Sequence[Value], value: Tree) -> bool:
    """Whether the code changes nothing that it is given, and takes no derivative in by another way."""
    body = function.body
    captured = [v for v in body.parameters[2 * len(primals) :] if types.is_inexact(v.type)]
    if not _is_typed(function) or not written_values(body.operations).isdisjoint(body.parameters):
        return False
    aliases = Aliases(function)
    given = {aliases.group(parameter) for parameter in body.parameters if isinstance(parameter.type, Array)}
    if any(aliases.group(leaf) in given for leaf in value.leaves):  # on constant data the caller gets that very array
        return False
    has_opaque = any(map(custom_rules.is_opaque, calls_in(body.operations)))
    return all(is_constant_data(s, v) and not (has_opaque and isinstance(v.type, Array)) for v in captured)


def _expanded(call: _Expansion, is_reverse: bool) -> Value | None:
    s, leaves = call.s, call.leaves
    primals, tangents = [Value(types.widen(v.type), v.name) for v in leaves], [Value(seed_type(v.type)) for v in leaves]
    with s.inside(Scope()) as scope, custom_rules.running_plainly(s):
        found = (call.pulled if is_reverse else call.pushed)(primals, tangents)
    if found is None or scope.raised:
        return None
    (value, images), count = found, len(found[0].leaves)
    outputs = [*value.leaves, *(image or constant(0.0) for image in images), *value.fixed]
    function = _function_of(scope, [*primals, *tangents], outputs)
    if not _can_stand_for_call(s, function, primals, value):
        return None
    linearity = None if is_reverse else Linearity(function, tangents)
    if linearity and (any(map(linearity.depends, value.leaves)) or not linearity.holds_for(outputs[count : 2 * count])):
        return None
    # An array that the rule reads may since have been given a derivative. That passes through the value alone.
    reads_arrays = any(isinstance(v.type, Array) for v in function.body.parameters[2 * len(leaves) :])
    copies = [s.emit(detached, [leaf], Effect.PURE, types.widen(leaf.type)) for leaf in leaves]
    moves = [s.apply(operator.sub, leaf, copy) for leaf, copy in zip(leaves, copies)] if reads_arrays else leaves
    moves = [v if isinstance(v.type, Array) else s.apply(types.dtype_of(v.type).type, v) for v in moves]
    results = splice(s, function, dict(zip((*primals, *tangents), (*copies, *moves))))
    linked = [
        s.emit(pinned, [s.apply(operator.add, own, image) if reads_arrays else image, own], Effect.PURE, leaf_type)
        for own, image, leaf_type in zip(results, results[count:], (types.widen(v.type) for v in value.leaves))
    ]
    return rebuild(s, value.skeleton, linked, results[2 * count :])


def inlined(
    s: Specialiser, rule: Any, is_reverse: bool, misfit: Misfit, args: Sequence[Value], keywords: Keywords
) -> Value | None:
    """The result of a call through `rule`, which is a `vjp_rule` if it `is_reverse`, or None."""
    containers = (tuple, list, dict)
    chosen = [k for k, v in enumerate(args) if types.is_numeric(v.type) or types.class_of(v.type) in containers]
    trees = {k: tree for k in chosen if (tree := take_apart(s, args[k])) is not None}
    call = _Expansion(s, rule, misfit, args, keywords, trees)
    if type(rule) is not FunctionType or len(trees) < len(chosen) or not all(map(_is_real, call.leaves)):
        return None
    return tentatively(s, lambda: _expanded(call, is_reverse), lambda scope: True)
