"""An exported gradient gives what stadt gives, in a process that cannot import stadt."""

import pickle
import sys

import numpy as np
import pytest
from checking import leaves, load_module, run_python

import stadt

MODEL = """
import dataclasses, numpy as np, scipy.linalg, scipy.special, scipy.stats, stadt
DATA, SCALE, LOG = np.array([1.0, np.nan, 3.0]), 0.5, []

def loop(w, x, steps):
    w *= 2
    h = np.zeros(len(x))
    for t in range(1, steps):
        h[t] = np.tanh(w[0] * h[t - 1] + x[t])
    return SCALE * np.sum(h * h) + np.sum(np.where(np.isnan(DATA), 0, np.sqrt(w + DATA)))

def loop_inputs(n=4):
    return np.array([0.3, 0.2, 0.1]), np.linspace(0, 1, n), n

def tree(p, x, mode):
    y = np.linalg.solve(p["a"], x) * p["b"][1]
    y = scipy.special.expit(y) if mode == "squash" else y
    top = np.linalg.eigh(p["a"])[1][0, -1] ** 2 + np.linalg.det(p["a"]) + scipy.linalg.expm(p["a"]).sum()
    return top + scipy.special.logsumexp(y) + np.einsum("i,i", y, y) + np.fft.rfft(y).real.sum() + np.median(y)

def tree_inputs(n=3):
    return {"a": np.eye(n) + np.tri(n) / 3, "b": ["unused", 2.0], "c": (1.0,)}, np.arange(n) * 1.0, "squash"

@stadt.differentiate(wrt=(1, 0), has_aux=True)
def pair(run, grad):
    return np.sum(run * grad**2), run + 1

def pair_inputs(n=2):
    return np.arange(n, dtype=np.float32), 0.7

@dataclasses.dataclass(frozen=True)
class Layer:
    weights: tuple
    gain: float

def scaled_by(factors):
    def scaled(layer, x, shift=np.ones(1), *, power=2.0):
        return layer.gain * np.sum((layer.weights[0] * x * factors["x"] + shift) ** power)
    return scaled

closure = scaled_by({"x": 3.0})

def closure_inputs(n=2):
    return Layer((np.ones(n),), 0.5), np.arange(n) * 1.0

def dispatched(x):
    y = x * 2
    return scipy.stats.norm.mean(y).sum()

RNG = np.random.default_rng(0)
def noisy(x):
    return np.sum(x * RNG.normal())

BIG = np.ones(200_000)
def big(x):
    return np.sum(x[0] * BIG)
"""
RUNNER = """
import pickle, sys
sys.modules["stadt"] = sys.modules["llvmlite"] = None
sys.path.insert(0, sys.argv[1])
import exported
args = pickle.load(open(sys.argv[1] + "/arguments", "rb"))
pickle.dump((exported.value_and_grad(*args), exported.grad(*args), args), open(sys.argv[1] + "/results", "wb"))
"""


@pytest.fixture
def model(tmp_path):
    return load_module(tmp_path, MODEL, "source")


@pytest.mark.parametrize("name", ["loop", "tree", "pair"])
def test_without_stadt(command, model, tmp_path, name):
    status, _, err = command("export", f"source.py:{name}", "--example", f"{name}_inputs", "-o", "exported.py")
    assert status == 0, err
    function, args = getattr(model, name), getattr(model, f"{name}_inputs")(5)
    (tmp_path / "source.py").rename(tmp_path / "hidden")
    (tmp_path / "arguments").write_bytes(pickle.dumps(args))
    run_python("-W", "error", "-c", RUNNER, tmp_path)
    (tmp_path / "hidden").rename(tmp_path / "source.py")
    function = function if name == "pair" else stadt.differentiate(function, backend="numpy")
    expected = function.value_and_grad(*args), function.grad(*args), args
    found = pickle.loads((tmp_path / "results").read_bytes())
    assert stadt.tree.map(np.result_type, found) == stadt.tree.map(np.result_type, expected)
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_closures_defaults_and_classes(command, model, tmp_path):
    text = command("export", "source.py:closure", "--example", "closure_inputs")[1]
    found = load_module(tmp_path, text, "exported").grad(*model.closure_inputs(4))
    assert type(found) is model.Layer
    np.testing.assert_equal(vars(found), vars(stadt.grad(model.closure)(*model.closure_inputs(4))))


def test_other_arguments_than_it_was_made_for_are_rejected(command, model, tmp_path):
    exported = load_module(tmp_path, command("export", "source.py:tree", "--example", "tree_inputs")[1], "exported")
    p, x, mode = model.tree_inputs()
    for args, what in [
        ((p, x, "other"), "mode"),
        ((p, x[:, None], mode), "type of x"),
        (({**p, "d": 1.0}, x, mode), "list"),
    ]:
        with pytest.raises(TypeError, match=what):
            exported.grad(*args)


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [("dispatched", "norm.mean", "only at run time"), ("noisy", "RNG.normal", "Generator"), ("big", "BIG)", "100,000")],
)
def test_the_line_that_prevents_it_is_named(command, model, tmp_path, name, line, cause):
    status, _, err = command("export", f"source.py:{name}", "--args", "f64[:]", "-o", "exported.py")
    assert status == 1
    assert cause in err.splitlines()[0]
    assert line in err.splitlines()[1]
    assert not (tmp_path / "exported.py").exists()


def test_the_source_is_never_overwritten(command, model, tmp_path):
    assert command("export", "source.py:loop", "--example", "loop_inputs", "-o", "./source.py")[0] == 1
    assert (tmp_path / "source.py").read_text() == MODEL


@pytest.mark.parametrize("names", ["WEIGHTS", "FIRST", "TABLE['weights']"])
def test_a_write_is_seen_under_each_name_of_a_global(command, tmp_path, monkeypatch, names):
    grid = """import numpy as np
WEIGHTS = np.ones(3)
FIRST, TABLE = WEIGHTS[1::-1], {"weights": WEIGHTS}
def weigh(x):
    return np.sum(WEIGHTS * x**2)
"""
    monkeypatch.setitem(sys.modules, "grid", load_module(tmp_path, grid, "grid"))
    text = f"from grid import *\ndef loss(x, spacing):\n    {names}[:2] = spacing\n    return weigh(x)\n"
    model = load_module(tmp_path, text, "sharing")
    status, out, err = command("export", "sharing.py:loss", "--args", "f64[:]", "f64")
    assert status == 0, err
    x = np.array([1.0, 2.0, 3.0])
    found = load_module(tmp_path, out, "exported").value_and_grad(x, 0.5)
    np.testing.assert_equal(found, (model.loss(x, 0.5), [1.0, 2.0, 6.0]))


SHARING = """
import types, numpy as np

def cleared(x, y):
    x[0] = 0.0
    return np.sum(x * y)

def cleared_inputs():
    return np.ones(2), np.ones(2)

def stored(x, a, b):
    a.level = 2.0
    return x * b.level

def stored_inputs():
    return 1.0, types.SimpleNamespace(level=1.0), types.SimpleNamespace(level=3.0)
"""


@pytest.mark.parametrize(("name", "expected"), [("cleared", [0.0, 1.0]), ("stored", 3.0)])
def test_a_second_name_for_what_is_changed_is_rejected(command, tmp_path, name, expected):
    args = getattr(load_module(tmp_path, SHARING, "names"), f"{name}_inputs")()
    status, out, err = command("export", f"names.py:{name}", "--example", f"{name}_inputs")
    assert status == 0, err
    exported = load_module(tmp_path, out, "exported")
    np.testing.assert_equal(exported.grad(*args), expected)
    with pytest.raises(TypeError, match=r"to itself|distinct"):
        exported.grad(*args[:-1], args[-2])
