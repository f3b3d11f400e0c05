"""Functions that a program has made from text."""

import functools
import linecache

import pytest
from checking import load_module

import stadt

SQUARE = "def square(x):\n    y = x * x\n    return y\n"


def made(text, file="<generated>", **scope):
    own = {}
    exec(compile(text, file, "exec"), scope, own)
    [function] = own.values()
    return function


@pytest.mark.parametrize("file", ["<generated>", __file__])
def test_source_that_the_function_keeps(file):
    square = made(SQUARE, file)
    square.__source__ = SQUARE
    square.__code__ = square.__code__.replace(co_name="renamed", co_firstlineno=30)
    assert stadt.grad(square)(1.5) == 3.0


def test_kept_source_must_compile_to_the_same_code():
    square = made(SQUARE)
    square.__source__ = SQUARE.replace("*", "+")
    with pytest.raises(stadt.StadtError, match="cannot be found"):
        stadt.grad(square)(1.5)


def test_source_in_linecache(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<kept>", (len(SQUARE), None, SQUARE.splitlines(True), "<kept>"))
    assert stadt.grad(made(SQUARE, "<kept>"))(1.5) == 3.0


def doubled(function, *args, **keywords):
    return 2 * function(*args, **keywords)


def power(x, n=2, *others, shift=0.0, **more):
    return (x + shift) ** n


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ("x, n=3", "x, n"),
        ("x, /, n=3, *, shift=0.0", "x, n=n, shift=shift"),
        ("x, n=3, *others, shift=0.0, **more", "x, n, *others, shift=shift, **more"),
    ],
)
def test_a_wrapper_that_only_passes_its_arguments_on(parameters, arguments):
    text = f"def power({parameters}):\n    return caller(function, {arguments})\n"
    wrapper = functools.wraps(power)(made(text, __file__, caller=doubled, function=power))
    assert stadt.grad(lambda x: wrapper(x))(2.0) == 24.0


def test_a_function_whose_code_was_renamed():
    def cube(x):
        return x**3

    cube.__code__ = cube.__code__.replace(co_name="other")
    assert stadt.grad(cube)(2.0) == 12.0


def test_no_edit_is_blamed(tmp_path):
    text = f"""import functools
def square(x):
    return x ** 2
plain = square
exec(compile({SQUARE!r}, __file__, "exec"))
functools.update_wrapper(square, plain)
exec(compile({SQUARE.replace("square", "other")!r}, __file__, "exec"))
"""
    module = load_module(tmp_path, text)
    for function in (made(SQUARE, __file__), module.square, module.other):
        with pytest.raises(stadt.StadtError, match=r"cannot be found: it is not at line 1(.|\n)*__source__"):
            stadt.grad(function)(1.5)
