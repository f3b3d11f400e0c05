"""The disk cache, with real processes."""

import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest
from checking import run_python

import stadt
from stadt.backends.llvm import cache

SCRIPT = """
import numpy as np, stadt
from stadt.backends.llvm import jit

def f(x):
    total = 0.0
    for v in x:
        total += v * v
    return total

compiled = jit._Toolchain.compiled
jit._Toolchain.compiled = lambda *args: print("compiled") or compiled(*args)
print(stadt.grad(f)(np.arange(3.0)))
"""
KEY, OTHER_KEY = "a" * 40, "b" * 40


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "script.py"
    path.write_text(SCRIPT)
    return path


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STADT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def compiles(script):
    output = run_python(script)
    assert "[0. 2. 4.]" in output
    return "compiled" in output


def test_a_second_process_loads_and_a_damaged_entry_is_rebuilt(script, folder):
    assert compiles(script)
    assert not compiles(script)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert compiles(script)
    assert not compiles(script)


def test_another_compilers_entries_are_not_loaded(script, folder):
    assert compiles(script)
    script.write_text(f"import llvmlite\nllvmlite.__version__ += '.other'\n{SCRIPT}")
    assert compiles(script)


def test_a_process_that_is_killed_while_it_writes_does_no_harm(script, folder, tmp_path):
    doomed = tmp_path / "doomed.py"
    doomed.write_text(f"import os\nos.replace = lambda *paths: os._exit(9)\n{SCRIPT}")
    assert subprocess.run([sys.executable, doomed], capture_output=True).returncode == 9
    [left] = folder.iterdir()
    assert compiles(script)
    cache.shrink_to(0)
    assert not left.exists()


def test_a_folder_that_is_deleted_is_made_again(folder):
    cache.write(KEY, b"machine code")
    shutil.rmtree(folder.parent)
    assert cache.read(KEY) is None
    cache.write(KEY, b"machine code")
    assert cache.read(KEY) == b"machine code"
    assert os.name != "posix" or stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.skipif(os.name != "posix", reason="it limits the size of files")
def test_a_disk_that_takes_no_more_costs_only_time(script, folder):
    script.write_text(f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n{SCRIPT}")
    assert "[0. 2. 4.]" in run_python("-B", script)
    assert not list(folder.iterdir())


@pytest.mark.skipif(os.name != "posix" or os.getuid() == 0, reason="permissions do not bind this user")
def test_a_read_only_folder_is_read_and_costs_only_time(script, folder):
    assert compiles(script)
    folder.chmod(0o500)
    assert not compiles(script)
    script.write_text(SCRIPT.replace("v * v", "v * v + 1"))
    assert compiles(script)
    folder.chmod(0o700)


def test_processes_that_start_together_on_a_cold_cache_agree(script, folder):
    processes = [subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert all("[0. 2. 4.]" in process.communicate()[0] for process in processes)
    assert not compiles(script)
    assert not [path for path in folder.iterdir() if "unfinished" in path.name]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"x", lambda b: b + b"x"])
def test_a_damaged_entry_is_not_read(folder, damage):
    cache.write(KEY, b"machine code")
    assert cache.read(KEY) == b"machine code"
    (folder / KEY).write_bytes(damage((folder / KEY).read_bytes()))
    assert cache.read(KEY) is None


def test_an_entry_under_another_name_is_not_read(folder):
    cache.write(KEY, b"machine code")
    (folder / KEY).rename(folder / OTHER_KEY)
    assert cache.read(OTHER_KEY) is None


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    cache.write(KEY, b"machine code")
    folder.chmod(0o777)
    cache.write(OTHER_KEY, b"more")
    assert cache.read(KEY) is None
    assert not (folder / OTHER_KEY).exists()


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.parent.write_text("a file")

    def f(x):
        for _ in range(20):
            x = 0.125 * x + 0.375
        return x

    np.testing.assert_allclose(stadt.grad(f)(1.0), 0.125**20)
    assert folder.parent.read_text() == "a file"


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "LARGEST_SIZE", 2500)
    for age, key in enumerate([KEY, OTHER_KEY]):
        cache.write(key, bytes(1000))
        os.utime(folder / key, (age, age))
    cache.read(KEY)
    cache.write("c" * 40, bytes(1000))
    assert sorted(path.name[0] for path in folder.iterdir()) == ["a", "c"]
