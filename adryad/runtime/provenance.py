"""Provenance: the file and line of each record, from a reader through the steps fused to it.

Only queries with a quarantine pay for this. Each step has a queue, by its distance from the reader, with
an origin for each record that it has yielded and the next has not yet taken.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from operator import length_hint
from typing import Any, NamedTuple

from adryad.records.batches import Records
from adryad.runtime.attempt import local
from adryad.runtime.inputs import Inputs


class Origin(NamedTuple):
    file: str
    line: int | None  # Within the piece of the file.
    lines_before: Callable[[], int]  # The piece; counting them means reading them.


class Provenance(dict[int, deque[Origin | None]]):
    """By a step's depth: the origins of the records that it has yielded and the next has not taken."""


def take(depth: int | None, count: int) -> list[Origin | None] | None:
    """The origins of the next records that the step at this depth reads."""
    queue = local(Provenance).get(depth - 1) if depth else None
    return None if queue is None else [queue.popleft() for _ in range(count)]


def leave(depth: int | None, origins: Iterable[Origin | None]) -> None:
    if depth is not None:
        local(Provenance).setdefault(depth, deque()).extend(origins)


async def attach(inputs: Inputs, *, depth: int) -> AsyncIterator[Records]:
    """Origins travel with their records to the vertex that has the step at this depth."""
    async for batch in inputs.batches():
        origins = take(depth, len(batch)) or [None] * len(batch)
        yield [
            (record, each and each.file, each and each.line and each.line + each.lines_before())
            for record, each in zip(batch, origins, strict=True)
        ]


async def detach(inputs: Inputs, *, depth: int) -> AsyncIterator[Records]:
    async for batch in inputs.batches():
        leave(depth - 1, [file and Origin(file, line, lambda: 0) for _, file, line in batch])
        yield [record for record, _, _ in batch]


def following(
    made: Iterable[Any], unread: Iterator[Any], origins: list[Origin | None], depth: int
) -> Iterator[Any]:
    """What a loop makes has the origin of the record that it last took from `unread`."""
    queue = local(Provenance).setdefault(depth, deque())
    for record in made:
        queue.append(origins[~length_hint(unread)])
        yield record
