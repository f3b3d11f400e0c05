"""`+=` and `*=` on a list let the right operand answer first, so with an array they are arithmetic."""

import collections

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, score

X = np.array([0.7, -1.3])


class Stack(list):
    pass


class Offset:
    def __init__(self, amount):
        self.amount = amount

    def __radd__(self, items):
        return NotImplemented if self.amount < 0 else [item + self.amount for item in items]

    def __iter__(self):
        return iter([self.amount])


def added(x, kind, operand):
    items = alias = kind([x[0], 2.0])
    items += operand(x)
    return score(list(items)) + len(alias) * x[1]


@pytest.mark.parametrize(
    ("kind", "operand"),
    [
        (list, np.sin),
        (list, np.sum),
        (list, tuple),
        (list, lambda x: Offset(x[0])),
        (list, lambda x: Offset(x[1])),
        (collections.deque, list),
        (Stack, np.sin),
    ],
)
def test_adding(kind, operand):
    check(added, X, kind, operand, configurations=CONFIGURATIONS[:1], second_order=False)


def test_a_total_that_starts_as_a_list():
    def in_parallel(x):
        total = len(x) * [0j]
        for branch in [x + 1j, np.exp(1j * x), x * x]:
            total += 1 / branch
        return score(1 / total)

    check(in_parallel, X)


def test_multiplying():
    def scaled(x):
        items, repeated = [x[0], 2.0], [x[1]]
        items *= np.cos(x)
        repeated *= np.int64(2)
        return score(items) + score(repeated)

    check(scaled, X, second_order=False)
