"""A gradient as a module that runs without stadt.

It holds the NumPy adjoint as `show` prints it, copies of the helpers that this calls, the values that the
globals have now, and a check of all that the adjoint assumes about its arguments.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import types
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from stadt.backends.python.emitter import Emitted, emit
from stadt.cli import standalone
from stadt.cli.bundling import Bundle, Unportable
from stadt.driver import compiler
from stadt.driver.arguments import Trees, location_of
from stadt.driver.gradient import Gradient, argument_names, can_compile, compile_gradient, inputs_of
from stadt.errors import Location, StadtError
from stadt.ir.nodes import Call, Effect, Function, Operation, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import calls_in, free_in, rewrite
from stadt.ir.types import Const
from stadt.runtime import language
from stadt.runtime.devices import is_array
from stadt.runtime.memory import are_apart, fresh
from stadt.runtime.origins import chain_of, users_lines
from stadt.runtime.structure import Leaf, Node, Skeleton
from stadt.specialise.heap.facts import (
    AreApart,
    AreDistinct,
    Argument,
    Attribute,
    Contains,
    Fact,
    FitsPools,
    HasKeys,
    HasLength,
    HasType,
    IsSame,
    IsWithin,
    Item,
    Lacks,
    Path,
)
from stadt.transforms.derivative import Derivative, prepare

_SIMPLER = "Write that step with plain NumPy on arrays, and pass its data as arguments."
_WRAPPERS = '''

def value_and_grad({parameters}):
    """The value of {name}, and its gradient with respect to {wrt}."""
{body}


def grad({parameters}):
    return {gradient}
'''


def _refuse(cause: str, location: Location | None) -> NoReturn:
    raise StadtError(f"the gradient cannot run without stadt: {cause}", _SIMPLER, chain_of(users_lines(location)))


def _require_closed(gradient: Gradient) -> None:
    """Refuse what needs the compiler or the ledger at run time."""
    function = gradient.stages.optimised
    calls = [*calls_in(gradient.stages.specialised.body.operations), *calls_in(function.body.operations)]
    for call in calls:
        if call.function is language.refuse and call in function.body.operations:  # elsewhere it may never run
            _refuse("this line is refused, and stadt explain says why", call.location)
        if call.function is language.store_global:
            _refuse("this line changes a global variable", call.location)
    if gradient.uses_ledger:
        dispatched = [call for call in calls if call.effect is Effect.UNKNOWN]
        culprit = next(iter(dispatched or [call for call in calls if call.effect is Effect.MOVE]), function)
        cause = "this call is resolved only at run time" if dispatched else "a derivative is kept inside an object here"
        _refuse(cause, culprit.location)


def _with_data_fixed(gradient: Gradient, function: Any, function_input: int) -> Function:
    """The adjoint, with all that it loads from globals, defaults and closures taken from one namespace."""
    adjoint, data = gradient.stages.optimised, dict[str, Any](__name__="data")
    namespace, parameters = constant(language.Namespace(data)), adjoint.body.parameters
    known = {value: function for value, k in zip(parameters, gradient.inputs) if k == function_input}

    def fixed(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or operation.effect is not Effect.LOAD:
            return [operation]
        owner, key = operation.arguments
        if not owner.is_constant and owner not in known:
            return [operation]
        name = f"{operation.result.name or 'value'}_{len(data)}"
        found = operation.function(owner.constant if owner.is_constant else known[owner], key.constant)
        known[operation.result] = data[name] = found
        return [replace(operation, callee=constant(getattr), arguments=(namespace, constant(name)))]

    kept = tuple(value for value in parameters if value not in known)
    adjoint = prune(rewrite(adjoint, fixed))
    adjoint = replace(adjoint, body=replace(adjoint.body, parameters=kept))
    if free_in(adjoint.body):
        _refuse("the function's own object is used at run time", adjoint.location)
    return adjoint


def _bind_names(bundle: Bundle, emitted: Emitted, module: ast.Module, where: Location | None) -> None:
    """Define each name that the adjoint takes from stadt or from the user's modules."""
    values = dict(emitted.namespace)
    for statement in module.body:
        if isinstance(statement, ast.ImportFrom):
            home = vars(importlib.import_module(str(statement.module)))
            values.update({alias.asname or alias.name: home[alias.name] for alias in statement.names})
    for name, value in values.items():
        if not isinstance(value, language.Namespace):
            uses = (node.lineno for node in ast.walk(module) if isinstance(node, ast.Name) and node.id == name)
            with _blaming(emitted.origins.get(min(uses, default=0), where)):
                bundle.bind(name, value)
            continue
        fields = {}
        for node in ast.walk(module):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == name:
                with _blaming(emitted.origins.get(node.lineno, where)):
                    if isinstance(node.ctx, ast.Store):
                        raise Unportable("a global variable that it changes")
                    fields[node.attr] = ast.keyword(node.attr, bundle.variable(node.attr, getattr(value, node.attr)))
        bundle.assign(name, ast.Call(bundle.expression(types.SimpleNamespace), [], list(fields.values())))


@contextlib.contextmanager
def _blaming(location: Location | None) -> Iterator[None]:
    try:
        yield
    except Unportable as error:
        _refuse(f"this line uses {error}", location)


class _Wrapper:
    """Writes the function that takes the user's arguments apart, checks them, and calls the adjoint."""

    def __init__(self, bundle: Bundle, trees: Trees, names: Sequence[str]) -> None:
        self.bundle, self.names = bundle, names
        self.checks: list[str] = []
        self.leaves: list[str] = []
        self.fixed: list[str] = []
        self.containers: list[str] = []  # the mutable ones in the differentiated arguments
        self.gradients = {k: self.mirror(skeleton, names[k]) for k, skeleton in zip(trees.positions, trees.skeletons)}

    def helper(self, function: Any) -> str:
        return self.bundle.named(function.__name__, function)

    def require(self, what: str, found: str, expected: Any) -> None:
        expected = ast.unparse(self.bundle.expression(expected))
        self.checks.append(f"{self.helper(standalone.require)}({what!r}, {found}, {expected})")

    def mirror(self, skeleton: Skeleton, path: str) -> str:
        """An expression for the gradient of the argument at `path`."""
        if not isinstance(skeleton, Node):
            (self.leaves if isinstance(skeleton, Leaf) else self.fixed).append(path)
            return f"gradients[{len(self.leaves) - 1}]" if isinstance(skeleton, Leaf) else "None"
        self.containers += [] if issubclass(skeleton.cls, tuple) else [path]
        keys = [ast.unparse(self.bundle.expression(key)) for key in skeleton.keys]
        if issubclass(skeleton.cls, (list, tuple, dict)):
            measure: Any = list if skeleton.cls is dict else len
            self.require(f"{measure.__name__}({path})", f"{measure.__name__}({path})", measure(skeleton.keys))
        if skeleton.cls not in (list, tuple, dict):
            self.require(f"the class of {path}", f"type({path}).__name__", skeleton.cls.__name__)
        steps = [*(f"[{key}]" for key in keys), *(f".{name}" for name in skeleton.attributes)]
        parts = [self.mirror(child, path + step) for step, child in zip(steps, skeleton.children)]
        if skeleton.cls is list or issubclass(skeleton.cls, tuple):
            items = f"[{', '.join(parts)}]"
            return items if skeleton.cls is list else f"tuple.__new__(type({path}), {items})"
        fields = "{" + ", ".join(f"{k}: {part}" for k, part in zip(keys or map(repr, skeleton.attributes), parts)) + "}"
        return fields if skeleton.cls is dict else f"{self.helper(standalone.rebuilt)}({path}, {fields})"

    def follow(self, path: Path, inputs: Sequence[tuple[str, Any] | None]) -> tuple[str, Any] | None:
        """The text and the value of a path into the arguments, or None for one into code and globals."""
        if isinstance(path, Argument):
            return inputs[path.position]
        parent = self.follow(path.parent, inputs) if isinstance(path, (Attribute, Item)) else None
        if parent and isinstance(path, Attribute):
            return f"{parent[0]}.{path.name}", getattr(parent[1], path.name)
        if parent and isinstance(path, Item):
            return f"{parent[0]}[{ast.unparse(self.bundle.expression(path.key))}]", parent[1][path.key]
        return None

    def assume(self, fact: Fact, inputs: Sequence[tuple[str, Any] | None]) -> None:
        if isinstance(fact, AreApart):
            arrays = [self.follow(path, inputs) for path in fact.paths]
            given = [str(sum(map(bool, arrays[: fact.written]))), *(array[0] for array in arrays if array)]
            self.require("whether the arrays are apart", f"{self.helper(are_apart)}({', '.join(given)})", True)
            return
        if isinstance(fact, AreDistinct):
            self.require_distinct([found[0] for path in fact.paths if (found := self.follow(path, inputs))])
            return
        if isinstance(fact, IsSame):
            self.require_same(self.follow(fact.path, inputs), self.follow(fact.other, inputs))
            return
        assert not isinstance(fact, FitsPools), "what is exported is no transaction"
        if (found := self.follow(fact.path, inputs)) is None:
            return
        text, value = found
        if isinstance(fact, HasType) and isinstance(fact.type, Const):
            self.require(text, text, value)
        elif isinstance(fact, HasType):
            self.require(
                f"the type of {text}", f"{self.helper(standalone.describe)}({text})", standalone.describe(value)
            )
        elif isinstance(fact, (HasLength, HasKeys)):
            measure: Any = len if isinstance(fact, HasLength) else list
            self.require(f"{measure.__name__}({text})", f"{measure.__name__}({text})", measure(value))
        elif isinstance(fact, IsWithin):
            self.require(f"abs({text}) < {fact.bound}", f"abs({text}) < {fact.bound}", True)
        elif isinstance(fact, (Contains, Lacks)):
            test = f"{ast.unparse(self.bundle.expression(fact.key))} in {text}"
            self.require(test, test, isinstance(fact, Contains))

    def require_same(self, first: tuple[str, Any] | None, second: tuple[str, Any] | None) -> None:
        if first and second:
            self.require(f"{first[0]} is {second[0]}", f"{first[0]} is {second[0]}", True)
        elif given := first or second:
            raise Unportable(f"{given[0]}, which in this example is also a global")

    def require_distinct(self, objects: Sequence[str]) -> None:
        if len(objects) > 1:
            count = "len({" + ", ".join(f"id({text})" for text in objects) + "})"
            self.require(f"the number of distinct objects among {', '.join(objects)}", count, len(objects))

    def require_one_name(self, gradient: Gradient, inputs: Sequence[tuple[str, Any] | None]) -> None:
        """The adjoint changes a copy of a differentiated argument, which a second name for that would not see."""
        assert gradient.uses is not None
        written, loaded = (
            dict(found for path in paths if (found := self.follow(path, inputs)))
            for paths in (gradient.uses.written, gradient.uses.loaded)
        )
        leaves = dict(filter(None, inputs[: len(self.leaves)]))
        arrays = [text for text, value in (leaves | loaded | written).items() if is_array(value)]
        for text in (text for text in arrays if text in written):
            if others := [other for other in arrays if other != text and (text in leaves or other in leaves)]:
                apart = f"{self.helper(are_apart)}(1, {', '.join([text, *others])})"
                self.require(f"whether {text} has its memory to itself", apart, True)
        objects = [text for text in loaded | written if text not in arrays]
        if gradient.altered or not written.keys().isdisjoint(objects):
            for text in objects:
                self.require_distinct([*self.containers, text])


def _wrappers(
    bundle: Bundle, derivative: Derivative, args: tuple[Any, ...], gradient: Gradient, adjoint: str, names: list[str]
) -> str:
    placement, values, _, trees = prepare(derivative, args, {})
    wrapper = _Wrapper(bundle, trees, names)
    leaves = [bundle.new_name(f"leaf{k}") if not path.isidentifier() else path for k, path in enumerate(wrapper.leaves)]
    paths = [*leaves, *wrapper.fixed, "", *names]
    given = inputs_of(derivative._target, trees, trees.leaves, values)
    as_float = wrapper.helper(standalone.as_float)
    lines = [*wrapper.checks, *(f"{leaf} = {as_float}({path})" for leaf, path in zip(leaves, wrapper.leaves))]
    floats = [name for name, value in zip(names, values) if isinstance(value, float) and name not in leaves]
    lines += [f"{name} = {as_float}({name})" for name in floats]
    wrapper.checks = []
    inputs = [(path, value) if path else None for path, value in zip(paths, given)]
    for fact in gradient.facts:
        wrapper.assume(fact, inputs)
    if gradient.uses:
        wrapper.require_one_name(gradient, inputs)
    passed = [f"{wrapper.helper(fresh)}({paths[k]})" if k in gradient.copied else paths[k] for k in gradient.inputs]
    selected = [wrapper.gradients[position] for position in placement.positions]
    value = "outputs[:2]" if derivative._has_aux else "outputs[0]"
    lines += [
        *dict.fromkeys(wrapper.checks),
        f"outputs = {wrapper.helper(standalone.run)}({', '.join([adjoint, *passed])})",
        f"gradients = outputs[{1 + derivative._has_aux}:]",
        f"return {value}, " + (f"({', '.join(selected)},)" if isinstance(derivative._wrt, tuple) else selected[0]),
    ]
    call = f"value_and_grad({', '.join(names)})"
    return _WRAPPERS.format(
        parameters=", ".join(names),
        name=adjoint.removeprefix("grad_"),
        wrt=", ".join(names[position] for position in placement.positions),
        body="\n".join(f"    {line}" for line in lines),
        gradient=f"(lambda pair, gradient: (gradient, pair[1]))(*{call})" if derivative._has_aux else f"{call}[1]",
    )


def standalone_module(derivative: Derivative, args: tuple[Any, ...]) -> str:
    function, where = derivative._target, location_of(derivative._target)
    _, values, keywords, trees = prepare(derivative, args, {})
    if not can_compile(trees) or not trees.leaves:
        _refuse("the differentiated argument is not a small tree of floats and arrays", where)
    with compiler.compiling:
        settings = replace(derivative._settings, backend="numpy", allows_transactions=False)
        gradient = compile_gradient(function, trees, values, keywords, derivative._has_aux, settings)
    _require_closed(gradient)
    function_input = len(trees.leaves) + len(trees.fixed)
    emitted = emit(_with_data_fixed(gradient, function, function_input))
    gradient = replace(gradient, inputs=tuple(k for k in gradient.inputs if k != function_input))
    module, names = ast.parse(emitted.text), argument_names(function, len(args), keywords)
    used = {getattr(node, field, "") for node in ast.walk(module) for field in ("id", "arg", "name")}
    bundle = Bundle({*used, *names, "value_and_grad", "grad", "outputs", "gradients"})
    _bind_names(bundle, emitted, module, where)
    with _blaming(where):
        wrappers = _wrappers(bundle, derivative, args, gradient, emitted.name, names)
    bundle.imports.update(ast.unparse(statement) for statement in module.body if isinstance(statement, ast.Import))
    first = next(statement for statement in module.body if not isinstance(statement, (ast.Import, ast.ImportFrom)))
    adjoint = "".join(emitted.text.splitlines(True)[first.lineno - 1 :]).rstrip()
    title = f'"""The gradient of {emitted.name.removeprefix("grad_")}, written by stadt, which it does not need."""'
    parts = [f"{title}\n\n" + "\n".join(sorted(bundle.imports)), *map(ast.unparse, bundle.definitions), adjoint]
    return "\n\n\n".join(parts) + "\n" + wrappers
