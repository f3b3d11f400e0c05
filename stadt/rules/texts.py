"""Differentiated numbers that are written as text, and parsed or evaluated again. That is refused.

Text has no derivative, so the ledger keeps the numerals and the files that such numbers were written as, and a parser
may meet none. A number that was written with few digits is rounded, and may be converted back.
"""

from __future__ import annotations

import ast
import decimal
import fractions
import io
import json
import operator
import os
import pprint
import re
import types
from collections.abc import Iterator, Sequence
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

FILE_WRITERS = (np.savetxt, json.dump)
WRITERS = (
    str, repr, ascii, format, operator.mod, str.format, str.format_map, float.__repr__, float.__format__,
    json.dumps, pprint.pformat, np.array2string, np.array_str, np.array_repr, *FILE_WRITERS,
)  # fmt: skip
ACTIVE = "an active number"  # stands for an argument that only the compiler knows to be one
_CONVERTERS = frozenset(
    map(id, (float, complex, np.float64, np.float32, np.array, np.asarray, decimal.Decimal, fractions.Fraction))
)
_FILE_READERS = frozenset({"loadtxt", "genfromtxt", "read_csv", "read_table"})
_PARSERS = frozenset(map(id, (eval, exec, compile, ast.parse, ast.literal_eval, json.loads, json.load, np.fromstring)))
_PARSING_GLOBALS = frozenset({"eval", "exec", "literal_eval"})
_NUMERAL = re.compile(r"(?<![\w.])\d+(?:\.\d*)?(?:e[-+]?\d+)?")
_DROPS_THE_POINT = re.compile(r"\.(?:9|\d\d)[gG]")  # under any other format, a whole number is an int or is rounded
_FIELD = re.compile(r"%(?:\(\w*\))?[-+ #\d.]*[a-zA-Z]|(?<=\{)[^{}]*(?=\})")
_ROUNDING = re.compile(r"\.[0-8](?!\d)|(?:^|[%:)])[^.]*[eEfFgG%]$")  # to under 9 digits, or to the default of 6


def _templates(writer: Any, arguments: Sequence[Any]) -> list[str]:
    return [text for text in (getattr(writer, "__self__", None), *arguments) if type(text) is str]


def _is_in_full(writer: Any, arguments: Sequence[Any]) -> bool:
    texts = _templates(writer, arguments)
    if writer is format or getattr(writer, "__name__", "") == "__format__":
        return not any(map(_ROUNDING.search, texts))
    fields = [field for text in texts for field in _FIELD.findall(text)]
    specifications = [field if field.startswith("%") else field.partition(":")[2] for field in fields]
    return not fields or not all(map(_ROUNDING.search, specifications))


def _file_names(values: Sequence[Any]) -> Iterator[str]:
    for value in values:
        name = getattr(value, "name", None) if is_instance(value, io.IOBase) else value
        if is_instance(name, (str, os.PathLike)):
            yield os.path.abspath(name)
        elif is_instance(value, io.IOBase):
            yield repr(value)


def note_text(ledger: Ledger, text: Any, writer: Any, *arguments: Any) -> None:
    """`writer` has made `text` of `arguments`, or has written them to the file among them."""
    if writer is np.savetxt or writer is json.dump:
        written = [*_file_names(arguments)][:1]
    else:
        has_wholes = any(map(_DROPS_THE_POINT.search, _templates(writer, arguments)))
        numerals = _NUMERAL.findall(text) if type(text) is str else []
        written = [numeral for numeral in numerals if has_wholes or not numeral.isdigit()]
    is_told = ACTIVE in _templates(writer, arguments)
    if written and (is_told or reaches_active(ledger, (writer, *arguments))):
        is_in_full = _is_in_full(writer, arguments)
        ledger.numerals.update({each: is_in_full or ledger.numerals.get(each, False) for each in written})


def is_parser(function: Any, classes: Sequence[type | None]) -> bool:
    """Whether `function` makes numbers or code of text, given arguments of these classes, or wraps one that does."""
    function = function.function if type(function) is FromFrame else function
    if id(function) in _CONVERTERS:
        return bool(classes) and classes[0] is str
    if id(function) in _PARSERS:
        return True
    function = function.__func__ if is_instance(function, types.MethodType) else function
    if not is_instance(function, types.FunctionType):
        return False
    if function.__name__ == "eval" or function.__name__ in _FILE_READERS:  # a table's library is known only by name
        return True
    summary = summary_of(function.__code__)
    calls_one = "literal_eval" in summary.attributes or not _PARSING_GLOBALS.isdisjoint(summary.globals)
    return calls_one and not is_fixed(function)


def require_constant_text(ledger: Ledger, parser: Any, *values: Any) -> None:
    if not ledger.numerals:
        return
    texts = (value.getvalue() if type(value) is io.StringIO else value for value in values)
    read = [numeral for text in texts if type(text) is str for numeral in _NUMERAL.findall(text)]
    may_round = id(parser) in _CONVERTERS or getattr(parser, "__name__", "") in _FILE_READERS
    for each in (*read, *_file_names(values[:1])):
        if each in ledger.numerals and (ledger.numerals[each] or not may_round):
            raise StadtError(
                f"a differentiated number was written as text ({each}), and this call would read it back as a constant",
                "Hand the number itself to the code that uses it, or write stadt.stop_gradient(x) into the text.",
            )


OBSERVERS.update(dict.fromkeys([note_text, require_constant_text], type(None)))
