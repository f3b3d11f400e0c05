"""Gives NaN at a pole whose infinity saturates, where its zero cotangent would pass for a discarded element's.

A saturation marks that zero with a number far below rounding, which is handed back to operands that are infinite.
Off the plain paths of `analysis/poles.py` it is only counted, and then every pole before it that was met is in doubt.
"""

from __future__ import annotations

import operator
from collections.abc import MutableMapping
from dataclasses import replace

import numpy as np

from stadt.analysis.poles import only_moves
from stadt.autodiff.limits import is_off_zero
from stadt.autodiff.sweep import Sweep
from stadt.autodiff.terms import Term, added, masked
from stadt.ir import types
from stadt.ir.nodes import Call, Operation, Value, constant
from stadt.ir.traverse import calls_in
from stadt.ops.traits import Singularity
from stadt.rules import singular
from stadt.rules.kinds import Elementwise


class PoleMarks:
    def __init__(self, sweep: Sweep, terms: MutableMapping[Value, list[Term]]) -> None:
        self._sweep, self._terms, self._paths = sweep, terms, sweep.singularities.pole_paths
        # Its cotangent is the count, which regions then carry like any other.
        self.count = Value(types.scalar(np.float64), "saturated")
        self._counting = self._paths.doubted | {call for call, _ in self._paths.counted}

    def counts_in(self, region: Operation) -> bool:
        if not (self._counting or self._paths.exits):
            return False
        return any(call in self._counting or call.result in self._paths.exits for call in calls_in([region]))

    def _add_to_count(self, x: Value, cotangent: Value) -> None:
        self._terms[self.count].append(Term(self._sweep.rule(singular.count_infinite, [x, cotangent])))

    def without_marks(self, call: Call, read: Call, term: Term) -> Term:
        """What a call multiplies its slopes by. Those may be infinite where its result is."""
        sweep, is_exit = self._sweep, call.result in self._paths.exits
        if not is_exit and (call.result not in self._paths.marked or only_moves(call)):
            return term
        cotangent = masked(sweep.s, term).value
        unmarked = sweep.rule(singular.unless_faint, [cotangent, read.result])
        if is_exit:
            self._add_to_count(read.result, sweep.s.apply(operator.sub, cotangent, unmarked))
        return term.settled_as(unmarked)

    def with_marks(self, call: Call, read: Call, position: int, given: Term, part: Term) -> Term:
        """An operand's cotangent. `given` is the result's, with its marks."""
        sweep, paths, traits = self._sweep, self._paths, self._sweep.singularities.traits(call, position)
        s, operand, is_pole = sweep.s, read.arguments[position], Singularity.POLE in traits
        if is_pole and call in paths.doubted and self._terms.get(self.count):
            count, part = added(s, self._terms[self.count]), masked(s, part)
            self._terms[self.count] = [count]
            doubt = [part.value, count.value, read.result, operand, is_off_zero(traits)]
            part = replace(part, value=sweep.rule(singular.unknown_if_counted, doubt))
        if (call, position) in paths.counted:
            self._add_to_count(operand, self._use_of(call, read, position, given))
        if paths.marks(call, position):
            part, use = masked(s, part), self._use_of(call, read, position, given)
            part = replace(part, value=sweep.rule(singular.faint_if_infinite, [part.value, operand, use]))
        if is_pole and call.result in paths.marked:
            part = masked(s, part)
            at_pole = [part.value, masked(s, given).value, read.result, operand, is_off_zero(traits)]
            part = replace(part, value=sweep.rule(singular.unknown_if_saturated, at_pole))
        return part

    def _use_of(self, call: Call, read: Call, position: int, given: Term) -> Value:
        """Zero where an infinite element of the operand is known to be discarded."""
        cotangent, place = masked(self._sweep.s, given).value, (call, position)
        if isinstance(call.op.rule, Elementwise):
            return cotangent
        if place in self._paths.saturations or place in self._paths.counted:
            return constant(1.0)
        return self._sweep.rule(singular.count_infinite, [read.result, cotangent])
