"""The cores and memory that this process may use: the machine's, within what cgroups and Slurm allow."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups(root, "cpu"):
        quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return min([cores, *_from_slurm("CPUS_PER_TASK"), *_from_slurm("CPUS_ON_NODE")])


def usable_memory(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroups(root, "memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    limits += [size << 20 for size in _from_slurm("MEM_PER_NODE")]
    limits += [size * usable_cores(root) << 20 for size in _from_slurm("MEM_PER_CPU")]
    return min(limits)


def _from_slurm(name: str) -> list[int]:
    """Not every Slurm enforces its allocations through cgroups."""
    text = os.environ.get(f"SLURM_{name}", "")
    return [int(text)] if text.isdecimal() and int(text) else []


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folders, of either version, and their ancestors, whose limits also bind."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _numbers(folder: Path, *names: str) -> list[int]:
    # "max" and "-1" both mean no limit.
    return [int(word) for name in names for word in _text(folder / name).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
