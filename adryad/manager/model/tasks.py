"""The manager's model of a job's graph: stages, vertices, gangs, attempts, and their channels.

The basis is each vertex's winning attempt, and which daemons hold what it wrote. All the counts follow from
these: `progress.py` keeps them up as vertices finish, and `recovery.py` works them out afresh after a fault.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec.structs import astuple, replace

from adryad.graph.layout import FILE, Link, Task
from adryad.manager.model.pool import Machine
from adryad.records.batches import weight_of
from adryad.wire.messages import WHOLE_ITEM, Advanced, Failure, Finished, Part, Share, Suspect

if TYPE_CHECKING:
    from adryad.manager.model.job import Job

_DIGEST_MASK = (1 << 63) - 1
MOST_LOADS = 1 << 21
_ORDER = attrgetter("order")


@dataclass(eq=False, slots=True)
class Stage:
    """Vertices that run the same program."""

    name: str
    quick: bool = False  # Whether its last attempt took next to no time.
    written: int = 0
    running: int = 0
    vertices: int = 0  # As of the last event.
    timings: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=31))  # Seconds and bytes.


@dataclass(eq=False, slots=True)
class Product:
    """What one vertex stores for one bundle."""

    vertex: Vertex
    bundles: list[Bundle]  # Its own, then those of later jobs that read it.
    order: tuple[int, int, int]  # Its source's place in the bundle, and the start of that vertex's share.
    level: int = 0  # How many merges it has been through.
    part: Part | None = None  # Stays known when its files are gone.
    holders: tuple[Machine, ...] = ()
    losses: int = 0

    @property
    def mark(self) -> int:
        """Its share of a bundle's digest. Python hashes tuples of numbers alike in every process."""
        return hash((self.vertex.gang.job.number, self.vertex.number, self.part.digest)) if self.part else 0

    @property
    def is_needed(self) -> bool:
        return any(bundle.unread or bundle.is_evidence for bundle in self.bundles)

    def load(self, ports: range) -> int:
        """What these ports hold; or, if it was not weighed, something in proportion."""
        if self.part and self.part.loads:
            return sum(memoryview(self.part.loads).cast("Q")[ports.start : ports.stop])
        bundle = self.bundles[0]
        return sum(bundle.loads()[ports.start : ports.stop]) // len(bundle.products)

    def located(self) -> Part:
        assert self.part
        places = tuple([holder.offer.place for holder in reversed(self.holders) if holder.offer.place])
        return replace(self.part, places=places, loads=b"") if places or self.part.loads else self.part


@dataclass(eq=False, slots=True)
class Tree:
    """How the merging of one bundle stands. Losing this costs only some merges."""

    gathering: dict[object, tuple[list[Product], int]] = field(default_factory=dict)  # With their bytes.
    # Bytes in and out, by level.
    shrinkage: tuple[list[int], ...] = field(default_factory=lambda: ([0, 0], [0, 0]))
    levels_done: int = 0


@dataclass(eq=False, slots=True)
class Bundle:
    """Channels from each of some vertices to each of some others. A whole shuffle is one bundle."""

    job: Job
    number: int
    link: Link
    sources: list[Vertex]
    targets: list[Vertex]
    output: int | None = None  # Its place among the job's outputs.
    unwritten: int = 0  # Products that its readers need, and no daemon holds.
    unread: int = 0  # Readers that have yet to finish. The client is one.
    marks: int = 0
    cut_at: int | None = None  # How many products hold `link.enough` records, once that is known.
    listing: bytes | None = None
    bytes_at: dict[Machine, int] | None = None
    announced: bool = False
    consumed: bool = False
    prefetched: int = 0  # How many products were written when readers' daemons were last told of them.
    spread: dict[Machine, Machine | None] | None = None  # Whom each has a broadcast from.
    feeds_merge: bool = False
    is_evidence: bool = False  # It is the input of the vertex that failed the job.
    tree: Tree | None = None
    _products: list[Product] = field(default_factory=list)  # Pipes have none.
    _is_tidy: bool = True
    _loads: list[int] | None = None
    _size: int | None = None
    _weight: int = 0

    @property
    def products(self) -> list[Product]:
        """In order. Those that a merge has taken over are dropped only now, so that rewrites stay cheap."""
        if not self._is_tidy:
            self._products = sorted([each for each in self._products if self in each.bundles], key=_ORDER)
            self._is_tidy = True
        return self._products

    def add(self, product: Product, *, in_order: bool = False) -> None:
        self._products.append(product)
        self._is_tidy &= in_order
        self.moved()

    def ports_read(self, place: int, share: Share | None) -> range:
        if self.feeds_merge or self.link.kind == "broadcast":
            return range(self.link.ports)
        ports = range(place * self.link.buckets, (place + 1) * self.link.buckets)
        return ports[share.low : share.high] if share and share.high and self.link.fit else ports

    def weighs(self, product: Product) -> bool:
        """Whether its writer is to report each port's load. Of very many sources, a sample does."""
        stride = 1 + len(self.link.sources) * self.link.ports // MOST_LOADS
        return self.link.fit > 0 and (product.level > 1 or product.order[0] % stride == 0)

    def loads(self) -> list[int]:
        """For each port. Adding all ports at once, as one long number, keeps this linear in the sources."""
        if self._loads is None:
            parts = [each.part for each in self.products if each.part]
            total = sum([int.from_bytes(part.loads, "little") for part in parts])
            loads = memoryview(total.to_bytes(8 * self.link.ports, "little")).cast("Q").tolist()
            # Sources that were not weighed are taken to be like those that were.
            weighed = sum([part.size for part in parts if part.loads])
            self._loads = [
                load * self.size // weighed if weighed else self.size // len(loads) for load in loads
            ]
            self._weight = sum(self._loads)
        return self._loads

    @property
    def size(self) -> int:
        if self._size is None:
            self._size = sum([each.part.size for each in self.in_use() if each.part])
        return self._size

    @property
    def weight(self) -> int:
        if self.link.fit:
            return self._weight if self.loads() else 0
        return weight_of(sum([each.part.records for each in self.products if each.part]), self.size)

    @property
    def transport(self) -> str:
        return self.link.transport or FILE

    @property
    def digest(self) -> int:
        return self.marks & _DIGEST_MASK

    def in_use(self) -> list[Product]:
        return self.products if self.cut_at is None else self.products[: self.cut_at]

    def find_cut(self) -> tuple[int | None, Product | None]:
        """How many of the first products surely have enough records, and the first of them yet to be made."""
        records, awaited = 0, None
        for count, product in enumerate(self.products if self.link.enough else (), 1):
            if not product.part:
                awaited = awaited or product
            elif (records := records + product.part.records) >= (self.link.enough or 0):
                return count, awaited
        return None, awaited

    def recount(self) -> None:
        self.cut_at = self.find_cut()[0]
        self.marks = sum([product.mark for product in self.in_use()])
        self.unwritten = sum([not product.holders for product in self.in_use()])
        self.moved()

    def moved(self) -> None:
        self.listing = self.bytes_at = self._loads = self._size = None

    def sizes(self) -> dict[Machine, int]:
        """The bytes that each daemon holds."""
        if self.bytes_at is None:
            self.bytes_at = {}
            for product in self.in_use():
                for holder in product.holders:
                    size = product.part.size if product.part else 0
                    self.bytes_at[holder] = self.bytes_at.get(holder, 0) + size
        return self.bytes_at


@dataclass(eq=False, slots=True)
class Vertex:
    """One task of a stage."""

    number: int
    stage: Stage
    task: Task
    gang: Gang
    inputs: list[tuple[Bundle, int]] = field(default_factory=list)  # Each with this vertex's place in it.
    outputs: list[tuple[Bundle, Product | None]] = field(default_factory=list)
    won: Finished | None = None
    share: Share | None = None

    def could_report(self, report: Finished) -> bool:
        """Whether the rewrites can trust its numbers."""
        if report.reached is not None:
            low, stop = (self.share.low, self.share.stop) if self.share else (0, WHOLE_ITEM)
            if not (self.task.division and self.task.division.by_item and low < report.reached < stop):
                return False
        return len(report.parts) == len(self.outputs) and all(
            len(part.loads) in (0, 8 * bundle.link.ports)
            for (bundle, _), part in zip(self.outputs, report.parts, strict=True)
        )

    def input_bytes(self) -> int:
        share, placing = self.share, self.task.placing
        size = placing.size if placing else 0
        if share and share.stop:
            size = size * (share.stop - share.low) // WHOLE_ITEM
        for bundle, place in self.inputs:
            ports = bundle.ports_read(place, share)
            if bundle.link.fit and not bundle.feeds_merge and (whole := bundle.weight):
                size += bundle.size * sum(bundle.loads()[ports.start : ports.stop]) // whole
            else:
                all_ports = len(bundle.targets) if bundle.link.spans else bundle.link.ports
                size += bundle.size * len(ports) // all_ports
        return size


@dataclass(eq=False, slots=True)
class Gang:
    """Vertices that start, fail and finish together. Most gangs have one."""

    job: Job
    number: int
    members: list[Vertex] = field(default_factory=list)
    won_on: int | None = None  # The basis of its winning attempts.
    wanted: bool = False  # It has to run, or is running.
    stale: bool = False  # What it read has since been made again, differently.
    waiting_for: int = 0  # Stored bundles that are not whole, and the client if it lags.
    queued: bool = False
    rank: int = 0  # Lower ones run first. A vertex that was added has that of its original.
    sized: bool = False
    earliest: float = 0.0  # When it became ready.
    locality_wait: float = 0.0  # How long it waits for a daemon near its input.
    size: int = 0
    promised: Machine | None = None  # Where its input is being fetched to.
    tries: tuple[Try, ...] = ()  # A second one is a backup.
    failures: int = 0
    mishaps: int = 0  # Tries that ended through no fault of its own.
    avoid: tuple[Machine, ...] = ()
    suspects: dict[tuple[str, int], Suspect] | None = None  # By step and record, once a worker has died.
    fruitless: int = 0
    verdict: Failure | None = None  # A failure that matters only if its output turns out to be needed.

    def stored_inputs(self) -> list[Bundle]:
        return [each for vertex in self.members for each, _ in vertex.inputs if not each.link.streams]

    def products(self) -> Iterator[Product]:
        return (product for vertex in self.members for _, product in vertex.outputs if product)

    def basis(self) -> int:
        """A digest of all that it reads."""
        first = self.members[0]
        # After a journal was cut short, an added vertex's number may have gone to another.
        added = (self.rank, first.task.stage, *astuple(first.share)) if first.share else ()
        return hash((*[bundle.digest for bundle in self.stored_inputs()], *added))


@dataclass(eq=False, slots=True)
class Try:
    """One run of a gang."""

    gang: Gang
    basis: int
    began: float
    attempts: dict[Vertex, Attempt] = field(default_factory=dict)
    broke_at: float | None = None  # When one of its pipes broke, for a cause that is not known yet.


@dataclass(eq=False, slots=True)
class Attempt:
    """One run of a vertex, on one daemon."""

    number: int
    vertex: Vertex
    machine: Machine
    within: Try
    finished: Finished | None = None
    failure: Failure | None = None
    shortened: bool = False
    was_queued: bool = False
    worker: int = -1
    advanced: Advanced | None = None
    ended: float | None = None

    @property
    def is_running(self) -> bool:
        return self.finished is None and self.failure is None
