"""Finds the keys that stand for numbers without holding them: text, bytes and hashes.

Bytes may be made for a key alone. Any other use of them is refused, since the numbers could return.
"""

from __future__ import annotations

import dis
from collections.abc import Collection, Iterator

from stadt.frontend.caches.flow import Flow, Step
from stadt.frontend.caches.stores import Module
from stadt.ir.nodes import Value
from stadt.ir.types import class_of

DIGESTS = frozenset({"tobytes", "repr", "str", "format", "hash", "id", "round", "dumps", "hexdigest", "digest", "hex"})
_FORMATTING = {code for name, code in dis.opmap.items() if name.startswith("FORMAT_")}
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


def makes_a_digest(module: Module, step: Step) -> bool:
    codes = [] if step.is_syntax else module.named(step.name)
    if step.name in DIGESTS or (step.is_syntax and step.name == "mod" and class_of(step.args[0].type) is str):
        return True
    return any(not (DIGESTS.isdisjoint(code.co_names) and _FORMATTING.isdisjoint(code.co_code[::2])) for code in codes)


def own_steps(flow: Flow, value: Value) -> list[Step]:
    """Those that compute `value` from what is outside."""
    return [flow.steps[part] for part in flow.history(value) if part in flow.steps and not flow.place(part)]


def hidden_sources(module: Module, flow: Flow, key: Value) -> list[Value]:
    """What leads to the numbers of a digest that is made elsewhere: the object that keeps it, or its maker."""
    found = [step.callee for step in own_steps(flow, key) if not step.inputs and makes_a_digest(module, step)]
    places = (place for place in flow.places_in(key) if place.is_named)
    return [*found, *(place.root for place in places if _keeps_a_digest(module, place.name))]


def _keeps_a_digest(module: Module, name: str) -> bool:
    if name not in module.digest_names:
        stores = ((flow, store) for flow in module.mentioning(name) for store in module.own_stores(flow))
        steps = (step for flow, s in stores if s.name == name and s.value for step in own_steps(flow, s.value))
        module.digest_names[name] = any(makes_a_digest(module, step) for step in steps)
    return module.digest_names[name]


def is_digest(flow: Flow, key: Value) -> bool:
    """Whether equal keys may stand for other numbers than those that they hold."""
    steps = own_steps(flow, key)
    return any(step.name in (*DIGESTS, "int") or (not step.is_syntax and flow.calls_a_value(step)) for step in steps)
