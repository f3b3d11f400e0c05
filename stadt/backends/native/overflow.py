"""Operations that may make or meet a big int. Python does them when they do, so the result is always Python's."""

from __future__ import annotations

import operator
from typing import Any

from stadt.analysis.aliases import Aliases
from stadt.backends.loops.statements import If
from stadt.backends.loops.terms import FALSE, FLOAT, INTEGER, ONE, ZERO, Expr, Var
from stadt.backends.native import scalars
from stadt.backends.native.big_integers import as_machine_number, has_big, is_large, is_object
from stadt.backends.native.callouts import call_out
from stadt.backends.native.crossing import bind, parts_of
from stadt.backends.native.elementwise import elementwise
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import Lowering, formula_of
from stadt.backends.native.unboxing import unfit
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value
from stadt.ir.traverse import merges
from stadt.ops.traits import Trait

_SMALL_STEP = 1 << 12  # no loop runs long enough to overflow in steps of this size


def is_running_sum(value: Value, aliases: Aliases) -> bool:
    """Whether a Python int may come from a sum with a term of any size."""
    pending, seen = [value] * (types.class_of(value.type) is int), set[Value]()
    while pending:
        seen.add(value := pending.pop())
        source = aliases.order.definition.get(value)
        if isinstance(source, Call) and source.has(Trait.ADDS | Trait.SUBTRACTS):
            if not any(v.is_constant and abs(v.constant) <= _SMALL_STEP for v in source.arguments):
                return True
            pending += {*source.arguments} - seen
        elif source is not None:
            pending += {*dict(merges(source)).get(value, ())} - seen
    return False


def _is_on_numbers(call: Call) -> bool:
    return all(isinstance(types.widen(v.type), types.Scalar) for v in (call.result, *scalars.operands(call)))


def _is_float_arithmetic(call: Call) -> bool:
    """Python too makes a float of the int first."""
    is_arithmetic = call.has(Trait.ADDS | Trait.SUBTRACTS | Trait.MULTIPLIES | Trait.DIVIDES)
    return is_arithmetic and any(types.kinds_of(value.type) == {"f"} for value in call.arguments)


def _needs_python(frame: Frame, call: Call, given: list[Expr]) -> Expr:
    big = [number for number in given if number in frame.big]
    are_ints = all(types.class_of(value.type) is int for value in call.arguments)
    if call.function is bool or (formula_of(call).compares and are_ints and len(big) < 2):
        return FALSE
    found: Expr = FALSE
    for number in big:
        found |= is_large(number) if types.class_of(call.result.type) is int else is_object(number)
    return found


def _on_numbers(frame: Frame, call: Call, lowering: Lowering) -> Any:
    given, result = [frame.get(value) for value in scalars.operands(call)], call.result
    outgrows = lowering.outgrows(call, given) if lowering.outgrows else scalars.outgrows(frame, call, given)
    if (is_rare := _needs_python(frame, call, given) | outgrows) == FALSE:
        return lowering.write(frame, call)
    is_used = bool(frame.context.uses[result]) and not result.is_constant
    with frame.inside() as usual:
        frame.rule_out(outgrows)
        frame.values[result] = lowering.write(frame, call)
        parts = parts_of(frame, result, result) if is_used else []
        frame.move(merged := [Var(part.dtype, is_mutable=True) for part in parts], parts)
    with frame.inside() as rare:
        call_out(frame, [call])
        frame.move(merged, parts_of(frame, result, result) if is_used else [])
    frame.add(If(is_rare, rare.statements, usual.statements, is_rare=True))
    if not is_used:
        return None
    bind(frame, result, [frame.evaluate(part, result.name) for part in merged])
    if call.function is operator.mod and given[1].dtype == INTEGER == merged[0].dtype and given[1] not in frame.big:
        if frame.facts.is_ordered(ONE, given[1]):
            frame.facts.bound(frame.values[result], [ZERO], [given[1] - 1])
    elif types.class_of(result.type) is int:
        frame.big.add(frame.values[result])
    return None


def _as_length(frame: Frame, found: Any) -> Any:
    """For a shape, a range or a shift."""
    if not has_big(frame, found):
        return found
    if type(found) is tuple:
        return tuple(_as_length(frame, item) for item in found)
    frame.fail_if(is_large(found), unfit)
    return frame.evaluate(found)


def _converted_operands(frame: Frame, call: Call, lowering: Lowering, big: list[Value]) -> dict[Value, Any]:
    if call.effect is Effect.WRITE:
        is_float = types.is_inexact(call.arguments[0].type)
        big = [value for value in big if value is call.arguments[-1] and value not in call.arguments[:-1]]
    elif lowering.write is elementwise:
        is_float = types.dtype_of(call.result.type).kind not in "iu"
    elif call.function is operator.getitem or not (types.is_numeric(call.result.type) or call.function is range):
        return {}
    else:
        return {value: _as_length(frame, frame.values[value]) for value in big}
    return {value: as_machine_number(frame, frame.values[value], FLOAT if is_float else INTEGER) for value in big}


def write_call(frame: Frame, call: Call, lowering: Lowering) -> Any:
    """`lowering.write`, which need not know of big ints."""
    if not frame.context.has_big_integers:
        return lowering.write(frame, call)
    if lowering.outgrows or (lowering.write is elementwise and _is_on_numbers(call) and not _is_float_arithmetic(call)):
        return _on_numbers(frame, call, lowering)
    big = [value for value in dict.fromkeys(call.arguments) if has_big(frame, frame.values.get(value))]
    originals = {value: frame.values[value] for value in big}
    frame.values.update(_converted_operands(frame, call, lowering, big) if big else {})
    found = lowering.write(frame, call)
    frame.values.update(originals)
    return found
