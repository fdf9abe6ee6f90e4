"""`ad.context()`: tells user code which vertex it runs in, from the frames on its stack."""

import sys
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from adryad.errors import UsageError
from adryad.runtime.attempt import local
from adryad.runtime.counters import Counter, Counters


@dataclass(frozen=True)
class Context:
    """Where a vertex stands: it is copy `index` of `count`, and has `outputs` channels to write.

    This is its `attempt`, counted from 1, and it runs on `host`. It holds no records.

    >>> @ad.program
    ... async def place(inputs):
    ...     yield ad.context().index, ad.context().count
    >>> ad.from_graph(place * 2).collect()
    [(0, 2), (1, 2)]
    """

    index: int
    count: int
    outputs: int
    attempt: int  # 1 at first, and one more after each failure.
    host: str

    def counter(self, name: str) -> Counter:
        """A sum over the job, with `add(amount=1)`. Retries add nothing. Holds a number for each name.

        >>> import asyncio
        >>> @ad.program
        ... async def work(inputs):
        ...     ad.context().counter("bad lines").add(3)
        ...     yield "done"
        >>> asyncio.run(ad.run_graph(work * 2)).counters
        {'bad lines': 6}
        """
        return local(Counters)[name if type(name) is str else str(name)]


class Running:
    """One program of the attempt."""

    def __init__(self, name: str, context: Context, generator: AsyncGenerator[Any]) -> None:
        self.name, self.context, self.generator = name, context, generator


class Programs(dict[FrameType, Running]):
    """The attempt's programs, by the frames that run them. Producers come before consumers."""


def context() -> Context:
    """The `Context` of the running vertex, in a program or in a dataset's function. It holds no records.

    >>> ad.range(4, partitions=2).map(lambda n: ad.context().index).collect()
    [0, 0, 1, 1]
    """
    programs = local(Programs)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame in programs:
            return programs[frame].context
        frame = frame.f_back
    if not programs:
        raise UsageError("`ad.context()` is not ready while a job's modules are being imported")
    # A task or thread that a program started: that program is the innermost one that is waiting.
    waiting = [each for each in programs.values() if getattr(each.generator, "ag_running", False)]
    return (waiting[0] if waiting else [*programs.values()][-1]).context
