"""Tells whether an array has been written since some moment, even with the numbers that it held already."""

from __future__ import annotations

import weakref


class Version:
    """The contents of one buffer between two writes. Whoever keeps it keeps the buffer too."""


# By the identity of the buffer. It is empty unless a user's cache is being watched.
watched: dict[int, weakref.ref[Version]] = {}


def version_of(buffer: int) -> Version:
    """The same object, until a ledger notes a write by taking `buffer` out of `watched`."""
    version = known() if (known := watched.get(buffer)) else None
    if version is None:
        version = Version()
        watched[buffer] = weakref.ref(version, lambda _: watched.pop(buffer, None))
    return version
