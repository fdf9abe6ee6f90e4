"""Counts text keys that Python functions make, on DuckDB once they are too many for the CPU's cache.

`Counter` then waits for memory at nearly every key, while DuckDB looks up thousands at a time.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import countOf
from typing import Any

from adryad.operators.aggregators.base import Folds
from adryad.operators.interpreted.aggregation.by_key import TRIAL_KEYS
from adryad.operators.interpreted.aggregation.fold_table import CountingTable
from adryad.records.batches import BATCH_BYTES, Records
from adryad.udf.selectors import Selector

KEYS_AT_ONCE = 2048
MOST_MEAN_LENGTH = 64  # Each query copies the keys, so `Counter` is quicker and smaller for longer ones.
LEAST_FOR_A_MEAN = 256
LEAST_WAITING_BYTES = 12 << 20
MOST_BYTES = 1 << 29  # Arrow's offsets have 32 bits.
ENTRY_BYTES = 48
_END = "\0"  # Of each key.
_QUERY = """
SELECT key, sum(count)::BIGINT AS count
FROM (SELECT key, count FROM counted UNION ALL SELECT key, 1 FROM waiting) GROUP BY key
"""


def _encoded(keys: Records) -> bytes | None:
    """None unless the keys are plain, short text that can be told apart again."""
    if countOf(map(type, keys), str) < len(keys):
        return None
    if len(text := _END.join([*keys, ""])) > MOST_MEAN_LENGTH * max(len(keys), LEAST_FOR_A_MEAN):
        return None
    data = text.encode(errors="surrogatepass")
    return data if data.count(0) == len(keys) else None


def _column(data: bytes) -> Any:
    import numpy as np
    import pyarrow as pa

    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
    offsets = np.zeros(len(ends) + 1, np.int32)
    offsets[1:] = ends + 1
    return pa.Array.from_buffers(pa.binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


class _Counts:
    """Keys that have been counted, as columns, and keys that wait to be."""

    def __init__(self, keys: bytes, counts: Iterable[int]) -> None:
        import numpy as np
        import pyarrow as pa

        numbers = np.fromiter(counts, np.int64)
        column = pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
        self._counted = pa.Table.from_arrays([_column(keys), column], ["key", "count"])
        self._waiting: list[Any] = []
        self._waiting_bytes = 0
        self.records = int(numbers.sum())
        self.weight = 0

    def __len__(self) -> int:
        return len(self._counted)

    def add(self, keys: bytes, room: int) -> None:
        self._waiting.append(column := _column(keys))
        self._waiting_bytes += len(keys) + 4 * len(column)
        self.records += len(column)
        # Each query reads all that was counted before, so the queries grow with that.
        if self._waiting_bytes > min(room, max(LEAST_WAITING_BYTES, self.weight)):
            self._count()

    def _count(self) -> None:
        import pyarrow as pa

        from adryad.operators.columnar.connection import connected

        waiting = pa.Table.from_arrays([pa.chunked_array(self._waiting, pa.binary())], ["key"])
        with connected(counted=self._counted, waiting=waiting) as connection:
            self._counted = connection.sql(_QUERY).to_arrow_table()
        self._waiting, self._waiting_bytes = [], 0
        self.weight = self._counted.get_total_buffer_size() + ENTRY_BYTES * len(self)

    def columns(self) -> Iterator[tuple[Records, Records]]:
        if self._waiting:
            self._count()
        rows = max(1, min(KEYS_AT_ONCE, BATCH_BYTES * len(self) // (self.weight + 1)))
        for batch in self._counted.to_batches(rows):
            text = b"".join(batch[0].to_pylist()).decode(errors="surrogatepass")
            yield text.split(_END)[:-1], batch[1].to_pylist()


class TextCountingTable(CountingTable):
    """Once keys are long, or one is not plain text, it counts in Python again: keys so keep their order."""

    def __init__(self, specs: Folds, key: Selector) -> None:
        super().__init__(specs)
        self._room = min(self._memory // 6, MOST_BYTES)
        self._is_text = True

    def _clear(self) -> None:
        super()._clear()
        self._counts: _Counts | None = None

    def __len__(self) -> int:
        return super().__len__() + len(self._counts or ())

    @property
    def records(self) -> int:
        return super().records + (self._counts.records if self._counts else 0)

    def add_next(self, feed: Iterator[Any]) -> Records:
        if self._is_text and not self._counts and len(counter := self._states[0]) >= TRIAL_KEYS:
            keys = list(counter)
            if known := _encoded(keys[::64]) and _encoded(keys):  # A sample first, lest long keys be copied.
                self._counts, self._states = _Counts(known, counter.values()), [Counter()]
            self._is_text = bool(known)
        if not (self._is_text and self._counts):
            return super().add_next(feed)
        if not (keys := list(islice(feed, KEYS_AT_ONCE))):
            return keys
        if data := _encoded(keys):
            self._counts.add(data, self._room)
        else:
            self._is_text, unread = False, iter(keys)
            while super().add_next(unread):
                pass
        return keys

    def is_full(self, added: Records) -> bool:
        if not self._counts:
            return super().is_full(added)
        return not self._is_text or self._counts.weight > 2 * self._room

    def columns(self) -> Iterator[tuple[Records, list[Records]]]:
        for keys, counts in self._counts.columns() if self._counts else ():
            yield keys, [counts] * len(self.folds)
        yield from super().columns()
