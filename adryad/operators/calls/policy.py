"""A step's call options: concurrency, rate, timeout, retries and where dead letters go."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import CoroutineType
from typing import Any, Literal, NamedTuple

from adryad.errors import UsageError
from adryad.runtime import process

DEFAULT_IN_FLIGHT = 64  # For each worker.


class DeadLetterQueue(NamedTuple):
    """The quarantine file that a step's failed records go to, and how many it may take."""

    path: str
    limit: int | None
    step: str  # Tells this use of the file from others.


@dataclass(frozen=True)
class Policy:
    name: str  # The same in every job that runs this step, and in no other.
    is_async: bool = False
    concurrency: int | None = None
    rate: float | None = None
    workers: int | None = None
    gpus: int = 0
    timeout: float | None = None
    retries: int = 0
    retry_on: Any = None  # Classes of exceptions, or a function of one.
    backoff: float = 0.0
    wait: Any = None
    max_wait: float = 0.0
    dead_letter_queue: DeadLetterQueue | None = None
    copies_records: bool = False  # The function may change a record, and then fail.

    @property
    def overlaps_calls(self) -> bool:
        return self.is_async or bool(self.concurrency or self.rate)

    def load(self, vertex: int) -> Policy:
        # Under a debugger, a call takes as long as the user likes.
        timeout = (
            self.timeout if process.is_worker or (process.replays_in and "pdb" not in sys.modules) else None
        )
        retry_on, wait = (each and each.load(vertex) for each in (self.retry_on, self.wait))
        return replace(self, timeout=timeout, retry_on=retry_on or (), wait=wait)

    def retries_after(self, error: Exception) -> bool:
        if isinstance(self.retry_on, tuple):
            return isinstance(error, self.retry_on)
        return bool(self.consult("on", error))

    def consult(self, keyword: Literal["on", "wait"], error: Exception) -> Any:
        """A fault in one of `Retry`'s functions is not the record's."""
        try:
            answer = (self.retry_on if keyword == "on" else self.wait)(error)
        except Exception as fault:
            raise UsageError(
                f"the `{keyword}` function of `Retry` raised {fault!r} when given a {type(error).__name__}; "
                "it must answer for any exception"
            ) from fault
        if isinstance(answer, CoroutineType):
            answer.close()
            raise UsageError(f"the `{keyword}` function of `Retry` returned a coroutine; make it a plain one")
        return answer

    def as_fingerprinted(self) -> object:
        return self.dead_letter_queue and self.dead_letter_queue.path


def dead_letter_queue_in(arguments: Mapping[str, Any]) -> DeadLetterQueue | None:
    """Among an operator's arguments. A step has it in its policy, and a reader by itself."""
    policy = arguments.get("policy")
    return policy.dead_letter_queue if isinstance(policy, Policy) else arguments.get("dead_letter_queue")
