"""The calls that an attempt has under way, in a file that its daemon reads if the worker hangs or dies."""

import mmap
import os
import reprlib
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from adryad.wire.messages import Suspect

GRACE_SECONDS = 1.0  # For the worker to end an overdue call by itself.
NEIGHBOUR_GRACE_SECONDS = 60.0  # While other steps have the worker, they may be why it cannot.
# Whether the slot is taken; whether the step can go on without the record; the deadline; the record's digest.
_SLOT = struct.Struct("<??dQ100s160s")
_HEADER = struct.Struct("<d")  # When the step last got the worker back, or 0 while it does not have it.


class Flight:
    def __init__(self, path: str, step: str, slots: int, *, describes: bool) -> None:
        self._step, self._describes = step.encode(errors="replace"), describes
        self._free = list(range(slots))[::-1]
        with open(f"{path}flight-{os.urandom(4).hex()}", "w+b") as file:
            file.truncate(_HEADER.size + slots * _SLOT.size)
            self._map, self._path = mmap.mmap(file.fileno(), 0), file.name
        self.has_the_worker(True)

    def has_the_worker(self, has: bool) -> None:
        _HEADER.pack_into(self._map, 0, has * time.monotonic())

    def enter(
        self, record: Any, digest: int, timeout: float | None = None, *, dispensable: bool = False
    ) -> int:
        if not self._free:
            return -1
        text = reprlib.repr(record).encode(errors="replace") if self._describes else b""
        deadline, slot = time.monotonic() + timeout if timeout else 0, self._free.pop()
        _SLOT.pack_into(
            self._map, _HEADER.size + slot * _SLOT.size, True, dispensable, deadline, digest, self._step, text
        )
        return slot

    def leave(self, slot: int) -> None:
        if slot >= 0:
            self._map[_HEADER.size + slot * _SLOT.size] = 0
            self._free.append(slot)

    def watching(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """For a plain step. A generator's work is done after it is returned, so its record stays."""
        from adryad.records.digests import digest_of  # The daemon imports this file, and needs no pickles.

        slot = -1

        def watched(record: Any) -> Any:
            nonlocal slot
            self.leave(slot)
            slot = self.enter(record, digest_of(record))
            if not isinstance(result := function(record), Iterator):
                self.leave(slot)
                slot = -1
            return result

        return watched

    def close(self) -> None:
        with suppress(OSError):
            os.remove(self._path)


def read(paths: list[str]) -> tuple[list[Suspect], bool]:
    """In the daemon: the calls under way, and whether one is overdue."""
    suspects, overdue, now = [], False, time.monotonic()
    for path in paths:
        with suppress(OSError, struct.error), open(path, "rb") as file:
            (since,) = _HEADER.unpack(file.read(_HEADER.size))
            for taken, dispensable, deadline, digest, *texts in _SLOT.iter_unpack(file.read()):
                if taken:
                    step, record = (each.rstrip(b"\0").decode(errors="ignore") for each in texts)
                    suspects.append(Suspect(digest, step, record, dispensable))
                    grace = GRACE_SECONDS if since else NEIGHBOUR_GRACE_SECONDS
                    overdue |= bool(deadline) and now > max(deadline, since) + grace
    return suspects, overdue
