"""The real core on the clusters of the Dryad and MapReduce papers. Records are sizes, and nothing fails."""

import heapq
import itertools
import math
import multiprocessing
import random
import resource
import time
from array import array
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from adryad.graph.layout import Division, Layout, Link, Task
from adryad.graph.model import Placing
from adryad.manager.core import Event, Manager, Tick
from adryad.wire import messages as m

RACK_SIZE = 40
WORKERS = 2
BYTES_PER_SECOND = 20e6
CLIENT = -1
# From the totals in Dryad's paper: for so many inputs together, the bytes of their distinct queries.
INPUTS = 99_713
SHRINKING = [(INPUTS / 10_405, 154e9 / 10_405), (INPUTS / 217, 118e9 / 217), (INPUTS, 33.4e9)]


def distinct_bytes(inputs: float) -> float:
    """Between the paper's points, and below them, on straight lines in a log-log plot."""
    (x0, y0), (x1, y1) = SHRINKING[:2] if inputs < SHRINKING[1][0] else SHRINKING[1:]
    return float(y0 * (inputs / x0) ** (math.log(y1 / y0) / math.log(x1 / x0)))


@dataclass
class Case:
    title: str
    machines: int
    inputs: int
    input_bytes: int
    readers: int
    buckets: int = 1
    rack_size: int = RACK_SIZE
    trees: bool = False
    shrinks: bool = False

    def layout(self, chance: random.Random) -> Layout:
        def replicas() -> tuple[str, ...]:
            return tuple(f"disk{each}" for each in chance.sample(range(self.machines), 3))

        writers, readers = list(range(self.inputs)), list(range(self.inputs, self.inputs + self.readers))
        sized = self.buckets > 1
        tasks = [Task(0, b"", Placing(self.input_bytes, replicas())) for _ in writers]
        tasks += [Task(1, b"", division=Division(by_key=True) if sized else None) for _ in readers]
        shuffle = Link(writers, readers, kind="shuffle", buckets=self.buckets, fit=sized << 30)
        shuffle.merge, shuffle.commutative = Task(2, b"") if self.trees else None, True
        return Layout(["map", "reduce", "merge"], tasks, [shuffle, *(Link([each], []) for each in readers)])


class Figures(NamedTuple):
    vertices: Counter[str]
    cpu_seconds: float
    peak_mib: float
    simulated_seconds: float
    across_racks: float
    read_locally: float


class _Cluster:
    def __init__(self, case: Case) -> None:
        self.case, self.chance = case, random.Random(1)
        self.layout = case.layout(self.chance)
        self.manager = Manager()
        self.now = self.cpu = self.across_racks = 0.0
        self.events: list[tuple[float, int, int, Event]] = []
        self.order = itertools.count()
        self.inputs_behind: dict[str, int] = {}  # Of each part.
        self.listings: dict[int, tuple[Counter[int], int]] = {}  # Bytes in each rack, and inputs behind them.
        self.read_locally: dict[int, bool] = {}
        self.ended: m.Ended | None = None

    def later(self, seconds: float, sender: int, event: Event) -> None:
        heapq.heappush(self.events, (self.now + seconds, next(self.order), sender, event))

    def run(self) -> Figures:
        for n in range(self.case.machines):
            offer = m.Offer(
                f"daemon{n}", f"host{n}", WORKERS, 0, f"{n}", f"rack{n // self.case.rack_size}", f"disk{n}"
            )
            self.later(0, n + 1, m.Joined(offer))
        for event in (m.Hello("client"), m.Submit(1, self.layout.encode(), b"", keep=True), Tick()):
            self.later(0, 0 if isinstance(event, Tick) else CLIENT, event)
        while not self.ended:
            self.now, _, sender, event = heapq.heappop(self.events)
            began = time.process_time()
            outbox = self.manager.handle(sender, event, self.now)
            self.manager.take_entries()
            self.cpu += time.process_time() - began
            if isinstance(event, Tick):
                self.later(self.manager.tick_seconds, 0, event)
            for peer, message in outbox:
                if isinstance(message, m.Start):
                    self.start(peer - 1, message)
                elif isinstance(message, m.Ended):
                    self.ended = message
        assert not self.ended.failure, self.ended.failure
        vertices = Counter(each.stage.name for each in self.manager.state.jobs[1].vertices)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        local = sum(self.read_locally.values()) / len(self.read_locally)
        return Figures(vertices, self.cpu, peak, self.now, self.across_racks, local)

    def start(self, machine: int, start: m.Start) -> None:
        case, rack = self.case, machine // self.case.rack_size
        ports = case.readers * case.buckets
        if start.inlets:
            (inlet,) = start.inlets
            by_rack, inputs = self.listed(inlet)
            read = by_rack.total() * inlet.ports / ports
            self.across_racks += read - by_rack[rack] * inlet.ports / ports
        else:
            placing, inputs, read = self.layout.tasks[start.vertex].placing, 1, case.input_bytes
            holders = [int(disk.removeprefix("disk")) for disk in placing.disks] if placing else []
            self.read_locally[start.vertex] = machine in holders
            self.across_racks += read * all(each // case.rack_size != rack for each in holders)
        size = int(distinct_bytes(inputs)) if case.shrinks else int(read)
        (outlet,) = start.outlets
        loads = array("Q", [4 * size // ports] * ports).tobytes() if outlet.weighed else b""
        self.inputs_behind[address := str(start.attempt)] = inputs
        seconds = 1 + read / BYTES_PER_SECOND * self.chance.uniform(0.9, 1.1)
        self.later(
            seconds,
            machine + 1,
            m.Finished(start.attempt, [m.Part("file", address, 1, size, loads=loads)], seconds),
        )

    def listed(self, inlet: m.Inlet) -> tuple[Counter[int], int]:
        if inlet.bundle not in self.listings:
            by_rack: Counter[int] = Counter()
            for part in (parts := m.parts_in(inlet.listing)):
                by_rack[int(part.places[0]) // self.case.rack_size] += part.size
            self.listings[inlet.bundle] = by_rack, sum(self.inputs_behind[part.address] for part in parts)
        return self.listings[inlet.bundle]


def _run(case: Case) -> Figures:
    return _Cluster(case).run()


def report(share: float, say: Callable[[str], None] = print) -> list[Figures]:
    """`share` scales the inputs, the readers and the machines together. Racks get both fewer and smaller."""

    def scaled(count: int, by: float = 1) -> int:
        return max(1, round(count * share * by))

    histogram = scaled(1800), scaled(INPUTS), int(10.2e12 / INPUTS), scaled(64), 16
    cases = [
        Case("Dryad's histogram, with trees", *histogram, trees=True, shrinks=True),
        Case("Dryad's histogram, without", *histogram, shrinks=True),
        Case(
            "MapReduce at a quarter", scaled(2000, 0.25), scaled(200_000, 0.25), 64 << 20, scaled(5000, 0.25)
        ),
        Case("MapReduce", scaled(2000), scaled(200_000), 64 << 20, scaled(5000)),
    ]
    say("| Job | Machines | Vertices | Manager CPU | Peak memory | Across racks | Input read locally |")
    say("| --- " * 7 + "|")
    results = []
    for case in cases:
        case.rack_size = max(1, round(RACK_SIZE * math.sqrt(min(share, 1))))
        # A process for each, so that its peak memory is its own. That includes the simulator's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(found := pool.submit(_run, case).result())
        vertices = ", ".join(f"{count:,} {name}" for name, count in found.vertices.items())
        each = 1e6 * found.cpu_seconds / found.vertices.total()
        say(
            f"| {case.title} | {case.machines:,} | {vertices} | {found.cpu_seconds:.1f} s, {each:.0f} "
            "µs a vertex "
            f"| {found.peak_mib:.0f} MiB | {found.across_racks / 1e9:,.0f} GB | {found.read_locally:.1%} |"
        )
    return results
