"""Compiles a function's gradient for one kind of call.

The compiled function takes the leaves of the differentiated arguments, and rebuilds those arguments
as virtual objects. So a dict of arrays costs nothing inside, and the user's own is never changed.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from stadt import rules
from stadt.analysis.aliases import Aliases
from stadt.analysis.finalisers import require_unseen_finalisers
from stadt.autodiff.quieting import quieted
from stadt.autodiff.reverse import gradient_mode
from stadt.backends.gpu.loading import with_gradients_beside
from stadt.driver import compiler
from stadt.driver.arguments import Trees, location_of
from stadt.driver.compiler import Stages
from stadt.driver.guards import Guard, make_guard
from stadt.driver.settings import Settings
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Effect, Function, Value
from stadt.ir.traverse import calls_in, defined_in, is_one_of
from stadt.ir.types import Array, Instance
from stadt.ir.verifier import verify
from stadt.passes.announcing import announcing_stores
from stadt.passes.finite_checks import with_verdict
from stadt.passes.originals import comparing_after_writes, minding_originals, noting_copies
from stadt.rules.references import is_record_class
from stadt.runtime import structure
from stadt.runtime.copies import identity_of, is_same
from stadt.runtime.introspection import is_instance, name_of, signature_of
from stadt.runtime.ledger import Ledger
from stadt.runtime.structure import Fixed, Leaf, Node, Skeleton
from stadt.specialise.calls import inlining
from stadt.specialise.calls.custom_rules import may_have_custom_rule
from stadt.specialise.heap import containers
from stadt.specialise.heap.facts import Argument, Fact
from stadt.specialise.heap.separating import with_inputs_apart
from stadt.specialise.heap.uses import Uses, uses_of
from stadt.specialise.specialiser import Specialiser
from stadt.specialise.speculation import Transaction, split_at_commit, with_commit

_MOST_LEAVES = 200


@dataclass(frozen=True)
class Gradient:
    guard: Guard
    stages: Stages
    inputs: tuple[int, ...]  # which of the call's inputs the compiled function takes
    copied: tuple[int, ...]  # the leaves that it may write to or hand on, which it must be given copies of
    uses_ledger: bool
    uses: Uses | None  # if it could tell a copy from its original
    altered: tuple[int, ...]  # the containers in the differentiated arguments that it stores to
    facts: tuple[Fact, ...]  # what the guard tests
    transaction: Transaction | None
    _holds_only_code = True


def _can_dissolve(skeleton: Skeleton) -> bool:
    if not isinstance(skeleton, Node):
        return isinstance(skeleton, (Leaf, Fixed))
    if skeleton.is_repeat:
        return False
    cls = skeleton.cls
    is_known = (
        cls in (list, tuple) or structure.is_plain_class(cls) or (is_record_class(cls) and not skeleton.attributes)
    )
    return (is_known or (cls is dict and all(map(containers.is_plain_key, skeleton.keys)))) and all(
        map(_can_dissolve, skeleton.children)
    )


def can_compile(trees: Trees) -> bool:
    """Larger or stranger trees go through the ledger whole."""
    return len(trees.leaves) + len(trees.fixed) <= _MOST_LEAVES and all(map(_can_dissolve, trees.skeletons))


def inputs_of(function: Any, trees: Trees, leaves: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """All that a compiled gradient could need, in a fixed order. The leaves come first."""
    return [*leaves, *trees.fixed, function, *values]


def _rebuild(s: Specialiser, skeleton: Skeleton, name: str, leaves: Iterator[Value], fixed: Iterator[Value]) -> Value:
    """Each container is added to `s.rebuilt`, before those that it holds."""
    if not isinstance(skeleton, Node):
        value = next(leaves if isinstance(skeleton, Leaf) else fixed)
        value.name = name
        return value
    keys = (*skeleton.keys, *skeleton.attributes)
    position = len(s.rebuilt)
    parts = [_rebuild(s, child, f"{name}_{key}", leaves, fixed) for key, child in zip(keys, skeleton.children)]
    s.rebuilt.insert(position, _container(s, skeleton, keys, parts))
    return s.rebuilt[position]


def _container(s: Specialiser, skeleton: Node, keys: Sequence[Any], parts: list[Value]) -> Value:
    if skeleton.cls is list:
        return s.new_list(parts)
    if skeleton.cls is dict:
        return s.new_dict(dict(zip(keys, parts)))
    if issubclass(skeleton.cls, tuple):
        return s.record(parts, skeleton.cls)
    return s.virtual(structure.new_instance, Instance(skeleton.cls), [s.lift(skeleton.cls)], dict(zip(keys, parts)))


def argument_names(function: Any, count: int, keywords: Sequence[str]) -> list[str]:
    known = [] if location_of(function) is None else list(signature_of(function).parameters.values())
    names = [p.name for p in known if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*[*names, *(f"argument{k}" for k in range(len(names), count))][:count], *keywords]


def _specialise(
    function: Any, trees: Trees, values: Sequence[Any], keywords: Sequence[str], has_aux: bool, s: Specialiser
) -> Function:
    count, leaf_count = len(values) - len(keywords), len(trees.leaves)
    inputs, names = (inputs_of(function, trees, trees.leaves, values), argument_names(function, count, keywords))
    first_value = len(inputs) - len(values)
    unseen = {first_value + position for position in trees.positions}
    pairs = [
        (Value(), Value()) if k in unseen else s.witnesses.argument(k, found, None) for k, found in enumerate(inputs)
    ]
    parameters, seen = [parameter for parameter, _ in pairs], [value for _, value in pairs]
    callee, args = seen[first_value - 1], seen[first_value:]
    parameters[first_value - 1].name = "function"
    for parameter, name in zip(parameters[first_value:], names):
        parameter.name = name
    leaves, fixed = iter(seen[:leaf_count]), iter(seen[leaf_count:])
    for position, skeleton in zip(trees.positions, trees.skeletons):
        if isinstance(skeleton, Node):
            s.differentiated[Argument(first_value + position)] = values[position]
        args[position] = _rebuild(s, skeleton, names[position], leaves, fixed)
    where = s.location = location_of(function)
    named = dict(zip(keywords, args[count:]))
    is_python = (
        is_instance(function, FunctionType) and not rules.has_rule(function) and not may_have_custom_rule(s, callee)
    )
    s.location = None if is_python else where
    result = (is_python and inlining.inline(s, callee, args[:count], named, always=True)) or None
    s.location = where
    result = result or s.call(callee, args[:count], named)
    results = [s.apply(_pair_part, result, 0), s.apply(_pair_part, result, 1)] if has_aux else [result]
    title = name_of(function)
    return compiler.finish_specialising(s, title, parameters, results, where)


def _pair_part(result: Any, position: int) -> Any:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise StadtError("with has_aux=True the function must return a pair", "Return (value, aux).")
    return result[position]


def compile_gradient(
    function: Any,
    trees: Trees,
    values: Sequence[Any],
    keywords: Sequence[str],
    has_aux: bool,
    settings: Settings,
    reads_arguments: bool = True,
    is_careful: bool = False,
) -> Gradient:
    """One that `is_careful` is no transaction, and compares its arguments with their originals as it writes."""
    require_unseen_finalisers((function, *values))
    build = functools.partial(_specialise, function, trees, values, keywords, has_aux)
    found = compiler.specialise(build, settings.for_specialiser(reads_arguments, not is_careful), len(trees.leaves))
    assert found.function is not None
    s, typed, parameters = found.s, found.function, found.function.body.parameters
    wrt, made = parameters[: len(trees.leaves)], s.rebuilt
    uses = uses_of(typed, s.heap, len(trees.leaves) + len(trees.fixed))
    altered = tuple(position for position, container in enumerate(made) if container in s.altered)
    asks = any(
        call.effect is Effect.UNKNOWN or is_one_of(call, (is_same, identity_of))
        for call in calls_in(typed.body.operations)
    )
    typed = noting_copies(typed, made) if asks else typed
    if s.heap.has_forgotten_all and (made or any(isinstance(leaf.type, Array) for leaf in wrt)):
        is_changed = bool(altered) or any(isinstance(p, Argument) and p.position < len(wrt) for p in uses.written)
        typed = minding_originals(typed, wrt, is_changed)
    typed = comparing_after_writes(typed) if is_careful and uses.rewritten else typed
    typed, stores = split_at_commit(typed) if found.transaction else (typed, None)
    typed = with_inputs_apart(typed, wrt, s.witnesses)
    reverse = functools.partial(gradient_mode, rewinds=settings.rewinds)
    stages = compiler.differentiate(typed, reverse, wrt, settings, outlives=False)
    stages = replace(stages, optimised=quieted(stages.optimised, defined_in(typed.body.operations)))
    if settings.check_finite:
        stages = replace(stages, optimised=with_verdict(stages.optimised, has_aux))
    stages = compiler.without_unused_parameters(stages, keep=wrt)
    aliases = Aliases(replace(stages.optimised, apart=frozenset()), wrt)
    touched = aliases.escaping | {value for value in stages.optimised.body.yields[1 : 1 + has_aux]}
    taken = stages.optimised.body.parameters
    uses_ledger = bool(taken) and taken[0].type == Instance(Ledger) and taken[0] not in parameters
    # A number may reach the ledger under the name of a merge, and its second names would then be active too.
    touched |= {leaf for leaf in wrt if uses_ledger and isinstance(leaf.type, types.Scalar)}
    copied = [
        k
        for k, leaf in enumerate(wrt)
        if leaf in touched or aliases.has_identity(leaf) or (aliases.writes_outside and types.shape_of(leaf.type))
    ]
    inputs = tuple(parameters.index(parameter) for parameter in taken[uses_ledger:])
    could_tell = asks or altered or (uses.written and (uses.loaded or len(wrt) > 1 or trees.fixed))
    if uses_ledger and not settings.is_nested:
        announced = announcing_stores(stages.optimised, is_outermost=True, new=[wrt[k] for k in copied])
        stages = replace(stages, optimised=announced)
    stages = replace(stages, optimised=with_gradients_beside(stages.optimised, wrt))
    if stores is not None:  # nothing reads what they store, so they come after the reverse pass and have no adjoint
        stages = replace(stages, optimised=verify(with_commit(stages.optimised, stores, 1 + has_aux)))
    facts = tuple(s.witnesses.facts)
    guard = make_guard(facts)
    return Gradient(
        guard,
        stages,
        inputs,
        tuple(copied),
        uses_ledger,
        uses if could_tell else None,
        altered,
        facts,
        found.transaction,
    )
