"""Where arrays are, what moves them, and where CuPy differs from NumPy."""

import functools
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from checking import load_module, normal
from gpu_checking import assert_same, check_on_gpu, on_both

import stadt
from stadt import StadtError, optimize
from stadt.backends.gpu import equivalents
from stadt.runtime import gpu
from stadt.tree import to_cpu, to_gpu

ROOT = Path(__file__).parents[2]
X, M = normal(6), normal(4, 4) + 3 * np.eye(4)


def created_arrays(x):
    table = np.zeros((6, 6)) + np.eye(6) * np.arange(6) + np.array([1.0, 2, 3, 4, 5, 6])
    table[0] = x
    return np.sum(np.sin(table @ x) * np.linspace(0, 1, 6))


def repeated_indices(x):
    a = np.ones(4)
    a[np.array([0, 2, 0, 2, 3, 0])] = x * x
    return np.sum(a * a * np.arange(4))


def complex_scatter(x):
    a = np.zeros(3, complex)
    np.add.at(a, np.array([0, 1, 0, 2, 0, 1]), np.exp(1j * x) * x)
    return np.sum(np.abs(a) ** 2)


@pytest.mark.parametrize("function", [created_arrays, repeated_indices, complex_scatter])
def test_agrees_with_numpy(cupy, function):
    check_on_gpu(function, X)


def test_a_function_written_for_cupy_or_for_either(cupy):
    special = sys.modules.get("cupyx.scipy.special") or pytest.importorskip("cupyx.scipy.special")

    def either(x):
        xp = cupy.get_array_module(x)
        return xp.sum(xp.tanh(x) * xp.arange(6))

    def for_cupy(x):
        return cupy.sum(special.erf(x) * cupy.cumsum(cupy.ones(6) * x))

    check_on_gpu(either, X)
    expected = stadt.grad(lambda x: np.sum(scipy.special.erf(x) * np.cumsum(x)))(X)
    assert assert_same(stadt.grad(for_cupy)(to_gpu(X)), expected, 1e-12)


@pytest.mark.parametrize("solver", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a[0])])
def test_a_solver_that_fails_raises(cupy, solver):
    gradient = stadt.grad(lambda a: np.sum(solver(a)))
    assert assert_same(gradient(to_gpu(M @ M.T)), gradient(M @ M.T), 1e-9)
    with pytest.raises(np.linalg.LinAlgError):
        gradient(cupy.zeros((4, 4)))


def test_mixed_devices_are_refused(cupy):
    with pytest.raises(StadtError, match=r"(?s)test_devices.py:\d+: .*different devices.*to_gpu"):
        stadt.grad(lambda x, data: np.sum(x * data))(to_gpu(X), X)
    with pytest.raises(StadtError, match="given NumPy arrays"):
        stadt.grad(created_arrays, backend="cupy")(X)


def test_trees_move_with_their_ties(cupy):
    there = to_gpu([X, X, np.arange(2), 0.5])
    assert [type(leaf) for leaf in there] == [cupy.ndarray] * 3 + [float]
    back = to_cpu(there)
    assert back[0] is back[1]
    assert back[2].tolist() == [0, 1]


@pytest.mark.parametrize("make", [lambda: optimize.SGD(0.1, 0.9), lambda: optimize.AdamW(0.1, clip_norm=1.0)])
def test_training(cupy, make):
    def loss(p, m):
        return np.sum(np.tanh(m @ p["w"] + p["b"]) ** 2)

    start = {"w": X[:4], "b": 0.1}
    found, expected = (optimize.fit(loss, move(start), [move(M)], make(), steps=3) for move in (to_gpu, to_cpu))
    assert assert_same(found.params, expected.params, 1e-9)


@pytest.mark.parametrize("cupy", on_both(is_quick=False), indirect=True)
def test_the_gpt_example(cupy, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpt2.py", "--gpu", "--steps", "12", "--context", "8"])
    runpy.run_path(str(ROOT / "examples" / "gpt2.py"), run_name="__main__")
    before, after = map(float, re.findall(r"held-out loss.*: ([\d.]+)", capsys.readouterr().out))
    assert after < before - 0.5


def test_the_example_in_the_manual(cupy, tmp_path, capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "gpu.md").read_text("utf-8"), re.DOTALL)
    page = load_module(tmp_path, code)
    np.testing.assert_allclose(page.gradient, stadt.grad(page.loss, backend="numpy")(to_cpu(page.u), 0.1), atol=1e-12)
    assert "fused" in capsys.readouterr().out


def waits_for_a_branch(x):
    y = np.sin(x) * x
    if y.sum() > 0:
        y = np.linalg.det(np.outer(y, x) + np.eye(6)) * y
    return np.sum(y * y)


def test_explain_shows_kernels_transfers_and_waits(cupy):
    report = stadt.explain(waits_for_a_branch, to_gpu(X))
    assert re.search(r"y = np.sin\(x\) \* x\n    fused:", report)
    assert re.search(r"if y.sum\(\) > 0:\n(    .*\n)*    waits: for a condition", report)
    assert re.search(r"transfer: .*goes to the host, where det runs", report)


def test_a_function_that_needs_no_transfer_has_none(stand_in):
    def f(layers, x):
        for w in layers:
            x = np.maximum(x @ w, 0) / np.linalg.norm(w)
        return np.mean(x**2)

    args = to_gpu(([M, M.T], normal(3, 4)))
    stand_in.events.clear()
    stadt.value_and_grad(f)(*args)
    assert "matmul" in stand_in.events
    assert not {"download", "upload", "wait"} & set(stand_in.events)


def test_every_name_that_can_be_emitted_is_in_the_installed_cupy(installed_cupy):
    import cupyx.scipy.special

    ufuncs = {value.__name__ for value in vars(np).values() if isinstance(value, np.ufunc)}
    helpers = re.findall(r"\bcp\.([\w.]*\w)", Path(gpu.__file__).read_text())
    names = {*" ".join(equivalents.SIGNATURES).split(), *(ufuncs - equivalents.MISSING_UFUNCS), *helpers}

    def find(name):
        return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), installed_cupy)

    assert [name for name in names if find(name) is None] == []
    assert [name for name in equivalents.SPECIAL if not hasattr(cupyx.scipy.special, name)] == []


def test_without_cupy_the_code_can_be_read_but_not_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "cp.arange" in stadt.source(repeated_indices, X, backend="cupy")
    assert "__global__" in stadt.source(created_arrays, X, stage="cuda")
    with pytest.raises(StadtError, match=r'(?s)backend="cupy" needs CuPy.*stadt\[cuda12\]'):
        stadt.grad(created_arrays, backend="cupy")(X)


def test_without_a_device(stand_in, monkeypatch):
    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", lambda: 0)
    with pytest.raises(StadtError, match=r"(?s)to_gpu needs a GPU.*nvidia-smi"):
        to_gpu(X)
