"""A checkpoint's folder, as a job names it."""

import re
from typing import NamedTuple

MANIFEST = "checkpoint.json"
VERSION = 1


def without_places(name: str) -> str:
    """A step's name, as it stays when lines above it move."""
    return re.sub(r" at [^:]*:\d+", "", name)


class Checkpoint(NamedTuple):
    """Labels say which work of an earlier run would be the same work. Fingerprints then say whether it is."""

    folder: str
    stages: list[str]
    functions: list[str]  # For each of the job's captures.
