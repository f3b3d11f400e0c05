"""Finds tests of sameness, and follows each outcome to the branches that it decides.

A *sign* is 1 for a value that is true when the two sides differ, and -1 for one that is true when they are the same.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from stadt.frontend.caches.flow import INEQUALITIES, Flow, Step
from stadt.frontend.caches.stores import Module
from stadt.ir.nodes import NONE, Block, If, Loop, Value
from stadt.ir.traverse import merges, walk
from stadt.runtime.caches.marks import LOOSEST

_EQUALITIES = {
    "ne": 1, "is_not": 1, "not_equal": 1, "eq": -1, "is_": -1, "equal": -1, "equals": -1,
    "array_equal": -1, "array_equiv": -1, "allclose": -1, "isclose": -1,
}  # fmt: skip
_ORDERS = {"gt": 1, "ge": 1, "ne": 1, "lt": -1, "le": -1, "eq": -1}  # with the distance on the left
_MAGNITUDES = frozenset(
    {"abs", "fabs", "absolute", "norm", "square", "pow", "dot", "vdot", "matmul", "count_nonzero", "hypot"}
)
_SCALINGS = frozenset(
    {"max", "amax", "sum", "mean", "sqrt", "float", "truediv", "ravel", "item", "min", "amin", "getitem"}
)
_SUMMING = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
_TRUTHS = ("any", "bool", "not_")
_KEEPING_SIGN = frozenset({
    "bool", "all", "any", "and_", "or_", "ior", "iand", "len", "sum", "count_nonzero", "flatnonzero", "list", "add",
    "iadd", "load_cell", "logical_and", "logical_or",
})  # fmt: skip


@dataclass(frozen=True)
class Comparison:
    step: Step
    sign: int
    sides: tuple[Value, Value]
    tolerance: Value = NONE
    measured_in: tuple[Flow, tuple[Value, Value]] | None = None  # a callee that returns the distance, with its sides
    is_lookup: bool = False  # of the first side in the second
    test: Value = NONE  # the callee, if only its value can tell whether it compares


def _terms(flow: Flow, value: Value) -> list[Value]:
    """Of a sum, or of a list or total that a loop has built up."""
    step = flow.steps.get(value)
    if step and step.name == "make_list":
        return [part for part in flow.inputs(value) if part is not value and value not in flow.history(part)]
    if isinstance(flow.regions.get(value), Loop) and value in flow.arrivals:
        step = flow.steps.get(flow.plain(flow.arrivals[value][-1]))
    is_sum = step is not None and step.is_syntax and step.name in ("add", "iadd")
    return [term for term in step.args if flow.plain(term) in flow.steps] if step and is_sum else []


def difference(flow: Flow, value: Value, is_signed: bool = True) -> tuple[Value, Value] | None:
    """The two values whose distance `value` is."""
    step = flow.steps.get(value := flow.plain(value))
    if terms := _terms(flow, value):
        return next(filter(None, (difference(flow, term, is_signed) for term in terms)), None)
    if step is None or not step.operands:
        return None
    first, last = step.operands[0], step.operands[-1]
    ratio = flow.steps.get(flow.plain(first))
    if step.name == "sub" and not is_signed and last.is_constant and ratio and ratio.name == "truediv":
        return (ratio.operands[0], ratio.operands[1]) if last.constant == 1 else (first, last)
    if step.name in ("dist", "cdist") or (step.name in ("sub", "subtract") and not is_signed):
        return first, last
    if step.name == "log" and not is_signed and ratio and ratio.name == "truediv":
        return ratio.operands[0], ratio.operands[1]
    is_spread = step.name in ("ptp", "std", "var") or (step.name == "diff" and not is_signed)
    if is_spread and ratio and ratio.name in ("make_list", "make_tuple") and len(ratio.args) == 2:
        return ratio.args[0], ratio.args[1]
    if (step.name in ("round", "around") and len(step.inputs) > 1) or (step.name == "sign" and not is_signed):
        return difference(flow, first, is_signed)
    if step.name == "einsum":
        return difference(flow, last, False)
    if step.name in _MAGNITUDES or (step.name == "mul" and flow.number(first) == flow.number(last)):
        return difference(flow, first, False)
    return difference(flow, first, is_signed) if step.name in _SCALINGS else None


def _by_callee(module: Module, flow: Flow, step: Step, sign: int, size: Value, bound: Value) -> Comparison | None:
    call = flow.steps.get(flow.plain(size))
    if call is None or len(call.operands) < 2 or not (bound.is_constant or flow.place(bound)):
        return None
    for callee in module.callees(flow, call):
        if sides := difference(callee, callee.function.body.yields[0]):
            return Comparison(step, sign, (call.operands[-1], call.operands[-2]), bound, (callee, sides))
    return None


def _comparison(module: Module, flow: Flow, step: Step) -> Comparison | None:
    operands = step.operands
    if step.is_syntax and step.name in _ORDERS:
        for flip, (size, bound) in ((1, operands), (-1, operands[::-1])):
            is_equality = step.name in ("eq", "ne")
            if is_equality and not (bound.is_constant and bound.constant == 0):
                continue
            sign = _ORDERS[step.name] * (1 if is_equality else flip)
            if sides := difference(flow, size, not is_equality):
                return Comparison(step, sign, sides, bound)
            if found := _by_callee(module, flow, step, sign, size, bound):
                return found
    if step.name in _EQUALITIES and len(operands) > 1:
        tolerance = step.named.get("atol") or step.named.get("abs_tol") or NONE
        ratio, is_one = flow.steps.get(flow.plain(operands[0])), operands[1].is_constant and operands[1].constant == 1
        first, second = ratio.operands if is_one and ratio and ratio.name == "truediv" else operands[:2]
        near_zero = operands[1].is_constant and difference(flow, operands[0], False)
        return Comparison(step, _EQUALITIES[step.name], near_zero or (first, second), tolerance)
    maker = flow.steps.get(flow.plain(operands[-1])) if operands else None
    if step.name in _TRUTHS and len(operands) == 1 and (sides := difference(flow, operands[0], False)):
        return Comparison(step, -1 if step.name == "not_" else 1, sides)
    if step.name in ("any", "all") and maker and maker.name == "map" and len(maker.args) == 3:
        fetch = flow.steps.get(maker.args[0])
        name = fetch.args[-1].constant if fetch and fetch.args and fetch.args[-1].is_constant else None
        return Comparison(step, _EQUALITIES[name], (maker.args[1], maker.args[2])) if name in _EQUALITIES else None
    if step.name == "is_in" and maker and maker.name in ("make_tuple", "make_list") and maker.args:
        return Comparison(step, -1, (operands[0], operands[1]))
    if len(step.args) == 2 and not step.is_syntax and flow.calls_a_value(step) and _is_tested(flow, step):
        return Comparison(step, -1, (step.args[0], step.args[1]), test=step.callee)
    return None


def _signed_terms(flow: Flow, value: Value, sign: int) -> Iterator[tuple[Value, int]]:
    step = flow.steps.get(flow.plain(value))
    if step and step.is_syntax and step.name in _SUMMING:
        for part, own in zip(step.args, _SUMMING[step.name]):
            yield from _signed_terms(flow, part, sign * own)
    elif not (value.is_constant and value.constant == 0):
        yield value, sign


def _margin(flow: Flow, step: Step) -> dict[int, tuple[Value, int]]:
    """The terms of the sum that a test of order finds positive, by their numbers."""
    if not (step.is_syntax and step.name in INEQUALITIES):
        return {}
    signs = (-1, 1) if step.name in ("lt", "le") else (1, -1)
    terms = (term for side, sign in zip(step.args, signs) for term in _signed_terms(flow, side, sign))
    return {flow.number(value): (value, sign) for value, sign in terms}


def _either_order(flow: Flow, step: Step) -> Comparison | None:
    """The first test of `a < b or a > b`, or of `b - tolerance < a < b + tolerance`."""
    own = _margin(flow, step)
    for other in flow.steps.values() if len(own) in (2, 3) else ():
        if flow.order[other.call] <= flow.order[step.call] or (theirs := _margin(flow, other)).keys() != own.keys():
            continue
        sides = [term for number, term in own.items() if term[1] != theirs[number][1]]
        if len(sides) == 2 and sides[0][1] != sides[1][1]:
            tolerance, slack = next((term for term in own.values() if term not in sides), (NONE, 0))
            sign = -slack or (1 if step.name in ("lt", "gt") else -1)
            first, second = (consequences(flow, test.call.result, sign) for test in (step, other))
            is_one_test = {*first.if_different} & {*second.if_different} or first.signs.keys() & second.signs.keys()
            return Comparison(step, sign, (sides[0][0], sides[1][0]), tolerance) if is_one_test else None
    return None


def _is_tested(flow: Flow, step: Step) -> bool:
    return any(s.name in ("bool", "not_", "all") and step.call.result in s.operands for s in flow.steps.values())


def _is_magnified(flow: Flow, value: Value) -> bool:
    """Whether a whole number counts steps that are tiny, as in `int(x * 1e9)` or `int(round(x / tolerance))`."""
    names = {flow.steps[part].name for part in flow.history(value) if part in flow.steps}
    if names >= {"round", "truediv"}:
        return True
    factors = (part.constant for inner in flow.history(value) for part in flow.inputs(inner) if part.is_constant)
    return any(isinstance(factor, (int, float)) and abs(factor) * LOOSEST >= 1 for factor in factors)


def is_coarse(flow: Flow, side: Value) -> bool:
    """Whether `side` is rounded to so few digits that it names a level, and not a point."""
    for step in (flow.steps[part] for part in flow.history(side) if part in flow.steps):
        if step.name in ("int", "floor", "ceil", "floordiv") and not _is_magnified(flow, step.call.result):
            return True
        if step.name in ("round", "around", "format"):
            digits = step.inputs[1].constant if len(step.inputs) > 1 and step.inputs[1].is_constant else None
            written = re.search(r"\.(\d+)", digits) if isinstance(digits, str) else None
            digits = int(written[1]) if written else digits
            if isinstance(digits, int) and 10.0**-digits > LOOSEST:
                return True
    return False


def comparisons(module: Module, flow: Flow) -> Iterator[Comparison]:
    for step in flow.steps.values():
        found = _comparison(module, flow, step) or _either_order(flow, step)
        if found and not any(map(flow.is_discrete, found.sides)):
            yield found


def is_tight(flow: Flow, comparison: Comparison) -> bool:
    """Otherwise it is a dead band, within which the result is meant to stand still."""
    bound = comparison.tolerance.constant if comparison.tolerance.is_constant else None
    is_loose = isinstance(bound, (int, float)) and bound > LOOSEST
    rounded = (*comparison.sides, *comparison.step.operands)
    return not is_loose and not any(is_coarse(flow, value) for value in rounded)


@dataclass
class Consequences:
    """Of one outcome, within one function."""

    signs: dict[Value, int]
    if_different: list[Block] = field(default_factory=list)
    if_same: list[Block] = field(default_factory=list)
    ended_loops: list[Loop] = field(default_factory=list)  # those that stop once the sides are the same


def _truth(flow: Flow, value: Value) -> bool | None:
    region = flow.regions.get(value)
    if isinstance(region, Loop) and value in region.body.parameters[1:]:  # a search has found nothing so far
        return _truth(flow, flow.arrivals[value][0])
    step = flow.steps.get(value)
    if step and step.name in ("make_list", "make_tuple"):
        return bool(step.args) if step.args or not flow.inputs(value) else None
    return bool(value.constant) if value.is_constant else None


def _sign_of_step(step: Step, signs: dict[Value, int]) -> int:
    sign = next((signs[value] for value in step.operands if value in signs), 0)
    if not sign or step.name in _KEEPING_SIGN:
        return sign
    if step.name in ("not_", "invert", "logical_not"):
        return -sign
    last = step.operands[-1]
    if step.is_syntax and last.is_constant and step.name in ("eq", "is_", "ne", "is_not", "gt"):
        return sign if (step.name in ("eq", "is_")) == bool(last.constant) else -sign
    return 0


def _sign_of_merge(flow: Flow, different: Value, same: Value) -> int:
    if_different, if_same = _truth(flow, different), _truth(flow, same)
    if if_different == if_same:
        return 0
    return 1 if if_different is True or if_same is False else -1


def consequences(flow: Flow, outcome: Value, sign: int) -> Consequences:
    signs, count = {outcome: sign}, 0
    operations = list(walk(flow.function.body.operations))
    while count < len(signs):
        count, found = len(signs), Consequences(signs)
        for operation in operations:
            for value, arrivals in merges(operation):
                if known := next((signs[arrival] for arrival in arrivals if arrival in signs), 0):
                    signs.setdefault(value, known)
            if isinstance(operation, If) and operation.condition in signs:
                _follow_branch(flow, operation, found)
            elif isinstance(operation, Loop) and signs.get(operation.body.yields[0]) == -1:
                found.ended_loops.append(operation)
        for value, step in flow.steps.items():
            if known := signs.get(flow.plain(value)) or _sign_of_step(step, signs):
                signs.setdefault(value, known)
            if step.name == "store_cell" and step.args[0] in flow.steps and step.args[1] in signs:
                signs.setdefault(step.args[0], signs[step.args[1]])
    masked = (step for step in flow.steps.values() if step.name == "setitem" and signs.get(step.args[1]) == 1)
    found.if_different += (Block((), (step.call,), ()) for step in masked)
    return found


def _follow_branch(flow: Flow, branch: If, found: Consequences) -> None:
    different, same = (branch.then, branch.otherwise)[:: found.signs[branch.condition]]
    found.if_different.append(different)
    found.if_same.append(same)
    for value, *arrivals in zip(branch.results, different.yields, same.yields):
        if sign := _sign_of_merge(flow, *arrivals):
            found.signs.setdefault(value, sign)
    _follow_collections(flow, different, 1, found)
    _follow_collections(flow, same, -1, found)


def _follow_collections(flow: Flow, arm: Block, sign: int, found: Consequences) -> None:
    """A list of what has changed, or of what matches, is empty if nothing does."""
    for step in flow.steps_in(arm.operations):
        maker = flow.steps.get(step.operands[0]) if step.name in ("append", "add", "setitem") else None
        is_collected = maker is None and step.name == "append" and step.operands[0] in flow.arrivals
        if is_collected or (maker and maker.name in ("make_list", "make_dict", "set", "iadd")):
            found.signs.setdefault(step.operands[0], sign)
