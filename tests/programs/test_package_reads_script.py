"""A package that holds the user's script can reach any of its names, also one that its own code never spells."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stadt

PACKAGE = """
import __main__ as script

def twice_first(name):
    return 2.0 * vars(script)[name][0]
"""
SCRIPT = """
import numpy as np
import script_reader
import stadt

workspace = np.zeros(2)

def f(x):
    workspace[0] = x * x
    return script_reader.twice_first("workspace") + x

print(stadt.grad(f)(3.0))
"""


@pytest.mark.parametrize(("functions", "items"), [(50, 0), (900, 0), (900, 1000)])
def test_an_array_that_is_found_by_a_computed_name_keeps_its_derivative(tmp_path, functions, items):
    package = tmp_path / "site-packages" / "script_reader"
    package.mkdir(parents=True)
    filler = "".join(f"def filler_{k}(x):\n    return x + {k}\n" for k in range(functions))
    (package / "__init__.py").write_text(f"{PACKAGE}{filler}TABLE = [[k] for k in range({items})]\n")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    path = os.pathsep.join([str(Path(stadt.__file__).parent.parent), str(package.parent)])
    printed = subprocess.check_output([sys.executable, script], env={**os.environ, "PYTHONPATH": path}, text=True)
    assert float(printed) == 13.0
