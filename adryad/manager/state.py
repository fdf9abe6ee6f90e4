"""What the manager knows of a job's vertices and channels.

The facts are each vertex's winning attempt, and which daemons hold what it wrote. All the counts follow from
these: `progress.py` keeps them up as vertices finish, and `recovery.py` works them out afresh after a fault.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from adryad.graph.layout import FILE, Link, Task
from adryad.manager.pool import Machine
from adryad.wire.messages import Failure, Finished, Part

if TYPE_CHECKING:
    from adryad.manager.job import Job

_DIGEST_MASK = (1 << 63) - 1


@dataclass(eq=False, slots=True)
class Stage:
    name: str
    quick: bool = False  # Whether its last attempt took next to no time.
    written: int = 0
    timings: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=31))  # Seconds and bytes.


@dataclass(eq=False, slots=True)
class Product:
    """What one vertex stores for one bundle."""

    vertex: "Vertex"
    bundles: list["Bundle"]  # Its own, then those of later jobs that read it.
    part: Part | None = None  # Stays known when its files are gone.
    holders: tuple[Machine, ...] = ()
    losses: int = 0

    @property
    def mark(self) -> int:
        """Its share of a bundle's digest. Python hashes tuples of numbers alike in every process."""
        return hash((self.vertex.gang.job.number, self.vertex.number, self.part.digest)) if self.part else 0

    @property
    def is_needed(self) -> bool:
        return any(bundle.unread for bundle in self.bundles)

    def located(self) -> Part:
        assert self.part
        places = tuple([holder.offer.place for holder in reversed(self.holders) if holder.offer.place])
        return replace(self.part, places=places) if places else self.part


@dataclass(eq=False, slots=True)
class Bundle:
    job: "Job"
    number: int
    link: Link
    sources: list["Vertex"]
    targets: list["Vertex"]
    products: list[Product] = field(default_factory=list)  # Pipes have none.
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

    @property
    def transport(self) -> str:
        return self.link.transport or FILE

    @property
    def digest(self) -> int:
        return self.marks & _DIGEST_MASK

    def in_use(self) -> list[Product]:
        return self.products if self.cut_at is None else self.products[: self.cut_at]

    def find_cut(self) -> tuple[int | None, Product | None]:
        """Where the first products have enough records, or else the first that has yet to be made."""
        records = 0
        for count, product in enumerate(self.products if self.link.enough else (), 1):
            if not product.part:
                return None, product
            if (records := records + product.part.records) >= (self.link.enough or 0):
                return count, None
        return None, None

    def recount(self) -> None:
        self.cut_at = self.find_cut()[0]
        self.marks = sum([product.mark for product in self.in_use()])
        self.unwritten = sum([not product.holders for product in self.in_use()])
        self.moved()

    def moved(self) -> None:
        self.listing = self.bytes_at = None

    def sizes(self) -> dict[Machine, int]:
        """The bytes that each daemon holds for one reader."""
        if self.bytes_at is None:
            self.bytes_at = {}
            readers = len(self.targets) if self.link.spans else self.link.ports
            for product in self.in_use():
                for holder in product.holders:
                    size = product.part.size // readers if product.part else 0
                    self.bytes_at[holder] = self.bytes_at.get(holder, 0) + size
        return self.bytes_at


@dataclass(eq=False, slots=True)
class Vertex:
    number: int
    stage: Stage
    task: Task
    gang: "Gang"
    inputs: list[tuple[Bundle, int]] = field(default_factory=list)  # Each with this vertex's place in it.
    outputs: list[tuple[Bundle, Product | None]] = field(default_factory=list)
    won: Finished | None = None


@dataclass(eq=False, slots=True)
class Gang:
    """Vertices that start, fail and finish together. Most gangs have one."""

    job: "Job"
    number: int
    members: list[Vertex] = field(default_factory=list)
    won_on: int | None = None  # The basis of its winning attempts.
    wanted: bool = False  # It has to run, or is running.
    stale: bool = False  # What it read has since been made again, differently.
    waiting_for: int = 0  # Stored bundles that are not whole, and the client if it lags.
    queued: bool = False
    earliest: float = 0.0  # When it became ready.
    patience: float = 0.0  # How long it waits for a daemon near its input.
    size: int = 0
    promised: Machine | None = None  # Where its input is being fetched to.
    tries: tuple["Try", ...] = ()  # A second one is a backup.
    failures: int = 0
    mishaps: int = 0  # Tries that ended through no fault of its own.
    avoid: tuple[Machine, ...] = ()
    verdict: Failure | None = None  # A failure that matters only if its output turns out to be needed.

    def stored_inputs(self) -> list[Bundle]:
        return [each for vertex in self.members for each, _ in vertex.inputs if not each.link.streams]

    def products(self) -> Iterator[Product]:
        return (product for vertex in self.members for _, product in vertex.outputs if product)

    def basis(self) -> int:
        """A digest of all that it reads."""
        return hash(tuple([bundle.digest for bundle in self.stored_inputs()]))


@dataclass(eq=False, slots=True)
class Try:
    """One run of a gang."""

    gang: Gang
    basis: int
    began: float
    attempts: dict[Vertex, "Attempt"] = field(default_factory=dict)
    broke_at: float | None = None  # When one of its pipes broke, for a cause that is not known yet.


@dataclass(eq=False, slots=True)
class Attempt:
    number: int
    vertex: Vertex
    machine: Machine
    within: Try
    finished: Finished | None = None
    failure: Failure | None = None

    @property
    def is_running(self) -> bool:
        return self.finished is None and self.failure is None
