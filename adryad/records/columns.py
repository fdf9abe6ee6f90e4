"""Generated codecs: a batch of one plain record type travels as one flat list of its values.

That is several times faster than pickling each record. It is done only where it is exact, and it never
runs `__init__` or `__post_init__` again.
"""

import copyreg
import datetime
import inspect
import keyword
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter, countOf
from typing import Any

from adryad.records.batches import Records

LEAST_RECORDS = 16
MOST_FIELDS = 64
# Nothing inside these can lead back to the record, so the copy has the same shape as the original.
_LEAVES = frozenset({str, int, float, bool, bytes, type(None), datetime.date, datetime.datetime})
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__")


class Columns:
    """Unpickles as the list of records."""

    def __init__(self, kind: type, fields: tuple[str, ...], values: Records) -> None:
        self._parts = kind, fields, values

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._parts


def as_columns(records: Records) -> "Columns | Records":
    kind: Any = type(records[0]) if len(records) >= LEAST_RECORDS else object
    flatten = _flattener(kind)
    if flatten is None or countOf(map(type, records), kind) < len(records):
        return records
    try:
        fields, values = flatten(records)
    except (_Irregular, AttributeError):
        return records
    return Columns(kind, fields, values) if 0 < len(fields) <= MOST_FIELDS else records


class _Irregular(Exception):
    pass


def _leaves(values: Records) -> Records:
    kinds = set(map(type, values)) - _LEAVES
    if kinds - {list, tuple}:
        raise _Irregular
    if (
        kinds
        and not set(map(type, chain.from_iterable(each for each in values if type(each) in kinds))) <= _LEAVES
    ):
        raise _Irregular
    return values


def _flatten_dicts(records: Records) -> tuple[tuple[str, ...], Records]:
    first = list(records[0])
    _leaves(list(records[0].values()))  # Most unfit batches show it here, at no cost.
    keys = list(chain.from_iterable(records))
    if countOf(map(type, keys), str) < len(keys) or keys != first * len(records):
        raise _Irregular
    return tuple(first), _leaves(list(chain.from_iterable(map(dict.values, records))))


def _flatten_slots(fields: tuple[str, ...], records: Records) -> tuple[tuple[str, ...], Records]:
    rows = map(attrgetter(*fields), records)
    return fields, _leaves(list(rows if len(fields) == 1 else chain.from_iterable(rows)))


def _flatten_attributes(records: Records) -> tuple[tuple[str, ...], Records]:
    fields, values = _flatten_dicts(list(map(vars, records)))
    if not all(name.isidentifier() and name.isascii() and not keyword.iskeyword(name) for name in fields):
        raise _Irregular
    return fields, values


def _flatten_tuples(fields: tuple[str, ...], records: Records) -> tuple[tuple[str, ...], Records]:
    if countOf(map(len, records), len(fields)) < len(records):
        raise _Irregular
    return fields, _leaves(list(chain.from_iterable(records)))


def _is_generated(hook: Any) -> bool:
    return getattr(hook, "__module__", None) == "dataclasses"  # A frozen class with slots gets two.


@lru_cache(maxsize=256)
def _flattener(kind: Any) -> Callable[[Records], tuple[tuple[str, ...], Records]] | None:
    if kind is dict:
        return _flatten_dicts
    hooks = [vars(base).get(name) for base in kind.__mro__[:-1] for name in _PICKLE_HOOKS]
    if kind in copyreg.dispatch_table or any(hook and not _is_generated(hook) for hook in hooks):
        return None
    if issubclass(kind, tuple):
        plain = hasattr(kind, "_fields") and not kind.__dictoffset__
        return partial(_flatten_tuples, kind._fields) if plain else None
    if not hasattr(kind, "__dataclass_fields__") or kind.__new__ is not object.__new__:
        return None
    slots = tuple(
        name for base in kind.__mro__ for name, each in vars(base).items() if inspect.ismemberdescriptor(each)
    )
    if not slots:
        return _flatten_attributes
    return None if kind.__dictoffset__ else partial(_flatten_slots, slots)


@lru_cache(maxsize=256)
def builder(kind: Any, fields: tuple[Any, ...]) -> Callable[..., Records]:
    """A function from rows of values to records.

    Field names that are data stay data: only identifiers are written into the code.
    """
    numbers = range(len(fields))
    row = "".join(f"v{number}, " for number in numbers)
    display = "{" + ", ".join(f"k{number}: v{number}" for number in numbers) + "}"
    hooked = kind is not dict and any(
        hasattr(inspect.getattr_static(kind, name, None), "__set__") for name in fields
    )
    if kind is dict:
        body = f" return [{display} for {row} in rows]"
    else:
        if not kind.__dictoffset__:
            sets = [f"put(record, k{number}, v{number})" for number in numbers]
        elif hooked or kind.__setattr__ is not object.__setattr__:
            sets = [f"record.__dict__.update({display})"]
        else:
            sets = [f"record.{name} = v{number}" for number, name in enumerate(fields)]
        statements = "; ".join(["record = new(kind)", *sets, "records.append(record)"])
        body = f" records = []\n for {row} in rows: {statements}\n return records"
    scope: dict[str, Any] = {"kind": kind, "new": object.__new__, "put": object.__setattr__}
    scope |= {f"k{number}": name for number, name in enumerate(fields)}
    exec(compile(f"def build(rows):\n{body}", "<adryad codec>", "exec"), scope)
    build: Callable[..., Records] = scope["build"]
    return build


def _rebuild(kind: Any, fields: tuple[str, ...], values: Records) -> Records:
    rows = zip(*[iter(values)] * len(fields), strict=True)
    if issubclass(kind, tuple):
        return list(map(partial(tuple.__new__, kind), rows))
    return builder(kind, fields)(rows)
