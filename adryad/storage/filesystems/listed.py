"""Version pinning: a job reads each file as it was when it was listed, or fails."""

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
    """The version that must be read. None in a replay, whose file may be a copy, or mended."""
    return None if process.replays_in else file.version


def changed(shown_path: str) -> DataError:
    return DataError(
        f"{shown_path} was changed or overwritten while this job read it; "
        "run the job again when its writer has finished"
    )
