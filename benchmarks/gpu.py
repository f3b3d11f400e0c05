"""Times value and gradient on one GPU: stadt on CuPy's arrays, beside eager PyTorch and jitted JAX.

Arrays stay on the device, and each call is waited for. Exits with 1 if stadt's result differs from a peer's.
"""

import argparse
import importlib
import os
import sys
from statistics import geometric_mean

import numpy as np
from timing import best_times
from trees import leaves, map_leaves

import stadt

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # three libraries share the card

DEVICE = "cuda"
SIZES = {
    "logsumexp": {"SIZE": 100_000_000},
    "gmm": {"COMPONENTS": 100, "POINTS": 100_000},
    "mlp": {"WIDTHS": (784, 4096, 4096, 10), "BATCH": 8192},
    "transformer": {"BATCH": 16, "TOKENS": 512, "WIDTH": 1024, "HEADS": 16},
    "heat": {"SIZE": 2048},
}
TOLERANCES = {4: 2e-2, 8: 1e-8}  # by bytes in a float; JAX multiplies float32 matrices in TF32


def enlarged(name):
    """A private copy of a workload, at its size for a GPU."""
    spec = importlib.util.find_spec(f"workloads.{name}")
    workload = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(workload)
    vars(workload).update(SIZES[name])
    return workload


def with_stadt(workload, args):
    """Each of these gives a call, and what brings one of its arrays to the host."""
    import cupy

    resident, function = stadt.tree.to_gpu(args), stadt.value_and_grad(workload.numpy_loss, workload.WRT)

    def call():
        result = function(*resident)
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return call, cupy.asnumpy


def with_torch(workload, args):
    import torch

    resident = map_leaves(lambda leaf: torch.as_tensor(np.asarray(leaf), device=DEVICE), args)
    active = [leaf.requires_grad_() for k in workload.WRT for leaf in leaves(resident[k])]
    tables = {name: value for name, value in vars(workload).items() if isinstance(value, np.ndarray)}
    vars(workload).update({name: torch.as_tensor(table, device=DEVICE) for name, table in tables.items()})

    def call():
        value = workload.torch_loss(*resident)
        result = value, torch.autograd.grad(value, active)
        getattr(torch, DEVICE).synchronize()
        return result

    return call, lambda tensor: tensor.detach().cpu().numpy()


def with_jax(workload, args):
    import jax

    jax.config.update("jax_enable_x64", True)
    resident = jax.device_put(args, jax.devices(DEVICE)[0])
    function = jax.jit(jax.value_and_grad(workload.jax_loss, workload.WRT))
    return lambda: jax.block_until_ready(function(*resident)), np.asarray


PEERS = {"torch": with_torch, "jax": with_jax}


def agree(ours, theirs):
    return all(
        np.linalg.norm(np.ravel(a - b)) <= TOLERANCES[b.itemsize] * np.linalg.norm(np.ravel(b))
        for a, b in zip(ours, theirs, strict=True)
    )


def measure(name, peers, seconds):
    """stadt's time, and its ratio to that of each peer that agrees with it."""
    args, calls, results = enlarged(name).inputs(), {}, {}
    for tool, prepare in {"stadt": with_stadt, **{peer: PEERS[peer] for peer in peers}}.items():
        calls[tool], to_host = prepare(enlarged(name), args)
        results[tool] = [to_host(leaf) for leaf in leaves(calls[tool]())]
    times = best_times(calls, seconds)
    agreeing = (peer for peer in peers if agree(results["stadt"], results[peer]))
    return times["stadt"], {peer: times["stadt"] / times[peer] for peer in agreeing}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SIZES)} (default: all)")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=4.0, help="timing budget a workload")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SIZES):
        parser.error(f"there is no workload {min(unknown)}")
    try:
        stadt.tree.to_gpu(())
    except stadt.StadtError as error:
        return str(error)
    rows = []
    for name in options.names or SIZES:
        seconds, ratios = measure(name, options.peers, options.seconds)
        cells = (f"{ratios[peer]:.2f} x {peer}" if peer in ratios else f"DIFFERS from {peer}" for peer in options.peers)
        print(f"{name:12}{1e3 * seconds:9.2f} ms", *cells, sep="   ", flush=True)
        rows.append(ratios)
    if any(len(ratios) < len(options.peers) for ratios in rows):
        return 1
    means = (f"{geometric_mean(ratios[peer] for ratios in rows):.2f} x {peer}" for peer in options.peers)
    print(f"{'geometric mean':24}", *means, sep="   ")
    return 0


if __name__ == "__main__":
    sys.exit(main())
