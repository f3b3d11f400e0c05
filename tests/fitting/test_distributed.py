"""Every cluster here is a local one of processes, which the tests start."""

import ctypes
import gc
import os
import random
import sys
import threading
import time

import numpy as np
import pytest
from checking import load_module, normal, run_python
from numpy.testing import assert_allclose

import stadt
from stadt import StadtError, distributed, optimize, tree

NUMPY = {"backend": "numpy"}
X = normal(40, 2)
Y = X @ [2.0, -1.0] + 0.5 + normal(40, seed=1)
SHARDS = list(zip(np.split(X, 4), np.split(Y, 4)))
PENALTY = 0.0


class Line:
    def __init__(self):
        self.w, self.b, self.noise = np.ones(2), 0.0, 1.0

    def __call__(self, x):
        return x @ self.w + self.b


tree.register(Line, ["w", "b"])


def misfit(line, shard):
    x, y = shard
    return 0.5 * np.sum(((line(x) - y) / line.noise) ** 2) + PENALTY * np.sum(line.w)


@pytest.fixture(scope="module")
def total():
    with distributed.value_and_grad(misfit, SHARDS, **NUMPY) as function:
        yield function


def test_it_is_the_sum_over_shards_in_their_order(total):
    value, gradient = total(Line())
    parts = [stadt.value_and_grad(misfit, **NUMPY)(Line(), shard) for shard in SHARDS]
    assert value == ((parts[0][0] + parts[1][0]) + parts[2][0]) + parts[3][0]
    assert gradient.w.tolist() == sum(part.w for _, part in parts).tolist()
    assert (type(gradient), type(gradient.b), gradient.noise) == (Line, float, None)
    assert os.getpid() not in total.client.run(os.getpid).values()


def test_shards_are_dealt_evenly_though_a_worker_is_busy(total, monkeypatch):
    stealing = total.client.cluster.scheduler.extensions["stealing"]
    monkeypatch.setattr(stealing, "move_task_request", lambda *_: None)  # Dask may relieve a busy worker afterwards
    workers = list(total.client.nthreads())
    busy = total.client.submit(time.sleep, 0.5, workers=workers[:1], pure=False)
    function = distributed.value_and_grad(misfit, SHARDS[:1] * (2 * len(workers)), total.client, **NUMPY)
    holders = total.client.who_has(function._shards).values()
    assert sorted(worker for found in holders for worker in found) == sorted(workers * 2)
    busy.result()


def test_the_order_holds_when_the_first_shard_finishes_last(total):
    def slow(x, shard):
        time.sleep(shard[0])
        return x * shard[1]

    shards = [(0.3, 1.0), (0.0, 1e20), (0.0, -1e20)]
    assert distributed.value_and_grad(slow, shards, total.client, **NUMPY)(1.0) == (0.0, 0.0)


def test_shards_are_sent_once(total):
    class Counted:
        sent = []

        def __reduce__(self):
            self.sent.append(1)
            return float, (2.0,)

    function = distributed.value_and_grad(np.multiply, [Counted(), Counted()], total.client, **NUMPY)
    assert [function(x) for x in (1.0, 2.0, 3)] == [(4.0, 4.0), (8.0, 4.0), (12.0, 4.0)]
    assert len(Counted.sent) == 2


def test_ties_and_shards_that_are_already_on_the_cluster(total):
    w = np.ones(2, np.float32)
    shards = [total.client.submit(np.ones, 2), np.ones(2)]
    _, gradient = distributed.value_and_grad(lambda p, x: p[0] @ x + 2 * p[1] @ x, shards, total.client, **NUMPY)(
        [w, w]
    )
    assert [(part.tolist(), part.dtype) for part in gradient] == [([2, 2], np.float32), ([4, 4], np.float32)]


def test_a_changed_global_takes_effect(total, monkeypatch):
    before, job = total(Line())[0], total._job[1]
    assert (total(Line())[0], total._job[1]) == (before, job)  # while nothing changes, nothing is sent again
    monkeypatch.setitem(globals(), "PENALTY", 1.0)
    assert total(Line())[0] == pytest.approx(before + 8)


def test_minimize_on_the_cluster_with_error_bars(total):
    found = optimize.minimize(total, Line(), method="trust-exact")
    design = np.column_stack([X, np.ones(40)])
    assert_allclose(tree.ravel(found.x)[0], np.linalg.lstsq(design, Y)[0], rtol=1e-5)
    assert_allclose(found.cov, np.linalg.inv(design.T @ design))


def test_errors_come_back_as_themselves(total):
    with pytest.raises(IndexError):
        distributed.value_and_grad(lambda x, k: x[k], [0, 5], total.client, **NUMPY)(np.ones(2))
    with pytest.raises(StadtError, match=r"(?s)test_distributed.py:\d+.*x.tobytes\(\)"):
        distributed.value_and_grad(lambda x, k: np.frombuffer(x.tobytes())[k], [0], total.client, **NUMPY)(np.ones(2))


def test_it_is_not_differentiated_again(total):
    with pytest.raises(StadtError, match="runs on a cluster"):
        stadt.grad(lambda line: total(line)[0], **NUMPY)(Line())


def test_a_module_that_the_workers_cannot_import(total, tmp_path, monkeypatch):
    module = load_module(
        tmp_path, "def cube(x):\n    return x**3\n\n\ndef f(x, k):\n    return k * cube(x)\n", "private"
    )
    monkeypatch.setitem(sys.modules, "private", module)
    function = distributed.value_and_grad(module.f, [1, 2], total.client, **NUMPY)
    (tmp_path / "private.py").unlink()
    assert function(2.0) == (24.0, 36.0)


def test_rules_travel_with_their_functions(total):
    def rounded(x):
        return np.round(x)

    stadt.vjp_rule(rounded)(lambda x: (np.round(x), lambda g: (g,)))
    function = distributed.value_and_grad(lambda x, k: k * rounded(x), [1, 2], total.client, **NUMPY)
    assert function(1.2) == (3.0, 3.0)


def test_a_rule_for_a_function_that_cannot_travel_matters_only_where_it_is_used(total):
    double = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: 2 * x)
    stadt.vjp_rule(double)(lambda x: (double(x), lambda g: (2 * g,)))
    assert distributed.value_and_grad(lambda x, k: k * x, [1, 2], total.client, **NUMPY)(2.0) == (6.0, 3.0)
    with pytest.raises(StadtError, match="cannot be sent to the workers"):
        distributed.value_and_grad(lambda x, k: double(x), [1, 2], total.client, **NUMPY)


def test_a_function_from_a_notebook_cell(total):
    cells = [
        "import stadt.distributed, distributed",
        "class Model:\n    def __init__(self): self.k = 2.0\n    def __call__(self, x): return self.k**2 * x",
        "def f(model, x): return model(x)",
        f"client = distributed.Client({total.client.scheduler.address!r})",
        "value, gradient = stadt.distributed.value_and_grad(f, [1, 2], client, backend='numpy')(Model())",
        "print(value, gradient.k, type(gradient) is Model)",
    ]
    script = (
        f"from IPython import InteractiveShell as Shell\nfor c in {cells!r}: Shell.instance().run_cell(c).raise_error()"
    )
    assert run_python("-c", script).split() == ["12.0", "12.0", "True"]


def test_a_worker_killed_in_the_middle_of_a_fit(total):
    victim = min(total.client.run(os.getpid).values())

    def kill_at_three(result):
        if len(result.losses) == 3:
            os.kill(victim, 9)

    expected = optimize.fit(total, Line(), optimiser=optimize.Adam(0.1), steps=6)
    found = optimize.fit(total, Line(), optimiser=optimize.Adam(0.1), steps=6, callback=kill_at_three)
    assert found.losses == expected.losses
    assert victim not in total.client.run(os.getpid).values()


def test_the_only_worker_dying_during_a_call_and_the_end_of_a_cluster(tmp_path):
    def fatal_once(x, marker):
        if not os.path.exists(marker):
            os.mkdir(marker)
            os._exit(1)
        return x * x

    function = distributed.value_and_grad(fatal_once, [str(tmp_path / "died")], **NUMPY)
    assert function(3.0) == (9.0, 6.0)
    (worker,) = function.client.run(os.getpid).values()
    del function
    gc.collect()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_bad_input(total, monkeypatch):
    lock = threading.Lock()
    for arguments, message in [
        ((misfit, []), "no shards"),
        ((misfit, {"x": X}), "shards is a dict"),
        ((misfit, SHARDS, "an address"), "client is a str"),
        ((lambda x, shard: lock, SHARDS), "the function cannot be sent"),
        ((misfit, [1, lock], total.client), "shard 1 cannot be sent"),
    ]:
        with pytest.raises(StadtError, match=message):
            distributed.value_and_grad(*arguments)
    function = distributed.value_and_grad(misfit, SHARDS, total.client)
    function.close()
    with pytest.raises(StadtError, match="closed"):
        function(Line())
    assert total(Line())[0] > 0
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(StadtError, match=r"stadt\[distributed\]"):
        distributed.value_and_grad(misfit, SHARDS)


def noise_of(total, draw, shards=(0, 1), params=None):
    """A row for each shard, in two calls."""
    function = distributed.value_and_grad(lambda p, row: p["w"][row] * draw(p), shards, total.client, **NUMPY)
    return np.concatenate([function({"w": np.zeros(2), **(params or {})})[1]["w"] for _ in range(2)])


def captured(make, method):
    generator = make(0)
    return (lambda p: getattr(generator, method)()), None


def seeded(seed, draw):
    seed(0)
    return draw, None


@pytest.mark.parametrize(
    "source",
    [
        lambda: captured(np.random.default_rng, "normal"),
        lambda: captured(np.random.RandomState, "normal"),
        lambda: captured(random.Random, "random"),
        lambda: (lambda p, rng=np.random.default_rng(0): rng.spawn(1)[0].normal(), None),  # noqa: B008
        lambda: (lambda p: p["rng"].normal(), {"rng": np.random.default_rng(0)}),
        lambda: seeded(np.random.seed, lambda p: np.random.normal()),
        lambda: seeded(np.random.seed, lambda p, draw=np.random.normal: draw()),
        lambda: seeded(random.seed, lambda p: random.gauss(0, 1)),
    ],
)
def test_every_shard_and_call_draws_its_own_noise_repeatably(total, source):
    first, second = (noise_of(total, draw, params=params) for draw, params in (source() for _ in range(2)))
    assert len(set(first)) == 4
    assert first.tolist() == second.tolist()


def test_generators_in_the_shards(total):
    def noise(generators):
        shards = list(enumerate(generators))
        function = distributed.value_and_grad(lambda w, s: w[s[0]] * s[1].normal(), shards, total.client, **NUMPY)
        return np.transpose([function(np.zeros(2))[1] for _ in range(2)])

    own = [np.random.default_rng(seed) for seed in range(2)]
    drawn = np.c_[noise(own), [generator.normal() for generator in own]]
    assert drawn.tolist() == [np.random.default_rng(seed).normal(size=3).tolist() for seed in range(2)]
    assert len(np.unique(noise(own[:1] * 2))) == 4


def test_a_generator_moves_only_if_it_is_used_and_does_not_resend_the_function(total):
    rng = np.random.default_rng(0)
    function = distributed.value_and_grad(lambda x, k: x * rng.normal() if x else x, [0, 1], total.client, **NUMPY)
    function(0.0)
    job = function._job[1]
    assert rng.normal() == np.random.default_rng(0).normal()
    assert function(1.0) != function(1.0) and function._job[1] is job


def test_fit_refuses_a_loss_that_writes_into_the_model(total):
    def loss(p, x):
        p["mean"] = 0.9 * p["mean"] + 0.1 * x
        return p["w"] * x

    function = distributed.value_and_grad(loss, [1.0, 2.0], total.client, **NUMPY)
    assert function({"w": 1.0, "mean": 0.0})[0] == 3.0
    with pytest.raises(StadtError, match="writes to 'mean'"):
        optimize.fit(function, {"w": 1.0, "mean": 0.0}, steps=1)


def test_the_clusters_own_draws_leave_pythons_generator_alone(total):
    def after_a_heartbeat(p):
        before = random.getstate()
        time.sleep(1.2)
        return float(random.getstate() == before)

    before = random.getstate()
    function = distributed.value_and_grad(lambda w, row: w * after_a_heartbeat(w > 0), (0, 1), total.client, **NUMPY)
    assert function(1.0) == (2.0, 2.0)
    assert random.getstate() == before
