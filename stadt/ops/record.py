"""One record for each operation, found by any of its spellings.

Spellings give the same result wherever both take the arguments, as `np.sum` and `ndarray.sum` do. So `math.sqrt`,
which raises where `np.sqrt` gives NaN, is another operation, though the two share a derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinFunctionType
from typing import Any

from stadt.ops.derivatives import Primitive, Sample
from stadt.ops.traits import Kink, Singularity, Switching, Trait


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """What is true of an operation on every back end. Compared by identity, and changed only by its declaration."""

    spellings: tuple[Any, ...]
    rule: Primitive | None = None
    samples: tuple[Sample, ...] = ()
    traits: Trait = Trait.NONE

    # For `vmap`. `rules/batching.py` gives the forms of these rules.
    batching: Callable[..., Any] | None = None
    joint_batching: Callable[..., Any] | None = None
    whole_operand: int | None = None  # one that must have the shape of the result already, though the others broadcast

    # Where it is not smooth. A function takes an operand's position, and the last argument if that is a constant.
    singularity: Singularity | Callable[[int, Any], Singularity] = Singularity.UNKNOWN
    kink: Kink | None = None
    switching: Switching | None = None

    identities: tuple[tuple[int, int], ...] = ()  # a position, and a number there that leaves the other operand alone
    operator_form: Any = None  # an operator that means the same once either operand is NumPy's
    array_form: Any = None  # does to each element what this does to a number
    ufunc: Any = None  # one that it only passes its arguments to, and whose C loop may stand in for it
    array_arguments: int = 0  # so many come first that it would make arrays of, though it has no derivative in them
    c_order_arguments: int | None = None  # with no more than these, and no `order`, it makes an array in C order

    def has(self, traits: Trait) -> bool:
        """Whether it has any of them."""
        return bool(self.traits._value_ & traits._value_)

    def singularity_in(self, position: int, last: Any) -> Singularity:
        return self.singularity if isinstance(self.singularity, Singularity) else self.singularity(position, last)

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


def op(function: Any, *spellings: Any, traits: Trait = Trait.NONE, **fields: Any) -> Op:
    """The record of `function`, which is made if there is none. It gains these `spellings`, `traits` and `fields`."""
    record: Op = function if isinstance(function, Op) else OPS.setdefault(function, Op((function,)))
    for spelling in spellings:
        if OPS.setdefault(spelling, record) is not record:
            raise ValueError(f"{spelling!r} is already a spelling of {OPS[spelling]!r}")
        if spelling not in record.spellings:
            record.spellings += (spelling,)
    if traits:
        record.traits |= traits
    for name, value in fields.items():
        setattr(record, name, value)
    return record
