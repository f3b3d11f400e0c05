"""`vmap` against the loop that it means, and `elementwise_grad`."""

import math
import pickle
from collections import namedtuple

import numpy as np
import pytest
from checking import check, normal
from numpy.testing import assert_allclose
from scipy import special

import stadt
from stadt import StadtError
from stadt.ir.nodes import Loop
from stadt.ir.traverse import walk
from stadt.transforms.transformed import stage_alone

NUMPY = {"backend": "numpy"}
DISPATCHED = {"backend": "numpy", "_infer": False}
WEIGHTS, PICKS = normal(3, 3, seed=5) + 3 * np.eye(3), np.array([2, 0, 2])


def loops_in(transform, *args):
    """In the one function that the call compiles to."""
    _, function = stage_alone(transform._recipe, (transform._target, *args), ())
    return sum(isinstance(operation, Loop) for operation in walk(function.body.operations))


def writes(a, v):
    out = np.zeros((3, 3))
    out[0] = v
    out[1:, ::2] += a[:2, :2]
    out[PICKS, 1] = v * 2
    out[WEIGHTS > 2] -= v[0]
    np.add.at(out, PICKS, a)
    return out.ravel()


VECTORISED = [
    lambda a, v: np.where(a > 0, np.sin(a) * v, v[0]) + WEIGHTS**2,
    lambda a, v: a @ v + v @ a + WEIGHTS @ v + v @ WEIGHTS + v @ v + (a @ WEIGHTS @ a)[0] + (a[None] @ v)[0],
    lambda a, v: a.sum(0) + a.max(-1) + np.mean(a) + np.prod(v) + np.linalg.norm(a) + np.cumsum(a)[:3] + np.std(v),
    lambda a, v: np.concatenate([a.T.reshape(-1), np.roll(v, 1), np.flip(a, 0)[0], np.diagonal(a), np.repeat(v, 2)]),
    lambda a, v: np.array([[v[0], 1.0], [a[1, 2], v[2]]]) + np.stack([v, a[0]], 1)[:2] + np.zeros_like(a)[:2, :2],
    lambda a, v: a[np.argmax(v)] + WEIGHTS[np.argsort(v), 1] + a[PICKS, PICKS] + v[np.argmin(a[0])] * len(v) / a.size,
    lambda a, v: np.linalg.solve(a + WEIGHTS, v) + np.linalg.solve(WEIGHTS, a)[0] + np.linalg.det(a),
    lambda a, v: np.einsum("ij,j->i", a, v) + np.real(np.fft.fft(v)) + np.outer(v, v)[1] + np.triu(a).sum(1),
    lambda a, v: np.sort(a, 0) * special.softmax(a, 1) + special.logsumexp(v) + np.sort(v),
    writes,
]


@pytest.mark.parametrize("f", VECTORISED)
@pytest.mark.parametrize("axes", [(0, 0), (None, 1), (2, None)])
def test_pure_array_code_is_vectorised(f, axes):
    a, v = normal(3, 3, 3), normal(3, 3, seed=1)
    args = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in zip((a, v), axes)]
    expected = [f(a[k * (axes[0] is not None)], v[k * (axes[1] is not None)]) for k in range(3)]
    mapped = stadt.vmap(f, axes, **NUMPY)
    assert_allclose(mapped(*args), expected, atol=1e-12)
    assert loops_in(mapped, *args) == 0


def newton(target, scale=1.0):
    if target < 0:
        return 0
    guess = target
    while abs(guess * guess - target) > 1e-14:
        guess = (guess + target / guess) / 2
    return scale * guess


def ragged(v):
    h = np.ones(3)
    for t in range(1, 3):
        if v[t] > 0:
            h[t] = math.sin(h[t - 1] * v[t])
    return h * np.sum(v[v > 0])


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED, {"backend": "auto"}])
def test_elements_take_their_own_paths(options):
    assert_allclose(stadt.vmap(newton, **options)(np.array([-1.0, 4.0, 9.0]), scale=2.0), [0, 4, 6])
    rows = normal(5, 3)
    assert_allclose(stadt.vmap(ragged, **options)(rows), [*map(ragged, rows)])
    gradient = stadt.grad(lambda v: np.sum(ragged(v) ** 2), **NUMPY)
    assert_allclose(stadt.vmap(gradient, **options)(rows), [*map(gradient, rows)])


def test_side_effects_happen_once_for_each_element():
    rng, log, rows, work = np.random.default_rng(0), [], np.zeros((3, 2)), np.zeros(2)

    def step(row):
        log.append(len(log))
        row += rng.normal()
        work[:] = 2 * row
        return work

    assert_allclose(stadt.vmap(step, **NUMPY)(rows), 2 * normal(3, 1) * np.ones(2))
    assert_allclose(rows, normal(3, 1) * np.ones(2))
    assert log == [0, 1, 2]
    assert_allclose(stadt.vmap(lambda row: np.add(work, 1, out=work)[0], **NUMPY)(rows) - work[0], [-2, -1, 0])


Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
def test_trees_and_axes(options):
    def f(p, count, shift):
        return {"y": p["x"] * p["w"] + shift, "pair": Pair(count + 1, p["w"]), "x": p["x"], "note": "same"}

    x, w = normal(2, 4).astype(np.float32), np.float32(3)
    out_axes = {"y": -1, "pair": (0, None), "x": 1, "note": None}
    found = stadt.vmap(f, ({"x": 1, "w": None}, 0), out_axes, **options)({"x": x, "w": w}, np.arange(4), shift=x[0])
    assert_allclose(found["y"], x * w + x[0])
    assert found["y"].dtype == np.float32 and found["pair"].second == 3 and found["note"] == "same"
    assert found["pair"].first.tolist() == [1, 2, 3, 4] and found["pair"].first.dtype.kind == "i"
    assert (found["x"] == x).all() and not np.shares_memory(found["x"], x)
    assert stadt.vmap(lambda row: 2.0, **options)(x).tolist() == [2.0, 2.0]


def classify(layers, table, word, label):
    h = table[word]
    for weights, bias in layers:
        h = np.tanh(h @ weights + bias)
    return np.log(np.sum(np.exp(h))) - h[label]


def test_per_example_gradients_are_vectorised():
    layers = [(normal(3, 4), normal(4)), (normal(4, 2), normal(2))]
    args = layers, normal(5, 3), np.array([4, 0, 4]), np.array([1, 0, 0])
    gradient = stadt.grad(classify, (0, 1), **NUMPY)
    mapped = pickle.loads(pickle.dumps(stadt.vmap(gradient, (None, None, 0, 0), **NUMPY)))
    in_layers, in_table = mapped(*args)
    for k in range(3):
        expected = gradient(*args[:2], args[2][k], args[3][k])
        assert_allclose(in_layers[0][0][k], expected[0][0][0])
        assert_allclose(in_layers[1][1][k], expected[0][1][1])
        assert_allclose(in_table[k], expected[1])
    assert loops_in(mapped, *args) == 0


def test_nested_in_every_order():
    points = normal(3, 2)
    distance = stadt.vmap(stadt.vmap(lambda a, b: np.sum((a - b) ** 2), (None, 0)), (0, None), **NUMPY)
    assert_allclose(distance(points, points), np.sum((points[:, None] - points) ** 2, -1))
    assert_allclose(stadt.vmap(stadt.hessian(lambda p: p[0] * p[1] ** 2), **NUMPY)(points)[:, 1], 2 * points[:, ::-1])
    blocks = stadt.jacfwd(stadt.vmap(np.sin), **NUMPY)(points)
    assert_allclose(blocks.reshape(6, 6), np.diag(np.cos(points.ravel())))

    def program(w):
        slopes = stadt.vmap(stadt.grad(lambda p: np.tanh(p @ w[:2])))(points * w[2])
        return np.sum(slopes**2) + np.sum(stadt.vmap(ragged)(np.outer(w, w)))

    check(program, normal(3), configurations=[NUMPY, DISPATCHED])


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
@pytest.mark.parametrize(
    ("f", "settings", "args", "message"),
    [
        (np.add, {}, (np.ones(2), np.ones(3)), "different lengths"),
        (np.add, {}, (np.ones(1), np.ones(3)), "different lengths"),
        (np.add, {}, (np.ones(2), 1.0), "cannot map over axis 0 of a float"),
        (np.add, {"in_axes": (0,)}, (np.ones(2), np.ones(2)), "in_axes has entries"),
        (np.sin, {"in_axes": 1}, (np.ones(2),), r"axis 1 of an array of shape \(2,\)"),
        (np.sin, {"in_axes": None}, (np.ones(2),), "no array to map over"),
        (np.sin, {"in_axes": "rows"}, (np.ones(2),), "not understood"),
        (np.sin, {"out_axes": 1}, (np.ones(2),), "no place for axis 1"),
        (np.sin, {"out_axes": None}, (np.arange(2.0),), "differs between the elements"),
        (lambda v: v[v > 0], {}, (np.array([[1.0, 2.0], [1.0, -2.0]]),), "different shapes"),
        (np.sin, {"check_finite": True}, (np.array([0.0, np.nan]),), "holds a NaN"),
        (lambda v: v[v > 0], {}, (np.ones((0, 2)),), "batch is empty"),
    ],
)
def test_bad_input(f, settings, args, message, options):
    with pytest.raises(StadtError, match=message):
        stadt.vmap(f, **settings, **options)(*args)


def test_an_element_raises_its_own_error():
    def checked(x):
        if x < 0:
            raise ValueError(f"negative: {x}")
        return math.log(x)

    with pytest.raises(ValueError, match=r"negative: -2\.0"):
        stadt.vmap(checked, **NUMPY)(np.array([1.0, -2.0]))
    with pytest.raises(ValueError, match=r"math domain error|expected a positive input"):
        stadt.vmap(checked, **NUMPY)(np.array([1.0, 0.0]))


def bump(x, width=1.0):
    y = np.zeros(x.shape)
    y[x > 0] = np.tanh(x[x > 0] / width)
    return y


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
def test_elementwise_grad(options):
    x = normal(2, 3)
    first = pickle.loads(pickle.dumps(stadt.elementwise_grad(bump, "x", **options)))
    assert_allclose(first(x, width=2.0), (x > 0) / np.cosh(x / 2) ** 2 / 2)
    assert_allclose(stadt.elementwise_grad(first, **options)(x), -2 * (x > 0) * np.tanh(x) / np.cosh(x) ** 2)
    assert_allclose(stadt.elementwise_grad(np.multiply, (0, 1), **options)(x, 2 * x), (2 * x, x))
