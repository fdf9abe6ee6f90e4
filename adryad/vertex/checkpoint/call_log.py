"""The results of one function's slow calls in one vertex, written as they come and found again by record.

They outlast the vertex, so that a change to a later step in the same loop does not repeat them. A file is
frames: one that says what the function depended on, and then each call's, led by its record's digest.
"""

import os
import struct
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, BinaryIO

from adryad.errors import CaptureError, ChannelLost
from adryad.records import codec
from adryad.records.batches import Records
from adryad.records.digests import digest_of
from adryad.transports.scratch import append_frame, read_frame
from adryad.vertex.checkpoint import opened, prints
from adryad.vertex.checkpoint.prints import Prints
from adryad.wire.frames import HEADER_BYTES, Frame

SLOW_SECONDS = 200e-6
SYNC_SECONDS = 2.0
MOST_RESULTS = 4096  # Of one generator.
_DIGEST = struct.Struct("<Q8x")


class CallLog:
    def __init__(self, folder: str, depends_on: Prints) -> None:
        self._folder, self._prints = folder, depends_on
        self._earlier: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._descriptors: list[int] = []
        self._file: BinaryIO | None = None
        self._closed = threading.Event()
        self._files_noted: int | None = None
        self._call_seconds, self._cost = 1.0, 0.0
        self._calls = 0
        self.why = ""  # Earlier calls could not be used.
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                self._index(f"{folder}/{name}")

    def _index(self, path: str) -> None:
        self._descriptors.append(descriptor := os.open(path, os.O_RDONLY))
        offset, found = 0, []
        with suppress(ChannelLost):  # Its end, or where a crash tore it.
            while True:
                frame = read_frame(descriptor, offset)
                (digest,) = _DIGEST.unpack_from(frame.parts[0])
                if frame.records:
                    found.append((digest, offset))
                else:
                    then, files = _results(frame)
                    if changed := prints.first_difference(then, self._prints) or opened.first_changed(files):
                        self.why = f"{changed} has changed"
                        return os.remove(path)
                offset += HEADER_BYTES + frame.size
        for digest, offset in found:
            self._earlier[digest].append((descriptor, offset))

    @property
    def is_wanted(self) -> bool:
        """Whether calls are slow enough, beside the cost of logging them."""
        return bool(self._earlier) or self._call_seconds > max(SLOW_SECONDS, 8 * self._cost)

    def recall(self, digest: int) -> Records | None:
        """Each result is used once, so that equal records still get their own from a random function."""
        if digest not in self._earlier:
            return None
        place = self._earlier[digest].popleft()
        if not self._earlier[digest]:
            del self._earlier[digest]
        try:
            results = _results(read_frame(*place))
        except Exception:  # Such as a class that the script no longer has.
            return None
        return results

    def note(self, digest: int, results: Records, seconds: float) -> None:
        self._calls += 1
        self._call_seconds += (seconds - self._call_seconds) / min(self._calls, 32)
        if digest and not self._closed.is_set():
            began = time.perf_counter()
            try:
                self._append(digest, results)
            except (OSError, CaptureError):  # It is only not kept.
                return
            self._cost += (time.perf_counter() - began - self._cost) / 32

    def _append(self, digest: int, results: Records) -> None:
        if not self._file:
            os.makedirs(self._folder, exist_ok=True)
            self._file = open(f"{self._folder}/{time.time_ns()}-{os.urandom(4).hex()}", "xb")  # noqa: SIM115
            threading.Thread(
                target=self._sync, args=(os.dup(self._file.fileno()),), name="adryad-sync", daemon=True
            ).start()
        if (files := opened.since(self._files_noted)) or self._files_noted is None:
            self._files_noted = opened.count()
            append_frame(self._file, Frame(0, [_DIGEST.pack(0), *codec.encode([self._prints, files])]))
        append_frame(self._file, Frame(1, [_DIGEST.pack(digest), *codec.encode(results)]))
        self._file.flush()

    def _sync(self, descriptor: int) -> None:
        with suppress(OSError):
            while not self._closed.wait(SYNC_SECONDS):
                os.fdatasync(descriptor)
        os.close(descriptor)

    def around(self, function: Callable[[Any], Any], kind: str) -> Callable[[Any], Any]:
        """For a plain step."""

        def logged(record: Any) -> Any:
            digest = digest_of(record) if self.is_wanted else 0
            if digest and (results := self.recall(digest)) is not None:
                return results if kind == "flat_map" else results[0]
            began = time.perf_counter()
            result = function(record)
            if kind == "flat_map":
                return self._passing(digest, iter(result), time.perf_counter() - began)
            self.note(
                digest,
                [result if kind in ("map", "map_values") else bool(result)],
                time.perf_counter() - began,
            )
            return result

        return logged

    def _passing(self, digest: int, results: Iterator[Any], seconds: float) -> Iterator[Any]:
        began = time.perf_counter()
        first = list(islice(results, MOST_RESULTS))
        self.note(digest if len(first) < MOST_RESULTS else 0, first, seconds + time.perf_counter() - began)
        return chain(first, results)

    def close(self) -> None:
        self._closed.set()
        for descriptor in self._descriptors:
            os.close(descriptor)
        if self._file:
            with suppress(OSError):
                self._file.close()


def _results(frame: Frame) -> Records:
    return codec.decode(memoryview(frame.parts[0])[_DIGEST.size :])
