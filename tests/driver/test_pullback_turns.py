"""A pullback is right from any thread, and after a call that failed."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stadt

START = np.linspace(0.1, 0.9, 500)
COTANGENTS = np.random.default_rng(0).normal(size=(24, 500))


def pendulums(angles):
    for _ in range(40):
        angles = angles + 0.01 * np.sin(angles)
    return angles


def pendulums_in_a_queue(angles):
    queue = {angles.shape: [angles]}
    for _ in range(40):
        for states in queue.values():
            states.append(states[-1] + 0.01 * np.sin(states[-1]))
    return queue.popitem()[1].pop()


def slopes():
    angles, found = START, 1.0
    for _ in range(40):
        angles, found = angles + 0.01 * np.sin(angles), found * (1.0 + 0.01 * np.cos(angles))
    return found


@pytest.fixture
def busy_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(before)


@pytest.mark.parametrize(("f", "backend"), [(pendulums, "auto"), (pendulums, "numpy"), (pendulums_in_a_queue, "numpy")])
def test_threads_share_a_pullback(f, backend, busy_threads):
    _, pullback = stadt.vjp(f, START, wrt=0, backend=backend)
    np.testing.assert_allclose(list(busy_threads.map(pullback, COTANGENTS)), COTANGENTS * slopes(), 1e-12)


def test_threads_differentiate_one_pullback(busy_threads):
    _, pullback = stadt.vjp(pendulums, START, wrt=0, backend="numpy")
    gradient = stadt.grad(lambda c: np.sum(pullback(c) ** 2), backend="numpy")
    np.testing.assert_allclose(list(busy_threads.map(gradient, COTANGENTS)), 2 * COTANGENTS * slopes() ** 2, 1e-12)


def with_a_chosen_buffer(x, watch):
    """Its buffers' shadows are made by the forward pass, and are not the ledger's."""
    a, b = x * 2.0, x * 3.0
    chosen = a if x[0] > 0 else b
    chosen[0] = x[1] * x[1]
    middle = stadt.hook(watch, x[2])
    return np.sum(chosen * chosen) + np.sum(b) + middle


def test_a_call_that_was_interrupted_leaves_nothing_behind():
    def interrupt_once(cotangent):
        if interrupts:
            raise interrupts.pop()

    interrupts = [KeyboardInterrupt]
    _, pullback = stadt.vjp(with_a_chosen_buffer, np.array([1.0, 2.0, 3.0]), interrupt_once, wrt=0, backend="numpy")
    with pytest.raises(KeyboardInterrupt):
        pullback(1.0)
    np.testing.assert_allclose(pullback(1.0), [3.0, 51.0, 28.0])


def test_a_pullback_may_not_call_itself():
    def call_again(cotangent):
        if calls:
            pullback(calls.pop())

    calls = [1.0]
    _, pullback = stadt.vjp(with_a_chosen_buffer, np.array([1.0, 2.0, 3.0]), call_again, wrt=0, backend="numpy")
    with pytest.raises(stadt.StadtError, match=r"test_pullback_turns.py:\d+: this pullback was called while it was"):
        pullback(1.0)
    np.testing.assert_allclose(pullback(1.0), [3.0, 51.0, 28.0])
