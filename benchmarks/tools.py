"""How each tool is asked for a value and a gradient."""

import importlib.metadata
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from trees import leaves, map_leaves

Args = tuple[Any, ...]
Call = Callable[[], Any]

# Lets XLA compile a whole loop as one kernel; by default it does so only for the very smallest.
XLA_FLAGS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1048576"


class UnsupportedError(Exception):
    """The workload has no version for this tool."""


@dataclass(frozen=True)
class Tool:
    """`prepare` returns one or more ways to get (value, gradients); the fastest one counts."""

    package: str
    is_peer: bool
    prepare: Callable[[ModuleType, Args], list[Call]]
    start: Callable[[], None] = lambda: None

    def load(self) -> str:
        """Import and start the tool, so that no first call pays for that. Return its version."""
        module = importlib.import_module(self.package)
        if module.__file__ is None:
            raise ImportError(f"{self.package} is a directory, not an installed package")
        self.start()
        try:
            return importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:
            return "(source tree)"


def prepare_stadt(workload: ModuleType, args: Args, **options: str) -> list[Call]:
    import stadt

    return [partial(stadt.value_and_grad(workload.numpy_loss, wrt=workload.WRT, **options), *args)]


def start_jax() -> None:
    import jax

    os.environ.setdefault("XLA_FLAGS", XLA_FLAGS)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # every result is awaited at once
    jax.jit(jax.grad(jax.numpy.sin))(1.0).block_until_ready()


def prepare_jax(workload: ModuleType, args: Args) -> list[Call]:
    import jax

    compiled = jax.jit(jax.value_and_grad(workload.jax_loss, argnums=workload.WRT))
    resident = jax.device_put(args)

    def from_numpy() -> Any:
        return jax.tree.map(np.asarray, compiled(*args))

    def on_device() -> Any:
        result = compiled(*resident)
        result[0].block_until_ready()  # one executable makes all the outputs
        return result

    return [from_numpy, on_device]


def start_torch() -> None:
    import torch

    torch.ones(1, requires_grad=True).sum().backward()


def prepare_torch(workload: ModuleType, args: Args) -> list[Call]:
    import torch

    def call() -> Any:
        tensors = map_leaves(lambda leaf: torch.from_numpy(np.asarray(leaf)), args)
        active = [leaf.requires_grad_() for i in workload.WRT for leaf in leaves(tensors[i])]
        value = workload.torch_loss(*tensors)
        return value.detach().numpy(), [g.numpy() for g in torch.autograd.grad(value, active)]

    return [call]


def prepare_autograd(workload: ModuleType, args: Args) -> list[Call]:
    """Use a private copy of the workload whose `np` is `autograd.numpy`."""
    import autograd
    import autograd.numpy

    if not hasattr(workload, "autograd_loss"):
        raise UnsupportedError
    spec = workload.__spec__
    assert spec is not None and spec.loader is not None
    twin = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(twin)
    vars(twin)["np"] = autograd.numpy
    return [partial(autograd.value_and_grad(twin.autograd_loss, workload.WRT), *args)]


TOOLS: dict[str, Tool] = {
    "stadt": Tool("stadt", False, prepare_stadt),
    "stadt-numpy": Tool("stadt", False, partial(prepare_stadt, backend="numpy")),
    "stadt-native": Tool("stadt", False, partial(prepare_stadt, backend="native")),
    "jax": Tool("jax", True, prepare_jax, start_jax),
    "torch": Tool("torch", True, prepare_torch, start_torch),
    "autograd": Tool("autograd", True, prepare_autograd),
}
