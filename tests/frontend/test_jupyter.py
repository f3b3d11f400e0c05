"""Cells run by a real kernel, which names and compiles them in its own way."""

import os
import sys

import pytest

jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")


@pytest.fixture(scope="module")
def run_cell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    # Unix sockets open no port, but their paths must be short, so they are relative to the kernel's folder.
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("IPYTHONDIR", str(folder))
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, sys.path)))
        address = {"ip": "127.0.0.1"} if os.name == "nt" else {"transport": "ipc", "ip": "socket"}
        manager = jupyter_client.KernelManager(connection_file=str(folder / "connection.json"), **address)
        manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        manager.start_kernel()
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=120)
            yield lambda text: _output_of(client, text)
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def _output_of(client, text):
    parts = []

    def collect(message):
        content = message["content"]
        parts.append(content.get("text") or content.get("evalue") or "")

    client.execute_interactive(text, timeout=120, output_hook=collect)
    return "".join(parts).strip()


MODEL = """
import numpy as np, stadt
%precision 3

class Model:
    def __call__(self, x):
        return sum(inner(v) for v in x)

def inner(v):
    return v * v

double, triple = (lambda v: 2 * v), (lambda v: 3 * v)
slope = stadt.grad(lambda x: Model()(x) + triple(x[0]), backend="numpy")
"""


def test_cells_are_differentiated_and_redefined(run_cell):
    assert run_cell(MODEL) == ""
    assert run_cell("print(slope(np.array([1.0, 2.0])))") == "[5. 4.]"
    assert run_cell("def inner(v):\n    print('called')\n    return v ** 3") == ""
    assert run_cell("print(slope(np.array([2.0])))").split() == ["called", "[15.]"]


def test_a_refusal_quotes_the_cell(run_cell):
    cell = "import stadt, struct\ndef f(x):\n    return len(struct.pack('d', x))\nstadt.grad(f)(1.0)"
    assert "return len(struct.pack('d', x))" in run_cell(cell)
