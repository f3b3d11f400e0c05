"""What specialised code assumes about its arguments and the world. The driver turns these into a guard."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from stadt.ir.types import Const, Type
from stadt.runtime.pools.loading import Plan


@dataclass(frozen=True)
class Argument:
    position: int


@dataclass(frozen=True)
class Known:
    """An object that the guard itself holds."""

    value: Const


@dataclass(frozen=True)
class Attribute:
    parent: Path
    name: str


@dataclass(frozen=True)
class Item:
    parent: Path
    key: Any


Path = Argument | Known | Attribute | Item


def known(value: Any) -> Known:
    return Known(Const(value))


@dataclass(frozen=True)
class HasType:
    """For a constant this is identity, or equality if it is a number or a string."""

    path: Path
    type: Type


@dataclass(frozen=True)
class HasLength:
    path: Path
    length: int


@dataclass(frozen=True)
class AtLeast:
    path: Path
    least: int


@dataclass(frozen=True)
class IsWithin:
    path: Path
    bound: int


@dataclass(frozen=True)
class HasItems:
    """What `uniform_items` says of a list or tuple."""

    path: Path
    classes: Any


@dataclass(frozen=True)
class HoldsSubclass:
    """Whether a list or tuple, or one inside it, has an instance of a subclass of `ndarray`."""

    path: Path
    holds: bool


@dataclass(frozen=True)
class HasKeys:
    path: Path
    keys: tuple[Any, ...]


@dataclass(frozen=True)
class Lacks:
    path: Path
    key: str


@dataclass(frozen=True)
class Contains:
    path: Path
    key: Any


@dataclass(frozen=True)
class IsSame:
    path: Path
    other: Path


@dataclass(frozen=True)
class AreDistinct:
    paths: tuple[Path, ...]


@dataclass(frozen=True)
class IsActive:
    path: Path
    active: bool


@dataclass(frozen=True)
class AreApart:
    """The first `written` of these arrays overlap no other."""

    written: int
    paths: tuple[Path, ...]


@dataclass(frozen=True)
class FitsPools:
    """The objects that the `roots` lead to can be loaded, and none is also reached by name where that matters."""

    plan: Plan
    roots: tuple[Path, ...]
    read: tuple[Path, ...]
    changed: tuple[Path, ...]
    differentiated: tuple[Path, ...]


Fact = (
    FitsPools
    | IsWithin
    | (
        AreApart
        | IsActive
        | HasType
        | HasLength
        | AtLeast
        | HasItems
        | HoldsSubclass
        | HasKeys
        | Lacks
        | Contains
        | IsSame
        | AreDistinct
    )
)
