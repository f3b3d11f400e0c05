"""What a kernel assumes about its inputs must never show in its results, and nor must its threads."""

import numpy as np
import pytest
import scipy.special
from checking import NATIVE, check, normal, run_python

import stadt

LARGE = """
import hashlib, numpy as np, stadt

def f(x, w):
    y = np.tanh(x * w) * np.exp(-x * x)
    return np.sum(y.sum(axis=1) ** 2) + np.max(y * w)

x = np.random.default_rng(0).normal(size=(700, 900))
assert "in_parallel" in stadt.source(f, x, x[0], wrt=(0, 1), backend="native")
found, expected = (stadt.value_and_grad(f, (0, 1), backend=name)(x, x[0]) for name in ("native", "numpy"))
found, expected = (np.hstack([value, *map(np.ravel, slopes)]) for value, slopes in (found, expected))
np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)
print(hashlib.sha256(found.tobytes()).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit(tmp_path):
    (tmp_path / "large.py").write_text(LARGE)
    assert len({run_python(tmp_path / "large.py", OMP_NUM_THREADS=count) for count in "14"}) == 1


def relax(rate, target, source):
    for _ in range(20):
        target[1:] += rate * np.sin(source[:-1])
    return np.sum(target * source)


def test_one_gradient_takes_every_size_layout_and_overlap():
    native, plain = (stadt.value_and_grad(relax, backend=name) for name in ("native", "numpy"))
    for views in [
        lambda a: (a[:30], a[30:60]),
        lambda a: (a[:30], a[:30]),
        lambda a: (a[1:31], a[:30]),
        lambda a: (a[:60:2], a[59::-2]),
        *(lambda a, n=n: (a[:n], a[n : 2 * n]) for n in (2, 3, 4, 5, 0, 29)),
    ]:
        ours, theirs = normal(60), normal(60)
        np.testing.assert_allclose(native(0.01, *views(ours)), plain(0.01, *views(theirs)), rtol=1e-12)
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_repeated_call_sees_each_change_of_its_arguments():
    gradient = stadt.grad(lambda p, x: np.sum(p["w"] * x**2))
    for w, x in [(np.ones(3), np.arange(3.0)), (np.ones(3, "f4"), np.ones(3, "f4")), (2.0, np.arange(3)), (2.0, 3)]:
        for _ in range(3):
            found = gradient({"w": w}, x)["w"]
            assert np.result_type(found) == np.result_type(w)
            assert np.all(found == (x**2 if np.ndim(w) else np.sum(x**2)))


def calls_python(x):
    for _ in range(20):
        x = (
            np.sin(x)
            + 0.1 * np.fft.fft(x).real
            + 0.1 * np.linalg.solve(np.eye(3) + 0.1 * np.outer(x, x), scipy.special.erf(x))
        )
    return np.sum(x * x)


def test_a_call_without_a_lowering_leaves_its_loop_native():
    report = stadt.explain(calls_python, normal(3))
    assert "1 of 1 loop native" in report and "calls NumPy" in report
    check(calls_python, normal(3), configurations=[NATIVE], second_order=False)


def test_an_exception_from_such_a_call_comes_out_as_itself():
    def f(a):
        for _ in range(20):
            a = np.linalg.inv(a - a)
        return np.sum(a)

    with pytest.raises(np.linalg.LinAlgError):
        stadt.grad(f)(np.eye(3))
