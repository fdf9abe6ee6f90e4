"""The values in the user's own modules that a captured function reads.

A worker imports those modules afresh, so it would miss a script's `config.LIMIT = 5`. Such values are
copied at capture and set in the worker. Objects with an identity, such as clients and locks, are not.
"""

import importlib
import inspect
import io
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, reduce
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from adryad.records import randomness
from adryad.udf.functions import is_user_module, names_in, resolved, variables

Place = tuple[str, ...]  # A module's name, then attributes.
ModuleState = dict[Place, bytes]

_DEEPEST = 4


class _ValuePickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        named = isinstance(obj, (type, FunctionType, BuiltinFunctionType))
        if named and obj.__module__ == "__main__":
            raise pickle.PicklingError("only the script can name it")
        kind: Any = type(obj)
        if not named and not isinstance(obj, Enum) and kind.__eq__ is object.__eq__:
            raise pickle.PicklingError("a copy would not be equal to it")
        return NotImplemented


def _pickled_value(value: Any) -> bytes | None:
    file = io.BytesIO()
    try:
        _ValuePickler(file, 5).dump(value)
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
                if pickled := _pickled_value(value):
                    state[place] = pickled
                elif is_user_module(type(value).__module__) and hasattr(value, "__dict__"):
                    self.holders.update({place: value} if len(place) < _DEEPEST else {})
        return state


def snapshot(reached: Iterable[Any]) -> tuple[ModuleState, dict[Place, Any], set[str]]:
    """`reached` are the functions, classes and modules that pickling a value came across.

    Also returns the random generators among the values, and the names that their code mentions.
    """
    walk = _Walk()
    for value in reached:
        walk.enter(value)
    return walk.state(), walk.generators, walk.names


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


def pinned(function: Any, state: ModuleState) -> Any:
    """The function, setting these values each time it runs, since its neighbours set others."""
    slots = list(_slots({place: pickle.loads(pickled) for place, pickled in state.items()}))

    def run(work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        for slot in slots:
            setattr(*slot)
        return work(*arguments, **keywords)

    def resume(generator: Iterator[Any]) -> Iterator[Any]:
        while (record := run(next, generator, slots)) is not slots:
            yield record

    def call(*arguments: Any, **keywords: Any) -> Any:
        result = run(function, *arguments, **keywords)
        return resume(result) if inspect.isgenerator(result) else result

    plain = callable(function) and not isinstance(function, type) and not inspect.isasyncgenfunction(function)
    return run(lambda: call if plain else function)
