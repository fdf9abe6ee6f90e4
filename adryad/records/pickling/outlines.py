"""A canonical form for small values, which is the same in every process, as their pickles are not."""

import copyreg
import pickle
from collections.abc import Callable, Iterator
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from adryad.introspection import travels_by_name
from adryad.records import randomness

MOST_PARTS = 1024
_ATOMS_IN_A_PART = 8
_BYTES_IN_A_PART = 256
_ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})


class Unfit(Exception):
    """The value is too large, or holds what two steps must not share."""


class Outline:
    def __init__(self, root: Any, meet: Callable[[Any], Any]) -> None:
        """`meet` is shown each instance inside, and may give what stands for it."""
        self._left = MOST_PARTS
        self._path = [id(root)]
        self._meet = meet

    def _spend(self, parts: int) -> None:
        self._left -= parts
        if self._left < 0:
            raise Unfit

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return value
        if kind is bytearray or kind is pickle.PickleBuffer:
            self._spend(memoryview(value).nbytes // _BYTES_IN_A_PART)
            return "buffer", bytes(value)
        if isinstance(value, (type, ModuleType, FunctionType)):
            if kind is FunctionType and not travels_by_name(value):  # It holds variables of its own.
                raise Unfit
            return "named", getattr(value, "__module__", ""), value.__name__
        if id(value) in self._path:
            return "above", self._path.index(id(value))
        self._path.append(id(value))
        inside = self._items(value) if kind in (tuple, list, dict, set, frozenset) else self._instance(value)
        self._path.pop()
        return kind.__name__, inside

    def _items(self, value: Any) -> list[Any]:
        self._spend(len(value) // _ATOMS_IN_A_PART)
        items = [*value, *value.values()] if type(value) is dict else list(value)
        if not _ATOMS.issuperset(map(type, items)):
            self._spend(len(value))
            items = list(map(self.of, items))
        return sorted(map(ascii, items)) if isinstance(value, (set, frozenset)) else items

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        if randomness.is_generator(value):
            raise Unfit
        if isinstance(value, Enum):
            return repr(value)
        if isinstance(value, BuiltinFunctionType):
            return value.__name__, self.of(value.__self__)
        if (stand_in := self._meet(value)) is not None:
            return self.of(stand_in)
        self._spend(value.nbytes // _BYTES_IN_A_PART if hasattr(kind, "__array__") else 0)
        special = copyreg.dispatch_table.get(kind)
        reduced = special(value) if special else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return reduced
        return [self.of(list(each) if isinstance(each, Iterator) else each) for each in reduced]
