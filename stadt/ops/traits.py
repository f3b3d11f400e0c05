"""What passes and analyses may assume of an operation. Without a trait, they assume nothing."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Trait(enum.Flag):
    NONE = 0

    # The arithmetic that it does.
    ADDS = enum.auto()
    SUBTRACTS = enum.auto()
    MULTIPLIES = enum.auto()
    DIVIDES = enum.auto()
    NEGATES = enum.auto()
    POWER = enum.auto()
    SQUARES = enum.auto()
    CONJUGATES = enum.auto()
    ABSOLUTE = enum.auto()
    CLAMPS = enum.auto()  # gives the greater or the lesser of two operands
    MATMUL = enum.auto()
    TOTALS = enum.auto()  # a sum or a mean over axes

    # What follows for its result.
    EXPONENTIAL = enum.auto()  # positive, until it underflows
    NOT_NEGATIVE = enum.auto()
    BOUNDED = enum.auto()
    KEEPS_SIGN = enum.auto()  # positive if its operands are
    LEVEL_AT_ZERO = enum.auto()
    KEEPS_DIAGONAL = enum.auto()  # of a diagonal matrix, it gives another
    BRANCH_CUT = enum.auto()  # it jumps on the negative real axis
    ZEROS = enum.auto()

    # How it runs.
    EXACT = enum.auto()  # cheap, and the same to the bit however it is compiled
    EXACT_SQUARE = enum.auto()  # a power that is so for an exponent of 1 or 2
    CHEAP = enum.auto()  # on numbers, quicker to repeat than to save
    NEVER_RAISES = enum.auto()  # on numbers
    RAISES_ON_FLOATS = enum.auto()  # on Python's own, where NumPy gives an infinity or a NaN
    WARNS_AT_ZERO = enum.auto()  # as a derivative that turns a zero into an infinity does
    BROADCASTS = enum.auto()  # as a ufunc does, which need not say so

    # Where it takes the elements of its first argument.
    COPIES = enum.auto()  # given nothing else, to an equal array
    CONVERTS = enum.auto()  # to the class and dtype of its result
    CASTS = enum.auto()  # to an array, perhaps of another dtype or layout
    KEEPS_ELEMENTS = enum.auto()  # each stays in its place, and at most changes sign or loses its imaginary part
    MOVES = enum.auto()  # to places that the other arguments decide
    MOVES_AXES = enum.auto()  # along whole axes
    REARRANGES = enum.auto()  # in any other way, perhaps repeated or replaced by 0
    RESHAPES = enum.auto()  # to a view in C order, if the argument is in C order
    SELECTS_FEW = enum.auto()  # perhaps to a view of a small part

    # Memory.
    MEASURES = enum.auto()  # gives a shape or a length, and reads no element
    SEES_IDENTITY = enum.auto()  # can tell an array from a copy or a view of it
    SEES_LAYOUT = enum.auto()
    BLANK = enum.auto()  # takes a shape and a dtype, and gives zeros or no values
    FILLS_LIKE = enum.auto()  # a new array, made from the shapes and dtypes of its arguments
    KEEPS_ORDER = enum.auto()  # given one array in C order, it gives another
    JOINS = enum.auto()  # given any number in C order, it gives another
    SHARES_PARTS = enum.auto()  # the arrays that it returns may be views, of each other or of an argument
    WRITES_AT_INDEX = enum.auto()  # changes `target[index]`, or all of the target if it takes no index


class Singularity(enum.Flag):
    """Where the slope of an elementwise function may be infinite, and whether it can make an infinity finite."""

    TAME = 0
    ROOT = enum.auto()  # a finite value can have an infinite slope
    STEEP = enum.auto()  # steeper than a square root, so that a double zero does not outweigh it
    POLE = enum.auto()  # a finite operand can give an infinite value, which the operands beside it do not
    OFF_ZERO = enum.auto()  # the root or pole need not be at 0
    SATURATES = enum.auto()  # an infinite operand can give a finite value

    UNKNOWN = ROOT | POLE | OFF_ZERO | SATURATES  # all that a special function may do


@dataclass(frozen=True)
class Kink:
    """The operation is `slope` times a distance, whose square is smooth, plus something smooth.

    `distance(out, *args)` gives where the operands are at the kink, and the square of their distance from it.
    """

    distance: Callable[..., tuple[Any, Any]]
    slope: float = 1.0


@dataclass(frozen=True, eq=False)
class Switching:
    """The operation changes its course only where one of its `levels(*args)`, which are smooth, changes sign."""

    levels: Callable[..., Any]
    counts: bool = False  # or where one passes a whole number
    is_continuous: bool = False  # only the slope of the result jumps
    takes_objects: bool = False
    _holds_only_code = True
