"""The batches that go to a user's function, and the records that it returns."""

from collections.abc import AsyncIterator, Iterable
from typing import Any, cast

from adryad.errors import UsageError
from adryad.records.batches import Records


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


def returned_records(result: Any) -> Iterable[Any]:
    if not isinstance(result, Iterable) and not hasattr(result, "__getitem__"):
        raise UsageError(f"the function must return or yield records, such as a list; it gave {result!r:.60}")
    return cast("Iterable[Any]", result)
