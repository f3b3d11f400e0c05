"""Calls whose text names the caller's variables, such as a table's query or a model's formula.

Compiled code has no such frame, so the call is made from a stand-in for it. What it read there would lose its
derivative, so a differentiated variable is withheld, and any use of it is refused.
"""

from __future__ import annotations

import ast
import functools
import re
from types import CodeType, FunctionType
from typing import Any, NoReturn

from stadt.errors import StadtError
from stadt.runtime.language import Namespace

WORD = re.compile(r"[^\W\d]\w*")
_CALLER = "lambda __callee__, __args__, __keywords__: __callee__(*__args__, **__keywords__)"
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor".split()  # noqa: SIM905
_OTHERS = "getattr getitem iter len call bool float int index complex neg pos abs invert lt le gt ge eq ne format"


class Withheld:
    """Stands for a differentiated variable. It notes its use, since the callee may catch the refusal."""

    def __init__(self, name: str, uses: list[str]) -> None:
        self._name, self._uses = name, uses

    def _use(self, *args: Any) -> NoReturn:
        self._uses.append(self._name)
        raise _refusal(self._name)


for _method in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS.split(), "str"):
    setattr(Withheld, f"__{_method}__", Withheld._use)


def _refusal(name: str) -> StadtError:
    return StadtError(
        f"this call reads the differentiated variable {name} by name, which the compiler cannot follow",
        "Write the expression out with NumPy. If it only selects, name a copy made by stadt.stop_gradient.",
    )


@functools.lru_cache(maxsize=1024)
def _caller_with(variables: tuple[str, ...]) -> CodeType:
    tree = ast.parse(_CALLER, mode="eval")
    assert isinstance(tree.body, ast.Lambda)
    tree.body.args.args += map(ast.arg, variables)
    code: CodeType = compile(ast.fix_missing_locations(tree), "<stadt frame>", "eval").co_consts[0]
    return code


class FromFrame:
    """Calls `function` from a frame with these globals and variables."""

    _holds_only_code = True  # whatever is active in it is withheld

    def __init__(self, function: Any, namespace: Namespace, variables: dict[str, Any]) -> None:
        self.function, self.namespace, self.variables = function, namespace, variables
        self.withheld: list[str] = []

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        uses: list[str] = []
        scope = self.variables | {name: Withheld(name, uses) for name in self.withheld}
        caller = FunctionType(_caller_with(tuple(scope)), vars(self.namespace))
        try:
            return caller(self.function, args, keywords, *scope.values())
        finally:
            if uses:
                raise _refusal(uses[0]) from None


def visible_variables(text: str, namespace: Namespace, variables: dict[str, Any]) -> list[tuple[str, Any]]:
    """The caller's variables, and those of its globals that `text` names."""
    named = {name: vars(namespace)[name] for name in WORD.findall(text) if name in vars(namespace)}
    return [*(named | variables).items()]


def chosen_callee(caller: FromFrame, visible: list[tuple[str, Any]], function: Any, *arguments: Any) -> Any:
    """What to call in place of `function`. Its rule takes over if an active number is in reach."""
    return caller
