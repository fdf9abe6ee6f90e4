"""Module state: capturing the values in the user's own modules that a function reads.

A worker imports those modules afresh, so it would miss a script's `config.LIMIT = 5`. Such values are
copied at capture and set in the worker. Objects with an identity and a state, such as clients, are not.
"""

import importlib
import io
import itertools
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, reduce
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from adryad.introspection import is_user_module, names_in, resolved, variables
from adryad.records import randomness
from adryad.records.pickling import identities, restoring
from adryad.records.pickling import pickler as pickling

Place = tuple[str, ...]  # A module's name, then attributes.
ModuleState = dict[Place, bytes]

_DEEPEST = 4


class _ValuePickler(pickle.Pickler):
    naming = False

    def reducer_override(self, obj: Any) -> Any:
        named = isinstance(obj, (type, FunctionType, BuiltinFunctionType))
        if named and obj.__module__ == "__main__":
            raise pickle.PicklingError("only the script can name it")
        kind: Any = type(obj)
        if identities.may_be_named(kind) and identities.cannot_change(kind):
            identities.look_in_modules(kind)
            if (reduced := identities.reduce(obj, naming=self.naming)) is not NotImplemented:
                return reduced
        if kind is itertools.count:
            return pickling.reduce_count(obj)
        if not named and not isinstance(obj, Enum) and kind.__eq__ is object.__eq__:
            raise pickle.PicklingError("a copy would not be equal to it")
        return restoring.reduce(obj) if restoring.is_needed(kind) else NotImplemented


def _pickled_value(value: Any, *, naming: bool = False) -> bytes | None:
    pickler = _ValuePickler(file := io.BytesIO(), 5)
    pickler.naming = naming
    try:
        pickler.dump(value)
    except Exception:
        return None
    return file.getvalue()


class _Walk:
    """Follows names from functions to the modules, classes and objects that hold their values."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.holders: dict[Place, Any] = {}
        self.seen: set[int] = set()
        self.generators: dict[Place, Any] = {}
        self.classes: list[type] = []

    def enter(self, value: Any) -> None:
        if id(value) in self.seen:
            return
        self.seen.add(id(value))
        if isinstance(value, ModuleType):
            if is_user_module(value.__name__):
                self.holders[(value.__name__,)] = value
        elif isinstance(value, FunctionType):
            module = value.__globals__.get("__name__", "")
            if module == "__main__" or is_user_module(module):
                self.names |= names_in(value)
                self.enter(sys.modules[module])
                for inner in variables(value).values():
                    self.enter(inner)
        elif isinstance(value, type):
            if is_user_module(value.__module__):
                self.classes.append(value)
                if "<locals>" not in value.__qualname__ and not issubclass(value, Enum):
                    self.holders[(value.__module__, *value.__qualname__.split("."))] = value
                for member in (*vars(value).values(), *value.__bases__):
                    self.enter(member)
        elif isinstance(value, property):
            self.enter(value.fget)
        elif isinstance(value, cached_property):
            self.enter(value.func)
        elif hasattr(type(value), "__get__"):  # A static or class method, or a cached function.
            self.enter(getattr(value, "__wrapped__", None))

    def state(self) -> ModuleState:
        state: ModuleState = {}
        visited: set[Place] = set()
        while fresh := [
            ((*place, name), resolved(vars(holder)[name]))
            for place, holder in list(self.holders.items())
            for name in self.names.intersection(vars(holder))
            if (*place, name) not in visited and not name.startswith("__")
        ]:
            for place, value in fresh:
                visited.add(place)
                self.enter(value)
                self.enter(type(value))
                if randomness.draws_numbers(value):
                    self.generators[place] = value
                    continue
                if callable(value) or isinstance(value, ModuleType) or hasattr(type(value), "__get__"):
                    continue
                if pickled := _pickled_value(value, naming=True):
                    if identities.place_of(identities.name_of(value) or "") != place:
                        state[place] = pickled
                elif is_user_module(type(value).__module__) and hasattr(value, "__dict__"):
                    self.holders.update({place: value} if len(place) < _DEEPEST else {})
        return state


class Snapshot(NamedTuple):
    state: ModuleState
    generators: dict[Place, Any]  # The random generators among the values.
    names: set[str]  # All that the code mentions.
    classes: list[type]  # Those of the user's modules that the code reaches.


def snapshot(reached: Iterable[Any], objects: dict[Place, Any]) -> Snapshot:
    """Capture module values, from the functions, classes and modules that pickling a value has `reached`.

    `objects` are the instances that it came across and that belong to a module.
    """
    walk = _Walk()
    walk.holders |= {place: each for place, each in objects.items() if hasattr(each, "__dict__")}
    for value in reached:
        walk.enter(value)
    return Snapshot(walk.state(), walk.generators, walk.names, walk.classes)


def restore(state: ModuleState) -> None:
    for (module, *path, name), pickled in state.items():
        # A holder that only the script's own run created is not there to be set.
        with suppress(AttributeError, ImportError):
            holder = reduce(getattr, path, importlib.import_module(module))
            if not hasattr(holder, name) or _pickled_value(getattr(holder, name)) != pickled:
                setattr(holder, name, pickle.loads(pickled))


def _slots(values: dict[Place, Any]) -> Iterator[tuple[Any, str, Any]]:
    for (module, *path, name), value in values.items():
        with suppress(AttributeError, ImportError):
            yield reduce(getattr, path, importlib.import_module(module)), name, value


def assign(values: dict[Place, Any]) -> None:
    for slot in _slots(values):
        setattr(*slot)


def slots_for(state: ModuleState) -> list[tuple[Any, str, Any]]:
    """The arguments of `setattr` that set these values."""
    return list(_slots({place: pickle.loads(pickled) for place, pickled in state.items()}))
