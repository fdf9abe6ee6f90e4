"""A file as it was when it was listed. A job reads that version of it, or fails."""

from typing import Protocol


class Listed(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def size(self) -> int: ...
