"""Tells the user's data from a library's own objects, among the values that a function has captured."""

from collections.abc import Collection, Iterable
from enum import Enum
from itertools import chain
from typing import Any

from adryad.udf.analysis import classes, library


def is_constant(items: Iterable[Any]) -> bool:
    kinds = set(map(type, items)) - library.ATOMS
    if nested := {kind for kind in kinds if issubclass(kind, tuple | frozenset) and not kind.__dictoffset__}:
        inner = list(chain.from_iterable(each for each in items if type(each) in nested))
        return kinds == nested and is_constant(inner)
    return not kinds


def is_data(obj: Any) -> bool:
    """Whether a change to it would be the user's doing, and not a library's own housekeeping."""
    kind = type(obj)
    if issubclass(kind, type | Enum) or (issubclass(kind, tuple | frozenset) and is_constant([obj])):
        return False
    return (
        issubclass(kind, library.CONTAINERS)
        or hasattr(kind, "__next__")
        or classes.is_own(kind)
        or library.is_a(obj, "types", "SimpleNamespace")
        or library.is_a(obj, "argparse", "Namespace")
        or library.is_a(obj, "numpy", "ndarray")
    )


def holds_data(obj: Any) -> bool:
    """Data, or a library's collection, such as a data frame or a graph, whose methods are not known."""
    kind = type(obj)
    return is_data(obj) or (
        issubclass(kind, Collection) and not issubclass(kind, type | Enum | tuple | frozenset)
    )
