"""Random generators on a cluster. The caller's own are the only ones that keep a state between calls.

A generator travels without its state, and each task is sent the one to start from. A generator that only one task can
reach is lent to it, and gives the draws of a plain call. One that several can reach seeds a stream for each of them.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import importlib
import pickle
import random
import threading
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

Generator = Any
GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random)  # NumPy's Generator holds the first
_MODULES_THAT_DRAW = ("dask.sizeof", "distributed.comm.core", "distributed.utils_comm")
_drawing = threading.Lock()  # a worker's threads share its generators


def global_generators() -> list[Generator]:
    """Those behind the functions of `np.random` and of `random`."""
    functions: list[Any] = [np.random.normal, random.gauss]
    return [function.__self__ for function in functions]


@functools.cache
def give_dask_its_own_generator() -> None:
    """Its threads draw from `random` at any moment, such as for each heartbeat, and a seed would not repeat a fit."""
    own = random.Random()
    methods = {name: getattr(own, name) for name in random.__all__ if hasattr(own, name)}
    for module in map(importlib.import_module, _MODULES_THAT_DRAW):
        if vars(module).get("random") is random:
            vars(module)["random"] = types.SimpleNamespace(**(vars(random) | methods))


def without_state(generator: Generator) -> Any:
    """How to pickle it, so that a draw does not make the function that holds it look new."""
    if type(generator) is np.random.RandomState:
        return _blank_random_state, (type(generator._bit_generator),)
    is_standard = type(generator) is random.Random or type(generator).__module__.startswith("numpy.")
    return (type(generator), (0,)) if is_standard else NotImplemented


def _blank_random_state(kind: type) -> Generator:
    return np.random.RandomState(kind(0))


def _state(generator: Generator) -> bytes:
    return pickle.dumps(generator.__getstate__())


def _restore(generator: Generator, state: bytes) -> None:
    generator.__setstate__(pickle.loads(state))


def _draw_seed(generator: Generator) -> int:
    if isinstance(generator, random.Random):
        return generator.getrandbits(128)
    source = np.random.Generator(generator) if isinstance(generator, np.random.BitGenerator) else generator
    return int.from_bytes(source.bytes(16), "little")


def _stream(generator: Generator, key: tuple[int, int]) -> bytes:
    """The state of an independent generator of the same kind. This one does not move."""
    seed = np.random.SeedSequence(_draw_seed(copy.deepcopy(generator)), spawn_key=key)
    if isinstance(generator, random.Random):
        return _state(random.Random(seed.generate_state(8).tobytes()))
    if isinstance(generator, np.random.RandomState):
        return _state(np.random.RandomState(type(generator._bit_generator)(seed)))
    return _state(type(generator)(seed))


class Loan:
    """The caller's side of one call. `reach` lists the generators of each task."""

    def __init__(self, reach: Sequence[Sequence[Generator]]) -> None:
        counts = collections.Counter(key for generators in reach for key in set(map(id, generators)))
        self._reach, self._shared = reach, {key for key, count in counts.items() if count > 1}

    def states(self, task: int) -> list[bytes]:
        generators = enumerate(self._reach[task])
        return [_stream(one, (task, k)) if self._is_split(task, k) else _state(one) for k, one in generators]

    def _is_split(self, task: int, k: int) -> bool:
        """One that a task reaches through both the function and its shard is two objects on the worker."""
        generator = self._reach[task][k]
        return id(generator) in self._shared or sum(other is generator for other in self._reach[task]) > 1

    def settle(self, endings: Sequence[Sequence[bytes | None]]) -> None:
        """Move on the generators that were drawn from."""
        seeders = {}
        for task, states in enumerate(endings):
            for k, (generator, state) in enumerate(zip(self._reach[task], states)):
                if state is not None and self._is_split(task, k):
                    seeders[id(generator)] = generator
                elif state is not None:
                    _restore(generator, state)
        for generator in seeders.values():
            _draw_seed(generator)


@contextlib.contextmanager
def borrowed(generators: Sequence[Generator], states: Sequence[bytes]) -> Iterator[list[bytes | None]]:
    """The worker's side. The list is filled at the end, with the state of each generator that was drawn from."""
    endings: list[bytes | None] = []
    give_dask_its_own_generator()
    with _drawing if generators else contextlib.nullcontext():
        own = list(map(_state, generators))
        for generator, state in zip(generators, states, strict=True):
            _restore(generator, state)
        starts = list(map(_state, generators))
        try:
            yield endings
            endings += [None if (end := _state(one)) == start else end for one, start in zip(generators, starts)]
        finally:
            for generator, state in zip(generators, own):
                _restore(generator, state)
