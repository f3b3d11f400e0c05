"""Containers and objects that are kept in columns: the loops are typed, and no program can tell."""

import collections
import copy
import heapq
import types

import numpy as np
import pytest
from checking import check, slope
from pooled_programs import PROGRAMS, Node, in_order, planted, weighed
from random_state import assert_same, describe

import stadt

X = np.array([0.31, 0.52, 0.18, 0.93, 0.47, 0.66, 0.74])
DIRECTION = np.cos(np.arange(7.0))
NUMPY = {"backend": "numpy"}
SEVERAL_MODES = ("ratings_by_name", "bodies_from_outside", "agents_that_are_changed", "search_tree")


def state_of(objects):
    return describe({"given": objects})[0]


def assert_agrees(function, given, derivative):
    """`derivative` gives the value and the slope along DIRECTION."""
    plain, compiled = given(), given()
    expected = function(X.copy(), *plain)
    value, found = derivative(*compiled)
    assert value == pytest.approx(expected, rel=1e-10)
    assert found == pytest.approx(slope(lambda t: function(X + t * DIRECTION, *given()), 1e-5), rel=1e-6)
    assert_same(state_of(compiled), state_of(plain))


def by_gradient(function, **options):
    def derivative(*given):
        value, gradient = stadt.value_and_grad(function, **options)(X, *given)
        return value, gradient @ DIRECTION

    return derivative


def is_typed(function, *args):
    return "ledger" not in stadt.source(function, *args, **NUMPY)


@pytest.mark.parametrize(("function", "given"), PROGRAMS, ids=[function.__name__ for function, _ in PROGRAMS])
def test_the_loop_is_typed_and_right(function, given):
    is_native = function.__name__ in SEVERAL_MODES
    assert_agrees(function, given, by_gradient(function, backend="native" if is_native else "numpy"))
    assert is_typed(function, X, *given())


@pytest.mark.parametrize("name", SEVERAL_MODES[:3])
def test_derivatives_cross_into_and_out_of_pools(name):
    function, given = next(pair for pair in PROGRAMS if pair[0].__name__ == name)

    def twice(x, *objects):
        first = function(x, *objects)
        print(end="")
        return first + function(np.sin(x), *objects)

    def forward(*objects):
        return stadt.jvp(twice, (X, *objects), (DIRECTION, *[None] * len(objects)), **NUMPY)

    assert_agrees(twice, given, by_gradient(twice, **NUMPY))
    assert_agrees(twice, given, forward)


def cells(count=12):
    return [types.SimpleNamespace(level=0.1 * k, row=np.array([1.0, k])) for k in range(count)]


def stirred(x, items, boss):
    for value in x:
        for item in items:
            item.level = np.sin(item.level + value * boss.level)
            item.row *= 1 + 0.1 * value
        boss.level += 0.1 * boss.row[1]
    return sum(item.level * item.row[1] for item in items)


def with_second_names(change):
    def given():
        items, boss = cells(), cells(2)[1]
        return items, change(items, boss) or boss

    return given


SECOND_NAMES = {
    "none": lambda items, boss: None,
    "an item by name": lambda items, boss: items[3],
    "an item twice": lambda items, boss: items.append(items[2]),
    "one array in two items": lambda items, boss: setattr(items[1], "row", items[2].row),
    "an array by name": lambda items, boss: setattr(boss, "row", items[2].row),
    "a view": lambda items, boss: setattr(items[1], "row", items[2].row[::-1]),
    "an int among floats": lambda items, boss: setattr(items[1], "level", 1),
}


@pytest.mark.parametrize("name", SECOND_NAMES)
def test_other_data_is_noticed_by_the_guard(name):
    derivative = by_gradient(stirred, **NUMPY)
    derivative(cells(), cells(2)[1])
    assert_agrees(stirred, with_second_names(SECOND_NAMES[name]), derivative)


def test_an_exception_leaves_what_plain_python_leaves():
    def drained(x, queue, log):
        for value in x:
            log.append({"took": queue.popleft() * value})
        return sum(row["took"] for row in log)

    plain = collections.deque([1.0, 2.0]), []
    compiled = copy.deepcopy(plain)
    with pytest.raises(IndexError):
        drained(X, *plain)
    with pytest.raises(IndexError, match="empty deque"):
        stadt.grad(drained, **NUMPY)(X, *compiled)
    assert_same(state_of(compiled), state_of(plain))


def test_a_heap_ends_in_the_order_that_heapq_gives():
    def queued(x, heap):
        for k in range(60):
            heapq.heappush(heap, ((7 * k) % 5, x[k % 7]))
            if k % 3 == 2:
                heapq.heappushpop(heap, (heapq.heappop(heap)[0] + 1, x[0] * 1.01))
        return sum(k * value for k, (_, value) in enumerate(heap))

    assert_agrees(queued, lambda: ([],), by_gradient(queued, **NUMPY))
    assert is_typed(queued, X, [])


def test_calls_of_other_sizes_find_room():
    def squares(x):
        rows = [[value] * 2 for value in x]
        return sum(row[0] * row[-1] for row in rows)

    gradient = stadt.grad(squares)
    for length in (5, 20_000, 3, 900):
        x = np.linspace(0.0, 1.0, length)
        np.testing.assert_allclose(gradient(x), 2 * x)


def test_an_int_that_no_column_holds_keeps_its_value():
    def grown(x):
        rows = [{"n": 3}]
        for _ in x:
            rows.append({"n": rows[-1]["n"] ** 2})
        return x[0] * (rows[-1]["n"] % 1000)

    assert stadt.grad(grown)(X)[0] == 3**128 % 1000


def test_a_recursion_past_the_limit_raises():
    def chain(length):
        node = None
        for _ in range(length):
            node = Node(1.0, node)
        return node

    gradient = stadt.grad(lambda x, root: weighed(root, x))
    assert gradient(1.0, chain(300)) == 300
    loop = Node(1.0)
    loop.left = loop
    with pytest.raises(RecursionError):
        gradient(1.0, loop)


def test_a_change_to_a_differentiated_list_is_not_seen_by_the_caller():
    def shuffled(rows):
        for k in range(20):
            rows[k % 3].append(rows[(k + 1) % 3].pop(0) * 1.1)
        return sum(row[0] * len(row) for row in rows)

    rows = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
    check(shuffled, rows, configurations=[NUMPY], second_order=False)
    stadt.grad(shuffled)(rows)
    assert rows == [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]


def test_pooled_objects_as_auxiliary_results():
    def simulate(x):
        rows, last = [], None
        for k in range(30):
            last = {"step": k, "level": x[k % 7] * (rows[-1]["level"] + 1 if rows else 1.0)}
            rows.append(last)
        return sum(row["level"] for row in rows), (rows, last)

    (value, (rows, last)), gradient = stadt.value_and_grad(simulate, has_aux=True, **NUMPY)(X)
    assert (value, (rows, last)) == simulate(X) and last is rows[-1]
    assert gradient @ DIRECTION == pytest.approx(slope(lambda t: simulate(X + t * DIRECTION)[0]))


def pairs_of_nodes(x, root):
    return sum(a.value * b.value**2 * x[0] for a in in_order(root) for b in in_order(a.left))


def depths(node):
    if node is not None:
        yield 0
        for depth in depths(node.left):
            yield depth + 1


def items_changed_on_the_way(x, root):
    return sum(x[depth] for depth in depths(root))


def set_made_here(x, root):
    members, total = set(), 0.0
    for k in range(20):
        members.add(37 * k % 101)
    for member in members:
        total = 0.5 * total + x[member % 7]
    return total


@pytest.mark.parametrize("function", [pairs_of_nodes, items_changed_on_the_way, set_made_here])
def test_an_order_that_pools_cannot_follow_is_left_to_python(function):
    assert_agrees(function, lambda: (planted(),), by_gradient(function, **NUMPY))
