"""Which keys are equal, and a hash of them that every worker agrees on.

Workers share one PYTHONHASHSEED, so `hash()` will do, but for what Python hashes by address: None, NaN
and classes, also deep inside a key. Whole batches are checked at once, so plain keys cost almost nothing.
"""

import datetime
import reprlib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cache
from itertools import chain
from operator import ne
from types import FunctionType, NoneType
from typing import Any

from adryad.errors import BadKeyError
from adryad.records.batches import Records, cut

_STABLE = frozenset({str, int, bytes, bool, datetime.date, datetime.datetime, datetime.timedelta})
_STABLE_OR_NONE = _STABLE | {NoneType}
USE_A_VALUE = "Use a value as the key: a string, a number, a tuple, a frozenset or a frozen dataclass"


class NanKey:
    """Stands in tables for a key that holds a NaN, and equals every other such key of the same shape."""

    __slots__ = ("key", "shape")

    def __init__(self, key: Any, shape: Any) -> None:
        self.key, self.shape = key, shape

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NanKey) and bool(self.shape == other.shape)

    def __hash__(self) -> int:
        return hash(self.shape)

    def __lt__(self, other: Any) -> Any:
        return self.shape < (other.shape if isinstance(other, NanKey) else other)

    def __gt__(self, other: Any) -> Any:
        return self.shape > (other.shape if isinstance(other, NanKey) else other)

    def __repr__(self) -> str:
        return repr(self.key)


class Special(Enum):
    NONE = "None"
    NAN = "NaN"

    def __lt__(self, other: Any) -> bool:
        return False

    def __gt__(self, other: Any) -> bool:
        return other is not self


class _Hashed:
    """Stands for an object whose class has its own `__hash__`, which hashed `parts` to give `value`."""

    __slots__ = ("parts", "value")

    def __init__(self, value: int, parts: list[Any]) -> None:
        self.value, self.parts = value, parts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Hashed) and self.parts == other.parts

    def __hash__(self) -> int:
        return self.value


def _all_plain(keys: Iterable[Any], plain: frozenset[type]) -> bool:
    found: set[Any] = set(map(type, keys))
    kinds = found - plain
    if not kinds:
        return True
    if not all(kind in (float, tuple, frozenset) or kind.__hash__ is tuple.__hash__ for kind in kinds):
        return False
    if float in kinds and any(map(ne, keys, keys)):
        return False
    if not (nested := kinds - {float}):
        return True
    containers = keys if nested == found else (key for key in keys if type(key) in nested)
    return _all_plain([*chain.from_iterable(containers)], plain)


@cache
def _with_hook(method: FunctionType) -> tuple[Callable[[Any], int], dict[str, Any]]:
    scope = dict(method.__globals__)
    return FunctionType(method.__code__, scope, None, method.__defaults__, method.__closure__), scope


def _stable_form(key: Any, nans: list[Any]) -> Any:
    """`key` with all that hashes by address replaced. Any NaN inside it is added to `nans`."""
    kind = type(key)
    if kind in _STABLE:
        return key
    if kind is NanKey:
        return key.shape
    if key is None:
        return Special.NONE
    if isinstance(key, type):
        return ("class", key.__module__, key.__qualname__)
    method: Any = kind.__hash__
    if method is tuple.__hash__:
        return tuple([_stable_form(item, nans) for item in key])
    if method is frozenset.__hash__:
        return frozenset([_stable_form(item, nans) for item in key])
    if method is None or method is object.__hash__:
        raise refusal(key)
    if isinstance(key, Enum):
        return key
    if isinstance(method, FunctionType):
        return _rehash(key, method, nans)
    if key != key:
        nans.append(key)
        return Special.NAN
    return key


def _rehash(key: Any, method: FunctionType, nans: list[Any]) -> _Hashed:
    """Run the class's own `__hash__`, with a `hash` that is stable: only it knows which fields count."""
    parts: list[Any] = []

    def stable_hash(part: Any) -> int:
        parts.append(_stable_form(part, nans))
        return hash(parts[-1])

    copy, scope = _with_hook(method)
    outer = scope.get("hash", hash)
    scope["hash"] = stable_hash
    try:
        _hash_or_refuse(key)  # A class that caches its hash must cache the real one.
        value = copy(key)
    finally:
        scope["hash"] = outer
    return _Hashed(value, [type(key).__qualname__, *(parts or [value])])


def _hash_or_refuse(key: Any) -> None:
    try:
        hash(key)
    except TypeError as error:
        raise BadKeyError(
            f"the key {reprlib.repr(key)} of type {type(key).__qualname__} cannot be hashed ({error}). "
            "Use tuples in place of lists inside it"
        ) from None


def refusal(key: Any) -> BadKeyError:
    why = (
        "cannot be hashed" if type(key).__hash__ is None else "hashes by identity, which no copy of it shares"
    )
    return BadKeyError(f"the key {reprlib.repr(key)} of type {type(key).__qualname__} {why}. " + USE_A_VALUE)


def canonical(keys: Records) -> Records:
    """The keys as a dict must see them; the same list if it can. Keys that cannot travel are refused."""
    if _all_plain(keys, _STABLE_OR_NONE):
        return keys
    found = []
    for key in keys:
        nans: list[Any] = []
        shape = _stable_form(key, nans)
        found.append(NanKey(key, shape) if nans else key)
    return found


def originals(keys: Records) -> Records:
    """Undo `canonical`."""
    if NanKey not in set(map(type, keys)):
        return keys
    return [key.key if type(key) is NanKey else key for key in keys]


def hashes(keys: Records, salt: int = 0) -> Iterator[int]:
    """A well-mixed hash of each key, equal for equal keys in every worker. Each salt gives another."""
    if not _all_plain(keys, _STABLE):
        keys = [_stable_form(key, []) for key in keys]
    # A tuple's hash mixes its items. That matters for integers, which are their own hash.
    return map(hash, zip(keys, [salt] * len(keys), strict=True) if salt else zip(keys))


def deal(records: Records, keys: Records, count: int, salt: int = 0) -> list[Records]:
    """Split `records` into `count` buckets by the hashes of their keys, keeping their order."""
    buckets: list[Records] = [[] for _ in range(count)]
    for record, code in zip(records, hashes(keys, salt), strict=True):
        buckets[code % count].append(record)
    return buckets


def is_immutable(records: Records) -> bool:
    """True only if nothing can change any of the records."""
    return all(_all_plain(batch, _STABLE_OR_NONE) for batch in cut(records))
