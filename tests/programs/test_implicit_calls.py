"""What Python or C does behind a program's back: ending iterators, finalising, indexing and following pointers."""

import ctypes
import itertools

import numpy as np
import pytest

import stadt


def slope(f, x=1.5, *args):
    return stadt.grad(f, backend="numpy")(x, *args)


def products(x):
    items = iter([x, 2 * x, 3 * x])
    while True:
        yield next(items) * next(items)


def below_thirty(a):
    for i in range(len(a)):
        if a[i] > 30:
            raise StopIteration
        yield a[i]


def square_or_stop(v):
    if v > 30:
        raise StopIteration
    return v * v


def test_a_stop_cannot_leave_a_generator():
    def resumed(x):
        steps = products(x)
        return next(steps, x) + next(steps, x)

    def in_an_expression(x):
        items = iter([x, x])
        return sum(next(items) for _ in range(3))

    def in_a_kernel(x):
        total = 0.0
        for v in below_thirty(x * np.arange(100.0)):
            total += v
        return total

    def caught(x, f):
        try:
            return f(x)
        except StopIteration:
            return x
        except RuntimeError as error:
            return 3 * x * isinstance(error.__cause__, StopIteration)

    for f in resumed, in_an_expression, in_a_kernel:
        with pytest.raises(RuntimeError, match="generator raised StopIteration"):
            stadt.grad(f)(1.5)
        assert slope(caught, 1.5, f) == 3.0


def test_a_stop_in_the_loop_that_reads_a_generator_stays_itself():
    def f(x):
        for v in below_thirty(x * np.arange(10.0)):
            if v > 3:
                raise StopIteration

    with pytest.raises(StopIteration):
        slope(f)


def test_a_stop_under_map():
    def mapped(x):
        return sum(map(square_or_stop, x * np.array([1.0, 2.0, 100.0, 1.0])))

    def under_try(x):
        try:
            return mapped(x)
        except StopIteration:
            return x

    assert slope(under_try) == 15.0
    for f in mapped, lambda x: sum(itertools.starmap(square_or_stop, [(x,), (100 * x,)])):
        with pytest.raises(stadt.StadtError, match=r"test_implicit_calls.py:\d+: this StopIteration would end"):
            slope(f)


class Position:
    def __init__(self, x):
        self.x = x

    def __index__(self):
        self.square = self.x * self.x
        return 1


def store(items, position):
    items[position] = 0.0


@pytest.mark.parametrize(
    "use", [lambda a, i: a[i], lambda a, i: a[i:], lambda a, i: a.pop(i), lambda a, i: range(i), store]
)
def test_index_is_differentiated(use):
    def f(x):
        position = Position(x)
        use([1.0, 2.0], position)
        return position.square

    assert slope(f) == 3.0


WORKSPACE = np.zeros(3)
ADDRESS = WORKSPACE.ctypes.data
POINTER = ctypes.cast(ADDRESS, ctypes.POINTER(ctypes.c_double))
FIRST = ctypes.c_double.from_address(ADDRESS)
OTHER = (ctypes.c_double * 1)(4.0)


def through_workspace(x, use):
    WORKSPACE[:] = x
    return use() * WORKSPACE[0]


@pytest.mark.parametrize(
    "use",
    [
        lambda: POINTER[1],
        lambda: FIRST.value,
        lambda: ctypes.c_double.from_address(ADDRESS + 8).value,
        lambda: ctypes.memset(ADDRESS, 0, 8),
    ],
)
def test_a_pointer_to_differentiated_values_is_refused(use):
    with pytest.raises(stadt.StadtError, match=r"test_implicit_calls.py:\d+: there is no derivative rule"):
        slope(through_workspace, 1.5, use)


def test_a_pointer_to_other_memory_is_constant():
    assert slope(through_workspace, 1.5, lambda: ctypes.c_double.from_address(ctypes.addressof(OTHER)).value) == 4.0


class Deposit:
    def __init__(self, account, amount):
        self.account, self.amount = account, amount

    def __del__(self):
        self.account[0] += self.amount


class Counted:
    alive = 0

    def __init__(self, value, log):
        self.value, self.log = value, log
        Counted.alive += 1

    def __del__(self):
        self.close()

    def close(self):
        Counted.alive -= 1
        self.log.append("closed")


def test_a_finaliser_is_refused_only_if_its_work_is_read():
    def deposited(x):
        account = [x]
        Deposit(account, x * x)
        return account[0]

    for f in deposited, lambda x: Counted(x, []).value * Counted.alive:
        for derivative in slope, lambda f: stadt.jvp(f, (1.5,), (1.0,)):
            with pytest.raises(stadt.StadtError, match=r"test_implicit_calls.py:\d+: a __del__ makes this change"):
                derivative(f)
    assert slope(lambda x: Counted(x, []).value * x) == 3.0


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # as the plain call gives
def test_a_dropped_file_has_been_written(tmp_path):
    def f(x, path):
        open(path, "w").write("2.5")
        return x * float(path.read_text())

    assert slope(f, 1.5, tmp_path / "scale.txt") == 2.5


class Book:
    def __init__(self, balance):
        self.balance = balance

    def open(self):
        return self

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.balance = self.balance * self.balance


def balances(book):
    with book.open():
        yield book.balance


def test_an_open_that_gives_no_file_is_cleaned_up_like_any_other():
    def direct(x):
        book = Book(x)
        return next(balances(book)) + book.balance

    def abandoned(x):
        steps = balances(book := Book(x))
        first, steps = next(steps), None
        return first + book.balance

    assert slope(direct) == 4.0
    for derivative in slope, lambda f: stadt.jvp(f, (1.5,), (1.0,)), lambda f: stadt.jacrev(f)(1.5):
        with pytest.raises(stadt.StadtError, match="abandoned"):
            derivative(abandoned)
