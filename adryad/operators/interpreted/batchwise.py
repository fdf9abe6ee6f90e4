"""The operators behind `map_batches` and `select`, which work on a whole batch at once."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from adryad.operators.calls.batches import resized, returned_records
from adryad.operators.calls.tracking import CallTracking
from adryad.operators.interpreted.partitioning import pick
from adryad.records.batches import Pacer, Records
from adryad.records.builders import builder
from adryad.records.tabular import from_table, to_table
from adryad.runtime.attempt import local
from adryad.runtime.inputs import Inputs
from adryad.udf.selectors import Selector


async def map_batches(
    inputs: Inputs,
    *,
    function: Callable[[Any], Any],
    size: int | None,
    format: str,
    title: str,
    like: Any = (),
) -> AsyncIterator[Records]:
    pacer = Pacer()
    if local(CallTracking).is_on:
        from adryad.operators.calls.watching import Watching

        (function,) = Watching(["map"], [title], [function]).logged
    async for batch in resized(inputs.batches(), size) if size else inputs.batches():
        for results in pacer.batches(returned_records(from_table(function(to_table(batch, format, like))))):
            yield results


async def select(inputs: Inputs, *, names: tuple[str, ...], values: Selector) -> AsyncIterator[Records]:
    async for rows in pick(inputs, selector=values):
        yield builder(dict, names)(rows)
