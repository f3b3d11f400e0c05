"""Seeded random programs at exact zeros, ties and infinities, against the same text run with 120 digits.

python tests/random_limits.py FIRST COUNT [NATIVE_EVERY]
"""

import sys
import types

import mpmath
import numpy as np
from checking import dot, random_like
from random_programs import Writer, load, main, some_configurations

import stadt

STEP = mpmath.mpf(10) ** -40
CONSTANTS = """
FAR = np.array([-900.0, 0.4, 800.0, 5000.0])
EDGES = np.array([-np.inf, -0.5, 0.5, np.inf])
DOSES = np.array([0.0, 1.0, 0.0, 3.0])
"""


class LimitWriter(Writer):
    """It adds kinks, roots and saturations, whose results are finite whatever they are given."""

    def scalar(self, depth=2):
        if not depth or self.random.random() < 0.6:
            return super().scalar(depth)
        s, v = (lambda: self.scalar(depth - 1)), (lambda: self.vector(depth - 1))
        return self.pick(
            lambda: f"np.{self.pick('cos', 'square')}(np.linalg.norm({v()}))",
            lambda: f"np.sqrt(np.sum(({v()} - {v()}) ** 2))",
            lambda: self.pick(f"np.tanh(abs({s()}) ** 2)", f"np.hypot({s()}, {s()})", f"np.max({v()})"),
            lambda: f"np.tanh({s()} + EDGES[{self.index()}])",
            lambda: f"np.mean({v()}[DOSES > 0] / DOSES[DOSES > 0])",
        ).join("()")

    def vector(self, depth=2):
        if not depth or self.random.random() < 0.5:
            return super().vector(depth)
        s, v = (lambda: self.scalar(depth - 1)), (lambda: self.vector(depth - 1))
        return self.pick(
            lambda: f"1 / (1 + np.exp(np.sin({v()}) + FAR * (2 + np.cos({s()}))))",
            lambda: f"np.{self.pick('tanh', 'arctan')}((EDGES - {v()}) / (1 + {s()} ** 2))",
            lambda: f"np.exp(-((EDGES * (2 + np.sin({v()}))) ** 2))",
            lambda: f"(DOSES * (2 + np.sin({v()}))) ** (0.6 + 0.3 * np.cos({s()}))",
            lambda: f"1 / (1 + (2 + np.sin({v()})) / DOSES)",
            lambda: f"np.{self.pick('maximum', 'minimum')}({v()}, {self.pick(s, v)})",
            lambda: f"np.where(np.isfinite(EDGES), np.sin(np.outer(EDGES, DOSES) @ np.cos({v()})), 0.0)",
        ).join("()")

    def text(self):
        return super().text() + CONSTANTS


def _precise(function):
    return np.frompyfunc(function, function.__code__.co_argcount, 1)


def in_high_precision(seed):
    """The program, with a stand-in for NumPy whose arrays hold mpmath's numbers."""

    def array(items):
        return np.frompyfunc(mpmath.mpf, 1, 1)(np.array(items, object))

    def sine_like(function):
        return _precise(lambda x: function(x) if mpmath.isfinite(x) else mpmath.nan)

    stand_in = types.SimpleNamespace(
        **{name: getattr(np, name) for name in "copy inf max maximum mean minimum outer square sum where".split()},
        array=array,
        zeros=lambda shape: array(np.zeros(shape)),
        ones=lambda shape: array(np.ones(shape)),
        sin=sine_like(mpmath.sin),
        cos=sine_like(mpmath.cos),
        tanh=_precise(lambda x: mpmath.tanh(x)),
        arctan=_precise(lambda x: mpmath.atan(x)),
        exp=_precise(lambda x: mpmath.exp(x)),
        sqrt=mpmath.sqrt,
        hypot=mpmath.hypot,
        isfinite=lambda x: np.array([mpmath.isfinite(item) for item in x]),
        linalg=types.SimpleNamespace(norm=lambda x: mpmath.sqrt(np.sum(x * x))),
        over=_precise(lambda x, y: x / y if y else x * mpmath.inf),
    )
    text = LimitWriter(seed).text().replace("import math\nimport numpy as np\n", "")
    scope = {"np": stand_in, "math": mpmath}
    exec(text.replace(")) / DOSES)", ")) * np.over(1, DOSES))"), scope)  # mpmath raises where NumPy gives infinity
    return lambda x, s, data: scope["program"](array(x), mpmath.mpf(s), array(data))


def reference_slope(seed, x, s, data, direction):
    """None unless the slopes on both sides agree."""
    with mpmath.workdps(120):
        program = in_high_precision(seed)
        left, middle, right = (
            program(x + k * STEP * direction[0].astype(object), s + k * STEP * direction[1], data) for k in (-1, 0, 1)
        )
        before, after = (middle - left) / STEP, (right - middle) / STEP
        return float(after) if abs(before - after) < 1e-20 * (1 + abs(after)) and abs(middle) < 1e6 else None


def check_random_limits(seed, folder, configurations):
    """Returns whether the program is smooth at its inputs, and so could be judged."""
    program, rng = load(seed, folder, LimitWriter), np.random.default_rng(seed)
    x, [s], data = (rng.choice([0.0, 0.0, -0.0, 0.5, 0.5, -1.25], size) for size in (4, 1, 4))
    s, direction = float(s), random_like((x, float(s)), seed)
    expected = reference_slope(seed, x, s, data, direction)
    if expected is None:
        return False
    with np.errstate(all="ignore"):
        value = program(x.copy(), s, data.copy())
        for options in configurations:
            got, gradient = stadt.value_and_grad(program, (0, 1), **options)(x, s, data.copy())
            np.testing.assert_allclose(got, value, rtol=1e-9, atol=1e-9, equal_nan=False)
            np.testing.assert_allclose(dot(gradient, direction), expected, rtol=1e-8, atol=1e-10, err_msg=str(options))
        options = configurations[seed // 3 % len(configurations)]
        tangent = stadt.jvp(program, (x, s, data.copy()), (*direction, None), **options)[1]
        np.testing.assert_allclose(tangent, expected, rtol=1e-8, atol=1e-10, err_msg=f"forward mode, {options}")
    return True


def check_seed(seed, folder, native):
    return check_random_limits(seed, folder, some_configurations(seed, native))


if __name__ == "__main__":
    sys.exit(bool(main(check_seed, *map(int, sys.argv[1:]))))
