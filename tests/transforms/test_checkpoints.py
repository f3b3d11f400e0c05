"""`checkpoint` and `checkpointed` give the same derivatives in less memory."""

import pickle
import tracemalloc

import numpy as np
import pytest
from checking import NATIVE, check, normal
from numpy.testing import assert_allclose

import stadt
from stadt import StadtError, checkpoint, checkpointed

NUMPY = {"backend": "numpy"}
pytestmark = pytest.mark.filterwarnings("error")


def by_value(u, steps=11):
    total = 0
    for t in checkpointed(range(2, 2 * steps, 2)):
        u = u + 0.01 * np.sin(u * u[0] + t / steps)
        total += u[1]
    return np.sum(u * u) + total / steps


def in_place(start, steps=11):
    u = start.copy()
    inside = u[1:-1]
    for _ in checkpointed(range(steps)):
        inside += 0.1 * np.sin(u[2:] - 2 * inside + u[:-2])
    return np.sum(u * u)


def swapping(start, steps=11):
    old, new = start.copy(), np.zeros(len(start))
    first = old
    for _ in checkpointed(range(steps)):
        new[1:] = np.sin(old[:-1] + new[1:])
        old, new = new, old
    return np.sum(old * new) + np.sum(first**2)


def copying(u, steps=11):
    for _ in checkpointed(range(steps)):
        new = u.copy()
        new[1:] += 0.1 * np.sin(u[:-1])
        u = new
    u[0] *= 2
    return np.sum(u * u)


def leaving_early(u):
    drive, total = u * 2, 0.0
    for t in checkpointed(range(30)):
        if t % 3 == 1:
            continue
        total = np.sin(total + drive[t % 4])
        if t == 14:
            break
    drive[:] = 0.5  # the copy that runs later must not see this
    return total * drive[0]


def step(state, gain=1.0):
    h = np.tanh(gain * state["u"])
    h[1:] *= state["u"][:-1]
    return {"u": h + state["u"], "energy": np.sum(h * h), "count": 1}


def nested(u):
    total = 0.0
    for _ in checkpointed(range(3)):
        for _ in checkpointed(range(3)):
            state = checkpoint(step)({"u": u}, gain=u[0])
            u, total = state["u"] / 2, total + state["energy"] * state["count"]
    return total


def nested_alike(u):
    total = 0.0
    for outer in checkpointed(range(len(u))):
        if u[outer] < 0.5:
            for inner in checkpointed(range(len(u))):
                total = np.sin(total + u[inner] * u[outer])
    return total


def returns_its_list(u):
    parts = [u]
    same, curved = checkpoint(lambda given: (given, np.sin(given[0])))(parts)
    same.append(u)
    return np.sum(curved) * len(parts)


def after_a_dispatched_call(u):
    return in_place(np.array(sorted(u.tolist()))) + by_value(u) + np.sum(checkpoint(np.sin)(u))


def outlined(u):
    v = np.array(sorted(u.tolist()))
    for _ in checkpointed(range(5)):
        v[1:] = np.sin(v[1:] * v[:-1])
    return np.sum(v)


@pytest.mark.parametrize(
    "program",
    [
        by_value,
        in_place,
        swapping,
        copying,
        leaving_early,
        nested,
        nested_alike,
        returns_its_list,
        after_a_dispatched_call,
        outlined,
    ],
)
def test_derivatives(program):
    check(program, normal(4), configurations=[NUMPY], second_order=program is swapping)
    assert_allclose(stadt.vjp(program, normal(4), **NUMPY)[1](1.0)[0], stadt.grad(program, **NUMPY)(normal(4)))


def test_natively():
    check(swapping, normal(4), configurations=[NATIVE], second_order=False)


@pytest.mark.parametrize("steps", [0, 1, 2, 9])
def test_any_number_of_steps(steps):
    check(lambda u: swapping(u, steps), normal(4), configurations=[NUMPY], second_order=False)


def test_in_a_branch_that_is_not_taken():
    def program(u, gain):
        total = 0.0
        for k in range(len(u)):
            total += u[k] * gain
        if gain > 0:
            return total
        for k in checkpointed(range(len(u) - 1, 0, -2)):
            total = np.sin(total + u[k])
        return total

    assert stadt.vjp(program, np.ones(4), 1.0, wrt=1, **NATIVE)[1](1.0) == 4.0


def test_with_other_transforms():
    rows, gradient = normal(3, 4), stadt.grad(swapping, **NUMPY)
    assert_allclose(stadt.vmap(gradient, **NUMPY)(rows), [*map(gradient, rows)])
    curvature = stadt.hessian(swapping, **NUMPY)(rows[0])
    assert_allclose(curvature, stadt.jacrev(gradient, **NUMPY)(rows[0]), atol=1e-12)
    check(lambda u: np.sum(stadt.vmap(in_place)(np.outer(u, u))), normal(4), configurations=[NUMPY], second_order=False)


def advance(gain, state, data):
    for t in checkpointed(range(len(data))):
        state[:] = np.sin(gain * state + data[t])
    return state * 1.0


def test_the_callers_memory_ends_as_a_plain_call_leaves_it():
    state, data, expected = normal(3), normal(7), normal(3)
    advance(0.7, expected, data)
    slope = stadt.jvp(advance, (0.7, normal(3), data), (1.0, None, None), **NUMPY)[1]
    _, pullback = stadt.vjp(advance, 0.7, state, data, wrt=0, **NUMPY)
    assert_allclose(state, expected)
    state[:], data[:] = 5.0, 6.0
    assert_allclose([pullback(row) for row in np.eye(3)], slope)
    assert state.tolist() == [5.0] * 3
    with pytest.raises(StadtError, match="under another name"):
        stadt.vjp(advance, 0.7, data[:3], data, wrt=0, **NUMPY)


def smooth(u):
    for _ in range(30):
        u = np.sin(u)
    return u


def in_blocks(u, steps):
    for _ in range(steps // 30):
        u = checkpoint(smooth)(u)
    return np.sum(u)


def zipped(u, steps):
    for k, (t, drive) in enumerate(zip(checkpointed(range(steps)), np.linspace(0, 1, steps))):
        u = np.sin(u + drive * (t + k))
    return np.sum(u)


def outlined_in_place(u, steps):
    v = np.array([*u[:1]]) * u
    for _ in checkpointed(range(steps)):
        v[1:] = np.sin(v[1:])
    return np.sum(v)


@pytest.mark.parametrize(
    ("program", "options"),
    [(program, NUMPY) for program in (by_value, swapping, copying, zipped, outlined_in_place)]
    + [(program, NATIVE) for program in (in_place, in_blocks)],
)
def test_memory_grows_as_the_square_root(program, options):
    """Small arenas are kept from one call to the next, so the first call is on little data."""
    u, gradient = normal(2000), stadt.grad(program, **options)
    gradient(u[:5], 30)
    tracemalloc.start()
    gradient(u, 900)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250 * u.nbytes


RNG, LOG = np.random.default_rng(0), []


def test_appends_that_can_be_put_off_happen_once():
    def looping(u, log):
        for k in checkpointed(range(10)):
            u = np.sin(u)
            log.append(float(k))
        return np.sum(u)

    check(looping, normal(3), [], configurations=[NUMPY], second_order=False)
    stadt.grad(looping, **NUMPY)(normal(3), log := [])
    assert log == list(range(10))


@pytest.mark.parametrize(
    "effect",
    [
        lambda u: u * RNG.normal(),
        lambda u: u + np.random.rand(),
        lambda u: print(u) or u,
        lambda u: LOG.insert(0, 1) or u,
    ],
)
def test_side_effects_are_refused(effect):
    def looping(u, effect):
        for _ in checkpointed(range(3)):
            effect(u)
        return np.sum(u)

    for program in (looping, lambda u, effect: np.sum(checkpoint(effect)(u))):
        with pytest.raises(StadtError, match=rf"py:{effect.__code__.co_firstlineno}: this side effect"):
            stadt.grad(program, **NUMPY)(normal(3), effect)
    assert not LOG


def test_dispatched_code_is_saved_as_usual_with_a_warning():
    def ordered(u):
        return np.array(sorted(u.tolist(), key=repr)) ** 2

    def looping(u):
        for _ in checkpointed(range(2)):
            u = ordered(u)
        return np.sum(u)

    for program in (looping, lambda u: np.sum(checkpoint(ordered)(u**2))):
        with pytest.warns(RuntimeWarning, match="saves its values"):
            assert_allclose(stadt.grad(program, **NUMPY)(normal(3)), 4 * normal(3) ** 3)


class Layer:
    def __init__(self, gain):
        self.gain = gain

    @checkpoint
    def apply(self, u):
        return np.sin(self.gain * u)


@checkpoint
def decorated(u, power=2):
    return u**power


def test_as_a_decorator():
    assert pickle.loads(pickle.dumps(decorated)) is decorated and decorated(3.0, power=3) == 27.0
    assert pickle.loads(pickle.dumps(Layer(0.5).apply))(2.0) == np.sin(1.0)
    assert stadt.grad(decorated)(3.0, power=3) == 27.0
    assert_allclose(stadt.grad(lambda layer: layer.apply(2.0))(Layer(0.5)).gain, 2 * np.cos(1.0))


def test_only_a_range_can_be_checkpointed():
    with pytest.raises(StadtError, match="takes a range"):
        stadt.grad(lambda u: sum(x for x in checkpointed(u)))(normal(3))
