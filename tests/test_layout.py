"""A package imports only from those before it, and gast and astor each stay in one place."""

import ast
from pathlib import Path

import stadt

ROOT = Path(stadt.__file__).parent
ORDER = """
errors runtime ops ir frontend rules analysis specialise autodiff passes backends driver transforms inspect api
_decorator tree optimize distributed cli
""".split()


def imports():
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path.relative_to(ROOT), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path.relative_to(ROOT), f"{node.module}.{alias.name}") for alias in node.names)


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


def test_gast_and_astor_are_confined():
    users = {name: {path for path, module in imports() if module.split(".")[0] == name} for name in ("gast", "astor")}
    assert {path.parts[0] for path in users["gast"]} == {"frontend"}
    assert users["astor"] == {Path("backends/printing.py")}
