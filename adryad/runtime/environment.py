"""The script's environment (variables, paths, logging and more), captured and applied in workers."""

import importlib
import locale
import logging
import os
import re
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

from adryad import platform
from adryad.errors import DiskFault
from adryad.introspection import is_user_module
from adryad.runtime import log_relay, process
from adryad.runtime.secrets import Secret

_SECRET = re.compile(rb"ADRYAD_TOKEN")
# On a cluster these stay the daemon's own.
_OF_THE_MACHINE = re.compile(
    rb"PATH|HOME|HOSTNAME|USER|LOGNAME|SHELL|PWD|TMPDIR|TEMP|TMP|DISPLAY|VIRTUAL_ENV|JAVA_HOME|\w+_NUM_THREADS"
    rb"|(ADRYAD|LD|DYLD|XDG|SSH|DBUS|CONDA|CUDA|NVIDIA|SLURM|PEX)_.*|PYTHON.*"
)

_own_variables, _own_path = dict(os.environb), list(sys.path)
_set_aside: dict[str, dict[str, ModuleType]] = {}  # For each folder of users' modules but the present one.
_present = ""
_imported_at: dict[str, int] = {}
_applied: Environment | None = None


@dataclass(frozen=True)
class Environment:
    folder: str
    umask: int
    path: list[str]
    argv: list[str]
    variables: dict[bytes, bytes] = field(repr=False)
    log_levels: dict[str, int]
    log_handlers: log_relay.Handlers
    logging_disabled: int
    warning_filters: list[tuple[Any, ...]]
    locale_names: str
    int_digits: int
    recursion_limit: int
    decimal_context: Any
    script: str

    @classmethod
    def of_this_process(cls, travels: bool) -> Environment:
        named = list(logging.root.manager.loggerDict.values())
        loggers = [logging.root, *(each for each in named if isinstance(each, logging.Logger))]
        return cls(
            os.getcwd(),
            platform.umask(),
            [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)],
            [str(argument) for argument in sys.argv],
            {
                name: value
                for name, value in os.environb.items()
                if not (_OF_THE_MACHINE if travels else _SECRET).fullmatch(name)
            },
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
            getattr(sys.modules["__main__"], "__file__", None) or "",
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"variables": Secret(self.variables)}

    def apply(self, modules: str) -> bool:
        """On a cluster, `modules` is the folder of the user's own. Says whether another job ran last."""
        global _applied
        if self.decimal_context:  # Each asyncio task has its own.
            importlib.import_module("decimal").setcontext(self.decimal_context.copy())
        if self is _applied or process.is_in_script:
            return False
        try:
            os.chdir(self.folder)
        except OSError:
            if not (modules or process.replays_in):
                raise
            os.chdir(modules or process.replays_in)  # This machine has no such folder.
        os.umask(self.umask)
        sys.argv[:] = self.argv
        if modules:
            _switch_modules(modules, self.script)
        else:
            _drop_stale_modules(everything=_applied is not None and not set(_applied.path) <= set(self.path))
            sys.path[:] = self.path
        importlib.invalidate_caches()
        if not process.replays_in and (not _applied or self.variables != _applied.variables):
            variables = (_own_variables if modules else process.own_variables) | self.variables
            variables |= {
                name: value for name, value in process.own_variables.items() if name.startswith(b"CUDA")
            }
            for name in os.environb.keys() - variables.keys():
                del os.environb[name]
            os.environb.update(variables)
            time.tzset()
        levels = dict.fromkeys(_applied.log_levels if _applied else (), 0) | self.log_levels
        for logger, level in levels.items():
            logging.getLogger(logger).setLevel(level)
        log_relay.handlers_of_script = self.log_handlers
        logging.disable(self.logging_disabled)
        _filter_warnings(self.warning_filters)
        with suppress(locale.Error):
            locale.setlocale(locale.LC_ALL, self.locale_names)
        sys.set_int_max_str_digits(self.int_digits)
        sys.setrecursionlimit(self.recursion_limit + 200)  # For the frames beneath the user's.
        _applied = self
        return True


def variables_so_far() -> list[tuple[str, str]]:
    """Those that this process began with, some of which it may have removed, and those that it has now."""
    import psutil

    with suppress(psutil.Error, OSError):
        return [*psutil.Process().environ().items(), *os.environ.items()]
    return list(os.environ.items())


def is_of_the_machine(name: str) -> bool:
    return bool(_OF_THE_MACHINE.fullmatch(os.fsencode(name)))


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


def _switch_modules(folder: str, script: str) -> None:
    """Jobs may take turns here, each with its own version of one module."""
    global _present
    from adryad.runtime.modules import show_script

    if not os.path.isdir(folder):
        raise DiskFault(f"the job's modules are missing from {folder}; check the daemon's --scratch")
    if folder != _present:
        theirs = [
            name for name, module in list(sys.modules.items()) if _present and _lies_in(module, _present)
        ]
        _set_aside[_present] = {name: sys.modules.pop(name) for name in theirs}
        sys.modules.update(_set_aside.pop(folder, {}))
        for gone in [each for each in _set_aside if not os.path.isdir(each)]:
            del _set_aside[gone]
        _present = folder
    sys.path[:] = [folder, *_own_path]
    show_script(folder, script)


def shown_path(path: str) -> str:
    """A module that has travelled is known by its name, and not by the daemon's scratch folder."""
    return path.removeprefix(f"{_present}/") if _present else path


def why_missing(error: BaseException | None) -> str:
    """On a cluster: what the user should know of a file or module that the script has, and a worker lacks."""
    if _present and isinstance(error, ModuleNotFoundError):
        return "Install it on the daemons' machines or, if it is your own, import it in the script."
    if not (_present and isinstance(error, FileNotFoundError)):
        return ""
    if str(error.filename).startswith(_present):
        from adryad.runtime.modules import MOST_DATA_FILE_BYTES

        return f"Beside code, only a package's data files of up to {MOST_DATA_FILE_BYTES >> 20} MiB travel."
    return "On a cluster, the script and every daemon must find the same files under a path."


def _lies_in(module: ModuleType, folder: str) -> bool:
    spec = getattr(module, "__dict__", {}).get("__spec__")
    places = [spec.origin] if spec and spec.origin else list((spec and spec.submodule_search_locations) or ())
    return any(str(place).startswith(folder) for place in places)


def _drop_stale_modules(everything: bool) -> None:
    """If a user's module was edited, as between a notebook's cells, import all of theirs again."""
    theirs = {name: when for name, when in _imported_at.items() if when}
    if everything or any(_modified(name) != when for name, when in theirs.items()):
        for name in theirs:
            del _imported_at[name]
            sys.modules.pop(name, None)
