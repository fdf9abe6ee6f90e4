"""The source operators behind `ad.range` and `ad.from_iterable`."""

from bisect import bisect_right
from collections.abc import AsyncIterator
from itertools import accumulate

from adryad.records import codec
from adryad.records.batches import BATCH_RECORDS, Records
from adryad.runtime import shares
from adryad.runtime.attempt import current
from adryad.runtime.inputs import Inputs


async def count_through(inputs: Inputs, *, item: range) -> AsyncIterator[Records]:
    async for span in shares.steps(-((item.start - item.stop) // item.step)):  # len() overflows.
        rest = item[span.start : span.stop]
        while rest:
            current().metrics.records_read += len(batch := list(rest[:BATCH_RECORDS]))
            yield batch
            rest = rest[BATCH_RECORDS:]


async def unpack(inputs: Inputs, *, item: list[tuple[int, bytes]]) -> AsyncIterator[Records]:
    """Decode the script's records. `item` has each batch, after the number of its records."""
    ends = list(accumulate(count for count, _ in item))
    place, records = -1, []
    async for span in shares.steps(ends[-1] if ends else 0):
        while span:
            if place < 0 or span.start >= ends[place]:
                place = bisect_right(ends, span.start)
                records = codec.decode(bytearray(item[place][1]))
            batch = records[span.start - ends[place] :][: len(span)]
            span = span[len(batch) :]
            current().metrics.records_read += len(batch)
            yield batch
