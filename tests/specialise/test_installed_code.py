"""A package's functions are inlined like the user's own, unless that would leave calls to run time."""

import sys

import numpy as np
import pytest
from checking import check, load_module

import stadt

PACKAGE = """
import time

class Diverged(ArithmeticError):
    def __init__(self, message, point):
        super().__init__(message)
        self.point = point

def root(a):
    x = a
    for _ in range(30):
        label = "at " + str(x)
        if x > 1e3:
            raise Diverged(label, x)
        x = 0.5 * (x + a / x)
    return x

class Filter:
    def __init__(self, gain):
        self.gain, self.state, self.time = gain, 0.0, time.monotonic()

    def __call__(self, x):
        self.time = time.monotonic()
        self.state += self.gain * (x - self.state)
        return self.state

TABLE = {"steel": {"density": 7.8}}

def look_up(name):
    return next(iter(sorted(TABLE[name.casefold()].values()))) * 2 + 1
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inlined") / "site-packages"
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        module = load_module(folder, PACKAGE.encode(), "inlined_package")
        patch.setitem(sys.modules, module.__name__, module)
        yield module


def test_its_functions_and_classes_need_no_ledger(package):
    def f(gain, readings):
        smooth, total = package.Filter(gain), 0.0
        for reading in readings:
            total += smooth(package.root(gain * reading))
        return total

    readings = np.linspace(1, 2, 40)
    assert "ledger" not in stadt.source(f, 0.3, readings)
    check(f, 0.3, readings, configurations=[{}], second_order=False)
    with pytest.raises(package.Diverged) as raised:
        stadt.grad(f)(0.5, np.full(40, 4e3))
    assert (raised.value.point, raised.value.args) == (2e3, ("at 2000.0",))


def test_a_call_that_cannot_be_typed_stays_whole(package):
    def f(x, name):
        return x * package.look_up(name)

    text = stadt.source(f, 1.5, "Steel")
    assert "look_up" in text
    assert "casefold" not in text
    assert stadt.grad(f)(1.5, "Steel") == 16.6
