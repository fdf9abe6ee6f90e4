"""Memory management in a worker: operators' budgets, garbage collection, and noticing bloat."""

import gc
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from adryad import platform
from adryad.graph.model import Member
from adryad.platform import resident_bytes

INTERPRETER_BYTES = 40 << 20  # An idle worker, and the batches on their way through a busy one.
ESTIMATE_MARGIN = 0.75  # Sizes are estimates, and freed memory is fragmented.
_SLACK_BYTES = 48 << 20
_WATCH_SECONDS = 0.05


def holds_records[F: Callable[..., Any]](operator: F) -> F:
    """Marks an operator that keeps up to `Attempt.memory` bytes of records."""
    operator.holds_records = True  # type: ignore[attr-defined]
    return operator


def working_memory(budget: int) -> int:
    return int(max(budget - INTERPRETER_BYTES, budget / 4) * ESTIMATE_MARGIN)


def share_of(budget: int, members: Sequence[Member], cached: int) -> int:
    holders = sum(hasattr(member.program.function, "holds_records") for member in members)
    working = working_memory(budget)
    return max(working - cached, working // 4) // max(1, holders)


def _collect(generation: int) -> int:
    """Returns the resident bytes afterwards."""
    if gc.collect(generation):
        platform.release_free_memory()  # Or it would pass for live data, and put off the next collection.
    return resident_bytes()


class Watcher:
    """Collects cyclic garbage when memory grows, not every few hundred objects as Python would.

    That keeps the collector out of hot loops, and still bounds the garbage by a share of the live data.
    """

    def __init__(self, budget: int, twice_a_second: Callable[[], None]) -> None:
        self._twice_a_second = twice_a_second
        self.busy = threading.Event()
        self._budget = budget
        gc.freeze()
        gc.disable()
        threading.Thread(target=self._watch, name="adryad-memory", daemon=True).start()

    def _watch(self) -> None:
        after_young = after_full = 0
        for turn in itertools.count(1):
            self.busy.wait()
            time.sleep(_WATCH_SECONDS)
            if not turn % 10:
                self._twice_a_second()
            now = resident_bytes()
            after_young, after_full = min(after_young or now, now), min(after_full or now, now)
            if now > after_full * (1.25 if now > self._budget else 8) + _SLACK_BYTES:
                after_young = after_full = _collect(2)
            elif now > after_young * 1.5 + _SLACK_BYTES:
                after_young = _collect(0)

    def bloated(self) -> bool:
        """Between attempts: whether user code still holds more than the whole budget."""
        limit = max(self._budget, _SLACK_BYTES) + INTERPRETER_BYTES
        peak = platform.peak_resident_bytes()
        return peak > limit and resident_bytes() > limit and _collect(2) > limit
