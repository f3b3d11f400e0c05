"""Reads a refusal as a user does, and checks the program that follows its advice."""

import importlib
import re
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from checking import normal, slope

import stadt
from stadt.specialise.calls.custom_rules import _rules
from stadt.transforms.user_rules import _UserRule

X = np.array([0.7, 1.3, 2.1, 0.4])


def refusal_of(f, backend="numpy"):
    with pytest.raises(stadt.StadtError) as caught:
        stadt.grad(f, backend=backend)(X.copy())
    return str(caught.value)


def check_users_line(message, f, text):
    """The message starts with the line of `f` that has `text` in it."""
    file, line = re.match(r"(.*?):(\d+): ", message).groups()
    assert file == f.__code__.co_filename
    assert int(line) in {number for _, _, number in f.__code__.co_lines()}
    assert text in Path(file).read_text("utf-8").splitlines()[int(line) - 1]


def library_lines(message):
    """The package and the text of each."""
    found = re.findall(r"^  inside .*site-packages.(\w+).*:\d+, in .*\n +(.*)", message, re.MULTILINE)
    return dict(found)


def check_gradient(f, like, backend="numpy"):
    """`f` has the value and the slope of the plain function `like`."""
    direction = normal(len(X), seed=1)
    value, gradient = stadt.value_and_grad(f, backend=backend)(X.copy())
    expected = slope(lambda t: like(X + t * direction), 1e-5)
    assert abs(expected) > 1e-6
    np.testing.assert_allclose([value, gradient @ direction], [like(X.copy()), expected], rtol=1e-6)


def pasted(message, **cotangents):
    """The code at the end of a message, with these cotangents in place of their dots."""
    code = textwrap.dedent(message.rpartition(" a rule:\n")[2])
    for name, cotangent in cotangents.items():
        code, count = re.subn(rf"\.\.\.,  # {name}\n", f"{cotangent},\n", code)
        assert count == 1
    return f"import numpy as np\nimport stadt\n{code}\n"


@contextmanager
def installed(folder, name, modules):
    for module, source in modules.items():
        file = folder / "site-packages" / name / f"{module}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source))
    before = set(_rules)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site-packages")
        yield importlib.import_module(name)
    for module in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[module]
    for key in [key for key, (_, rule) in _rules.items() if key not in before and isinstance(rule, _UserRule)]:
        del _rules[key]  # a cluster is sent the rules of every installed function, and this package is gone
