"""Plain steps run bare, unless a worker has died in them, or a checkpoint is to keep their slow calls."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any

from adryad.operators.calls.flight import Flight
from adryad.operators.calls.tracking import CallTracking
from adryad.runtime.attempt import current, local

FIRST_STRETCH = 4
LONGEST_STRETCH = 256
SLOW_RECORD_SECONDS = 200e-6

Function = Callable[[Any], Any]


class Watching:
    def __init__(self, kinds: Sequence[str], titles: Sequence[str], functions: Sequence[Function]) -> None:
        attempt, tracking = current(), local(CallTracking)
        self._logs = list(map(tracking.log_of, functions, kinds))
        self._bare = list(functions)
        if tracking.suspects is not None:
            for place, title in enumerate(titles):
                flight = Flight(attempt.scratch.prefix, title, 1, describes=True)
                attempt.cleanup.callback(flight.close)
                self._bare[place] = flight.watching(functions[place])
        self.logged = [
            log.around(function, kind) if log else function
            for log, function, kind in zip(self._logs, self._bare, kinds, strict=True)
        ]
        self._stretch = FIRST_STRETCH
        self._was_slow = False

    def through(self, loop: Callable[..., Iterator[Any]], unread: Iterator[Any]) -> Iterator[Any]:
        return chain.from_iterable(self._stretches(loop, unread))

    def _stretches(
        self, loop: Callable[..., Iterator[Any]], unread: Iterator[Any]
    ) -> Iterator[Iterator[Any]]:
        """After a slow stretch every function is timed again, in case it is the one that has become slow."""
        for first in unread:
            functions = [
                logged if log and (self._was_slow or log.is_wanted) else bare
                for log, logged, bare in zip(self._logs, self.logged, self._bare, strict=True)
            ]
            count, began = min(self._stretch, 1 + (length_hint(unread) or self._stretch)), time.monotonic()
            yield loop(chain([first], islice(unread, count - 1)), *functions)
            self._was_slow = time.monotonic() - began > count * SLOW_RECORD_SECONDS
            self._stretch = min(2 * self._stretch, LONGEST_STRETCH)
