"""Copies of records, for a function that may change one after it has yielded or returned it.

Records wait in batches, so they would otherwise be read as they are later.
"""

import functools
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, nullcontext
from typing import Any

from adryad.errors import CaptureError
from adryad.records import codec
from adryad.udf.analysis.library import ATOMS

type Copier = Callable[[Any], Any]

_GROUP = type(next(itertools.groupby([0]))[1])


def copy_of(record: Any) -> Any:
    """A deep copy of a record. One that cannot travel cannot be copied either, and stays itself."""
    if (kind := type(record)) in ATOMS:
        return record
    if kind in (tuple, list) and ATOMS.issuperset(map(type, record)):
        return record[:]
    if kind is dict and ATOMS.issuperset(map(type, record.values())):
        return record.copy()
    try:
        return codec.decode(bytearray().join(codec.encode([record])))[0]
    except CaptureError:
        return tuple(map(copy_of, record)) if kind is tuple else with_own_groups(record)


def with_own_groups(record: Any) -> Any:
    """The record, with each group of `itertools.groupby` read before the next one empties it."""
    if type(record) is tuple and _GROUP in map(type, record):
        return tuple(map(with_own_groups, record))
    return iter(list(record)) if type(record) is _GROUP else record


def copying(function: Callable[..., Any], copy: Copier, *, of_result: bool) -> Callable[..., Any]:
    """The function, with each item that it yields copied. With `of_result`, so is what it returns."""

    def copied(result: Any) -> Any:
        # Any other iterator, such as a file, may be the record itself.
        if isinstance(result, Iterator) and type(result).__module__ in ("builtins", "itertools"):
            return map(copy, result)
        if isinstance(result, AsyncIterator):
            return each_copied(result)
        if isinstance(result, Awaitable):
            return awaited(result)
        return copy(result) if of_result else result

    async def each_copied(items: AsyncIterator[Any]) -> AsyncGenerator[Any]:
        async with aclosing(items) if isinstance(items, AsyncGenerator) else nullcontext():
            async for item in items:
                yield copy(item)

    async def awaited(result: Awaitable[Any]) -> Any:
        return copied(await result)

    def call(*arguments: Any, **keywords: Any) -> Any:
        return copied(function(*arguments, **keywords))

    return functools.wraps(function, updated=())(call)
