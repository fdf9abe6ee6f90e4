"""A submitted job, and the client that it belongs to."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from adryad.graph.gangs import arrange
from adryad.graph.layout import Layout, Link
from adryad.manager.model.pool import Machine, Peer
from adryad.manager.model.ready import Ready
from adryad.manager.model.tasks import Attempt, Bundle, Gang, Product, Stage, Vertex
from adryad.wire import counters
from adryad.wire.messages import DeadLetters, Ended, Line, Stats, Submit

MOST_LINES = 200  # Of the log, in one event.
LONGEST_LINE = 500


@dataclass(eq=False)
class Client:
    name: str
    peer: Peer | None = None
    given_up_at: float | None = None  # If it has not connected again by then.
    archive: bytes = b""  # That of its last job.
    running: int = 0
    jobs: dict[int, Job] = field(default_factory=dict)  # Until released.


@dataclass
class Unreported:
    """What has changed since a job's last event."""

    attempts: dict[Attempt, None] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    reported_at: float = 0.0
    vertices: int = 0  # How many of the job's have been counted, and below, how many of its bundles.
    bundles: int = 0

    def add_line(self, at: float, text: str) -> None:
        self.lines.append(Line(at, text[:LONGEST_LINE]))
        del self.lines[:-MOST_LINES]


class Job:
    def __init__(self, client: Client, submit: Submit, workers: int, earlier: Mapping[int, Job]) -> None:
        self.number, self.client, self.submit = submit.job, client, replace(submit, layout=b"")
        self.weight = len(submit.layout) + len(submit.code)
        self.has_code = True
        layout = Layout.decode(submit.layout)
        self._tasks = layout.all_tasks()
        arrangement = arrange(layout, workers)
        self.notices = arrangement.notices
        self.gangs = [Gang(self, number, rank=number) for number in range(len(arrangement.gangs))]
        self.stages = [Stage(name) for name in layout.stages]
        gang_of = {
            task: gang for gang, held in zip(self.gangs, arrangement.gangs, strict=True) for task in held
        }
        self.vertices = [
            Vertex(number, self.stages[task.stage], task, gang_of[number])
            for number, task in enumerate(layout.tasks)
        ]
        self.apart: dict[int, list[Vertex]] = {}
        for vertex in self.vertices:
            vertex.gang.members.append(vertex)
            if (placing := vertex.task.placing) and placing.apart is not None:
                self.apart.setdefault(placing.apart, []).append(vertex)
        self.bundles = [self._connect(number, link) for number, link in enumerate(layout.links)]
        self.outputs = [bundle for bundle in self.bundles if not bundle.targets]
        for place, bundle in enumerate(self.outputs):
            bundle.output = place
        self.shuffles = [bundle for bundle in self.bundles if bundle.link.kind == "shuffle"]
        self.once_piped = {task for held in arrangement.gangs if len(held) > 1 for task in held}

        read = dict.fromkeys([kept.job for link in layout.links for kept in link.kept])
        self.reads_missing_job = not all(number in earlier for number in read)
        self.needs = [] if self.reads_missing_job else [earlier[number] for number in read]
        self.needed_by: dict[Job, None] = {}
        self.is_cut_off = False  # Its outputs cannot be made again: what they were made from is forgotten.
        self.seen = False  # The script has results that were made from its outputs.
        self.released = False
        self.outcome: Ended | None = None

        self.ready = Ready(self.gangs)
        self.read = 0  # How many outputs the client has read.
        self.unfinished = self.stale = self.running = self.attempts = self.backups = 0
        self.began = 0.0
        self.spent: deque[Product] = deque()  # Read by all, but kept in case of a fault.
        self.spent_bytes = 0
        self.barred: dict[Machine, str] = {}  # With the reason, which is empty until it has answered.
        self.loaded_on: dict[Machine, dict[int, bytes]] = {}  # Each with the listings that it has.
        self.replicas_on: dict[Vertex, Machine] = {}
        self.refinements: Counter[str] = Counter()
        self.seats: dict[str, dict[Machine, tuple[int, dict[int, int]]]] = {}  # With the attempts in them.
        self.dead_letter_counts: Counter[str] = Counter()  # For each quarantine.
        self.uncollected: dict[str, Product] = {}  # Files of quarantined records, by address.
        self.quarantine = Bundle(self, -1, Link([], []), [], [], unread=1)  # What those are products of.
        self.unreported = Unreported()
        self.said: set[str] = set()
        self.stranded_at: float | None = None

    def take_code(self, submit: Submit) -> None:
        self.submit, self.has_code = replace(self.submit, code=submit.code, archive=submit.archive), True
        for task, whole in zip(self._tasks, Layout.decode(submit.layout).all_tasks(), strict=False):
            task.argument = whole.argument

    def _connect(self, number: int, link: Link) -> Bundle:
        sources, targets = ([self.vertices[each] for each in end] for end in (link.sources, link.targets))
        bundle = Bundle(self, number, link, sources, targets)
        for place, source in enumerate(sources):
            product = None if link.streams else Product(source, [bundle], (place, 0, 0))
            source.outputs.append((bundle, product))
            if product:
                bundle.products.append(product)
        for place, target in enumerate(targets):
            target.inputs.append((bundle, place))
        return bundle

    @property
    def failed(self) -> bool:
        return bool(self.outcome and self.outcome.failure)

    @property
    def is_live(self) -> bool:
        return not self.released and not self.failed

    def holds(self, output: Bundle) -> bool:
        """Whether the output's files stay, even if no vertex is to read them."""
        return self.is_cut_off or not (self.released or output.consumed)

    def paced(self, output: int) -> list[Gang]:
        """The gangs that make this output and nothing else. Any other may be needed for an earlier one."""
        sources = self.outputs[output].sources if self.submit.window and output < len(self.outputs) else ()
        # No output is announced until the stale gangs have run again, so they cannot wait for the client.
        return [source.gang for source in sources if len(source.gang.members) == 1 and not source.gang.stale]

    def dead_letters(self) -> list[DeadLetters]:
        """In the order of the records."""
        winners = (
            [each for each in self.vertices if each.won and each.won.dead_letters]
            if self.dead_letter_counts
            else []
        )
        winners.sort(
            key=lambda each: (each.gang.rank, (each.share.low, each.share.piece) if each.share else (0, 0))
        )
        return [letters for each in winners if each.won for letters in each.won.dead_letters]

    def stats(self) -> Stats:
        """Only winning attempts count, however often a vertex ran."""
        stats = Stats(len(self.vertices), self.attempts, self.backups, refinements=dict(self.refinements))
        stats.quarantined = self.dead_letter_counts.total()
        winners = [vertex.won for vertex in self.vertices if vertex.won]
        stats.counters = counters.packed(counters.totals([won.counters for won in winners]))
        for won in winners:
            stats.reused += won.reused
            stats.spilled_bytes += won.spilled_bytes
            stats.remote_bytes += won.remote_bytes
        for vertex in dict.fromkeys([source for bundle in self.shuffles for source in bundle.sources]):
            for (bundle, _), part in zip(
                vertex.outputs, vertex.won.parts if vertex.won else (), strict=False
            ):
                if bundle.link.kind == "shuffle":
                    stats.shuffled_records += part.records
                    stats.shuffled_bytes += part.size
        # Copies of one connection, such as those in `(a * 2 >> b * 2) * 3`, count once.
        stats.shuffles = len(
            {
                (each.sources[0].stage, each.targets[0].stage, each.targets[0].inputs.index((each, 0)))
                for each in self.shuffles
            }
        )
        return stats
