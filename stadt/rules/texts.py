"""Differentiated numbers that are written as text, and parsed or evaluated again. That is refused.

Text has no derivative, so the ledger keeps the numerals that such numbers were written as, and a parser may meet none.
"""

from __future__ import annotations

import ast
import json
import operator
import pprint
import re
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.rules.references import OBSERVERS
from stadt.runtime.frames import FromFrame
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import Ledger
from stadt.runtime.origins import is_fixed
from stadt.runtime.reach import reaches_active
from stadt.runtime.summaries import summary_of

WRITERS = (
    str, repr, ascii, format, operator.mod, str.format, str.format_map, float.__repr__, float.__format__,
    json.dumps, pprint.pformat, np.array2string, np.array_str, np.array_repr,
)  # fmt: skip
_PARSERS = frozenset(map(id, (eval, exec, compile, ast.parse, ast.literal_eval, json.loads, np.fromstring)))
_PARSING_GLOBALS = frozenset({"eval", "exec", "literal_eval"})
_NUMERAL = re.compile(r"(?<![\w.])\d+(?:\.\d*(?:e[-+]?\d+)?|e[-+]?\d+)")  # a whole number has been rounded


def note_text(ledger: Ledger, text: Any, *sources: Any) -> None:
    """`text` spells differentiated numbers. Given `sources`, it does so only if they hold one."""
    numerals = _NUMERAL.findall(text) if type(text) is str else ()
    if numerals and (not sources or reaches_active(ledger, sources)):
        ledger.numerals.update(numerals)


OBSERVERS[note_text] = type(None)


def is_parser(function: Any) -> bool:
    """Whether `function` makes numbers or code of text, or is a wrapper of one that does."""
    function = function.function if type(function) is FromFrame else function
    if id(function) in _PARSERS:
        return True
    function = function.__func__ if is_instance(function, types.MethodType) else function
    if not is_instance(function, types.FunctionType):
        return False
    if function.__name__ == "eval":  # as a table's method is named
        return True
    summary = summary_of(function.__code__)
    calls_one = "literal_eval" in summary.attributes or not _PARSING_GLOBALS.isdisjoint(summary.globals)
    return calls_one and not is_fixed(function)


def require_constant_text(ledger: Ledger, values: Iterable[Any]) -> None:
    texts = (value for value in values if type(value) is str) if ledger.numerals else ()
    if found := next((n for text in texts for n in _NUMERAL.findall(text) if n in ledger.numerals), None):
        raise StadtError(
            f"a differentiated number was written as text ({found}), and this call would read it back as a constant",
            "Hand the number itself to the code that uses it, or write stadt.stop_gradient(x) into the text.",
        )
