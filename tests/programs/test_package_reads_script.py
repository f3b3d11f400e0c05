"""Code that holds one of the user's modules can reach any of its names, also one that it never spells."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stadt

FIND = "from importlib import import_module\n"
PACKAGES = {
    "imported_above": "import __main__ as script\ndef read(name):\n    return vars(script)[name][0]\n",
    "by_its_dict": "import __main__ as script\ndef read(name):\n    return script.__dict__[name][0]\n",
    "imported_inside": "def read(name):\n    import __main__ as script\n    return vars(script)[name][0]\n",
    "in_a_closure": "def read(name):\n    import __main__\n    return (lambda: getattr(__main__, name)[0])()\n",
    "looked_up": f"{FIND}def far():\n    return import_module('__main__').workspace[0]\nread = lambda name: far()\n",
    "computed": f"{FIND}def read(name):\n    return getattr(import_module('__MAIN__'.lower()), name)[0]\n",
}
SCRIPT = """
import importlib, sys
import numpy as np
import stadt

workspace = np.zeros(2)

def f(x, read):
    workspace[0] = x * x
    return 2.0 * read("workspace") + x

for package in sys.argv[1:]:
    print(stadt.grad(f, backend="numpy")(3.0, importlib.import_module(package).read))
"""


@pytest.mark.parametrize(("functions", "items"), [(50, 0), (900, 0), (900, 1000)])
def test_an_array_that_is_found_by_a_computed_name_keeps_its_derivative(tmp_path, functions, items):
    filler = "".join(f"def filler_{k}(x):\n    return x + {k}\n" for k in range(functions))
    for name, text in PACKAGES.items():
        (package := tmp_path / "site-packages" / name).mkdir(parents=True)
        (package / "__init__.py").write_text(f"{text}{filler}TABLE = [[k] for k in range({items})]\n")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    path = os.pathsep.join([str(Path(stadt.__file__).parent.parent), str(package.parent)])
    command, environment = [sys.executable, script, *PACKAGES], {**os.environ, "PYTHONPATH": path}
    slopes = map(float, subprocess.check_output(command, env=environment, text=True).split())
    assert dict(zip(PACKAGES, slopes)) == dict.fromkeys(PACKAGES, 13.0)
