"""Gradients and tangents of a staged function."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from stadt.analysis.flow import uses_stacks
from stadt.autodiff.quieting import quieted
from stadt.autodiff.saving import save_values
from stadt.autodiff.seeded import cotangent_mode, tangent_mode
from stadt.autodiff.sweep import is_complex
from stadt.driver.arguments import Wrt, place
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Value, constant
from stadt.ir.traverse import defined_in
from stadt.ir.types import Array, Scalar, Type
from stadt.passes.curvature import with_curvature
from stadt.passes.looping import lengths_of, refuse_if
from stadt.passes.recomputing import with_checkpoints
from stadt.rules.references import OBSERVERS
from stadt.runtime.marks import evaluated
from stadt.runtime.shadows import spread
from stadt.runtime.structure import FIXED, LEAF, Node, Skeleton, leaf_count
from stadt.specialise.builder import Keywords
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.staging import Staged, in_own_memory, optimised, passes_for, splice, stage, with_stand_ins
from stadt.transforms.virtual_trees import Tree, matching, rebuild, take_apart


def _as_typed(s: Specialiser, value: Value) -> Value:
    """People write 3 for 3.0."""
    kinds, cls = types.kinds_of(value.type), types.class_of(value.type)
    if kinds and kinds <= {"i", "u"}:
        return s.apply(float if cls is int else np.float64, value)
    items = s.items(value) if cls in (list, tuple) else None
    if items and all(isinstance(types.widen(v.type), Scalar) and "b" not in types.kinds_of(v.type) for v in items):
        return (s.new_list if cls is list else s.record)([_as_typed(s, item) for item in items])
    return value


def _with_one_class(s: Specialiser, leaf: Value) -> Value | None:
    if types.class_of(leaf.type) is not None:
        return leaf
    return s.apply(np.float64, leaf) if types.widen(leaf.type) == types.scalar(float, np.float64) else None


def seed_type(type_: Type) -> Type:
    return type_ if isinstance(type_, Array) else types.scalar(types.dtype_of(type_).type)


@final
@dataclass(frozen=True)
class Varied:
    """A staged call, with the arguments that it is differentiated in."""

    staged: Staged
    leaves: list[Value]
    positions: tuple[int, ...]
    skeletons: dict[int, Skeleton]

    @property
    def arguments(self) -> dict[Value, Value]:
        return dict(zip(self.staged.inputs, self.leaves))

    def taken(self, results: Sequence[Value]) -> set[Value]:
        """The memory that a derivative must not share."""
        return {*results, *self.staged.function.body.parameters, *self.leaves}

    def mirrored(self, s: Specialiser, leaves: Sequence[Value], as_tuple: bool) -> Value:
        remaining = iter(leaves)
        parts = {k: [next(remaining) for _ in range(leaf_count(tree))] for k, tree in self.skeletons.items()}
        trees = [rebuild(s, self.skeletons[position], parts[position]) for position in self.positions]
        return s.record(trees) if as_tuple else trees[0]

    def differentiated(self, has_aux: bool) -> Skeleton | None:
        """The part of the result that has derivatives. Its leaves come first."""
        skeleton = self.staged.result.skeleton
        if not has_aux:
            return skeleton
        is_pair = isinstance(skeleton, Node) and skeleton.cls in (tuple, list) and len(skeleton.children) == 2
        return skeleton.children[0] if is_pair and isinstance(skeleton, Node) else None


def vary(s: Specialiser, function: Value, args: Sequence[Value], keywords: Keywords, wrt: Wrt) -> Varied | None:
    witness, values = s.witnesses.of(function), [*args, *keywords.values()]
    placement = run_quietly(place, (witness and witness.value, wrt, len(args), tuple(keywords)), {})
    if placement is FAILED or placement.defaults:
        return None
    trees, leaves = dict[int, Tree](), list[Value]()
    for position in dict.fromkeys(placement.positions):
        tree = take_apart(s, _as_typed(s, values[position]))
        found = [_with_one_class(s, leaf) for leaf in tree.leaves] if tree else []
        if tree is None or tree.skeleton == FIXED or None in found:
            return None
        leaves += filter(None, found)
        trees[position] = replace(tree, leaves=[Value(types.widen(v.type), v.name) for v in filter(None, found)])
    inputs = [leaf for tree in trees.values() for leaf in tree.leaves]
    s.derivatives += 1
    staged = stage(s, function, values, tuple(keywords), trees, inputs)
    s.derivatives -= 1
    if staged and s.derivatives:
        staged = replace(staged, function=with_curvature(staged.function))
    skeletons = {position: tree.skeleton for position, tree in trees.items()}
    return staged and Varied(staged, leaves, placement.positions, skeletons)


def reverse_of(s: Specialiser, staged: Staged, cotangents: Sequence[Value]) -> Function | None:
    forward = staged.function.body.operations
    if uses_stacks(forward):
        return None
    seeded = list(zip(staged.outputs, cotangents))
    kept = Call((Value(NONE.type),), constant(evaluated), staged.outputs[: len(seeded)], (), Effect.OBSERVE)
    function = replace(staged.function, body=replace(staged.function.body, operations=(*forward, kept)))
    adjoint = with_checkpoints(lambda f: cotangent_mode(f, staged.inputs, seeded), function, passes_for(s), False)
    return adjoint and quieted(with_stand_ins(save_values(optimised(s, adjoint), False)), defined_in(forward))


def forward_of(s: Specialiser, staged: Staged, tangents: dict[Value, Value], count: int) -> Function | None:
    derived = tangent_mode(staged.function, tangents, staged.outputs[:count])
    return derived and optimised(s, derived)


def gradient(s: Specialiser, call: Varied, has_aux: bool) -> tuple[Value, list[Value]] | None:
    """The result, and the gradient of each leaf."""
    staged = call.staged
    if call.differentiated(has_aux) != LEAF or types.shape_of(staged.outputs[0].type) or is_complex(staged.outputs[0]):
        return None
    derived = reverse_of(s, staged, [constant(1.0)])
    if derived is None:
        return None
    yields, count = splice(s, derived, call.arguments), len(staged.function.body.yields)
    taken = call.taken(yields[:count])
    gradients = [in_own_memory(s, found, leaf, taken) for found, leaf in zip(yields[count:], call.leaves)]
    return staged.value(s, yields[:count]), gradients


def _fitted(s: Specialiser, tangent: Value, leaf: Value) -> Value | None:
    """`tangent`, with the very type of `leaf`."""
    is_fit = types.is_numeric(tangent.type) and len(types.shape_of(tangent.type)) == len(types.shape_of(leaf.type))
    if not is_fit or (is_complex(tangent) and not is_complex(leaf)):
        return None
    dtype, lengths = types.dtype_of(leaf.type), lengths_of(s, leaf)
    for length, wanted in zip(lengths_of(s, tangent), lengths):
        remedy = "Give each tangent the shape of its value, or None for zero."
        refuse_if(s, s.apply(operator.ne, length, wanted), "the tangent does not have the shape of its value", remedy)
    if not isinstance(leaf.type, Array):
        return s.apply(dtype.type, tangent)
    return s.emit(spread, [tangent, s.record(lengths), constant(dtype)], Effect.PURE, leaf.type)


def tangent(s: Specialiser, call: Varied, tangents: Sequence[Value]) -> tuple[Value, Value] | None:
    """The result and its tangent, given one for each of the call's positions."""
    staged = call.staged
    given = [matching(s, call.skeletons[position], tree) for position, tree in zip(call.positions, tangents)]
    parts = [part for found in given for part in found or ()]
    chosen = [(p, v, part) for p, v, part in zip(staged.inputs, call.leaves, parts) if not part.holds(None)]
    if None in given or None in (fitted := [_fitted(s, part, leaf) for _, leaf, part in chosen]):
        return None
    seeds = {parameter: Value(seed_type(parameter.type)) for parameter, _, _ in chosen}
    derived = forward_of(s, staged, seeds, len(staged.outputs))
    if derived is None:
        return None
    yields = splice(s, derived, call.arguments | dict(zip(seeds.values(), filter(None, fitted))))
    count = len(staged.function.body.yields)
    taken = call.taken(yields[:count])
    leaves = [in_own_memory(s, found, like, taken) for found, like in zip(yields[count:], yields)]
    return staged.value(s, yields[:count]), rebuild(s, staged.result.skeleton, leaves)


def with_extras(s: Specialiser, derivative: Value, result: Value, has_aux: bool, with_value: bool) -> Value:
    pair = s.items(result) or [] if has_aux else []
    if with_value:
        return s.record([s.record(pair) if has_aux else result, derivative])
    return s.record([derivative, pair[1]]) if has_aux else derivative


OBSERVERS[evaluated] = type(None)
