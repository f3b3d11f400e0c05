"""`check`, `rules`, the help, and the commands in the manual."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from stadt.backends.llvm import cache

MODEL = """
import numpy as np, stadt

@stadt.differentiate(wrt=("w", "b"), has_aux=True, backend="numpy")
def fit(w, b, steps):
    print("running")
    return np.sum(np.tanh(w * b) ** steps), steps

def leaky(x):
    return np.sum(x * stadt.stop_gradient(x)[::-1])

def packed(x):
    return len(x.tobytes()) * np.sum(x)
"""


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "checked.py").write_text(MODEL)


def test_check_follows_the_decorator(command):
    status, out, _ = command("check", "checked.py:fit", "--args", "f64[4]", "0.5", "3")
    assert (status, out) == (
        0,
        "the gradient agrees with finite differences to rtol=1e-05 (5 in all, checked one by one)\n",
    )


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["check", "checked.py:leaky", "--args", "f64[:]"], 1, "checked.py:9: the gradient at x["),
        (["check", "checked.py:fit", "--args", "f64[2]", "f64[3]", "int"], 1, "checked.py:7: ValueError"),
        (["check", "checked.py:leaky"], 1, "--example"),
        (["check", "checked.py:leaky", "--args", "f64[:]", "--rtol", "-1"], 1, "positive"),
        (["check", "checked.py:leaky", "--example", "fit"], 1, "without parameters"),
        (["check", "checked.py:leaky", "--args", "f64[999999,999999]"], 1, "too large"),
        (["check", "checked.py:np"], 1, "not a function"),
        (["check", "cheked.py:fit"], 1, "Did you mean checked.py?"),
        (["chek"], 2, "Did you mean check?"),
        (["check", "checked.py:fit", "--rtoll=1"], 2, "Did you mean --rtol?"),
        (["show", "checked.py:fit", "--diff", "cs"], 2, "Did you mean cse?"),
        ([], 2, "give a command"),
        (["rules", "cholesky_"], 1, "Did you mean cholesky?"),
    ],
)
def test_a_failure_gets_a_message(command, arguments, status, complaint):
    found, out, err = command(*arguments)
    assert (found, out) == (status, "")
    assert complaint in err
    assert "Traceback" not in err


def test_explain_lists_a_refusal_in_colour_on_a_terminal(command, monkeypatch):
    arguments = "explain", "checked.py:packed", "--args", "f64[:]"
    assert "  refused: there is no derivative rule for numpy.ndarray.tobytes" in command(*arguments)[1]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[31mrefused\x1b[0m:" in command(*arguments)[1]


def test_rules_filters_by_name(command):
    assert command("rules", "np.linalg.cholesky")[1] == "numpy.linalg.cholesky  rule\n"
    assert re.match(r"numpy\.nditer +refused: \w", command("rules", "NDITER")[1])


def test_cache_counts_and_clears_only_kernels(command, tmp_path):
    cache.write("a" * 40, b"code")
    (tmp_path / "kernels" / "cuda").mkdir()
    mine = [tmp_path / "notes", tmp_path / "kernels" / "blur.cu", tmp_path / "kernels" / "cuda" / "edge.cu"]
    for path in mine:
        path.write_text("mine")
    assert f"folder   {tmp_path / 'kernels'}\nkernels  1\n" in command("cache")[1]
    assert "kernels  0\nsize     0.00 MiB" in command("cache", "clear")[1]
    assert cache.read("a" * 40) is None
    assert all(path.exists() for path in mine)


def test_the_commands_in_the_manual_and_the_help_run(command, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text("utf-8")
    (tmp_path / "model.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    names = re.findall(r"^    (\w+)  ", command("--help")[1], re.MULTILINE)
    texts = [*re.findall(r"```sh\n(.*?)```", page, re.DOTALL), *(command(name, "--help")[1] for name in names)]
    lines = {line for text in texts for line in re.findall(r"^ *stadt (.*)", text, re.MULTILINE)}
    assert {line.split()[0] for line in lines} >= set(names) >= {"show", "check"}
    for line in sorted(lines):
        status, _, err = command(*shlex.split(line))
        assert status == 0, (line, err)
