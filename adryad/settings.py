"""A cluster's options, from keywords, the environment and the limits of this machine."""

import math
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from adryad import platform
from adryad.errors import UsageError
from adryad.machine_limits import usable_cores, usable_memory

MEMORY_SHARE = 0.6  # The rest is for the script and the page cache.
LEAST_MEMORY = 64 << 10
ROOMY_WORKER = 128 << 20  # By default there are no more workers than can each have this much.
CHECKPOINT_SCRATCH = "scratch"  # On the same disk, keeping a file costs only a link.
_GPU_NAME = re.compile(r"[0-9]+|(GPU|MIG)-[\w/-]+")


@dataclass(frozen=True)
class Settings:
    workers: int
    memory: int
    scratch: str
    stats: str | None
    quiet: bool
    optimize: bool
    data: str
    daemons: int | None = None
    manager: str | None = None
    join: str | None = None
    listen: str | None = None
    rack: str | None = None
    state: str | None = None
    patience: float = 10.0
    give_up: float | None = None
    status_file: str | None = None
    checkpoint: str | None = None
    report: str | None = None
    profile: bool = False
    debug: bool = False
    columnar: bool | None = None  # Whether to run SQL wherever it can; None for where it pays.
    dashboard: str | None = None  # Its address; empty for the usual one.
    gpus: tuple[str, ...] | None = None  # As given.

    @property
    def devices(self) -> tuple[str, ...]:
        """The GPUs to offer: those given, or else those that CUDA would show this process."""
        if self.gpus is not None:
            return self.gpus
        visible = _visible_gpus()
        return tuple(map(str, range(platform.gpu_count()))) if visible is None else visible

    @property
    def memory_per_worker(self) -> int:
        return self.memory // self.workers


def parse_size(value: object, name: str) -> int:
    """Read a number of bytes, given as a number or as text such as "2GiB" or "500 MB"."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?b?)|b?)\s*", str(value).lower())
    if match:
        number, prefix, suffix = match.groups()
        unit = (1000 if suffix == "b" else 1024) ** ("kmgt".index(prefix) + 1) if prefix else 1
        if size := int(float(number) * unit):
            return size
    raise UsageError(f"{name} must be a size such as 2GiB or 500MB, not {value!r}")


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def _count(value: Any, name: str) -> int:
    return whole_number(int(value) if str(value).strip().isdecimal() else value, name)


def _path(value: Any, name: str) -> str:
    if not isinstance(value, (str, bytes, os.PathLike)):
        raise UsageError(f"{name} must be a path, not {value!r}")
    return os.path.abspath(os.path.expanduser(os.fsdecode(value)))


def _flag(value: Any, name: str) -> bool:
    yes, no, word = ("1", "true", "yes", "on"), ("0", "false", "no", "off"), str(value).strip().lower()
    if word not in yes + no:
        raise UsageError(f"{name} must be true or false, not {value!r}")
    return word in yes


def _seconds(value: Any, name: str) -> float:
    with suppress(ValueError):
        if 0.1 <= (seconds := float(value)) < math.inf:
            return seconds
    raise UsageError(f"{name} must be a number of seconds, at least 0.1, not {value!r}")


def _visible_gpus() -> tuple[str, ...] | None:
    """The GPUs that CUDA shows, or None for all. The list ends at the first entry that names no GPU."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return tuple(dict.fromkeys(takewhile(_GPU_NAME.fullmatch, map(str.strip, listed.split(",")))))


def _gpus(value: Any, name: str) -> tuple[str, ...]:
    """Parse `gpus`: a number of them, or a list of CUDA's names for them."""
    visible = _visible_gpus()
    if str(value).strip().isdecimal():
        if visible is not None and int(value) <= len(visible):
            return visible[: int(value)]
        names = list(map(str, range(int(value))))
    else:
        given = value if isinstance(value, (list, tuple)) else str(value).rstrip(",").split(",")
        names = [str(each).strip() for each in given]
    if not all(map(_GPU_NAME.fullmatch, names)) or len(set(names)) < len(names):
        raise UsageError(
            f"{name} must be a number of GPUs, or a list of different ones such as 0,2, not {value!r}"
        )
    if visible is None or set(names) <= set(visible):
        return tuple(names)
    # Otherwise numbers count the visible GPUs, as they do in every program that uses CUDA.
    if all(each.isdecimal() and int(each) < len(visible) for each in names):
        return tuple(visible[int(each)] for each in names)
    raise UsageError(
        f"{name} is {value!r}, but CUDA_VISIBLE_DEVICES allows {', '.join(visible) or 'no GPU'}; "
        "ask for no more than it allows, or change that variable"
    )


def _dashboard(value: Any, name: str) -> str | None:
    """Parse `dashboard`: yes, no, or an address."""
    with suppress(UsageError):
        return "" if _flag(value, name) else None
    return f"127.0.0.1:{value}" if str(value).isdecimal() else str(value)


def _word(value: Any, name: str) -> str:
    return str(value).encode(errors="backslashreplace").decode()


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "workers": _count,
    "memory": parse_size,
    "scratch": _path,
    "stats": _path,
    "quiet": _flag,
    "optimize": _flag,
    "data": _path,
    "daemons": _count,
    "state": _path,
    "status_file": _path,
    "report": _path,
    "profile": _flag,
    "debug": _flag,
    "columnar": _flag,
    "dashboard": _dashboard,
    "checkpoint": _path,
    "gpus": _gpus,
    "patience": _seconds,
    "give_up": _seconds,
    **dict.fromkeys(("manager", "join", "listen", "rack"), _word),
}


def resolve(given: Mapping[str, Any]) -> Settings:
    """Resolve each option: what was given, else ADRYAD_<NAME>, else what suits this machine."""
    values = {}
    for name, parse in _PARSERS.items():
        variable = f"ADRYAD_{name.upper()}"
        if given.get(name) is not None:
            values[name] = parse(given[name], name)
        elif os.environ.get(variable):
            values[name] = parse(os.environ[variable], variable)
    if values.get("debug"):
        if clash := [name for name in ("daemons", "checkpoint") if values.get(name)]:
            raise UsageError(f"`debug` runs all in one process, afresh; leave out `{clash[0]}`")
        values["workers"] = 1
    memory = values.get("memory") or int(usable_memory() * MEMORY_SHARE)
    workers = values.get("workers") or max(1, min(usable_cores(), memory // ROOMY_WORKER))
    if memory < LEAST_MEMORY:
        raise UsageError(f"{memory} bytes of memory are too few; give the size with its unit, such as 2GiB")
    values |= {"memory": memory, "workers": workers}
    beside_checkpoint = "checkpoint" in values and os.path.join(values["checkpoint"], CHECKPOINT_SCRATCH)
    values["scratch"] = values.get("scratch") or beside_checkpoint or tempfile.gettempdir()
    # Hosts that share a home folder still get a disk each.
    data = os.path.join(
        os.environ.get("XDG_DATA_HOME") or "~/.local/share", "adryad", platform.lasting_host_name()
    )
    defaults: dict[str, Any] = {"stats": None, "quiet": False, "optimize": True, "data": _path(data, "data")}
    return Settings(**defaults | values)


# The client says here which cluster is current, for layers that only describe work.
in_force_hook: Callable[[], Settings] = lambda: resolve({})  # noqa: E731


def in_force() -> Settings:
    return in_force_hook()


def state_folder() -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "adryad")
