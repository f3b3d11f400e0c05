import functools
import io
import math
import pickle
import sys

import numpy as np
import pytest
from checking import check, normal
from numpy.testing import assert_allclose

import stadt
from stadt import StadtError, optimize, tree
from stadt.optimize import SGD, Adam, AdamW, NonFiniteError, minibatches

pytestmark = pytest.mark.filterwarnings("error")
fit = functools.partial(optimize.fit, backend="numpy")
X = normal(20, 2)
Y = X @ [2.0, -1.0] + 0.5
LINE = {"w": np.zeros(2), "b": 0.0}

# Ours, PyTorch's class and keywords, and where PyTorch 2.13 is after five steps of `descend`.
RUNS = {
    "plain": (lambda: SGD(0.1), "SGD", {"lr": 0.1}, [0.6867009330194, -0.7817126219764, 0.4456477407206]),
    "momentum": (
        lambda: SGD(0.1, 0.9),
        "SGD",
        {"lr": 0.1, "momentum": 0.9},
        [0.1946760212404, 1.676276269892, 0.3599166434069],
    ),
    "nesterov": (
        lambda: SGD(0.1, 0.9, nesterov=True, weight_decay=0.1),
        "SGD",
        {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
        [0.1186423136648, 1.289645975315, 0.2787091266781],
    ),
    "adam": (Adam, "Adam", {}, [0.9950013204902, -1.995000655056, 0.4950026827733]),
    "penalty": (
        lambda: Adam(0.1, (0.8, 0.9), 1e-3, 0.5),
        "Adam",
        {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.5},
        [0.5244178713027, -1.511505323343, 0.04606963260732],
    ),
    "adamw": (lambda: AdamW(0.1), "AdamW", {"lr": 0.1}, [0.530378930623, -1.503312111681, 0.08600255977113]),
    "by value": (lambda: SGD(0.1, clip_value=0.5), "SGD", {"lr": 0.1}, [0.75, -1.75, 0.4456477407206]),
    "by norm": (
        lambda: AdamW(0.1, clip_norm=0.5),
        "AdamW",
        {"lr": 0.1},
        [0.5109202513582, -1.490944041929, 0.06923969362782],
    ),
}


def descend(optimiser):
    """On the sum of the fourth powers, over 4."""
    point = [np.array([1.0, -2.0]), 0.5]
    for _ in range(5):
        point = optimiser.step(point, tree.map(lambda leaf: leaf**3, point))
    return tree.ravel(point)[0]


def descend_in_torch(name):
    import torch

    point = [torch.tensor(leaf, dtype=torch.float64) for leaf in ([1.0, -2.0], 0.5)]
    optimiser = getattr(torch.optim, RUNS[name][1])(point, **RUNS[name][2])
    for _ in range(5):
        for leaf in point:
            leaf.grad = leaf**3
        if name.startswith("by"):
            getattr(torch.nn.utils, f"clip_grad_{name[3:]}_")(point, 0.5)
        optimiser.step()
    return np.append(*point)


@pytest.mark.parametrize("name", RUNS)
def test_steps_are_pytorchs(name):
    assert_allclose(descend(RUNS[name][0]()), RUNS[name][3], rtol=1e-11)


@pytest.mark.against_torch
@pytest.mark.parametrize("name", RUNS)
def test_the_recorded_steps_are_what_pytorch_takes(name):
    assert_allclose(descend_in_torch(name), RUNS[name][3], rtol=1e-11)


def test_a_step_keeps_classes_and_dtypes_and_writes_to_nothing():
    params = {"h": np.ones(2, np.float16), "f": np.ones(2, np.float32), "s": np.float32(1), "x": 1.0, "z": 1 + 1j}
    params |= {"e": np.array(1.0), "name": "m", "unused": np.ones(1)}
    gradient = {**tree.map(lambda leaf: leaf * 1e-4, params), "z": 1e-4 - 5j, "name": None, "unused": None}
    moved = Adam(np.float64(0.5)).step(params, gradient)
    assert [(type(v), np.asarray(v).dtype) for v in moved.values()] == [
        (type(v), np.asarray(v).dtype) for v in params.values()
    ]
    assert_allclose([*moved["h"], moved["z"]], [0.5, 0.5, 0.5 + 1.5j], rtol=1e-3)
    assert params["f"].tolist() == [1, 1]
    assert moved["unused"] is params["unused"]


def test_a_tied_array_takes_one_step_on_the_sum_of_its_parts():
    w = np.ones(2)
    moved = SGD(1.0, clip_norm=1.0).step([w, w], [np.array([3.0, 1.0]), np.array([0.0, 3.0])])
    assert moved[0] is moved[1]
    assert_allclose(moved[0], [0.4, 0.2], rtol=1e-5)
    with pytest.warns(UserWarning, match="share memory"):
        SGD(1.0).step([w, w[::-1]], [w, w])


def test_frozen_parameters_neither_decay_nor_count_in_the_norm():
    params = {"w": np.ones(2), "b": 1.0}
    moved = SGD(1.0, weight_decay=0.5, clip_norm=1.0, frozen=["b", "w[0]"]).step(params, {"w": [9, 0.25], "b": 9})
    assert (moved["w"].tolist(), moved["b"]) == ([1.0, 0.25], 1.0)


def test_a_huge_single_precision_gradient_is_clipped():
    assert_allclose(SGD(1.0, clip_norm=1.0).step(np.zeros(1, np.float32), np.full(1, 1e30, np.float32)), -1, 1e-6)


def test_schedules():
    def first(schedule):
        return [schedule(step) for step in range(6)]

    assert_allclose(first(optimize.cosine_decay(3, 4, 1)), [3, 2 + 0.5**0.5, 2, 2 - 0.5**0.5, 1, 1])
    assert first(optimize.exponential_decay(4, 0.5, every=2)) == [4, 4, 2, 2, 1, 1]
    assert first(optimize.warmup(optimize.linear_decay(4, 2), 2)) == [2, 4, 4, 2, 0, 0]
    optimiser = SGD(optimize.warmup(1.0, 2))
    assert optimiser.step(optimiser.step(0.0, 1.0), 1.0) == -1.5


def test_an_optimiser_resumes_from_a_pickle():
    optimiser = Adam(optimize.cosine_decay(0.1, 20))
    descend(optimiser)
    assert_allclose(descend(pickle.loads(pickle.dumps(optimiser))), descend(optimiser), rtol=0)
    assert optimiser.steps == 10


def test_a_refused_step_changes_nothing():
    optimiser = Adam()
    optimiser.step(LINE, LINE)
    for params, gradient, message in [
        (LINE, {"w": np.ones(1), "b": 1.0}, r"gradient of 'w' has shape \(1,\)"),
        (LINE, {"w": np.ones(2), "b": 1j}, "gradient of 'b' is complex128"),
        (LINE, (1.0, LINE), "structure of the gradient differs"),
        (LINE, None, "None for every parameter"),
        ({"v": 1.0}, {"v": 1.0}, "not the parameters that this optimiser"),
    ]:
        with pytest.raises(StadtError, match=message):
            optimiser.step(params, gradient)
    assert optimiser.steps == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: SGD(-1),
        lambda: SGD(LINE),
        lambda: Adam(betas=0.9),
        lambda: Adam(betas=(0.9, 1)),
        lambda: AdamW(clip_norm=-1),
    ],
)
def test_bad_settings(make):
    with pytest.raises(StadtError):
        make()


def squared_error(line, batch=(X, Y)):
    x, y = batch
    return np.mean((x @ line["w"] + line["b"] - y) ** 2)


def after_sgd(line, rate, momentum):
    optimiser = SGD(rate, momentum, clip_norm=1.0)
    for _ in range(2):
        line = optimiser.step(line, stadt.grad(squared_error, backend="numpy")(line))
    return squared_error(line)


def after_adam(line, rate, decay):
    optimiser = AdamW(rate, weight_decay=decay)
    for k in range(2):
        line = optimiser.step(line, {"w": np.cos(k + line["w"]) * [1, 0], "b": line["b"] ** 2})
    return squared_error(line)


@pytest.mark.parametrize("function", [after_sgd, after_adam])
def test_a_derivative_passes_through_steps(function):
    line = {"w": normal(2), "b": 0.3}
    check(function, line, 0.1, 0.5, wrt=(0, 1, 2), configurations=[{"backend": "numpy"}], second_order=False)


def test_minibatches_cover_every_row_in_a_new_order_each_time():
    batches = minibatches({"x": X, "row": np.arange(20)}, 8, seed=0)
    first, second = (np.concatenate([batch["row"] for batch in batches]) for _ in range(2))
    assert len(batches) == 3
    assert sorted(first) == sorted(second) == list(range(20))
    assert first.tolist() != second.tolist()
    assert all(np.array_equal(batch["x"], X[batch["row"]]) for batch in batches)
    with pytest.raises(StadtError, match=r"have \[20, 19\] rows"):
        minibatches((X, Y[1:]), 8)


def test_fit_finds_the_line_and_is_quiet_in_a_pipe(capfd):
    result = fit(squared_error, LINE, minibatches((X, Y), 5, seed=0), SGD(0.25), epochs=25)
    assert_allclose(tree.ravel(result.params)[0], [2, -1, 0.5], atol=1e-3)
    assert len(result.losses) == 100
    assert capfd.readouterr() == ("", "")


def test_fit_shows_a_bar_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    fit(squared_error, LINE, steps=3)
    assert "3/3" in sys.stderr.getvalue()
    assert "loss" in sys.stderr.getvalue()


def test_how_long_fit_runs():
    def stop_at_two(result):
        if len(result.losses) == 2:
            raise StopIteration

    def length(batches, **plan):
        return len(fit(squared_error, LINE, batches, **plan).losses)

    three = [(X, Y)] * 3
    assert [length(three), length(iter(three)), length(three, steps=7), length(three, steps=7, epochs=2)] == [
        3,
        3,
        7,
        6,
    ]
    assert [length(None, steps=0), length(None, epochs=4), length(three, callback=stop_at_two)] == [0, 4, 2]
    for batches, plan in [
        (None, {}),
        ([], {}),
        (iter(three), {"epochs": 2}),
        (iter(three), {"steps": 4}),
        (Adam(), {}),
        ((X, Y), {}),
    ]:
        with pytest.raises(StadtError, match="batches"):
            length(batches, **plan)


def test_a_nan_stops_the_fit_with_the_last_good_parameters():
    with pytest.raises(NonFiniteError, match="the loss is NaN at step 2") as caught:
        fit(lambda x: x if x > 0 else x * np.nan, 1.5, None, SGD(1.0), steps=10)
    assert (caught.value.params, caught.value.losses) == (0.5, [1.5, 0.5])
    with pytest.raises(NonFiniteError, match="gradient of 'x' is infinite at step 0"), np.errstate(divide="ignore"):
        fit(lambda p: np.sqrt(p["x"]), {"x": 0.0}, steps=1)


def test_an_exception_in_the_loss_carries_the_parameters_before_those_that_caused_it():
    with pytest.raises(ValueError) as caught:
        fit(lambda x: x + 0 * math.sqrt(x), 1.5, None, SGD(1.0), steps=10)
    assert caught.value.params == 0.5


def test_ctrl_c_carries_the_parameters_so_far():
    def batches():
        yield from [(X, Y)] * 3
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        fit(squared_error, LINE, batches())
    assert_allclose(caught.value.params["w"], fit(squared_error, LINE, steps=3).params["w"])
    assert ".params" in caught.value.__notes__[0]


def test_fit_with_a_gradient_of_ones_own():
    assert fit(lambda x: (x**2, 2 * x), 1.0, None, SGD(0.25), steps=2, has_grad=True).params == 0.25
