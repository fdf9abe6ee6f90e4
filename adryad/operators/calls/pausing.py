"""Backs off when a service says to wait: every call of the step pauses, on every worker."""

import math
import time
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real

from adryad.errors import UsageError
from adryad.operators.calls.policy import Policy
from adryad.runtime.attempt import current
from adryad.wire.messages import WantPause

SHORTEST_SECONDS = 0.01  # Even for `Retry-After: 0`.
_MILESTONES = (10, 60, 300, 900, 1800, *range(3600, 49 * 3600, 3600))  # Seconds of waiting to tell of.


@dataclass(slots=True)
class Refusals:
    """Of one call."""

    since: float
    successes: int  # Of other calls, before the first.
    count: int = 0


class Pausing:
    def __init__(self, step: str, policy: Policy) -> None:
        self._link, self._step, self._policy = current().link, step, policy
        self.successes = 0
        self._said: set[str] = set()

    async def catch_up(self) -> None:
        """The manager tells running attempts of a pause, but one may have begun before this attempt."""
        if self._policy.wait:
            await self._link.ask(WantPause(self._link.attempt, self._policy.name, 0))

    def seconds_left(self) -> float:
        return self._link.pause_left(self._policy.name)

    def asked_by(self, error: Exception) -> float | None:
        if not self._policy.wait or (seconds := self._policy.consult("wait", error)) is None:
            return None
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or math.isnan(seconds):
            raise UsageError(f"the `wait` function of `Retry` must give seconds or None, not {seconds!r}")
        return max(float(seconds), SHORTEST_SECONDS)

    def grant(self, seconds: float, refusals: Refusals, error: Exception) -> bool:
        """Pause the step, unless the call has waited enough and its record seems to be the cause."""
        waited = time.monotonic() - refusals.since if refusals.count else 0
        if waited + seconds > (most := self._policy.max_wait):
            if seconds <= most and self.successes > refusals.successes:
                return False
            # The next records would fare no better, and a quarantine is not the place for good ones.
            raise UsageError(
                f"it was told to wait {_span(seconds)}{f' more, after {_span(waited)}' * bool(waited)} "
                f"({type(error).__name__}), and its `max_wait` is {_span(most)}. Run it again later, or "
                "allow more seconds with `ad.Retry(..., max_wait=)`"
            ) from error
        refusals.count += 1
        self._link.pause(self._policy.name, seconds)
        passed = [each for each in _MILESTONES if each <= waited + seconds]
        how_long = f": {_span(passed[-1])} or more for one call, of at most {_span(most)}" if passed else ""
        if (text := f"{self._step} is paused, as it was told to wait{how_long}") not in self._said:
            self._said.add(text)
            self._link.remark(text)
        return True


def _span(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 60 else (1, "s")
    return f"{seconds / size:.3g} {unit}"
