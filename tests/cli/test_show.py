import html.parser
import sys

import pytest
from checking import run_python

MODEL = """
import numpy as np
print("imported")

def loss(w, x, steps):
    for _ in range(steps):
        w = np.tanh(x @ w)  # </script><img src=x>
    return np.sum(w)

def annotated(w: np.ndarray, scale: float):
    return np.sum(w) * scale

def inputs():
    return np.ones(2), np.eye(2), 3
"""
TYPES = ["--args", "f64[:]", "f64[:,:]", "int"]


@pytest.fixture
def show(tmp_path, command):
    (tmp_path / "shown.py").write_text(MODEL)
    return lambda *arguments: command("show", *arguments)


@pytest.mark.parametrize(
    ("arguments", "marker"),
    [
        (["shown.py:loss", *TYPES], "def grad_loss(w, x, steps)"),
        (["shown.py:loss", "--example", "inputs", "--wrt", "x"], "dx"),
        (["shown.py:loss", *TYPES, "--backend", "native"], "def kernel_1("),
        (["shown.py:loss", *TYPES, "--stage", "adjoint", "--pipeline", "inline,dce"], "function grad_loss("),
        (["shown.py:annotated"], "def grad_annotated(w, scale)"),
        (["shown.py:loss"], "def vjp_loss(ledger, w, x, steps)"),
    ],
)
def test_show(show, arguments, marker):
    status, out, _ = show(*arguments)
    assert status == 0
    assert marker in out
    assert "imported" not in out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["shown.py"], "FILE.py:FUNCTION"),
        (["absent.py:loss"], "no file"),
        (["shown.py:los"], "Did you mean loss?"),
        (["shown.py:loss", "--args", "f65"], "not a type"),
        (["shown.py:loss", "--args", "f64"], "do not fit"),
        (["shown.py:loss", *TYPES, "--wrt", "y"], "names no argument"),
    ],
)
def test_a_mistake_gets_a_message(show, arguments, complaint):
    status, out, err = show(*arguments)
    assert (status, out) == (1, "")
    assert complaint in err


def test_colour_only_on_a_terminal(show, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" not in show("shown.py:annotated")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[" in show("shown.py:annotated")[1]
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in show("shown.py:annotated")[1]


@pytest.mark.parametrize("pipeline", ["O0", "O2"])
def test_the_difference_that_a_pass_makes(show, pipeline):
    out = show("shown.py:annotated", "--diff", "simplify", "--pipeline", pipeline)[1]
    assert out.startswith("--- without simplify\n+++ with simplify\n@@")


class Page(html.parser.HTMLParser):
    """The tags, and for each pane the text of its lines by key."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.panes, self.keys = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.panes += [{}] * (tag == "section")
        self.keys = dict(attributes).get("data-keys", "").split() if tag != "span" else self.keys

    def handle_data(self, data):
        for key in self.keys:
            self.panes[-1][key] = self.panes[-1].get(key, "") + data


@pytest.mark.parametrize("stage", ["python", "ssa", "optimised", "native"])
def test_the_page_links_lines_and_keeps_source_as_text(show, tmp_path, stage):
    assert show("shown.py:loss", *TYPES, "--stage", stage, "--html", "loss.html")[0] == 0
    page = Page((tmp_path / "loss.html").read_text("utf-8"))
    source, adjoint = page.panes
    [key] = [key for key, text in source.items() if "# </script><img src=x>" in text]
    assert "tanh" in adjoint[key]
    assert "tanh" not in "".join(text for other, text in adjoint.items() if "tanh" not in source[other])
    assert source.keys() == adjoint.keys()
    assert not page.tags & {"img", "link"}


def test_as_a_module():
    assert run_python("-m", "stadt", "--version").startswith("stadt ")


@pytest.mark.parametrize("target", ["kit/parts/top.py:f", "kit.parts.top:f"])
def test_a_module_in_a_package_imports_its_neighbours(show, tmp_path, monkeypatch, target):
    monkeypatch.setattr(sys, "path_importer_cache", {})
    for name in [name for name in sys.modules if name.partition(".")[0] == "kit"]:
        del sys.modules[name]
    (tmp_path / "kit" / "parts").mkdir(parents=True)
    (tmp_path / "kit" / "__init__.py").write_text("def cube(x): return x**3")
    (tmp_path / "kit" / "parts" / "__init__.py").touch()
    (tmp_path / "kit" / "parts" / "top.py").write_text("from .. import cube\ndef f(x: float): return cube(x)")
    assert "x ** 3" in show(target)[1]


def test_an_axis_of_any_length_is_not_shown_as_a_small_fixed_one(show):
    assert "shape0 == 3" not in show("shown.py:loss", *TYPES, "--stage", "native")[1]
    assert "shape0 == 3" in show("shown.py:loss", "--args", "f64[3]", "f64[3,3]", "int", "--stage", "native")[1]
