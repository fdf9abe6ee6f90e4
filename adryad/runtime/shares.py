"""Reads a source's share of an input split in steps, so that the manager can give the rest to others."""

from collections.abc import AsyncIterator

from adryad.runtime import event_loop
from adryad.runtime.attempt import current, local
from adryad.wire.messages import WHOLE_ITEM, Share

STEPS = 8


class Split:
    """The part of its vertex's input that an attempt is to read, and how far it got."""

    def __init__(self) -> None:
        self.share: Share | None = None
        self.buckets = 1
        self.asked_to_stop_short = False
        self.reached: int | None = None  # If it did stop short.


async def steps(length: int) -> AsyncIterator[range]:
    """Spans of a split that is `length` long. They depend on the share alone, so a re-run writes the same."""
    split = local(Split)
    if not (share := split.share) or not share.stop:  # Other shares are of buckets.
        yield range(length)
        return
    begun, position = False, share.low
    for step in range(1, STEPS + 1):
        end = min(share.stop, share.low + (share.high - share.low) * step // STEPS)
        if span := range(length * position // WHOLE_ITEM, length * end // WHOLE_ITEM):
            await event_loop.breathe()
            if begun and split.asked_to_stop_short:
                split.reached = position
                return
            begun = True
            yield span
            current().metrics.share_done = step / STEPS
        position = end
