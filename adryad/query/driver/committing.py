"""Committing an action's writes together, and deciding which of them a resumed run skips."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from adryad.client.cluster import Cluster
from adryad.query.driver.outputs import ActionRun, Output, Writing
from adryad.query.driver.recovering import finished, log_folders
from adryad.query.logical.plan import Node
from adryad.records.batches import Records
from adryad.storage.commit import protocol
from adryad.storage.commit.log import CommitLog
from adryad.storage.databases.snapshots import identity
from adryad.storage.filesystems.urls import is_url

if TYPE_CHECKING:
    from adryad.query.driver.resuming import Resumption


def note_seen(plans: Sequence[Node], cluster: Cluster) -> None:
    """The script is to be given their records, and may make a later write from them."""
    if cluster.checkpoint:
        from adryad.query.driver import plan_fingerprints, write_ledger

        write_ledger.ledger_of(cluster.checkpoint).readers.update(plan_fingerprints.readers_in(plans))


class _Started(NamedTuple):
    output: Output
    run: ActionRun
    writing: Writing


class Writes:
    def __init__(self, outputs: Sequence[Output], cluster: Cluster, stack: ExitStack) -> None:
        self._cluster = cluster
        self._resumption: Resumption | None = None
        # One rename or transaction needs no log, unless a later run is to know of it.
        if outputs and (cluster.checkpoint or len(outputs) > 1 or outputs[0].name in finished):
            from adryad.query.driver import resuming

            self._resumption = resuming.Resumption(outputs, cluster)
        self._started: list[_Started] = []
        for output in outputs:
            if not self._resumption:
                run = ActionRun(cluster, stack)
            elif self._resumption.skips_update(output):
                continue
            else:
                run = self._resumption.run_for(output, stack)
            self._started.append(_Started(output, run, output.start(run)))
        self.plans = [writing.plan for _, _, writing in self._started]

    async def commit(self, results: Sequence[Records]) -> None:
        for (_, _, writing), records in zip(self._started, results, strict=True):
            await writing.gather(records)
        if resumption := self._resumption:
            resumption.count_steps()
            self._started = [x for x in self._started if not resumption.skips_append(x.output, x.run)]
        if any(output.database for output, _, _ in self._started):
            # The driver blocks, and this loop must go on serving the cluster.
            committing = asyncio.ensure_future(asyncio.to_thread(self._commit))
            try:
                await asyncio.shield(committing)
            finally:
                for _, _, writing in self._started:
                    writing.abandon()
                await asyncio.gather(committing, return_exceptions=True)  # If cancelled, until it has ended.
        elif self._started:
            self._commit()

    def _commit(self) -> None:
        groups: defaultdict[str, list[Writing]] = defaultdict(list)
        # The likelier to refuse, the earlier.
        for output, _, writing in sorted(
            self._started, key=lambda x: (not x.output.database, not is_url(x.output.name))
        ):
            groups[identity(output.database) if output.database else output.name].append(writing)
        parts = [first.participant(others) for first, *others in groups.values()]
        with ExitStack() as stack:
            log = self._log(stack)
            protocol.commit(parts, log, self._entries, self._note_done)
        for _, _, writing in self._started:
            writing.committed()

    def _log(self, stack: ExitStack) -> CommitLog | None:
        if not self._resumption:
            return None
        folder, name = log_folders(self._cluster)[-1], self._resumption.commit
        try:
            log = stack.enter_context(closing(CommitLog.start(folder, name)))
        except OSError as error:
            if self._cluster.checkpoint:
                raise
            self._cluster.say(
                f"cannot log the commit in {folder}: {error.strerror}. If it is killed, no later run can "
                "finish it; set XDG_STATE_HOME to a folder that can be written"
            )
            return None
        log.note = {"name": name, "titles": [output.title for output, _, _ in self._started]}
        return log

    def _entries(self) -> Any:
        assert self._resumption
        return msgspec.to_builtins([self._resumption.entry(output, run) for output, run, _ in self._started])

    def _note_done(self, note: dict[str, Any]) -> None:
        assert self._resumption
        self._resumption.note_done(note)
