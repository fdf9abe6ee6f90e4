"""The parts of the script's process that can change a function's answer, carried over to the workers."""

import importlib
import logging
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from adryad.records.functions import is_user_module

_imported_at: dict[str, int] = {}
_applied: "Environment | None" = None


@dataclass(frozen=True)
class Environment:
    folder: str
    path: list[str]
    argv: list[str]
    variables: dict[bytes, bytes]
    log_levels: dict[str, int]
    logging_disabled: int
    recursion_limit: int
    decimal_context: Any

    @classmethod
    def of_this_process(cls) -> "Environment":
        loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
        return cls(
            os.getcwd(),
            [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
            [str(argument) for argument in sys.argv],
            dict(os.environb),
            {each.name: each.level for each in loggers if isinstance(each, logging.Logger) and each.level}
            | {"root": logging.root.level},
            logging.root.manager.disable,
            sys.getrecursionlimit(),
            sys.modules["decimal"].getcontext().copy() if "decimal" in sys.modules else None,
        )

    def apply(self) -> None:
        global _applied
        if self.decimal_context:  # Each asyncio task has its own.
            importlib.import_module("decimal").setcontext(self.decimal_context.copy())
        if self is _applied:
            return
        os.chdir(self.folder)
        sys.argv[:] = self.argv
        _drop_stale_modules(everything=_applied is not None and not set(_applied.path) <= set(self.path))
        sys.path[:] = self.path
        importlib.invalidate_caches()
        if not _applied or self.variables != _applied.variables:
            for name in os.environb.keys() - self.variables.keys():
                del os.environb[name]
            os.environb.update(self.variables)
            time.tzset()
        for logger, level in (
            dict.fromkeys(_applied.log_levels if _applied else (), 0) | self.log_levels
        ).items():
            logging.getLogger(logger).setLevel(level)
        logging.disable(self.logging_disabled)
        sys.setrecursionlimit(self.recursion_limit + 200)  # For the frames beneath the user's.
        _applied = self


def _modified(name: str) -> int:
    with suppress(OSError, KeyError):
        return os.stat(sys.modules[name].__file__ or "").st_mtime_ns
    return 0


def note_imports() -> None:
    for name in sys.modules.keys() - _imported_at.keys():
        _imported_at[name] = _modified(name) if is_user_module(name) else 0


def _drop_stale_modules(everything: bool) -> None:
    """If a user's module was edited, as between a notebook's cells, import all of theirs again."""
    theirs = {name: when for name, when in _imported_at.items() if when}
    if everything or any(_modified(name) != when for name, when in theirs.items()):
        for name in theirs:
            del _imported_at[name]
            sys.modules.pop(name, None)
