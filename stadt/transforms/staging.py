"""Transforms done while compiling, for functions that are typed and have no side effects.

The function is specialised into a piece of IR of its own, which is transformed and then spliced into the
caller. So nested transforms become one function with no ledger. Whatever cannot be staged is declined,
with None and before anything observable is emitted, and then runs as its recipe says.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import final

import numpy as np

from stadt import rules
from stadt.analysis.aliases import Aliases
from stadt.analysis.effects import obstacles, raises
from stadt.analysis.flow import written_values
from stadt.autodiff.spectral import through_ties
from stadt.autodiff.sweep import builder_for
from stadt.ir import types
from stadt.ir.cloning import Cloner
from stadt.ir.nodes import Block, Call, Effect, Function, If, Operation, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import blocks_of, defined_in, free_values, rename, rewrite
from stadt.ir.types import Array
from stadt.passes.detaching import detach_reshapes
from stadt.passes.looping import batch_dtype
from stadt.passes.pipelines import LEVELS, optimise
from stadt.runtime import language, shadows
from stadt.runtime.memory import fresh
from stadt.specialise.builder import Keywords, Scope
from stadt.specialise.calls import inlining
from stadt.specialise.calls.custom_rules import may_have_custom_rule
from stadt.specialise.control import branches
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.virtual_trees import Tree, is_fixed, rebuild, take_apart

_MAY_PASS_THROUGH = (shadows.if_used, shadows.unbroadcast)


def call_inline(s: Specialiser, function: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    """The function itself is inlined even where its callees are not."""
    witness = s.witnesses.of(function)
    made = s.made_by(function, language.make_function)
    is_python = witness is not None and type(witness.value) is FunctionType and not rules.has_rule(witness.value)
    code = made.parts[0].constant if made else witness.value.__code__ if witness and is_python else None
    is_forced = (
        code is not None
        and not s.options.inline
        and code not in s.frame.running
        and not may_have_custom_rule(s, function)
    )
    return (inlining.inline(s, function, args, keywords, always=True) if is_forced else None) or s.call(
        function, args, keywords
    )


@final
@dataclass(frozen=True)
class Staged:
    """A call as a function of its own, which yields the leaves of `result` and then its other variable parts."""

    function: Function
    inputs: list[Value]  # the parameters that stand for the chosen leaves; the rest are the caller's own values
    result: Tree

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.function.body.yields[: len(self.result.leaves)]

    def value(self, s: Specialiser, yields: Sequence[Value]) -> Value:
        """The result, given what the function yielded once it had been spliced in."""
        count, rest = len(self.result.leaves), iter(yields[len(self.result.leaves) :])
        fixed = [next(rest) if _is_variable(part) else part for part in self.result.fixed]
        return rebuild(s, self.result.skeleton, yields[:count], fixed)


def _is_variable(part: Value) -> bool:
    return types.is_numeric(part.type)


def passes_for(s: Specialiser) -> tuple[str, ...]:
    return LEVELS["O2" if s.options.inline else "O0"]


def optimised(s: Specialiser, function: Function) -> Function:
    return optimise(function, passes_for(s))


def stage(
    s: Specialiser,
    function: Value,
    values: Sequence[Value],
    names: Sequence[str],
    trees: Mapping[int, Tree],
    inputs: Sequence[Value],
    may_copy: bool = True,
    scope: Scope | None = None,
) -> Staged | None:
    """Call `function` with the `trees`, whose parts include the new `inputs`, in place of some `values`.

    With `may_copy` the function may write to an input, since that stands for a copy. The call is made in
    `scope`, if that is given.
    """
    count = len(values) - len(names)
    with s.inside(scope := scope or Scope()):
        built = {k: rebuild(s, tree.skeleton, tree.leaves, tree.fixed) for k, tree in trees.items()}
        args = [built.get(k, value) for k, value in enumerate(values)]
        returned = call_inline(s, function, args[:count], dict(zip(names, args[count:])))
        result = None if scope.raised else take_apart(s, returned, scope)
        is_unchanged = all(take_apart(s, built[k]) == tree for k, tree in trees.items())
    if result is None or not is_unchanged or not all(map(is_fixed, result.fixed)):
        return None
    yields = (*result.leaves, *filter(_is_variable, result.fixed))
    body = prune(Function("staged", Block((), tuple(scope.operations), yields), s.location)).body
    local = defined_in(scope.operations) | {value for value, made in s.virtuals.items() if made.owner is scope}
    if any(obstacles(body.operations)) or any(part in local for part in result.fixed if not _is_variable(part)):
        return None
    parameters = tuple(dict.fromkeys([*inputs, *free_values(body.operations, yields)]))
    protected = _protected(Function("staged", replace(body, parameters=parameters), s.location), inputs, may_copy)
    if protected is None:
        return None
    return Staged(
        detach_reshapes(optimised(s, through_ties(protected, True))),
        list(protected.body.parameters[: len(inputs)]),
        result,
    )


def _protected(function: Function, inputs: Sequence[Value], may_copy: bool) -> Function | None:
    """`function`, working on copies of the inputs that it writes to or returns."""
    body = function.body
    written = written_values(body.operations).intersection(body.parameters)
    arrays = [value for value in body.parameters if isinstance(value.type, Array)]
    for value in written:  # a copy would hide the write from any other name for that memory
        others = [other for other in arrays if other is not value and types.is_inexact(other.type)]
        if not may_copy or value not in inputs or others:
            return None
    aliases = Aliases(function, body.parameters)
    originals = {value: Value(value.type, value.name) for value in inputs if may_copy and aliases.has_identity(value)}
    copies = [Call((value,), constant(fresh), (new,), (), Effect.PURE) for value, new in originals.items()]
    block = replace(body, parameters=rename(body.parameters, originals), operations=(*copies, *body.operations))
    return replace(function, body=block)


def with_stand_ins(function: Function) -> Function:
    """A branch yields a stand-in for what the other one saves, so that both can be transformed again."""
    s = builder_for(function)

    def fill(operation: Operation) -> list[Operation]:
        if not isinstance(operation, If):
            return [operation]
        wanted = [result.type for result in operation.results]
        then, otherwise = (
            branches.close(s, Scope(list(block.operations)), list(block.yields), wanted) if not raises(block) else block
            for block in blocks_of(operation)
        )
        return [replace(operation, then=then, otherwise=otherwise)]

    return rewrite(function, fill)


def splice(s: Specialiser, function: Function, arguments: Mapping[Value, Value]) -> list[Value]:
    """Emit a copy of `function`. A parameter that is not in `arguments` is the caller's own value."""
    cloner = Cloner(dict(arguments))
    s.realise(arguments.values())
    for operation in cloner.operations(function.body.operations):
        s.append(operation)
    return list(rename(function.body.yields, cloner.renamed))


def in_own_memory(s: Specialiser, value: Value, like: Value, taken: set[Value]) -> Value:
    """A derivative in the class and dtype of `like`, which shares memory with nothing else that is `taken`."""
    if not isinstance(like.type, Array):
        cls = types.class_of(like.type) or batch_dtype(like.type).type
        return value if types.class_of(value.type) is cls else s.apply(cls, value)
    is_own = isinstance(value.type, Array) and value.type.dtype == like.type.dtype and claim(s, value, taken)
    return value if is_own else s.emit(np.array, [value, constant(like.type.dtype)], Effect.PURE, like.type)


def claim(s: Specialiser, value: Value, taken: set[Value]) -> bool:
    """Whether `value` is new memory that has not been `taken`. It has been now."""
    while (source := s.definitions.get(value)) is not None and source.function in _MAY_PASS_THROUGH:
        value = source.arguments[0]
    is_new = source is not None and source.effect is Effect.PURE and value not in taken
    taken.add(value)
    return is_new


def tentatively(
    s: Specialiser, expand: Callable[[], Value | None], accept: Callable[[Scope], bool], may_store: bool = False
) -> Value | None:
    """What `expand` gives, with what it emits and stores; or else None, and nothing has been emitted or stored."""
    heap = s.heap
    before = heap.forgotten, {k: dict(v) for k, v in heap.fields.items()}, dict(heap.tails), s.is_stuck, s.obstacle
    with s.entering(tentatively.__code__), s.inside(Scope(rehearses=may_store)) as scope:
        result = expand()
    is_kept = result is not None and accept(scope)
    changes = s.undo_changes(scope)
    if not is_kept:
        heap.forgotten, heap.fields, heap.tails, s.is_stuck, s.obstacle = before
        return None
    for value, (_, after) in changes.items():
        s.hold(value, after)
    s.scope.operations += scope.operations
    s.scope.raised |= scope.raised
    for made in s.virtuals.values():
        made.owner = s.scope if made.owner is scope else made.owner
    return result
