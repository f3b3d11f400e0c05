"""What an earlier call left in a cache never stands in for a differentiated value, and other state is left alone."""

import collections
import copy
import dataclasses
import functools
import hashlib
import math
import re
import types

import numpy as np
import pytest

import stadt

X = np.array([0.3, -1.2, 0.8])
CACHES = {}


def energy(x):
    return np.sum(np.sin(x))


def cached(make):
    """`make` returns `energy` behind an empty cache."""
    CACHES[make.__name__] = make
    return make


def keyed_by(key_of):
    table = {}

    def f(x):
        key = key_of(x)
        if key not in table:
            table[key] = energy(x)
        return table[key]

    return f


KEYS = {
    "tuple": tuple,
    "hash": lambda x: hash(tuple(x)),
    "text": lambda x: f"{x[0]!r}/{x[1]:.12f}/{x[2]}",
    "rounded": lambda x: tuple(round(v, 10) for v in x),
}
CACHES |= {f"keyed_by_{name}": functools.partial(keyed_by, key_of) for name, key_of in KEYS.items()}


def fingerprint(x):
    return hashlib.sha1(x.round(12).tobytes()).hexdigest()


@cached
def keyed_by_bytes():
    table = {}

    def f(x):
        if (key := fingerprint(x)) not in table:
            table[key] = energy(x)
        return table[key]

    return f


@cached
def key_built_in_a_loop():
    table = {}

    def f(x):
        parts = []
        for v in x:
            parts.append(repr(float(v)))
        key = ",".join(parts)
        if key in table:
            return table[key]
        table[key] = result = energy(x)
        return result

    return f


@cached
def key_error():
    table = {}

    def f(x):
        try:
            return table[x.tobytes()]
        except KeyError:
            table[x.tobytes()] = result = energy(x)
            return result

    return f


@cached
def get_in_a_default_argument():
    def f(x, table={}):  # noqa: B006
        result = table.get(key := str(x.tolist()))
        if result is None:
            result = table[key] = energy(x)
        return result

    return f


@cached
def set_default():
    table = {}
    return lambda x: table.setdefault(x.tobytes(), energy(x))


@cached
def decorator():
    def memoised(function):
        @functools.wraps(function)
        def wrapper(*args, **keywords):
            key = (args, tuple(sorted(keywords.items())))
            if key not in wrapper.table:
                wrapper.table[key] = function(*args, **keywords)
            return wrapper.table[key]

        wrapper.table = {}
        return wrapper

    sine = memoised(lambda v: math.sin(v))
    return lambda x: sine(x[0]) + sine(x[1]) + sine(v=x[2])


@cached
class LeastRecentlyUsed:
    def __init__(self):
        self.table, self.hits = collections.OrderedDict(), 0

    def __call__(self, x):
        key = x.tobytes()
        if key in self.table:
            self.hits += 1
            self.table.move_to_end(key)
        else:
            self.table[key] = {"energy": energy(x), "at": x.copy()}
            if len(self.table) > 2:
                self.table.popitem(last=False)
        return self.table[key]["energy"]


class Shelf:
    def __init__(self):
        self.entries = {}

    def find(self, key):
        return self.entries.get(key)

    def keep(self, key, value):
        self.entries[key] = value

    def find_or_make(self, key, make):
        if key not in self.entries:
            self.entries[key] = make()
        return self.entries[key]


@cached
def table_behind_methods():
    shelf = Shelf()

    def f(x):
        key = x.tobytes()
        if (result := shelf.find(key)) is None:
            result = energy(x)
            shelf.keep(key, result)
        return result

    return f


@cached
def table_given_a_closure():
    shelf = Shelf()
    return lambda x: shelf.find_or_make(x.tobytes(), lambda: energy(x))


@cached
class FilledByAnotherMethod:
    def __init__(self):
        self.table = {}

    def fill(self, x):
        self.table[tuple(x)] = energy(x)

    def __call__(self, x):
        if tuple(x) not in self.table:
            self.fill(x)
        return self.table[tuple(x)]


@dataclasses.dataclass(frozen=True)
class Point:
    a: float
    b: float
    c: float


@cached
def keyed_by_a_record():
    table = {}

    def at(point):
        if point not in table:
            table[point] = math.sin(point.a) + math.sin(point.b) + math.sin(point.c)
        return table[point]

    return lambda x: at(Point(*x))


@cached
def set_of_finished_keys():
    done, results = set(), {}

    def f(x):
        key = x.tobytes()
        if key not in done:
            done.add(key)
            results[key] = energy(x)
        return results[key]

    return f


class LastPoint:
    def __init__(self, is_same):
        self.is_same, self.last, self.result = is_same, None, None

    def __call__(self, x):
        if self.last is None or not self.is_same(x, self.last):
            self.last, self.result = x.copy(), energy(x)
        return self.result


def no_element_differs(a, b):
    for u, v in zip(a, b):
        if u != v:
            return False
    return True


TESTS = {
    "array_equal": lambda a, b: np.array_equal(a, b),
    "allclose": lambda a, b: np.allclose(a, b),
    "all": lambda a, b: (a == b).all(),
    "norm": lambda a, b: np.linalg.norm(a - b) < 1e-12,
    "squares": lambda a, b: np.sum((a - b) ** 2) <= 1e-24,
    "any": lambda a, b: not np.any(a - b),
    "isclose": lambda a, b: all(math.isclose(u, v) for u, v in zip(a, b)),
    "bytes": lambda a, b: a.tobytes() == b.tobytes(),
    "loop": no_element_differs,
}
CACHES |= {f"compared_by_{name}": functools.partial(LastPoint, is_same) for name, is_same in TESTS.items()}


@cached
class ValueAndSlope:
    def __init__(self):
        self.x = self.value = self.slope = None

    def update(self, x):
        if not np.all(x == self.x) or self.value is None:
            self.x = np.asarray(x).copy()
            self.value, self.slope = energy(x), np.cos(x)

    def __call__(self, x):
        self.update(x)
        return self.value


@cached
class DirtyFlag:
    def __init__(self):
        self.position, self.dirty = np.zeros(3), True

    def move(self, x):
        self.dirty = self.dirty or bool(np.any(x != self.position))
        self.position = x.copy()

    def read(self):
        if self.dirty:
            self.total, self.dirty = energy(self.position), False
        return self.total

    def __call__(self, x):
        self.move(x)
        return self.read()


@cached
class VersionCounter:
    def __init__(self):
        self.point, self.version, self.computed = np.zeros(3), 0, -1

    def place(self, x):
        if np.array_equal(x, self.point):
            return
        self.point[:] = x
        self.version += 1

    def __call__(self, x):
        self.place(x)
        if self.computed != self.version:
            self.total, self.computed = energy(self.point), self.version
        return self.total


@cached
class ListOfChanges:
    def __init__(self):
        self.state, self.results = None, {}

    def changes(self, state):
        if self.state is None:
            return list(state)
        changed = []
        for name in state:
            if not np.allclose(self.state[name], state[name], rtol=0, atol=1e-15):
                changed.append(name)
        return changed

    def __call__(self, x):
        state = {"cell": np.eye(2), "positions": x}
        if self.changes(state):
            self.results = {}
        if "energy" not in self.results:
            self.state = copy.deepcopy(state)
            self.results["energy"] = energy(x)
        return self.results["energy"]


@cached
class PropertyDroppedOnChange:
    stored = None

    @functools.cached_property
    def total(self):
        return energy(self.stored)

    def __call__(self, x):
        if self.stored is None or np.abs(x - self.stored).max() > 0.0:
            self.__dict__.pop("total", None)
        self.stored = x.copy()
        return self.total


@cached
class SkippedStore:
    def __init__(self):
        self.weights = np.zeros(3)

    def __call__(self, x):
        if not np.array_equal(x, self.weights):
            self.weights = x.copy()
        return energy(self.weights)


@cached
class OnlyWhatMoved:
    def __init__(self):
        self.last, self.sines = np.zeros(3), np.zeros(3)

    def __call__(self, x):
        for k in range(len(x)):
            if x[k] != self.last[k]:
                self.last[k], self.sines[k] = x[k], np.sin(x[k])
        return self.sines.sum()


@cached
class MaskOfWhatMoved:
    def __init__(self):
        self.last, self.sines = np.zeros(3), np.zeros(3)

    def __call__(self, x):
        moved = x != self.last
        self.sines[moved] = np.sin(x[moved])
        self.last[moved] = x[moved]
        return self.sines.sum()


@cached
def nonlocal_digest():
    last = result = None

    def f(x):
        nonlocal last, result
        key = x.tobytes()
        if key != last:
            last, result = key, energy(x)
        return result

    return f


@cached
def function_attribute():
    def f(x):
        if getattr(f, "last", None) is not None and tuple(x) == f.last[0]:
            return f.last[1]
        f.last = tuple(x), energy(x)
        return f.last[1]

    return f


@cached
def list_of_pairs():
    pairs = []

    def f(x):
        for point, result in pairs:
            if np.array_equal(point, x):
                return result
        pairs.append((x.copy(), energy(x)))
        return pairs[-1][1]

    return f


@cached
def keys_of_a_dict():
    state = {"x": None}

    def f(x):
        if state["x"] is None or (state["x"] != x).any():
            state.update(x=x.copy(), value=energy(x))
        return state["value"]

    return f


def distance(a, b):
    return np.sqrt(np.sum((a - b) ** 2))


@cached
class DistanceInAHelper:
    last = np.zeros(3)

    def __call__(self, x):
        if distance(x, self.last) > 1e-12:
            self.last, self.result = x.copy(), energy(x)
        return self.result


@cached
def search_by_next():
    pairs = []

    def f(x):
        result = next((result for point, result in pairs if np.array_equal(point, x)), None)
        if result is None:
            pairs.append((x.copy(), result := energy(x)))
        return result

    return f


@cached
def nearest_point():
    points, results = [], []

    def f(x):
        if points:
            distances = np.linalg.norm(np.array(points) - x, axis=1)
            if distances[k := np.argmin(distances)] < 1e-12:
                return results[k]
        points.append(x.copy())
        results.append(energy(x))
        return results[-1]

    return f


@cached
class LargestChange:
    last = (1.0, 1.0, 1.0)

    def __call__(self, x):
        if max(abs(new - old) for new, old in zip(x, self.last)) > 1e-14:
            self.last, self.result = list(x), energy(x)
        return self.result


class Sines(dict):
    def __missing__(self, key):
        self[key] = result = math.sin(key)
        return result


@cached
def table_that_fills_itself():
    sines = Sines()
    return lambda x: sines[x[0]] + sines[x[1]] + sines[x[2]]


@cached
def stored_either_way():
    table = {}

    def f(x):
        table[str(x)] = table.get(str(x)) or energy(x)
        return table[str(x)]

    return f


@cached
def table_of_tables():
    tables = collections.defaultdict(dict)

    def f(x):
        results = tables[tuple(x)]
        if "energy" not in results:
            results["energy"] = energy(x)
        return results["energy"]

    return f


@cached
class KeyMadeByEachMethod:
    def __init__(self):
        self.results = {}

    def recall(self, x):
        return self.results.get(tuple(x))

    def remember(self, x, result):
        self.results[tuple(x)] = result

    def __call__(self, x):
        if (result := self.recall(x)) is None:
            self.remember(x, result := energy(x))
        return result


@cached
class AnyAttributeThatChanges:
    def __setattr__(self, name, value):
        if name not in vars(self) or not np.array_equal(vars(self)[name], value):
            vars(self)[name] = value
            vars(self).pop("total", None)

    def __call__(self, x):
        self.point = x.copy()
        return vars(self).setdefault("total", energy(self.point))


@cached
def standard_cache():
    sine = functools.lru_cache(lambda v: math.sin(v))
    return lambda x: sine(x[0]) + sine(x[1]) + sine(x[2])


def check_gradient(f, **options):
    value, gradient = stadt.value_and_grad(f, backend="numpy", **options)(X)
    np.testing.assert_allclose([value, *gradient], [energy(X), *np.cos(X)], rtol=1e-12)


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_is_bypassed(name):
    f = CACHES[name]()
    f(X)
    check_gradient(f)
    check_gradient(f)  # which finds what the gradient call stored
    assert f(X) == pytest.approx(energy(X), rel=1e-12)


@pytest.mark.parametrize("name", ["keyed_by_bytes", "compared_by_norm", "DirtyFlag"])
def test_other_derivatives_bypass_it_too(name):
    f = CACHES[name]()
    f(X)
    np.testing.assert_allclose(stadt.jvp(f, (X,), (np.ones(3),))[1], np.cos(X).sum())
    np.testing.assert_allclose(stadt.hvp(f)(X, np.ones(3)), -np.sin(X))
    check_gradient(f, pipeline="O0")


class Wrapper:
    def __init__(self, state):
        self.state = state

    def __call__(self, x):
        if not np.array_equal(x, self.state.seen):
            self.state.seen, self.state.result = x.copy(), energy(x)
        return self.state.result


def test_a_new_object_may_hold_an_old_cache():
    state, used = Model(X), ValueAndSlope()
    Wrapper(state)(X)
    used(X)
    check_gradient(lambda x: Wrapper(state)(x))
    check_gradient(lambda x: copy.copy(used)(x))


def test_next_of_a_generator_expression_stops_at_its_first_item():
    def f(x):
        later = next((v * v for v in x for k in (0, 1) if k and v < 0), 0.0)
        return later + next((1 / k for k in (2, 0)), None) * x[0] + next((v for v in x if v > 9), 3.0)

    value, gradient = stadt.value_and_grad(f)(X)
    np.testing.assert_allclose([value, *gradient], [f(X), 0.5, 2 * X[1], 0.0])


def test_a_test_inside_a_loop_that_is_compiled_apart():
    class Comparing(LastPoint):
        def __call__(self, x):
            if self.last is None or changed_fields(types.SimpleNamespace(fields={"x": x}), self.last):
                self.last, self.result = types.SimpleNamespace(fields={"x": x.copy()}), energy(x)
            return self.result

    def changed_fields(new, old):
        changed = []
        for name in set(new.fields) & set(old.fields):
            if not np.array_equal(new.fields[name], old.fields[name]):
                changed.append(name)
        return changed

    f = Comparing(None)
    f(X)
    check_gradient(f)
    check_gradient(f, pipeline="O0")


class Counting:
    def __init__(self):
        self.misses, self.last, self.key, self.table = 0, None, None, {}

    def compute(self, x):
        self.misses += 1
        return energy(x)

    def by_last(self, x):
        if self.last is None or not np.array_equal(x, self.last):
            self.last, self.result = x.copy(), self.compute(x)
        return self.result

    def by_digest(self, x):
        if x.tobytes() != self.key:
            self.key, self.result = x.tobytes(), self.compute(x)
        return self.result

    def by_table(self, x):
        if x.tobytes() not in self.table:
            self.table[x.tobytes()] = self.compute(x)
        return self.table[x.tobytes()]


@pytest.mark.parametrize("name", ["by_last", "by_digest", "by_table"])
def test_what_the_same_call_stored_is_used(name):
    owner = Counting()
    method = getattr(owner, name)
    for calls in (1, 2):
        check_gradient(lambda x: (method(x) + method(x) + method(x)) / 3)
        assert owner.misses == calls
    check_gradient(lambda x: method(X.copy()) * 0 + method(x))


def test_a_table_keeps_its_order():
    owner = Counting()
    for scale in (2, 1, 3):
        owner.by_table(scale * X)
    before = list(owner.table.items())
    check_gradient(owner.by_table)
    assert list(owner.table.items()) == before


class Model:
    def __init__(self, w):
        self.w, self.seen = w, None

    def by_last(self):
        if self.seen is None or not np.array_equal(self.w, self.seen):
            self.seen, self.result = self.w.copy(), energy(self.w)
        return self.result

    @functools.cached_property
    def by_property(self):
        return energy(self.w)

    @functools.cache  # noqa: B019
    def by_method(self):
        return energy(self.w)


@pytest.mark.parametrize("read", [Model.by_last, lambda model: model.by_property, lambda model: model.by_method()])
def test_a_cache_in_the_differentiated_argument(read):
    model = Model(X.copy())
    read(model)
    np.testing.assert_allclose(stadt.grad(read)(model).w, np.cos(X))
    np.testing.assert_allclose(stadt.vjp(read, model)[1](1.0)[0].w, np.cos(X))


def test_a_property_that_no_longer_follows_its_fields_keeps_its_value():
    model = Model(X.copy())
    before, model.w = model.by_property, 2 * X
    value, gradient = stadt.value_and_grad(lambda model: model.by_property)(model)
    assert (value, gradient.by_property, gradient.w.any()) == (before, 1.0, False)


class Unrepeatable:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.empty()

    def empty(self):
        self.last, self.total, self.table, self.keys, self.results = None, 0.0, {}, [], []

    def draws(self, x):
        if not np.array_equal(x, self.last):
            self.last, self.result = x.copy(), energy(x) + self.rng.normal()
        return self.result

    def accumulates(self, x):
        if not np.array_equal(x, self.last):
            self.last, self.result = x.copy(), energy(x)
            self.total += self.result
        return self.total

    def noisy_table(self, x):
        if x.tobytes() not in self.table:
            self.table[x.tobytes()] = energy(x) + self.rng.normal()
        return self.table[x.tobytes()]

    def two_lists(self, x):
        key = tuple(x)
        if key not in self.keys:
            self.keys.append(key)
            self.results.append(energy(x))
        return self.results[self.keys.index(key)]


@pytest.mark.parametrize("name", ["draws", "accumulates", "noisy_table", "two_lists"])
def test_a_miss_that_would_change_the_value_is_refused_and_the_advice_works(name):
    owner = Unrepeatable()
    method = getattr(owner, name)
    value = method(X)
    with pytest.raises(stadt.StadtError, match=r"(?s)test_caches\.py:\d+: .*earlier call.*Empty the cache"):
        stadt.grad(method)(X)
    assert method(X) == value
    owner.empty()
    np.testing.assert_allclose(stadt.grad(lambda x: method(x) + method(x))(X), 2 * np.cos(X))
    np.testing.assert_allclose(stadt.grad(lambda x: getattr(Unrepeatable(), name)(x))(X), np.cos(X))


class NoCache:
    def __init__(self):
        self.best = self.previous = self.held = self.threshold = self.level = 0.5
        self.cell, self.speed = 0, 2.0
        self.prior, self.stalls, self.log = 0.5, 0, []
        self.table, self.sums, self.lowest = {0.5: 3.0}, {0.5: 3.0}, {0.5: 0.1}

    def set_threshold(self, threshold):
        self.threshold = threshold

    def running_maximum(self, x):
        if x > self.best:
            self.best = x
        return self.best + x

    def penalty(self, x):
        self.value = (x - self.prior) ** 2 + abs(x - self.prior) ** 3
        return self.value + x

    def at_a_threshold(self, x):
        if x == self.threshold:
            return x
        self.value = 7 * x
        return self.value

    def lookup(self, x):
        return x + self.table[x] if x in self.table else 0.0

    def sum_by_key(self, x):
        if x not in self.sums:
            self.sums[x] = 0.0 * x
        self.sums[x] += x
        return self.sums[x]

    def best_by_key(self, x):
        loss = x * x
        if x not in self.lowest or loss < self.lowest[x]:
            self.lowest[x] = loss
        return self.lowest[x] + x

    def lowest_at(self, x):
        return self.lowest.get(x)

    def set_lowest(self, x, loss):
        self.lowest[x] = loss

    def best_by_methods(self, x):
        lowest = self.lowest_at(x)
        if lowest is None or x * x < lowest:
            self.set_lowest(x, x * x)
        return self.lowest_at(x) + x

    def has_converged(self, loss):
        if abs(loss - self.previous) < 1e-9:
            return True
        self.previous = loss
        return False

    def convergence(self, x):
        return x if self.has_converged(x) else 7 * x

    def iteration(self, x):
        steps = 0
        while abs(x - self.level) > 1e-9:
            self.level, self.value = x, x * x
            steps += 1
        return x + steps

    def patience(self, x):
        if abs(x - self.previous) < 1e-9:
            self.stalls += 1
        else:
            self.stalls, self.previous = 0, x
        return x + self.stalls

    def dead_band(self, x):
        if abs(x - self.held) > 0.1:
            self.held = x
        return self.held + x

    def entering_a_cell(self, x):
        if int(x) != self.cell:
            self.cell, self.speed = int(x), 7 * x
        return x + self.speed

    def coarse_level(self, x):
        if round(x, 1) != self.level:
            self.level, self.speed = round(x, 1), 7 * x
        return x + self.speed

    def held_speed(self, x):
        if x != self.previous:
            self.speed = (x - self.previous) / 0.1
            self.previous = x
        return x + self.speed

    def log_of_changes(self, x):
        if x != self.previous:
            self.previous = x
            self.log.append(x)
        return x + len(self.log)


NO_CACHES = [
    "running_maximum", "penalty", "at_a_threshold", "lookup", "sum_by_key", "best_by_key", "convergence", "iteration",
    "patience", "dead_band", "log_of_changes", "entering_a_cell", "coarse_level", "held_speed",
    "best_by_methods",
]  # fmt: skip


@pytest.mark.parametrize("name", NO_CACHES)
def test_other_state_is_left_alone_and_costs_nothing(name):
    plain, compiled = NoCache(), NoCache()
    assert stadt.value_and_grad(getattr(compiled, name))(0.5) == (getattr(plain, name)(0.5), 1.0)
    assert vars(compiled) == vars(plain)
    assert not re.search("must_miss|note_refreshed|evict", stadt.source(getattr(NoCache(), name), 0.5))


class Stepper:
    def __init__(self):
        self.step = None

    def decay(self, step):
        if step != self.step:
            self.step, self.factor = step, math.exp(-step)
        return self.factor


def test_a_cache_keyed_by_data_costs_nothing():
    def f(x, step, stepper):
        return x * stepper.decay(2 * step)

    stepper = Stepper()
    f(3.0, 0.5, stepper)
    assert "must_miss" not in stadt.source(f, 3.0, 0.5, stepper)
    assert stadt.grad(f, 1)(3.0, 0.5, stepper) == pytest.approx(-6 / math.e)
    change = stadt.grad(lambda step, base: stepper.decay(step) - stepper.decay(base))
    assert change(1.0, 1.0) == pytest.approx(-1 / math.e)


def test_a_cache_that_the_function_makes_costs_nothing():
    def f(x):
        own = ValueAndSlope()
        return own(x) + own(x)

    assert "must_miss" not in stadt.source(f, X)
    used = ValueAndSlope()
    used(X)
    assert "must_miss" in stadt.source(used, X)


def test_options_that_are_set_by_name_are_no_cache():
    def configure(options, **given):
        for name, value in given.items():
            if name not in options or not np.array_equal(value, options.get(name)):
                options[name] = value

    def f(x, options):
        configure(options, depth=2 * x)
        return options["depth"] ** 2

    assert stadt.grad(f, pipeline="O0")(1.5, {"depth": 1.0}) == 12.0
