"""Direct handoff: a fused program loops straight over its producer's generator, with no batches.

Nothing then stands between them to unpack a `To` or a `Batch`, or to notice that the consumer swallowed
the producer's exception. So this is done only where no marker exists and no program can catch an exception.
Should a marker be made, the attempt starts again with every record checked.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from types import FrameType
from typing import Any, NoReturn

from adryad.graph import markers
from adryad.records.batches import Records
from adryad.runtime.attempt import current, local
from adryad.runtime.channels import ShieldedChannel
from adryad.runtime.context import Programs
from adryad.udf.capture import Captured

_marker_is_stored = False


class NeedsChecks(BaseException):
    """While records were being handed over unchecked, a marker was made or a batch was asked for."""


def may_hand_over(program: Captured) -> bool:
    """That its code names a marker only saves a false start."""
    return not (program.checks.may_catch or markers.__name__ in program.checks.modules_used)


def _note_stored_marker() -> None:
    """One that is made as code loads may be yielded at any later time."""
    global _marker_is_stored
    _marker_is_stored = True


def _trip() -> NoReturn:
    current().fault = fault = NeedsChecks()
    raise fault


class HandoffChannel(ShieldedChannel):
    """Gives the generator itself to an `async for` in the consumer's own code, and batches to all else."""

    def __init__(
        self, generator: AsyncGenerator[Any], batches: AsyncIterator[Any], consumer: Captured
    ) -> None:
        super().__init__(batches)
        self._generator = generator
        self._loops = consumer.checks.async_loops
        self._lent = self._batched = False

    def direct(self, caller: FrameType) -> AsyncIterator[Any] | None:
        # Code elsewhere has not been looked at: it could swallow an exception, or cancel a read.
        own_loop = caller.f_lasti in self._loops and caller in local(Programs)
        if self._batched or _marker_is_stored or not own_loop:
            return None
        self._lent = True
        watch_markers(_trip)
        return self._generator

    async def _pull(self) -> Records | None:
        if self._lent and getattr(self._generator, "ag_frame", None):
            _trip()  # The loop may go on, and would miss the records that a batch takes ahead.
        self._batched = True
        return await super()._pull()


def watch_markers(watcher: Callable[[], None] | None = _note_stored_marker) -> None:
    markers.on_creation = watcher
