"""What an attempt's operators produce besides the records in its channels."""

from typing import Protocol

from adryad.wire.messages import DeadLetters


class DeadLetterSink(Protocol):
    is_over_limit: bool

    def finish(self) -> DeadLetters: ...

    def close(self) -> None: ...


class SideOutputs:
    def __init__(self) -> None:
        self.dead_letters: list[DeadLetterSink] = []
        # The output files that it has written, or None if no checkpoint could keep them.
        self.drafts: list[str] | None = []
        self.uniform_ports: tuple[int, ...] = ()  # Of a sort: the ports whose records all have one key.
