"""Resuming from a checkpoint: which of an action's writes an earlier run has done, by the write ledger."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from adryad.checkpoint.fingerprints import digest
from adryad.client.cluster import Cluster
from adryad.errors import UsageError
from adryad.query.driver.outputs import ActionRun, Output
from adryad.query.driver.plan_fingerprints import PlanFingerprints, outputs_read_by
from adryad.query.driver.write_ledger import Entry, ledger_of
from adryad.storage.commit.log import Note


class Resumption:
    def __init__(self, outputs: Sequence[Output], cluster: Cluster) -> None:
        self._cluster, self._ledger = cluster, ledger_of(cluster.checkpoint)
        self.commit, self._place = self._ledger.name_commit(time.time_ns()), next(self._ledger.places)
        self._uses = cluster.checkpoint.uses if cluster.checkpoint else Counter()
        self._uses_before = self._uses.copy()
        self._steps: Counter[str] = Counter()
        self._fingerprints = {each.name: PlanFingerprints(each, bool(cluster.checkpoint)) for each in outputs}
        self._inputs = {name: dict(each.inputs) for name, each in self._fingerprints.items()}
        read = {name for inputs in self._inputs.values() for name in inputs}
        if cluster.checkpoint:
            self._ledger.read |= read
        while self._ledger.readers:
            self._ledger.seen |= outputs_read_by(self._ledger.readers.pop())
        self._seen = self._ledger.seen & self._fingerprints.keys()
        updates = bool(read & self._fingerprints.keys())
        # Without a checkpoint only this action can be resumed, so only its own outputs can overtake it.
        has_use = cluster.checkpoint or updates
        self._code = {name: each.code() if has_use else "" for name, each in self._fingerprints.items()}
        self._steady_code = {
            name: x.code(hides_volatile=True) for name, x in self._fingerprints.items() if updates
        }
        for output in outputs:
            self._forget_if_undone(output)
        self._knows_tables = set()
        for output in outputs:
            fingerprints = self._fingerprints[output.name]
            # Only a write that cannot be repeated repays a look at the rows of other tables.
            if updates or (output.appends and cluster.checkpoint):
                versions = fingerprints.table_versions(but=self._fingerprints.keys(), at_any_size=updates)
                self._inputs[output.name] |= versions
                if versions and all(versions.values()):
                    self._knows_tables.add(output.name)
            self._inputs[output.name] |= self._logged_versions(fingerprints)

    def _forget_if_undone(self, output: Output) -> None:
        """Each append is looked for by itself, when it is about to be skipped."""
        entries = self._ledger.of(output.name)
        replacing = [each for each in entries if not each.appends]
        if replacing and self._ledger.unclaimed(output.name) and not output.still_has(entries[-1].stamp):
            self._ledger.forget(replacing)
            self._cluster.say(f"{output.title} is not as an earlier run left it, so it is written again")

    def _logged_versions(self, fingerprints: PlanFingerprints) -> dict[str, str]:
        """An output that is written again gets new times, but is the same if it is made in the same way."""
        versions = {}
        for name in fingerprints.inputs:
            if (entries := self._ledger.of(name)) and fingerprints.is_from(name, entries[-1].stamp):
                made = [(each.code, sorted(each.inputs.items()), each.rows) for each in entries]
                versions[name] = digest(made)
        return versions

    def _is_unfinished(self, entry: Entry) -> bool:
        """Whether no run has succeeded since, so that this one resumes the entry's."""
        checkpoint = self._cluster.checkpoint
        return not (checkpoint and checkpoint.has_succeeded_since(entry.run_number))

    def _skips(self, output: Output, entry: Entry, why: str) -> bool:
        """Unless its rows have been deleted, as by a script that makes room for them first."""
        latest = [each for each in self._ledger.of(output.name) if each.follows(entry)][-1]
        if entry.appends and not output.has_appended(entry.stamp, latest.stamp):
            self._ledger.forget([entry])
            self._cluster.say(f"{output.title} appends its rows again, since the table no longer has them")
            return False
        self._ledger.claim(entry, self._place)
        self._cluster.say(f"{output.title} is skipped: {why}")
        return True

    def _has_same_code(self, output: Output, entry: Entry) -> bool:
        is_steady = entry.steady_code and entry.steady_code == self._steady_code.get(output.name)
        return entry.code == self._code[output.name] or bool(is_steady and self._is_unfinished(entry))

    def skips_update(self, output: Output) -> bool:
        """Whether an earlier run did this write from an input that it then changed."""
        now, has_changed = self._inputs[output.name], False
        for entry in self._ledger.unclaimed(output.name):
            names = now.keys() | entry.inputs.keys()
            overtaken = self._ledger.overtaken(entry, names)
            # One that has been written by other means since is simply a new input.
            if not overtaken or not all(
                self._fingerprints[output.name].is_from(name, self._ledger.of(name)[-1].stamp)
                for name in overtaken
            ):
                continue
            same_inputs = all(now.get(name, 0) == entry.inputs.get(name, 0) for name in names - overtaken)
            if entry.appends == output.appends and same_inputs and self._has_same_code(output, entry):
                why = "an earlier run finished it with the same code, and then changed its input"
                if is_skipped := self._skips(output, entry, f"{why}. A new checkpoint would apply it again"):
                    self._steps |= Counter(entry.steps)
                return is_skipped
            has_changed = True
        self._refuse_second_update(output)
        if has_changed:
            self._cluster.say(
                f"{output.title} is applied to what an earlier run wrote: its code or an input has changed"
            )
        return False

    def _refuse_second_update(self, output: Output) -> None:
        """Where the records have passed through the script, an update looks the same as the next one."""
        for entry in self._ledger.unclaimed(output.name)[:1] if output.name in self._seen else ():
            replaces = not (entry.appends or output.appends)
            is_other = entry.code != self._code[output.name]
            if replaces and is_other and entry.was_seen and self._is_unfinished(entry):
                raise UsageError(
                    f"{output.title} may apply an update twice: the run that this one resumes read that "
                    "output and then replaced it, and the script has now read the new records. To go on, "
                    "take this write out of the script; to apply it all the same, delete "
                    f"{self._ledger.folder}/{entry.commit}.json"
                )

    def run_for(self, output: Output, stack: ExitStack) -> ActionRun:
        may_replace = any(not each.appends for each in self._ledger.unclaimed(output.name))
        is_read = output.name in self._ledger.read or output.name in self._seen
        return ActionRun(self._cluster, stack, self.commit, may_replace, is_read)

    def count_steps(self) -> None:
        """Later jobs find their work by how often each name has been used, skipped writes included."""
        self._steps |= self._uses - self._uses_before
        self._uses |= self._uses_before + self._steps

    def skips_append(self, output: Output, run: ActionRun) -> bool:
        earlier = [each for each in self._ledger.unclaimed(output.name) if each.appends and output.appends]
        same = next((each for each in earlier if each.rows == run.entry_fields["rows"]), None)
        if same is None and (steady := run.entry_fields.get("steady_rows")) is not None:
            same = next((x for x in earlier if x.steady_rows == steady and self._is_unfinished(x)), None)
        if same is None and output.name in self._knows_tables:
            # No work on a table's rows is kept, so its ids and times of day come out new.
            made = self._code[output.name], self._inputs[output.name]
            same = next((each for each in earlier if (each.code, each.inputs) == made), None)
        if same:
            return self._skips(output, same, "an earlier run appended the same input")
        if earlier:
            self._cluster.say(f"{output.title} appends its rows, which differ from those of an earlier run")
        return False

    def entry(self, output: Output, run: ActionRun) -> Entry:
        name, checkpoint = output.name, self._cluster.checkpoint
        return Entry(
            name,
            output.appends,
            self._code[name],
            self._inputs[name],
            runs={self._ledger.run: self._place},
            steps=dict(self._steps),
            run_number=checkpoint.number if checkpoint else 0,
            was_seen=name in self._seen,
            steady_code=self._steady_code.get(name),
            **run.entry_fields,
        )

    def note_done(self, note: Note) -> None:
        if self._cluster.checkpoint:
            self._ledger.add(note)
        else:
            for entry in note["entries"]:
                if not entry["appends"]:
                    self._ledger.forget(self._ledger.of(entry["name"]))
