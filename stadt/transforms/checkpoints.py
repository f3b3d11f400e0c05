"""`checkpoint`, as a checkpointed loop of one step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stadt.analysis.effects import certain_effect, obstacles
from stadt.ir import types
from stadt.ir.nodes import FALSE, UNDEFINED, Loop, Value
from stadt.ir.traverse import defined_in
from stadt.ir.types import INT, Unknown
from stadt.passes.segmenting import refuse_side_effect, warn_unrecomputed
from stadt.runtime.marks import checkpointed
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.builder import Scope
from stadt.specialise.control import branches
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.staging import call_inline
from stadt.transforms.transformed import Keywords, Recipe
from stadt.transforms.virtual_trees import rebuild, take_apart


@dataclass(frozen=True)
class Recomputed(Recipe):
    is_plain = True

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        return function(*args, **keywords)

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        """Where more may be known once the call is dispatched, it is left until then."""
        is_last_chance = not s.heap.forgotten and not any(
            isinstance(v.type, Unknown) for v in (*args, *keywords.values())
        )
        location = s.location
        with s.inside(Scope()) as scope:
            returned = call_inline(s, function, args, keywords)
            tree = take_apart(s, returned, scope)
        if effect := certain_effect(scope.operations):
            return refuse_side_effect(s, effect)
        local, obstacle = defined_in(scope.operations), next(obstacles(scope.operations), None)
        local |= {value for value, made in s.virtuals.items() if made.owner is scope}
        ends = [] if tree is None else [v for v in dict.fromkeys([*tree.leaves, *tree.fixed]) if v in local]
        if obstacle or tree is None or scope.raised or not all(types.is_numeric(value.type) for value in ends):
            if is_last_chance and s.options.infer and not scope.raised:
                warn_unrecomputed(obstacle.location if obstacle else location)
            return None
        s.location, results = location, {end: Value(end.type, end.name) for end in ends}
        parameters = [Value(INT), *(Value(end.type) for end in ends)]
        body = branches.close(s, scope, [FALSE, *ends], [FALSE.type, *(end.type for end in ends)], parameters)
        initial = tuple(branches.filled(s, UNDEFINED, end.type) for end in ends)
        s.append(Loop(tuple(results.values()), s.apply(checkpointed, range(1)), initial, body, location))
        leaves, fixed = ([results.get(part, part) for part in parts] for parts in (tree.leaves, tree.fixed))
        return rebuild(s, tree.skeleton, leaves, fixed) if returned in local else returned
