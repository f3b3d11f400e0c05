"""Settles `0 * inf` in the chain rule. It is 0 where that is certain to be the limit, and stays NaN elsewhere.

- A discarded element, and one that is multiplied by a constant zero, add 0 whatever their slope.
- An infinity that the points nearby share, as after an overflow, cannot move. One at a pole can.
- A value that is level, as a square is at 0, passes on nothing of an infinite slope after it. That is the
  only slope that a function of a square can have. Under a cube root, other level values may still count.

The reverse order, a level function of a root or a pole such as `sqrt(x)**2`, can have any slope. Where a
store or a merge lies between the two, the level function marks its zero, or it would pass for a discarded element's.
`poles.py` does the same for a saturation after a pole.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from stadt.analysis.singularities import is_level_in, is_monomial, is_square, last_constant
from stadt.autodiff.sweep import Sweep
from stadt.autodiff.terms import Term, masked
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value, constant
from stadt.ir.traverse import is_one_of
from stadt.ops.traits import Singularity, Trait
from stadt.rules import singular
from stadt.rules.kinds import Elementwise, Linear
from stadt.runtime.shadows import if_used
from stadt.runtime.slopes import matmul_if_used, product_if_used
from stadt.specialise.heap.containers import entry

_GUARDED = (matmul_if_used, product_if_used)


def _rule_of(call: Call) -> Elementwise:
    rule = call.op.rule
    assert isinstance(rule, Elementwise)
    return rule


def _factor_beside(call: Call, position: int) -> int | None:
    """The position of an operand whose zero makes the result independent of this one."""
    return 1 - position if call.has(Trait.MULTIPLIES) or (call.has(Trait.DIVIDES) and position) else None


def _constant_factor(sweep: Sweep, call: Call, position: int) -> int | None:
    """The position of a factor that is data. Where it is zero, it discards the operand."""
    other = _factor_beside(call, position)
    if other is None or sweep.activity.is_active(factor := call.arguments[other], call):
        return None
    return None if factor.is_constant and factor.constant != 0 else other


def _may_be_level(sweep: Sweep, call: Call, position: int) -> bool:
    if call.result not in sweep.singularities.before_singularity:
        return False
    is_certain = is_square(call) or _constant_factor(sweep, call, position) is not None
    return is_certain or call.result not in sweep.singularities.before_steep_root or not is_monomial(call)


def _squares_a_moved_root(sweep: Sweep, call: Call, position: int) -> bool:
    """Or is as level at 0. A cotangent that goes straight to the root needs no help."""
    copies, order, operand = sweep.singularities.copies_of_roots, sweep.aliases.order, call.arguments[position]
    if not is_level_in(call, copies) or (position and call.has(Trait.POWER)):
        return False
    source = order.definition.get(operand)
    is_root = isinstance(source, Call) and bool(sweep.singularities.traits(source, 0))
    return not is_root or order.home[operand] != order.block_of[call]


def _bounds(sweep: Sweep, call: Call | None) -> list[Value]:
    """Those of a clamp, such as `maximum(x, 0)`."""
    if call is None or not call.has(Trait.CLAMPS):
        return []
    return [value for value in call.arguments if not sweep.activity.is_active(value, call)]


def off_bounds(sweep: Sweep, call: Call, read: Call, term: Term) -> Term:
    """The cotangent of what was clamped, without the infinite slope of a root at the bound."""
    if not _bounds(sweep, call) or call.result not in sweep.singularities.before_root:
        return term
    return replace(term, value=sweep.rule(singular.unless_clamped, [term.value, *read.arguments]))


def passed_back(sweep: Sweep, call: Call, read: Call, position: int, term: Term, product: Term) -> Term:
    """The cotangent of an elementwise operand, from a `product` of `term` and a slope that may be 0 or infinite."""
    s, found, operand = sweep.s, sweep.singularities, call.arguments[position]
    traits, value, other = found.traits(call, position), product.value, _constant_factor(sweep, call, position)
    if term.may_saturate:
        is_used = term.value
        if traits & (Singularity.ROOT | Singularity.POLE):
            at_risk = sweep.rule(singular.may_be_singular, [read.arguments[position], is_off_zero(traits)])
            is_used = s.apply(operator.or_, s.apply(operator.ne, term.value, 0), at_risk)
        value = s.apply(if_used, value, is_used)
    if _squares_a_moved_root(sweep, call, position):  # or its zero would be taken for a discarded element's
        slope = entry(s, sweep.rule(_rule_of(call).products, [constant(1.0), read.result, *read.arguments]), position)
        value = sweep.rule(singular.unknown_after_root, [value, slope, read.arguments[position], term.value])
    elif call in found.level_in_some_roots and not (position and call.has(Trait.POWER)):
        slope = entry(s, sweep.rule(_rule_of(call).products, [constant(1.0), read.result, *read.arguments]), position)
        value = s.apply(if_used, value, slope) if _may_be_level(sweep, call, position) else value
        value = sweep.rule(singular.faint_if_level, [value, slope, read.arguments[position], term.value])
    elif other is not None and operand in found.after_singularity:
        product = replace(product, masks=(*product.masks, read.arguments[other]))
    elif _may_be_level(sweep, call, position):
        products = singular.like_a_quotient if call.has(Trait.DIVIDES) else _rule_of(call).products
        slopes = sweep.rule(products, [constant(1.0), read.result, *read.arguments])
        value = s.apply(if_used, value, entry(s, slopes, position))
    if call.result in found.marked_roots:
        value = sweep.rule(singular.unknown_if_faint, [value, read.result, term.value])
    product = replace(product, value=value)
    return with_new_zeros(sweep, product, operand) if Singularity.SATURATES in traits else product


def with_new_zeros(sweep: Sweep, term: Term, operand: Value) -> Term:
    """`term`, whose zeros may belong to elements of `operand` that are not finite."""
    if operand in sweep.singularities.after_singularity:
        return replace(term, may_saturate=True)
    return Term(masked(sweep.s, term).value, has_holes=True)  # every zero is then as good as a discarded element


def is_off_zero(traits: Singularity) -> Value:
    return constant(Singularity.OFF_ZERO in traits)


@contextmanager
def zeros_prevailing(sweep: Sweep, undone: Call, cotangent: Value, may_be_unused: bool) -> Iterator[None]:
    """In the products of `cotangent` that are emitted meanwhile, a factor of zero outweighs one that is not finite."""
    s, may_be_infinite = sweep.s, undone.result in sweep.singularities.before_singularity
    start = len(s.scope.operations)
    yield
    if not (may_be_unused or may_be_infinite):
        return
    emitted, linear = s.scope.operations[start:], {cotangent}
    del s.scope.operations[start:]
    for operation in emitted:
        if not isinstance(operation, Call) or linear.isdisjoint(operation.arguments):
            s.append(operation)
            continue
        linear.update(operation.arguments[:1] if operation.effect is Effect.WRITE else operation.results)
        factors = [value for value in operation.arguments if may_be_infinite or value in linear]
        for call in _guarded(operation, factors):
            s.append(call)


def _guarded(call: Call, factors: Sequence[Value]) -> Iterator[Call]:
    rule = call.op.rule
    if is_one_of(call, (operator.mul, operator.truediv)) and types.is_inexact(call.result.type):
        factors = [value for value in factors if call.function is operator.mul or value is call.arguments[0]]
        steps = [*(Value(call.result.type) for _ in factors), call.result]
        yield replace(call, results=(steps[0],))
        for before, after, factor in zip(steps, steps[1:], factors):
            yield replace(call, results=(after,), callee=constant(if_used), arguments=(before, factor))
    elif call.has(Trait.MATMUL):
        yield replace(call, callee=constant(matmul_if_used))
    elif isinstance(rule, Linear) and rule.is_product and not is_one_of(call, _GUARDED) and not call.keywords:
        a, b, *options = call.arguments
        yield replace(call, callee=constant(product_if_used), arguments=(a, b, call.callee, *options))
    else:
        yield call


def passed_forward(sweep: Sweep, call: Call, position: int, product: Value) -> Value:
    """An operand's part of an elementwise tangent, from a `product` with a slope that may be 0 or infinite."""
    s, found, operand = sweep.s, sweep.singularities, call.arguments[position]
    traits, other = found.traits(call, position), _constant_factor(sweep, call, position)
    if Singularity.POLE in traits and call.result in found.before_saturation:
        product = sweep.rule(singular.unknown_at_pole, [product, call.result, operand, is_off_zero(traits)])
    clamp = s.definitions.get(operand) if Singularity.ROOT in traits else None
    while clamp and (bounds := _bounds(sweep, clamp)) and not any(map(sweep.activity.is_memory, clamp.arguments)):
        product = sweep.rule(singular.unless_clamped, [product, operand, bounds[0]])
        clamp = s.definitions.get(clamp.arguments[bounds[0] is clamp.arguments[0]])
    moves = sweep.shadow_of(operand)
    if Singularity.STEEP in traits and is_monomial(s.definitions.get(operand)):
        moves = s.apply(operator.add, s.apply(abs, moves), s.apply(abs, _leading_term(sweep, operand)))
    product = s.apply(if_used, product, moves)
    if other is not None and (operand in found.after_singularity or operand in found.from_outside):
        product = s.apply(if_used, product, call.arguments[other])
    return product


def _leading_term(sweep: Sweep, value: Value, depth: int = 6) -> Value:
    """Zero only if a product of powers stays at 0. At a triple zero its tangent is 0, and yet its cube root moves."""
    call = sweep.s.definitions.get(value)
    if not sweep.activity.is_ever_active(value):
        return value
    if call is None or not depth or not is_monomial(call) or any(map(sweep.activity.is_memory, call.arguments)):
        return sweep.s.apply(operator.add, sweep.s.apply(abs, value), sweep.s.apply(abs, sweep.shadow_of(value)))
    return sweep.s.apply(call.function, *(_leading_term(sweep, part, depth - 1) for part in call.arguments))


def summed_forward(sweep: Sweep, call: Call, tangent: Value) -> Value:
    """The tangent of a sum, in which infinite terms that cannot move do not cancel to NaN."""
    if not call.has(Trait.TOTALS) or call.result not in sweep.singularities.feeding_saturation:
        return tangent
    s = sweep.s
    sizes = s.call(call.callee, [s.apply(abs, sweep.shadow_of(call.arguments[0])), *call.positional[1:]], call.named)
    return s.apply(if_used, tangent, sweep.rule(singular.is_unsaturated, [call.result, sizes]))


def saturated(sweep: Sweep, call: Call, active: Sequence[int], tangent: Value) -> Value:
    """`tangent`, with 0 for each NaN that came of an infinite operand which cannot move."""
    found = sweep.singularities
    follows_either = all(Singularity.SATURATES in found.traits(call, k) for k in active)  # as `logaddexp` does
    for position in active:
        operand, traits = call.arguments[position], found.traits(call, position)
        divides = bool(call.op.singularity_in(position, last_constant(call)))  # inf / inf, as `log` does
        may_cancel = call.result in found.feeding_saturation and (len(active) > 1 or divides)
        if Singularity.SATURATES in traits or may_cancel:
            is_unsaturated = sweep.rule(singular.is_unsaturated, [operand, sweep.shadow_of(operand)])
            for other in (call.arguments[k] for k in active if follows_either and k != position):
                is_at_pole = sweep.rule(singular.is_at_pole, [other, sweep.shadow_of(other)])
                is_unsaturated = sweep.s.apply(operator.or_, is_unsaturated, is_at_pole)
            tangent = sweep.s.apply(if_used, tangent, is_unsaturated)
    return tangent
