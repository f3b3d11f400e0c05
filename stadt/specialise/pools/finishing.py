"""Completes a function that keeps objects in pools, and checks that no program could tell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import CellType

from stadt.ir import traverse
from stadt.ir.nodes import Call, Effect, Function, Operation, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.types import Array, Instance
from stadt.rules.standard import pooled
from stadt.runtime import language
from stadt.runtime.language import MISSING
from stadt.runtime.marks import checkpoint_this_loop, checkpointed
from stadt.runtime.pools import loading
from stadt.runtime.pools.forms import Fixed, Misfit, Opaque, Part, Pool, Reference, Row, option_of, options_in
from stadt.runtime.pools.loading import Loading
from stadt.runtime.pools.survey import Survey
from stadt.runtime.transactions import commit_follows
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import FitsPools, Path
from stadt.specialise.heap.locations import storages_of
from stadt.specialise.heap.ownership import Flow
from stadt.specialise.pools import crossing
from stadt.specialise.pools.state import Name
from stadt.specialise.speculation import without_cold_paths

_CHEAP_TO_LOAD, _LOADED_FOR_EACH_ITEM = 256, 64


def require_transaction(s: Context) -> None:
    """Give up early, at the first operation of the function itself that could not be run again."""
    if s.scope is s.scopes[0] and not s.pools.exporting:
        if not s.speculation.is_repeatable(s.scope.operations[s.pools.checked :]):
            raise Misfit
        s.pools.checked = len(s.scope.operations)


def _reached(pools: Sequence[Pool]) -> list[Pool]:
    found = list(dict.fromkeys(pool.found for pool in pools))
    for pool in found:
        options = (option for form in pool.forms.values() for option in options_in(form))
        found += dict.fromkeys(o.pool for o in options if isinstance(o, Reference) and o.pool not in found)
    return found


def _has_history(s: Context, sets: Pool) -> bool:
    """The order of a set is known only if it came from outside, and has not changed since."""
    return sets.is_written or (sets, Part.OBJECT) in s.pools.plan.room


def _require_exportable(s: Context, pool: Pool) -> None:
    is_made = (pool, Part.OBJECT) in s.pools.plan.room
    options = [option for form in pool.forms.values() for option in options_in(form)]
    if any(isinstance(o, Opaque) or (isinstance(o, Row) and o.function is not None) for o in options):
        raise Misfit
    if any(isinstance(option, Fixed) and isinstance(option.value, Name) for option in options):
        raise Misfit
    if pool.cls is CellType or (pool.cls in (tuple, str) and is_made) or (pool.cls is set and _has_history(s, pool)):
        raise Misfit
    if pool.cls is dict and not pool.is_table:
        added = [key for key in pool.written_keys if option_of(pool.forms.get(key, ()), Fixed(MISSING).kind)]
        if len(pool.key_orders) > 1 or len(added) > 1:  # only a table knows the order of its keys
            s.pools.schema.make_table(pool)
            s.pools.schema.is_stale = True


def _arenas(s: Context) -> dict[Pool, Value]:
    return {name[0]: column for name, column in s.pools.columns.items() if name[0].lengths and name[1] is Part.ITEM}


def _note_writes_to_arrays(s: Context, flow: Flow) -> list[tuple[Pool, Call]]:
    """Returns the writes that bring arrays in, which `flow` then no longer counts."""
    pools = {result: pool.found for pool, result in s.pools.copies}
    copies = [(pools[call.result], call) for call in flow.aliases.writes if call.result in pools]
    flow.aliases.writes = [
        call for call in flow.aliases.writes if call.result not in pools and call.result not in s.pools.arrivals
    ]
    written = flow.origins(*(call.arguments[0] for call in flow.aliases.writes))
    for pool, column in _arenas(s).items():
        pool.written_keys.update([Part.ITEM] if column in written else [])
        if column in flow.escaping or column in flow.returned or column in flow.compared:
            raise Misfit
    return copies


def _require_unseen_copies(flow: Flow, copies: list[tuple[Pool, Call]], exported: Sequence[Pool]) -> None:
    for pool, store in copies:
        origins = flow.origins(store.arguments[-1])
        if flow.hands_over(store):
            continue
        if pool.is_written or flow.changes_after(store):
            raise Misfit
        others = (other.arguments[-1] for _, other in copies if other is not store)
        if pool in exported and not (flow.is_only_name(store) and origins.isdisjoint(flow.origins(*others))):
            raise Misfit


def _also_by_name(s: Context, flow: Flow) -> tuple[dict[Path, object], dict[Path, object]]:
    """The objects from outside that the function reads, and those that it changes, other than through their rows."""
    read, changed = dict(s.heap.consulted), {storage.path: storage.value for storage in s.heap.changed.values()}
    written = flow.origins(*(call.arguments[0] for call in flow.aliases.writes))
    for value, witness in s.witnesses.seen.items():
        if isinstance(value.type, Array):
            (changed if value in written else read)[witness.path] = witness.value
        elif isinstance(value.type, Instance) and any(id(st.value) in s.heap.changed for st in storages_of(witness)):
            changed[witness.path] = witness.value
    return read, changed


def _take_over_clashes(s: Context, survey: Survey, read: dict[Path, object], changed: dict[Path, object]) -> None:
    """The next attempt reaches those objects through their rows alone."""
    pools, paths = s.pools, {**read, **changed}
    for pool, clash in list(loading.clashes(survey, [*read.values()], [*changed.values()])):
        for path in (path for path, value in paths.items() if value is clash):
            if pool.lengths or path in pools.known:
                raise Misfit
            pools.findings.roots[path] = pools.schema.pool_at(path, pool.cls, pool), clash
            pool.written_keys.update([] if pool.is_written else [Part.OBJECT])
            pools.schema.is_stale = True


def _repays_loading(s: Context, survey: Survey) -> bool:
    """A call that is dispatched may be one of many, and must then read much of what it loads."""
    sizes = {pool: len(members) for pool, members in survey.members.items()}
    items = {pool: sum(map(len, survey.members[pool])) for pool in sizes if pool.has_items}
    swept = sum(items.get(pool.found, 0) for pool in s.pools.swept)
    is_once = s.ledger is None or s.ledger.calls == 1 or s.pools.has_recursed  # type: ignore[attr-defined]
    return is_once or sum(sizes.values()) + sum(items.values()) <= _CHEAP_TO_LOAD + _LOADED_FOR_EACH_ITEM * swept


def _with(function: Function, operations: Sequence[Operation]) -> Function:
    return replace(function, body=replace(function.body, operations=tuple(operations)))


def completed(s: Context, function: Function) -> Function:
    """With the loading of the pools before its own operations, and the export at the start of its last stores."""
    pools, loads = s.pools, len(s.witnesses.loads)
    if pools.exporting is None or pools.schema.is_stale:
        raise Misfit
    own = traverse.rewrite(_with(function, function.body.operations[loads:]), without_cold_paths).body.operations
    end = next(k for k, op in enumerate(own) if isinstance(op, Call) and op.function is commit_follows)
    if not s.speculation.is_repeatable(own[:end]):
        raise Misfit
    if s.ledger is None and not traverse.defined_in(own[end:]).isdisjoint(function.body.yields):
        raise Misfit  # an entry point needs its results before the commit
    is_checkpointed = any(traverse.is_one_of(c, (checkpointed, checkpoint_this_loop)) for c in traverse.calls_in(own))
    if is_checkpointed and pools.plan.room:  # rows are never freed, so each checkpoint would hold all of them
        raise Misfit
    roots = [*pools.roots]
    loaded = Loading(pools.plan, [s.witnesses.seen[value].value for value in roots])
    survey = loaded.survey
    start = Call((pools.loading,), constant(loading.begin), (constant(pools.plan), *roots), (), Effect.LOAD)
    indexing = crossing.prologue(s, loaded)

    def assembled(epilogue: Sequence[Operation]) -> Function:
        first = (*s.witnesses.loads, start, *pools.prologue, *indexing)
        return prune(_with(function, (*first, *own[: end + 1], *epilogue, *own[end + 1 :])))

    flow = Flow(assembled(()), function.body.parameters[: s.leaf_count or 0])
    copies = _note_writes_to_arrays(s, flow)
    exported = _reached([*(pool for pool, _ in pools.exported), *(pool for pool in survey.members if pool.is_written)])
    _require_unseen_copies(flow, copies, exported)
    for pool in exported:
        _require_exportable(s, pool)
    if any(pool.cls is set and _has_history(s, pool.found) for pool in pools.swept):
        raise Misfit
    read, changed = _also_by_name(s, flow)
    _take_over_clashes(s, survey, read, changed)
    if pools.schema.is_stale or not _repays_loading(s, survey):
        raise Misfit
    function = assembled(crossing.epilogue(s, exported))
    made = (call for call in traverse.calls_in(function.body.operations) if call.function is language.make_function)
    if any(call.arguments[0].constant.co_filename == pooled.__file__ for call in made):  # it stood for another object
        raise Misfit
    if traverse.free_in(function.body):  # something needs a real object where there is only a row
        raise Misfit
    s.altered.update(value for value in pools.given if pools.held[value].only.pool.is_written)
    if roots:
        paths = [s.witnesses.seen[value].path for value in roots], read, changed, s.differentiated
        s.witnesses.assume(FitsPools(pools.plan, *map(tuple, paths)))
    given = [loaded.roots, [*read.values()], [*changed.values()], [*s.differentiated.values()]]
    if not loading.fits(pools.plan, s.ledger, *given):
        raise Misfit
    return function
