"""The life of each call of a step: its cached result, retries, timeout, and dead letters."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from adryad.errors import CaptureError, UsageError, WorkerDied
from adryad.operators.calls import dead_letters
from adryad.operators.calls.batches import returned_records
from adryad.operators.calls.flight import Flight
from adryad.operators.calls.pausing import Pausing, Refusals
from adryad.operators.calls.policy import Policy
from adryad.operators.calls.tracking import CallTracking
from adryad.records import codec
from adryad.records.batches import Records
from adryad.records.tabular import from_table
from adryad.runtime.attempt import current, local
from adryad.runtime.diagnostics.culprits import RECORD_NOTE
from adryad.runtime.provenance import Origin
from adryad.udf.awaitables import refuse_among
from adryad.udf.digests import digest_of
from adryad.wire.messages import Watched

LONGEST_BACKOFF = 60.0
MOST_WATCHED = 4096
DEATHS_AS_PROOF = 2  # At one, the worker may have been killed from outside.
_jitter = random.Random()


class Call:
    """One record, or one batch, and the records that it has given."""

    __slots__ = ("backup", "dead_lines", "digest", "origins", "record", "refusals", "results", "tries")

    def __init__(self, record: Any, origins: list[Origin | None] | None = None) -> None:
        self.record, self.origins = record, origins
        self.results: Records | None = None
        self.tries = self.digest = 0
        self.refusals: Refusals | None = None
        self.backup: bytes | None = None  # Empty if the record cannot be copied.
        self.dead_lines = b""  # Its lines for the quarantine file.

    def back_up(self) -> None:
        if self.backup is None:
            self.backup = b""
            with suppress(CaptureError):
                self.backup = b"".join(codec.encode([self.record]))

    def restore(self) -> None:
        """Undo what a failed try has done to the record."""
        if self.backup:
            (self.record,) = codec.decode(bytearray(self.backup))

    def join(self, halves: list[Call]) -> None:
        self.dead_lines = b"".join(half.dead_lines for half in halves)
        self.results = [record for half in halves for record in half.results or ()]


class Guard:
    def __init__(
        self,
        kind: str,
        step: str,
        function: Callable[[Any], Any],
        policy: Policy,
        as_table: Callable[[Records], Any],
        slots: int,
    ) -> None:
        attempt, tracking = current(), local(CallTracking)
        self.kind, self.step, self.function, self.policy = kind, step, function, policy
        self._as_table = as_table
        self._suspects = {each.digest: each for each in tracking.suspects or () if step.startswith(each.step)}
        # With calls of several steps under way at a death, it is not known which was the cause.
        self.takes_turns = len({each.step for each in tracking.suspects or ()}) > 1
        self.log = tracking.log_of(function)
        self.pausing = Pausing(step, policy)
        self.flight: Flight | None = None
        if (careful := tracking.suspects is not None) or policy.timeout:
            self.flight = Flight(attempt.scratch.prefix, step, min(slots, MOST_WATCHED), describes=careful)
            attempt.cleanup.callback(self.flight.close)
        if policy.timeout:
            attempt.link.report(Watched())

    def begin(self, call: Call) -> None:
        """It may turn out to be done already, by a checkpoint, or by having killed an earlier worker."""
        if self.flight or (self.log and self.log.is_wanted):
            call.digest = digest_of(call.record)
        if self.log and call.digest:
            call.results = self.log.recall(call.digest)
        suspect = self._suspects.get(call.digest) if call.results is None else None
        if suspect and suspect.deaths and self.flight:
            self.flight.killers_passed += 1
        if suspect and suspect.timed_out and suspect.deaths > self._retries_for(TimeoutError()):
            self.give_up(call, self.timed_out())
        elif (
            suspect
            and suspect.deaths >= DEATHS_AS_PROOF
            and not suspect.timed_out
            and self.policy.dead_letter_queue
            and not self.can_split(call)
        ):
            self.give_up(call, WorkerDied(suspect.cause))

    def must_run_alone(self, call: Call) -> bool:
        return call.digest in self._suspects

    def has_killed(self, call: Call) -> bool:
        return call.digest in self._suspects and self._suspects[call.digest].deaths > 0

    def argument(self, call: Call) -> Any:
        if self.log and not call.tries:
            self.log.begin_call()
        call.tries += 1
        if call.backup == b"":
            raise UsageError(
                f"{self.step} cannot be tried again: it may have changed its record, which cannot be copied. "
                "Turn the record into plain data first, such as a list in place of an iterator"
            )
        if self.policy.copies_records:
            call.back_up()
        record = call.record
        if self.kind == "map_values":
            _, record = record
        return self._as_table(record) if self.kind == "map_batches" else record

    def enter(self, call: Call) -> int:
        if not self.flight:
            return -1
        dispensable = bool(self.policy.dead_letter_queue)
        return self.flight.enter(call.record, call.digest, self.policy.timeout, dispensable=dispensable)

    def leave(self, slot: int) -> None:
        if self.flight:
            self.flight.leave(slot)

    def has_the_worker(self, has: bool) -> None:
        if self.flight:
            self.flight.has_the_worker(has)

    def records(self, call: Call, result: Any) -> Records:
        match self.kind:
            case "map":
                return [result]
            case "filter":
                return [call.record] if result else []
            case "map_values":
                key, _ = call.record
                return [(key, result)]
            case "any" | "all":
                return [True] * (bool(result) == (self.kind == "any"))
        records = list(returned_records(from_table(result) if self.kind == "map_batches" else result))
        refuse_among(records, self.step)
        return records

    def succeed(self, call: Call, results: Records, seconds: float) -> None:
        call.results = results
        self.pausing.successes += 1
        if self.log:
            self.log.note(call.digest, results, seconds)

    def timed_out(self) -> TimeoutError:
        return TimeoutError(f"the call took more than its timeout of {self.policy.timeout:g} s")

    def _retries_for(self, error: Exception) -> int:
        return self.policy.retries if self.policy.retries_after(error) else 0

    def pause_after(self, call: Call, error: Exception) -> float | None:
        """The seconds until its next try, if it has one."""
        if isinstance(error, UsageError):
            raise error  # The fault is the program's, whatever the record.
        call.restore()
        if not self.policy.retries_after(error):
            return None
        if (seconds := self.pausing.asked_by(error)) is not None:
            call.refusals = call.refusals or Refusals(time.monotonic(), self.pausing.successes)
            return 0.0 if self.pausing.grant(seconds, call.refusals, error) else None
        failures = call.tries - (call.refusals.count if call.refusals else 0)
        if failures > self.policy.retries:
            return None
        longest = min(LONGEST_BACKOFF, self.policy.backoff * 2.0 ** min(failures - 1, 64))
        return longest * _jitter.uniform(0.5, 1)

    def can_split(self, call: Call) -> bool:
        return self.kind == "map_batches" and len(call.record) > 1 and bool(self.policy.dead_letter_queue)

    def halves(self, call: Call) -> list[Call]:
        """A batch that fails is halved until the records at fault stand alone."""
        cuts = slice(len(call.record) // 2), slice(len(call.record) // 2, None)
        return [Call(call.record[cut], call.origins and call.origins[cut]) for cut in cuts]

    def give_up(self, call: Call, error: Exception) -> None:
        if not self.policy.dead_letter_queue:
            error.add_note(f"{RECORD_NOTE}{dead_letters.shown(call.record):.200}")
            raise error
        for place, record in enumerate(call.record if self.kind == "map_batches" else [call.record]):
            origin = call.origins[place] if call.origins else None
            call.dead_lines += dead_letters.file_for(self.policy.dead_letter_queue, self.step).line_for(
                record, error, origin
            )
        call.results = []

    def set_aside(self, call: Call) -> None:
        """Calls end in any order, and come here in that of their records."""
        assert self.policy.dead_letter_queue
        dead_letters.file_for(self.policy.dead_letter_queue, self.step).keep(call.dead_lines)
