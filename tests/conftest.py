import gc
import os

import pytest

gc.set_threshold(50_000, 20, 100)  # compiled code piles up here, and each full collection would walk all of it


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    os.environ["STADT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def bytecode_cache_for_subprocesses(tmp_path_factory):
    """Where writing bytecode is off, each subprocess would spend a second compiling stadt."""
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        base = tmp_path_factory.getbasetemp()
        of_all_workers = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(of_all_workers / "bytecode"))
