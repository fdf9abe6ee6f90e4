"""The calls in flight, in a mapped file that the daemon reads if the worker hangs or dies."""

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
# Whether the slot is taken, the deadline, and the fields of a `Suspect`.
_SLOT = struct.Struct("<?d?QQ100s160s")
_HEADER = struct.Struct("<d")  # When the step last got the worker back, or 0 while it does not have it.

_END = object()


class Flight:
    def __init__(self, path: str, step: str, slots: int, *, describes: bool) -> None:
        self._step, self._describes = step.encode(errors="replace"), describes
        self.killers_passed = 0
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
        fields = dispensable, digest, self.killers_passed, self._step, text
        _SLOT.pack_into(self._map, _HEADER.size + slot * _SLOT.size, True, deadline, *fields)
        return slot

    def leave(self, slot: int) -> None:
        if slot >= 0:
            self._map[_HEADER.size + slot * _SLOT.size] = 0
            self._free.append(slot)

    def watching(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """For a plain step. A generator does its work later, in turns with the steps that follow."""
        from adryad.udf.digests import digest_of  # The daemon imports this file, and needs no pickles.

        def during(record: Any, digest: int, work: Callable[..., Any], *arguments: Any) -> Any:
            slot = self.enter(record, digest)
            try:
                return work(*arguments)
            finally:
                self.leave(slot)

        def turns(record: Any, digest: int, made: Iterator[Any]) -> Iterator[Any]:
            while (each := during(record, digest, next, made, _END)) is not _END:
                yield each

        def watched(record: Any) -> Any:
            result = during(record, digest := digest_of(record), function, record)
            is_lazy = self._step.startswith(b"flat_map") and isinstance(result, Iterator)
            return turns(record, digest, result) if is_lazy else result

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
            for taken, deadline, dispensable, digest, passed, *texts in _SLOT.iter_unpack(file.read()):
                if taken:
                    step, record = (each.rstrip(b"\0").decode(errors="ignore") for each in texts)
                    suspects.append(Suspect(digest, step, record, dispensable, passed=passed))
                    grace = GRACE_SECONDS if since else NEIGHBOUR_GRACE_SECONDS
                    overdue |= bool(deadline) and now > max(deadline, since) + grace
    return suspects, overdue
