"""Rules for Python's standard library. What is written in Python there is mostly compiled from its source."""

from stadt.rules.standard import callables, containers, copies, iterators, mathematics, moments  # noqa: F401
