"""Sort keys, and sorting by them, with a clear error for keys that do not compare."""

import reprlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cmp_to_key, partial
from itertools import chain, islice
from operator import lt, ne, neg
from typing import Any

from adryad.errors import BadKeyError, DataError
from adryad.records.batches import Records
from adryad.records.keys import NanKey, Special, may_be_nan
from adryad.udf.second_keys import one_key
from adryad.udf.selectors import Key, Selector


class Reversed:
    """A key that sorts the other way round."""

    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key

    def __lt__(self, other: Any) -> Any:
        return _turned_back(other) < self.key

    def __gt__(self, other: Any) -> Any:
        return self.key < _turned_back(other)

    def __eq__(self, other: Any) -> Any:
        return self.key == _turned_back(other)

    def __repr__(self) -> str:
        return repr(self.key)


def _turned_round(keys: Records) -> Records:
    """The keys, to sort the other way. Negating is far faster than wrapping, and the two forms compare."""
    return list(map(neg if set(map(type, keys)) <= {int, float, bool} else Reversed, keys))


def _turned_back(key: Any) -> Any:
    return key.key if type(key) is Reversed else -key


@dataclass(frozen=True)
class Descending:
    key: Key


@one_key
def desc(key: Key = None) -> Descending:
    """Turn a sort key, or one part of it, round. It holds no records.

    >>> ad.from_iterable([("a", 1), ("b", 1), ("a", 2)]).sort((0, ad.desc(1))).collect()
    [('a', 2), ('a', 1), ('b', 1)]
    """
    return Descending(key)


SortKey = Key | Descending


def _flattened(key: SortKey, turned: bool = False) -> tuple[Any, ...]:
    if isinstance(key, Descending):
        return _flattened(key.key, not turned)
    if isinstance(key, tuple):
        return tuple(each for part in key for each in _flattened(part, turned))
    return (Descending(key) if turned else key,)


@dataclass(frozen=True)
class Order:
    """A sort key in its checked form. Calling it on a batch gives keys to sort by, with `reverse`."""

    selector: Selector
    reverse: bool = False
    turned: tuple[bool, ...] = ()  # For each part of a tuple, unless all go the same way.

    @classmethod
    def of(cls, key: SortKey, reverse: bool = False, *, capture: bool = True) -> Order:
        if isinstance(key, Descending):
            return cls.of(key.key, not reverse, capture=capture)
        parts = _flattened(key) if isinstance(key, tuple) else ()
        turned = tuple(isinstance(part, Descending) for part in parts)
        if any(turned):
            key = tuple(part.key if isinstance(part, Descending) else part for part in parts)
        selector = Selector.of(key, capture=capture)
        if len(set(turned)) == 2:
            return cls(selector, bool(reverse), turned)
        return cls(selector, bool(reverse) != any(turned))

    def __repr__(self) -> str:
        return f"{self.selector}{', partly descending' if self.turned else ', descending' * self.reverse}"

    def after(self, first: Selector) -> Order:
        """The order of records by what `first` picks. It may pick many times, so it must call no function."""
        if not self.turned:
            return replace(self, selector=self.selector.after(first))
        assert isinstance(self.selector.part, tuple)
        return replace(self, selector=Selector(tuple(part.after(first) for part in self.selector.part)))

    def load(self, vertex: int) -> Order:
        return replace(self, selector=self.selector.load(vertex))

    def __call__(self, records: Records) -> Records:
        if not self.turned:
            return orderable(self.selector(records))
        assert isinstance(self.selector.part, tuple)
        columns = [orderable(part(records)) for part in self.selector.part]
        pairs = zip(columns, self.turned, strict=True)
        return list(zip(*[_turned_round(keys) if turned else keys for keys, turned in pairs], strict=True))


def orderable(keys: Records) -> Records:
    """The keys, such that a NaN sorts after every number. Left alone, it would scramble its neighbours."""
    if not _holds_nan(keys):
        return keys
    if len(keys) == 1:
        return [NanKey(keys[0], _nan_last(keys[0]))]
    middle = len(keys) // 2  # NaNs are few as a rule, and whole stretches are quick to clear.
    return orderable(keys[:middle]) + orderable(keys[middle:])


def _holds_nan(keys: Records) -> bool:
    kinds: set[Any] = set(map(type, keys))
    if any(issubclass(kind, (set, frozenset)) for kind in kinds):
        found = reprlib.repr(next(key for key in keys if isinstance(key, (set, frozenset))))
        raise BadKeyError(
            f'the set {found} cannot be put in order, as `<` means "is a subset of". Use `tuple(sorted(...))`'
        )
    if NanKey in kinds:
        keys = [key for key in keys if type(key) is not NanKey]
    if any(map(may_be_nan, kinds)):
        inexact = set(filter(may_be_nan, kinds))
        numbers = keys if inexact == kinds else [key for key in keys if type(key) in inexact]
        if any(map(ne, numbers, numbers)):
            return True
    if nested := {kind for kind in kinds if issubclass(kind, (tuple, list))}:
        return _holds_nan(
            [*chain.from_iterable(keys if nested == kinds else (k for k in keys if type(k) in nested))]
        )
    return False


def _nan_last(key: Any) -> Any:
    if isinstance(key, (tuple, list)):
        return (tuple if isinstance(key, tuple) else list)(map(_nan_last, key))
    return Special.NAN if _holds_nan([key]) else key


def _compare(left: Any, right: Any) -> int:
    try:
        return -1 if left < right else 0
    except (TypeError, ValueError) as error:
        raise BadKeyError(
            f"the keys {reprlib.repr(left)} and {reprlib.repr(right)} cannot be compared ({error}). "
            "Give a key that turns them into one comparable type, or filter such records out"
        ) from None


@contextmanager
def comparing(*keys: Iterable[Any]) -> Iterator[None]:
    """If the block fails to compare some of `keys`, find two such keys and name them."""
    try:
        yield
    except TypeError, ValueError:
        sorted(chain(*keys), key=cmp_to_key(_compare))
        raise


def sort_by(records: Records, keys: Records, reverse: bool = False) -> None:
    """Sort `records` in place, stably. `keys` keeps its order, unless it is the same list."""
    with comparing(keys):
        # list.sort asks for each key once, in order, and next() takes the record as an unused default.
        records.sort(key=None if keys is records else partial(next, iter(keys)), reverse=reverse)


def check_sorted(keys: Records, reverse: bool, name: str) -> None:
    with comparing(keys):
        following = islice(keys, 1, None)
        wrong = list(map(lt, keys, following) if reverse else map(lt, following, keys))
    if any(wrong):
        before, after = map(reprlib.repr, keys[wrong.index(True) :][:2])
        raise DataError(f"{name} is not sorted: the key {after} follows {before}. Sort it first")


def count_before(keys: Records, bound: Any, reverse: bool, *, ties: bool) -> int:
    """How many of the sorted `keys` come before `bound`, and with `ties` also those that equal it."""
    search = bisect_right if ties else bisect_left
    with comparing(keys, [bound]):
        return search(keys, Reversed(bound), key=Reversed) if reverse else search(keys, bound)
