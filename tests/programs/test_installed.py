"""Where a file is installed changes nothing: the test programs again, from a copy in a `site-packages` folder."""

import ast
import functools
import sys
from pathlib import Path

import pytest
from checking import CONFIGURATIONS, check_program, load_module

TESTS = Path(__file__).parent.parent


def marked_programs():
    for path in sorted([*TESTS.glob("programs/test_*.py"), *TESTS.glob("specialise/test_*.py")]):
        for node in ast.parse(path.read_bytes()).body:
            marks = [ast.unparse(decorator) for decorator in getattr(node, "decorator_list", ())]
            if any(mark.startswith("program(") for mark in marks):
                yield pytest.param(path, node.name, id=f"{path.stem.removeprefix('test_')}.{node.name}")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Imports a test module's copy."""
    folder = tmp_path_factory.mktemp("site-packages", numbered=False)
    with pytest.MonkeyPatch.context() as patch:

        @functools.cache
        def install(path):
            module = load_module(folder, path.read_bytes(), f"installed_{path.parent.name}_{path.stem}")
            patch.setitem(sys.modules, module.__name__, module)
            return module

        yield install


@pytest.mark.parametrize(("path", "name"), list(marked_programs()))
def test_program(path, name, installed):
    check_program(getattr(installed(path), name), configurations=CONFIGURATIONS[:1], second_order=False)
