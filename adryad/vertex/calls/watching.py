"""Plain steps run bare, unless a worker has died in them, or a checkpoint is to keep their slow calls."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from adryad.vertex.attempt import current
from adryad.vertex.calls.flight import Flight

SLOW_BATCH_SECONDS = 0.1

Function = Callable[[Any], Any]


class Watching:
    def __init__(self, kinds: Sequence[str], titles: Sequence[str], functions: Sequence[Function]) -> None:
        attempt = current()
        self._logs = list(map(attempt.call_log, functions, kinds))
        self._bare = list(functions)
        if attempt.suspects is not None:
            for place, title in enumerate(titles):
                flight = Flight(attempt.path, title, 1, describes=True)
                attempt.cleanup.callback(flight.close)
                self._bare[place] = flight.watching(functions[place])
        self._logged = [
            log.around(function, kind) if log else function
            for log, function, kind in zip(self._logs, self._bare, kinds, strict=True)
        ]
        self._last_batch = -SLOW_BATCH_SECONDS

    def for_next_batch(self) -> list[Function]:
        """After a slow batch every function is timed again, in case it is the one that has become slow."""
        was_slow = time.monotonic() > self._last_batch + SLOW_BATCH_SECONDS
        self._last_batch = time.monotonic()
        return [
            logged if log and (was_slow or log.is_wanted) else bare
            for log, logged, bare in zip(self._logs, self._logged, self._bare, strict=True)
        ]
