"""Key equality and hash partitioning, with a hash that every worker agrees on.

Workers share one PYTHONHASHSEED, so `hash()` will do for the types that are known to hash by value. Any
other key, also deep inside another, gets a stable form or is refused. Whole batches are checked at once,
so plain keys cost almost nothing.
"""

import copyreg
import datetime
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache
from itertools import chain
from numbers import Integral, Number, Rational
from operator import ne
from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NoneType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import msgspec

from adryad.errors import BadKeyError
from adryad.introspection import CACHED_FUNCTION, travels_by_name
from adryad.records import own_hashes
from adryad.records.batches import FROZENDICT, Records, cut
from adryad.records.pickling import identities

_STABLE = frozenset({str, int, bytes, bool, datetime.date, datetime.datetime, datetime.timedelta})
_STABLE_OR_NONE = _STABLE | {NoneType}
_TIMES = ("NaTType", "datetime64", "timedelta64")  # The NaNs of time, in pandas and NumPy.
# The classes, and the packages of native classes, whose `__hash__` goes by value alone.
_HASH_BY_VALUE = frozenset(
    {
        *("builtins.range", "builtins.memoryview", "re.Pattern", "pathlib.PurePath"),
        *(f"datetime.{name}" for name in ("date", "datetime", "time", "timedelta", "timezone")),
    }
)
_PACKAGES_THAT_HASH_BY_VALUE = frozenset({"numpy", "pandas", "pyarrow", "pydantic_core"})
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


class _Rehashed(NanKey):
    """Stands in tables for a key whose own hash may differ from an equal key's."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return bool(self.key == _original(other))

    __hash__ = NanKey.__hash__

    def __lt__(self, other: Any) -> Any:
        return self.key < _original(other)

    def __gt__(self, other: Any) -> Any:
        return self.key > _original(other)


class _Copied(_Rehashed):
    """The same, where even `==` can tell a key from its copy."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return NanKey.__eq__(self, other) or super().__eq__(other)

    __hash__ = NanKey.__hash__


_STAND_INS = (NanKey, _Copied, _Rehashed)  # A key that needs several gets the first.


def _original(key: Any) -> Any:
    return key.key if type(key) in _STAND_INS else key


class Special(Enum):
    NONE = "None"
    NAN = "NaN"
    NAT = "NaT"

    def __lt__(self, other: Any) -> bool:
        return False

    def __gt__(self, other: Any) -> bool:
        return other is not self


class _Hashed:
    """Stands for an object that is told from others by `parts`, and whose stable hash is `value`."""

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
def _hashes_by_value(kind: Any) -> bool:
    owner = next(base for base in kind.__mro__ if "__hash__" in vars(base))
    is_native = not isinstance(kind.__hash__, FunctionType)
    return (
        f"{owner.__module__}.{owner.__name__}" in _HASH_BY_VALUE
        or (issubclass(kind, Number) and (is_native or owner.__module__ == "fractions"))
        or (is_native and owner.__module__.partition(".")[0] in _PACKAGES_THAT_HASH_BY_VALUE)
    ) and owner.__name__ not in ("void", "record")


@cache
def _hashes_openly(kind: Any) -> bool:
    """Whether its own `__hash__` does all its hashing, by calls of `hash`."""
    if _hashes_by_value(kind) or kind.__eq__ is object.__eq__ or not _is_in_python(kind.__hash__):
        return False
    return not any(own_hashes.habits(kind))


def _stable_form(key: Any, needs: set[type]) -> Any:
    """`key` with all that hashes by address replaced. `needs` gains the stand-ins that a dict needs."""
    kind: Any = type(key)
    if kind in _STABLE:
        return key
    if kind in _STAND_INS:
        return key.shape
    if key is None:
        return Special.NONE
    if issubclass(kind, type):
        return ("class", key.__module__, key.__qualname__)
    method: Any = kind.__hash__
    if method is tuple.__hash__:
        return tuple([item if type(item) in _STABLE else _stable_form(item, needs) for item in key])
    if method is frozenset.__hash__:
        return frozenset([_stable_form(item, needs) for item in key])
    if FROZENDICT and method is FROZENDICT.__hash__:
        return FROZENDICT(_stable_form(item, needs) for item in key.items())
    if method is None:
        raise _refusal(key, "cannot be hashed")
    if _is_stable(kind):
        return key
    if _hashes_openly(kind):
        return _rehash(key, needs)
    if _hashes_by_value(kind):
        if may_be_nan(kind) and key != key:
            needs.add(NanKey)
            return Special.NAT if kind.__name__ in _TIMES else Special.NAN
        return key
    if kind.__eq__ is object.__eq__ or (method is object.__hash__ and not _is_in_python(kind.__eq__)):
        return _form_of_identity(key, needs)
    hash(key)  # It may refuse, and a class that caches its hash must cache the real one.
    if _is_in_python(method) or _is_in_python(kind.__eq__):
        return _form_of_instance(key, needs)
    return _stable_form(_parts_of_native(key), needs)


def _is_in_python(method: Any) -> bool:
    return isinstance(method, FunctionType)


def _parts_of_native(key: Any) -> tuple[Any, ...]:
    kind = type(key)
    if isinstance(key, msgspec.Struct) and key.__struct_config__.eq:
        return kind, *msgspec.structs.astuple(key)
    if isinstance(key, GenericAlias):
        return "alias", key.__origin__, key.__args__, key.__unpacked__
    if isinstance(key, UnionType):
        return "union", frozenset(key.__args__)
    if isinstance(key, slice):
        return "slice", key.start, key.stop, key.step
    if isinstance(key, (BuiltinFunctionType, MethodType, MethodWrapperType)):
        owner = key.__self__  # A method equals only one of the very same object.
        if isinstance(owner, (type, ModuleType, Enum, NoneType)):
            return "function", owner, key.__name__
        if identities.may_be_named(type(owner)):
            return "method", owner, key.__name__
        raise _refusal(key, "is bound to an object that no copy shares")
    if kind.__module__ == "numpy" and kind.__name__ in ("void", "record"):
        return (*key.item(),) if key.dtype.names else (key.item(),)
    raise _refusal(key, "has a native hash, which may differ between processes")


def _form_of_identity(key: Any, needs: set[type]) -> Any:
    """The stable form of an object that compares by identity, if each process has its counterpart."""
    kind: Any = type(key)
    if isinstance(key, ModuleType):
        return "module", key.__name__
    if isinstance(key, (MethodDescriptorType, WrapperDescriptorType)):
        return "method", _stable_form(key.__objclass__, needs), key.__name__
    if isinstance(key, Enum):
        return "member", kind.__name__, key.name
    if kind.__module__ == "zoneinfo" and key.key:
        return "zone", key.key
    if identities.may_be_named(kind):
        identities.look_in_modules(kind)
        if name := identities.name_of(key):
            needs.update(() if identities.cannot_change(kind) else [_Copied])
            # A module's object may go by another module's name in another process.
            return _Hashed(hash(kind.__name__ if identities.place_of(name) else name), [name])
    if isinstance(key, (FunctionType, CACHED_FUNCTION)):
        if travels_by_name(key):
            return "function", key.__module__, key.__qualname__
    elif getattr(key, "__module__", None) != "__main__":
        reduce = copyreg.dispatch_table.get(kind)
        with suppress(Exception):
            if isinstance(reduced := reduce(key) if reduce else key.__reduce_ex__(5), str):
                return "global", reduced  # Pickle only names it.
    raise _refusal(key, "hashes by identity, which no copy shares")


def _form_of_instance(key: Any, needs: set[type]) -> _Hashed:
    kind: Any = type(key)
    if kind.__hash__ is object.__hash__:
        raise _refusal(key, "hashes by identity, which no copy shares")
    habits = own_hashes.habits(kind)
    caches = own_hashes.caches_in(key)
    needs.update([_Rehashed] if habits.stored else [])
    if compared := own_hashes.compared_parts(key, caches):
        needs.update([_Copied] if compared[1] else [])
        parts = _stable_form(tuple(compared[0]), needs)
        return _Hashed(hash(parts[0] if len(parts) == 1 else parts), [kind.__qualname__, *parts])
    if isinstance(key, (Set, Mapping)):
        members = _stable_form(frozenset(key.items() if isinstance(key, Mapping) else key), needs)
        return _Hashed(hash(members), [members])
    if not habits.delegates:
        for twin in own_hashes.uncached(key, caches):
            with suppress(AttributeError):
                if isinstance((form := _rehash(twin, needs)).value, int):
                    return form
    raise _refusal(key, "has a hash that may differ between processes, and an `==` that cannot be followed")


def _rehash(key: Any, needs: set[type]) -> _Hashed:
    """Run the class's own `__hash__`, with a `hash` that is stable: only it knows which fields count."""
    parts: list[Any] = []

    def stable_hash(part: Any) -> int:
        parts.append(_stable_form(part, needs))
        return hash(parts[-1])

    value = own_hashes.hash_with(key, stable_hash)
    return _Hashed(value, [type(key).__qualname__, *(parts or [value])])


def _refusal(key: Any, why: str) -> BadKeyError:
    return BadKeyError(f"the key {reprlib.repr(key)} of type {type(key).__qualname__} {why}. {USE_A_VALUE}")


def _examine(key: Any) -> tuple[Any, Any]:
    needs: set[type] = set()
    form = _stable_form(key, needs)
    return form, next(filter(needs.__contains__, _STAND_INS)) if needs else None


_recall = lru_cache(maxsize=2048, typed=True)(_examine)


def _examined(keys: Records) -> Iterator[tuple[Any, Any]]:
    """Each key's stable form, and the stand-in that it needs in a dict, if any."""
    for key in keys:
        try:
            found = _recall(key)
        except BadKeyError:
            raise
        except Exception:  # Perhaps only from comparing it with another job's key.
            try:
                hash(key)
                found = _examine(key)
            except BadKeyError:
                raise
            except TypeError as error:
                raise _refusal(key, f"cannot be hashed ({error})") from None
        yield found


def canonical(keys: Records) -> Records:
    """The keys as a dict must see them; the same list if it can. Keys that cannot travel are refused."""
    if _all_plain(keys, _STABLE_OR_NONE):
        return keys
    pairs = zip(keys, _examined(keys), strict=True)
    return [stand_in(key, form) if stand_in else key for key, (form, stand_in) in pairs]


def originals(keys: Records) -> Records:
    """Undo `canonical`."""
    return keys if set(map(type, keys)).isdisjoint(_STAND_INS) else list(map(_original, keys))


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
