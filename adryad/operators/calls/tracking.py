"""Whether an attempt tracks single calls: to find one that kills workers, or for a checkpoint."""

from collections.abc import Callable
from typing import Any, Protocol

from adryad.records.batches import Records
from adryad.udf.capture import Captured
from adryad.wire.messages import Suspect


class CallCache(Protocol):
    """The stored results of one function's calls, by the digests of their records."""

    @property
    def is_wanted(self) -> bool: ...

    def recall(self, digest: int) -> Records | None: ...

    def begin_call(self) -> None: ...

    def note(self, digest: int, results: Records, seconds: float) -> None: ...

    def around(self, function: Callable[[Any], Any], kind: str) -> Callable[[Any], Any]: ...


class CallTracking:
    def __init__(self) -> None:
        self.suspects: list[Suspect] | None = None  # The calls under way when earlier attempts died.
        self.open_log: Callable[[Captured, str], CallCache | None] | None = None  # With a checkpoint.
        self.captures: dict[int, Any] = {}  # What each function, by its id, was loaded from.

    @property
    def is_on(self) -> bool:
        return self.open_log is not None or self.suspects is not None

    def log_of(self, function: Any, plain_kind: str = "") -> CallCache | None:
        captured = self.captures.get(id(function))
        # A call that is reused does not run, so it would leave no state for the next.
        if not (self.open_log and captured) or captured.checks.is_stateful:
            return None
        return self.open_log(captured, plain_kind)
