"""The parts of the script's process that can change a function's answer, carried over to the workers."""

import importlib
import locale
import logging
import os
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from adryad.records.functions import is_user_module
from adryad.vertex import log_relay

_imported_at: dict[str, int] = {}
_applied: "Environment | None" = None


@dataclass(frozen=True)
class Environment:
    folder: str
    umask: int
    path: list[str]
    argv: list[str]
    variables: dict[bytes, bytes]
    log_levels: dict[str, int]
    log_handlers: log_relay.Handlers
    logging_disabled: int
    warning_filters: list[tuple[Any, ...]]
    locale_names: str
    int_digits: int
    recursion_limit: int
    decimal_context: Any

    @classmethod
    def of_this_process(cls) -> "Environment":
        named = list(logging.root.manager.loggerDict.values())
        loggers = [logging.root, *(each for each in named if isinstance(each, logging.Logger))]
        return cls(
            os.getcwd(),
            _umask(),
            [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
            [str(argument) for argument in sys.argv],
            dict(os.environb),
            {each.name: each.level for each in loggers if each.level} | {"root": logging.root.level},
            log_relay.handlers_of(loggers),
            logging.root.manager.disable,
            [
                (*each[:2], _full_name(each[2]), *each[3:])
                for each in warnings.filters
                if isinstance(each[2], type)
            ],
            locale.setlocale(locale.LC_ALL),
            sys.get_int_max_str_digits(),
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
        os.umask(self.umask)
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
        log_relay.handlers_of_script = self.log_handlers
        logging.disable(self.logging_disabled)
        _filter_warnings(self.warning_filters)
        with suppress(locale.Error):
            locale.setlocale(locale.LC_ALL, self.locale_names)
        sys.set_int_max_str_digits(self.int_digits)
        sys.setrecursionlimit(self.recursion_limit + 200)  # For the frames beneath the user's.
        _applied = self


def _umask() -> int:
    """`os.umask` reads only by setting, which the script's other threads would feel."""
    with suppress(OSError, ValueError), open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"\nUmask:")[2].partition(b"\n")[0], 8)
    os.umask(mask := os.umask(0o077))
    return mask


def _full_name(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


class _ByName(type):
    """Stands for a category of warnings, whose library need not be imported for the sake of a filter."""

    def __subclasscheck__(cls, kind: type) -> bool:
        return _full_name(cls) in map(_full_name, kind.__mro__)


@cache
def _category(module: str, name: str) -> type:
    return _ByName(name, (Warning,), {"__module__": module})


def _filter_warnings(filters: list[tuple[Any, ...]]) -> None:
    warnings.resetwarnings()
    for action, message, name, *place in filters:
        warnings.filters.append((action, message, _category(*name), *place))  # type: ignore[attr-defined]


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
