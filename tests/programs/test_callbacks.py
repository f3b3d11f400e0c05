"""Code in C that calls the user's `__lt__`, `__repr__` or `__hash__`, which fills a cache."""

import functools
import heapq
import random

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, normal

import stadt
from stadt.rules.asking import ASKING


class Particle:
    def __init__(self, speed):
        self.speed = speed

    @functools.cached_property
    def energy(self):
        return self.speed**2

    def __lt__(self, other):
        return self.energy < other.energy

    def __repr__(self):
        return f"Particle({self.energy:.2f})"

    def __hash__(self):
        return hash(self.energy)


def through_a_heap(particles):
    heap = []
    for particle in particles:
        heapq.heappush(heap, (0, particle))
    return [heapq.heappop(heap)[1] for _ in particles]


@pytest.mark.parametrize(
    "visit",
    [
        sorted,
        through_a_heap,
        lambda particles: [max(particles), *particles],
        lambda particles: print(particles[:2], {"last": (particles[2],)}, f"{particles[3]}") or particles,
        lambda particles: [particle for particle in particles if hash(particle) != 0],
    ],
)
def test_a_cache_that_c_code_fills_keeps_its_derivative(visit, capsys):
    def total(x):
        return sum((k + 1) * particle.energy for k, particle in enumerate(visit([Particle(v) for v in x])))

    total(normal(4))
    printed = capsys.readouterr().out
    stadt.grad(total, backend="numpy")(normal(4))
    assert capsys.readouterr().out == printed
    check(total, normal(4), configurations=CONFIGURATIONS[:1], second_order=False)


def test_one_that_cannot_be_followed_is_refused():
    def total(x, is_filled):
        particle = Particle(x)
        if is_filled:
            assert particle.energy > 0
        return {particle}.pop().energy

    assert stadt.grad(total)(3.0, True) == 6.0
    with pytest.raises(stadt.StadtError, match=r"test_callbacks\.py:\d+: .*has kept a number"):
        stadt.grad(total)(3.0, False)


def test_the_equivalents_break_ties_as_python_does():
    rng = random.Random(0)
    items = [np.float64(rng.randrange(4)) for _ in range(30)]
    for reverse in (False, True):
        assert [*map(id, ASKING[sorted].equivalent(items, reverse=reverse))] == [
            *map(id, sorted(items, reverse=reverse))
        ]
    real, ours = items[:9], items[:9]
    steps = [(rng.choice([heapq.heappush, heapq.heapreplace, heapq.heappushpop]), item) for item in items[9:]]
    for function, *args in [(heapq.heapify,), *steps, *[(heapq.heappop,)] * 9]:
        assert ASKING[function].equivalent(ours, *args) is function(real, *args)
        assert [*map(id, ours)] == [*map(id, real)]
