"""Containers and classes, as arguments and as values made on the way."""

import collections
import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pytest
from checking import check_program, normal, program, programs

X = normal(4)


@dataclasses.dataclass
class Pendulum:
    length: float
    angles: np.ndarray
    name: str = "simple"
    log: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.rate = np.sqrt(9.8 / self.length)

    def swing(self):
        self.angles = self.angles - 0.1 * self.rate * np.sin(self.angles)
        self.log.append(self.angles[0])
        return self


@program(Pendulum(1.4, X))
def method_mutates_its_instance(pendulum):
    for _ in range(3):
        pendulum.swing()
    return pendulum.length * sum(pendulum.log)


@program(X)
def dataclass_built_inside(x):
    pendulum = Pendulum(angles=x, length=1 + x[0] ** 2).swing().swing()
    return dataclasses.replace(pendulum, length=2 + x[1]).rate * pendulum.log[-1]


class Reading(NamedTuple):
    level: float
    spread: np.ndarray
    count: int = 0


@program(Reading(0.3, X))
def namedtuple_is_carried(reading):
    for k in range(20):
        reading = Reading(np.cos(reading.level * reading[1][k % 4]), reading.spread * 0.9, k)
    return reading._replace(count=2).level * reading.spread[0]


class Shape:
    sides = 2.0

    def __init__(self, size):
        self.size = size

    @property
    def size(self):
        return np.exp(self.__log_size)

    @size.setter
    def size(self, value):
        self.__log_size = np.log(value)

    def area(self):
        return self.sides * self.size**2

    @functools.cached_property
    def first_area(self):
        return self.area()

    @classmethod
    def unit(cls, scale):
        return cls(1.0 + scale**2)


class Ring(Shape):
    def area(self):
        return super().area() - np.sin(self.size)

    def __call__(self, t):
        return self.area() * t

    def __getattr__(self, name):
        if name != "doubled":
            raise AttributeError(name)
        return 2 * self.size


@program(X)
def inheritance_properties_and_fallbacks(x):
    ring = Ring.unit(x[0])
    before = ring.first_area
    ring.size += x[1] ** 2
    return before * ring.first_area + ring(x[2]) * ring.doubled + getattr(ring, "absent", x[3])


class Interval:
    __slots__ = ("high", "low")

    def __init__(self, low, high):
        self.low, self.high = low, high

    def __add__(self, other):
        if not isinstance(other, Interval):
            return NotImplemented
        return Interval(self.low + other.low, self.high + other.high)

    def __rmul__(self, factor):
        return Interval(factor * self.low, factor * self.high)

    def __iadd__(self, other):
        self.high = self.high * other
        return self

    def __getitem__(self, end):
        return (self.low, self.high)[end]

    def __float__(self):
        return float(self.high - self.low)


@program(Interval(0.2, 0.9), X, wrt=(0, 1))
def overloaded_operators(span, x):
    alias = total = span + x[0] * span
    total += x[1]
    low, high = alias
    return float(alias) * low * high


@program({"layers": [(normal(2, 2), 0.3), (normal(2, 2, seed=1), None)], 7: "seven", "squash": np.tanh})
def nested_containers(net):
    h = np.ones(2)
    for weights, shift in net["layers"]:
        h = net["squash"](weights @ h + (shift or 0.0))
    return h @ h


@program([0.01 * k for k in range(300)], second_order=False)
def hundreds_of_leaves(values):
    return sum(np.sin(a * b) for a, b in zip(values, values[1:]))


@program(X)
def queues_and_default_dicts(x):
    window, totals = collections.deque(maxlen=2), collections.defaultdict(lambda: x[0] ** 2)
    for k, v in enumerate(x):
        window.append(v)
        totals[k % 2] += window[0] * window[-1]
    return totals[0] * totals.pop(1) * sorted(x, key=abs)[0]


class Cost:
    def __init__(self, level):
        self.level = level

    @functools.cached_property
    def square(self):
        return self.level**2

    def __lt__(self, other):
        return self.square < other.square

    def __le__(self, bound):
        return self.level - bound

    def __bool__(self):
        return bool(self.square)


@program(X)
def comparisons_that_compute(x):
    tested = Cost(x[2])
    return min(Cost(x[0]), Cost(9.0)).square * (Cost(x[1]) <= 1.0) + (tested.square if tested else 0.0)


@program(X)
def duck_typing_and_records(x):
    table = np.ones(2, dtype=[("gain", "f8"), ("count", "i4")])
    return sum(np.sum(v**2) if hasattr(v, "__len__") else getattr(v, "level", v) for v in (x, x[0])) * table["gain"][0]


@program(X)
def class_defined_inside(x):
    class Filter:
        gain = x[0]

        def run(self, v):
            return np.sin(self.gain * v + x[1])

    return Filter().run(x[2])


@program(X)
def objects_in_a_cycle(x):
    a, b = Shape(1 + x[0] ** 2), Shape(2.0)
    a.peers, b.peers = [b], [a]
    node = a
    for v in x:
        node.size = node.size + np.sin(v * node.peers[0].size) ** 2
        node = node.peers[0]
    return a.area() * b.area()


class Square:
    def __new__(cls, *sizes):
        return super().__new__(Rectangle if len(sizes) == 2 else cls)

    def __init__(self, side):
        self.area = side * side


class Rectangle(Square):
    def __init__(self, width, height):
        self.area = width * height


class Factors(collections.namedtuple("Factors", "a b")):
    def __init__(self, a, b):
        self.product = a * b


@program(normal(3), second_order=False)
def the_initialiser_is_that_of_what_new_returned(x):
    return Square(x[0], x[1]).area * Square(x[2]).area + Factors(x[0], x[2]).product


@pytest.mark.parametrize("function", programs(globals()), ids=lambda f: f.__name__)
def test_program(function):
    check_program(function)
