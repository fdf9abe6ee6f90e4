"""Fingerprints of functions and the values that they use, equal from run to run where pickles are not.

Line numbers, the order of sets and which strings are shared all differ between runs, and are left out.
A checkpoint finds paid calls by these digests, so a change to how one is made has them all made again.
"""

import dataclasses
import itertools
import os
import pickle
import re
import sys
from annotationlib import ForwardRef
from collections.abc import Set
from enum import EnumType
from functools import cached_property
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import msgspec
import xxhash

from adryad.introspection import (
    CACHED_FUNCTION,
    is_adryad_file,
    names_in,
    nested_code,
    reduce_decorated,
    travels_by_name,
    variables,
)
from adryad.records import randomness
from adryad.records.pickling import annotations, restoring, structs
from adryad.udf.capture import Captured

LONGEST_WORD = 256
_PLAIN = frozenset({int, float, bool, bytes, type(None), tuple, pickle.PickleBuffer})
_SORTABLE = frozenset({str, int, bytes})
_METHODS = (FunctionType, CACHED_FUNCTION, staticmethod, classmethod, property, cached_property)
# What Python keeps in a class, and is either derived from the rest or changes with its place or its use.
_DERIVED = re.compile(
    r"_abc_impl|__(dict|weakref|doc|firstlineno|static_attributes|slotnames|annotat\w+|classdictcell)__"
    r"|__msgspec_cache__"
    r"|__pydantic_(core_schema|validator|serializer|parent_namespace|setattr_handlers|complete)__"
)
# What these of pydantic's objects are made from. The rest of each holds addresses.
_PYDANTIC_SOURCES = {
    "Decorator": ("cls_var_name", "func", "info"),
    "LazyClassAttribute": ("name",),
    "ValidateCallWrapper": ("function", "validate_return", "ns_resolver", "config_wrapper"),
    "TypeAdapter": ("_type", "_config"),
}


class Fingerprint(pickle.Pickler):
    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self, *values: Any, only_to_rank: bool = False) -> None:
        """`only_to_rank` orders a set's members. It stays out of classes and sets, which may lead back."""
        self._digest = xxhash.xxh3_128()
        super().__init__(self, 5)
        self.fast = True
        self.code: list[CodeType] = []
        self.modules: set[str] = set()  # Those that hold what it only names.
        self.words: set[str] = set()  # Short strings, any of which may name a variable or a file.
        self.captures: list[Captured] = []
        self.is_known = True
        self._only_to_rank = only_to_rank
        self._seen: dict[int, tuple[int, Any]] = {}
        try:
            self.dump(values)
        except Exception:  # Then it never matches, and is made again.
            self.is_known = False
            self._digest.update(os.urandom(16))
        self._seen.clear()

    def write(self, data: Any) -> None:
        self._digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    def of_value(self) -> bytes:
        return xxhash.xxh3_128_digest(self._digest.digest() + self.of_code())

    def of_code(self) -> bytes:
        return xxhash.xxh3_128_digest(ascii([_essence(code) for code in self.code]).encode())

    def persistent_id(self, obj: Any) -> Any:
        """A stand-in, in a list, for what must not be pickled as it is."""
        kind = type(obj)
        if kind is str and len(obj) < LONGEST_WORD:
            self.words.add(obj)
        if kind in _PLAIN or kind is str:
            return None
        if kind is annotations.Evaluated:
            return [obj.annotations]
        if kind is Captured:
            self.captures.append(obj)
            return ["captured"]
        if hasattr(kind, "as_fingerprinted"):
            return self._name(obj) if travels_by_name(obj) else [kind.__name__, obj.as_fingerprinted()]
        is_definition = issubclass(kind, (type, FunctionType, CACHED_FUNCTION))
        if is_definition and (self._only_to_rank or travels_by_name(obj) or _is_built_in(obj)):
            return self._name(obj)
        if is_definition or _may_lead_back(obj):
            if id(obj) in self._seen:
                return [self._seen[id(obj)][0]]
            self._seen[id(obj)] = len(self._seen), obj
        if kind is list or kind is dict:
            return None
        if is_definition:
            return self._class(obj) if issubclass(kind, type) else self._function(obj)
        return self._instance(obj, kind)

    def _name(self, obj: Any) -> list[Any]:
        self.modules.add(module := getattr(obj, "__module__", None) or "")
        return [lasting_name(module), getattr(obj, "__qualname__", "")]

    def _instance(self, obj: Any, kind: type) -> list[Any] | None:
        if issubclass(kind, (set, frozenset)):
            return [kind, self._in_order(obj), getattr(obj, "__dict__", None)]
        if issubclass(kind, ModuleType):
            if sys.modules.get(name := obj.__name__) is obj:
                self.modules.add(name)
                return [lasting_name(name)]
            return [{name: each for name, each in vars(obj).items() if not name.startswith("__")}]
        if kind is CodeType:
            self.code += nested_code(obj)
            return ["code"]
        if kind is cached_property:
            return ["cached", obj.func]
        if kind is msgspec.Meta:
            return [repr(obj)]
        if whole := restoring.with_attributes(obj):
            return whole
        if kind is itertools.count:
            return [repr(obj)]
        if kind is ForwardRef:
            return [obj.__forward_arg__]
        if kind in annotations.TYPING_OBJECTS:
            self._name(obj)
            return [obj.__name__, getattr(obj, "__supertype__", None), annotations.late_parts(obj)]
        if kind.__module__.startswith("pydantic.") and kind.__name__ in _PYDANTIC_SOURCES:
            return [kind, *(getattr(obj, name) for name in _PYDANTIC_SOURCES[kind.__name__])]
        if kind is dataclasses.Field:
            return [getattr(obj, name) for name in obj.__slots__]
        if kind.__module__ == "dataclasses" and kind.__name__ != "InitVar":  # Its markers and options.
            return [kind.__name__, getattr(obj, "name", None)]
        if randomness.reduce_global(obj) is not NotImplemented:
            return ["a module's own generator"]
        if issubclass(kind, PurePath):
            self.words.add(str(obj))
        # Pickle only names a native function, without asking about its class or its module.
        self.modules.add(kind.__module__)
        if kind.__name__ in ("builtin_function_or_method", "cython_function_or_method"):
            self._name(obj)
        elif kind.__module__ == "builtins" and kind.__name__.endswith("_descriptor"):
            self._name(getattr(obj, "__objclass__", kind))
            return [repr(obj)]
        return None

    def _in_order(self, members: Set[Any]) -> list[Any]:
        if self._only_to_rank:
            members = {each for each in members if type(each) in _SORTABLE}
        return sorted(members, key=_rank)

    def _class(self, cls: Any) -> list[Any]:
        parts = {name: each for name, each in vars(cls).items() if not _DERIVED.fullmatch(name)}
        if isinstance(cls, EnumType):
            members: Any = cls.__members__
            parts = {name: each for name, each in parts.items() if isinstance(each, _METHODS)}
            parts |= {name: each.value for name, each in members.items()}
        # A program may read either. The docstring that a dataclass is given can hold addresses.
        text = "" if str(cls.__doc__).startswith(f"{cls.__name__}(") else cls.__doc__
        declared: Any = annotations.annotations_of(cls)
        if structs.is_struct_class(cls):
            declared = declared, structs.declaration(cls)
        return [cls.__name__, type(cls), cls.__bases__, text, declared, sorted(parts.items())]

    def _function(self, function: Any) -> list[Any]:
        if not isinstance(function, FunctionType):
            return [function.__wrapped__]
        if (dispatching := reduce_decorated(function)) is not NotImplemented:
            return [dispatching[2]]
        if annotations.is_annotate(function):
            return [annotations.Evaluated(function).annotations]
        code = function.__code__
        if is_adryad_file(code.co_filename) and code.co_filename[0] != "<" and code.co_name != "<lambda>":
            own = names_in(function).difference(code.co_freevars, code.co_varnames)
            return [code.co_qualname, [each for name, each in variables(function).items() if name not in own]]
        if code.co_name == "__hash__" and code.co_filename.startswith("<attrs generated"):
            return [code.co_names]  # It holds the hash of a string, which differs in each run.
        self.code += (nested := list(nested_code(function.__code__)))
        self.words.update(word for code in nested for word in _words_among(code.co_consts))
        declared = annotations.annotations_of(function) | annotations.type_parameters(function)
        return [function.__name__, declared, variables(function), vars(function)]


def lasting_name(module: str) -> str:
    """A name that outlasts releases, which may keep a thing in another of adryad's modules."""
    return "adryad" if module.startswith("adryad.") else module


def _is_built_in(obj: Any) -> bool:
    return isinstance(obj, type) and obj.__module__ == "builtins" and "__module__" not in vars(obj)


def _may_lead_back(obj: Any) -> bool:
    """Whether it can hold itself. Whether two equal values of another kind are one object is chance."""
    kind: Any = type(obj)
    return kind.__hash__ is None or kind.__hash__ is object.__hash__ or bool(kind.__dictoffset__)


def _words_among(constants: Any) -> list[str]:
    inner = (_words_among(each) for each in constants if type(each) in (tuple, frozenset))
    return [each for each in constants if type(each) is str] + [word for words in inner for word in words]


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
    return kind.__name__, member if kind in _SORTABLE else Fingerprint(member, only_to_rank=True).of_value()
