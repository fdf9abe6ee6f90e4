"""Wraps plain steps to find a call that kills workers, or to log slow calls in a checkpoint."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any

from adryad.operators.calls.flight import Flight
from adryad.operators.calls.tracking import CallTracking
from adryad.runtime.attempt import current, local

FIRST_CHUNK = 4
LONGEST_CHUNK = 256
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
        self._chunk = FIRST_CHUNK
        self._was_slow = False

    def through(self, loop: Callable[..., Iterator[Any]], unread: Iterator[Any]) -> Iterator[Any]:
        return chain.from_iterable(self._chunks(loop, unread))

    def _chunks(self, loop: Callable[..., Iterator[Any]], unread: Iterator[Any]) -> Iterator[Iterator[Any]]:
        """After a slow chunk every function is timed again, in case it is the one that has become slow."""
        for first in unread:
            functions = [
                logged if log and (self._was_slow or log.is_wanted) else bare
                for log, logged, bare in zip(self._logs, self.logged, self._bare, strict=True)
            ]
            count, began = min(self._chunk, 1 + (length_hint(unread) or self._chunk)), time.monotonic()
            yield loop(chain([first], islice(unread, count - 1)), *functions)
            self._was_slow = time.monotonic() - began > count * SLOW_RECORD_SECONDS
            self._chunk = min(2 * self._chunk, LONGEST_CHUNK)
