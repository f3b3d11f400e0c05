"""Users' rules, `stop_gradient` and `hook`."""

import ctypes
import functools
import math

import numpy as np
import pytest
import scipy.sparse
from checking import check, normal, run_python
from numpy.testing import assert_allclose

import stadt
from stadt import StadtError

NUMPY = {"backend": "numpy"}
C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)


def test_a_ctypes_function_to_any_order():
    sine, cosine = C_FUNCTION(math.sin), C_FUNCTION(math.cos)
    with pytest.raises(StadtError, match="no derivative rule"):
        stadt.grad(lambda x: sine(x))(0.3)

    @stadt.vjp_rule(sine)
    def _(x):
        return sine(x), lambda g: (g * cosine(x),)

    @stadt.jvp_rule(cosine)
    def _(primals, tangents):
        return cosine(*primals), -sine(*primals) * tangents[0]

    def program(x):
        h = np.zeros(len(x))
        for t in range(1, len(x)):
            h[t] = sine(h[t - 1] + x[t]) * cosine(x[0])
        return np.sum(h)

    check(program, normal(3), configurations=[NUMPY])
    assert_allclose(stadt.grad(stadt.grad(stadt.grad(sine)))(0.3), -math.cos(0.3))


def opaque(function):
    """What stadt cannot read."""
    return eval("lambda *args: function(*args)", {"function": function})


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("kind", ["vjp", "jvp"])
def test_either_rule_gives_both_modes(kind, size):
    weighted = opaque(lambda p, n: {"sums": np.cumsum(p["x"] ** n) * p["w"], "n": n})

    def reverse(p, n):
        def pullback(g):
            later = np.cumsum(g["sums"][::-1])[::-1]
            return {"x": later * n * p["x"] ** (n - 1) * p["w"], "w": g["sums"] @ np.cumsum(p["x"] ** n)}, None

        return weighted(p, n), pullback

    def forward(primals, tangents):
        (p, n), (dp, dn) = primals, tangents
        assert dn is None
        change = np.cumsum(n * p["x"] ** (n - 1) * dp["x"]) * p["w"] + np.cumsum(p["x"] ** n) * dp["w"]
        return weighted(p, n), {"sums": change, "n": None}

    stadt.vjp_rule(weighted)(reverse) if kind == "vjp" else stadt.jvp_rule(weighted)(forward)

    def program(x):
        y = x / 20
        sums = weighted({"x": y, "w": x[0]}, 2)["sums"]
        y[:] = 7.0  # neither write may reach what the rule has kept
        sums *= 2
        return np.sum(np.sin(sums))

    check(program, normal(size), configurations=[NUMPY], second_order=size < 10)


def test_a_rule_takes_effect_on_the_next_call():
    def scaling(k):
        def scale(x):
            return k * x

        return scale

    double, triple = scaling(2.0), scaling(3.0)
    calls = [stadt.grad(double), stadt.grad(lambda x: double(x) + 0.0), stadt.jacfwd(double), stadt.jacrev(double)]
    assert [call(1.0) for call in calls] == [2.0] * 4
    for slope in (5.0, 7.0):
        stadt.vjp_rule(double)(lambda x: (double(x), lambda g: (slope * g,)))
        assert [call(1.0) for call in calls] == [slope] * 4
        assert stadt.grad(triple)(1.0) == stadt.grad(lambda x: triple(x))(1.0) == 3.0


def test_each_mode_uses_its_own_rule():
    def f(x):
        return x

    stadt.vjp_rule(f)(lambda x: (x, lambda g: (2 * g,)))
    stadt.jvp_rule(f)(lambda primals, tangents: (primals[0], 3 * tangents[0]))
    assert stadt.grad(f)(1.0) == stadt.jacrev(f)(1.0) == 2.0
    assert stadt.jvp(f, (1.0,), (1.0,))[1] == stadt.jacfwd(f)(1.0) == 3.0


def test_methods_objects_and_partials():
    class Layer:
        def apply(self, x):
            return x

        def __call__(self, x):
            return x

    one, other, part = Layer(), Layer(), functools.partial(np.multiply, 1.0)
    for callee, slope in [(one.apply, 2.0), (one, 3.0), (part, 5.0)]:
        stadt.vjp_rule(callee)(lambda x, slope=slope: (x, lambda g: (slope * g,)))

    def program(x, layer):
        return layer.apply(x) + 10 * layer(x) + 100 * part(x)

    assert [stadt.grad(program)(1.0, layer) for layer in (one, other)] == [532.0, 511.0]
    stadt.vjp_rule(Layer.apply)(lambda self, x: (x, lambda g: (None, 7 * g)))
    assert [stadt.grad(program)(1.0, layer) for layer in (one, other)] == [532.0, 517.0]


def test_keywords_and_defaults_take_their_positions():
    def power(x, n=2.0, *, shift=0.0):
        return x**n + shift

    @stadt.vjp_rule(power)
    def _(x, n, *, shift):
        return power(x, n, shift=shift), lambda g: (g * 10 * n, g * 100)

    assert stadt.grad(lambda x: power(x) + power(n=x, x=3.0, shift=1.0))(1.0) == 120.0
    with pytest.raises(StadtError, match="covers only positional"):
        stadt.grad(lambda x: power(x, shift=x))(1.0)


def test_a_rule_registered_inside_the_function():
    def program(x):
        def rounded(y):
            return np.round(y)

        @stadt.vjp_rule(rounded)
        def _(y):
            return rounded(y), lambda g: (g,)

        return rounded(x) * x

    assert [stadt.grad(program)(2.25) for _ in range(2)] == [4.25, 4.25]


def test_a_rule_for_a_numpy_function_leaves_other_rules_alone(tmp_path):
    (tmp_path / "script.py").write_text("""
import numpy as np, stadt
slope = stadt.grad(lambda x: np.rint(x) + sum(map(np.rint, [x])) + np.fmod(7.3, x), backend="numpy")
before = slope(2.1)
stadt.vjp_rule(np.rint)(lambda x: (np.rint(x), lambda g: (g,)))
print(before, slope(2.1), stadt.grad(stadt.grad(lambda x: np.fmod(7.3, x)))(2.1))
""")
    assert run_python(tmp_path / "script.py").split() == ["-3.0", "-1.0", "0.0"]


def scribble(x, y):
    x[0] = 9.0
    return x * y, lambda g: (g, g)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x, y: x * y, "does not return a pair"),
        (lambda x, y: (x * y, lambda g: g), "returns no tuple for 2"),
        (lambda x, y: (x * y, lambda g: (g,)), r"returns 1 cotangent\(s\) for 2"),
        (lambda x, y: (x * y, lambda g: (g, g[:1])), r"shape \(1,\), for a value of shape \(3,\)"),
        (lambda x, y: (x * y, lambda g: (g, "text")), "gives a cotangent"),
        (scribble, "writes to an argument"),
    ],
)
def test_a_faulty_rule_is_named(rule, message):
    def product(x, y):
        return x * y

    stadt.vjp_rule(product)(rule)
    x = normal(3)
    with pytest.raises(StadtError, match=rf"_rules.py:{rule.__code__.co_firstlineno}: .*product .*{message}"):
        stadt.grad(lambda x: np.sum(product(x, x)), **NUMPY)(x)
    assert_allclose(x, normal(3))


def test_what_a_rule_cannot_give_is_refused():
    def clipped(x):
        return x

    stadt.vjp_rule(clipped)(lambda x: (x, lambda g: (np.clip(g, -1, 1),)))
    assert stadt.grad(lambda x: 5 * clipped(x))(1.0) == 1.0
    with pytest.raises(StadtError, match="not linear"):
        stadt.jvp(clipped, (1.0,), (1.0,))

    def closing_over(a):
        def scaled(x):
            return a * x

        stadt.vjp_rule(scaled)(lambda x: (scaled(x), lambda g: (a * g,)))
        return scaled(2.0)

    with pytest.raises(StadtError, match="closure"):
        stadt.grad(closing_over)(1.0)


@pytest.mark.parametrize("options", [NUMPY, {**NUMPY, "_infer": False}, {"backend": "auto"}])
def test_stop_gradient(options):
    def program(x):
        held = stadt.stop_gradient({"x": x, "first": x[0], "n": 2})
        held["x"][1] = 1.0
        total = 0.0
        for k in range(len(x)):
            total += x[k] ** held["n"] * stadt.stop_gradient(x[k]) * held["first"]
        return total + opaque(np.sum)(held["x"])

    x = np.array([2.0, 3.0])
    assert_allclose(stadt.grad(program, **options)(x), 4 * x**2)
    assert_allclose(stadt.hessian(program, **options)(x), np.diag(4 * x))
    assert_allclose(stadt.jvp(program, (x,), (x,), **options)[1], 4 * np.sum(x**3))


def test_stop_gradient_holds_at_every_level():
    assert stadt.grad(lambda a: stadt.grad(lambda b: stadt.stop_gradient(a) * b * a)(1.0))(3.0) == 3.0


@pytest.mark.parametrize("stop", [stadt.stop_gradient, functools.partial(stadt.hook, np.negative)])
def test_a_value_out_of_reach_is_refused(stop):
    with pytest.raises(StadtError, match="cannot reach"):
        stadt.grad(lambda x: stop(scipy.sparse.csr_array(np.diag(x))).sum(), **NUMPY)(normal(2))


def test_hook():
    seen = []

    def program(x):
        clipped = stadt.hook(lambda g: np.clip(g, -1, 1), x)
        a, b = stadt.hook(seen.append, (x[0], x[1:]))
        return np.sum(clipped**2) + 3 * a + np.sum(b * x[1:])

    x = np.array([0.25, 4.0])
    assert_allclose(stadt.grad(program, **NUMPY)(x), [3.5, 9.0])
    assert len(seen) == 1 and seen[0][0] == 3.0 and seen[0][1] == [4.0]
    assert_allclose(stadt.jacfwd(program, **NUMPY)(x), [3.5, 16.0])
    assert stadt.jvp(program, (x,), (np.ones(2),), **NUMPY)[1] == 19.5
    for outer in (stadt.jacfwd, stadt.jacrev):  # the derivative of the gradient as the hook made it
        assert_allclose(outer(stadt.grad(program, **NUMPY), **NUMPY)(x), np.diag([2.0, 2.0]))


def test_hook_with_bad_input():
    with pytest.raises(StadtError, match=r"from the hook is float64 of shape \(\)"):
        stadt.grad(lambda x: np.sum(stadt.hook(np.sum, x)), **NUMPY)(normal(3))
    with pytest.raises(StadtError, match="expected a function"):
        stadt.hook(1.0, np.negative)
