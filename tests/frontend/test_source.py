"""Source as people keep it."""

import importlib
import sys

import pytest
from checking import load_module, run_python

import stadt

PLAIN = "def f(x):\n    if x > 0:\n        größe = x * x  # é\n    return größe * 3\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace("    ", "\t").encode(),
        PLAIN.encode("utf-8-sig"),
        ("# coding: latin-1\n" + PLAIN).encode("latin-1"),
        ("\x0c\n" + PLAIN.rstrip()).encode(),
    ],
    ids=["crlf", "cr", "tabs", "bom", "latin-1", "form feed"],
)
def test_encodings_and_line_ends(content, tmp_path):
    assert stadt.grad(load_module(tmp_path, content).f)(2.0) == 12.0


def test_lambdas_on_one_line():
    functions = lambda x: x * x, lambda x: (lambda x: x * 5)(x) * x, lambda x: x * x * x
    assert [stadt.grad(f)(2.0) for f in functions] == [4.0, 20.0, 12.0]


def test_constant_lambdas_on_one_line():
    functions = lambda x: 1.0, lambda x: 2.0 * 3, lambda x: x
    assert [stadt.value_and_grad(f)(2.0) for f in functions] == [(1.0, 0.0), (6.0, 0.0), (2.0, 1.0)]


def test_asserts_that_pytest_rewrote():
    def f(x):
        assert x > 0 and x * 2 < 10
        return x * x

    assert stadt.grad(f)(3.0) == 6.0
    with pytest.raises(AssertionError):
        stadt.grad(f)(-3.0)


@pytest.mark.parametrize("edit", [("x * 2", "x * 3"), ("x * 2", "x + 2"), ("break", "pass "), ("def", "\ndef")])
def test_a_file_edited_after_import_is_refused(edit, tmp_path):
    text = "def f(x):\n    for _ in range(3):\n        x = x * 2\n        break\n    return x\n"
    module = load_module(tmp_path, text)
    (tmp_path / "model.py").write_text(text.replace(*edit))
    with pytest.raises(stadt.StadtError, match=r"model\.py:1: .*edited"):
        stadt.grad(module.f)(1.0)


def test_reloading_takes_effect(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "reloaded.py"
    path.write_text("def inner(x):\n    return 2 * x\ndef f(x):\n    return inner(x)\n")
    module = importlib.import_module("reloaded")
    gradient = stadt.grad(module.f)
    assert gradient(1.0) == 2.0
    path.write_text("def inner(x):\n    return 50 * x\ndef f(x):\n    return inner(x)\n")
    importlib.reload(module)
    assert gradient(1.0) == stadt.grad(module.f)(1.0) == 50.0


def test_no_source():
    scope = {}
    exec("def f(x):\n    return x * x", scope)
    with pytest.raises(stadt.StadtError, match=r"source of f cannot be found(.|\n)*Define it in a file"):
        stadt.grad(scope["f"])(1.0)


def test_ipython_cells():
    script = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import numpy as np, stadt\\ndef inner(x):\\n    return np.square(x)\\nf = lambda x: inner(x) * 2")
shell.run_cell("print(stadt.grad(f)(3.0))")
shell.run_cell("def inner(x):\\n    return x ** 3\\nprint(stadt.grad(f)(3.0))")
"""
    assert run_python("-c", script).split() == ["12.0", "54.0"]
