"""One action's writes, beside the ledger of those that earlier runs finished."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

import xxhash

from adryad.client.cluster import Cluster
from adryad.query.outputs import Output, Turn
from adryad.query.plan_prints import PlanPrints
from adryad.query.write_ledger import Entry, ledger_of
from adryad.storage.commit_log import Note


class Resumption:
    def __init__(self, outputs: Sequence[Output], cluster: Cluster) -> None:
        self._cluster, self._ledger = cluster, ledger_of(cluster.checkpoint)
        self.commit, self._place = self._ledger.name_commit(time.time_ns()), next(self._ledger.places)
        self._uses = cluster.checkpoint._seen if cluster.checkpoint else Counter()
        self._uses_before = self._uses.copy()
        self._steps: Counter[str] = Counter()
        self._prints = {each.name: PlanPrints(each, bool(cluster.checkpoint)) for each in outputs}
        self._inputs = {name: dict(each.inputs) for name, each in self._prints.items()}
        read = {name for inputs in self._inputs.values() for name in inputs}
        if cluster.checkpoint:
            self._ledger.read |= read
        # Without a checkpoint only this action can be resumed, so only its own outputs can overtake it.
        has_use = cluster.checkpoint or read & self._prints.keys()
        self._code = {name: each.code() if has_use else "" for name, each in self._prints.items()}
        for output in outputs:
            if self._ledger.unclaimed(output.name) and not output.still_has(
                self._ledger.of(output.name)[-1].stamp
            ):
                self._ledger.forget(output.name)
                cluster.say(f"{output.title} is not as an earlier run left it, so it is written again")
        self._knows_tables = set()
        for output in outputs:
            prints = self._prints[output.name]
            # Only a write that cannot be repeated repays a look at the rows of other tables.
            if read & self._prints.keys() or (output.appends and cluster.checkpoint):
                self._inputs[output.name] |= (versions := prints.table_versions(but=self._prints.keys()))
                if versions and all(versions.values()):
                    self._knows_tables.add(output.name)
            self._inputs[output.name] |= self._logged_versions(prints)

    def _logged_versions(self, prints: PlanPrints) -> dict[str, str]:
        """An output that is written again gets new times, but is the same if it is made in the same way."""
        versions = {}
        for name in prints.inputs:
            if (entries := self._ledger.of(name)) and prints.is_from(name, entries[-1].stamp):
                made = [(each.code, sorted(each.inputs.items()), each.rows) for each in entries]
                versions[name] = xxhash.xxh3_128_hexdigest(ascii(made).encode())
        return versions

    def _skip(self, entry: Entry, why: str) -> None:
        self._ledger.claim(entry, self._place)
        self._cluster.say(why)

    def skips_update(self, output: Output) -> bool:
        """Whether an earlier run did this write from an input that it then changed."""
        now, has_changed = self._inputs[output.name], False
        for entry in self._ledger.unclaimed(output.name):
            names = now.keys() | entry.inputs.keys()
            overtaken = self._ledger.overtaken(entry, names)
            # One that has been written by other means since is simply a new input.
            if not overtaken or not all(
                self._prints[output.name].is_from(name, self._ledger.of(name)[-1].stamp) for name in overtaken
            ):
                continue
            same_inputs = all(now.get(name, 0) == entry.inputs.get(name, 0) for name in names - overtaken)
            if (entry.code, entry.appends) == (self._code[output.name], output.appends) and same_inputs:
                self._steps |= Counter(entry.steps)
                self._skip(
                    entry,
                    f"{output.title} is skipped: an earlier run finished it with the same code, and then "
                    "changed its input. A new checkpoint would apply it again",
                )
                return True
            has_changed = True
        if has_changed:
            self._cluster.say(
                f"{output.title} is applied to what an earlier run wrote: its code or an input has changed"
            )
        return False

    def turn(self, output: Output, stack: ExitStack) -> Turn:
        may_replace = any(not each.appends for each in self._ledger.unclaimed(output.name))
        return Turn(self._cluster, stack, self.commit, may_replace, output.name in self._ledger.read)

    def count_steps(self) -> None:
        """Later jobs find their work by how often each name has been used, skipped writes included."""
        self._steps |= self._uses - self._uses_before
        self._uses |= self._uses_before + self._steps

    def skips_append(self, output: Output, turn: Turn) -> bool:
        earlier = [each for each in self._ledger.unclaimed(output.name) if each.appends and output.appends]
        same = next((each for each in earlier if each.rows == turn.facts["rows"]), None)
        if same is None and output.name in self._knows_tables:
            # No work on a table's rows is kept, so its ids and times of day come out new.
            made = self._code[output.name], self._inputs[output.name]
            same = next((each for each in earlier if (each.code, each.inputs) == made), None)
        if same:
            self._skip(same, f"{output.title} is skipped: an earlier run appended the same input")
        elif earlier:
            self._cluster.say(f"{output.title} appends its rows, which differ from those of an earlier run")
        return same is not None

    def entry(self, output: Output, turn: Turn) -> Entry:
        name, runs = output.name, {self._ledger.run: self._place}
        return Entry(
            name, output.appends, self._code[name], self._inputs[name], runs, dict(self._steps), **turn.facts
        )

    def note_done(self, note: Note) -> None:
        if self._cluster.checkpoint:
            self._ledger.add(note)
        else:
            for entry in note["entries"]:
                if not entry["appends"]:
                    self._ledger.forget(entry["name"])
