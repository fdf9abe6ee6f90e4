"""Machine limits: the cores and memory that this process may use, within what cgroups and Slurm allow."""

import math
import os
from pathlib import Path

from adryad import platform


def usable_cores(root: Path = Path("/")) -> int:
    cores = os.process_cpu_count() or 1
    for quota in platform.cgroup_limits(root, "cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return min([cores, *_from_slurm("CPUS_PER_TASK"), *_from_slurm("CPUS_ON_NODE")])


def usable_memory(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    # Past `memory.high` the kernel kills nothing, but slows every process to a crawl.
    for found in platform.cgroup_limits(root, "memory", "memory.max", "memory.high", "memory.limit_in_bytes"):
        limits += found
    limits += [size << 20 for size in _from_slurm("MEM_PER_NODE")]
    limits += [size * usable_cores(root) << 20 for size in _from_slurm("MEM_PER_CPU")]
    return min(limits)


def _from_slurm(name: str) -> list[int]:
    """A limit from Slurm's variables, since not every Slurm enforces its allocations through cgroups."""
    text = os.environ.get(f"SLURM_{name}", "")
    return [int(text)] if text.isdecimal() and int(text) else []
