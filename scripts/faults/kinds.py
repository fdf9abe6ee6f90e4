"""Chaos faults. Each is a context: entering strikes, and says whether it hit anything; leaving mends."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from random import Random

import psutil

from faults.cluster import CLIENT, MANAGER, Cluster, descendants
from faults.network import Namespaces

DAEMONS = ("a", "b", "c")

Fault = Callable[[Cluster, Random], AbstractContextManager[bool]]


def _running_daemon(cluster: Cluster, chance: Random) -> str | None:
    order = chance.sample(DAEMONS, len(DAEMONS))
    return next((name for name in order if cluster.processes[name].poll() is None), None)


def _ending_daemon(end: Callable[[Cluster, str], None]) -> Fault:
    @contextmanager
    def fault(cluster: Cluster, chance: Random) -> Iterator[bool]:
        if not (name := _running_daemon(cluster, chance)):
            yield False
            return
        ended = cluster.processes[name]
        end(cluster, name)
        yield True
        if cluster.processes[name] is ended:
            cluster.start_daemon(name, chance.choice((1, 2)))

    return fault


@contextmanager
def kill_manager(cluster: Cluster, chance: Random) -> Iterator[bool]:
    if running := cluster.processes[MANAGER].poll() is None:
        cluster.kill(MANAGER)
    yield running
    if running:
        cluster.start_manager()


@contextmanager
def pause(cluster: Cluster, chance: Random) -> Iterator[bool]:
    """The manager, or a daemon with or without its workers."""
    process = cluster.processes[chance.choice((*DAEMONS, MANAGER))]
    paused = [psutil.Process(process.pid)] if process.poll() is None else []
    paused += descendants(process) if chance.random() < 0.5 else []
    for each in paused:
        with suppress(psutil.Error):
            each.suspend()
    try:
        yield bool(paused)
    finally:
        for each in paused:
            with suppress(psutil.Error):
                each.resume()


def _cutting(ends: Callable[[Random], list[str]]) -> Fault:
    @contextmanager
    def fault(cluster: Cluster, chance: Random) -> Iterator[bool]:
        assert isinstance(cluster.network, Namespaces)
        one, other = ends(chance)
        with cluster.network.cut(one, other, f"cut{chance.getrandbits(32)}"):
            yield True

    return fault


def _spoiling(spoil: Callable[[str, Random], None]) -> Fault:
    @contextmanager
    def fault(cluster: Cluster, chance: Random) -> Iterator[bool]:
        files, struck = cluster.channel_files(), False
        for path in chance.sample(files, min(len(files), chance.randint(1, 4))):
            with suppress(FileNotFoundError, EOFError):
                spoil(str(path), chance)
                struck = True
        yield struck

    return fault


def _corrupt(path: str, chance: Random) -> None:
    with open(path, "r+b") as file:
        if not (size := file.seek(0, os.SEEK_END)):
            raise EOFError
        file.seek(place := chance.randrange(size))
        if chance.random() < 0.3:
            file.truncate()
        elif byte := file.read(1):
            os.pwrite(file.fileno(), bytes([byte[0] ^ 1 << chance.randrange(8)]), place)


ON_ANY_NETWORK: dict[str, Fault] = {
    "daemon killed": _ending_daemon(Cluster.kill),
    "daemon drained": _ending_daemon(lambda cluster, name: cluster.processes[name].terminate()),
    "manager killed": kill_manager,
    "process paused": pause,
    "files deleted": _spoiling(lambda path, _: os.remove(path)),
    "files corrupted": _spoiling(_corrupt),
}
IN_NAMESPACES: dict[str, Fault] = ON_ANY_NETWORK | {
    "link to manager cut": _cutting(lambda chance: [chance.choice(DAEMONS), MANAGER]),
    "link to script cut": _cutting(lambda chance: [chance.choice((*DAEMONS, MANAGER, MANAGER)), CLIENT]),
    "link between daemons cut": _cutting(lambda chance: chance.sample(DAEMONS, 2)),
}
