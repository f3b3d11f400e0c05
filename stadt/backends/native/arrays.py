"""Arrays in a kernel: a pointer with offset, lengths and strides, or a formula that is not stored at all.

A view is integer arithmetic. An elementwise result stays a formula until something needs its memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from stadt.backends.loops.statements import Accumulate, Store, Sweep
from stadt.backends.loops.terms import AXES, NULL, ONE, TRUE, ZERO, Dtype, Expr, Load, Pointer, converted, product
from stadt.backends.loops.writer import Writer
from stadt.ir.nodes import Value

Shape = tuple[Expr, ...]
Order = tuple[Expr, ...]  # a weight for each axis: the larger is the outer in memory, and a stretched axis has 0
SMALL = 16  # an array of this many elements is copied sooner than pointed to


@dataclass(frozen=True, eq=False)
class Stored:
    pointer: Pointer
    shape: Shape
    strides: Shape  # in elements
    offset: Expr = ZERO
    owner: Expr = NULL  # an object that keeps the memory alive, if Python needs to know it
    writable: Expr = TRUE
    slice_of: tuple[Stored, tuple[int, ...]] | None = None  # with where this starts along each axis

    @property
    def dtype(self) -> Dtype:
        return self.pointer.element

    def at(self, indices: Sequence[Expr]) -> Load:
        """The last of `indices` are its own, and an axis of length 1 ignores its index."""
        position = self.offset
        for index, length, stride in zip(indices[::-1], self.shape[::-1], self.strides[::-1]):
            position += ZERO if length == ONE else index * stride
        return self.pointer[position]

    def view(self, shape: Sequence[Expr], strides: Sequence[Expr], offset: Expr | None = None) -> Stored:
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset or self.offset, slice_of=None)

    def permuted(self, axes: Sequence[int | None]) -> Stored:
        """A view with these of its axes, where None is a new axis of length 1."""
        shape = [ONE if axis is None else self.shape[axis] for axis in axes]
        return self.view(shape, [ZERO if axis is None else self.strides[axis] for axis in axes])

    def with_last(self, axis: int) -> Stored:
        """A view in which that axis, counted from 0, comes last."""
        return self.permuted([*(k for k in range(len(self.shape)) if k != axis), axis])

    def part(self, axis: int, start: Expr, length: Expr) -> Stored:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self.view(shape, self.strides, self.offset + start * self.strides[axis])


@dataclass(frozen=True, eq=False)
class Computed:
    dtype: Dtype
    shape: Shape
    element: Callable[[Point], Expr]
    reads: tuple[tuple[Value, Stored], ...] = ()
    cost: int = 0
    inner: int = -1  # the axis that would best be contiguous


Tensor = Stored | Computed
Source = Tensor | Expr


@dataclass
class Point:
    """One place in a sweep. Anything that broadcasts to the sweep's shape can be read there."""

    writer: Writer
    indices: Shape
    found: dict[Tensor, Expr] = field(default_factory=dict)

    def read(self, source: Source) -> Expr:
        if isinstance(source, Expr):
            return source
        if source not in self.found:
            if isinstance(source, Stored):
                self.found[source] = self.writer.evaluate(source.at(self.indices))
            else:
                self.found[source] = self.writer.let(source.element(self))
        return self.found[source]

    def index(self, shape: Shape, axis: int) -> Expr:
        """Along a negative `axis` of something with this shape."""
        return ZERO if shape[axis] == ONE else self.indices[axis]


@contextmanager
def sweep(
    writer: Writer, shape: Sequence[Expr], slice_of: tuple[Stored, tuple[int, ...]] | None = None
) -> Iterator[Point]:
    axes = iter(AXES)
    indices = tuple(ZERO if length == ONE else next(axes) for length in shape)
    lengths = tuple(length for length in shape if length != ONE)
    if not lengths:
        yield Point(writer, indices)
        return
    with writer.inside() as scope:
        yield Point(writer, indices)
    has_corner = slice_of is not None and len(lengths) == len(shape)
    corner = (slice_of[0].at(indices), slice_of[0].shape, slice_of[1]) if slice_of and has_corner else None
    writer.add(Sweep(lengths, scope.statements, corner))


@contextmanager
def in_turn(writer: Writer, shape: Sequence[Expr]) -> Iterator[list[Expr]]:
    """Plain loops over a shape, in C order. Unlike a sweep's, their body may hold any statement."""
    with ExitStack() as loops:
        yield [ZERO if length == ONE else loops.enter_context(writer.counting(length)) for length in shape]


def dense_strides(shape: Sequence[Expr], inner: int = -1) -> Shape:
    """In C order, except that the negative axis `inner` comes last."""
    order = sorted(range(len(shape)), key=lambda axis: axis == len(shape) + inner)
    return tuple(product(shape[later] for later in order[order.index(axis) + 1 :]) for axis in range(len(shape)))


def inner_axis(tensor: Tensor) -> int:
    if isinstance(tensor, Computed):
        return tensor.inner
    axes = (axis for axis in range(-1, -len(tensor.shape) - 1, -1) if tensor.shape[axis] != ONE)
    return next((axis for axis in axes if tensor.strides[axis] == ONE), -1)


def best_inner_axis(shape: Shape, operands: Sequence[Tensor]) -> int:
    """A result is laid out like the operands of its size. One larger than all of them avoids a short inner axis."""
    long = [axis for axis in range(-len(shape), 0) if shape[axis] != ONE]
    whole = {inner_axis(tensor) for tensor in operands if sum(n != ONE for n in tensor.shape) == len(long)}
    if whole or not operands or len(long) < 2:
        return whole.pop() if len(whole) == 1 and len(long) > 1 and whole != {long[-1]} else -1
    return long[-2] if shape[long[-1]].is_at_most(SMALL) and shape[long[-2]].number is None else -1


def is_dense(writer: Writer, array: Stored) -> bool:
    """Whether it is known to be in C order, with no gaps."""
    axes = zip(array.shape, array.strides, dense_strides(array.shape))
    return all(length == ONE or writer.facts.normal(stride - wanted) == ZERO for length, stride, wanted in axes)


def is_small(shape: Sequence[Expr]) -> bool:
    return all(length.number is not None for length in shape) and product(shape).number <= SMALL


def fill(writer: Writer, target: Stored, source: Source) -> None:
    with sweep(writer, target.shape) as point:
        value = converted(point.read(source), target.dtype)
        writer.add(Store(target.at(point.indices), value, target.pointer.is_tangled))


def combine(
    writer: Writer, target: Stored, operation: str, source: Source, over: Shape | None = None, repeats: bool = False
) -> None:
    """Combine `source` into `target`. With `over`, a larger shape that is swept instead, this reduces."""
    repeats |= target.pointer.is_tangled or (over is not None and over != target.shape)
    meets = over is not None or any(target.pointer.may_meet(array.pointer) for array in arrays_in(source))
    is_term = operation in ("add", "sub") and target.dtype.kind in "fc" and not (repeats or meets)
    slice_of = (target.slice_of or (target, (0,) * len(target.shape))) if is_term else None
    with sweep(writer, over or target.shape, slice_of) as point:
        value = writer.let(converted(point.read(source), target.dtype))
        writer.add(Accumulate(target.at(point.indices), operation, value, repeats))


def arrays_in(source: Source) -> list[Stored]:
    if isinstance(source, Computed):
        return [array for _, array in source.reads]
    return [source] if isinstance(source, Stored) else []
