"""The part of its input split that a source reads, in steps between which it can be told to stop short."""

from collections.abc import AsyncIterator

from adryad.runtime.attempt import current
from adryad.wire.messages import WHOLE_ITEM

STEPS = 8


async def steps(length: int) -> AsyncIterator[range]:
    """Spans of a split that is `length` long. They depend on the share alone, so a re-run writes the same."""
    attempt = current()
    if not (share := attempt.share) or not share.stop:  # Other shares are of buckets.
        yield range(length)
        return
    begun, position = False, share.low
    for step in range(1, STEPS + 1):
        end = min(share.stop, share.low + (share.high - share.low) * step // STEPS)
        if span := range(length * position // WHOLE_ITEM, length * end // WHOLE_ITEM):
            await attempt.breathe()
            if begun and attempt.asked_to_stop_short:
                attempt.reached = position
                return
            begun = True
            yield span
            attempt.share_done = step / STEPS
        position = end
