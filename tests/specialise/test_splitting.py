"""The rest of a block is dispatched once where values of unknown type repeat, and means what it did."""

import collections
import math
import random

import pytest
from checking import check

import stadt
from stadt.driver import dispatch


def hidden(value):
    """`value`, with a type that only shows at run time."""
    return random.choice([value])


class Spring:
    def __init__(self, k):
        self.k = k

    def step(self, x):
        return Damper(self.k + 0.1), math.sin(self.k * x)


class Damper(Spring):
    def step(self, x):
        return Spring(self.k), x / (1 + self.k * x * x)


def state_machine(x):
    state, total = hidden(Spring(0.5)), 0.0
    for _ in range(40):
        state, y = state.step(x)
        total += 0.5 * y * x - y
    return total


def leaving_early(x):
    state, total, kept = hidden(Spring(0.5)), 0.0, []
    while len(kept) < 50:
        state, y = state.step(x)
        total = total + y * y
        kept.append(total * x)
        if state.k > 0.75:
            return kept[-1] * kept[0]
        if y * 2 > 0.8:
            continue
        total = total * 0.9
    return total


def recursion(x, depth=3):
    if not depth:
        return hidden(0.5), x
    (a, b), (c, d) = recursion(x * 0.9, depth - 1), recursion(x + 0.1, depth - 1)
    return a * d + math.cos(b), b * c / (1 + d * d)


def recursive(x):
    return sum(recursion(x))


@pytest.mark.parametrize("function", [state_machine, leaving_early, recursive])
def test_derivatives(function):
    check(function, 0.7, configurations=[{"backend": "numpy"}], second_order=function is state_machine)


def test_a_step_is_one_dispatch():
    text = stadt.source(state_machine, 0.7)
    assert "ledger.call(operator" not in text and "ledger.call(getattr" not in text


def test_effects_before_an_error_are_kept():
    def f(x, log):
        for k in range(40):
            y = hidden(3 - k) * 1.0
            log.append(y + 1)
            x = x / y + x * y
            log.append("divided")
        return x

    plain, differentiated = [], []
    for function, log in ((f, plain), (stadt.grad(f, backend="numpy"), differentiated)):
        with pytest.raises(ZeroDivisionError):
            function(0.7, log)
    assert differentiated == plain


def test_the_keys_of_a_dict_are_not_compiled_for(monkeypatch):
    def f(x, names):
        totals = hidden(collections.defaultdict(float))
        for name in names:
            print(end="")
            totals[name] += x
        return totals[names[0]] * totals[names[-1]]

    compiled, real = [], dispatch.Dispatcher._compile
    monkeypatch.setattr(dispatch.Dispatcher, "_compile", lambda *args: compiled.append(1) or real(*args))
    assert stadt.grad(f, backend="numpy")(1.5, [f"name{k % 80}" for k in range(160)]) == 12.0
    assert len(compiled) < 40
