"""Finds the calls that turn numbers into bytes for a key alone. Any other is refused: the numbers could return."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from stadt.frontend.caches.flow import Flow, Step
from stadt.frontend.caches.stores import Module
from stadt.ir.nodes import Value

_HASHES = dict.fromkeys(("md5", "sha1", "sha256", "sha512", "blake2b", "crc32"), ())
# Each way to get bytes, with the ways back.
_ENCODERS = {"tobytes": ("frombuffer",), "bytes": ("frombuffer",), "dumps": ("loads",), **_HASHES}
_USES_OF_A_KEY = frozenset({"get", "pop", "setdefault", "move_to_end", "add", "append", "remove", "index", "print"})


def _encoders(module: Module, flow: Flow, step: Step) -> set[str]:
    """Those that `step` is, or that it calls while storing nothing."""
    if step.name in _ENCODERS:
        return {step.name}
    callees = module.callees(flow, step)
    names = {inner.name for callee in callees for inner in callee.steps.values() if inner.name in _ENCODERS}
    return names if names and not module.stores(flow, [step.call]) else set()


def digests(module: Module, flow: Flow, key: Value, users: Collection[Step]) -> Iterator[Step]:
    """The steps towards `key` that can run as they are. `users` are those that look it up or store under it."""
    history = flow.history(key)
    for step in (flow.steps[part] for part in history if part in flow.steps and not flow.place(part)):
        encoders = _encoders(module, flow, step)
        decoders = [decoder for encoder in encoders for decoder in _ENCODERS[encoder]]
        if not encoders or any(next(module.mentioning(decoder), None) for decoder in decoders):
            continue
        made = {part for part in history if step.call.result in flow.history(part)}
        readers = (s for s in flow.steps.values() if not made.isdisjoint(map(flow.plain, s.inputs)))
        if all(s.is_syntax or s.call.result in made or s in users or s.name in _USES_OF_A_KEY for s in readers):
            yield step
