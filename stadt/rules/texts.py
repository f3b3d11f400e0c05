"""Differentiated numbers that are written as text, and parsed or evaluated again. That is refused.

Text has no derivative, so the ledger keeps the numerals and the files that such numbers were written as, and a parser
may meet none. A number that was written with few digits is rounded, and may be converted back.
"""

from __future__ import annotations

import ast
import decimal
import fractions
import gc
import io
import json
import math
import operator
import os
import pathlib
import pprint
import re
import subprocess
import time
import types
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.rules.references import OBSERVERS, CsvWriter
from stadt.runtime.frames import FromFrame
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import Ledger
from stadt.runtime.origins import is_fixed
from stadt.runtime.packages import DEFINITIONS
from stadt.runtime.pointers import extension_named
from stadt.runtime.reach import reaches_active
from stadt.runtime.summaries import summary_of
from stadt.runtime.tables import is_table_code

FILE_WRITERS = (np.savetxt, json.dump, CsvWriter.writerow, CsvWriter.writerows)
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
_OPENERS = frozenset(map(id, (open, pathlib.Path.open, pathlib.Path.read_text)))
_RUNNERS = frozenset(
    map(id, (subprocess.run, subprocess.Popen, subprocess.check_output, subprocess.getoutput, os.popen))
)
_WRITING = re.compile("[wax][bt]?")
_CLOCK_LAG = 0.02  # seconds by which a file's time may be early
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
    if saves(writer, ["file"]) or type(getattr(writer, "__self__", None)) is CsvWriter:
        written = [*_file_names(arguments[::-1] if writer is print else arguments), "a file"][:1]
    else:
        has_wholes = any(map(_DROPS_THE_POINT.search, _templates(writer, arguments)))
        numerals = _NUMERAL.findall(text) if type(text) is str else []
        written = [numeral for numeral in numerals if has_wholes or not numeral.isdigit()]
    is_told = ACTIVE in _templates(writer, arguments)
    if written and (is_told or reaches_active(ledger, (writer, *arguments))):
        is_in_full = _is_in_full(writer, arguments)
        ledger.numerals.update({each: is_in_full or ledger.numerals.get(each, False) for each in written})
        if is_in_full:
            note_saved(ledger, ACTIVE, getattr(writer, "__self__", None), *arguments)


def note_saved(ledger: Ledger, *objects: Any) -> None:
    """It has happened if `objects` have `ACTIVE` or hold an active number. The file may be among them."""
    if ACTIVE in _templates(None, objects) or reaches_active(ledger, objects):
        ledger.saved_at = min(ledger.saved_at, time.time())
        writes = gc.get_referents(*(value for value in objects if type(value) is CsvWriter))
        files = (*objects, *(write.__self__ for write in writes if is_instance(write, types.BuiltinMethodType)))
        ledger.in_memory.update({id(file): file for file in files if type(file) is io.StringIO})


def _may_be_in_memory(ledger: Ledger, numeral: str) -> bool:
    """Nothing says which numerals there are the differentiated ones, or what a closed file held."""
    files = () if numeral.isdigit() else ledger.in_memory.values()
    return any(file.closed or numeral in file.getvalue() for file in files)


def saves(function: Any, keywords: Container[str]) -> bool:
    return any(function is writer for writer in FILE_WRITERS) or (function is print and "file" in keywords)


def is_parser(function: Any, is_given_text: bool, keywords: Container[str]) -> bool:
    """Whether `function` makes numbers or code of text, reads it from outside, or wraps one that does."""
    function = function.function if type(function) is FromFrame else function
    if id(function) in _CONVERTERS:
        return is_given_text
    function = function.__func__ if is_instance(function, types.MethodType) else function
    if id(function) in _PARSERS or id(function) in _OPENERS or captures_output(function, keywords):
        return True
    if not is_instance(function, types.FunctionType):
        return False
    if function.__name__ == "eval" or function.__name__ in _FILE_READERS:  # a table's library is known only by name
        return True
    summary = summary_of(function.__code__)
    calls_one = "literal_eval" in summary.attributes or not _PARSING_GLOBALS.isdisjoint(summary.globals)
    return calls_one and not is_fixed(function)


def only_writes(function: Any, arguments: Sequence[Any]) -> bool:
    return id(function) in _OPENERS and any(type(mode) is str and _WRITING.fullmatch(mode) for mode in arguments[1:])


def texts_in(value: Any) -> Iterator[str]:
    """Itself, or its items if it is a list that starts with a text, or rows of those."""
    if type(value) is str:
        yield value
    elif type(value) in (list, tuple) and value and next(texts_in(value[0]), None) is not None:
        for item in value:
            yield from texts_in(item)


def spells_active(ledger: Ledger, values: Sequence[Any]) -> bool:
    """Whether one of them is text that has a differentiated number in full."""
    texts = (text for value in values for text in texts_in(value)) if ledger.numerals or ledger.in_memory else ()
    numerals = (numeral for text in texts for numeral in _NUMERAL.findall(text))
    return any(ledger.numerals.get(numeral) or _may_be_in_memory(ledger, numeral) for numeral in numerals)


def may_be_a_parser(function: Any) -> bool:
    """Whether it is the user's or a package's. The parsers of the standard library, NumPy and the tables are known."""
    function = function.__func__ if is_instance(function, types.MethodType) else function
    if is_instance(function, (types.BuiltinFunctionType, types.MethodDescriptorType)):
        return extension_named(getattr(function, "__module__", None)) is not None
    definition = function if is_instance(function, DEFINITIONS) else type(function)
    return not (is_fixed(definition) or is_table_code(definition))


def require_no_numbers(ledger: Ledger, result: Any) -> None:
    if type(result) not in (type(None), str, bytes, bool, int):
        raise StadtError(
            "a differentiated number was written as text, and this call's result may hold it as a constant",
            "Hand over the number itself. If it is only for show, round it (f'{x:.6g}') or use stadt.stop_gradient(x).",
        )


def captures_output(function: Any, keywords: Container[str]) -> bool:
    is_asked = "stdout" in keywords or "capture_output" in keywords
    return id(function) in _RUNNERS and (is_asked or function not in (subprocess.run, subprocess.Popen))


def _require_unsaved(ledger: Ledger, reader: Any, values: Sequence[Any]) -> None:
    """Another program may have made the file, or its output, from what was saved."""
    if is_instance(reader, types.MethodType):
        reader, values = reader.__func__, (reader.__self__, *values)
    is_reading = id(reader) in _OPENERS or reader is json.load or getattr(reader, "__name__", "") in _FILE_READERS
    paths = _file_names(values[:1]) if is_reading and not only_writes(reader, values) else ()
    changed = (path for path in paths if os.path.isfile(path) and os.path.getmtime(path) > ledger.saved_at - _CLOCK_LAG)
    if what := "another program's output" if id(reader) in _RUNNERS else next(changed, None):
        raise StadtError(
            f"a differentiated number was written as text, and {what}, which may depend on it, would be a constant",
            "Put the writing and the reading in one function and give that a rule, or write stadt.stop_gradient(x).",
        )


def require_constant_text(ledger: Ledger, parser: Any, *values: Any) -> None:
    if ledger.saved_at < math.inf:
        _require_unsaved(ledger, parser, values)
    if not (ledger.numerals or ledger.in_memory) or id(parser) in _OPENERS:
        return
    texts = (value.getvalue() if type(value) is io.StringIO else value for value in values)
    read = [numeral for part in texts for text in texts_in(part) for numeral in _NUMERAL.findall(text)]
    may_round = id(parser) in _CONVERTERS or getattr(parser, "__name__", "") in _FILE_READERS
    for each in (*read, *_file_names(values[:1])):
        is_noted = each in ledger.numerals and (ledger.numerals[each] or not may_round)
        if is_noted or (_NUMERAL.fullmatch(each) and _may_be_in_memory(ledger, each)):
            raise StadtError(
                f"a differentiated number was written as text ({each}), and this call would read it back as a constant",
                "Hand the number itself to the code that uses it, or write stadt.stop_gradient(x) into the text.",
            )


OBSERVERS.update(dict.fromkeys([note_text, note_saved, require_no_numbers, require_constant_text], type(None)))
