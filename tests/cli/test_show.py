import sys

import pytest
from checking import run_python

from stadt.cli import main

MODEL = """
import numpy as np
print("imported")

def loss(w, x, steps):
    for _ in range(steps):
        w = np.tanh(x @ w)
    return np.sum(w)

def annotated(w: np.ndarray, scale: float):
    return np.sum(w) * scale

def inputs():
    return np.ones(2), np.eye(2), 3
"""
TYPES = ["--args", "f64[:]", "f64[:,:]", "int"]


@pytest.fixture
def show(tmp_path, capsys, monkeypatch):
    (tmp_path / "shown.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda *arguments: (main(["show", *arguments]), *capsys.readouterr())


@pytest.mark.parametrize(
    ("arguments", "marker"),
    [
        (["shown.py:loss", *TYPES], "def grad_loss(w, x, steps)"),
        (["shown.py:loss", "--example", "inputs", "--wrt", "x"], "dx"),
        (["shown.py:loss", *TYPES, "--backend", "native"], "def kernel("),
        (["shown.py:loss", *TYPES, "--stage", "adjoint", "--pipeline", "inline,dce"], "function grad_loss("),
        (["shown.py:annotated"], "def grad_annotated(w, scale)"),
        (["shown.py:loss"], "def vjp_loss(ledger, w, x, steps)"),
    ],
)
def test_show(show, arguments, marker):
    status, out, _ = show(*arguments)
    assert status == 0
    assert marker in out
    assert "imported" not in out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["shown.py"], "FILE.py:FUNCTION"),
        (["absent.py:loss"], "no file"),
        (["shown.py:los"], "Did you mean loss?"),
        (["shown.py:loss", "--args", "f65"], "not a type"),
        (["shown.py:loss", "--args", "f64"], "do not fit"),
        (["shown.py:loss", *TYPES, "--wrt", "y"], "names no argument"),
    ],
)
def test_a_mistake_gets_a_message(show, arguments, complaint):
    status, out, err = show(*arguments)
    assert (status, out) == (1, "")
    assert complaint in err


def test_as_a_module():
    assert run_python("-m", "stadt", "--version").startswith("stadt ")
