"""Control flow, scopes and calls."""

import contextlib
import enum
import functools
import math

import numpy as np
import pytest
from checking import check_program, normal, program, programs

import stadt

X = normal(5)


@program(X)
def every_way_out_of_two_loops(x):
    level = 0.2
    for i in range(len(x)):
        j = 0
        while True:
            j += 1
            if j == 2:
                continue
            level = np.sin(level + x[i] * x[j])
            if j > i:
                break
            if i == 3 and j == 3:
                return level * x[0]
        level += x[i] ** 2
    return -level


@program(X)
def loop_else_runs_only_without_break(x):
    total = x[0]
    for stop_at in (2, 99):
        k = 0
        while k < 4:
            if k == stop_at:
                break
            total = np.cos(total) * x[k]
            k += 1
        else:
            total = total * x[4]
    return total


@program(X, 0)
def loops_that_never_run(x, count):
    y = np.exp(x)
    for k in range(count):
        y = y / count + x[k + 50]
    return y @ x


@program(0.6)
def total_starts_as_an_int_and_becomes_an_array(t):
    total = 0
    for k in range(20):
        total = total + np.array([t, t * t]) / (k + 1)
    return np.prod(total)


@program(X)
def name_bound_in_one_branch_only(x):
    if x[0] > 0:
        gain = np.exp(x[1])
    for v in x:
        if x[0] > 0:
            gain = gain * np.cos(v)
    return gain * v


@program(0.4, 1.3, wrt=(0, 1))
def short_circuits_and_chains(a, b):
    picked = (a > 1 and b) or (0 < a < b < 2 and a * b) or b
    return (square := picked * picked) + np.sin(square) * (a if not b < 1 else 1 / 0)


@program(X)
def starred_targets_and_arguments(x):
    def weigh(first, /, *others, scale=1.0, **extra):
        return scale * first * sum(others) + extra["shift"] ** 2

    head, *middle, last = x
    return weigh(head, *middle, **{"scale": last, "shift": middle[0]})


@program(X)
def comprehensions_of_each_kind(x):
    squares = [v * v for v in x if v > -0.3]
    named = {f"k{k}": np.sin(v) for k, v in enumerate(squares)}
    best = max(abs(a - b) for a in x for b in squares)
    return best * sum(named.values()) + all(v < 9 for v in x) * min(squares)


@program(X)
def generators_interleave_with_their_consumer(x):
    state = [1.0]

    def readings():
        try:
            for v in x:
                reply = yield state[0] * v
                state[0] = np.cos(reply)
        finally:
            state.append(state[0] ** 2)

    stream = readings()
    total = next(stream)
    total += stream.send(total) + stream.send(total * x[3])
    stream.close()
    return total * state[1]


@program(X)
def iterator_outlives_a_write(x):
    buffer = np.zeros(5)
    total = 0.0
    for k, (old, v) in enumerate(zip(iter(buffer), reversed(list(x)))):
        buffer[:] = x * (k + 1)
        total += old * v
    return total


@program(X)
def worklist_grows_while_it_is_read(x):
    pending = [x[0], x[1]]
    total = 0.0
    for value in pending:
        total += value**2
        if len(pending) < 5:
            pending.append(np.sin(value + total))
    return total


@program(X)
def closures_share_a_cell(x):
    def counter(level):
        def raise_by(step):
            nonlocal level
            level = level * np.cos(step) + step

        return raise_by, lambda: level

    raise_by, read = counter(x[0])
    for v in x:
        raise_by(v * read())
    return read()


def _continued_fraction(x, depth):
    return x if depth == 0 else 1 + x / _continued_fraction(x, depth - 1)


@program(0.7)
def recursion(x):
    return _continued_fraction(x, 7)


def _traced(function):
    @functools.wraps(function)
    def wrapper(*args):
        return np.tanh(function(*args))

    return wrapper


@program(X)
@_traced
def decorated(x):
    return functools.reduce(lambda a, b: a * b + 0.1, map(math.sin, x))


def _fails_part_way(buffer, v):
    buffer[0] *= v
    buffer[7] = v


@program(X)
def writes_before_an_exception_count(x):
    buffer = np.exp(x)
    try:
        _fails_part_way(buffer, x[1])
        buffer[:] = 0.0
    except KeyError:
        return 0.0
    except IndexError as error:
        buffer[1] *= x[2] * len(error.args)
    finally:
        buffer[2] *= buffer[0]
    return buffer @ buffer


@program(X)
def finally_overrides_and_reraises(x):
    def attempt(v):
        for k in range(3):
            try:
                v = v * x[k]
                if k == 1:
                    raise ValueError(v)
            finally:
                v = v + x[4]
        return v

    try:
        return attempt(x[3])
    except ValueError as error:
        return error.args[0] ** 2


@contextlib.contextmanager
def _scaled(settings, factor):
    before = settings["gain"]
    settings["gain"] = before * factor
    try:
        yield settings
    finally:
        settings["gain"] = before


@program(X)
def context_managers(x):
    settings = {"gain": x[0]}
    with np.errstate(all="ignore"), _scaled(settings, x[1]) as inner:
        y = inner["gain"] * np.sum(x**2)
    with contextlib.suppress(ZeroDivisionError):
        y = y * x[2]
        y = 1 / 0
    return y * settings["gain"]


@program(X)
def structural_patterns(x):
    total = 1.0
    for step in (("scale", x[0]), {"add": x[1], "then": x[2]}, [x[3], x[4], x[0]], None):
        match step:
            case ("scale", factor):
                total *= factor
            case {"add": term, **rest}:
                total += term * rest["then"]
            case [first, *others] if others:
                total *= first * others[-1]
            case None | False:
                total = np.sin(total)
    return total


@program(X)
def local_imports_asserts_and_deletes(x):
    import math as m

    from numpy import tanh

    y = tanh(x)
    assert y.shape == (5,), f"unexpected {y!r:>10}"
    z = m.exp(y[0]) * y[1]
    del y
    return z


CALLS = 0


@program(X)
def global_is_rebound_during_the_call(x):
    global CALLS
    CALLS = x[0] ** 2
    result = _read_calls() * x[1]
    CALLS = 0
    return result


def _read_calls():
    return CALLS


@program(0.5)
def python_integers_are_unbounded(t):
    total, a, b = 0.0, 1, 1
    for _ in range(120):
        a, b = b, a + b
        total += t * t * a / b
    return total


class Index(enum.IntEnum):
    FIRST, SECOND, THIRD = range(3)


class Gravity(float, enum.Enum):
    MOON = 1.62


@program(X, second_order=False)
def members_of_enums_are_numbers(x):
    y = x[Index.FIRST : Index.THIRD] * Index.THIRD
    y[Index.FIRST] = Gravity.MOON
    assert (np.ones(1, np.float32) * Index.THIRD).dtype == PRODUCT_DTYPE
    return sum(k * x[k] ** Index.THIRD for k in Index) + np.sin(y[Index.SECOND] * Gravity.MOON.value) * y[0]


PRODUCT_DTYPE = (np.ones(1, np.float32) * Index.THIRD).dtype


@program(X, second_order=False)
def options_that_are_known_only_at_run_time(x):
    m, total = np.outer(x, x + 1), x[0] * np.dtype((float, len(x))).itemsize + x[1] * np.dtype(("U", 100)).itemsize
    for k in range(len(x) - 3):
        total += np.sum(np.sin(m * m.sum(axis=1, keepdims=k > 0)) * x)
    return total


def test_a_power_that_python_makes_complex_is_refused():
    def root(t):
        return abs(t**0.5)

    assert stadt.grad(root)(4.0) == 0.25
    assert stadt.grad(lambda t: abs(complex(t) ** 0.5))(-4.0) == pytest.approx(-0.25)
    with pytest.raises(stadt.StadtError, match=r"test_language\.py:\d+: .*fractional power"):
        stadt.grad(root)(-4.0)


@pytest.mark.parametrize("function", programs(globals()), ids=lambda f: f.__name__)
def test_program(function):
    check_program(function)
