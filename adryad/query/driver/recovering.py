"""Commit recovery: before an action, finishing any interrupted commit to a place that it reads or writes."""

import asyncio
import re
from collections.abc import Sequence

from adryad.client.cluster import Cluster
from adryad.errors import AdryadError, UsageError
from adryad.query.dag import walk
from adryad.query.driver.outputs import Output
from adryad.query.logical.databases import ReadSql
from adryad.query.logical.files import ReadFiles, ReadTable
from adryad.query.logical.plan import Node
from adryad.settings import state_folder
from adryad.storage.commit import folders, protocol
from adryad.storage.commit import log as commit_log
from adryad.storage.commit.log import CommitLog, Note
from adryad.storage.commit.staging import folder_name
from adryad.storage.databases.address import Database
from adryad.storage.databases.snapshots import identity
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url
from adryad.storage.paths import Location

finished: set[str] = set()  # The outputs of the commits that this process has finished.


def log_folders(cluster: Cluster) -> list[str]:
    """The last is where its own commits are logged."""
    checkpoint = cluster.checkpoint
    return [f"{state_folder()}/commits", *([f"{checkpoint.path}/commits/underway"] if checkpoint else [])]


async def finish_interrupted(plans: Sequence[Node], outputs: Sequence[Output], cluster: Cluster) -> None:
    if any(map(commit_log.names_in, log_folders(cluster))):
        await asyncio.to_thread(_Recovery(plans, outputs, cluster).run)


class _Recovery:
    """Passwords and `storage_options` come from the action, since the log has none."""

    def __init__(self, plans: Sequence[Node], outputs: Sequence[Output], cluster: Cluster) -> None:
        nodes = list(walk([*plans, *(output.source for output in outputs)]))
        databases = [each.database for each in outputs]
        databases += [each.database for each in nodes if isinstance(each, ReadSql)]
        locations = [each.location for each in outputs]
        locations += [each.location for each in nodes if isinstance(each, ReadFiles | ReadTable)]
        self._databases = {identity(each): each for each in databases if isinstance(each, Database)}
        self._paths = [
            (each.absolute(pattern), each.storage)
            for each in locations
            if isinstance(each, Location)
            for pattern in each.patterns
        ]
        self._written = {identity(each.database) if each.database else each.name for each in outputs}
        self._cluster = cluster

    def run(self) -> None:
        for place, folder in enumerate(log_folders(self._cluster)):
            for log in commit_log.interrupted(folder):
                if place or any(map(self._touches, log.note["parts"])):
                    self._finish(log)

    def _touches(self, note: Note) -> bool:
        if note["kind"] == "database":
            return note["name"] in self._databases
        starts = [folder_name(re.split(r"[*?[]", path)[0] or "/") for path, _ in self._paths]
        return any(note["name"].startswith(each) or each.startswith(f"{note['name']}/") for each in starts)

    def _participant(self, note: Note, log: CommitLog) -> protocol.Participant:
        name = note["name"]
        if note["kind"] == "database":
            from sqlalchemy import URL

            from adryad.storage.databases.transaction import Transaction

            if database := self._databases.get(name) or (
                note["file"] and Database(URL.create("sqlite", database=note["file"]))
            ):
                return Transaction.resumed(database, note, log.note["name"], log.path)
        else:
            for path, storage in self._paths:
                if folder_name(path) == name:
                    return folders.resumed(storage.fresh(), path if is_url(path) else name, note)
            if not note["needs_secrets"]:
                return folders.resumed(Storage(), name, note)
        raise UsageError(f"this action has no way into {name}")

    def _finish(self, log: CommitLog) -> None:
        from adryad.query.driver.write_ledger import ledger_of

        titles = " and ".join(log.note["titles"])
        try:
            parts = [self._participant(each, log) for each in log.note["parts"]]
            stands = protocol.finish(parts, log, ledger_of(self._cluster.checkpoint).add_interrupted)
        except (AdryadError, OSError) as error:
            problem = (
                f"the interrupted commit of {titles} cannot be finished: {error}. Run the action that began "
                f"it again; or, to leave its outputs as they are, delete {log.path}"
            )
            names = {each["name"] for each in log.note["parts"]}
            if log.note["state"] == "prepared" and names & self._written:
                raise UsageError(problem) from None
            if log.note["state"] == "prepared" and any(map(self._touches, log.note["parts"])):
                self._cluster.say(problem)
        else:
            if stands:
                finished.update(each["name"] for each in log.note["entries"])
                self._cluster.say(f"finished the interrupted commit of {titles}")
