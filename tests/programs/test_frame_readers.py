"""Calls that read their caller's variables by name are right, or refused if they would read a differentiated one."""

import sys

import numpy as np
import pytest
from checking import check, check_program, program, programs

import stadt

pd = pytest.importorskip("pandas")

TRIALS = pd.DataFrame({"dose": [0.5, 1.0, 2.0, 4.0, 8.0], "response": [0.1, 0.3, 0.45, 0.7, 0.8]})
HIGHEST, KEPT = 5.0, {}
P = np.array([0.9, 2.2])


def misfit(p, rows):
    dose, response = rows["dose"].to_numpy(), rows["response"].to_numpy()
    return np.sum((p[0] * dose / (p[1] + dose) - response) ** 2)


def computed(text):
    caller = sys._getframe(1)
    return eval(text, caller.f_globals, caller.f_locals)


def selected(text):
    return TRIALS.query(text, level=1)


@program(P, 0.8)
def parameter_and_global(p, lowest):
    return misfit(p, TRIALS.query("@lowest < dose < @HIGHEST"))


@program(P, "dose > @count", second_order=False)
def text_that_is_passed_in(p, text):
    total = 0.0
    for count in range(2):
        total += misfit(p, TRIALS.query(expr=text, **{"engine": "python"}))
    return total


@program(P, second_order=False)
def column_with_the_name_of_a_differentiated_variable(p):
    dose, shift = p[0] * 2, 0.5  # noqa: F841
    return dose * np.sum(TRIALS.eval("dose + @shift").to_numpy())


@program(P, second_order=False)
def in_a_generator_under_try(p):
    def subsets(limits):
        for limit in limits:
            yield TRIALS.query("dose > @limit")

    try:
        return sum(misfit(p, rows) for rows in subsets([0.7, 3.0]))
    except KeyError:
        return 0.0


@program(P, second_order=False)
def readers_of_ones_own(p):
    scale = 3.0  # noqa: F841
    return computed("np.sqrt(scale)") * misfit(p, selected("dose > @scale"))


@pytest.mark.parametrize("function", programs(globals()))
def test_constant_variables_are_read(function):
    check_program(function)


def test_formulas():
    patsy = pytest.importorskip("patsy")

    def fitted(dose, power):
        design = np.asarray(patsy.dmatrix("np.log(dose) + I(dose ** power) - 1", TRIALS))
        return np.sum(np.sin(design @ dose))

    check(fitted, P, 0.5, second_order=False)


def in_a_query(p):
    limit = p[0]  # noqa: F841
    return misfit(p, TRIALS.query("dose > @limit"))


def in_an_expression(p):
    return np.sum(pd.eval("p * 2")) + p[0]


def through_a_global(p):
    KEPT["p"] = p
    return computed("KEPT['p'][0]") + p[0]


def when_the_error_is_caught(p):
    try:
        return computed("p[0] ** 2")
    except Exception:
        return p[0]


@pytest.mark.parametrize("function", [in_a_query, in_an_expression, through_a_global, when_the_error_is_caught])
def test_differentiated_variables_are_refused(function):
    for transform in (stadt.grad, stadt.jacfwd):
        with pytest.raises(stadt.StadtError, match=r"test_frame_readers.py:\d+: .* variable \w+ by name"):
            transform(function)(P)


def test_a_variable_of_an_outer_derivative_is_refused():
    def inner(x, y):
        return x * computed("y * 2")

    with pytest.raises(stadt.StadtError, match="variable y by name"):
        stadt.grad(lambda y: stadt.grad(inner)(1.0, y))(2.0)


def test_the_way_out():
    def function(p):
        limit = stadt.stop_gradient(p[0])  # noqa: F841
        return misfit(p, TRIALS.query("dose > @limit"))

    np.testing.assert_allclose(stadt.grad(function)(P), stadt.grad(misfit)(P, TRIALS[1:]))


def test_a_method_of_the_same_name_stays_typed():
    class Curve:
        def eval(self, x):
            return x * x

    def function(x, curve):
        return curve.eval(x)

    assert "ledger" not in stadt.source(function, 2.0, Curve())
