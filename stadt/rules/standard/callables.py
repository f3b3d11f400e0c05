"""The callable objects of `operator` and `functools`, which are written in C."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Hashable
from typing import Any

from stadt.rules.kinds import composite
from stadt.rules.objects import CALLERS, extend_in_place
from stadt.rules.references import MOVERS, OBSERVERS
from stadt.rules.standard.deferred import is_active
from stadt.runtime.language import MISSING, cached_results
from stadt.runtime.ledger import is_inexact

OBSERVERS.update({operator.truth: bool, operator.length_hint: int})


def made_from(getter: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that made a getter or caller, which only pickling reveals."""
    maker, args = getter.__reduce__()
    return ((*maker.args, *args), maker.keywords) if isinstance(maker, functools.partial) else (args, {})


def _get_items(getter: Any, subject: Any, /) -> Any:
    keys = made_from(getter)[0]
    return subject[keys[0]] if len(keys) == 1 else tuple([subject[key] for key in keys])


def _follow(subject: Any, path: str) -> Any:
    for name in path.split("."):
        subject = getattr(subject, name)
    return subject


def _get_attributes(getter: Any, subject: Any, /) -> Any:
    paths = made_from(getter)[0]
    return _follow(subject, paths[0]) if len(paths) == 1 else tuple([_follow(subject, p) for p in paths])


def _call_method(caller: Any, subject: Any, /) -> Any:
    args, keywords = made_from(caller)
    return getattr(subject, args[0])(*args[1:], **keywords)


def wrap_for_sorting(key: Any, item: Any) -> Any:
    return key(item)


def _call_key(key: Any, obj: Any) -> Any:
    return wrap_for_sorting(key, obj)


def _dereference(reference: Any, /) -> Any:
    return weakref.ref.__call__(reference)


@composite(operator.call)
def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(*args, **keywords)


@composite(operator.concat)
def concat(a: Any, b: Any, /) -> Any:
    are_sequences = isinstance(a, (list, tuple)) and isinstance(b, (list, tuple))
    return a + b if are_sequences else NotImplemented


@composite(operator.iconcat)
def concat_in_place(a: Any, b: Any, /) -> Any:
    """Unlike `+=`, it does not ask `b`."""
    return extend_in_place(a, b) if isinstance(a, list) else concat(a, b)


@composite(operator.countOf)
def count_of(items: Any, wanted: Any, /) -> int:
    return list(items).count(wanted)


@composite(operator.indexOf)
def index_of(items: Any, wanted: Any, /) -> int:
    for position, item in enumerate(items):
        if item is wanted or item == wanted:
            return position
    raise ValueError("sequence.index(x): x not in sequence")


def _by_identity(value: Any) -> Any:
    """Equal floats may have different derivatives, and so may equal objects that hold some."""
    if isinstance(value, tuple):
        return tuple(map(_by_identity, value))
    hash(value)  # the real cache's TypeError
    is_simple = not is_inexact(value) and type(value).__module__ in ("builtins", "numpy")
    return (type(value), value) if is_simple and not isinstance(value, frozenset) else id(value)


def recall(results: dict[Hashable, Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    found = results.get(_by_identity((args, *keywords.items())))
    return MISSING if found is None else found[0]


def remember(results: dict[Hashable, Any], args: tuple[Any, ...], keywords: dict[str, Any], result: Any) -> None:
    # The arguments are kept so that their ids are not used again.
    results[_by_identity((args, *keywords.items()))] = result, args, dict(keywords)


def _call_cached(cached: Any, /, *args: Any, **keywords: Any) -> Any:
    """The real cache's results have lost their link to the arguments, so the ledger keeps a cache of its own."""
    if not is_active(cached.__wrapped__, args, keywords):
        return from_real_cache(cached, *args, **keywords)
    results = cached_results(cached)
    result = recall(results, args, keywords)
    if result is MISSING:
        result = cached.__wrapped__(*args, **keywords)
        remember(results, args, keywords, result)
    return result


def from_real_cache(cached: Any, /, *args: Any, **keywords: Any) -> Any:
    return cached(*args, **keywords)


def clear_real_cache(cached: Any) -> None:
    cached.cache_clear()


_Cached: Any = type(functools.cache(len))


@composite(_Cached.cache_clear)
def _clear_cache(cached: Any, /) -> None:
    cached_results(cached).clear()
    clear_real_cache(cached)


MOVERS.update([made_from, wrap_for_sorting, functools.cmp_to_key, recall, remember])
MOVERS.update([_Cached, _Cached.cache_info, from_real_cache, clear_real_cache])
CALLERS.update(
    {
        operator.itemgetter: _get_items,
        operator.attrgetter: _get_attributes,
        operator.methodcaller: _call_method,
        type(functools.cmp_to_key(operator.sub)): _call_key,
        _Cached: _call_cached,
        weakref.ref: _dereference,
    }
)
