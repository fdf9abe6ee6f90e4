"""The checks behind `assume_hash_partitioned` and its like, made as the records pass."""

import reprlib
from collections.abc import AsyncIterator
from itertools import pairwise

from adryad.errors import DataError
from adryad.records.batches import Records
from adryad.records.keys import hashes
from adryad.runtime.context import context
from adryad.runtime.inputs import Inputs
from adryad.udf.ordering import Order, check_sorted, comparing
from adryad.udf.selectors import Selector


async def check_hashed(inputs: Inputs, *, key: Selector) -> AsyncIterator[Records]:
    where = context()
    async for batch in inputs.batches():
        keys = key(batch)
        for each, code in zip(keys, hashes(keys), strict=True):
            if code % where.count != where.index:
                raise DataError(
                    f"the dataset is not hash partitioned by {key}: the key {reprlib.repr(each)} is in "
                    f"partition {where.index}, not {code % where.count}. Use `hash_partition` instead"
                )
        yield batch


async def note_extremes(inputs: Inputs, *, order: Order, is_sorted: bool) -> AsyncIterator[Records]:
    """Pass the records to branch 0, and the partition's first and last keys to branch 1."""
    ends: Records = []
    async for batch in inputs.batches():
        keys = order(batch)
        if is_sorted:
            check_sorted(ends[1:] + keys, order.reverse, "the dataset")
            ends = [(ends or keys)[0], keys[-1]]
        else:
            with comparing(keys := ends + keys):
                ends = [min(keys), max(keys)]
        yield [(0, batch)]
    yield [(1, [ends] if ends else [])]


async def check_extremes(inputs: Inputs, *, reverse: bool, is_sorted: bool) -> AsyncIterator[Records]:
    """Check that the partitions' keys follow each other. It yields nothing: readers only wait for it."""
    extremes = [ends async for ends in inputs]
    for (_, last), (first, _) in pairwise(extremes[::-1] if reverse and not is_sorted else extremes):
        if is_sorted:
            check_sorted([last, first], reverse, "the dataset")
            continue
        with comparing([last, first]):
            if not last < first:
                raise DataError(
                    f"the dataset is not range partitioned: one partition reaches {reprlib.repr(last)}, and "
                    f"its neighbour holds {reprlib.repr(first)}. Use `range_partition` instead"
                )
    yield []
