"""Stable hashes for keys whose class defines `__hash__` in Python, and so alone knows which fields count."""

import copy
import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from types import FunctionType
from typing import Any, NamedTuple

from adryad.introspection import is_user_file, nested_code, outer_variables
from adryad.records.pickling.classes import cached_by_type

_HASHING = frozenset({"hash", "id", "__hash__"})


class Habits(NamedTuple):
    stored: frozenset[str]  # Attributes that `__hash__` reads, and that may hold an earlier hash.
    delegates: bool  # It hashes by other means than its own calls of `hash`.


def _function_in(member: Any) -> FunctionType | None:
    if isinstance(member, (property, cached_property)):
        member = member.fget if isinstance(member, property) else member.func
    with suppress(ValueError):
        member = inspect.unwrap(member) if callable(member) or isinstance(member, classmethod) else member
    return member if isinstance(member, FunctionType) else None


def _words(function: FunctionType, *operations: str) -> set[str]:
    """The names and strings in these kinds of its instructions."""
    instructions = (each for code in nested_code(function.__code__) for each in dis.get_instructions(code))
    return {each.argval for each in instructions if each.opname in operations and type(each.argval) is str}


def _read_by(function: FunctionType) -> set[str]:
    return _words(function, "LOAD_ATTR", "LOAD_SUPER_ATTR", "LOAD_CONST")


def _hashes_unseen(function: FunctionType) -> bool:
    """Whether it takes an address or a hash, other than by calling `hash`."""
    return "id" in _words(function, "LOAD_GLOBAL") or bool(
        "__hash__" in _read_by(function)
        or ("builtins" in function.__code__.co_names and _HASHING & _read_by(function))
        or any(each is hash or each is id for each in outer_variables(function).values())
    )


def _hashes(function: FunctionType) -> bool:
    return "hash" in _words(function, "LOAD_GLOBAL") or _hashes_unseen(function)


@cached_by_type
def habits(kind: type) -> Habits:
    members = {name: each for base in reversed(kind.__mro__) for name, each in vars(base).items()}

    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}

    def is_its_own(function: FunctionType) -> bool:
        return (
            is_user_file(function.__code__.co_filename) or str(function.__module__).split(".")[0] in packages
        )

    def reached_from(function: FunctionType) -> list[FunctionType]:
        reached = [function]
        for each in reached:
            used = (*map(members.get, _read_by(each) - {"__hash__"}), *outer_variables(each).values())
            found = {each for each in map(_function_in, used) if each and is_its_own(each)}
            reached += found.difference(reached)
        return reached

    method = members["__hash__"]
    if not isinstance(method, FunctionType):
        return Habits(frozenset(), True)
    own = reached_from(method)
    stored = {name for name, each in members.items() if isinstance(each, cached_property)}
    stored = {name for name in stored if any(map(_hashes, reached_from(members[name].func)))}
    for base in kind.__mro__:
        for function in filter(None, map(_function_in, vars(base).values())):
            if any(map(_hashes, reached_from(function))):
                stored |= _words(function, "STORE_ATTR", "LOAD_CONST")
    read = {name for function in own for name in _read_by(function) if not name.endswith("__")}
    return Habits(frozenset(stored & read), _hashes_unseen(method) or any(map(_hashes, own[1:])))


def caches_in(key: Any) -> list[str]:
    """The attributes that hold its hash, which may have been made in another process."""
    if not (names := habits(type(key)).stored):
        return []
    value = key.__hash__()
    return [
        name for name in sorted(names) if isinstance(held := getattr(key, name, None), int) and held == value
    ]


@cache
def _with_hook(method: FunctionType) -> tuple[Callable[[Any], int], dict[str, Any]]:
    scope = dict(method.__globals__)
    hooked = FunctionType(method.__code__, scope, None, method.__defaults__, method.__closure__)
    hooked.__kwdefaults__ = method.__kwdefaults__
    return hooked, scope


def hash_with(key: Any, stable_hash: Callable[[Any], int]) -> int:
    """Run the class's own `__hash__`, with another `hash`."""
    hooked, scope = _with_hook(type(key).__hash__)
    outer = scope.get("hash", hash)
    scope["hash"] = stable_hash
    try:
        return hooked(key)
    finally:
        scope["hash"] = outer


def uncached(key: Any, caches: list[str]) -> Iterator[Any]:
    """Copies of the key, in the two ways that a class may mark its hash as not yet made."""
    held = (getattr(key, name, None) for name in habits(type(key)).stored.difference(caches))
    if any(isinstance(each, int) and abs(each) >> 32 for each in held):  # Perhaps a part of its hash.
        return
    kind: Any = type(key)
    for clear in (object.__delattr__, lambda twin, name: object.__setattr__(twin, name, None)):
        twin = object.__new__(kind) if kind.__new__ is object.__new__ else copy.copy(key)
        if twin is not key:
            for name, value in _attributes(key).items():
                object.__setattr__(twin, name, value)
            for name in caches:
                clear(twin, name)
            yield twin


def _attributes(key: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(key)
    return {
        name: value
        for part in (state if isinstance(state, tuple) else (state,))
        for name, value in (part or {}).items()
    }


class _Spy:
    """Stands for an attribute, or for anything derived from it, and notes what it is compared with."""

    __slots__ = ("_noted",)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, noted: list[Any]) -> None:
        self._noted = noted

    def __eq__(self, other: object) -> bool:
        self._noted.append(other)
        return True

    def __getattr__(self, name: str) -> _Spy:
        return self

    def __call__(self, *arguments: Any, **keywords: Any) -> _Spy:
        return self

    def __bool__(self) -> bool:
        raise TypeError


def compared_parts(key: Any, caches: list[str]) -> tuple[list[Any], bool] | None:
    """What `==` compares in the key, if that is all that it does, and whether its cached hash is among it."""
    parts: list[Any] = []
    hashes: list[Any] = []
    with suppress(Exception):
        probe = object.__new__(type(key))
        for name in _attributes(key):
            object.__setattr__(probe, name, _Spy(hashes if name in caches else parts))
        if probe.__eq__(key) is True and parts:
            return list(map(_frozen, parts)), bool(hashes)
    return None


def _frozen(value: Any) -> Any:
    if type(value) in (list, tuple):
        return tuple(map(_frozen, value))
    if type(value) is dict:
        return frozenset(map(_frozen, value.items()))
    return frozenset(value) if type(value) is set else value
