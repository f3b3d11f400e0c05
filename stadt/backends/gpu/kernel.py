"""Fused code as Python calls it. Inputs that no variant fits get the same operations as separate calls of CuPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stadt.backends.gpu.inputs import Example, typical
from stadt.backends.gpu.plan import GpuTask, Plan
from stadt.backends.native.crossing import fits
from stadt.ir import types
from stadt.ir.listing import Listing
from stadt.ir.types import Array
from stadt.runtime.devices import cp, is_on_gpu
from stadt.runtime.process import compiling

_MOST_VARIANTS = 8
_BLOCK, _MOST_BLOCKS, _WARP = 256, 1024, 32
_FEWEST_STEPS, _MOST_PARTS = 8, 512  # of a reduction along axes: for one thread, and for one result
OPTIONS = ("--fmad=false",)  # a value that two kernels compute must be the same in both, or ties would be missed


def count_threads(items: int) -> int:
    return _BLOCK * min(max(-(-items // _BLOCK), 1), _MOST_BLOCKS)


def count_parts(kept: int, reduced: int, runs_along_rows: bool) -> int:
    """How many threads share one result of a reduction: enough to fill the GPU, and to read a row together."""
    wanted = max(_BLOCK * _MOST_BLOCKS // max(kept, 1), _WARP * runs_along_rows)
    return max(min(wanted, reduced // _FEWEST_STEPS, _MOST_PARTS), 1)


def launch(kernel: Any, items: int, *args: Any) -> None:
    kernel((count_threads(items) // _BLOCK,), (_BLOCK,), args)


def _loaded(plan: Plan, unfused: Callable[..., Any]) -> Callable[..., Any]:
    source = plan.writer.source()
    namespace: dict[str, Any] = {name: cp.RawKernel(source, name, OPTIONS) for name in plan.kernels}
    namespace |= {"cp": cp, "np": np, "unfused": unfused}
    namespace |= {function.__name__: function for function in (count_threads, count_parts, launch)}
    exec(compile(plan.host, f"<stadt {plan.name}>", "exec"), namespace)
    function: Callable[..., Any] = namespace[plan.name]
    return function


class Fused:
    _holds_only_code = True

    def __init__(self, name: str, task: GpuTask, unfused: Callable[..., Any]) -> None:
        self.name, self.task, self.unfused = name, task, unfused
        self.variants: tuple[Callable[..., Any], ...] = ()
        self._expected = [
            (types.dtype_of(v.type), len(types.shape_of(v.type))) if v in task.on_gpu else None for v in task.inputs
        ]

    def __repr__(self) -> str:
        return self.name

    def _fits(self, args: Sequence[Any]) -> bool:
        return all(
            is_on_gpu(found) and (found.dtype, found.ndim) == expected if expected else fits(found, value.type)
            for found, expected, value in zip(args, self._expected, self.task.inputs)
        )

    def __call__(self, *args: Any) -> Any:
        if self._fits(args):
            for variant in self.variants:
                if (result := variant(*args)) is not NotImplemented:
                    return result
            if len(self.variants) < _MOST_VARIANTS and (result := self._added(args)(*args)) is not NotImplemented:
                return result
        return self.unfused(*args)

    def _added(self, args: Sequence[Any]) -> Callable[..., Any]:
        examples = [Example(a.shape, a.strides, a.data.ptr) if is_on_gpu(a) else a for a in args]
        with compiling:
            self.variants += (_loaded(Plan(self.name, self.task, examples), self.unfused),)
            return self.variants[-1]

    def listings(self) -> tuple[Listing, Listing]:
        """The host's Python and the CUDA, for arrays that are dense and apart."""
        examples = [typical(v.type) if isinstance(v.type, Array) else None for v in self.task.inputs]
        plan = Plan(self.name, self.task, examples)
        return Listing(plan.host), Listing(plan.writer.source())
