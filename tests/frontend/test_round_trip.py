"""Source to IR and back to source, with no differentiation and no types, must not change a program."""

import copy
import importlib.util
from pathlib import Path

import numpy as np
import pytest
from checking import programs

from stadt.backends.python.emitter import emit
from stadt.driver.compiler import finish_specialising
from stadt.ir.nodes import Value, constant
from stadt.specialise.calls.inlining import inline
from stadt.specialise.context import Options
from stadt.specialise.specialiser import Specialiser


def round_trip(function, count):
    s = Specialiser(Options(inline=False, outline=False))
    parameters = [Value(name=f"x{k}") for k in range(count)]
    result = inline(s, constant(function), parameters, {}, always=True)
    return emit(finish_specialising(s, function.__name__, parameters, [result], None))


def sample_programs():
    for name in ("language", "mutation", "objects"):
        spec = importlib.util.spec_from_file_location(name, Path(__file__).parents[1] / "programs" / f"test_{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        yield from programs(vars(module))


@pytest.mark.parametrize("function", list(sample_programs()), ids=lambda f: f.__name__)
def test_same_value(function):
    args = function.sample_arguments[0]
    emitted = round_trip(function, len(args)).load()
    np.testing.assert_allclose(emitted(*copy.deepcopy(args)), function(*copy.deepcopy(args)), rtol=1e-14)


def leaves_in_every_way(items, log):
    for item in items:
        if item == "skip":
            continue
        if item == "stop":
            break
        if item == "return":
            return "returned"
        if item == "raise":
            raise KeyError(item)
        log.append(item)
    else:
        log.append("exhausted")
    return "fell through"


@pytest.mark.parametrize("exit_", ["skip", "stop", "return", "none"])
def test_exits(exit_):
    expected, log = [], []
    result = round_trip(leaves_in_every_way, 2).load()([1, exit_, 2], log)
    assert (result, log) == (leaves_in_every_way([1, exit_, 2], expected), expected)


def test_raise_leaves_earlier_effects():
    log = []
    with pytest.raises(KeyError, match="raise"):
        round_trip(leaves_in_every_way, 2).load()([1, "raise", 2], log)
    assert log == [1]


def test_unbound_local():
    def last(items):
        for item in items:
            pass
        return item

    emitted = round_trip(last, 1).load()
    assert emitted([1, 2]) == 2
    with pytest.raises(UnboundLocalError, match="item"):
        emitted([])


def misuses_constants(case):
    nothing, word, pair, key = None, "ab", (1, 2), "k"
    if case == 0:
        return nothing[0]
    if case == 1:
        return word[key]
    if case == 2:
        return [case][nothing]
    if case == 3:
        return pair(1)
    return nothing()


@pytest.mark.parametrize("case", range(5))
def test_a_misused_constant_fails_when_it_is_reached_and_draws_no_warning(case):
    emitted = round_trip(misuses_constants, 1).load()
    with pytest.raises(TypeError):
        emitted(case)
