"""Completes an error as it leaves stadt: the user's lines, the library's, and a way round a package's own code."""

from __future__ import annotations

import inspect
import linecache
from types import FunctionType
from typing import Any

from stadt.driver.arguments import location_of
from stadt.errors import Location, StadtError, advise, is_located
from stadt.rules.suggestions import nearest_offer, offer_for_own_function
from stadt.runtime.call_stack import Dispatched, calls_that_raised
from stadt.runtime.contexts import leave_contexts_of
from stadt.runtime.introspection import is_instance
from stadt.runtime.origins import attribute_to_user, is_library, is_third_party, locate_refusal
from stadt.runtime.tables import is_table_code


def _definition(function: Any) -> Location | None:
    """The `def` of a library's function, or of its class's constructor."""
    if is_instance(function, type):
        return next(filter(None, (_definition(getattr(function, name)) for name in ("__init__", "__new__"))), None)
    found = location_of(inspect.unwrap(function)) if type(function) is FunctionType else None
    if found is None or not is_library(found.file):
        return None
    lines = enumerate(linecache.getlines(found.file)[found.line - 1 :], found.line)
    below = (number for number, text in lines if text.lstrip().startswith(("def ", "async def ")))
    return Location(found.file, next(below, found.line), found.function) if found.text().startswith("@") else found


def _entered(calls: list[Dispatched]) -> Location | None:
    """The library's function that was refused before any line of it ran."""
    innermost = (call for call in calls if call.site is calls[0].site)
    return next(filter(None, (_definition(call.function) for call in innermost)), None)


def _is_in_package(call: Dispatched) -> bool:
    return type(call.function) is FunctionType and is_third_party(str(call.function.__globals__.get("__file__")))


def report(error: BaseException, function: Any) -> None:
    """For whatever is raised while `function` is differentiated."""
    leave_contexts_of(error)
    if not isinstance(error, StadtError):
        attribute_to_user(error)
        return
    is_complete = is_located(error)
    calls = [] if is_complete else calls_that_raised(error)
    inside = locate_refusal(error, location_of(function), _entered(calls))
    if is_complete or "@stadt.vjp_rule" in error.args[1]:
        return
    offer = nearest_offer([call for call in calls if _is_in_package(call) and not is_table_code(call.function)])
    if offer or any(is_third_party(line.file) for line in inside):
        advise(error, f"Where that would mean changing the package, {offer or offer_for_own_function()}")
