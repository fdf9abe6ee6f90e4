"""Batches of records: plain lists, cut by count and by estimated bytes, and typed rows or columns."""

import builtins
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from gc import get_referents
from itertools import islice
from sys import getsizeof
from typing import Any, TypeGuard

Records = list[Any]

FROZENDICT: Any = getattr(builtins, "frozendict", None)  # From Python 3.15. It is no subclass of dict.
DICTS: Any = (dict, FROZENDICT) if FROZENDICT else dict

BATCH_RECORDS = 1024
BATCH_BYTES = 1 << 20
_FLAT = frozenset({str, bytes, int, float, bool, type(None), bytearray, type})
_PROBES = 6
RECORD_OVERHEAD_BYTES = 150
EXPANSION = 4  # Python objects, to the text or pickles that they come from.


class TypedBatch(ABC):
    """A batch that knows its data type. Its class says whether it holds rows or columns.

    Channels carry lists of these, never mixed with plain records.
    """

    dtype: Any

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def records(self) -> Iterator[Records]:
        """Its rows as Python's values, in plain batches."""


def is_typed(batch: object) -> TypeGuard[list[TypedBatch]]:
    """Whether an operator yielded typed batches, and not a list or an iterator of plain records."""
    return type(batch) is list and bool(batch) and TypedBatch in type(batch[0]).__bases__


def count_of(batch: Records) -> int:
    return sum(map(len, batch)) if is_typed(batch) else len(batch)


def weight_of(records: float, stored_bytes: float) -> int:
    """The memory that records would take, from their number and stored size."""
    return int(stored_bytes * EXPANSION + records * RECORD_OVERHEAD_BYTES)


def weigh(value: Any, depth: int = 5) -> int:
    """Estimate the memory that `value` holds, from a few of the items of each container."""
    kind: Any = type(value)
    if kind in _FLAT or not depth or isinstance(value, type):
        return getsizeof(value, 64)
    if isinstance(value, DICTS):
        inside = _weigh_items(value, depth) + _weigh_items(value.values(), depth)
    elif isinstance(value, (tuple, list, set, frozenset)):
        inside = _weigh_items(value, depth)
    elif hasattr(kind, "nbytes") and isinstance(size := value.nbytes, int):
        return size + 128  # getsizeof misses the buffer of a view.
    elif kind.__sizeof__ is not object.__sizeof__:
        inside = 0
    else:
        # Reading __dict__ would make the interpreter build one; gc lists the same values for free.
        inside = _weigh_items(get_referents(value), depth) + 48
    return getsizeof(value, 64) + inside


def _weigh_items(items: Collection[Any], depth: int) -> int:
    count = len(items)
    if count <= 4 * _PROBES and depth > 3:
        probes: Collection[Any] = items  # The fields of a record, any of which may be the big one.
    elif isinstance(items, (list, tuple)):
        probes = items[:: max(1, count // _PROBES)]
    else:
        probes = list(islice(items, _PROBES))
    return sum([weigh(item, depth - 1) for item in probes]) * count // len(probes) if count else 0


def weigh_batch(records: Sequence[Any]) -> int:
    """Estimate the memory that a batch holds. The estimate depends on the records alone."""
    probes = records[len(records) // 6 :: len(records) // 3 + 1]
    return (sum(map(weigh, probes)) // len(probes) + 8) * len(records) if probes else 0


def fitting_count(records: Sequence[Any], limit: int = BATCH_BYTES) -> int:
    """How many records like these make a batch."""
    return max(1, min(BATCH_RECORDS, limit * len(records) // weigh_batch(records)))


def cut(records: Records, limit: int = BATCH_BYTES) -> Iterator[Records]:
    """Cut a list that is already in memory into batches."""
    start = 0
    while start < len(records):
        ahead = records[start : start + BATCH_RECORDS]
        count = fitting_count(ahead, limit)
        yield ahead if count >= len(ahead) else ahead[:count]
        start += count


class Pacer:
    """Cuts an iterator of records into batches. It starts with one record, since any could be huge."""

    def __init__(self, limit: int | None = None) -> None:
        self.count = 1
        self.left = sys.maxsize if limit is None else limit

    def observe(self, records: Records) -> None:
        self.count = min(max(self.count, 8 * len(records)), fitting_count(records))

    def batches(self, records: Iterable[Any]) -> Iterator[Records]:
        remaining = iter(records)
        while batch := list(islice(remaining, min(self.count, self.left))):
            self.left -= len(batch)
            self.observe(batch)
            yield batch
