"""A cache is found however far apart its parts are, and equal keys keep their own derivatives."""

import bisect
import contextlib
import importlib
import math
import operator
import types

import numpy as np
import pytest

import stadt
from stadt.runtime.caches import marks

X = np.array([0.3, -1.2, 0.8])
CACHES = {}


def energy(x):
    return np.sum(np.sin(x))


def cached(make):
    """`make` returns `energy` behind an empty cache."""
    CACHES[make.__name__] = make
    return make


class Keeping:
    point = np.ones(3)

    def keep(self, x):
        self.point, self.result = x.copy(), energy(x)
        return self.result


@cached
class FarApart(Keeping):
    def first(self, x):
        self.second(x)

    def second(self, x):
        self.third(x)

    def third(self, x):
        self.fourth(x)

    def fourth(self, x):
        self.keep(x)

    def __call__(self, x):
        if not np.array_equal(x, self.point):
            self.first(x)
        return self.result


def unless_same(new, old, action):
    if old is None or not np.array_equal(new, old):
        action(new)


@cached
def joined_by_a_callback():
    state = types.SimpleNamespace(at=None)

    def store(x):
        state.at, state.out = x.copy(), energy(x)

    def f(x):
        unless_same(x, state.at, store)
        return state.out

    return f


@cached
class MethodChosenByName(Keeping):
    def __call__(self, x, action="keep"):
        if np.linalg.norm(x - self.point):
            getattr(self, action)(x)
        return self.result


@cached
class OutcomePassedOn(Keeping):
    def read(self, x, is_stale):
        return self.keep(x) if is_stale else self.result

    def __call__(self, x):
        return self.read(x, np.max(np.abs(x / self.point - 1)) > 1e-12)


@cached
class ResultOrNone(Keeping):
    def recall(self, x):
        return self.result if all(map(operator.eq, x, self.point)) else None

    def __call__(self, x):
        return self.recall(x) or self.keep(x)


@cached
class MissRaises(Keeping):
    def recall(self, x):
        if not np.allclose(x, self.point):
            raise LookupError
        return self.result

    def __call__(self, x):
        try:
            return self.recall(x)
        except LookupError:
            return self.keep(x)


@cached
class GivenItsTest(Keeping):
    def __init__(self, is_same=np.array_equal):
        self.is_same = is_same

    def __call__(self, x):
        return self.result if self.is_same(x, self.point) else self.keep(x)


@cached
class FlagsInADict:
    def __init__(self):
        self.position, self.stale = np.zeros(3), {"total": True}

    def move(self, x):
        has_moved, self.position = not np.allclose(x, self.position), x.copy()
        for name in self.stale:
            self.stale[name] |= has_moved

    def __call__(self, x):
        self.move(x)
        if self.stale["total"]:
            self.total, self.stale["total"] = energy(self.position), False
        return self.total


@cached
class IndicesOfWhatMoved:
    def __init__(self):
        self.before, self.sines = np.zeros(3), np.zeros(3)

    def __call__(self, x):
        moved = np.where(x != self.before)[0]
        self.sines[moved], self.before = np.sin(x[moved]), x.copy()
        return self.sines.sum()


@cached
def sorted_lists():
    keys, sines = [], []

    def sine(v):
        k = bisect.bisect_left(keys, v)
        if k == len(keys) or keys[k] != v:
            keys.insert(k, v)
            sines.insert(k, math.sin(v))
        return sines[k]

    return lambda x: sine(x[0]) + sine(x[1]) + sine(x[2])


def fetch(entries, key):
    return entries.get(key)


def deposit(entries, key, value):
    entries[key] = value


@cached
def table_passed_to_helpers():
    known = {}

    def f(x):
        if (result := fetch(known, tuple(x))) is None:
            deposit(known, tuple(x), result := energy(x))
        return result

    return f


class Archive:
    def __init__(self):
        self.files = {}

    def has(self, name):
        return self.lists(name)

    def lists(self, name):
        return name in self.files

    def dump(self, name, value):
        deposit(self.files, name, value)


@cached
def text_passed_to_an_archive():
    archive = Archive()

    def f(x):
        if not archive.has(name := str(x.tolist())):
            archive.dump(name, energy(x))
        return archive.files[name]

    return f


@cached
def missing_keys_first():
    sines = {}

    def f(x):
        for v in set(x) - sines.keys():
            sines[v] = math.sin(v)
        return sum(sines[v] for v in x)

    return f


@cached
class DigestInAnAttribute:
    done = None

    def load(self, x):
        self.weights, self.tag = x.copy(), hash(tuple(x))

    def __call__(self, x):
        self.load(x)
        if self.tag != self.done:
            self.done, self.answer = self.tag, energy(self.weights)
        return self.answer


@cached
class Observed:
    def __init__(self):
        self.value, self.observers = np.zeros(3), [self.observe]

    def notify(self):
        for observer in self.observers:
            observer()

    def observe(self):
        self.derived = energy(self.value)

    def __call__(self, x):
        old, self.value = self.value, x.copy()
        if not np.array_equal(old, x):
            self.notify()
        return self.derived


@cached
class ListOfRecords:
    def __init__(self):
        self.records = []

    def find(self, x):
        for record in self.records:
            if np.allclose(record.x, x):
                return record

    def __call__(self, x):
        if (record := self.find(x)) is None:
            self.records.append(record := types.SimpleNamespace(x=x.copy(), f=energy(x)))
        return record.f


@cached
class DigestFromTheCaller:
    label = None

    def labelled(self, label, x):
        if label != self.label:
            self.label, self.outcome = label, energy(x)
        return self.outcome

    def __call__(self, x):
        return self.labelled("%r %r %r" % tuple(x), x)  # noqa: UP031


@cached
class NeitherBelowNorAbove(Keeping):
    def __call__(self, x):
        return self.keep(x) if (x < self.point).any() or (x > self.point).any() else self.result


@cached
class ToldByAContextManager(Keeping):
    @contextlib.contextmanager
    def at(self, x):
        yield np.array_equal(x, self.point)

    def __call__(self, x):
        with self.at(x) as is_current:
            return self.result if is_current else self.keep(x)


class Boxed:
    def __init__(self, array):
        self.array = array.copy()

    def __hash__(self):
        return hash(tuple(self.array))

    def __eq__(self, other):
        return np.array_equal(self.array, other.array)


def keyed_by(key_of):
    table = {}

    def f(x):
        if (key := key_of(x)) not in table:
            table[key] = energy(x)
        return table[key]

    return f


CACHES |= {"boxed": lambda: keyed_by(Boxed), "text": lambda: keyed_by(lambda x: repr(x.tolist()))}


def check(f, x, expected):
    value, gradient = stadt.value_and_grad(f, backend="numpy")(x)
    np.testing.assert_allclose([value, *gradient], [f(x), *expected], rtol=1e-12)


@pytest.mark.parametrize("name", CACHES)
def test_neither_an_earlier_call_nor_an_equal_key_lends_its_derivative(name):
    f, constant = CACHES[name](), X.copy()
    f(X)
    check(lambda x: f(x[:3]) + 2 * f(x[3:]) + 4 * f(constant), np.tile(X, 2), [*np.cos(X), *2 * np.cos(X)])


BASE = """
import numpy as np

class Base:
    seen = None

    def __call__(self, x):
        if self.seen is None or not np.array_equal(x, self.seen):
            self.refresh(x)
        return self.found
"""


def test_a_base_class_tests_and_a_subclass_elsewhere_stores(tmp_path, monkeypatch):
    (tmp_path / "caching_base.py").write_text(BASE)
    monkeypatch.syspath_prepend(tmp_path)

    class Model(importlib.import_module("caching_base").Base):
        def refresh(self, x):
            self.seen, self.found = x.copy(), energy(x)

    model = Model()
    model(X)
    check(model, X, np.cos(X))


class Objective(Keeping):
    def __init__(self):
        self.tabulated = {}

    def recomputes(self, x):
        return self.result if np.array_equal(x, self.point) else energy(x)

    def approximates(self, x):
        return self.result if np.array_equal(x, self.point) else np.sin(x).sum()

    def tabulate(self, x):
        self.tabulated[tuple(x)] = energy(x)

    def looks_up(self, x):
        return self.tabulated[tuple(x)] if tuple(x) in self.tabulated else energy(x)


def test_a_cache_that_only_another_entry_point_fills():
    objective = Objective()
    objective.keep(X)
    objective.tabulate(X)
    check(objective.recomputes, X, np.cos(X))
    for name in ("approximates", "looks_up"):
        with pytest.raises(stadt.StadtError, match=r"(?s)test_cache_flow\.py:\d+: .*stored.*Empty the cache"):
            stadt.grad(getattr(objective, name))(X)
        check(getattr(Objective(), name), X, np.cos(X))


def local_table(x):
    sines, total = {}, 0.0
    for k, v in enumerate(x):
        if v not in sines:
            sines[v] = np.sin(v)
        total += (k + 1) * sines[v]
    return total


def local_variables(x):
    last, sine, total = -1.0, 0.0, 0.0
    for k in range(len(x)):
        if abs(x[k] - last) > 1e-12:
            last, sine = x[k], np.sin(x[k])
        total += (k + 1) * sine
    return total


def reused_buffer(x):
    cache, work, total = FarApart(), np.empty(1), 0.0
    cache.point = None
    for k in range(len(x)):
        work[:] = x[k]
        total += (k + 1) * cache(work)
    work[:] = 1.0
    return total + cache(work)


def key_from_the_loop_variable(x):
    sines, total = {}, 0.0
    for k in range(len(x)):
        rolled = np.roll(x, -k)
        if (key := str(rolled.tolist())) not in sines:
            sines[key] = np.sin(rolled[0])
        total += (k + 1) * sines[key]
    return total


def constants_as_keys(x):
    sines = {}

    def sine(v):
        if v not in sines:
            sines[v] = math.sin(v)
        return sines[v]

    return sine(x[0]) - sine(1) + 2 * sine(x[1]) - sine(1.0) + 3 * sine(x[2])


@pytest.mark.parametrize(
    "f", [local_table, local_variables, reused_buffer, key_from_the_loop_variable, constants_as_keys]
)
def test_equal_elements_are_kept_apart(f):
    check(f, np.ones(3), np.cos(1) * np.arange(1, 4))


def test_other_derivatives_keep_them_apart_too():
    ones, weights = np.ones(3), np.arange(1, 4)
    assert stadt.jvp(reused_buffer, (ones,), (weights * 1.0,))[1] == pytest.approx(14 * np.cos(1))
    np.testing.assert_allclose(stadt.hvp(local_table, backend="numpy")(ones, ones), -np.sin(1) * weights)


def test_a_table_that_is_built_with_equal_keys_is_refused():
    def f(x):
        sines = {v: np.sin(v) for v in x}
        return sum(sines[v] for v in x)

    check(f, X, np.cos(X))
    with pytest.raises(stadt.StadtError, match="equal key"):
        stadt.grad(f)(np.ones(3))


@pytest.mark.parametrize("key_of", [lambda n, p: n, lambda n, p: (n, p), lambda n, p: f"{n} {p!r}"])
def test_a_memoised_recursion_computes_each_entry_once(key_of):
    computed = []

    def f(p):
        table = {}

        def ways(n, p):
            if (key := key_of(n, p)) not in table:
                computed.append(n)
                table[key] = p if n < 2 else ways(n - 1, p) + ways(n - 2, p)
            return table[key]

        return ways(30, p)

    assert stadt.grad(f)(0.5) == 1346269
    assert sorted(computed) == [*range(31)]


def lattice(up, steps, key_of):
    table = {}

    def worth(step, ups, price):
        if step == steps:
            return price
        if (key := key_of(step, ups, price)) not in table:
            table[key] = worth(step + 1, ups + 1, price * up) + worth(step + 1, ups, price / up)
        return table[key]

    return worth(0, 0, 1.0)


def test_a_recursion_that_would_not_end_is_refused_and_the_advice_works(monkeypatch):
    monkeypatch.setattr(marks, "_MOST_REPEATS", 50)
    gradient = stadt.grad(lattice)
    by_price, by_count = lambda step, ups, price: (step, price), lambda step, ups, price: (step, ups)
    assert gradient(2.0, 4, by_price) == pytest.approx(4 * 2.5**3 * 0.75)
    with pytest.raises(stadt.StadtError, match=r"(?s)equal keys.*whole number"):
        gradient(2.0, 20, by_price)
    assert gradient(2.0, 20, by_count) == pytest.approx(20 * 2.5**19 * 0.75)


class Relay:
    def __init__(self):
        self.signal = self.level = self.since = 0.0

    def step(self, signal, time):
        if signal != self.signal:
            self.signal, self.since, self.level = signal, time, signal * time
        return self.level + (time - self.since)


def test_a_signal_that_saturates_keeps_the_time_of_its_last_change():
    def f(x):
        relay = Relay()
        return sum(relay.step(min(x[0] * k, 1.0), float(k)) for k in range(1, 7))

    check(f, np.array([0.4]), [5.0])


class Root:
    def sweep(self, a):
        self.old, self.z = self.z, 0.5 * (self.z + a / self.z)
        self.residual = self.z * self.z - a

    def note(self):
        self.is_done = abs(self.z - self.old) < 1e-14

    def by_flag(self, x):
        self.z, self.is_done = 1.0, False
        while not self.is_done:
            self.sweep(x[0])
            self.note()
        return self.z + 0 * self.residual

    def improved(self, a):
        new = 0.5 * (self.z + a / self.z)
        if abs(new - self.z) < 1e-15:
            return new
        self.z, self.residual = new, new * new - a
        return self.improved(a)

    def by_recursion(self, x):
        self.z = 1.0
        return self.improved(x[0])


@pytest.mark.parametrize("name", ["by_flag", "by_recursion"])
def test_an_iteration_still_ends(name):
    check(getattr(Root(), name), np.array([4.0]), [0.25])


def behind(is_same):
    kept = Keeping()

    def f(x):
        if not is_same(x, kept.point):
            kept.keep(x)
        return kept.result

    return f


def by_assertion(a, b):
    try:
        np.testing.assert_array_equal(a, b)
    except AssertionError:
        return False
    return True


def by_an_inner_check(a, b):
    def require():
        if np.any(a != b):
            raise ValueError

    try:
        require()
    except ValueError:
        return False
    return True


BYPASSED = {
    "both orders": lambda a, b: np.all((a <= b) & (a >= b)),
    "band": lambda a, b: all(q - 1e-12 <= p <= q + 1e-12 for p, q in zip(a, b)),
    "range": lambda a, b: np.ptp([a, b], axis=0).max() == 0,
    "ratio": lambda a, b: np.all(a / b == 1),
    "logarithm": lambda a, b: np.abs(np.log(a / b)).max() < 1e-12,
    "rounded": lambda a, b: not np.round(a - b, 12).any(),
    "inner check": by_an_inner_check,
}
REFUSED = {
    "assertion": by_assertion,
    "subset": lambda a, b: set(a) <= set(b),
    "members": lambda a, b: np.isin(a, b).all(),
    "likeness": lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b) > 1 - 1e-14,
}


@pytest.mark.parametrize("name", [*BYPASSED, *REFUSED])
def test_sameness_however_it_is_spelled(name):
    f, x = behind((BYPASSED | REFUSED)[name]), np.abs(X)
    check(f, x, np.cos(x))
    with pytest.raises(stadt.StadtError, match="stored earlier") if name in REFUSED else contextlib.nullcontext():
        check(f, x, np.cos(x))


def test_a_wide_band_holds_its_result():
    f = behind(lambda a, b: np.all((b - 0.1 < a) & (a < b + 0.1)))
    f(X)
    check(f, X, np.zeros(3))
