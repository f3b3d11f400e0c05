"""Chooses the runs of calls that become CUDA kernels: elementwise work, slices, writes and reductions."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from stadt.analysis.aliases import Aliases
from stadt.backends.gpu.equivalents import lowering_of
from stadt.backends.gpu.kernel import Fused
from stadt.backends.gpu.placement import Placement, may_hold_array
from stadt.backends.gpu.plan import GpuTask
from stadt.backends.native import scalars
from stadt.backends.native.callouts import in_python, outputs_of
from stadt.backends.native.context import Context
from stadt.backends.native.crossing import COMPUTED
from stadt.backends.native.eligibility import Eligibility
from stadt.backends.native.operations import is_item_of_tuple
from stadt.backends.native.worth import is_pass
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import calls_in, free_values, is_one_of, use_counts, uses_in
from stadt.ir.types import Array, Const, Record, Type
from stadt.ops.traits import Trait
from stadt.runtime.contexts import enter_context, leave_context
from stadt.runtime.language import make_tuple
from stadt.runtime.shadows import unbroadcast
from stadt.specialise.calls.subscripts import is_basic

_RECORDS = (make_tuple, slice)
_CONTEXTS = (enter_context, leave_context)  # `np.errstate` means nothing to a kernel
_FEWEST_PASSES, _MOST_CALLS = 2, 200


def _is_count(type_: Type) -> bool:
    """Whether it is made of Python's ints and bools, which the host works out before it launches anything."""
    if isinstance(type_, Record):
        return type_.cls in (tuple, slice) and all(map(_is_count, type_.items))
    if isinstance(type_, Const):
        return type_.value is None or type_.value is ... or type(type_.value) in (int, bool)
    return type_ in (types.INT, types.BOOL)


class Fuser:
    def __init__(self, function: Function, placement: Placement) -> None:
        self.placement, self.aliases, self.uses = placement, Aliases(function), use_counts(function.body)
        self.eligibility, self.count = Eligibility(function, self.aliases), 0
        calls = list(calls_in(function.body.operations))
        # A fused kernel's arrays are in C order, which could change whether a later `reshape` aliases.
        unsure = (call for call in calls if call.effect is Effect.MAYBE_VIEW and call.function is not unbroadcast)
        self.layout_matters = any(call.has(Trait.SEES_LAYOUT) for call in calls) or any(
            map(self.eligibility.is_written_later, unsure)
        )

    def _suits_kernel(self, value: Value) -> bool:
        if value not in self.placement.on_gpu:
            is_number = types.is_numeric(value.type) and not may_hold_array(value.type)
            return types.dtype_of(value.type) in COMPUTED if is_number else value.is_constant or _is_count(value.type)
        if not (self.placement.is_sure(value) and types.is_numeric(value.type) and types.class_of(value.type)):
            return False
        is_index = not isinstance(value.type, Array) and types.is_integer(value.type)  # the host would need it
        return types.dtype_of(value.type) in COMPUTED and not is_index

    def _is_on_counts(self, call: Call) -> bool:
        if call.has(Trait.MEASURES):
            return self.placement.is_sure(call.arguments[0]) and isinstance(call.arguments[0].type, Array)
        is_known = is_one_of(call, _RECORDS) or is_item_of_tuple(call) or scalars.is_supported(call)
        return is_known and all(_is_count(v.type) and v not in self.placement.on_gpu for v in call.arguments)

    def _can_fuse(self, call: Call) -> bool:
        if len(call.results) != 1 or not all(map(self._suits_kernel, (call.result, *call.arguments))):
            return False
        if not self.eligibility.is_lowered(call) or any(self.eligibility.obstacles(call)):
            return False
        if self.layout_matters and call.effect is Effect.PURE and len(types.shape_of(call.result.type)) > 1:
            return False
        if (call.arguments[0] if call.effect is Effect.WRITE else call.result) not in self.placement.on_gpu:
            return call.effect is not Effect.WRITE and _is_count(call.result.type) and self._is_on_counts(call)
        if call.function is operator.getitem or lowering_of(call).writer:
            index = call.arguments[1 : -1 if call.effect is Effect.WRITE else None]
            return all(is_basic(part.type) and part not in self.placement.on_gpu for part in index)
        is_sure = call.effect in (Effect.PURE, Effect.VIEW) or call.function is unbroadcast
        return is_sure and (lowering_of(call).fuses or scalars.is_supported(call))

    def _can_precede(self, call: Call, run: Sequence[Call]) -> bool:
        """Whether it is the host's own work, and may be done ahead of the run that it interrupts."""
        if any(earlier.result in call.arguments for earlier in run):
            return False
        is_hosts = self.placement.on_gpu.isdisjoint((*call.results, *call.arguments))
        is_pure = (is_hosts and call.effect in (Effect.PURE, Effect.BUILD)) or is_one_of(call, _CONTEXTS)
        never_raises = call.has(Trait.NEVER_RAISES | Trait.MEASURES) or is_one_of(call, (*_RECORDS, *_CONTEXTS))
        return is_pure and (never_raises or not any(c.effect is Effect.WRITE for c in run))

    def grouped(self, operations: Sequence[Operation]) -> Iterator[Operation | list[Call]]:
        """The operations in their new order, with each run that is worth fusing as a list."""
        run: list[Call] = []
        for operation in (*operations, None):
            if isinstance(operation, Call) and self._can_fuse(operation) and len(run) < _MOST_CALLS:
                run.append(operation)
            elif isinstance(operation, Call) and self._can_precede(operation, run):
                yield operation
            else:
                yield from [run] if sum(map(is_pass, run)) >= _FEWEST_PASSES else run
                yield from [operation] if operation else []
                run = []

    def _views_to_remake(self, run: Sequence[Call], wanted: set[Value]) -> list[Call]:
        """A view that is used later is made by CuPy after the kernels, which return only whole arrays."""
        views = []
        for call in reversed(run):
            if call.effect is Effect.VIEW and call.result in wanted:
                views.append(call)
                wanted.remove(call.result)
                wanted.update(call.arguments)
        return views[::-1]

    def fused(self, run: Sequence[Call], translate: Callable[[Operation], list[Operation]]) -> list[Operation]:
        wanted = set(outputs_of(run, self.uses))
        views = self._views_to_remake(run, wanted)
        inputs = tuple(free_values(tuple(run)))
        outputs = tuple(call.result for call in run if call.result in wanted and not call.result.is_constant)
        reads = Counter(uses_in(call for call in run if not call.has(Trait.MEASURES))) + Counter(outputs)
        exposed = {self.aliases.group(value) for value in outputs if isinstance(value.type, Array)}
        context = Context(self.aliases, self.uses, reads, exposed, {}, set(), lambda operation: True)
        task = GpuTask(tuple(run), inputs, outputs, context, frozenset((*inputs, *outputs)) & self.placement.on_gpu)
        self.count += 1
        unfused = in_python([new for call in run for new in translate(call)], inputs, outputs)
        callee = constant(Fused(f"fused_{self.count}", task, unfused))
        location = next((call.location for call in run if call.location and is_pass(call)), None)
        call = Call(outputs or (Value(NONE.type),), callee, inputs, (), Effect.UNKNOWN, location)
        return [call, *(new for view in views for new in translate(view))]
