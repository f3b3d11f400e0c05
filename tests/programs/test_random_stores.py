"""Random sequences of stores, links and untouched calls: no shortcut in the search for active numbers loses one."""

import importlib
import random
import sys

import numpy as np
import pytest

import stadt

SOURCE = """
import numpy as np

class Node:
    def __init__(self):
        self.value, self.items, self.array = 0.0, [], np.zeros(1)

    def own(self):
        return self.value + sum(self.items) + float(self.array[0])

class Group:
    def __init__(self):
        self.padding, self.nodes = [[float(k)] for k in range(2500)], [Node()]

    def total(self):
        return sum([node.own() for node in self.nodes])

class Deep:
    class Deeper:
        registry = {"nodes": [Node()]}

def nodes():
    return Deep.Deeper.registry["nodes"]

def reset():
    nodes()[:] = [Node()]

def join(node):
    nodes().append(node)

def leave():
    del nodes()[1:]

def made():
    join(Node())
    return nodes()[-1]

def adopt(group, node):
    group.nodes.append(node)

def _total():
    return sum([node.own() for node in nodes()])

def total():
    return _total() + FILLER[0]()

def constant():
    return FILLER[0]()
"""


@pytest.fixture(scope="module", params=[50, 900])
def lib(request, tmp_path_factory):
    name, count = f"nodes_{request.param}", request.param
    filler = "".join(f"def f{k}():\n    return f{k + 1}() if Node is None else 0.0\n" for k in range(count))
    (package := tmp_path_factory.mktemp("project") / "site-packages" / name).mkdir(parents=True)
    (package / "__init__.py").write_text(f"{SOURCE}{filler}FILLER = (f0,)\nUNUSED = [[0.5] for _ in range({count})]\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent)
        yield importlib.import_module(name)
    del sys.modules[name]


def write(lib, group, node, x):
    node.array[0] = x


STEPS = [
    lambda lib, group, node, x: setattr(node, "value", x),
    lambda lib, group, node, x: setattr(node, "value", 0.0),
    lambda lib, group, node, x: node.items.append(x),
    lambda lib, group, node, x: node.items.clear(),
    write,
    lambda lib, group, node, x: setattr(node, "array", np.zeros(1)),
    lambda lib, group, node, x: lib.join(node),
    lambda lib, group, node, x: lib.nodes().append(node),
    lambda lib, group, node, x: lib.leave(),
    lambda lib, group, node, x: lib.adopt(group, node),
    lambda lib, group, node, x: group.nodes.append(node),
    lambda lib, group, node, x: group.nodes.clear(),
    lambda lib, group, node, x: lib.constant(),
    *[lambda lib, group, node, x: lib.total()] * 3,
    *[lambda lib, group, node, x: group.total()] * 3,
]


def program(x, lib, group, steps):
    known, total = [lib.nodes()[0], group.nodes[0], lib.Node(), lib.made()], 0.0
    for position, (step, which) in enumerate(steps):
        total = total + (position + 1) * (step(lib, group, known[which], x) or 0.0)
    return total


def check(lib, seed, **options):
    rng = random.Random(seed)
    steps = [(rng.choice(STEPS), rng.randrange(4)) for _ in range(40)]

    def run(function, x):
        lib.reset()
        return function(x, lib, lib.Group(), steps)

    expected = run(program, 2.0), run(program, 3.0) - run(program, 2.0)
    assert run(stadt.value_and_grad(program, backend="numpy", **options), 2.0) == expected, seed


def test_the_slope_is_the_plain_programs(lib):
    for seed in range(12):
        check(lib, seed, pipeline="O0")
