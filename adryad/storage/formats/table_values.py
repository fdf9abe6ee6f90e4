"""The encoding of a table's records: msgpack that keeps exact types, and names no code to run.

A value that msgpack lacks is a list that starts with an empty extension, whose number says what it is.
"""

import dataclasses
import datetime
import enum
import gc
import sys
import uuid
import zoneinfo
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack

from adryad import nanoseconds
from adryad.errors import DataError
from adryad.records.batches import FROZENDICT, Records


class ClassNote(NamedTuple):
    """How a table refers to a class. The reader must have one that matches."""

    module: str
    name: str
    fields: tuple[str, ...]


def _clock(value: Any) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold]


def _zone_name(zone: datetime.timezone) -> list[Any]:
    return list(zone.__reduce__()[1])  # The offset, and the name if it was given one.


def _frozendict(parts: list[Any]) -> Any:
    if not FROZENDICT:
        raise DataError("the table holds a frozendict; read it with Python 3.15 or later")
    return FROZENDICT(*parts)


# By number, which the format fixes: the type, its parts, and the value from its parts.
_KINDS: dict[int, tuple[type, Callable[[Any], Any], Callable[[list[Any]], Any]]] = {
    1: (tuple, iter, tuple),
    2: (set, iter, set),
    3: (frozenset, iter, frozenset),
    4: (int, lambda n: [hex(n)], lambda parts: int(parts[0], 16)),
    5: (complex, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    6: (Decimal, lambda d: [str(d)], lambda parts: Decimal(*parts)),
    7: (Fraction, Fraction.as_integer_ratio, lambda parts: Fraction(*parts)),
    8: (uuid.UUID, lambda u: [u.bytes], lambda parts: uuid.UUID(bytes=parts[0])),
    9: (datetime.date, lambda d: [d.year, d.month, d.day], lambda parts: datetime.date(*parts)),
    10: (datetime.time, _clock, lambda parts: datetime.time(*parts[:-1], fold=parts[-1])),
    11: (
        datetime.datetime,
        lambda d: [d.year, d.month, d.day, *_clock(d)],
        lambda parts: datetime.datetime(*parts[:-1], fold=parts[-1]),
    ),
    12: (
        datetime.timedelta,
        lambda d: [d.days, d.seconds, d.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    13: (datetime.timezone, _zone_name, lambda parts: datetime.timezone(*parts)),
    14: (
        zoneinfo.ZoneInfo,
        lambda zone: [zone.key or _refuse(zone)],
        lambda parts: zoneinfo.ZoneInfo(*parts),
    ),
    15: (Counter, lambda counts: [dict(counts)], lambda parts: Counter(*parts)),
    16: (OrderedDict, lambda items: [dict(items)], lambda parts: OrderedDict(*parts)),
    17: (deque, lambda items: [list(items), items.maxlen], lambda parts: deque(*parts)),
    18: (range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    19: (FROZENDICT, lambda items: [dict(items)], _frozendict),
    **{
        number: (kind, nanoseconds.split, lambda parts: nanoseconds.joined(*parts))
        for number, kind in enumerate(nanoseconds.TYPES, 20)
    },
}
_ARRAY, _SCALAR, _INSTANCE = 32, 33, 34
_PARTS = {kind: (msgpack.ExtType(number, b""), parts) for number, (kind, parts, _) in _KINDS.items()}
# msgpack takes these without asking, and gives back something else.
_MISTAKEN = {bytearray, memoryview, msgpack.Timestamp}


def _refuse(value: Any) -> Any:
    raise DataError(
        f"a table cannot keep the {type(value).__qualname__} {value!r:.60} exactly. "
        "Convert it to built-in types, a dataclass or a NumPy array"
    )


def fields_of(cls: Any) -> tuple[str, ...] | None:
    """The fields of a class whose instances a table can keep."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple(cls._fields)
    return () if issubclass(cls, enum.Enum) else None


def pack(records: Records) -> tuple[bytes, set[ClassNote]]:
    notes: dict[type, ClassNote] = {}
    made: Records = [records]

    def instance(value: Any) -> list[Any]:
        kind = type(value)
        if kind not in notes:
            fields = fields_of(kind)
            notes[kind] = (
                _refuse(value) if fields is None else ClassNote(kind.__module__, kind.__name__, fields)
            )
        module, name, fields = notes[kind]
        if isinstance(value, enum.Enum):
            return [module, name, value.value]
        if getattr(value, "__dict__", {}).keys() - set(fields):
            _refuse(value)
        return [module, name, *[getattr(value, field) for field in fields]]

    def tagged(value: Any) -> list[Any]:
        kind, numpy = type(value), sys.modules.get("numpy")
        if kind in _PARTS:
            tag, parts = _PARTS[kind]
            made.append(found := [tag, *parts(value)])
        elif numpy and (kind is numpy.ndarray or isinstance(value, numpy.generic)):
            if value.dtype.kind not in "biufcmMSU":
                _refuse(value)
            tag, array = (
                msgpack.ExtType(_ARRAY if kind is numpy.ndarray else _SCALAR, b""),
                numpy.asarray(value),
            )
            found = [tag, array.dtype.str, list(array.shape), array.tobytes()]
        else:
            made.append(found := [msgpack.ExtType(_INSTANCE, b""), *instance(value)])
        return found

    try:
        packed = msgpack.packb(records, default=tagged, strict_types=True, unicode_errors="surrogatepass")
    except DataError:
        raise
    except ValueError as error:
        raise DataError(
            f"a table cannot keep a record that contains itself, or is so deep ({error})"
        ) from None
    while made:
        level = gc.get_referents(*made)
        kinds = set(map(type, level))
        if kinds & _MISTAKEN:
            _refuse(next(each for each in level if type(each) in _MISTAKEN))
        made = [each for each in level if type(each) in (list, dict)] if kinds & {list, dict} else []
    return packed, set(notes.values())


class _Tag(int):
    pass


def unpack(packed: bytes, classes: Mapping[Any, type]) -> Records:
    def untagged(items: list[Any]) -> Any:
        if not items or type(items[0]) is not _Tag:
            return items
        number = items.pop(0)
        if number in _KINDS:
            return _KINDS[number][2](items)
        if number == _INSTANCE:
            return _instance(classes[tuple(items[:2])], items[2:])
        import numpy

        dtype, shape, data = items
        array = numpy.frombuffer(bytearray(data), dtype).reshape(shape)  # This refuses object arrays.
        return array if number == _ARRAY else array[()]

    records: Records = msgpack.unpackb(
        packed,
        ext_hook=lambda number, _: _Tag(number),
        list_hook=untagged,
        strict_map_key=False,
        unicode_errors="surrogatepass",
    )
    return records


def _instance(cls: Any, values: list[Any]) -> Any:
    if issubclass(cls, enum.Enum):
        return cls(*values)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, values)
    record = object.__new__(cls)
    for name, value in zip(_cached_fields(cls) or (), values, strict=True):
        object.__setattr__(record, name, value)
    return record


_cached_fields = lru_cache(maxsize=256)(fields_of)
