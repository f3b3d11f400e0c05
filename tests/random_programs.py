"""Seeded random programs, and a check that every way of differentiating one agrees.

python tests/random_programs.py FIRST COUNT [NATIVE_EVERY]
"""

import importlib.util
import random
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
from checking import dot, random_like, slope

import stadt

SCALARS, VECTORS = ("p", "q", "r"), ("a", "b", "c")
PRELUDE = """
import math
import numpy as np

SCALE, WORK = 0.7, np.zeros(4)

class Box:
    def __init__(self, level, row):
        self.level, self.row = level, row

    def stir(self, by):
        self.level = np.sin(self.level + by)
        return self.level

def bump(target, by):
    target[1:3] += np.sin(by)
    return target

def either(first, second, test):
    if test > 0.1:
        return first
    return second

def split(v):
    return v[0] * v[3], np.cos(v)
"""
START = """
def program(x, s, data):
    p, q, r = s, 0.5, x[1]
    a, b, c = x * 1.5, np.ones(4), x
    m = np.zeros((3, 4))
"""
EVERY_CONFIGURATION = [
    {"backend": backend, "pipeline": pipeline, "_infer": infer}
    for backend in ("numpy", "native")
    for pipeline in ("O2", "O1", "O0")
    for infer in (True, False)
]
END = "p + np.sin(q) + 0.5 * r + np.sum(np.sin(a + 1) + 0.3 * b * c) + np.sum(np.sin(m[0] + m[1] * m[2]))"


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_rich = self.random.random() < 0.5  # the others stay typed throughout, and can go native
        self.counters, self.serial = [], 0

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def index(self, length=4):
        return self.pick(str(self.random.randrange(-length, length)), *(f"{i} % {length}" for i in self.counters))

    def scalar(self, depth=2):
        options = [*SCALARS, "s", "SCALE", "0.3", lambda: f"{self.pick(*VECTORS, 'data')}[{self.index()}]"]
        options.append(lambda: f"m[{self.index(3)}, {self.index()}]")
        options += ["box.level", "items[-1]", "table['u']"] if self.is_rich else []
        if depth:
            s, v = (lambda: self.scalar(depth - 1)), (lambda: self.vector(depth - 1))
            options += 2 * [
                lambda: f"({s()} {self.pick('+', '-')} {s()})",
                lambda: f"({s()} * np.cos({s()}))",
                lambda: f"{self.pick('np.sin', 'math.tanh', 'np.arctan')}({s()})",
                lambda: self.pick(f"np.mean({v()})", f"np.tanh({v()} @ {v()})", f"({s()} / (2 + {s()} ** 2))"),
                lambda: self.pick(f"({s()} if {self.test()} else {s()})", f"either({s()}, {s()}, {s()})"),
                lambda: self.pick(f"max({s()}, {s()} + 0.01)", f"0.2 * sum(np.sin(w * {s()}) for w in {v()})"),
            ]
        return self.pick(*options)

    def vector(self, depth=2):
        options = [*VECTORS, lambda: f"m[{self.index(3)}]", lambda: f"{self.pick(*VECTORS)}[::-1]", "data"]
        options += ["box.row", "table['v']", "WORK"] if self.is_rich else []
        if depth:
            s, v = (lambda: self.scalar(depth - 1)), (lambda: self.vector(depth - 1))
            options += [
                lambda: f"({v()} {self.pick('+', '-')} {self.pick(s, v)})",
                lambda: f"({v()} * np.cos({self.pick(s, v)}))",
                lambda: f"np.{self.pick('sin', 'tanh', 'copy')}({v()})",
                lambda: self.pick(f"np.array([{s()}, 0.2, {s()}, {s()}])", f"{v()}[[0, 2, 2, 1]]"),
                lambda: self.pick(f"np.where({v()} > 0.11, {v()}, {s()})", f"either({v()}, {v()}, {s()})"),
                lambda: self.pick(f"({v()} * np.cos({v()}[1:2]))", "m.mean(axis=0)", f"np.tanh(m[:, 1] @ m) + {s()}"),
            ]
        return self.pick(*options).join("()")

    def test(self, is_compound=True):
        options = [lambda: f"{self.scalar(0)} {self.pick('<', '>')} {self.pick('0.123', '-0.377', '0.641')}"]
        options += [f"{i} {self.pick('==', '>')} 1" for i in self.counters]
        joined = [lambda: f"({self.test(False)} {self.pick('and', 'or')} {self.test(False)})"]
        return self.pick(*options, *options, *joined * is_compound)

    def simple(self):
        s, v, name, array = self.scalar, self.vector, self.pick(*SCALARS), self.pick(*VECTORS)
        sign = self.pick("", "+", "-")
        options = [
            lambda: f"{name} {sign}= {s()}",
            lambda: f"{name} {sign}= {s()}",
            lambda: f"{array} {sign}= {v()}",
            lambda: f"{array} = {v(0)}",
            lambda: f"{array} *= np.cos({v(1)})",
            lambda: f"{array}[{self.index()}] {sign}= {s()}",
            lambda: f"{array}[{self.pick('1:', ':3', ':0:-1')}] {sign}= {v(1)}[{self.pick('1:', ':3', '2:3')}]",
            lambda: self.pick(f"m[{self.index(3)}] {sign}= {v()}", f"m[:, {self.index()}] {sign}= {s()}"),
            lambda: self.pick("a, b = b, a", "a, b, c = c, a, b", "p, q = q, p", f"{name}, {array} = split({v(1)})"),
            lambda: self.pick(f"bump({array}, {s(1)})", f"{array} = bump({v(0)}, {s(1)})"),
            lambda: self.pick(f"{array}[[0, 3, 0]] {sign}= {v(1)}[:3]", f"{array}.reshape(2, 2)[1] {sign}= {s(1)}"),
        ]
        if self.is_rich:
            options += [
                lambda: self.pick(f"items.append({s()})", f"items[0] {sign}= {s()}", f"table['u'] {sign}= {s()}"),
                lambda: self.pick(f"box.row {sign}= {v(1)}", f"table['v'] = {v(1)}", f"WORK[:] {sign}= {v(1)}"),
                lambda: self.pick(f"{name} = box.stir({s(1)})", f"box = Box({s(1)}, {v(1)})"),
                lambda: self.pick(f"{name} = (lambda t: t * np.cos({s(1)}))({s(1)})", f"{name} = np.sin(sum(items))"),
                lambda: f"items = [np.sin(w + {s(0)}) for w in {self.pick('items', v(0))}]",
            ]
        return [self.pick(*options)]

    def block(self, depth, length=None):
        lines = [line for _ in range(length or self.random.randint(1, 2)) for line in self.statement(depth)]
        return [f"    {line}" for line in lines]

    def leaving(self):
        exits = [f"return {self.scalar(1)} + np.sum(a * b)", *(["break", "continue"] * 2 if self.counters else [])]
        return [f"if {self.test()}:", *self.block(0, 1)[: self.random.randint(0, 1)], f"    {self.pick(*exits)}"]

    def loop(self, depth):
        self.serial += 1
        i, count = f"i{self.serial}", self.pick("3", "2", "len(x)", "0", "len(x) - 1")
        head = self.pick(
            [f"for {i} in range({count}):"],
            [f"for {i} in range({count}, 0, -1):"],
            [f"for {i}, {self.pick(*SCALARS)} in enumerate({self.vector(0)}):"],
            [f"{i} = 0", f"while {i} < {count}:", f"    {i} += 1"],
        )
        self.counters.append(i)
        body = self.block(depth - 1, self.random.randint(1, 3))
        self.counters.pop()
        return [*head, *body, *(["else:", *self.block(0, 1)] if self.random.random() < 0.15 else [])]

    def statement(self, depth):
        if not depth:
            return self.simple()
        options = [
            *[self.simple] * 4,
            self.leaving,
            lambda: self.loop(depth),
            lambda: self.loop(depth),
            lambda: [f"if {self.test()}:", *self.block(depth - 1), *self.pick([], ["else:", *self.block(depth - 1)])],
        ]
        if self.is_rich and self.random.random() < 0.4:
            failing = [f"    if {self.test()}:", "        p = a[9]"]
            handler = ["except IndexError:", *self.block(0, 1), *self.pick([], ["finally:", *self.block(0, 1)])]
            options.append(lambda: ["try:", *self.block(depth - 1, 1), *failing, *self.block(0, 1), *handler])
        return self.pick(*options)

    def text(self):
        state = ["    WORK[:] = 0.1", "    box, items, table = Box(s, b), [q], {'u': r, 'v': a}"] * self.is_rich
        ending = END + " + box.level + sum(items) + table['u']" * self.is_rich
        return (
            PRELUDE + START + "\n".join([*state, *self.block(3, self.random.randint(2, 4)), f"    return {ending}\n"])
        )


def load(seed, folder, writer=Writer):
    path = Path(folder) / f"random_program_{seed}.py"
    path.write_text(writer(seed).text())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.program


def some_configurations(seed, native):
    others = [{"pipeline": "O0"}, {"pipeline": "O1"}, {"_infer": False}]
    return [{"backend": "numpy"}, {"backend": "numpy", **others[seed % 3]}, *[{"backend": "native"}] * native]


def check_random_program(seed, folder, configurations, second_order=False):
    """Returns whether finite differences could judge it too. They cannot next to a branch's threshold."""
    program, rng = load(seed, folder), np.random.default_rng(seed)
    x, s, data = rng.normal(size=4), rng.normal(), rng.normal(size=4)
    direction = random_like((x, s), seed)

    def along(t):
        return program(x + t * direction[0], s + t * direction[1], data.copy())

    after = data.copy()
    value = program(x.copy(), s, after)
    slopes = []
    for options in configurations:
        arguments = x.copy(), s, data.copy()
        got, gradient = stadt.value_and_grad(program, (0, 1), **options)(*arguments)
        np.testing.assert_allclose(got, value, rtol=1e-9, atol=1e-9)
        np.testing.assert_array_equal(arguments[0], x)
        np.testing.assert_allclose(arguments[2], after, rtol=1e-9, atol=1e-9)
        slopes.append(dot(gradient, direction))
    options = configurations[seed // 3 % len(configurations)]
    got, tangent = stadt.jvp(program, (x, s, data.copy()), (*direction, None), **options)
    np.testing.assert_allclose(got, value, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(slopes, tangent, rtol=1e-7, atol=1e-9)
    coarse, fine = slope(along, 1e-4), slope(along, 3e-5)
    is_smooth = np.isclose(coarse, fine, rtol=1e-6, atol=1e-7) and abs(fine) < 1e6  # or a step spans many waves
    is_smooth &= abs(value) < 1e10  # or rounding swallows every difference
    if is_smooth:
        np.testing.assert_allclose(tangent, fine, rtol=1e-5, atol=1e-6)
    if second_order:
        check_second_order(program, (x, s, data), direction, is_smooth, configurations[-1].get("backend"))
    return is_smooth


def check_second_order(program, arguments, direction, is_smooth, backend):
    """Forward over reverse, reverse over reverse, and differences of the gradient."""
    (x, s, data), gradient = arguments, stadt.grad(program, (0, 1), backend=backend)
    forward = stadt.jvp(gradient, (x, s, data.copy()), (*direction, None), backend=backend)[1]
    reverse = stadt.vjp(gradient, x, s, data.copy(), wrt=(0, 1), backend=backend)[1](direction)
    np.testing.assert_allclose(np.hstack(reverse), np.hstack(forward), rtol=1e-7, atol=1e-9)
    if is_smooth:
        differences = slope(
            lambda t: np.hstack(gradient(x + t * direction[0], s + t * direction[1], data.copy())), 3e-5
        )
        np.testing.assert_allclose(np.hstack(forward), differences, rtol=1e-5, atol=1e-6)


def check_seed(seed, folder, native):
    return check_random_program(seed, folder, some_configurations(seed, native), second_order=native)


def main(check, first, count, native_every=0):
    failed = judged = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            try:
                judged += check(seed, folder, bool(native_every) and seed % native_every == 0)
            except Exception:
                failed += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-2)}", flush=True)
    print(f"{count} programs, {failed} failed, {judged} judged against a reference")
    return failed


if __name__ == "__main__":
    sys.exit(bool(main(check_seed, *map(int, sys.argv[1:]))))
