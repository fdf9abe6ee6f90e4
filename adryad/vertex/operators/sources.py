"""Sources whose records come from the script."""

from collections.abc import AsyncIterator

from adryad.records import codec
from adryad.records.batches import BATCH_RECORDS, Records
from adryad.vertex.inputs import Inputs


async def count_through(inputs: Inputs, *, item: range) -> AsyncIterator[Records]:
    while item:
        yield list(item[:BATCH_RECORDS])
        item = item[BATCH_RECORDS:]


async def unpack(inputs: Inputs, *, item: list[bytes]) -> AsyncIterator[Records]:
    for encoded in item:
        yield codec.decode(bytearray(encoded))
