"""A package imports only from those before it, and gast and astor each stay in one place."""

import ast
import functools
from pathlib import Path

import numpy as np
from checking import run_python
from scipy.sparse.csgraph import connected_components

import stadt

ROOT = Path(stadt.__file__).parent
ORDER = """
errors runtime ops ir frontend rules analysis specialise autodiff passes backends driver transforms solvers inspect
api _decorator tree optimize distributed cli
""".split()


def imported_in(nodes):
    """Also inside functions, and under TYPE_CHECKING."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import hides its layer"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from imported_in(getattr(node, field, ()))


@functools.cache
def imports():
    trees = ((path.relative_to(ROOT), ast.parse(path.read_text("utf-8"))) for path in ROOT.rglob("*.py"))
    return [(path, name) for path, tree in trees for name in imported_in(tree.body)]


def layer_of(module):
    """`stadt` itself, and a name taken from it, stand for the public interface."""
    part = [*module.split("."), ""][1]
    return part if part in ORDER else "_decorator"


def test_layers():
    upward = []
    for path, module in imports():
        layer = path.parts[0].removesuffix(".py")
        if module.split(".")[0] == "stadt" and not layer.startswith("__"):
            is_ir_in_rules = (layer, layer_of(module)) == ("rules", "ir")
            upward += [(path, module)] if ORDER.index(layer_of(module)) > ORDER.index(layer) or is_ir_in_rules else []
    assert not upward


def module_name(path):
    return ".".join(("stadt", *path.with_suffix("").parts)).removesuffix(".__init__")


def test_no_import_circle_has_more_than_six_files():
    numbers = {module_name(path.relative_to(ROOT)): k for k, path in enumerate(ROOT.rglob("*.py"))}
    edges = np.zeros((len(numbers), len(numbers)), bool)
    for path, name in imports():
        if (module := name if name in numbers else name.rpartition(".")[0]) in numbers:
            edges[numbers[module_name(path)], numbers[module]] = True
    circles = connected_components(edges, connection="strong")[1]
    assert not [module for module, circle in zip(numbers, circles) if np.sum(circles == circle) > 6]


def test_the_driver_has_at_most_a_dozen_files():
    assert len([*(ROOT / "driver").rglob("*.py")]) <= 12


def test_gast_and_astor_are_confined():
    users = {name: {path for path, module in imports() if module.split(".")[0] == name} for name in ("gast", "astor")}
    assert {path.parts[0] for path in users["gast"]} == {"frontend"}
    assert users["astor"] == {Path("backends/printing.py")}


def test_solvers_wait_for_their_part_of_scipy():
    script = """
import sys, numpy, stadt
def loaded(function):
    stadt.grad(function)(1.0)
    print(*(name in sys.modules for name in ("scipy", "stadt.solvers.krylov", "stadt.solvers.integrals")))
loaded(numpy.sin)
import scipy.sparse.linalg
loaded(numpy.cos)
"""
    assert run_python("-c", script).splitlines() == ["False False False", "True True False"]
