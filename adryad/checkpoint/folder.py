"""`Checkpoint`: tells a job's workers where the checkpoint is, and the labels of their work in it."""

import re
from typing import NamedTuple

MANIFEST = "checkpoint.json"
VERSION = 1
MADE_IN = "made in"  # Beside stored fingerprints: the number of the run that stored them.
REUSING = "reusing work from a run that succeeded on "


def without_places(name: str) -> str:
    """A step's name, as it stays when lines above it move."""
    return re.sub(r" at [^:]*:\d+", "", name)


class Checkpoint(NamedTuple):
    """Labels say which work of an earlier run would be the same work. Fingerprints then say whether it is."""

    folder: str
    stages: list[str]
    functions: list[str]  # For each of the job's captures.
    name: str  # The folder's own, which salts the digests of secrets.
    run: int  # Later runs have higher numbers.
    successes: list[tuple[int, str]]  # Earlier runs that succeeded, in order, each with its date.

    def remark_on_reusing(self, run: int) -> str | None:
        """What a script made before it succeeded is not what is left of a failure, and may be a surprise."""
        date = next((date for number, date in self.successes if number >= run), None)
        return date and f"{REUSING}{date}; delete {self.folder} to compute it afresh"
