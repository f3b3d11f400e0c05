"""The report of `explain`, note by note."""

import collections
import ctypes
import logging
import math
import re

import numpy as np
import scipy.sparse
import scipy.special
import scipy.stats
from IPython.core.formatters import DisplayFormatter

import stadt

X = np.array([0.3, 0.5, 0.8])


def notes(function, *args, **options):
    """The summary, and for each kind of note its text by the source of its line."""
    summary, *lines = stadt.explain(function, *(args or [X]), **options).splitlines()
    found = collections.defaultdict(dict)
    for line in lines:
        if heading := re.fullmatch(r"\S+\.py:\d+: (.*)", line):
            source = heading[1]
        elif note := re.fullmatch(r"    (\w[\w ]*): (.*)", line):
            found[note[1]][source] = f"{found[note[1]].get(source, '')} {note[2]}".strip()
    return summary, found


def penalty(x):
    return scipy.special.struve(0, x)


def test_every_refusal_is_listed_even_after_another_or_in_a_branch_not_taken():
    def f(x):
        a = penalty(x)
        b = scipy.special.itairy(a)[0]
        if x[0] > 100:
            b = scipy.special.kelvin(x)[0].real
        c = eval("x + 1")
        return np.sum(b + c + scipy.special.ber(x))

    summary, found = notes(f)
    assert summary == "f: no loops, 5 refusals, 0 lines dispatched"
    assert [source.partition("(")[0] for source in found["refused"]] == [
        "return scipy.special.struve",
        "b = scipy.special.itairy",
        "c = eval",
    ]
    [kelvin, ber] = found["refused if reached"].values()
    assert "no derivative rule for scipy.special.kelvin(float64 array)" in kelvin
    assert "no derivative rule for scipy.special.ber(" in ber


def test_data_that_goes_into_a_function_with_no_rule_is_no_refusal():
    def f(x, data):
        first = scipy.special.struve(0, data)
        return np.sum(x * first * scipy.stats.norm.pdf(x) * scipy.special.struve(1, data) * np.round(data))

    summary, found = notes(f, X, X + 1)
    assert ", 0 refusals" in summary
    assert not found["derivative stops"]


def test_a_function_with_the_users_rule_is_no_refusal():
    erf = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.erf)
    stadt.vjp_rule(erf)(lambda x: (erf(x), lambda g: (g * 2 / math.sqrt(math.pi) * math.exp(-x * x),)))
    summary, _ = notes(lambda x: erf(x[0]) + np.sum(stadt.hook(lambda g: g, x)))
    assert summary == "<lambda>: no loops, 0 refusals, 1 line dispatched"


def test_a_result_that_is_not_a_scalar_is_a_refusal():
    [cause] = notes(lambda x: 2 * x)[1]["refused"].values()
    assert "returns float64[:]" in cause


def loops(x):
    h = np.zeros(len(x))
    for t in range(1, len(x)):
        h[t] = np.tanh(h[t - 1] + x[t])
    for _ in stadt.checkpointed(range(400)):
        h = np.sin(h)
    total = 0.0
    for i in range(len(x)):
        total += scipy.stats.norm.mean(h[i])
    for j in range(len(x)):
        try:
            total += h[j] ** 2
        except ValueError:
            pass
    return total


def test_what_is_native_and_why_the_rest_is_not():
    summary, found = notes(loops)
    assert summary == "loops: 3 of 4 loops native, 0 refusals, 2 lines dispatched"
    assert list(found["native"]) == [
        "for t in range(1, len(x)):",
        "for _ in stadt.checkpointed(range(400)):",
        "for j in range(len(x)):",
    ]
    assert "is dispatched at run time (line" in found["not native"]["for i in range(len(x)):"]
    assert list(found["dispatched"]) == ["total += scipy.stats.norm.mean(h[i])", "for j in range(len(x)):"]
    assert found["saves"]["for t in range(1, len(x)):"] == "1 number in each iteration"
    assert found["saves"]["for _ in stadt.checkpointed(range(400)):"].endswith("the reverse pass runs again")


def test_a_try_among_effects_is_a_reason():
    def f(x):
        for j in range(len(x)):
            try:
                logging.debug("step %d", j)
            except ValueError:
                pass
        return np.sum(x)

    assert "it has a try" in notes(f)[1]["not native"]["for j in range(len(x)):"]


def test_the_numpy_back_end_is_a_reason():
    def f(x):
        for _ in range(100):
            x = np.sin(x)
        return np.sum(x)

    assert notes(f, backend="numpy")[1]["not native"] == {"for _ in range(100):": 'backend="numpy" was asked for'}


def test_where_a_derivative_stops_with_types_known_or_not():
    def f(x):
        a = int(x[0] * 10)
        b = np.round(x) + np.sign(x)
        c = stadt.stop_gradient(x)
        d = np.sort(x)[0] + np.max(x) * (x[0] > 0)
        return np.sum(a * b + c + d)

    for options in ({}, {"_infer": False}):
        stops = notes(f, **options)[1]["derivative stops"]
        titles = {source[0]: re.findall(r"at (\w+),", text) for source, text in stops.items()}
        assert titles == {"a": ["int"], "b": ["round", "sign"], "c": ["stop_gradient"]}


def test_a_number_that_is_read_back_from_text_stops_it_but_printing_does_not():
    def f(x):
        print(f"{x[0]:.2f}")
        return float(f"{x[1]:.2f}") * x[0]

    assert list(notes(f)[1]["derivative stops"]) == ['return float(f"{x[1]:.2f}") * x[0]']


def test_the_differentiated_argument_is_left_as_it_was():
    def f(x):
        x *= 2
        return np.sum(penalty(x))

    x = X.copy()
    notes(f, x)
    np.testing.assert_array_equal(x, X)


def test_ipython_shows_the_report_as_lines():
    text = stadt.explain(np.sum, X)
    assert DisplayFormatter().format(text)[0] == {"text/plain": text}


def test_a_dispatched_call_may_take_tuples_and_ints():
    def f(x):
        n = len(x)
        return scipy.sparse.coo_matrix((x, (np.arange(n), np.arange(n))), shape=(n, n)).sum()

    assert "0 refusals" in notes(f)[0]
