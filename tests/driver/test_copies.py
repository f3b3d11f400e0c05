"""A part of a differentiated argument that also has another name."""

import copy
import functools
import math
import types

import numpy as np
import pytest
from checking import check

import stadt
from stadt.runtime.memory import fresh, owner

STATE = np.array([1.0, 2.0, 3.0])
TABLE = {"rate": 2.0, "level": np.ones(2)}
MODES = [
    lambda f, x: stadt.grad(f)(x),
    lambda f, x: stadt.vjp(f, x),
    lambda f, x: stadt.jvp(f, (x,), (copy.deepcopy(x),)),
]


def writes_the_argument(x):
    x[0] *= 5
    return np.sum(x * STATE)


def writes_the_global(x):
    STATE[1:2] += 1
    return np.sum(x * x)


LONG = [*[0.0] * 5000, STATE]


def reads_from_a_long_list(x):
    x[0] = 5.0
    return x @ LONG[-1]


def changes_the_argument(table):
    table["rate"] = table["rate"] ** 2
    return TABLE["rate"] * table["rate"]


def changes_the_global(table):
    TABLE["rate"] = 7.0
    return table["rate"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "function, argument",
    [
        (writes_the_argument, STATE),
        (reads_from_a_long_list, STATE),
        (writes_the_global, STATE[:2]),
        (changes_the_argument, TABLE),
        (changes_the_global, TABLE),
    ],
)
def test_a_change_under_one_of_two_names_is_refused_and_undone(function, argument, mode):
    with pytest.raises(stadt.StadtError, match=r"test_copies\.py:\d+: .*another name"):
        mode(function, argument)
    assert STATE.tolist() == [1.0, 2.0, 3.0] and TABLE["rate"] == 2.0


class Solver:
    def __init__(self):
        self.start = np.array([1.0, 2.0])
        self.size = len(self.start)
        self.params = {"k": np.array([3.0, 4.0])}

    def run(self, u):
        u *= u
        return np.sum(u) / self.size

    def drift(self, u):
        u *= u
        return self.distance(u)

    def distance(self, u):
        return np.sum(u - self.start)

    def load(self, u):
        self.start[:] = u
        return np.sum(self.start * u)

    def adopt(self, params):
        self.params.update(params)
        return np.sum(self.params["k"] ** 2)


def test_a_second_name_counts_only_if_the_code_reads_it():
    solver = Solver()
    assert stadt.grad(solver.run)(solver.start).tolist() == [1.0, 2.0]
    with pytest.raises(stadt.StadtError, match="another name"):
        stadt.grad(solver.drift)(solver.start)
    start = solver.start
    with pytest.raises(stadt.StadtError, match="another name"):
        stadt.grad(lambda u: solver.run(u) + start[1])(start)
    assert solver.start.tolist() == [1.0, 2.0]


def test_an_argument_may_be_stored_where_it_came_from():
    solver = Solver()
    k = solver.params["k"]
    assert stadt.grad(solver.load)(solver.start).tolist() == [2.0, 4.0]
    assert stadt.grad(solver.adopt)(solver.params)["k"].tolist() == [6.0, 8.0]
    assert solver.params["k"] is k


def test_only_the_shared_part_must_stay_as_it_is():
    def forward(layers):
        for layer in layers:
            layer.output = layer.weight * layer.options.scale
        return layers[0].output * layers[1].output

    options = types.SimpleNamespace(scale=2.0)
    layers = [types.SimpleNamespace(weight=weight, options=options) for weight in (3.0, 5.0)]
    assert [layer.weight for layer in stadt.grad(forward)(layers)] == [20.0, 12.0]


class Oscillator:
    def __init__(self):
        self.k, self.w = 2.0, np.array([0.5, 0.25])
        w = self.w
        self.forces = [self.spring, lambda x: self.k**2 * x, lambda x: x * (w @ w)]
        self.last = functools.partial(Oscillator.spring, self)

    def spring(self, x):
        return self.k * x


@pytest.mark.parametrize("mode", ["grad", "jvp"])
def test_callables_in_an_argument_follow_it(mode):
    def total(model):
        return sum(force(1.0) for force in model.forces) + model.last(10.0)

    model = Oscillator()
    if mode == "grad":
        gradient = stadt.grad(total)(model)
        assert gradient.k == 15.0 and gradient.w.tolist() == [1.0, 0.5]
    else:
        direction = types.SimpleNamespace(k=1.0, w=np.array([1.0, 0.0]), forces=None, last=None)
        assert stadt.jvp(total, (model,), (direction,))[1] == 16.0
    assert model.forces[0].__self__ is model


def test_second_order_with_an_unchanged_second_name():
    def f(x):
        y = x.copy()
        y[0] *= x[1]
        return np.sum(np.sin(y) * STATE)

    check(f, STATE)
    gradient = stadt.grad(f)
    np.testing.assert_allclose(*(stadt.jvp(gradient, (x,), (np.ones(3),))[1] for x in (STATE, STATE.copy())))


class Charge:
    def __init__(self, position):
        self.position = position


CHARGES = [Charge(np.array(position)) for position in ([1.0, 2.0], [0.5, -1.0], [-2.0, 0.25])]
MASSES = dict(zip(CHARGES, (3.0, 5.0, 7.0)))


def under_try(charge):
    others = []
    for other in CHARGES:
        try:
            print(end="")
            others += [other] if other is not charge else []
        except ValueError:
            pass
    return others


@pytest.mark.parametrize("mode", ["grad", "vjp"])
@pytest.mark.parametrize(
    "others",
    [
        lambda charge: [other for other in CHARGES if other is not charge],
        lambda charge: [other for other in CHARGES if other != charge],
        lambda charge: [other for other in CHARGES if id(other) != id(charge)],
        lambda charge: [other for other in CHARGES if other not in [charge]],
        lambda charge: CHARGES[CHARGES.index(charge) + 1 :] if charge in CHARGES else [],
        lambda charge: CHARGES[int(MASSES[charge]) - 2 :],
        under_try,
    ],
)
def test_an_argument_is_found_among_others(others, mode):
    def energy(charge):
        return sum(charge.position @ other.position for other in others(charge))

    found = stadt.grad(energy)(CHARGES[0]) if mode == "grad" else stadt.vjp(energy, CHARGES[0], wrt=0)[1](1.0)
    assert found.position.tolist() == [-1.5, -0.75]


class Probe:
    def __init__(self, field):
        self.field = field

    def read(self):
        return self.field[0]

    def shift(self, by):
        self.field += by


PROBES = [Probe(STATE) for _ in range(250)]


def undone(x):
    kept = x.copy()
    x[:] = 0.0
    baseline = np.sum(np.cos(STATE))
    x[:] = kept
    return np.sum(x) - baseline


def undone_through_the_second_name(x):
    probe = next(probe for probe in PROBES if repr(probe))
    probe.shift(1.0)
    value = np.sum(x * x)
    probe.shift(-1.0)
    return value


def read_by_one_of_many(x):
    x[0] = 0.0
    return np.sum(x) + max(probe.read() for probe in PROBES)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("function", [undone, undone_through_the_second_name, read_by_one_of_many])
def test_a_second_name_is_met_wherever_it_lies(function, mode):
    with pytest.raises(stadt.StadtError, match="another name"):
        mode(function, STATE)
    assert STATE.tolist() == [1.0, 2.0, 3.0]
    mode(function, STATE.copy())


@pytest.mark.parametrize("index", [np.s_[:, 5], np.s_[::-7, :3], np.s_[1:4, :], np.s_[::2, ::5]])
def test_the_copy_of_a_view_is_small_and_reshapes_alike(index):
    for view in (np.arange(4000.0).reshape(40, 100)[index], np.arange(4000.0).reshape(40, 100)[index].T):
        made = fresh(view)
        assert np.array_equal(made, view) and owner(made).nbytes <= 3 * view.nbytes
        assert np.shares_memory(made.reshape(-1), made) == np.shares_memory(view.reshape(-1), view)
        assert np.array_equal(made.ravel("K"), view.ravel("K"))


def test_a_second_name_that_only_decides_a_branch():
    def f(x):
        x[0] = 0.0
        return np.sum(x) if next(probe for probe in PROBES if repr(probe)).read() else np.sum(x * x)

    with pytest.raises(stadt.StadtError, match="another name"):
        stadt.grad(f)(STATE)
    assert stadt.grad(f)(STATE.copy()).tolist() == [0.0, 1.0, 1.0]


@pytest.mark.parametrize("mode", MODES)
def test_a_write_that_is_never_made_is_no_change(mode):
    def f(x):
        for k in range(len(x)):
            if x[k] < 0:
                x[k] = 0.0
        return np.sum(x * STATE)

    mode(f, STATE)
    assert stadt.grad(f)(STATE).tolist() == STATE.tolist()


def test_an_exception_does_not_hide_a_change():
    def f(x):
        STATE[0] = -1.0
        return math.sqrt(-x[0])

    with pytest.raises(stadt.StadtError, match="another name"):
        stadt.grad(f)(STATE)
    assert STATE[0] == 1.0


@pytest.mark.parametrize("mode", MODES)
def test_a_write_that_changes_only_a_derivative(mode):
    def f(x):
        STATE[1] = 2.0 * x[0]
        return np.sum(x * x)

    with pytest.raises(stadt.StadtError, match="another name"):
        mode(f, STATE)


def test_a_float_that_reaches_the_ledger_through_a_merge_leaves_its_second_name_constant():
    def f(s, held, items):
        p = np.sin(s) if s > 1 else s
        return items.pop() * p + held.pop() * 10

    s = float("0.4")
    assert stadt.grad(f, backend="numpy")(s, [s], [2.0]) == 2.0


@pytest.mark.parametrize("transform", [stadt.grad, stadt.jacfwd])
def test_a_second_name_is_found_under_another_derivative(transform):
    x = np.array([1.0, 2.0])
    backwards = x[::-1]

    def f(x):
        x[0] = x[1] * x[1]
        return np.sum(x * backwards)

    derivative = transform(lambda x: stadt.grad(f, backend="numpy")(x)[1], backend="numpy")
    with pytest.raises(stadt.StadtError, match="shares with another name"):
        derivative(x)
    np.testing.assert_allclose(derivative(x.copy()), [0, 4])
