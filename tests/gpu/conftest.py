"""Each test here takes `cupy`, and runs twice: on the stand-in, and under the mark `gpu` on a real device."""

import functools
import importlib
import sys

import pytest


@functools.cache
def _lack(needs_device):
    """What is missing here, or None."""
    import cuda_tools

    from stadt.errors import StadtError
    from stadt.runtime.devices import require_gpu

    if needs_device:
        try:
            return require_gpu("this test")
        except StadtError as error:
            return error.args[0]
    try:
        importlib.import_module("cupy")
        cuda_tools.load_nvrtc()
    except ImportError as error:
        return f"CuPy and NVRTC come with the test extra only on Linux and Windows: {error}"
    return None if cuda_tools.COMPILER else "running kernels on the CPU needs a C++ compiler"


def _require(needs_device):
    if reason := _lack(needs_device):
        pytest.skip(reason)


@pytest.fixture
def installed_cupy():
    """The real one, with or without a device."""
    _require(needs_device=False)
    return importlib.import_module("cupy")


@pytest.fixture
def stand_in(installed_cupy, monkeypatch):
    import gpu_stand_in

    for name in [name for name in sys.modules if name.startswith("cupyx.scipy.")] * bool(gpu_stand_in.modules()):
        monkeypatch.delitem(sys.modules, name)
    for name, module in gpu_stand_in.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    gpu_stand_in.events.clear()
    return gpu_stand_in


@pytest.fixture
def device():
    _require(needs_device=True)
    return importlib.import_module("cupy")


@pytest.fixture(params=["stand_in", pytest.param("device", marks=pytest.mark.gpu)])
def cupy(request):
    request.getfixturevalue(request.param)
    return sys.modules["cupy"]
