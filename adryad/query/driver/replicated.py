"""Replicated tables, on the daemons' own disks: the driver's part in writing and removing one."""

import glob
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from adryad.client.cluster import Cluster
from adryad.errors import DataError
from adryad.query.driver.outputs import ActionRun
from adryad.query.logical import files
from adryad.query.logical.plan import Node
from adryad.records.batches import Records
from adryad.storage.filesystems import disks
from adryad.storage.filesystems.access import Storage
from adryad.storage.manifest import read_manifest
from adryad.wire.messages import DropTable


def name_at(storage: Storage, folder: str) -> str | None:
    with suppress(DataError, OSError, KeyError, TypeError):
        return str((read_manifest(storage, folder) or {})["written_as"]["on_daemons"]["name"])
    return None


def drop(cluster: Cluster, table: str, keep: Sequence[str] = ()) -> None:
    cluster.send(DropTable(table, list(keep)))
    # Daemons that end with the script may not live to obey.
    for data in (cluster.settings.data, *glob.glob(f"{glob.escape(cluster.settings.data)}/daemon-*")):
        disks.drop(data, table, keep)


def prepare(
    run: ActionRun,
    plan: Node,
    name: str,
    storage: Storage,
    replicas: int,
    notes: dict[str, Any],
    commit: Callable[[list[Any], list[Any]], None],
    is_kept: Callable[[], bool],
) -> tuple[Node, Callable[[Records], None]]:
    from adryad.storage.formats.table import VERSION_ON_DAEMONS

    table, cluster = os.urandom(8).hex(), run.cluster
    winners: list[str] = []
    run.stack.callback(lambda: drop(cluster, table, winners if is_kept() else ()))

    def finish(stored: Records) -> None:
        parts: dict[int, dict[str, Any]] = {}
        for each in stored:
            part = parts.setdefault(each.partition, {"records": each.records, "replicas": []})
            part["replicas"].append(each.replica._asdict())
        notes["table"] = VERSION_ON_DAEMONS
        notes["on_daemons"] = {"name": table, "parts": list(parts.values())}
        commit([], [each.classes for each in stored])
        winners.extend(each.replica.file for each in stored)
        fewest = min(len({replica["disk"] for replica in part["replicas"]}) for part in parts.values())
        if fewest < replicas:
            cluster.say(
                f"{name} has partitions on only {fewest} disk(s), not {replicas}; add daemons with a "
                "--data of their own"
            )

    return files.WriteReplicas(name, storage, table, replicas, notes).on(plan), finish
