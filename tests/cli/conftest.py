import sys

import pytest

from stadt.cli import main


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs `stadt` in an empty folder. Returns its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STADT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
