"""Digests of captured values, by which a worker learns whether a function has changed one.

That settles at run time what the analysis of the function left unknown.
"""

import itertools
import pickle
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import xxhash

from adryad.introspection import travels_by_name, variables
from adryad.udf.analysis import classes
from adryad.udf.analysis.data import holds_data, is_data


class Watched(NamedTuple):
    name: str
    owner: Any
    path: tuple[str, ...]  # As in `State`.
    is_whole: bool  # Whether a change inside a library's object counts.
    is_lazy: bool  # Then its first change only sets it.

    def digest(self) -> int:
        try:
            return _Snapshot(self._value(), self.is_whole).digest.intdigest()
        except Exception:  # It could be pickled when it was captured, so this is a change too.
            return 0

    def _value(self) -> Any:
        value = self.owner
        for place, name in enumerate(self.path):
            is_variable = not place and isinstance(value, FunctionType)
            value = variables(value).get(name) if is_variable else getattr(value, name, None)
        return value


def _is_its_attributes(obj: Any) -> bool:
    """Whether they are all its state. Those that merely reading it fills can then be left out."""
    kind: Any = type(obj)
    if not hasattr(obj, "__dict__"):
        return False
    if classes.is_own(kind):
        return kind.__new__ is object.__new__
    ways = ("__getstate__", "__reduce__", "__reduce_ex__")
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in ways)
    return is_plain and holds_data(obj) and not is_data(obj)


class _Snapshot(pickle.Pickler):
    def __init__(self, value: Any, is_whole: bool) -> None:
        self.digest, self._is_whole = xxhash.xxh3_64(), is_whole
        super().__init__(self, 5)
        self.dump(value)

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if kind is itertools.count:
            return str, (repr(obj),)
        if kind.__module__ == "multiprocessing.context":  # It only notes how processes start, on first use.
            return int, ()
        is_definition = issubclass(kind, type | FunctionType | ModuleType)
        if is_definition and not (isinstance(obj, type) and classes.is_own(obj)):
            return NotImplemented if kind is not ModuleType and travels_by_name(obj) else (int, ())
        if is_definition or _is_its_attributes(obj):
            members = [
                (name, each)
                for name, each in vars(obj).items()
                if not name.startswith("__") and not isinstance(classes.member(kind, name), cached_property)
            ]
            return list, (), None, iter(members)
        is_value = kind.__eq__ is not object.__eq__ or kind.__module__ == "builtins"
        return NotImplemented if self._is_whole or is_value or holds_data(obj) else (int, ())
