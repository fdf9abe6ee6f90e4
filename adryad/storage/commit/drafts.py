"""Drafts: the files that attempts write, of which a commit keeps the winners'."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Draft:
    """One file that an attempt wrote."""

    name: str  # In the folder of drafts.
    folder: str  # Hive-style, or empty.
    stem: str  # What tells it from its writer's other drafts in the folder.
    schema: Any
    records: int = 0
    guarded: int = 0
    partition_types: set[tuple[str, str]] = field(default_factory=set)
    writer: bytes = b""
