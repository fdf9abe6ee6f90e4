"""The call log: a checkpoint's cache of one function's slow calls in one vertex, keyed by record.

Results outlast the vertex, so that a change to a later step in the same loop does not repeat them, and
they outlast this release of adryad. A file is frames: one that says what the function depended on, and
then each call's results and what it counted, led by its record's digest.
"""

import os
import struct
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from adryad import platform
from adryad.checkpoint import fingerprints, opened, outcomes, secrets, stamps
from adryad.checkpoint.fingerprints import Fingerprints
from adryad.checkpoint.folder import MADE_IN, Checkpoint
from adryad.errors import ChannelLost
from adryad.records import codec
from adryad.records.batches import Records
from adryad.runtime.attempt import current, local
from adryad.runtime.counters import Counters, tally
from adryad.transports.scratch import append_frame, read_frame
from adryad.udf.capture import Captured
from adryad.udf.digests import digest_of
from adryad.wire.frames import HEADER_BYTES, Frame

SLOW_SECONDS = 200e-6
SYNC_SECONDS = 2.0
MOST_RESULTS = 4096  # Of one generator.
_DIGEST = struct.Struct("<Q8x")


class CallLog:
    def __init__(self, checkpoint: Checkpoint, folder: str, captured: Captured) -> None:
        self._checkpoint, self._folder, self._checks = checkpoint, folder, captured.checks
        function = fingerprints.of_capture(captured)
        self._fingerprints, self._functions = fingerprints.OF_PYTHON | function, function.functions
        self._runs_reused: set[int] = set()
        self._earlier: defaultdict[int, deque[tuple[int, int, int]]] = defaultdict(deque)
        self._descriptors: list[int] = []
        self._file: BinaryIO | None = None
        self._closed = threading.Event()
        self._files_noted: int | None = None
        self._call_seconds, self._cost = 1.0, 0.0
        self._calls, self._all_seconds = 0, 0.0
        self._next_look = 0.0  # At the values that the function may change.
        self.why = ""  # Earlier calls could not be used.
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                self._index(f"{folder}/{name}")

    def _index(self, path: str) -> None:
        self._descriptors.append(descriptor := os.open(path, os.O_RDONLY))
        offset = run = 0
        with suppress(ChannelLost):  # Its end, or where a crash tore it.
            while True:
                frame = read_frame(descriptor, offset)
                (digest,) = _DIGEST.unpack_from(frame.parts[0])
                if frame.records:
                    self._earlier[digest].append((descriptor, offset, run))
                else:
                    then, files = _results(frame)
                    run = int(then.pop(MADE_IN, 0))
                    if changed := self._first_change(then, files):
                        self.why = f"{changed} has changed"
                        # The calls before this frame had not yet read what it lists.
                        return os.truncate(path, offset) if offset else os.remove(path)
                    opened.inherit(files, self._functions)
                offset += HEADER_BYTES + frame.size

    def _first_change(self, then: Fingerprints, files: stamps.Stamps) -> str | None:
        then, salt = fingerprints.of_logged_calls(then, self._fingerprints), self._checkpoint.name
        return fingerprints.first_difference(then, self._fingerprints, salt) or stamps.first_changed(
            files, salt
        )

    @property
    def is_wanted(self) -> bool:
        """Whether calls are slow enough, beside the cost of logging them."""
        return bool(self._earlier) or self._is_slow()

    def _is_slow(self) -> bool:
        """Of late, or on the whole: a few very slow calls among quick ones are worth keeping too."""
        least = max(SLOW_SECONDS, 8 * self._cost)
        return self._call_seconds > least or self._all_seconds > least * self._calls

    def recall(self, digest: int) -> Records | None:
        """Each result is used once, so that equal records still get their own from a random function."""
        if digest not in self._earlier:
            return None
        descriptor, offset, run = self._earlier[digest].popleft()
        if not self._earlier[digest]:
            del self._earlier[digest]
        try:
            results, counted = _results(read_frame(descriptor, offset))
        except Exception:  # Such as a class that the script no longer has.
            return None
        if run not in self._runs_reused:
            self._runs_reused.add(run)
            tell_of_reusing(self._checkpoint, run)
        for name, amount in counted.items():
            local(Counters)[name].value += amount
        return list(results)

    def begin_call(self) -> None:
        """In the task that will make the call and then `note` it."""
        tally.set({})

    def note(self, digest: int, results: Records, seconds: float) -> None:
        self._calls += 1
        self._all_seconds += seconds
        self._call_seconds += (seconds - self._call_seconds) / min(self._calls, 32)
        counted, counters = tally.get(), local(Counters)
        tally.set(None)
        if digest and self._is_slow() and not self._closed.is_set() and (counted is not None or not counters):
            if time.monotonic() >= self._next_look and self._drop_if_stateful():
                return
            began, is_first = time.perf_counter(), not self._file
            named = {
                name: counted[each] for name, each in list(counters.items()) if counted and each in counted
            }
            with suppress(Exception):  # It is only not kept.
                self._append(digest, [results, named])
            if not is_first:  # That one may have sealed secrets, which is slow on purpose.
                self._cost += (time.perf_counter() - began - self._cost) / 32

    def _drop_if_stateful(self) -> bool:
        """A reused call would not change the state again, so a later run would never learn of it."""
        began = time.monotonic()
        if self._checks.first_changed() is None:
            self._next_look = began + 8 * (time.monotonic() - began)
            return False
        self._closed.set()
        if self._file:
            with suppress(OSError):
                os.remove(self._file.name)
        return True

    def _append(self, digest: int, outcome: Records) -> None:
        encoded = codec.encode(outcome)
        if not self._file:
            os.makedirs(self._folder, exist_ok=True)
            self._file = open(f"{self._folder}/{time.time_ns()}-{os.urandom(4).hex()}", "xb")  # noqa: SIM115
            threading.Thread(
                target=self._sync, args=(os.dup(self._file.fileno()),), name="adryad-sync", daemon=True
            ).start()
        if self._files_noted != (count := opened.count()):
            files = opened.since(self._files_noted, self._functions)
            if files or self._files_noted is None:
                parts = self._fingerprints | {MADE_IN: str(self._checkpoint.run)}, files
                header = codec.encode([secrets.sealed(each, self._checkpoint.name) for each in parts])
                append_frame(self._file, Frame(0, [_DIGEST.pack(0), *header]))
            self._files_noted = count
        append_frame(self._file, Frame(1, [_DIGEST.pack(digest), *encoded]))
        self._file.flush()

    def _sync(self, descriptor: int) -> None:
        with suppress(OSError):
            while not self._closed.wait(SYNC_SECONDS):
                platform.sync_data(descriptor)
        os.close(descriptor)

    def around(self, function: Callable[[Any], Any], kind: str) -> Callable[[Any], Any]:
        """For a plain step."""

        def logged(record: Any) -> Any:
            digest = digest_of(record) if self.is_wanted else 0
            if digest and (results := self.recall(digest)) is not None:
                if kind == "flat_map":
                    return results
                if len(results) > 1:
                    record.clear()
                    record.update(results[1])
                return results[0]
            if digest:
                self.begin_call()
            began = time.perf_counter()
            result = function(record)
            if kind != "flat_map":
                results = [result if kind in ("map", "map_values") else bool(result)]
            elif type(result) in (list, tuple):
                results = list(result) if digest else []
            else:
                return self._passing(digest, iter(result), time.perf_counter() - began)
            seconds = time.perf_counter() - began
            if digest and kind == "filter" and digest_of(record) != digest:
                # It has changed the record, which goes on. Only to a dict can that be done without it.
                results.append(record)
                digest *= type(record) is dict
            self.note(digest, results, seconds)
            return result

        return logged

    def _passing(self, digest: int, results: Iterator[Any], seconds: float) -> Iterator[Any]:
        """Each goes on as it comes, and a copy is kept, since a later step or the generator may change it."""
        copies: Records = []
        counted = tally.get()
        while len(copies) < MOST_RESULTS:
            tally.set(counted)
            began = time.perf_counter()
            result = next(results, copies)
            seconds += time.perf_counter() - began
            if result is copies:
                return self.note(digest, copies, seconds)
            tally.set(None)
            try:
                copies += codec.decode(bytearray().join(codec.encode([result]))) if digest else [None]
            except Exception:
                digest = 0
            yield result
        self.note(0, [], seconds)
        yield from results

    def close(self) -> None:
        self._closed.set()
        for descriptor in self._descriptors:
            os.close(descriptor)
        if self._file:
            self._drop_if_stateful()
            with suppress(OSError):
                self._file.close()


def tell_of_reusing(checkpoint: Checkpoint, run: int) -> None:
    if remark := checkpoint.remark_on_reusing(run):
        current().link.remark(remark)


def _results(frame: Frame) -> Records:
    return outcomes.decode(memoryview(frame.parts[0])[_DIGEST.size :])
