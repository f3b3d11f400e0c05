"""Emitted source, kept to be read. Set STADT_UPDATE_GOLDEN=1 to rewrite it, and then read the diff."""

import os
from pathlib import Path

import numpy as np
import pytest
from checking import load_module

import stadt

GOLDEN = Path(__file__).parent / "golden"
MODEL = """\
import numpy as np

def fit(w, x, y):
    r = np.tanh(x @ w) - y
    return np.sum(np.where(np.isnan(y), 0.0, r * r))

def decay(rate, x):
    h = np.ones(len(x))
    for t in range(1, len(x)):
        if x[t] < 0:
            continue
        h[t] = np.exp(-rate * h[t - 1]) + x[t]
    return np.sum(h * h)

def newton(a):
    root = a
    while abs(root * root - a) > 1e-12:
        root = 0.5 * (root + a / root)
    return root

def tally(x, f):
    log = [f(x + x)]
    return log[0]
"""
ARGUMENTS = {
    "fit": (np.ones(3), np.ones((4, 3)), np.ones(4)),
    "decay": (0.5, np.ones(4)),
    "newton": (2.0,),
    "tally": (),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_golden(name, tmp_path):
    text = stadt.source(getattr(load_module(tmp_path, MODEL), name), *ARGUMENTS[name])
    if os.environ.get("STADT_UPDATE_GOLDEN"):
        (GOLDEN / f"{name}.txt").write_text(text)
    assert text == (GOLDEN / f"{name}.txt").read_text()
