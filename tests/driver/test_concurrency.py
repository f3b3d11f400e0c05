"""Threads, spawned processes and Ctrl-C all leave right answers."""

import concurrent.futures
import os
import sys
import threading

import numpy as np
import pytest
from checking import run_python

import stadt

MODEL = """
import multiprocessing, os, signal, sys, threading, numpy as np, stadt

def diffused(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.sum(u * u)

def diffused_twice(u, steps):
    total = 0.0
    for _ in range(2):
        total += diffused(u, steps)
    return total

@stadt.differentiate
def relaxed(u, steps):
    t = u[0]
    for _ in range(steps):
        t = 0.999 * t + 0.25
    return t

START = np.linspace(0, 1, 30) ** 2
"""
IN_A_KERNEL = """
for f in diffused, diffused_twice, relaxed:
    gradient, u = stadt.grad(f), START.copy()
    before = gradient(u, 100)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        gradient(u, 10**15)
    except KeyboardInterrupt:
        print(np.array_equal(u, START) and np.array_equal(gradient(u, 100), before))
"""
WHILE_COMPILING = """
def interrupting_after(calls):
    def count(frame, event, _):
        nonlocal calls
        if event == "call" and frame.f_code.co_name not in ("__del__", "<genexpr>", "<module>"):
            if (calls := calls - 1) == 0:
                raise KeyboardInterrupt
    return count

expected, gradient = stadt.grad(diffused, backend="numpy")(START, 100), stadt.grad(diffused)
stadt.grad(relaxed)(START, 100)
for interruptions in range(100):
    sys.setprofile(interrupting_after(int(10 * 1.5**interruptions)))
    try:
        found = gradient(START, 100)
        break
    except KeyboardInterrupt:
        pass
sys.setprofile(None)
print(interruptions > 10, np.allclose(found, expected, rtol=1e-12), sys.getrecursionlimit())
"""
SPAWNED = """
if __name__ == "__main__":
    functions = [stadt.grad(diffused), relaxed.grad, stadt.hessian(diffused, backend="numpy")]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*(np.array_equal(pool.apply(f, (START, 20)), f(START, 20)) for f in functions))
"""


@pytest.fixture
def output_of(tmp_path):
    def run(code):
        handler = "signal.signal(signal.SIGINT, signal.default_int_handler)"  # a background job inherits none
        (tmp_path / "script.py").write_text(f"{MODEL}\n{handler}\n{code}")
        return run_python(tmp_path / "script.py").split()

    return run


def test_threads_share_a_first_call():
    def f(x):
        total = 0.0
        for v in x:
            total = total * 0.5 + v * v
        return total

    def slope_at(k):
        together.wait()
        return gradient(np.full(50, float(k)))[-1]

    gradient, limit, together = stadt.grad(f), sys.getrecursionlimit(), threading.Barrier(16)
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(slope_at, range(32))) == [2.0 * k for k in range(32)]
    assert sys.getrecursionlimit() == limit


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_ctrl_c_stops_a_kernel_that_would_run_for_days(output_of):
    assert output_of(f"signal.alarm(120)\n{IN_A_KERNEL}") == ["True"] * 3


def test_ctrl_c_anywhere_in_a_first_call_does_not_harm_the_next(output_of):
    assert output_of(WHILE_COMPILING) == ["True", "True", "1000"]


def test_derivatives_pickle_to_a_spawned_process(output_of):
    assert output_of(SPAWNED) == ["True"] * 3
