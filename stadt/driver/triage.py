"""Decides whether a dispatched call can run as it is, before anything is compiled."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt import rules
from stadt.backends.gpu.loading import OnGpu
from stadt.errors import StadtError
from stadt.ops.record import op_for
from stadt.ops.traits import Trait
from stadt.rules import questions, references
from stadt.rules.arrays.rehearsal import only_passes_attributes_on
from stadt.rules.asking import ASKING, may_keep, watching
from stadt.rules.catalogue import missing_attribute, missing_rule
from stadt.rules.iteration import LAZY
from stadt.rules.kinds import Constant, Static, can_have_rule
from stadt.rules.objects import AUGMENTED, BINARY_METHODS, SPECIAL_METHODS
from stadt.rules.references import observes, unbound_method
from stadt.rules.routes import SCALARS, admitting_moves, admitting_scalars
from stadt.rules.stores import LOGGING, announce, stores_of
from stadt.rules.texts import (
    WRITERS,
    is_parser,
    may_be_a_parser,
    note_text,
    require_constant_text,
    require_no_numbers,
    saves,
    spells_active,
    texts_in,
)
from stadt.runtime.devices import is_array, is_on_gpu
from stadt.runtime.files import note_file, opens_a_file
from stadt.runtime.generators import Generator
from stadt.runtime.introspection import is_instance, name_of
from stadt.runtime.language import cached_results
from stadt.runtime.ledger import Admits, Ledger, Target, no_pullback
from stadt.runtime.origins import is_fixed, is_library, is_ours
from stadt.runtime.package_state import note_assigned
from stadt.runtime.packages import DEFINITIONS, is_in_large_package, is_in_package
from stadt.runtime.pointers import kept_pointer, may_have_kept_pointer
from stadt.runtime.reach import call_reaches_active
from stadt.runtime.subclasses import is_array_subclass
from stadt.runtime.tables import is_table_code
from stadt.specialise.control.outlining import Outlined

_REPORTING = (
    *(f"matplotlib.{name}" for name in ("pyplot", "axes", "figure", "artist", "lines", "image", "collections")),
    "mpl_toolkits.mplot3d", "numpy.testing",
)  # fmt: skip
# These plots also return numbers that they have computed.
_MEASURING = {
    "hist", "hist2d", "acorr", "xcorr", "psd", "csd", "cohere", "specgram", "magnitude_spectrum", "angle_spectrum",
    "phase_spectrum", "get_data", "get_xdata", "get_ydata", "get_xydata", "get_array",
}  # fmt: skip
_CONTEXT_FACTORY = contextlib.contextmanager(iter).__code__
_managers: set[types.CodeType] = set()  # of the generators that `contextmanager` has been seen to start
_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "matmul")
_ARITHMETIC = frozenset(id(getattr(operator, prefix + name)) for name in _OPERATORS for prefix in ("", "i"))
_NUMBERS = frozenset({int, float, np.float64, np.ndarray})
_ALLOCATING = {id(f) for f in (np.zeros, np.empty, np.ones, np.full, np.zeros_like, np.empty_like, np.ones_like)}
_LONGEST_WALK = 300  # past this many objects it is cheaper to compile the user's function than to look further


def triage(
    ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], reverse: bool, places: bool = True
) -> Target | None:
    """The target of a call that needs no code of its own, or None if the call is to be compiled.

    With `places`, a call on the GPU is compiled for the sake of where its arrays are made.
    """
    if id(function) in _ARITHMETIC and _NUMBERS.issuperset(map(type, args)) and any(map(ledger.is_active, args)):
        return None  # the commonest call by far
    names = tuple(keywords)
    if type(function) is types.MethodType and any(function.__func__ is method for method in LOGGING):
        target = through_function(names)  # an observer, where a search from the logger would go far
        _add_route(ledger, (function, *args, *keywords.values()), names, lambda values, ledger: True, target)
        return target
    unbound = unbound_method(function)
    callee, operands = (unbound, (function.__self__, *args)) if unbound else (function, args)
    if ledger.on_device and places and needs_placing(callee, operands):
        return through_class(names) if unbound else None
    if id(function) in _ALLOCATING and not call_reaches_active(ledger, (function, *args, *keywords.values())):
        return noting_the_result(Ledger.note_new, names, reverse)
    if can_have_rule(callee) and (direct := _without_rule(ledger, callee, operands, keywords, reverse)):
        if direct is not untouched(names, reverse):
            return through_class(names) if unbound else direct
        announce(ledger, stores_of(callee, operands), (*operands, *keywords.values()))
        if callee in WRITERS or saves(callee, keywords):
            direct = noting_the_result(note_text, names, reverse, with_call=True)
        if ledger.routes is not None and not keywords and (admits := admitting_moves(function, callee, operands)):
            _add_route(ledger, (function, *args), names, admits, direct)
        return direct
    if reports(function):
        ledger.note_store(None)
        return untouched(names, reverse)
    if not must_compile(function, args) and not any(map(ledger.is_active, args)):
        budget = _LONGEST_WALK if is_cheap_to_compile(function) else float("inf")
        if not call_reaches_active(ledger, values := (function, *args, *keywords.values()), budget):
            if reads_text := is_parser(function, bool(args) and next(texts_in(args[0]), None) is not None, keywords):
                require_constant_text(ledger, *values)
            elif spells_active(ledger, values[1:]) and may_be_a_parser(function):
                return None if is_cheap_to_compile(function) else noting_the_result(require_no_numbers, names, reverse)
            if opens_a_file(function):
                return noting_the_result(note_file, names, reverse)
            if not reads_text and ledger.routes is not None and function is not setattr:
                admits = admitting_scalars(function, values[1:]) or _admitting_constants(function, operands, budget)
                _add_route(ledger, values, names, admits, untouched(names, reverse))
            return untouched(names, reverse)
    return through_class(names) if unbound else None


def _admitting_constants(function: Any, operands: tuple[Any, ...], budget: float) -> Admits:
    """For a call that met no active number. Its classes settle the rest of triage."""
    is_in_c = is_instance(function, (types.BuiltinFunctionType, types.MethodDescriptorType))
    may_rename = is_in_c and sum(type(value) not in SCALARS for value in operands) > 1

    def admits(values: tuple[Any, ...], ledger: Ledger) -> bool:
        if not ledger.active.isdisjoint(map(id, values)) or (may_rename and ledger.copies):
            return False
        if (ledger.numerals or ledger.in_memory) and spells_active(ledger, values[1:]):
            return False
        return not must_compile(values[0], values[1:]) and not call_reaches_active(ledger, values, budget)

    return admits


def _add_route(ledger: Ledger, values: tuple[Any, ...], names: tuple[str, ...], admits: Admits, target: Target) -> None:
    """For a target that serves alike under a `try`."""
    for key in (ledger.route_key(values, names, trapped) for trapped in (False, True)):
        ledger.set_route(key, (*(pair for pair in ledger.route(key) if pair[1] is not target), (admits, target)))


def untouched_or_refused(
    ledger: Ledger,
    function: Any,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    reverse: bool,
    obstacle: StadtError | None,
) -> Target:
    """The target of a call that could not be compiled. With no `obstacle`, that was for want of a rule."""
    if ledger.on_device and (target := triage(ledger, function, args, keywords, reverse, places=False)):
        return target
    names, values = tuple(keywords), (*args, *keywords.values())
    if not callable(function) or not call_reaches_active(ledger, (function, *values)):
        return untouched(names, reverse)
    if is_operator(function):
        function(*args, **keywords)  # if Python rejects these operands, that is the error to give
    if obstacle:
        raise StadtError(*obstacle.args)
    if may_have_kept_pointer(ledger, (function, *values)) and not any(map(ledger.is_active, values)):
        raise kept_pointer(name_of(function))
    raise missing_attribute(*values[:2]) if function is getattr else missing_rule(function, values, names)


def _without_rule(
    ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], reverse: bool
) -> Target | None:
    """The target for a call that needs no rule, or that is a question to the ledger."""
    names = tuple(keywords)
    if function is cached_results:
        return ledgers_results(reverse)
    if not needs_no_rule(function, args, keywords):
        return None
    if function in ASKING and may_keep(ledger, ASKING[function], args):
        equivalent = ASKING[function].equivalent
        return through(equivalent, names) if equivalent else through(watching, names, function)
    return untouched(names, reverse)


@functools.cache
def untouched(names: tuple[str, ...], with_pullback: bool) -> Target:
    def run(ledger: Ledger, trap: Any, function: Any, *args: Any) -> Any:
        return (function(*args), no_pullback) if with_pullback else function(*args)

    def run_with_keywords(ledger: Ledger, trap: Any, function: Any, *args: Any) -> Any:
        count = len(args) - len(names)
        result = function(*args[:count], **dict(zip(names, args[count:])))
        return (result, no_pullback) if with_pullback else result

    return run_with_keywords if names else run


observes(note_file)


@functools.cache
def noting_the_result(
    note: Callable[..., None], names: tuple[str, ...], with_pullback: bool, with_call: bool = False
) -> Target:
    def run(ledger: Ledger, trap: Any, function: Any, *args: Any) -> Any:
        result = call(ledger, trap, function, *args)
        note(ledger, result[0] if with_pullback else result, *((function, *args) if with_call else ()))
        return result

    call = untouched(names, with_pullback)
    return run


@functools.cache
def ledgers_results(with_pullback: bool) -> Target:
    def run(ledger: Ledger, trap: Any, function: Any, cached: Any) -> Any:
        return (ledger.results_of(cached), no_pullback) if with_pullback else ledger.results_of(cached)

    return run


@functools.cache
def through_class(names: tuple[str, ...]) -> Target:
    def run(ledger: Ledger, trap: Any, method: Any, *args: Any) -> Any:
        count = len(args) - len(names)
        keywords = dict(zip(names, args[count:]))
        if trap is None:
            return ledger.call(unbound_method(method), method.__self__, *args[:count], **keywords)
        return ledger.attempt(trap, unbound_method(method), method.__self__, *args[:count], **keywords)

    return run


@functools.cache
def through_function(names: tuple[str, ...]) -> Target:
    """For a method in Python, whose instance becomes an argument like any other."""

    def run(ledger: Ledger, trap: Any, method: Any, *args: Any) -> Any:
        count = len(args) - len(names)
        keywords = dict(zip(names, args[count:]))
        if trap is None:
            return ledger.call(method.__func__, method.__self__, *args[:count], **keywords)
        return ledger.attempt(trap, method.__func__, method.__self__, *args[:count], **keywords)

    return run


@functools.cache
def through(stand_in: Any, names: tuple[str, ...], *first: Any) -> Target:
    def run(ledger: Ledger, trap: Any, function: Any, *args: Any) -> Any:
        count = len(args) - len(names)
        keywords = dict(zip(names, args[count:]))
        if trap is None:
            return ledger.call(stand_in, *first, *args[:count], **keywords)
        return ledger.attempt(trap, stand_in, *first, *args[:count], **keywords)

    return run


def needs_no_rule(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    if not can_have_rule(function):
        return False
    if function in questions.METHODS and any(questions.answers_in_python(type(value), function) for value in args):
        return False
    if function in references.OBSERVERS or function in references.LOOKUPS or function in references.NEVER_RETURN:
        return True
    if function is object.__getattribute__ and len(args) == 2 and isinstance(args[1], str):
        return references.is_plain_attribute(type(args[0]), args[1], False, hooked=False)
    if function is getattr or function is setattr:
        if len(args) < 2 or not isinstance(args[1], str):
            return True
        subject, name = args[:2]
        if function is setattr and issubclass(type(subject), DEFINITIONS):
            note_assigned(subject, name)
        if is_instance(subject, super):
            return references.is_plain_attribute(subject.__self_class__, name, False, subject.__thisclass__)  # type: ignore[attr-defined]
        return references.is_plain_attribute(type(subject), name, function is setattr)
    if isinstance(rules.primitive_for(function), (Constant, Static)):
        return (
            "out" not in keywords
            and not (is_instance(function, np.ufunc) and len(args) > function.nin)
            and all(map(_is_data, args))
            and not _runs_hooks(function, args)
        )
    if references.fills_plainly(function, args):
        return True
    return references.moves_only(function, [references.class_for_moving(value) for value in args], list(keywords))


def reports(function: Any) -> bool:
    """Whether `function` draws its arguments or asserts something of them."""
    function = function.__func__ if is_instance(function, types.MethodType) else function
    if not is_instance(function, types.FunctionType) or not (function.__module__ or "").startswith(_REPORTING):
        return False
    return function.__name__ not in _MEASURING


def _is_data(value: Any) -> bool:
    """Operators on anything else may run the user's methods."""
    return isinstance(
        value, (int, float, complex, np.ndarray, np.generic, list, tuple, str, type, np.dtype, type(None))
    )


def _runs_hooks(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether a function with no derivative may run a subclass's hooks, and those may compute. NumPy's own do not."""
    classes = [type(value) for value in args if is_array_subclass(type(value))]
    if not classes or op_for(function).has(Trait.MEASURES) or isinstance(rules.primitive_for(function), Static):
        return False
    is_numpys = is_instance(function, (np.ufunc, type(np.sum), types.MethodDescriptorType))
    return is_numpys and not all(is_fixed(cls) or only_passes_attributes_on(cls) for cls in classes)


def is_cheap_to_compile(function: Any) -> bool:
    """Installed code is not inlined, so each of its calls would be dispatched. Either way gives the same result."""
    function = function.__func__ if is_instance(function, types.MethodType) else function
    return is_instance(function, types.FunctionType) and not is_library(function.__code__.co_filename)


def _is_compiled_ahead(function: Any) -> bool:
    """Whether `function` may be compiled for what could happen later, before it meets an active number."""
    function = function.__func__ if is_instance(function, types.MethodType) else function
    if not is_instance(function, types.FunctionType):
        return False
    is_wrapper = function.__name__ == "__iter__" and is_in_package(function)  # as a progress bar is, round every loop
    return is_cheap_to_compile(function) or not (is_fixed(function) or is_wrapper or is_in_large_package(function))


def must_compile(function: Any, args: tuple[Any, ...]) -> bool:
    """An iterator may be read after what it iterates over has become active."""
    if is_instance(function, Outlined):
        return True
    if can_have_rule(function) and function in LAZY:
        return any(
            is_instance(value, (Generator, types.FunctionType))
            or is_array(value)
            or type(value).__module__.startswith("stadt.")
            for value in args
        )
    if is_instance(function, types.MethodType):
        function, args = function.__func__, (function.__self__, *args)
    if generator := _context_generator(function, args):
        _managers.add(generator.__code__)
        return (
            not hasattr(function, "__wrapped__")
            or bool(generator.__closure__)
            or not all(is_instance(v, (str, int, float)) for v in args)
        )
    is_generator = is_instance(function, types.FunctionType) and function.__code__.co_flags & inspect.CO_GENERATOR
    return bool(is_generator) and (function.__code__ in _managers or _is_compiled_ahead(function))


def _context_generator(function: Any, args: tuple[Any, ...]) -> Any:
    """The generator function, if this call is one of the steps by which `contextmanager` starts it.

    A large package's counts too, since the body of a `with` often stores into what the manager was given.
    """
    if is_instance(function, types.FunctionType) and function.__code__ is _CONTEXT_FACTORY:
        found = vars(function)["__wrapped__"]
    elif function is contextlib._GeneratorContextManager or function is contextlib._GeneratorContextManager.__init__:
        found = args[-3]
    else:
        return None
    return found if type(found) is types.FunctionType and not (is_fixed(found) or is_table_code(found)) else None


def is_operator(function: Any) -> bool:
    """Whether `function` is an operator that changes nothing."""
    is_known = can_have_rule(function) and (function in BINARY_METHODS or function in SPECIAL_METHODS)
    return is_known and function not in (operator.setitem, operator.delitem)


def needs_placing(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether a call with nothing to differentiate must still be compiled, in a call that runs on the GPU.

    Left alone, it might create its arrays on the host, or change a number that CuPy holds as an array.
    """
    if type(function) is OnGpu or (_is_compiled_ahead(function) and not is_ours(function.__code__.co_filename)):
        return True
    if not can_have_rule(function):
        return False
    home = getattr(function, "__module__", None) or ""
    if home in ("builtins", "_operator"):
        return (
            function is not getattr
            and (function in AUGMENTED or rules.has_rule(function))
            and any(map(is_on_gpu, args))
        )
    has_work = rules.has_rule(function) and not isinstance(rules.primitive_for(function), Static)
    return has_work and (
        home.startswith(("numpy", "stadt.rules", "stadt.solvers", "stadt.runtime")) or any(map(is_on_gpu, args))
    )
