"""The running attempt of a task, as operators see it: what Spark calls the task context.

It holds only what any operator may need. State that serves one feature is a class in that feature's module,
of which `local` gives the attempt's own instance.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from adryad.errors import UsageError
from adryad.runtime.link import Link
from adryad.transports.spool import Spool
from adryad.wire.messages import Advanced


class Metrics:
    """How much an attempt has read and written so far."""

    def __init__(self) -> None:
        self.records_read = self.records_written = self.remote_bytes = 0
        self.share_done = 0.0  # Of its input split.


class Scratch:
    """An attempt's temporary files."""

    def __init__(self, prefix: str, cleanup: AsyncExitStack) -> None:
        self.prefix = prefix  # Each file's path starts with it, and the daemon deletes them by it.
        self._cleanup = cleanup
        self._spools: list[Spool] = []

    def spool(self) -> Spool:
        """A new file to spill to, which is closed when the attempt ends."""
        self._spools.append(spool := Spool(self.prefix))
        self._cleanup.callback(spool.close)
        return spool

    @property
    def spilled_bytes(self) -> int:
        return sum(spool.size for spool in self._spools)


class Attempt:
    def __init__(self, link: Link, prefix: str, job_cache: dict[Any, tuple[Any, int]]) -> None:
        self.link = link
        self.job_cache = job_cache  # Values and their sizes, which last until the job ends.
        self.memory = 0  # The bytes that each operator that holds records may use.
        self.cleanup = AsyncExitStack()
        self.scratch = Scratch(prefix, self.cleanup)
        self.metrics = Metrics()
        self.fault: BaseException | None = None  # Fails the attempt even if user code catches it.
        self.locals: dict[object, Any] = {}  # By class.

    def progress(self) -> Advanced:
        metrics = self.metrics
        records = metrics.records_read or metrics.records_written
        return Advanced(self.link.attempt, records, metrics.share_done, self.scratch.spilled_bytes)


# A worker runs one attempt at a time. A global, unlike a context variable, reaches user threads too.
running: Attempt | None = None


def current() -> Attempt:
    if running is None:
        raise UsageError("`ad.context()` works only inside a vertex, or a function that a job is running")
    return running


def local[T](kind: Callable[[], T]) -> T:
    """The running attempt's instance of a class, made on first use."""
    instances: dict[object, T] = (running or current()).locals
    try:
        return instances[kind]
    except KeyError:
        return instances.setdefault(kind, kind())
