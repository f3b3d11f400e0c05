"""Dispatched code: it is triaged and compiled a bounded number of times, and no shortcut changes a result."""

import collections
import contextvars
import heapq
import logging
import random
import weakref

import numpy as np
import pytest
from checking import load_module

import stadt
from stadt.driver import dispatch
from stadt.runtime import reach, walked

QUICK = {"backend": "numpy", "pipeline": "O0"}


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **keywords: calls.append(1) or real(*args, **keywords))
    return calls


class Part:
    def __init__(self, k):
        self.k = k

    def energy(self, x):
        return self.k * x * x


def parts(classes, count):
    kinds = [type(f"Part{k}", (Part,), {}) for k in range(classes)]
    return [kinds[k % classes](0.5 + k % 7) for k in range(count)]


def total_energy(x, items):
    total, position = 0.0, 0
    while position < len(items):
        total += items[position].energy(x)
        position += random.Random(position).randint(1, 1)
    return total


def test_a_long_loop_is_triaged_no_more_than_a_short_one(monkeypatch):
    gradient, items, counts = stadt.grad(total_energy, backend="numpy"), parts(3, 400), []
    triaged = counted(monkeypatch, dispatch, "triage")
    for length in (100, 400):
        triaged.clear()
        assert gradient(1.5, items[:length]) == pytest.approx(3 * sum(item.k for item in items[:length]))
        counts.append(len(triaged))
    assert counts[1] <= counts[0] < 50


def energy_of(item, x):
    return item.energy(x)


def by_function(x, items):
    return sum([energy_of(item, x) for item in items])


@pytest.mark.parametrize("function", [total_energy, by_function])
def test_classes_beyond_the_bound_share_one_version(monkeypatch, function):
    monkeypatch.setattr(dispatch, "_MOST_VERSIONS", 3)
    compiled = counted(monkeypatch, dispatch.Dispatcher, "_compile")
    gradient, items = stadt.value_and_grad(function, backend="numpy"), parts(60, 120)
    first = gradient(1.5, items)
    assert first == pytest.approx((function(1.5, items), 3 * sum(item.k for item in items)))
    assert len(compiled) < 30
    assert gradient(1.5, items) == first


def test_a_class_that_gains_a_property_midway():
    class Box:
        pass

    def square(self):
        return self.side * self.side

    def f(x, boxes):
        total = 0.0
        for k, box in enumerate(boxes):
            box.side = x
            total = total + box.area
            if k == 40:
                Box.area = property(square)
        return total

    boxes = [Box() for _ in range(44)]
    for box in boxes:
        box.area = 1.0
    assert stadt.grad(f, **QUICK)(1.5, boxes) == 3 * 3.0


QUIET = logging.Logger("quiet")
QUIET.addHandler(logging.NullHandler())


def sampling(x, table, steps):
    draws, history = random.Random(0), []
    for _ in range(steps):
        history.append((x * draws.choice(table), "kept"))
        QUIET.error("%s", history[-1][0][0] * 2)
    return sum(value for value, _ in history)


def test_constant_data_is_walked_once(monkeypatch):
    table = [[float(k)] for k in range(300)]
    gradient = stadt.grad(lambda x, steps: sampling(x * np.ones(1), table, steps)[0], **QUICK)
    gradient(1.5, 3)
    opened = counted(monkeypatch, reach, "_contents")
    assert gradient(1.5, 40) == sampling(np.ones(1), table, 40)[0]
    assert len(opened) < 5 * len(table)


LIBRARY = """
import contextvars

SCALE = 1.0
CURRENT = contextvars.ContextVar("current", default=1.0)

class Table:
    def __init__(self):
        self.padding = [[float(k)] for k in range(100)]
        self.items, self.named, self.array, self.field = [1.0], {"a": 1.0}, __import__("numpy").ones(2), 1.0
        self.later = [1.0]

    def renew(self):
        self.later = [1.0]

    def adopt(self, other):
        self.later = other

    def product(self):
        stored = self.items[-1] * self.named["a"] * self.array[0] * self.field * self.later[-1]
        return stored * SCALE * CURRENT.get()

def rescale(value):
    global SCALE
    SCALE = value
"""


def appended(lib, table, x):
    table.items.append(x)


def by_key(lib, table, x):
    table.named["a"] = x


def by_update(lib, table, x):
    table.named.update(a=x)


def written(lib, table, x):
    table.array[0] = x


def written_in_a_loop(lib, table, x):
    for k in range(len(table.array)):
        table.array[k] = x


def assigned(lib, table, x):
    table.field = x


def through_vars(lib, table, x):
    vars(table)["field"] = x


def on_a_heap(lib, table, x):
    heapq.heappush(table.items, x)


def under_try(lib, table, x):
    try:
        print(end="")
        table.items += [x]
    except ValueError:
        pass


def into_a_new_part(lib, table, x):
    table.renew()
    table.later.append(x)


def into_an_adopted_list(lib, table, x):
    own = [1.0]
    table.adopt(own)
    table.product()
    own.append(x)


def into_a_list_that_was_active(lib, table, x):
    own = [x]
    print(*own[:0], end="")
    own.pop()
    own.append(1.0)
    table.adopt(own)
    table.product()
    own.append(x)


def as_a_global(lib, table, x):
    lib.rescale(x)


def among_active_globals(lib, table, x):
    lib.other = x
    table.product()
    vars(lib)["SCALE"] = x


def in_a_context_variable(lib, table, x):
    lib.CURRENT.set(x)


class Keeping(logging.Handler):
    def emit(self, record):
        self.table.field = record.args[0]


def by_a_log_handler(lib, table, x):
    lib.LOG.error("%s", x)


STORES = [
    appended, by_key, by_update, written, written_in_a_loop, assigned, through_vars, on_a_heap, under_try,
    into_a_new_part, into_an_adopted_list, into_a_list_that_was_active, as_a_global, among_active_globals,
    in_a_context_variable, by_a_log_handler,
]  # fmt: skip


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("floor") / "site-packages").mkdir()
    return load_module(folder, LIBRARY, "constant_tables")


def before_and_after(x, lib, table, store):
    total = 0.0
    for k in range(4):
        total = total + table.product()
        if k == 1:
            store(lib, table, x * x)
    return total


@pytest.mark.parametrize("store", STORES)
def test_a_store_into_constant_data_is_seen(lib, store):
    def arguments():
        table, handler = lib.Table(), Keeping()
        lib.SCALE, lib.LOG, handler.table = 1.0, logging.Logger("floor"), table
        lib.LOG.addHandler(handler)
        return lib, table, store

    gradient = stadt.value_and_grad(before_and_after, **QUICK)
    assert contextvars.copy_context().run(gradient, 1.5, *arguments()) == (2 + 2 * 2.25, 6.0)
    if store in (appended, written):
        assert stadt.jvp(lambda x: before_and_after(x, *arguments()), (1.5,), (1.0,))[1] == 6.0


def among_other_stores(x, lib, table, store, boxes):
    total = 0.0
    for k, box in enumerate(boxes):
        table.product()
        box[0] = x
        if k == 9:
            store(lib, table, x * x)
        total = total + table.product()
    return total


@pytest.mark.parametrize("store", [appended, by_key, written, assigned, into_a_new_part, into_an_adopted_list])
def test_large_data_is_compared_after_a_store_and_a_change_is_seen(lib, monkeypatch, store):
    table = lib.Table()
    lib.SCALE, table.padding = 1.0, [[float(k)] for k in range(3000)]
    compared = counted(monkeypatch, walked.Walked, "exits")
    boxes = collections.deque([0.0] for _ in range(12))
    assert stadt.value_and_grad(among_other_stores, **QUICK)(1.5, lib, table, store, boxes) == (9 + 3 * 2.25, 9.0)
    assert len(compared) > 5


def test_constant_data_is_not_kept_alive_where_that_would_show(lib):
    class Watched:
        pass

    def f(x, table, reference):
        table.product()
        table.renew()
        return x * (2.0 if reference() is None else 3.0)

    table, watched = lib.Table(), Watched()
    table.later, reference, lib.SCALE = [watched, 1.0], weakref.ref(watched), 1.0
    del watched
    assert stadt.grad(f, **QUICK)(1.5, table, reference) == 2.0


def test_a_defaultdict_whose_factory_computes():
    def f(x):
        tables, total = [collections.defaultdict(float), collections.defaultdict(lambda: x * x)], 0.0
        for k in range(40):
            total = total + random.choice([tables[k % 2]])[f"key{k}"]
        return total + len(tables[0])

    assert stadt.value_and_grad(f, **QUICK)(1.5) == (20 * 2.25 + 20, 20 * 3.0)
