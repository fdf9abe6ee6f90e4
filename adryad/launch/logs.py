"""What a daemon's log tells whoever launched it."""

import os
from typing import BinaryIO

WAITING = "waiting for the manager"
JOINED = "joined the manager"
DRAINING = "draining: finishing what runs here"
TAIL_BYTES = 2000


def tail(log: BinaryIO) -> str:
    """Without moving the position, which the daemon may share."""
    start = max(0, os.fstat(log.fileno()).st_size - TAIL_BYTES)
    return os.pread(log.fileno(), TAIL_BYTES, start).decode(errors="replace").strip()


def why_apart(said: str) -> str:
    """Why the daemon has not joined its manager, if that is the last that it said."""
    _, waiting, why = said.rpartition("\n")[2].partition(WAITING)
    return waiting + why
