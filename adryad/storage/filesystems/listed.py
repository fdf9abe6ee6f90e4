"""A file as it was when it was listed. A job reads that version of it, or fails."""

from typing import Any, Protocol

from adryad.errors import DataError
from adryad.runtime import process


class Listed(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def version(self) -> Any:
        """What tells it from other versions, in the terms of the place that holds it. None accepts any."""


def pinned(file: Listed) -> Any:
    """A replay reads what is there now, which may be a copy, or mended."""
    return None if process.replays_in else file.version


def changed(shown_path: str) -> DataError:
    return DataError(
        f"{shown_path} was changed or overwritten while this job read it; "
        "run the job again when its writer has finished"
    )
