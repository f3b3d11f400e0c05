"""One record for each operation, found by any of its spellings.

Spellings give the same result wherever both take the arguments, as `np.sum` and `ndarray.sum` do. So `math.sqrt`,
which raises where `np.sqrt` gives NaN, is another operation, though the two share a derivative.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import BuiltinFunctionType
from typing import Any

from stadt.ops.derivatives import Primitive, Sample


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """What is true of an operation on every back end. Compared by identity, and changed only by its declaration."""

    spellings: tuple[Any, ...]
    rule: Primitive | None = None
    samples: tuple[Sample, ...] = ()

    @property
    def function(self) -> Any:
        """The canonical spelling."""
        return self.spellings[0]

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__qualname__", None) or getattr(self.function, "__name__", "?"))

    def __repr__(self) -> str:
        return f"<op {self.name}>"


UNDECLARED = Op((None,))  # stands for every callee of which nothing is known
OPS: dict[Any, Op] = {}


def can_have_rule(function: Any) -> bool:
    """Whether `function` can be looked up without running a `__hash__` of the user's."""
    cls: Any = type(function)
    return cls.__hash__ is object.__hash__ or cls is BuiltinFunctionType


def op_for(function: Any) -> Op:
    return OPS.get(function, UNDECLARED) if can_have_rule(function) else UNDECLARED


def op(function: Any, *spellings: Any) -> Op:
    """The record of `function`, which is made if there is none. It also gets these other `spellings`."""
    record: Op = function if isinstance(function, Op) else OPS.setdefault(function, Op((function,)))
    for spelling in spellings:
        if OPS.setdefault(spelling, record) is not record:
            raise ValueError(f"{spelling!r} is already a spelling of {OPS[spelling]!r}")
        if spelling not in record.spellings:
            record.spellings += (spelling,)
    return record
