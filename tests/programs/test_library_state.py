"""Where a file is installed changes nothing, whether it is a lone module or part of a package of any size."""

import builtins
import importlib
import itertools
import math
import sys
import textwrap
import threading

import numpy as np
import pytest

import stadt
from stadt.runtime import reach
from stadt.runtime.packages import is_in_large_package

SOURCE = """
import contextlib
import functools
import heapq

import numpy as np

TABLE, OTHER, SHARED, NESTED = {}, {}, {}, {"inner": []}
WORK = np.zeros(3)
CROWDED, BURIED, MEMBERS, HOOKS = {k: [0.5] for k in range(400)}, [[0.0], np.zeros(2)], [], []
SCALE = 1.0
COUNT = 0.0
CHOSEN = None


class Settings:
    scale = 1.0
    history = []

    def set(self, x):
        self.scale = x

    @classmethod
    def set_for_all(cls, x):
        cls.common = x


DEFAULT = Settings()


def reader(function):
    return lambda: function() + FILLER[0]()


def remember(x):
    TABLE["x"] = x


def rebind(x):
    global REBOUND
    REBOUND = x


def choose(settings):
    global CHOSEN
    CHOSEN = settings


def other_table():
    return OTHER


def default(x=None, kept=[]):
    if x is not None:
        kept[:] = [x]
    return kept[0] + FILLER[0]()


def _pair():
    kept = None

    def put(x):
        nonlocal kept
        kept = x

    return put, lambda: kept


put, _get = _pair()
table, other, shared = reader(lambda: TABLE["x"]), reader(lambda: OTHER["x"]), reader(lambda: SHARED["x"])
nested, rebound, scale = reader(lambda: NESTED["inner"][-1]), reader(lambda: REBOUND), reader(lambda: SCALE)
work, chosen, cell = reader(lambda: WORK[1]), reader(lambda: CHOSEN.scale), reader(_get)
of_class, common = reader(lambda: Settings.scale), reader(lambda: Settings.common)
history, of_default = reader(lambda: Settings.history[-1]), reader(lambda: DEFAULT.scale)
of_function = reader(lambda: remember.last)
constant = reader(lambda: 2.0)


def _read_buried():
    return BURIED[0][0] + BURIED[1][1]


def _join(member):
    MEMBERS[:] = [member]


def _leave():
    return MEMBERS.pop().scale


def _hook(function):
    HOOKS[:] = [function]


def _run_hook():
    return HOOKS[0]()


class Deep:
    # No function that compiled code calls names their variables.

    buried, join, leave, hook, run_hook = map(staticmethod, (_read_buried, _join, _leave, _hook, _run_hook))


crowded, buried = reader(lambda: CROWDED[7][0]), reader(lambda: Deep.buried())
member, hooked = reader(lambda: Deep.leave()), reader(lambda: Deep.run_hook())


def join(member):
    Deep.join(member)
    return FILLER[0]()


def hook(function):
    Deep.hook(function)
    return FILLER[0]()


def count():
    global COUNT
    COUNT += 1.0


def rows(array):
    for k in range(len(array)):
        yield array[k]


@contextlib.contextmanager
def doubling(box):
    yield
    box[0] = 2 * box[0]


class Point:
    def __init__(self, x):
        self.x = x

    @functools.cached_property
    def square(self):
        return self.x * self.x

    def __lt__(self, other):
        return self.square < other.square

    def __repr__(self):
        return f"Point({self.square})"

    def __hash__(self):
        return hash(self.square)


class Deposit:
    def __init__(self, account, amount):
        self.account, self.amount = account, amount

    def __del__(self):
        self.account[0] += self.amount
"""
FUNCTIONS = {"module": 50, "package": 50, "large package": 900}
serial = itertools.count()


@pytest.fixture(scope="module", params=[("src", "large package"), *(("site-packages", kind) for kind in FUNCTIONS)])
def lib(request, tmp_path_factory):
    """Each reader also names a chain of functions, and a large package has much data that nothing uses."""
    (place, kind), name = request.param, f"tally_{next(serial)}"
    filler = "".join(f"def f{k}():\n    return f{k + 1}() if COUNT < 0 else 0.0\n" for k in range(FUNCTIONS[kind]))
    filler += "FILLER = (f0,)\n" + "UNUSED = [[0.5] for _ in range(3000)]\n" * (kind == "large package")
    folder = tmp_path_factory.mktemp("project") / place
    file = folder / (f"{name}.py" if kind == "module" else f"{name}/__init__.py")
    file.parent.mkdir(parents=True)
    file.write_text(textwrap.dedent(SOURCE) + filler)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module(name)
    del sys.modules[name]


def slope(f, x=1.5):
    return stadt.grad(f, backend="numpy")(x)


def chosen(lib, x):
    lib.choose(settings := lib.Settings())
    settings.scale = x


def through_alias(lib, x):
    alias = lib.SHARED
    alias["x"] = x


def into_workspace(lib, x):
    lib.WORK[:] = x


def on_class(lib, x):
    lib.Settings.scale = x


def on_function(lib, x):
    lib.remember.last = x


STORES = {
    "table": lambda lib, x: lib.remember(x),
    "rebound": lambda lib, x: lib.rebind(x),
    "other": lambda lib, x: lib.other_table().update(x=x),
    "nested": lambda lib, x: lib.NESTED["inner"].append(x),
    "scale": lambda lib, x: setattr(lib, "SCALE", x),
    "common": lambda lib, x: lib.Settings.set_for_all(x),
    "history": lambda lib, x: lib.Settings.history.append(x),
    "of_default": lambda lib, x: lib.DEFAULT.set(x),
    "cell": lambda lib, x: lib.put(x),
    "default": lambda lib, x: lib.default(x),
    "chosen": chosen,
    "shared": through_alias,
    "work": into_workspace,
    "of_class": on_class,
    "of_function": on_function,
}


@pytest.mark.parametrize("name", STORES)
def test_a_number_in_a_librarys_state_keeps_its_derivative(lib, name):
    store, read = STORES[name], getattr(lib, name)

    def f(x):
        before = lib.constant()
        store(lib, x)
        return before * x + 3 * (lambda: read())()

    gradient = stadt.grad(f, backend="numpy", pipeline="O0")
    assert [gradient(1.5), gradient(1.5)] == [5.0, 5.0]


@pytest.mark.parametrize(("name", "key"), [("crowded", 7), ("buried", 0), ("buried", 1)])
def test_a_variable_that_is_stored_to_under_another_name(lib, name, key):
    alias, read = getattr(lib, name.upper())[key], getattr(lib, name)

    def f(x):
        before = lib.constant()
        alias[-1] = x
        return before * x + 3 * read()

    gradient = stadt.grad(f, backend="numpy")
    assert [gradient(1.5), gradient(1.5)] == [5.0, 5.0]


@pytest.mark.exhaustive
def test_a_second_derivative_through_such_a_variable(lib):
    alias = lib.BURIED[0]

    def f(x):
        alias[0] = x
        return x * lib.buried()

    assert stadt.grad(stadt.grad(f, backend="numpy"), backend="numpy")(1.5) == 2.0


def test_an_object_that_a_library_holds_only_for_a_while(lib):
    def f(x, settings):
        settings.scale = x
        lib.constant()
        settings.scale = 0.0
        lib.join(settings)
        settings.scale = 3 * x
        return lib.member()

    assert slope(lambda x: f(x, lib.Settings())) == 3.0


def test_a_callback_that_a_library_has_kept(lib):
    theta = 0.0
    lib.hook(lambda: theta)

    def f(x):
        nonlocal theta
        theta = 3 * x
        return lib.hooked()

    assert slope(f) == 3.0
    lib.hook(None)


def test_a_call_that_changes_a_librarys_constant_is_seen(lib):
    def f(x):
        before = lib.COUNT
        lib.count()
        return x * (lib.COUNT - before)

    assert slope(f) == 1.0


def test_generators_see_what_becomes_active_later(lib):
    def iterated(x):
        array = np.ones(2)
        rows = lib.rows(array)
        first = next(rows)
        array[1] = 3 * x
        return first * next(rows)

    def managed(x):
        box = [0.0]
        with lib.doubling(box):
            box[0] = x
        return box[0]

    assert slope(managed) == 2.0
    if is_in_large_package(lib):  # its other generators start untouched
        with pytest.raises(stadt.StadtError):
            slope(iterated)
    else:
        assert slope(iterated) == 3.0


@pytest.mark.parametrize("ask", [sorted, repr, lambda points: hash(points[0])])
def test_a_method_that_c_calls_keeps_a_derivative(lib, ask):
    def f(x):
        points = [lib.Point(x), lib.Point(2 * x)]
        ask(points)
        return points[0].square

    assert slope(f) == 3.0


def test_a_finaliser_is_refused(lib):
    def f(x):
        account = [x]
        lib.Deposit(account, x * x)
        return account[0]

    with pytest.raises(stadt.StadtError, match="a __del__ makes this change"):
        slope(f)


def test_a_package_is_not_followed_for_a_call_that_meets_nothing(lib, monkeypatch):
    def f(x):
        return x * lib.constant()

    gradient, followed, named_by = stadt.grad(f, backend="numpy", pipeline="O0"), [], reach._named_by
    assert gradient(1.5) == 2.0
    monkeypatch.setattr(reach, "_named_by", lambda function: followed.append(function) or named_by(function))
    assert gradient(1.5) == 2.0
    assert (lib.f30 in followed) == (not lib.__package__)
    assert is_in_large_package(lib) == (hasattr(lib, "UNUSED") and "site-packages" in lib.__file__)


def on_module(x):
    math.stadt_test = x
    return lambda: math.stadt_test


def in_builtins(x):
    builtins.stadt_test = x
    return lambda: stadt_test  # noqa: F821


def on_thread(x):
    threading.current_thread().stadt_test = x
    return lambda: threading.current_thread().stadt_test


@pytest.mark.parametrize("store", [on_module, in_builtins, on_thread])
def test_the_standard_librarys_state_may_hold_a_number(store, monkeypatch):
    for owner in math, builtins, threading.current_thread():
        monkeypatch.setattr(owner, "stadt_test", 0.0, raising=False)
    assert stadt.grad(lambda x: x + 2 * store(x)(), backend="numpy", pipeline="O0")(1.5) == 3.0


def test_a_variable_that_is_stored_to_again_after_it_was_found_constant(lib):
    alias = lib.BURIED[0]

    def f(x):
        total = 0.0
        for _ in range(4):
            total = total + 0 * lib.constant()
            alias.insert(0, x)
            total = total + lib.buried()
            alias.pop(0)
        return total

    assert stadt.grad(f, backend="numpy", pipeline="O0")(1.5) == 4.0
