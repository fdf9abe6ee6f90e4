"""Random jobs, and scripts that run one after another."""

from dataclasses import dataclass, field
from random import Random
from typing import Literal

import msgspec

from adryad.graph.layout import FILE, Division, Layout, Link, Task
from adryad.graph.model import Kept, Kind, Placing
from adryad.manager.lineage import MOST_JOBS
from adryad.wire.messages import Package, Submit
from simulation import oracle
from simulation.computing import ALWAYS, Program

Action = Literal["collect", "stream", "keep"]
PYTHON = "3.14"
PACKAGE = Package("numpy", "2.0")


@dataclass
class Plan:
    action: Action
    submit: Submit
    answer: oracle.Answer
    random: bool
    vertices: int
    is_sorted: bool
    releases: list[int] = field(default_factory=list)  # Earlier jobs that the script drops after this one.
    unpersists: list[int] = field(default_factory=list)  # And those that it drops while this one runs.
    overlaps_next: bool = False


def _outputs_of(plan: Plan | None) -> tuple[Kept, ...]:
    return tuple([Kept(plan.submit.job, place) for place in range(len(plan.answer))]) if plan else ()


class _Graph:
    """Grows by one stage at a time. `last` is the stage that the next one reads."""

    def __init__(self, writer: Writer, reads: Plan | None, table: Plan | None, widest: int) -> None:
        self.chance, self.causes, self.disks = writer.chance, writer.causes, writer.disks
        self.traits, self.widest = writer.traits, widest
        self.layout = Layout([], [], [])
        self.programs: list[Program] = []
        self.random = bool(reads and reads.random)
        self.record_bytes = self.chance.choice([10, 10, 500_000])
        if "rewrites" in self.traits:
            self.record_bytes = self.chance.choice([10, 500_000, 5 << 20, 100 << 20])
        self.table = _outputs_of(table)
        self.last = self._stage(len(reads.answer)) if reads else self._source(4)
        for kept, target in zip(_outputs_of(reads), self.last, strict=False):
            self.layout.links.append(Link([], [target], kept=(kept,)))
        if not reads and self.chance.random() < 0.25:
            self._place_on_disks()

    def _width(self) -> int:
        return self.chance.randint(1, self.widest)

    def _stage(self, width: int, makes: int = 0) -> list[int]:
        chance, layout = self.chance, self.layout
        program = Program(width, chance.choice([0.002, 0.1, 0.3, 0.6]), self.record_bytes, makes)
        if "random" in self.traits and chance.random() < 0.5:
            program.random = self.random = True
            self.causes.add("random")
        if "flaky" in self.traits and chance.random() < 0.3:
            program.raises_at, program.raises_for = chance.randrange(width), 1
            self.causes.add("flaky")
        layout.tasks += [Task(len(layout.stages), bytes([index])) for index in range(width)]
        layout.stages.append(f"stage {len(layout.stages)}")
        self.programs.append(program)
        return list(range(len(layout.tasks) - width, len(layout.tasks)))

    def _source(self, makes: int) -> list[int]:
        if "rewrites" not in self.traits or self.chance.random() < 0.5:
            return self._stage(self._width(), makes)
        side = self._stage(1, makes=2) if self.chance.random() < 0.3 else []
        splits = self._stage(self._width(), self.chance.choice([3, 8, 12]))
        self.programs[-1].seconds = self.chance.choice([0.6, 1.5])
        self._divide(splits, Division(by_item=True))
        if side:
            self._link(side, splits, "broadcast")
        return splits

    def _divide(self, tasks: list[int], division: Division) -> None:
        self.causes.add("divisible")
        for task in tasks:
            self.layout.tasks[task].division = division

    def _place_on_disks(self) -> None:
        if only_there := self.chance.random() < 0.5:
            self.causes.add("only there")
        for task in self.last:
            disks = tuple(self.chance.sample(self.disks, min(len(self.disks), self.chance.randint(1, 2))))
            self.layout.tasks[task].placing = Placing(self.record_bytes * 40, disks, only_there, "a host")

    def _link(self, sources: list[int], targets: list[int], kind: Kind, *, may_pipe: bool = True) -> None:
        transport: str | None = FILE
        may_pipe &= not any(self.layout.tasks[end[0]].division for end in (sources, targets))
        if may_pipe and "pipes" in self.traits and not self.layout.tasks[sources[0]].placing:
            transport = self.chance.choice([FILE, "tcp", "tcp", None])
        self.layout.links.append(Link(sources, targets, transport, transport == "tcp", kind))

    def shuffle(self) -> None:
        self._link(self.last, targets := self._stage(self._width()), "shuffle")
        self.last = targets

    def gather(self) -> None:
        self._link(self.last, targets := self._stage(1), "direct")
        self.last = targets

    def pointwise(self) -> None:
        targets = self._stage(len(self.last))
        for source, target in zip(self.last, targets, strict=True):
            self._link([source], [target], "direct")
        self.last = targets

    def broadcast(self) -> None:
        """As in a sort, or a join with a small table or with persisted records."""
        if self.table and self.chance.random() < 0.5:
            self.pointwise()
            self.layout.links.append(Link([], self.last, kind="broadcast", kept=self.table))
            return
        side = self._stage(1, makes=2)
        if self.chance.random() < 0.6:
            self._link(self.last, side, "direct")
        self.pointwise()
        self._link(side, self.last, "broadcast")

    def join(self) -> None:
        other = self._source(3)
        self.shuffle()
        self._link(other, self.last, "shuffle")

    def limit(self) -> None:
        enough, blank = self.chance.randint(1, 10), self.random
        if "raising" in self.traits and not blank and not self.layout.links:
            # No excuse is noted: it fails the job only if the oracle finds that its records are needed.
            self.programs[-1].raises_at, self.programs[-1].raises_for = len(self.last) - 1, ALWAYS
        targets = self._stage(self.chance.randint(1, 2))
        self.programs[-1].limit, self.programs[-1].blank = enough, blank
        self.layout.links.append(Link(self.last, targets, kind="broadcast", enough=enough, spans=True))
        self.last = targets

    def replicas(self) -> None:
        targets = self._stage(2)
        self._link(self.last, targets, "shuffle", may_pipe=False)
        for target in targets:
            self.layout.tasks[target].placing = Placing(apart=targets[0], once=True)
        self.last = targets

    def _sized_link(self, sources: list[int], targets: list[int], buckets: int) -> Link:
        fit = self.record_bytes * self.chance.choice([1, 2, 5])
        self.layout.links.append(link := Link(sources, targets, kind="shuffle", buckets=buckets, fit=fit))
        return link

    def _program_of(self, tasks: list[int]) -> Program:
        return self.programs[self.layout.tasks[tasks[0]].stage]

    def sized(self) -> None:
        targets = self._stage(self.chance.randint(1, 2))
        self._sized_link(self.last, targets, self.chance.randint(2, 5))
        self._divide(targets, Division(by_key=True))
        self.last = targets

    def hot_join(self) -> None:
        chance, sides = self.chance, [self.last, self._stage(self.chance.randint(1, 2), makes=1)]
        targets = self._stage(chance.randint(1, 2))
        self.programs[-1].role = "join"
        self.programs[-1].probe = probe = chance.randrange(2)
        buckets = chance.choice([1, 3, 4])
        for sources in reversed(sides) if probe else sides:
            self._program_of(sources).partitioning = "by hot key"
            link = self._sized_link(sources, targets, buckets)
            if buckets == 1 and sources is not self.last:
                link.fit = 0
        self._divide(targets, Division(by_key=buckets > 1, sides=[probe]))
        self.last = targets

    def sort(self) -> None:
        sample = self._stage(1)
        self.programs[-1].role = "sample"
        self._link(self.last, sample, "direct", may_pipe=False)
        self.pointwise()
        self.programs[-1].partitioning = "by range"
        self._link(sample, self.last, "broadcast")
        self.sized()
        self.programs[-1].role, self.programs[-1].random = "sort", False
        self._divide(self.last, Division(by_key=True, sides=[0], sorts=True))

    def tree(self) -> None:
        chance = self.chance
        if chance.random() < 0.6:
            self._link(self.last, wide := self._stage(chance.randint(5, 9)), "shuffle")
            self.last = wide
        if chance.random() < 0.4:
            self.sized()
        else:
            targets = self._stage(chance.randint(1, 2))
            self._link(self.last, targets, "shuffle" if targets[1:] else "direct", may_pipe=False)
            self.last = targets
        link = self.layout.links[-1]
        link.merge, link.commutative = Task(len(self.programs), b"\0"), chance.random() < 0.5
        self.programs[-1].role = "combine" if link.commutative else "map"
        self.layout.stages.append("merge")
        self.programs.append(Program(1, chance.choice([0.002, 0.3]), self.record_bytes // 2, role="merge"))

    def calls(self) -> None:
        """A step with limits over the whole cluster, or one that needs seats or GPUs."""
        chance = self.chance
        self._link(self.last, targets := self._stage(self._width()), "shuffle", may_pipe=False)
        self.last, program = targets, self.programs[-1]
        program.concurrency, program.rate = chance.choice([(1, 0), (3, 0), (0, 5), (0, 0)])
        seats = chance.randint(0, 2)
        placing = Placing(gpus=chance.randint(0, 1), seat="model" * bool(seats), seats=seats)
        for target in targets:
            self.layout.tasks[target].placing = placing

    def grow(self, stages: int) -> None:
        ways = [self.shuffle, self.shuffle, self.pointwise, self.gather, self.broadcast, self.join]
        ways += [self.limit, self.replicas, self.calls]
        if "rewrites" in self.traits:
            ways += [self.sized, self.hot_join, self.sort, self.tree, self.tree] * 2
        for way in self.chance.choices(ways, k=stages):
            way()
        if "raising" in self.traits and self.chance.random() < 0.3:
            program = self._program_of(self.last)
            program.raises_at, program.raises_for = 0, ALWAYS
            self.causes.add("raising")
        self.layout.links += [Link([source], []) for source in self.last]

    @property
    def is_sorted(self) -> bool:
        return self._program_of(self.last).role == "sort"


class Writer:
    """Writes the scripts of one run, and notes in `causes` what in them could excuse a failure."""

    def __init__(self, chance: Random, causes: set[str], disks: list[str]) -> None:
        self.chance, self.causes, self.disks = chance, causes, disks
        odds = {"random": 0.55, "flaky": 0.12, "raising": 0.1, "pipes": 0.35, "imports": 0.3, "rewrites": 0.6}
        self.traits = {trait for trait, share in odds.items() if chance.random() < share}
        self._answers: dict[int, oracle.Answer] = {}

    def script(self) -> list[Plan]:
        chance = self.chance
        luck, plans = chance.random(), []
        kept: Plan | None = None
        table: Plan | None = None  # Persisted once, and read by any later job.
        if long := luck < 0.04:
            self.causes.add("long chain")
        for _ in range(MOST_JOBS + chance.randint(1, 3) if long else chance.randint(1, 3) * (luck < 0.3)):
            plans.append(
                plan := self._plan("keep", kept, table or kept, 2 if long else 3, chance.randint(0, 2 - long))
            )
            if kept and chance.random() < (0.97 if long else 0.6):
                plan.releases.append(kept.submit.job)
            elif kept:
                table = kept
            kept = plan
        for _ in range(chance.randint(1, 2) if kept else 1):
            widest = 12 if chance.random() < 0.04 else 4
            plans.append(
                self._plan(
                    chance.choice(["collect", "stream"]), kept, table or kept, widest, chance.randint(0, 3)
                )
            )
            plans[-1].overlaps_next = chance.random() < 0.5
        if kept and chance.random() < 0.3:
            self.causes.add("unpersist")
            plans[-1].unpersists.append(kept.submit.job)
        return plans

    def _plan(self, action: Action, reads: Plan | None, table: Plan | None, widest: int, stages: int) -> Plan:
        graph = _Graph(self, reads, table, widest)
        graph.grow(stages)
        number = len(self._answers) + 1
        self._answers[number] = answer = oracle.answer(graph.layout, graph.programs, self._answers)
        if None in answer:
            self.causes.add("raising")
        window = self.chance.randint(1, 3) if action == "stream" else None
        code = msgspec.msgpack.encode(graph.programs)
        submit = Submit(number, graph.layout.encode(), code, window, action == "keep", PYTHON)
        if "imports" in self.traits:
            submit.packages, submit.modules = [PACKAGE], f"modules {number % 2}"
            submit.archive = submit.modules.encode()
        return Plan(action, submit, answer, graph.random, len(graph.layout.tasks), graph.is_sorted)
