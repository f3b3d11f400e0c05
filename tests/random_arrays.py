"""Seeded random programs on arrays of many sizes and layouts, run natively and with NumPy.

python tests/random_arrays.py FIRST COUNT
"""

import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
from checking import load_module

import stadt

MATRICES, ROWS, COLUMNS = ("u", "v", "w"), ("a", "b"), ("c",)
START = """
import numpy as np

def relax(target, source, rate):
    target[1:-1, 1:-1] += rate * (source[2:, 1:-1] + source[:-2, 1:-1] - source[1:-1, 2:] * source[1:-1, :-2])

def program(x, y, s, data, picks):
    n, m = x.shape
    u, v, w = x * 0.5, np.zeros((n, m)), x
    a, b, c = y, np.ones(m), x[:, 0].copy()
    p = s
"""
END = "    return p + np.sum(np.sin(u + 0.3 * v) * np.cos(w)) + np.mean(np.sin(a * b)) + np.sum(np.sin(c))\n"
TRIMS = ([":"], ["1:", ":-1"], ["2:", "1:-1", ":-2"], ["::-1", ":"], ["::2"])


class Writer:
    def __init__(self, seed):
        self.random, self.rows, self.serial = random.Random(seed), [], 0

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def row_number(self):
        return self.pick("0", "-1", *self.rows, *self.rows, *(f"{i} - 1" for i in self.rows))

    def combined(self, part, others):
        def any_():
            return self.pick(part, part, *others)

        return self.pick(
            lambda: f"({part()} {self.pick('+', '-')} {any_()})",
            lambda: f"({any_()} * np.{self.pick('tanh', 'cos')}({part()}))",
            lambda: self.pick(f"np.exp(-{part()} ** 2)", f"np.log(1.5 + {part()} ** 2)", f"np.arctan({part()})"),
            lambda: self.pick(f"np.maximum({part()}, {any_()} + 0.01)", f"np.where({part()} > 0.13, {any_()}, 0.2)"),
            lambda: self.pick(f"({any_()} / np.sqrt(2 + {part()} ** 2))", f"(0.5 * {part()})", f"{part()}.copy()"),
        )

    def scalar(self, depth=2):
        options = ["p", "s", lambda: f"{self.pick(*MATRICES)}[{self.row_number()}, {self.pick('0', '-1', 'm // 2')}]"]
        if depth:
            reduction = self.pick("mean", "max", "min", "std")
            options += [lambda: f"np.{reduction}({self.pick(self.matrix, self.row)})"]
            options += [lambda: f"np.tanh({self.row(depth - 1)} @ {self.row(depth - 1)} / m)"]
            options += [f"np.sum(np.sin(u[{i}, : {i} % m] * v[0, : {i} % m])) / m" for i in self.rows]
        return self.pick(*options)

    def row(self, depth=1):
        options = [*ROWS, lambda: f"{self.pick(*MATRICES, 'data')}[{self.row_number()}]", "a[::-1]", "b[picks]"]
        if depth:
            options += 3 * [lambda: self.combined(lambda: self.row(depth - 1), [lambda: self.scalar(0)])]
            options += [lambda: f"{self.matrix(depth - 1)}.{self.pick('mean', 'max')}(axis=0)"]
            options += [lambda: self.pick(f"(c @ {self.matrix(0)} / n)", f"(np.cumsum({self.row(0)}) / m)")]
        return self.pick(*options)

    def column(self, depth=1):
        options = ["c", lambda: f"{self.pick(*MATRICES)}[:, -1]"]
        if depth:
            options += [lambda: f"{self.matrix(depth)}.{self.pick('mean', 'min')}(axis=1)"]
            options += [lambda: self.pick(f"({self.matrix(0)} @ {self.row(0)} / m)", "np.linalg.norm(u, axis=1) / m")]
        return self.pick(*options).join("()")

    def matrix(self, depth=2):
        options = [*MATRICES, *MATRICES, "data", "u[::-1]"]
        if depth:
            inner = lambda: self.matrix(depth - 1)
            smaller = [lambda: self.row(0), lambda: f"{self.column(0)}[:, None]", lambda: self.scalar(0), "v[-1:]"]
            options += 8 * [lambda: self.combined(inner, smaller)]
            options += [
                lambda: self.pick(f"np.roll({inner()}, {self.pick('1', '-2', 'n')}, {self.pick('0', '1')})"),
                lambda: self.pick(f"np.triu({inner()}, 1)", f"{inner()}.T.reshape(n, -1)", f"{inner()}[:, picks]"),
                lambda: f"np.tanh({inner()} @ {inner()}.T @ {inner()} / (n * m))",
                lambda: self.pick(f"np.concatenate([{inner()}[1:], {inner()}[:1]])", f"np.sort({inner()}, 1)"),
                lambda: f"np.outer({self.column(0)}, {self.row(0)})",
            ]
        return self.pick(*options)

    def stencil(self):
        down, across = self.pick(*TRIMS), self.pick(*TRIMS)

        def part():
            return f"{self.pick(*MATRICES, 'data')}[{self.pick(*down)}, {self.pick(*across)}]"

        terms = f"{self.combined(part, ['s'])} + {part()} - {part()}"
        return f"{part()} {self.pick('', '+', '-')}= 0.3 * ({terms})"

    def simple(self):
        sign, name = self.pick("", "+", "-"), self.pick(*MATRICES)
        return self.pick(
            *[self.stencil] * 3,
            lambda: f"{name} {sign}= {self.matrix()}",
            lambda: f"{name} = {self.matrix()}",
            lambda: f"{self.pick(*ROWS)} {sign}= {self.row(2)}",
            lambda: self.pick(f"c {sign}= {self.column()}", f"p {sign}= {self.scalar()}"),
            lambda: f"{name}[{self.row_number()}] {sign}= {self.row()}",
            lambda: self.pick(f"{name}[:, 0] {sign}= {self.column()}", f"{name}[:, picks] {sign}= {self.matrix(1)}"),
            lambda: self.pick(
                f"{name}[{name} > 0.4] *= 0.5", f"{name}[{self.row_number()}, -1] {sign}= {self.scalar(1)}"
            ),
            lambda: self.pick(
                "u, v = v, u", "u, v, w = v, w, u", "a, b = b, a", f"relax({name}, {self.matrix(0)}, 0.1)"
            ),
        )

    def block(self, depth, length):
        return [f"    {line}" for _ in range(length) for line in self.statement(depth)]

    def statement(self, depth):
        kind = self.pick("simple", "simple", "loop", "loop", "if") if depth else "simple"
        if kind == "if":
            otherwise = ["else:", *self.block(depth - 1, 1)] if self.random.random() < 0.5 else []
            return [f"if {self.scalar(0)} > 0.07:", *self.block(depth - 1, 2), *otherwise]
        if kind == "simple":
            return [self.simple()]
        self.serial += 1
        self.rows.append(i := f"i{self.serial}")
        steps = self.pick("min(n, 3)", "1, min(n, 4)", "min(n, 3) - 1, -1, -1", *["n"] * (depth == 1))
        body = self.block(depth - 1, self.random.randint(1, 3))
        self.rows.pop()
        return [f"for {i} in range({steps}):", *body]

    def text(self):
        return START + "\n".join(self.block(2, self.random.randint(2, 4))) + "\n" + END


def is_complex(seed):
    return seed % 5 == 4


def for_complex(text):
    """Without the operations that need an order."""
    changes = {
        r"np\.(zeros|ones)\((\(n, m\)|m)\)": r"np.\1(\2, complex)",
        r"\.(max|min)\(": ".mean(",
        r"np\.maximum": "np.subtract",
        r"np\.sort": "np.flip",
        r"np\.arctan": "np.conj",
        r" > ": ".real > ",
        r"(np\.std\(|np\.linalg\.norm\()": r"1j * \1",
        r"return (.*)": r"return np.abs(\1) + np.sum(u.imag * v.real)",
    }
    for pattern, replacement in changes.items():
        text = re.sub(pattern, replacement, text)
    return text


def arguments(seed, shape, layout):
    rng = np.random.default_rng(seed)

    def draw(size):
        return 0.5 * rng.normal(size=size) + (0.05j * rng.normal(size=size) if is_complex(seed) else 0)

    x, data = layout(draw(shape)), layout(draw(shape))
    return x, draw(shape[1]), 2 * draw(None), data, rng.integers(-shape[1], shape[1], shape[1])


def check_random_arrays(seed, folder):
    text = for_complex(Writer(seed).text()) if is_complex(seed) else Writer(seed).text()
    program, choice = load_module(folder, text, f"random_arrays_{seed}").program, random.Random(seed)
    layouts = [np.array, np.array, np.asfortranarray, lambda a: np.repeat(a, 2, 1)[::-1, ::2]]
    for _ in range(2):
        shape = choice.choice([(3, 3), (2, 5), (4, 19), (18, 3), (21, 17), (17, 17), (35, 40)])
        layout, results = choice.choice(layouts), []
        for backend in ("numpy", "native"):
            given = arguments(seed, shape, layout)
            if seed % 3:
                value, gradients = stadt.value_and_grad(program, (0, 1, 2), backend=backend)(*given)
            else:
                value, pullback = stadt.vjp(program, *given, wrt=(0, 1, 2), backend=backend)
                gradients = pullback(1.0)
            results.append(np.concatenate([np.ravel(part) for part in (value, *gradients, *given)]))
        np.testing.assert_allclose(results[0][0], program(*arguments(seed, shape, layout)), rtol=1e-7)
        largest = np.abs(results[0][np.isfinite(results[0])]).max()
        np.testing.assert_allclose(results[1], results[0], rtol=1e-6, atol=1e-8 * largest)


def main(first, count):
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            try:
                check_random_arrays(seed, Path(folder))
            except Exception:
                failed += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-2)}", flush=True)
    print(f"{count} programs, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
