"""The sampling profiler of an attempt, which the kernel calls after each hundredth of a second of CPU."""

import linecache
import os
import re
import signal
import time
from collections import Counter
from functools import cache
from types import FrameType

from adryad import platform
from adryad.introspection import PACKAGE_FOLDER, is_adryad_file, is_user_file, printable

INTERVAL_SECONDS = 0.01
MOST_LINES = 20
# By the start of a file's path within adryad. The first phase that matches counts.
PHASES = {
    "spilling": ("transports/spool", "operators/spilling"),
    "user code": (
        "<adryad steps",
        "operators/calls/",
        "operators/interpreted/applying",
        "operators/interpreted/batchwise",
        "runtime/provenance",
        "udf/selectors",
    ),
    "writing files": (
        "operators/io/file_writing",
        "storage/formats/csv/writing",
        "storage/formats/parquet/writing",
    ),
    "parsing": ("operators/io/", "storage/"),
    "serializing": (
        "operators/interpreted/partitioning",
        "records/builders",
        "records/codec",
        "records/columns",
        "runtime/channels",
        "transports/",
        "vertex/outputs",
        "wire/",
    ),
    "grouping and sorting": (
        "<adryad",
        "operators/aggregators/",
        "operators/interpreted/",
        "records/keys",
        "runtime/merging",
        "udf/ordering",
    ),
}


@cache
def _phase_of(path: str) -> str:
    """Empty for a library, whose time is its caller's."""
    if not is_adryad_file(path):
        return "user code" if is_user_file(path) and not path.startswith("<string") else ""
    within = path.removeprefix(PACKAGE_FOLDER)
    return next((phase for phase, starts in PHASES.items() if within.startswith(starts)), "")


def _function_of(name: str) -> str:
    """A generator expression's time is that of the function around it."""
    return re.sub(r"(\.<locals>)?\.<genexpr>", "", name).rpartition("<locals>.")[2]


class Sampler:
    def __init__(self) -> None:
        self._phases: Counter[str] = Counter()
        self._lines: Counter[tuple[str, str, int]] = Counter()
        self._began, self._last = time.perf_counter(), time.process_time()
        self._queued = platform.seconds_without_a_core()
        signal.signal(signal.SIGPROF, self._sample)
        signal.siginterrupt(signal.SIGPROF, False)
        signal.setitimer(signal.ITIMER_PROF, INTERVAL_SECONDS, INTERVAL_SECONDS)

    def _sample(self, number: int, frame: FrameType | None) -> None:
        # Native code hears the signal only when it returns, so a sample counts all the time since the last.
        seconds, self._last = time.process_time() - self._last, time.process_time()
        found = ""
        while frame:
            code = frame.f_code
            phase = _phase_of(code.co_filename)
            if not found and phase == "user code" and not is_adryad_file(code.co_filename):
                self._lines[code.co_qualname, code.co_filename, frame.f_lineno or code.co_firstlineno] += (
                    seconds  # type: ignore[assignment]
                )
            # Encoding is also how records are spilled, and a format's module both reads and writes.
            if not found or (found, phase) in (("serializing", "spilling"), ("parsing", "writing files")):
                found = phase
            elif phase not in ("", found):
                break
            frame = frame.f_back
        self._phases[found or "other"] += seconds  # type: ignore[assignment]

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)

    def phases(self) -> dict[str, float]:
        phases: dict[str, float] = dict(self._phases)
        phases["other"] = phases.get("other", 0) + time.process_time() - self._last
        idle = max(0, time.perf_counter() - self._began - sum(phases.values()))
        queued = min(idle, max(0, platform.seconds_without_a_core() - self._queued))
        return phases | {"waiting": idle - queued, "waiting for a core": queued}

    def lines(self) -> dict[str, float]:
        lines: dict[str, float] = {}
        for (name, path, line), seconds in self._lines.most_common(MOST_LINES):
            source = linecache.getline(path, line).strip()[:100]
            place = printable(f"{_function_of(name)} at {os.path.basename(path)}:{line}  {source}")
            lines[place] = lines.get(place, 0) + seconds
        return lines
