"""Questions that only look at a number, but run the user's code when they are asked of an object.

That code may compute and keep an active number, as a cached property does, so it is compiled too.
"""

from __future__ import annotations

import operator
from types import FunctionType, WrapperDescriptorType
from typing import Any

from stadt.rules.references import OBSERVERS, class_attribute
from stadt.rules.standard.deferred import is_active
from stadt.runtime.language import is_in, refuse
from stadt.runtime.origins import is_fixed
from stadt.runtime.tables import library_of

COMPARISONS: dict[Any, tuple[str, ...]] = {
    operator.lt: ("__lt__", "__gt__"),
    operator.le: ("__le__", "__ge__"),
    operator.gt: ("__gt__", "__lt__"),
    operator.ge: ("__ge__", "__le__"),
    operator.eq: ("__eq__", "__eq__"),
    operator.ne: ("__ne__", "__ne__", "__eq__"),
}
METHODS: dict[Any, tuple[str, ...]] = {
    **COMPARISONS,
    len: ("__len__",),
    bool: ("__bool__", "__len__"),
    operator.not_: ("__bool__", "__len__"),
    is_in: ("__contains__", "__next__"),
    min: ("__lt__", "__gt__"),
    max: ("__lt__", "__gt__"),
}


def python_method(cls: type, name: str) -> FunctionType | None:
    """Methods that `dataclasses` wrote have no source, and only compare fields."""
    method = class_attribute(cls, name)
    return method if isinstance(method, FunctionType) and method.__code__.co_filename != "<string>" else None


def compares_in_extension(cls: type, name: str) -> bool:
    """Such a comparison may build an expression, such as a solver's constraint, that keeps its operands."""
    method = class_attribute(cls, name)
    if type(method) is WrapperDescriptorType:
        return not (is_fixed(method.__objclass__) or library_of(method.__objclass__))
    return callable(method) and type(method) is not FunctionType and not (is_fixed(cls) or library_of(cls))


def answers_in_python(cls: type, question: Any) -> bool:
    """Or in other code that may do more than look."""
    names = METHODS[question]
    is_foreign = question in COMPARISONS and any(compares_in_extension(cls, name) for name in names)
    return is_foreign or any(python_method(cls, name) for name in names)


def is_in_python(cls: type, name: str) -> bool:
    return python_method(cls, name) is not None


def ask_in_c(subject: Any, name: str, other: Any) -> Any:
    return getattr(type(subject), name)(subject, other)


def is_truth(answer: Any) -> bool:
    return answer is NotImplemented or type(answer) in (bool, int) or "bool" in str(getattr(answer, "dtype", ""))


def refuse_expression(cls: type, answer: Any) -> None:
    refuse(
        f"a {cls.__name__} is compared with a differentiated value in compiled code, which answers with a "
        f"{type(answer).__name__} that may keep it",
        "Pass the value through stadt.stop_gradient, or call the library from a function of your own, and give that "
        "a rule with stadt.vjp_rule.",
    )


OBSERVERS.update({is_in_python: bool, ask_in_c: None, compares_in_extension: bool, is_truth: bool})
OBSERVERS[refuse_expression] = type(None)


def _ask(subject: Any, name: str, other: Any) -> Any:
    cls: Any = type(subject)
    if name == "__ne__" and cls.__ne__ is object.__ne__:
        equal = _ask(subject, "__eq__", other)
        return equal if equal is NotImplemented else not equal
    if is_in_python(cls, name):
        return getattr(cls, name)(subject, other)
    answer = ask_in_c(subject, name, other)
    if compares_in_extension(cls, name) and not is_truth(answer) and is_active(other):
        refuse_expression(cls, answer)
    return answer


def compare(name: str, reflected: str, a: Any, b: Any) -> Any:
    subclass_first = type(a) is not type(b) and isinstance(b, type(a))
    result = _ask(b, reflected, a) if subclass_first else _ask(a, name, b)
    if result is NotImplemented:
        result = _ask(a, name, b) if subclass_first else _ask(b, reflected, a)
    if result is not NotImplemented:
        return result
    if name != "__eq__" and name != "__ne__":
        raise TypeError(f"{type(a).__name__!r} and {type(b).__name__!r} cannot be ordered")
    return (a is b) == (name == "__eq__")


def length(subject: Any) -> int:
    return int(operator.index(type(subject).__len__(subject)))


def truth(subject: Any) -> bool:
    return bool(type(subject).__bool__(subject)) if hasattr(type(subject), "__bool__") else len(subject) > 0


def untruth(subject: Any) -> bool:
    return not truth(subject)


def membership(item: Any, container: Any) -> bool:
    if hasattr(type(container), "__contains__"):
        return bool(type(container).__contains__(container, item))
    return any(member is item or member == item for member in container)


ANSWERS: dict[Any, Any] = {len: length, bool: truth, operator.not_: untruth, is_in: membership}
