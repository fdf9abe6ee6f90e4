"""Chooses the cluster that an action runs on: the default one, or that of a `with` block."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from adryad import settings
from adryad.client.cluster import Cluster
from adryad.client.links import Link, OwnDaemon
from adryad.errors import UsageError
from adryad.runtime import process
from adryad.settings import Settings

Linking = Callable[[Settings], Link]

command_line: dict[str, Any] = {}  # The command's options, which every cluster starts from.

_of_this_task: ContextVar[tuple[Cluster, ...]] = ContextVar("adryad_clusters", default=())
_of_blocks: list[Cluster] = []
_implicit: list[Cluster] = []
_lock = threading.Lock()


def local_link(chosen: Settings) -> Link:
    if not chosen.daemons:
        return OwnDaemon(chosen)
    from adryad.client.remote import OwnCluster

    return OwnCluster(replace(chosen, workers=max(chosen.workers, chosen.daemons)))


def remote_link(chosen: Settings) -> Link:
    from adryad.client.remote import RemoteManager

    return RemoteManager(replace(chosen, manager=chosen.manager or "127.0.0.1"))


usual_link: Linking = local_link  # For actions outside any block. The command may choose another.


def chosen_cluster() -> Cluster | None:
    candidates = (*reversed(_of_this_task.get()), *_of_blocks, *_implicit)
    return next((cluster for cluster in candidates if cluster.is_open), None)


def _make(options: dict[str, Any], link: Linking) -> Cluster:
    if process.is_worker:
        raise UsageError(
            "a job cannot start another from inside a worker. Run the inner action first and use its "
            "result, or join the datasets. If an imported module runs a job as it is imported, "
            'move that under `if __name__ == "__main__":`'
        )
    chosen = settings.resolve(command_line | {k: v for k, v in options.items() if v is not None})
    return Cluster(link(chosen))


def current_cluster() -> Cluster:
    with _lock:
        if not (cluster := chosen_cluster()):
            _implicit.append(cluster := _make({}, usual_link).open())
        return cluster


def _settings_in_force() -> settings.Settings:
    return cluster.settings if (cluster := chosen_cluster()) else settings.resolve(command_line)


@atexit.register
def close_all() -> None:
    for cluster in (*_of_blocks, *_implicit):
        cluster.close()


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


settings.in_force_hook = _settings_in_force
os.register_at_fork(after_in_child=_new_lock)


class Block:
    """What `ad.local`, `ad.connect`, `ad.on_slurm` and `ad.on_dask` return."""

    def __init__(self, options: dict[str, Any], link: Linking) -> None:
        self._options, self.link = options, link
        self._clusters: list[Cluster] = []

    def __enter__(self) -> Block:
        return self._enter(_make(self._options, self.link).open())

    def _enter(self, cluster: Cluster) -> Block:
        self._clusters.append(cluster)
        _of_blocks.append(cluster)
        _of_this_task.set((*_of_this_task.get(), cluster))
        return self

    def _leave(self) -> Cluster:
        mine = [each for each in _of_this_task.get() if each in self._clusters]
        self._clusters.remove(cluster := (mine or self._clusters)[-1])
        _of_blocks.remove(cluster)
        _of_this_task.set(tuple(each for each in _of_this_task.get() if each is not cluster))
        return cluster

    def __exit__(self, *error: object) -> None:
        self._leave().close()

    async def __aenter__(self) -> Block:
        return self._enter(await _make(self._options, self.link).open_async())

    async def __aexit__(self, *error: object) -> None:
        if (cluster := self._leave()).checkpoint:
            cluster.checkpoint.note_outcome(sys.exception())
        await asyncio.to_thread(cluster.close)


def local(
    workers: int | None = None,
    *,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    gpus: int | Sequence[int | str] | None = None,
    daemons: int | None = None,
    report: str | os.PathLike[str] | None = None,
    profile: bool | None = None,
    dashboard: bool | str | None = None,
    debug: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    stats: str | os.PathLike[str] | None = None,
    quiet: bool | None = None,
    optimize: bool | None = None,
    columnar: bool | None = None,
) -> Block:
    """Run the actions in a `with` or `async with` block on a cluster of this machine that ends with it.

    The outermost block is the whole process's default; an inner one holds for its own task or thread.
    The keywords are the options of `adryad local`. `memory` is for all the workers together, and what
    passes it spills to `scratch`.

    >>> with ad.local(workers=2, memory="1GiB"):
    ...     ad.range(10).sum()
    45
    """
    return Block(dict(locals()), local_link)


def connect(
    manager: str | None = None,
    *,
    report: str | os.PathLike[str] | None = None,
    profile: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    stats: str | os.PathLike[str] | None = None,
    quiet: bool | None = None,
    optimize: bool | None = None,
    columnar: bool | None = None,
) -> Block:
    """Run the actions in a `with` or `async with` block on the cluster whose manager is at `HOST[:PORT]`.

    Its token is `ADRYAD_TOKEN`, or else in the user's config folder. Leaving the block cancels its jobs.
    The keywords are the options of `adryad submit`. The script holds only plans and the results it asks for.

    >>> with ad.connect("head-node"):
    ...     ad.range(10).sum()
    45
    """
    return Block(dict(locals()), remote_link)
