"""What a loss writes into its model is kept by `fit`, and is not trained."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest
from checking import normal
from numpy.testing import assert_allclose

import stadt
from stadt import StadtError, optimize, tree
from stadt.optimize import SGD, Adam, AdamW

fit = functools.partial(optimize.fit, backend="numpy")
X = normal(16, 2) + [5.0, -3.0]


class Centred:
    def __init__(self):
        self.w, self.mean, self.peak, self.total = np.ones(2), np.ones(2), -np.inf, np.ones(2)
        self.calls, self.seen, self.last = 0, np.zeros(1, int), None

    def __call__(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean(axis=0)
        self.total += x.sum(axis=0)
        self.peak = max(self.peak, x.max())
        self.calls += 1
        self.seen[0] += len(x)
        self.last = x
        return (x - self.mean) * self.w


def nested_loss(model, x):
    return np.mean((model["layers"][0](x) @ model["v"] - x[:, 0]) ** 2)


def nested():
    return {"layers": [Centred()], "v": np.ones(2)}


def by_hand(batches, optimiser):
    """The statistics live outside what is differentiated."""
    trained, mean = {"w": np.ones(2), "v": np.ones(2)}, np.ones(2)
    slope = stadt.grad(lambda p, x, mean: np.mean(((x - mean) * p["w"] @ p["v"] - x[:, 0]) ** 2), backend="numpy")
    for x in batches:
        mean = 0.9 * mean + 0.1 * x.mean(axis=0)
        trained = optimiser.step(trained, slope(trained, x, mean))
    return trained, mean


@pytest.mark.parametrize(
    "make", [lambda: SGD(0.01, 0.9, weight_decay=0.5, clip_norm=1.0), lambda: AdamW(0.1, weight_decay=0.5)]
)
def test_writes_are_kept_and_neither_trained_nor_decayed(make):
    model, batches = nested(), [X[:6], X[6:12], X[12:]] * 2
    before = pickle.dumps(model)
    found = fit(nested_loss, model, batches, make()).params
    (trained, mean), layer = by_hand(batches, make()), found["layers"][0]
    assert_allclose([layer.w, found["v"], layer.mean], [trained["w"], trained["v"], mean], rtol=1e-12)
    assert_allclose(layer.total, 1 + 2 * X.sum(axis=0))
    assert (layer.calls, layer.seen[0], layer.peak, layer.last.tolist()) == (6, 32, X.max(), X[12:].tolist())
    assert pickle.dumps(model) == before


def test_a_second_fit_goes_on_with_the_same_optimiser():
    optimiser = AdamW(0.1)
    first = fit(nested_loss, nested(), [X], optimiser, steps=2).params
    second = fit(nested_loss, first, [X], pickle.loads(pickle.dumps(optimiser)), steps=2).params
    whole = fit(nested_loss, nested(), [X], AdamW(0.1), steps=4).params
    assert_allclose(tree.ravel(second)[0], tree.ravel(whole)[0], rtol=0)


def counting(p):
    p["calls"] += 1.0
    return (p["w"] - 3) ** 2


def counting_with_gradient(p):
    return counting(p), {"w": 2 * (p["w"] - 3), "calls": 1.0}


class Descent:
    def step(self, params, gradient):
        return tree.map(lambda value, slope: 0.5 * value - 0.25 * slope, params, gradient)


@pytest.mark.parametrize(
    "loss, has_grad",
    [(counting, False), (stadt.value_and_grad(counting, backend="numpy"), False), (counting_with_gradient, True)],
)
def test_any_form_of_the_loss_and_an_optimiser_of_ones_own(loss, has_grad):
    start = {"w": 0.0, "calls": 0.0}
    assert fit(loss, start, None, Descent(), steps=3, has_grad=has_grad).params == {"w": 1.5, "calls": 3.0}
    assert start == {"w": 0.0, "calls": 0.0}


def test_part_of_an_array():
    def loss(p, k):
        p["table"][0] = 7.0
        p["means"][k] += 1.0
        return np.sum(p["table"][1:])

    found = fit(loss, {"table": np.ones(3), "means": np.ones(3)}, [0, 1, 0], SGD(1.0, weight_decay=1.0)).params
    assert (found["table"].tolist(), found["means"].tolist()) == ([7, -1, -1], [3, 2, 1])


def test_ties_survive_a_model_that_grows():
    class Net:
        def __init__(self):
            self.shared, self.w, self.history = [{"k": 1.0}] * 2, np.ones(1), []
            self.tied = self.w

        def forward(self):
            self.history.append(self.shared[0]["k"])
            return self.shared[0]["k"] + self.shared[1]["k"] + np.sum(self.w + self.tied)

    net = Net()
    found = fit(lambda net: net.forward(), net, None, SGD(0.5), steps=3).params
    assert found.shared[0] is found.shared[1] and found.w is found.tied
    assert (found.shared[0]["k"], found.w[0], found.history, net.history) == (-2.0, -2.0, [1.0, 0.0, -1.0], [])


def test_a_stored_method_is_no_write():
    class Net:
        def __init__(self):
            self.w, self.forward = 0.0, self.apply

        def apply(self):
            return self.w

    assert fit(lambda net: net.forward(), Net(), None, SGD(1.0), steps=2).params.forward() == -2


def test_fields_that_a_registration_leaves_out():
    @dataclasses.dataclass
    class Layer:
        w: float
        mean: np.ndarray
        rate: float

    def loss(layer):
        layer.mean += 1
        layer.rate *= 0.5
        return layer.w

    layer = tree.register(Layer, "w")(0.0, np.zeros(1), 1.0)
    found = fit(loss, layer, None, SGD(1.0), steps=2).params
    assert (found.w, found.mean[0], found.rate, layer.mean[0]) == (-2.0, 2.0, 0.25, 0.0)


def test_a_loss_that_leaves_nothing_to_train_is_refused():
    def loss(w):
        w /= np.linalg.norm(w)
        return w[0]

    with pytest.raises(StadtError, match=r"(?s)test_state.py.*writes to every parameter"):
        fit(loss, np.ones(2), None, Adam(), steps=2)


@pytest.mark.parametrize("solve", [optimize.minimize, optimize.least_squares])
def test_a_solver_leaves_its_start_alone(solve):
    def misfit(p):
        p["calls"][0] += 1
        return (p["model"]["w"] - 3) ** 2

    start = {"model": {"w": 0.0}, "calls": np.zeros(1, int)}
    found = solve(
        misfit,
        start,
        frozen="calls",
        backend="numpy",
        **({} if solve is optimize.minimize else {"absolute_sigma": True}),
    )
    assert found.x["model"]["w"] == pytest.approx(3, abs=0.01) and start["calls"][0] == 0
