"""What the manager knows of jobs and machines."""

import heapq
from dataclasses import dataclass, field

from adryad.graph.gangs import arrange
from adryad.graph.layout import FILE, Layout, Link
from adryad.wire.messages import Failure, Finished, Part, Stats, Submit

Peer = int  # A connection to a client or a daemon.


@dataclass(eq=False)
class Machine:
    peer: Peer
    host: str
    workers: int
    busy: int = 0  # Attempts sent to it and not yet reported on.


@dataclass(eq=False, slots=True)
class Stage:
    name: str
    quick: bool = False  # Whether its last attempt took next to no time.


@dataclass(eq=False, slots=True)
class Bundle:
    number: int
    link: Link
    sources: list["Vertex"]
    targets: list["Vertex"]
    parts: list[tuple[Part, Machine] | None]  # For each source, what its winning attempt wrote, and where.
    unwritten: int
    unread: int
    output: int | None = None  # Its place among the job's outputs.
    whole_prefix: int = 0  # How many sources at the start are done, and their records.
    prefix_records: int = 0

    @property
    def transport(self) -> str:
        return self.link.transport or FILE


@dataclass(eq=False, slots=True)
class Vertex:
    stage: Stage
    stage_number: int
    argument: bytes
    gang: "Gang"
    inputs: list[tuple[Bundle, int]] = field(default_factory=list)  # Each with this vertex's place in it.
    outputs: list[tuple[Bundle, int]] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Gang:
    """Vertices that start, fail and finish together. Most gangs have one."""

    number: int
    members: list[Vertex] = field(default_factory=list)
    waiting_for: int = 0  # Stored bundles that are not complete yet, and the client if it lags.
    failures: int = 0
    attempts: dict[Vertex, "Attempt"] = field(default_factory=dict)  # Of the present try.
    over: bool = False  # Finished, or not needed after all.
    verdict: Failure | None = None  # A failure that matters only if its output turns out to be needed.


@dataclass(eq=False, slots=True)
class Attempt:
    number: int
    job: "Job"
    vertex: Vertex
    machine: Machine
    finished: Finished | None = None
    failure: Failure | None = None

    @property
    def is_current(self) -> bool:
        return self.vertex.gang.attempts.get(self.vertex) is self

    @property
    def is_running(self) -> bool:
        return self.finished is None and self.failure is None


class Job:
    def __init__(self, client: Peer, submit: Submit, workers: int) -> None:
        self.number, self.client, self.code = submit.job, client, submit.code
        layout = Layout.decode(submit.layout)
        arrangement = arrange(layout, workers)
        self.notices = arrangement.notices
        self.gangs = [Gang(number) for number in range(len(arrangement.gangs))]
        stages = [Stage(name) for name in layout.stages]
        vertices: dict[int, Vertex] = {}
        for gang, members in zip(self.gangs, arrangement.gangs, strict=True):
            for member in members:
                task = layout.tasks[member]
                vertices[member] = Vertex(stages[task.stage], task.stage, task.argument, gang)
                gang.members.append(vertices[member])
        self.bundles = [_connect(number, link, vertices) for number, link in enumerate(layout.links)]
        self.outputs = [bundle for bundle in self.bundles if not bundle.targets]
        for place, bundle in enumerate(self.outputs):
            bundle.output = place
        self.window = submit.window or len(self.outputs)
        for output in range(self.window, len(self.outputs)):
            if paced := self.paced_by_client(output):
                paced.waiting_for += 1
        self.ready = [gang.number for gang in self.gangs if not gang.waiting_for]  # A heap.
        self.unfinished = len(self.gangs)
        self.running = 0
        self.machines: list[Machine] = []  # Those that have its code.
        self.ended = False
        self.stats = Stats(vertices=len(vertices), shuffles=_count_shuffles(self.bundles))

    def paced_by_client(self, output: int) -> Gang | None:
        """The gang that makes this output and nothing else. Any other may be needed for an earlier one."""
        gang = self.outputs[output].sources[0].gang if output < len(self.outputs) else None
        return gang if gang and len(gang.members) == 1 else None

    def make_ready(self, gang: Gang) -> None:
        heapq.heappush(self.ready, gang.number)

    def next_ready(self) -> Gang | None:
        while self.ready and self.gangs[self.ready[0]].over:
            heapq.heappop(self.ready)
        return self.gangs[self.ready[0]] if self.ready and not self.ended else None


def _connect(number: int, link: Link, vertices: dict[int, Vertex]) -> Bundle:
    sources, targets = [vertices[each] for each in link.sources], [vertices[each] for each in link.targets]
    bundle = Bundle(number, link, sources, targets, [None] * len(sources), len(sources), len(targets))
    for place, source in enumerate(sources):
        source.outputs.append((bundle, place))
    for place, target in enumerate(targets):
        target.inputs.append((bundle, place))
        target.gang.waiting_for += bool(sources) and not link.streams
    return bundle


def _count_shuffles(bundles: list[Bundle]) -> int:
    """Copies of one connection, such as those in `(a * 2 >> b * 2) * 3`, count once."""
    shuffles = [bundle for bundle in bundles if bundle.link.kind == "shuffle"]
    ends = {
        (each.sources[0].stage, each.targets[0].stage, each.targets[0].inputs.index((each, 0)))
        for each in shuffles
    }
    return len(ends)
