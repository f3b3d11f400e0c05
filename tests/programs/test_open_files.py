"""The body of `with open(...)` needs no trap, and its file is closed on every way out."""

import contextlib
import math

import pytest

import stadt


def logged(x, path, opened, stop=None):
    with open(path, "w") as log:
        opened.append(log)
        level = 0.0
        for step in range(20):
            level = 0.5 * level + x * x * math.sqrt(30 - step if stop is None else stop - step)
            if step % 10 == 0:
                print(step, file=log)
            if step == 15:
                return level


def caught(x, path, opened):
    try:
        return logged(x, path, opened, 12)
    except ValueError:
        return x * len(path.read_text())


def test_a_loop_that_logs_to_a_file_stays_typed(tmp_path):
    path, opened = tmp_path / "log.txt", []
    factor = logged(1.0, path, [])
    assert stadt.grad(logged)(1.5, path, opened) == pytest.approx(3 * factor)
    assert stadt.hessian(logged, backend="numpy")(1.5, path, opened) == pytest.approx(2 * factor)
    assert opened and all(file.closed for file in opened) and path.read_text() == "0\n10\n"
    assert "attempt" not in stadt.source(logged, 1.5, path, [])


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_exception_closes_the_file(tmp_path, backend):
    path, opened = tmp_path / "log.txt", []
    with pytest.raises(ValueError):
        stadt.grad(logged, backend=backend)(1.5, path, opened, 12)
    assert opened[0].closed and path.read_text() == "0\n10\n"
    assert stadt.grad(caught, backend=backend)(1.5, path, opened) == 5.0


def test_another_function_of_that_name_may_swallow_the_exception():
    def loss(x, open):
        with open(ValueError):
            x = x * x
            x = x * math.sqrt(-x)
        return x

    assert stadt.grad(loss)(1.5, contextlib.suppress) == 3.0
