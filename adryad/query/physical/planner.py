"""The physical planner: how many partitions to use, and the shuffles that nodes ask for."""

import math
import sys
from collections.abc import Container
from copy import replace
from itertools import count
from typing import Any, NamedTuple

from adryad.graph.model import Merge, Sized
from adryad.query.physical import keep_layout, kernels
from adryad.query.physical.plan import Held, Operator, Physical, branches, operator, reading
from adryad.query.physical.properties import Properties, Ranges
from adryad.query.physical.sql import threshold
from adryad.runtime.memory import working_memory
from adryad.settings import Settings
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

CACHE_FRIENDLY_WEIGHT = 128 << 20  # Tables and sorts slow down beyond this, well before memory runs out.
MOST_FOR_SPEED = 256
# Beyond these, spilling is cheaper than more channels.
MOST_FOR_MEMORY = 1024
LEAST_WEIGHT = 8 << 20
MOST_PARTITIONS = 4096
SAMPLES_PER_PARTITION = 64

SHORT_RECORDS = 10_000
CHECKPOINT_SPLITS = 8
LEAST_BUCKETS = 4  # For each worker; and four times that where there may be far more records than it seems.

_numbers = count()


class Cut(NamedTuple):
    """How a shuffle divides its records: into partitions, and each of those into buckets."""

    partitions: int
    buckets: int = 0  # With none, the count is what the user asked for, and the manager leaves it.
    is_few: bool = False  # It counts on the manager to make more.


class Planner:
    """What the nodes of one query share while each makes its physical plan."""

    def __init__(
        self, settings: Settings, expensive: bool, rigid: Container[Any] = (), *, waits: bool = False
    ) -> None:
        """`waits` says that some step overlaps its calls."""
        self.at: Any = None  # The node being planned.
        self.to_measure: list[Any] = []  # Nodes whose real size a plan should wait for.
        self._rigid = rigid  # Nodes whose sources or shuffles the manager could not divide.
        self._settings = settings
        self.workers = settings.workers
        self.memory = working_memory(settings.memory_per_worker)
        # Under `debug`, vertices hash as the script does, which no table may remember or rely on.
        self.hashes_as_usual = not (settings.debug and sys.flags.hash_randomization)
        self.optimize = settings.optimize
        self.expensive = expensive
        # Enough partitions that a short input with costly, uneven records keeps every core busy.
        self.spread = self.workers * (16 if expensive else 4)
        # A checkpoint's vertices must be the same in each run, and small, since each is kept only whole.
        self.repeats = bool(settings.checkpoint)
        self.least_splits = self.workers * CHECKPOINT_SPLITS * self.repeats
        # A vertex ends with its slowest call, so there are few. They are divided if workers run out of work.
        self.splits = max(self.least_splits, self.spread) if self.repeats or not waits else self.workers
        self.held_partitions = 0  # How many partitions the held inputs are hashed into.
        self.source_partitions, self.source_records = 0, 0.0  # Of all the sources planned so far.
        self._names: dict[Any, int] = {}

    def note(self, planned: Physical) -> None:
        """Take account of a node that has just been planned."""
        if not self.at.inputs:
            self.source_partitions += planned.properties.partitions
            self.source_records += planned.properties.records

    def splits_for(self, records: float) -> int:
        """A short job's time goes on its vertices. If its records prove slow, the manager adds more."""
        is_short = records <= SHORT_RECORDS and self.optimize and not (self.expensive or self.repeats)
        return self.workers if is_short and self.at not in self._rigid else self.splits

    def may_use_sql(self, source: Physical) -> bool:
        return threshold.applies([source], self._settings)

    def name_for(self, *identity: Any) -> int:
        """A number that is the same for the same things, in this plan and no other."""
        return self._names.setdefault(identity, next(_numbers))

    def whole_rounds(self, partitions: float) -> int:
        return min(MOST_PARTITIONS, max(1, math.ceil(partitions / self.workers)) * self.workers)

    def partitions_to_fit(self, weight: float) -> float:
        """Each gets half of what fits: weights are guesses, and a spill costs far more than a partition."""
        return min(2 * weight / max(self.memory, LEAST_WEIGHT), MOST_FOR_MEMORY)

    def partitions_for(self, weight: float, least: int = 0) -> int:
        """How many partitions a shuffle should make of records that its readers must hold."""
        needed = self.partitions_to_fit(weight)
        if self.held_partitions >= max(needed, self.workers):
            return self.held_partitions  # Then a later join with the held input needs no shuffle.
        if self.expensive or weight > CACHE_FRIENDLY_WEIGHT * self.workers:
            least = self.spread if self.expensive else 0
        return self.whole_rounds(max(least, needed, min(weight / CACHE_FRIENDLY_WEIGHT, MOST_FOR_SPEED)))

    def cut_for(self, properties: Properties, least: int = 0, most: int = MOST_PARTITIONS) -> Cut:
        """The estimate decides how fine the buckets are, and what is really written who reads them."""
        estimate = min(self.partitions_for(properties.weight, least), most)
        if not self.optimize:
            return Cut(estimate)
        few = self.whole_rounds(max(self.spread if self.expensive else 0, min(least, estimate)))
        partitions = (
            estimate if self.at in self._rigid or estimate == self.held_partitions else min(few, estimate)
        )
        buckets = max(
            min(2 * estimate, most), self.workers * LEAST_BUCKETS * (4 if properties.may_be_larger else 1)
        )
        return Cut(
            partitions,
            math.ceil(min(buckets, max(estimate, MOST_FOR_MEMORY)) / partitions),
            partitions < estimate,
        )

    def _shuffled(self, partitioner: Operator, properties: Properties, cut: Cut, why: str) -> Operator:
        fit = int(min(CACHE_FRIENDLY_WEIGHT, max(self.memory, LEAST_WEIGHT) / 2))
        properties = properties.but(partitions=cut.partitions, buckets=cut.buckets)
        sized, origin = Sized(cut.buckets, fit) if cut.buckets else None, self.at if cut.is_few else None
        return reading(
            operator("shuffle", kernels.Relay(), properties, partitioner),
            "shuffled",
            why=why,
            sized=sized,
            origin=origin,
        )

    def is_grouped(self, source: Physical, key: Selector) -> bool:
        return self.optimize and keep_layout.is_grouped(source.properties, key)

    def by_hash(
        self, source: Physical, key: Selector, cut: Cut, why: str, merge: Merge | None = None
    ) -> Physical:
        if self.optimize and keep_layout.is_hashed(source.properties, key, cut.partitions):
            return source
        partitioner = operator(
            f"hashing by {key}",
            kernels.PartitionByHash(key=key, buckets=cut.buckets or 1),
            source.properties,
            source,
        )
        properties = source.properties.opaque(source.properties.record_type).but(hashed=key)
        return self._shuffled(replace(partitioner, merge=merge), properties, cut, why)

    def by_range(self, source: Physical, order: Order, cut: Cut, why: str, bounds: Any = None) -> Physical:
        """`bounds` are keys or the operator that picks them. By default, samples of `source` decide."""
        if bounds is None:
            source, bounds = self._bounds(source, order, cut.partitions * (cut.buckets or 1))
        name, known = f"ranging by {order}", source.properties
        if isinstance(bounds, Physical):
            partitioner = operator(
                name, kernels.PartitionByRange(order=order, bounds=None), known, source, bounds
            )
            partitioner = reading(partitioner, "own", "all")
        else:
            partitioner = operator(name, kernels.PartitionByRange(order=order, bounds=bounds), known, source)
        properties = known.opaque(known.record_type).but(ranges=Ranges(order, bounds))
        properties = properties.but(order=order) if known.order == order else properties
        return self._shuffled(partitioner, properties, cut, why)

    def _bounds(self, source: Physical, order: Order, partitions: int) -> tuple[Physical, Physical]:
        wanted = SAMPLES_PER_PARTITION * partitions
        sampled = source.sampler(wanted) if isinstance(source, Operator) and source.sampler else source
        # User functions must not run twice, so what they make is sampled on its way to scratch.
        tee = sampled is source and not isinstance(source, Held)
        size = max(16, wanted // sampled.properties.partitions)
        few = Properties(sampled.properties.partitions, wanted, 0)
        samples: Physical
        samples = operator(
            f"sample {order}", kernels.SampleKeys(order=order, size=size, tee=tee), few, sampled
        )
        if tee:
            source, samples = branches(samples, source.properties, few)
        chooser = operator(
            f"choosing ranges of {order}",
            kernels.ChooseBounds(count=partitions),
            Properties(1, 0, 0),
            samples,
        )
        return source, reading(chooser, "all")

    def as_pairs(self, source: Physical, key: Selector, value: Selector) -> Physical:
        properties = source.properties.rekeyed(key, Selector(0)).but(record_type=tuple)
        return operator(
            f"pair {key} with {value}", kernels.Pick(selector=Selector((key, value))), properties, source
        )
