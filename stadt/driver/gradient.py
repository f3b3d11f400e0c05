"""Compiles a function's gradient for one kind of call.

The compiled function takes the leaves of the differentiated arguments, and rebuilds those arguments
as virtual objects. So a dict of arrays costs nothing inside, and the user's own is never changed.
"""

from __future__ import annotations

import functools
import inspect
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
from stadt.ir.nodes import Function, Value
from stadt.ir.traverse import defined_in
from stadt.ir.types import Instance
from stadt.passes.finite_checks import with_verdict
from stadt.rules.references import is_record_class
from stadt.runtime import structure
from stadt.runtime.ledger import Ledger
from stadt.runtime.structure import Fixed, Leaf, Node, Skeleton
from stadt.specialise.calls import inlining
from stadt.specialise.calls.custom_rules import may_have_custom_rule
from stadt.specialise.heap import containers
from stadt.specialise.heap.facts import Fact
from stadt.specialise.heap.separating import with_inputs_apart
from stadt.specialise.specialiser import Specialiser

_MOST_LEAVES = 200


@dataclass(frozen=True)
class Gradient:
    guard: Guard
    stages: Stages
    inputs: tuple[int, ...]  # which of the call's inputs the compiled function takes
    copied: tuple[int, ...]  # the leaves that it may write to or hand on, which it must be given copies of
    uses_ledger: bool
    may_write: bool
    changes_containers: bool  # those of the differentiated arguments
    facts: tuple[Fact, ...]  # what the guard tests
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
    if not isinstance(skeleton, Node):
        value = next(leaves if isinstance(skeleton, Leaf) else fixed)
        value.name = name
        return value
    keys = (*skeleton.keys, *skeleton.attributes)
    parts = [_rebuild(s, child, f"{name}_{key}", leaves, fixed) for key, child in zip(keys, skeleton.children)]
    if skeleton.cls is list:
        return s.new_list(parts)
    if skeleton.cls is dict:
        return s.new_dict(dict(zip(keys, parts)))
    if issubclass(skeleton.cls, tuple):
        return s.record(parts, skeleton.cls)
    return s.virtual(structure.new_instance, Instance(skeleton.cls), [s.lift(skeleton.cls)], dict(zip(keys, parts)))


def argument_names(function: Any, count: int, keywords: Sequence[str]) -> list[str]:
    known = [] if location_of(function) is None else list(inspect.signature(function).parameters.values())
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
        args[position] = _rebuild(s, skeleton, names[position], leaves, fixed)
    s.remember_containers()
    where = s.location = location_of(function)
    named = dict(zip(keywords, args[count:]))
    is_python = (
        isinstance(function, FunctionType) and not rules.has_rule(function) and not may_have_custom_rule(s, callee)
    )
    s.location = None if is_python else where
    result = (is_python and inlining.inline(s, callee, args[:count], named, always=True)) or None
    s.location = where
    result = result or s.call(callee, args[:count], named)
    results = [s.apply(_pair_part, result, 0), s.apply(_pair_part, result, 1)] if has_aux else [result]
    title = getattr(function, "__name__", type(function).__name__)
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
) -> Gradient:
    require_unseen_finalisers((function, *values))
    build = functools.partial(_specialise, function, trees, values, keywords, has_aux)
    found = compiler.specialise(build, settings.for_specialiser(reads_arguments), len(trees.leaves))
    assert found.function is not None
    s, typed, parameters = found.s, found.function, found.function.body.parameters
    wrt = parameters[: len(trees.leaves)]
    typed = with_inputs_apart(typed, wrt, s.witnesses)
    stages = compiler.differentiate(
        typed, lambda optimised: gradient_mode(optimised, wrt, settings.rewinds), settings, outlives=False
    )
    stages = replace(stages, optimised=quieted(stages.optimised, defined_in(typed.body.operations)))
    if settings.check_finite:
        stages = replace(stages, optimised=with_verdict(stages.optimised, has_aux))
    stages = compiler.without_unused_parameters(stages, keep=wrt)
    aliases = Aliases(replace(stages.optimised, apart=frozenset()), wrt)
    touched = aliases.escaping | {value for value in stages.optimised.body.yields[1 : 1 + has_aux]}
    copied = [
        k
        for k, leaf in enumerate(wrt)
        if leaf in touched or aliases.has_identity(leaf) or (aliases.writes_outside and types.shape_of(leaf.type))
    ]
    taken = stages.optimised.body.parameters
    uses_ledger = bool(taken) and taken[0].type == Instance(Ledger) and taken[0] not in parameters
    inputs = tuple(parameters.index(parameter) for parameter in taken[uses_ledger:])
    changes_containers = s.containers_may_have_changed()
    may_write = aliases.writes_outside or any(map(aliases.is_written, wrt)) or changes_containers
    may_write |= bool(s.remembered) and not s.heap_is_clean
    fetches = not all(types.is_inert(v.type) or isinstance(v.type, types.Scalar) for v in aliases.fetched)
    may_write &= fetches or len(wrt) > 1 or bool(s.remembered) or not s.heap_is_clean  # or it has no second name
    stages = replace(stages, optimised=with_gradients_beside(stages.optimised, wrt))
    facts = tuple(s.witnesses.facts)
    guard = make_guard(facts)
    return Gradient(guard, stages, inputs, tuple(copied), uses_ledger, may_write, changes_containers, facts)
