"""A manager and one-worker daemons on loopback, ready before any clock starts."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1]))

from faults.cluster import Cluster, descendants, wait_for

QUIET_SECONDS = 0.1


@contextmanager
def running_cluster(
    folder: Path, daemons: Mapping[str, Mapping[str, str]], *, state: bool = False
) -> Iterator[Cluster]:
    """`daemons` gives each one's own variables. They share the memory that local mode would use."""
    from adryad.settings import resolve

    with Cluster(folder) as cluster:
        cluster.start_manager(state=state)
        for name, variables in daemons.items():
            cluster.start_daemon(name, 1, "--memory", resolve({}).memory // len(daemons), **variables)
        cluster.wait_until_joined(*daemons)
        workers = [each for process in cluster.processes.values() for each in descendants(process)]
        wait_for(lambda: all(map(_is_idle, workers)), "the workers to start")
        yield cluster


def _is_idle(process: psutil.Process) -> bool:
    return not process.cpu_percent(QUIET_SECONDS)
