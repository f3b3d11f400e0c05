"""The functions that `grad` and `value_and_grad` return.

Each public entry is a thin shell that handles errors and the stack. An outer derivative compiles the
plain Python inside it, which is registered as the shell's composite.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from stadt.driver import compiler
from stadt.driver.arguments import Placement, Trees, Wrt, check_wrt, mirrored, place, take_apart, with_own_integers
from stadt.driver.copying import attach, call_on, copies_of, has_links
from stadt.driver.gradient import Gradient, can_compile, compile_gradient, inputs_of
from stadt.driver.guards import Fetcher, make_fetcher
from stadt.driver.settings import Settings
from stadt.driver.shortcuts import Request, Shortcut, can_shorten, make_shortcut
from stadt.driver.sweeps import new_ledger, reverse_sweep
from stadt.driver.variants import Variant, Variants, code_of, variants_for
from stadt.rules.kinds import composite
from stadt.rules.references import moves, observes
from stadt.runtime.copies import Copies
from stadt.runtime.generators import cleanups, require_cleanups_since
from stadt.runtime.introspection import name_of
from stadt.runtime.memory import fresh
from stadt.runtime.shadows import require_real_scalar
from stadt.runtime.stack import room
from stadt.runtime.transactions import attempted, warnings_may_raise
from stadt.specialise.heap.witnesses import python_function
from stadt.transforms.reporting import report

_F = TypeVar("_F", bound=Callable[..., Any])
moves(inputs_of)


@dataclass(frozen=True)
class Compiled:
    gradient: Gradient
    run: Callable[..., Any]
    uses: Fetcher | None  # the arguments for `Copies.use`
    changed: Fetcher | None  # what a transaction must put back
    is_careful: bool
    shortcuts: dict[Request, Shortcut] = field(default_factory=dict)
    _holds_only_code = True


def entry_point(body: _F) -> _F:
    """`body`, with room to recurse, and with the user's lines in whatever it raises."""

    @functools.wraps(body)
    def shell(*args: Any, **keywords: Any) -> Any:
        try:
            missed = cleanups.missed
            with room:
                result = body(*args, **keywords)
            require_cleanups_since(missed)
            return result
        except BaseException as error:
            report(error, args[0] if args else None)
            raise

    composite(shell)(body)
    return shell  # type: ignore[return-value]


def _no_shortcut(function: Any, args: tuple[Any, ...]) -> None:
    return None


class Derivative:
    """A gradient function. It pickles as its recipe."""

    def __init__(self, function: Any, wrt: Wrt, has_aux: bool, with_value: bool, settings: Settings) -> None:
        self._function, self._wrt, self._has_aux = function, wrt, has_aux
        self._with_value, self._settings, self._target = with_value, settings, python_function(function)
        self._cache: Variants[Compiled] = variants_for(code_of(self._target), has_aux, settings)
        self._placements: dict[Hashable, Placement] = {}
        self._shortcut: Shortcut = _no_shortcut  # the one that fitted last
        self._nested: Derivative | None = None  # the same, for another derivative to compile
        self.__wrapped__ = function
        prefix = "value_and_grad" if with_value else "grad"
        self.__name__ = f"{prefix}_{name_of(function)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Derivative, (self._function, self._wrt, self._has_aux, self._with_value, self._settings)

    def __repr__(self) -> str:
        return f"<stadt function {self.__name__}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        try:
            result = None if keywords else self._shortcut(self._target, args)
            return evaluate(self, args, keywords) if result is None else result
        except BaseException as error:
            report(error, self._target)
            raise


@moves
def new_derivative(function: Any, wrt: Wrt, has_aux: bool, with_value: bool, settings: Settings) -> Derivative:
    check_wrt(wrt)
    return Derivative(function, wrt, has_aux, with_value, settings)


@moves
def prepare(
    derivative: Derivative, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Placement, Sequence[Any], tuple[str, ...], Trees]:
    names = tuple(keywords)
    placement = derivative._placements.get((len(args), names))
    if placement is None or placement.defaults:
        placement = derivative._placements[len(args), names] = place(
            derivative._target, derivative._wrt, len(args), names
        )
    values = args
    if names or placement.defaults:
        values, names = ((*args, *keywords.values(), *placement.defaults.values()), (*names, *placement.defaults))
    return placement, values, names, take_apart(values, placement.positions)


@observes
def compiled_for(
    derivative: Derivative, trees: Trees, values: Sequence[Any], names: tuple[str, ...]
) -> Compiled | None:
    compiled = _find_or_compile(derivative, trees, values, names)
    if compiled is not None and not names:
        _offer_shortcut(derivative, compiled, trees, len(values))
    return compiled


def _offer_shortcut(derivative: Derivative, compiled: Compiled, trees: Trees, count: int) -> None:
    positions, gradient = derivative._placements[count, ()].positions, compiled.gradient
    request = Request(positions, isinstance(derivative._wrt, tuple), derivative._with_value, derivative._has_aux)
    if request not in compiled.shortcuts:
        is_possible = can_shorten(gradient, trees, request)
        made = make_shortcut(gradient, compiled.run, trees, count, request) if is_possible else _no_shortcut
        compiled.shortcuts[request] = made
    derivative._shortcut = compiled.shortcuts[request]


def _find_or_compile(
    derivative: Derivative, trees: Trees, values: Sequence[Any], names: tuple[str, ...], is_careful: bool = False
) -> Compiled | None:
    if trees.fixed and has_links(trees, values):
        return None
    function, settings = derivative._target, derivative._settings
    key = len(values), names, trees.positions, trees.skeletons, is_careful
    inputs = inputs_of(function, trees, trees.leaves, values)
    if found := derivative._cache.find(key, inputs):
        return found.code

    def compile_(reads_arguments: bool) -> Variant[Compiled]:
        options = derivative._has_aux, settings, reads_arguments, is_careful
        gradient = compile_gradient(function, trees, values, names, *options)
        uses, transaction = gradient.uses, gradient.transaction
        run = compiler.load(gradient.stages.optimised, settings)
        used = make_fetcher(uses.loaded, uses.written, uses.rewritten) if uses else None
        changed = make_fetcher(transaction.changed) if transaction else None
        return Variant(gradient.guard, Compiled(gradient, run, used, changed, is_careful))

    return derivative._cache.add(key, inputs, None, compile_).code if can_compile(trees) else None


@entry_point
def _run_with_ledger(
    function: Any, run: Callable[..., Any], arguments: list[Any], settings: Settings, copies: Copies | None
) -> Any:
    ledger = new_ledger(True, settings, settings.is_nested)
    attach(ledger, copies)
    return run(ledger, *arguments)


@entry_point
def _run_whole(
    function: Any, trees: Trees, values: Sequence[Any], names: tuple[str, ...], has_aux: bool, settings: Settings
) -> Any:
    result, pullback = reverse_sweep(function, trees, values, names, settings)
    outputs = [result[0], result[1]] if has_aux else [result]
    require_real_scalar(outputs[0])
    return (*outputs, *pullback((1.0, None) if has_aux else 1.0))


@observes
def _careful(derivative: Derivative, trees: Trees, values: Sequence[Any], names: tuple[str, ...]) -> Compiled:
    compiled = _find_or_compile(derivative, trees, values, names, is_careful=True)
    assert compiled is not None
    return compiled


@observes
def _copies_for(compiled: Compiled, trees: Trees, values: Sequence[Any], inputs: list[Any]) -> Copies | None:
    return copies_of(trees, values, inputs) if compiled.uses else None


@observes
def _announce(compiled: Compiled, copies: Copies, inputs: list[Any]) -> bool:
    """Whether `compiled` may run, or else needs to be careful."""
    assert compiled.uses is not None
    for position in compiled.gradient.altered:
        copies.change(copies.containers[position], may_be_undone=True)
    return not copies.use(*compiled.uses(inputs)) or compiled.is_careful


def _run_announced(compiled: Compiled, copies: Copies, inputs: list[Any], run: Any, arguments: list[Any]) -> Any:
    return run(*arguments) if _announce(compiled, copies, inputs) else None


def _run(
    derivative: Derivative, compiled: Compiled, trees: Trees, values: Sequence[Any], names: tuple[str, ...]
) -> Any:
    gradient, run = compiled.gradient, compiled.run
    given = with_own_integers(trees) if gradient.uses and trees.fixed else trees
    inputs = inputs_of(derivative._target, given, trees.leaves, values)
    for position in gradient.copied:
        inputs[position] = fresh(inputs[position])
    copies = _copies_for(compiled, trees, values, inputs)
    arguments = [inputs[position] for position in gradient.inputs]
    if gradient.transaction and gradient.transaction.ignores_try and warnings_may_raise():
        run = compiler.without_kernels(run)
    if gradient.uses_ledger:
        run, arguments = _run_with_ledger, [derivative._target, run, arguments, derivative._settings, copies]
    if compiled.changed:
        run, arguments = attempted, [run, arguments, *compiled.changed(inputs)]
    outputs = call_on(copies, _run_announced, [compiled, copies, inputs, run, arguments]) if copies else run(*arguments)
    if outputs is None:
        return _run(derivative, _careful(derivative, trees, values, names), trees, values, names)
    outputs = outputs[0] if compiled.changed else outputs
    return outputs if trees.leaves or derivative._has_aux else (outputs,)


def evaluate(derivative: Derivative, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    placement, values, names, trees = prepare(derivative, args, keywords)
    compiled, has_aux = compiled_for(derivative, trees, values, names), derivative._has_aux
    if compiled is None:
        outputs = _run_whole(derivative._target, trees, values, names, has_aux, derivative._settings)
    else:
        outputs = _run(derivative, compiled, trees, values, names)
    gradient = mirrored(trees, outputs[2 if has_aux else 1 :], placement.positions, isinstance(derivative._wrt, tuple))
    if derivative._with_value:
        return (outputs[0], outputs[1]) if has_aux else outputs[0], gradient
    return (gradient, outputs[1]) if has_aux else gradient


@moves
def _nested(derivative: Derivative) -> Derivative:
    if derivative._nested is None:
        options = derivative._wrt, derivative._has_aux, derivative._with_value
        derivative._nested = Derivative(derivative._function, *options, replace(derivative._settings, is_nested=True))
    return derivative._nested


@composite(Derivative.__call__)
def _call_inside_another(derivative: Derivative, /, *args: Any, **keywords: Any) -> Any:
    return evaluate(_nested(derivative), args, keywords)
