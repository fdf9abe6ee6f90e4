"""The operators behind `map_batches` and `select`, which work on a whole batch at once."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, cast

from adryad.errors import UsageError
from adryad.operators.calls.tracking import CallTracking
from adryad.operators.interpreted.partitioning import pick
from adryad.records.batches import Pacer, Records
from adryad.records.builders import builder
from adryad.records.tabular import from_table, to_table
from adryad.runtime.attempt import local
from adryad.runtime.inputs import Inputs
from adryad.udf.selectors import Selector


async def resized(batches: AsyncIterator[Records], size: int) -> AsyncIterator[Records]:
    """The same records in batches of exactly `size`, but for the last."""
    held: Records = []
    async for batch in batches:
        held += batch
        whole = len(held) - len(held) % size
        for start in range(0, whole, size):
            yield held[start : start + size]
        del held[:whole]
    if held:
        yield held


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


def returned_records(result: Any) -> Iterable[Any]:
    if not isinstance(result, Iterable) and not hasattr(result, "__getitem__"):
        raise UsageError(f"the function must return or yield records, such as a list; it gave {result!r:.60}")
    return cast("Iterable[Any]", result)
