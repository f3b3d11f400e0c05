"""What a function's code reads and stores by name. A summary is worked out once, and covers the code nested in it."""

from __future__ import annotations

import dis
import functools
import itertools
import types
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, fields

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_ALL_ATTRIBUTES = ("__dict__", "__getattribute__")
MODULE_FINDERS = frozenset({"modules", "import_module", "__import__"})
_ITEM_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")
_STORING_CALLS = frozenset({
    "append", "appendleft", "extend", "insert", "add", "update", "setdefault", "setattr", "__setattr__", "__setitem__",
})  # fmt: skip


@dataclass(frozen=True)
class Summary:
    globals: frozenset[str]  # that it loads
    passed_on: frozenset[str]  # the globals, attributes and imports that it uses for more than one attribute of them
    attributes: frozenset[str]  # that it loads, from any object
    imports: frozenset[str]  # modules, with a dot for each level of a relative import
    texts: frozenset[str]  # its constants that could name a module or a variable
    rebound: frozenset[str]  # the globals that it assigns
    changed: frozenset[str]  # the globals and attributes that it stores into: `a` and `b` in `a.b[k] = v`
    stores: frozenset[int | None]  # the lines on which it stores anywhere but in its own variables

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return self.globals | self.attributes


_summaries: dict[int, tuple[Summary, object]] = {}  # a walk may meet any number of functions, and is repeated


def summary_of(code: types.CodeType) -> Summary:
    if (known := _summaries.get(id(code))) is None:
        forget = weakref.ref(code, functools.partial(_summaries.pop, id(code)))
        known = _summaries[id(code)] = _whole_summary(code), forget
    return known[0]


def _whole_summary(code: types.CodeType) -> Summary:
    parts = [_own_summary(code), *(summary_of(c) for c in code.co_consts if isinstance(c, types.CodeType))]
    columns = ([getattr(part, field.name) for part in parts] for field in fields(Summary))
    return Summary(*(functools.reduce(lambda a, b: a | b, column) for column in columns))


def _start(step: dis.Instruction) -> object:
    """A store and the loads that lead to its target start at one place in the source."""
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _locals_in(step: dis.Instruction) -> tuple[str, ...]:
    """One instruction may name two."""
    return step.argval if type(step.argval) is tuple else (step.argval,)


def _passed_on(code: types.CodeType, steps: list[dis.Instruction]) -> Iterator[str]:
    whole, imported = {*code.co_cellvars}, []
    for step, following in itertools.pairwise(steps):
        takes_one = following.opname.endswith(("_ATTR", "_METHOD")) and following.argval not in _ALL_ATTRIBUTES
        if step.opname.startswith("IMPORT_"):
            if following.opname.startswith("STORE_"):
                imported.append((step.argval.partition(".")[0], following))
        elif "LOAD_FAST" in step.opname:
            whole.update(_locals_in(step)[: -1 if takes_one else None])
        elif not takes_one and (step.opname == "LOAD_GLOBAL" or step.opname in _ATTRIBUTE_LOADS):
            yield step.argval
    yield from (name for name, store in imported if "_FAST" not in store.opname or _locals_in(store)[0] in whole)


def _own_summary(code: types.CodeType) -> Summary:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    loads = [step for step in steps if step.opname == "LOAD_GLOBAL" or step.opname in _ATTRIBUTE_LOADS]
    stores = [s for s in steps if s.opname in _ITEM_STORES] + [s for s in loads if s.argval in _STORING_CALLS]
    rebindings = [step for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")]
    targets = set(map(_start, stores))
    imports = [(level.argval, step.argval) for level, step in zip(steps, steps[2:]) if step.opname == "IMPORT_NAME"]
    return Summary(
        globals=frozenset(step.argval for step in loads if step.opname == "LOAD_GLOBAL"),
        passed_on=frozenset(_passed_on(code, steps)),
        attributes=frozenset(step.argval for step in loads if step.opname != "LOAD_GLOBAL"),
        imports=frozenset("." * level + name for level, name in imports),
        texts=frozenset(c for c in code.co_consts if type(c) is str and c.replace(".", "_").isidentifier()),
        rebound=frozenset(step.argval for step in steps if step.opname == "STORE_GLOBAL"),
        changed=frozenset(step.argval for step in loads if _start(step) in targets),
        stores=frozenset(step.positions and step.positions.lineno for step in (*stores, *rebindings)),
    )


def reads_any_module(code: types.CodeType) -> bool:
    """Whether it finds a module and a variable of it by texts, unless as a package does that loads its parts late."""
    if MODULE_FINDERS.isdisjoint(code.co_names) or code.co_name == "__getattr__":
        return False
    summary = summary_of(code)
    is_own = not summary.globals.isdisjoint(("__name__", "__package__"))
    return not is_own and not summary.names.isdisjoint(("getattr", "vars", "attrgetter", *_ALL_ATTRIBUTES))


def imported_by(function: types.FunctionType) -> Iterator[str]:
    """The full names of the modules that its body imports, and of the packages that hold them."""
    for name in summary_of(function.__code__).imports:
        if level := len(name) - len(name.lstrip(".")):
            base = str(function.__globals__.get("__package__")).rsplit(".", level - 1)[0]
            name = f"{base}.{name[level:]}".rstrip(".")
        yield from {name, name.partition(".")[0]}
