"""The disk cache, with real processes."""

import pytest
from checking import run_python

SCRIPT = """
import numpy as np, stadt

def f(x):
    total = 0.0
    for v in x:
        total += v * v
    return total

print(stadt.grad(f)(np.arange(3.0)))
"""


@pytest.fixture
def run(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)

    def run(cache=tmp_path / "cache"):
        """Numba's account of what it loaded and saved."""
        output = run_python(script, STADT_CACHE_DIR=str(cache), NUMBA_DEBUG_CACHE="1")
        assert "[0. 2. 4.]" in output
        return "data loaded" in output, "data saved" in output

    return run


def test_a_second_process_loads_and_a_damaged_entry_is_rebuilt(run, tmp_path):
    assert run() == (False, True)
    assert run() == (True, False)
    for path in (tmp_path / "cache").rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    assert run() == (False, True)


def test_a_folder_that_cannot_be_made_costs_only_time(run, tmp_path):
    (tmp_path / "file").write_text("")
    assert run(tmp_path / "file" / "cache") == (False, False)


def test_a_folder_that_others_can_write_to_is_not_used(run, tmp_path):
    (tmp_path / "cache" / "kernels").mkdir(parents=True)
    (tmp_path / "cache" / "kernels").chmod(0o777)
    assert run() == (False, False)
