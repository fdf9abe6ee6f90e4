"""Which keys are equal, and a hash of them that every worker agrees on.

Workers share one PYTHONHASHSEED, so `hash()` will do, but for what Python hashes by address: None, NaN
and classes, also deep inside a key. Whole batches are checked at once, so plain keys cost almost nothing.
"""

import datetime
import reprlib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cache, lru_cache
from itertools import chain
from numbers import Integral, Number, Rational
from operator import ne
from types import FunctionType, NoneType
from typing import Any

from adryad.errors import BadKeyError
from adryad.records.batches import FROZENDICT, Records, cut

_STABLE = frozenset({str, int, bytes, bool, datetime.date, datetime.datetime, datetime.timedelta})
_STABLE_OR_NONE = _STABLE | {NoneType}
_TIMES = ("NaTType", "datetime64", "timedelta64")  # The NaNs of time, in pandas and NumPy.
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
    NAT = "NaT"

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


@cache
def _is_stable(kind: Any) -> bool:
    inherited = kind.__hash__ in (str.__hash__, bytes.__hash__, Enum.__hash__)
    return inherited or issubclass(kind, Integral) or (kind.__module__, kind.__name__) == ("uuid", "UUID")


@cache
def may_be_nan(kind: Any) -> bool:
    return kind.__name__ in _TIMES or (issubclass(kind, Number) and not issubclass(kind, Rational))


def _all_plain(keys: Iterable[Any], plain: frozenset[type]) -> bool:
    found: set[Any] = set(map(type, keys))
    kinds = {kind for kind in found - plain if not _is_stable(kind)}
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
    kind: Any = type(key)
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
    if FROZENDICT and method is FROZENDICT.__hash__:
        return FROZENDICT({_stable_form(name, nans): _stable_form(item, nans) for name, item in key.items()})
    if method is None or method is object.__hash__:
        raise _refusal(key, "hashes by identity, which no copy shares" if method else "cannot be hashed")
    if _is_stable(kind):
        return key
    if isinstance(method, FunctionType):
        return _rehash(key, method, nans)
    if may_be_nan(kind) and key != key:
        nans.append(key)
        return Special.NAT if kind.__name__ in _TIMES else Special.NAN
    return key


def _rehash(key: Any, method: FunctionType, nans: list[Any]) -> _Hashed:
    """Run the class's own `__hash__`, with a `hash` that is stable: only it knows which fields count."""
    parts: list[Any] = []

    def stable_hash(part: Any) -> int:
        parts.append(_stable_form(part, nans))
        return hash(parts[-1])

    hash(key)  # A class that caches its hash must cache the real one.
    copy, scope = _with_hook(method)
    outer = scope.get("hash", hash)
    scope["hash"] = stable_hash
    try:
        value = copy(key)
    finally:
        scope["hash"] = outer
    return _Hashed(value, [type(key).__qualname__, *(parts or [value])])


def _refusal(key: Any, why: str) -> BadKeyError:
    return BadKeyError(f"the key {reprlib.repr(key)} of type {type(key).__qualname__} {why}. {USE_A_VALUE}")


@lru_cache(maxsize=2048)
def _examine(key: Any) -> tuple[Any, bool]:
    nans: list[Any] = []
    return _stable_form(key, nans), bool(nans)


def _examined(keys: Records) -> Iterator[tuple[Any, bool]]:
    """Each key's stable form, and whether it holds a NaN."""
    for key in keys:
        try:
            yield _examine(key)
        except BadKeyError:
            raise
        except TypeError as error:
            raise _refusal(key, f"cannot be hashed ({error})") from None


def canonical(keys: Records) -> Records:
    """The keys as a dict must see them; the same list if it can. Keys that cannot travel are refused."""
    if _all_plain(keys, _STABLE_OR_NONE):
        return keys
    return [NanKey(key, form) if nan else key for key, (form, nan) in zip(keys, _examined(keys), strict=True)]


def originals(keys: Records) -> Records:
    """Undo `canonical`."""
    if NanKey not in set(map(type, keys)):
        return keys
    return [key.key if type(key) is NanKey else key for key in keys]


def hashes(keys: Records, salt: int = 0) -> Iterator[int]:
    """A well-mixed hash of each key, equal for equal keys in every worker. Each salt gives another."""
    if not _all_plain(keys, _STABLE):
        keys = [form for form, _ in _examined(keys)]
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
