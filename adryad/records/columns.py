"""Packs a batch of like records field by field for pickling, where pickle is slow on each record.

That is done only where it is exact, and it never runs `__init__` or `__post_init__` again.
"""

import copyreg
import datetime
import inspect
import keyword
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise, repeat, starmap
from operator import attrgetter, countOf, is_
from typing import Any

from adryad.records.batches import Records
from adryad.records.builders import builder

LEAST_RECORDS = 16
MOST_FIELDS = 64
MOST_DEPTH = 4
SMALL_ARRAY_BYTES = 4096  # Larger ones travel out of band, uncopied.
_NUMBERS = "biufc"  # Kinds of NumPy types.
_MADE_FROM_ARGUMENTS = frozenset({datetime.date, datetime.datetime, datetime.timedelta, Decimal})
# Nothing inside these can lead back to the record, so the copy has the same shape as the original.
_LEAVES = frozenset({str, int, float, bool, bytes, type(None)}) | _MADE_FROM_ARGUMENTS
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__")

Flat = tuple[tuple[Any, ...], Records]  # The fields, and each record's values one after another.


class _Irregular(Exception):
    pass


class Packed:
    """A packed batch, which unpickles as the list of records."""

    def __init__(self, unpack: Callable[..., Records], *arguments: Any) -> None:
        self._recipe = unpack, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def as_columns(records: Records) -> Packed | Records:
    if len(records) < LEAST_RECORDS or not _pays(records[0], records[-1]):
        return records
    packing = _Packing()
    try:
        _Packing().pack(records[:1])  # Most unfit batches show it here, at little cost.
        packed = packing.pack(records)
    except _Irregular, AttributeError:
        return records
    return records if packing.would_unshare(records) else packed


def _pays(one: Any, other: Any, depth: int = 0) -> bool:
    """Whether packing pays: pickle is quick on built-in types, but for dicts with keys of their own."""
    kind = type(one)
    if one is other or kind is not type(other) or depth > MOST_DEPTH:  # Pickle writes one object once.
        return False
    if kind is dict:
        return not all(map(is_, one, other)) or any(
            map(_pays, one.values(), other.values(), repeat(depth + 1))
        )
    if kind is tuple:
        return len(one) <= MOST_FIELDS and any(map(_pays, one, other, repeat(depth + 1)))
    return bool(_packer(kind) or _flattener(kind))  # type: ignore[arg-type]


class _Packing:
    def __init__(self) -> None:
        self._mutable: defaultdict[type, list[Records]] = defaultdict(list)

    def pack(self, column: Records, depth: int = 0) -> Packed | Records:
        kind: Any = type(column[0])
        packer, flatten = _packer(kind), _flattener(kind)
        is_quick = kind is tuple and set(map(type, column[0])) <= _LEAVES - _MADE_FROM_ARGUMENTS
        if (
            is_quick
            or depth > MOST_DEPTH
            or not (packer or flatten)
            or not _all_are(map(type, column), kind, column)
        ):
            return _leaves(column)
        if kind not in _LEAVES and not issubclass(kind, tuple) and packer is not _pack_scalars:
            self._mutable[kind].append(column)
        if packer:
            return packer(column)
        assert flatten
        fields, values = flatten(column)
        _require(0 < len(fields) <= MOST_FIELDS)
        columns = [self.pack(values[place :: len(fields)], depth + 1) for place in range(len(fields))]
        return Packed(_rebuilt, kind, fields, columns)

    def would_unshare(self, records: Records) -> bool:
        """Whether something mutable inside a record is reached twice, and would arrive as two."""
        return any(
            len(set(map(id, chain.from_iterable(columns)))) < sum(map(len, columns))
            for columns in self._mutable.values()
            if len(columns) > 1 or columns[0] is not records
        )


def _require(condition: object) -> None:
    if not condition:
        raise _Irregular


def _all_are(found: Iterable[Any], wanted: Any, column: Records) -> bool:
    return countOf(found, wanted) == len(column)


def _leaves(values: Records) -> Records:
    if kinds := set(map(type, values)) - _LEAVES:
        _require(kinds <= {list, tuple})
        _require(
            set(map(type, chain.from_iterable(each for each in values if type(each) in kinds))) <= _LEAVES
        )
    return values


@lru_cache(maxsize=256)
def _packer(kind: Any) -> Callable[[Records], Packed] | None:
    if kind in _MADE_FROM_ARGUMENTS:
        return _pack_arguments
    if kind.__module__ != "numpy":
        return None
    import numpy as np

    if issubclass(kind, np.generic) and np.dtype(kind).kind in _NUMBERS:
        return _pack_scalars
    return _pack_arrays if kind is np.ndarray else None


def _pack_arguments(column: Records) -> Packed:
    return Packed(_made_from, type(column[0]), [each.__reduce_ex__(5)[1] for each in column])


def _made_from(kind: type, arguments: Records) -> Records:
    return list(starmap(kind, arguments))


def _pack_scalars(column: Records) -> Packed:
    import numpy as np

    return Packed(list, np.array(column, type(column[0])))


def _pack_arrays(column: Records) -> Packed:
    import numpy as np

    first, dtypes = column[0], list(map(attrgetter("dtype"), column))
    _require(first.ndim and first.dtype.kind in _NUMBERS and not first.dtype.names)
    _require(sum(map(attrgetter("nbytes"), column)) < SMALL_ARRAY_BYTES * len(column))
    _require(_all_are(dtypes, first.dtype, column) and not any(map(attrgetter("metadata"), dtypes)))
    _require(first.ndim == 1 or all(each.flags.c_contiguous for each in column))
    try:
        return Packed(_cut_array, np.concatenate(column, dtype=first.dtype), list(map(len, column)))
    except ValueError:  # They differ in more than their length.
        raise _Irregular from None


def _cut_array(whole: Any, lengths: list[int]) -> Records:
    """Copies, since a view would keep the whole batch in memory."""
    return [whole[start:stop].copy() for start, stop in pairwise(accumulate(lengths, initial=0))]


def _flatten_dicts(records: Records) -> Flat:
    first, keys = list(records[0]), list(chain.from_iterable(records))
    _require(_all_are(map(type, keys), str, keys) and keys == first * len(records))
    return tuple(first), list(chain.from_iterable(map(dict.values, records)))


def _flatten_slots(fields: tuple[str, ...], records: Records) -> Flat:
    rows = map(attrgetter(*fields), records)
    return fields, list(rows if len(fields) == 1 else chain.from_iterable(rows))


def _flatten_attributes(records: Records) -> Flat:
    fields, values = _flatten_dicts(list(map(vars, records)))
    _require(all(name.isidentifier() and name.isascii() for name in fields))
    _require({*keyword.kwlist, "__debug__"}.isdisjoint(fields))
    return fields, values


def _flatten_tuples(records: Records) -> Flat:
    _require(_all_are(map(len, records), len(records[0]), records))
    return tuple(range(len(records[0]))), list(chain.from_iterable(records))


def _is_generated(hook: Any) -> bool:
    return getattr(hook, "__module__", None) == "dataclasses"  # A frozen class with slots gets two.


@lru_cache(maxsize=256)
def _flattener(kind: Any) -> Callable[[Records], Flat] | None:
    if kind in (dict, tuple):
        return _flatten_dicts if kind is dict else _flatten_tuples
    hooks = [vars(base).get(name) for base in kind.__mro__[:-1] for name in _PICKLE_HOOKS]
    if kind in copyreg.dispatch_table or any(hook and not _is_generated(hook) for hook in hooks):
        return None
    if issubclass(kind, tuple):
        return _flatten_tuples if hasattr(kind, "_fields") and not kind.__dictoffset__ else None
    if not hasattr(kind, "__dataclass_fields__") or kind.__new__ is not object.__new__:
        return None
    slots = tuple(
        name for base in kind.__mro__ for name, each in vars(base).items() if inspect.ismemberdescriptor(each)
    )
    if not slots:
        return _flatten_attributes
    return None if kind.__dictoffset__ else partial(_flatten_slots, slots)


def _rebuilt(kind: Any, fields: tuple[Any, ...], columns: list[Records]) -> Records:
    rows = zip(*columns, strict=True)
    if issubclass(kind, tuple):
        return list(rows if kind is tuple else map(partial(tuple.__new__, kind), rows))
    return builder(kind, fields)(rows)
