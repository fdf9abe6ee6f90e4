"""The `--stats` file: a JSON list with an object for each job, valid after every job."""

import math
import os
import threading
from functools import cache
from typing import Any

import msgspec

from adryad.client.own_files import check_replaceable
from adryad.errors import UsageError


class StatsFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        self.restart()

    def restart(self) -> None:
        if self._path != os.devnull and os.path.exists(self._path) and not os.path.isfile(self._path):
            raise UsageError(f"cannot write stats to {self._path}: give the path of a regular file")
        try:
            with open(self._path, "wb") as file:
                file.write(b"[\n]\n")
        except OSError as error:
            raise UsageError(f"cannot write stats to {self._path}: {error.strerror}") from None

    def add(self, figures: dict[str, Any]) -> None:
        if self._path == os.devnull:
            return
        figures = figures | {"counters": {name: _in_json(each) for name, each in figures["counters"].items()}}
        with self._lock:
            check_replaceable("stats", self._path)  # The script may have put something there since.
            if not os.path.exists(self._path) or not os.path.getsize(self._path):
                self.restart()
            with open(self._path, "r+b") as file:
                first = file.seek(-len(b"\n]\n"), os.SEEK_END) == 1
                file.write(b"%b\n  %b\n]\n" % (b"" if first else b",", msgspec.json.encode(figures)))


def _in_json(amount: int | float) -> object:
    """msgspec writes null for what JSON has no word for, and `str` refuses an integer of many digits."""
    if isinstance(amount, int):
        from decimal import Decimal

        return msgspec.Raw(str(Decimal(amount)))
    if math.isinf(amount):
        return msgspec.Raw("1e999" if amount > 0 else "-1e999")
    return "NaN" if math.isnan(amount) else amount


@cache
def stats_file(path: str) -> StatsFile:
    """All of a process's clusters that name one file add to it."""
    return StatsFile(path)
