"""What cannot be differentiated is refused at its line, and only if a derivative is at stake."""

import concurrent.futures
import pickle
import struct
import threading
import traceback
import types
import warnings

import numpy as np
import pytest
from checking import load_module

import stadt
from stadt.rules.kinds import COMPOSITES, SAMPLES, composite


def through_bytes(x):
    return struct.unpack("d", struct.pack("d", x[0]))[0]


def through_eval(x):
    return eval("x[0]")


def through_objects(x):
    return np.cumsum(x, dtype=object)[-1]


def through_a_view(x):
    return x.view(np.int64)[0] * x[0]


def behind_a_handler(x):
    try:
        return pickle.loads(pickle.dumps(x))[0]
    except Exception:
        return 0.0


@pytest.mark.parametrize("function", [through_bytes, through_eval, through_objects, through_a_view, behind_a_handler])
def test_a_refusal_names_the_line(function):
    with pytest.raises(stadt.StadtError, match=r"test_refusals\.py:\d+: .*\n    return "):
        stadt.grad(function)(np.ones(2))


def test_a_refusal_names_the_callers():
    def outer(x):
        return 2 * through_bytes(x)

    with pytest.raises(stadt.StadtError, match=r"called from .*test_refusals\.py:\d+, in outer"):
        stadt.grad(outer)(np.ones(2))


def test_a_refusal_fires_only_if_reached():
    assert stadt.grad(lambda x: x[0] ** 2 if x[0] > 0 else through_eval(x))(np.ones(1)) == 2.0


def test_foreign_code_may_run_on_plain_data():
    def f(x, data):
        kept = [x * 2]
        work = np.ones(2)
        scale = through_bytes(data * 3) + through_eval(data) + through_bytes(work + 1)
        work *= x
        return scale * (kept.pop() + work[0])

    assert stadt.grad(f)(1.0, np.ones(2)) == 18.0
    assert stadt.grad(f, pipeline="O0")(1.0, np.ones(2)) == 18.0


def test_writing_to_shared_memory_is_refused_and_undone():
    def f(x, other):
        other += 1.0
        return np.sum(x * x)

    x = np.ones(3)
    with pytest.raises(stadt.StadtError, match="shares"):
        stadt.grad(f)(x, x[1:])
    np.testing.assert_array_equal(x, 1.0)


def test_changing_an_object_that_appears_twice_is_refused():
    def read(pair):
        return pair[0].level * pair[1].level ** 2

    def change(pair):
        pair[0].level *= 2
        return read(pair)

    shared = types.SimpleNamespace(level=3.0)
    assert [part.level for part in stadt.grad(read)([shared, shared])] == [9.0, 18.0]
    with pytest.raises(stadt.StadtError, match="second place"):
        stadt.grad(change)([shared, shared])


@pytest.mark.parametrize("result", [lambda x: x, lambda x: (x[0], x[1]), lambda x: x[0] * 1j, lambda x: None])
def test_a_gradient_needs_a_real_scalar(result):
    with pytest.raises(stadt.StadtError, match=r"test_refusals\.py:\d+: .*real scalar"):
        stadt.grad(result)(np.ones(2))


@pytest.mark.parametrize("argument", ["text", None, True, np.ones(2, bool), np.ma.ones(2)])
def test_an_argument_with_no_derivative(argument):
    with pytest.raises(stadt.StadtError, match=r"test_refusals\.py:\d+"):
        stadt.grad(lambda x: 1.0)(argument)


@pytest.mark.parametrize("pipeline", ["O0", "O2"])
def test_the_users_exception_comes_out_as_itself(pipeline):
    def inner(x):
        if x > 0:
            raise KeyError(f"too large: {x:.1f}")
        return x

    with pytest.raises(KeyError, match=r"too large: 2\.0") as caught:
        stadt.grad(lambda x: inner(x * 2), pipeline=pipeline)(1.0)
    assert any(f.filename == __file__ and "raise KeyError" in f.line for f in traceback.extract_tb(caught.tb))


def test_work_handed_to_a_running_pool_is_refused():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert stadt.grad(lambda x: x * pool.submit(abs, -2.0).result())(1.0) == 2.0
        with pytest.raises(stadt.StadtError, match=r"test_refusals\.py:\d+: .*another thread"):
            stadt.grad(lambda x: pool.submit(abs, x).result())(1.0)


GUARDED = """
from contextlib import suppress

def guarded(x, function, lock, log):
    with suppress(Exception), lock:
        try:
            return function(x)
        finally:
            log.append("left")
            return 0.0
"""


def test_a_refusal_unwinds_and_cannot_be_swallowed(tmp_path):
    lock, log = threading.Lock(), []
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # Python 3.14's, of that last return
        guarded = load_module(tmp_path, GUARDED).guarded
    with pytest.raises(stadt.StadtError, match=r"return struct.unpack.*\n +\^+\n.*called from .*in guarded"):
        stadt.grad(guarded)(np.ones(2), through_bytes, lock, log)
    assert log == ["left"] and not lock.locked()


def test_an_exception_that_crosses_a_finally_keeps_its_line():
    def inner(x):
        return x[7]

    def outer(x):
        try:
            return inner(x)
        finally:
            print(end="")

    with pytest.raises(IndexError) as caught:
        stadt.grad(outer)(np.ones(2))
    assert "return x[7]" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_a_rule_that_declines_at_run_time_is_a_refusal():
    def double(x):
        return 2 * x

    @composite(double)
    def _(x):
        return NotImplemented if x < 0 else 2 * x

    assert stadt.grad(lambda x: double(x))(1.0) == 2.0
    with pytest.raises(stadt.StadtError, match="does not take these arguments"):
        stadt.grad(lambda x: [double(x), x][1])(-1.0)
    del COMPOSITES[double], SAMPLES[double]
