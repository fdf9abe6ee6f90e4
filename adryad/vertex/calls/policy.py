"""What the user has asked for one step's calls."""

import sys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from adryad.vertex import process

DEFAULT_IN_FLIGHT = 64  # For each worker.


class Bin(NamedTuple):
    """Where failed records go."""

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
    retry_on: Any = None
    backoff: float = 0.0
    bin: Bin | None = None
    copies_records: bool = False  # The function may change a record, and then fail.

    @property
    def overlaps_calls(self) -> bool:
        return self.is_async or bool(self.concurrency or self.rate)

    def load(self, vertex: int) -> Policy:
        # Under a debugger, a call takes as long as the user likes.
        timeout = (
            self.timeout if process.is_worker or (process.replays_in and "pdb" not in sys.modules) else None
        )
        return replace(
            self, timeout=timeout, retry_on=self.retry_on.load(vertex) if self.retry_on else Exception
        )

    def as_fingerprinted(self) -> object:
        return self.bin and self.bin.path
