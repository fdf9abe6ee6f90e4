"""Digests of functions and the values that they use, equal from run to run where pickles are not.

Line numbers, the order of sets and which strings are shared all differ between runs, and are left out.
"""

import os
import pickle
import re
from enum import EnumType
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import xxhash

from adryad.records import randomness
from adryad.records.capture import Captured
from adryad.records.functions import CACHED_FUNCTION, nested_code, travels_by_name, variables

_PLAIN = frozenset({int, float, bool, bytes, type(None), tuple, list, dict})
# What Python or a decorator keeps in a class, and is either derived from the rest or changes with its place.
_DERIVED = re.compile(
    r"_abc_impl|__(dict|weakref|doc|firstlineno|static_attributes|slotnames|dataclass_\w+|annotat\w+)__"
)


class Fingerprint(pickle.Pickler):
    def __init__(self, *values: Any) -> None:
        self._digest = xxhash.xxh3_128()
        super().__init__(self, 5)
        self.fast = True
        self.code: list[CodeType] = []
        self.modules: set[str] = set()  # Those that hold what it only names.
        self.words: set[str] = set()  # Short strings, any of which may name an environment variable.
        self.captures: list[Captured] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        try:
            self.dump(values)
        except Exception:  # It holds itself, say. Then it never matches, and is made again.
            self._digest.update(os.urandom(16))

    def write(self, data: Any) -> None:
        self._digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def of_value(self) -> bytes:
        return xxhash.xxh3_128_digest(self._digest.digest() + self.of_code())

    def of_code(self) -> bytes:
        return xxhash.xxh3_128_digest(ascii([_essence(code) for code in self.code]).encode())

    def persistent_id(self, obj: Any) -> Any:
        """A stand-in, in a list, for what must not be pickled as it is."""
        kind = type(obj)
        if kind is str and len(obj) < 64:
            self.words.add(obj)
        elif kind in _PLAIN or kind is str:
            return None
        elif kind in (set, frozenset):
            return [kind.__name__, sorted(obj, key=_rank)]
        elif kind is Captured:
            self.captures.append(obj)
            return ["captured"]
        elif isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
            return [obj.__name__]
        elif isinstance(obj, (type, FunctionType, CACHED_FUNCTION)):
            return self._definition(obj)
        elif hasattr(kind, "as_fingerprinted"):
            return [kind.__name__, obj.as_fingerprinted()]
        elif kind in (staticmethod, classmethod, property, cached_property, MappingProxyType):
            return [
                dict(obj)
                if kind is MappingProxyType
                else [getattr(obj, name, None) for name in ("__func__", "fget", "fset", "func")]
            ]
        elif randomness.reduce_global(obj) is not NotImplemented:
            return ["a module's own generator"]
        elif kind.__name__.endswith("_descriptor"):
            return [repr(obj)]
        return None

    def _definition(self, obj: Any) -> list[Any]:
        module = getattr(obj, "__module__", None) or ""
        if travels_by_name(obj) or (module == "builtins" and isinstance(obj, type)):
            self.modules.add(module)
            return [module, obj.__qualname__]
        if id(obj) in self._seen:
            return [self._seen[id(obj)][0]]
        self._seen[id(obj)] = len(self._seen), obj
        if isinstance(obj, EnumType):
            members: Any = obj.__members__
            methods = {
                name: each for name, each in vars(obj).items() if isinstance(each, (FunctionType, property))
            }
            return [obj.__name__, {name: each.value for name, each in members.items()}, methods]
        if isinstance(obj, type):
            return [
                obj.__name__,
                obj.__bases__,
                sorted((name, each) for name, each in vars(obj).items() if not _DERIVED.fullmatch(name)),
            ]
        if not isinstance(obj, FunctionType):
            return [obj.__wrapped__]
        self.code += (nested := list(nested_code(obj.__code__)))
        self.words.update(each for code in nested for each in code.co_consts if type(each) is str)
        return [variables(obj), vars(obj)]


def _essence(code: CodeType) -> object:
    def constant(value: Any) -> object:
        return (
            "code"
            if isinstance(value, CodeType)
            else sorted(map(ascii, value))
            if type(value) is frozenset
            else value
        )

    arity = code.co_argcount, code.co_kwonlyargcount, code.co_flags
    return (
        code.co_code,
        list(map(constant, code.co_consts)),
        code.co_names,
        code.co_varnames,
        code.co_exceptiontable,
        arity,
    )


def _rank(member: Any) -> tuple[str, Any]:
    kind = type(member)
    return kind.__name__, member if kind in (str, int, bytes) else Fingerprint(member).of_value()
