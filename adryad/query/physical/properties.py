"""Plan properties, or what is known of a dataset before it is computed: size, partitioning and order."""

from copy import replace
from typing import Any

from msgspec import Struct

from adryad.expressions.terms import Term
from adryad.records.batches import weight_of
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector


class Ranges(Struct, frozen=True):
    """Each partition holds a range of keys, and no key is in two."""

    order: Order
    bounds: Any = None  # The keys that divide them, or the operator that picks those, if still at hand.


class Properties(Struct, frozen=True):
    partitions: int
    records: float  # These two are estimates, which only ever cost speed.
    bytes: float
    record_type: type | None = None
    hashed: Selector | None = None  # As `hash_partition` would lay it out.
    ranges: Ranges | None = None
    order: Order | None = None  # Through all partitions.
    buckets: int = 0  # The finer parts that the shuffle behind `hashed` or `ranges` made of each partition.
    may_be_larger: bool = False  # By any amount, than the estimates say.
    may_be_smaller: bool = False

    @property
    def weight(self) -> float:
        """The memory that all the records would take."""
        return weight_of(self.records, self.bytes)

    def but(self, **changes: Any) -> Properties:
        return replace(self, **changes)

    def opaque(self, record_type: type | None = None) -> Properties:
        """After a step that may make any records at all."""
        return self.but(record_type=record_type, hashed=None, ranges=None, order=None)

    def unsure(self, *, larger: bool = False) -> Properties:
        """After a step that drops records; and with `larger`, one that may also add some."""
        return self.but(may_be_smaller=True, may_be_larger=self.may_be_larger or larger)

    def scaled(self, share: float) -> Properties:
        return self.but(records=self.records * share, bytes=self.bytes * share)

    def resliced(self, partitions: int) -> Properties:
        """The same records in the same order, cut elsewhere."""
        return self.but(partitions=partitions, hashed=None, ranges=None, buckets=0)

    def keeping(self, key: Selector) -> Properties:
        """After a step that changes records but for this key."""
        return self.opaque().but(
            hashed=self.hashed if self.hashed == key else None,
            ranges=self.ranges if self.ranges and self.ranges.order.selector == key else None,
            order=self.order if self.order and self.order.selector == key else None,
        )

    def rekeyed(self, old: Selector, new: Selector | None) -> Properties:
        """After a step that keeps each key in its partition, but under another name and in any order."""
        kept = self.keeping(old)
        ranges = kept.ranges and new and replace(kept.ranges, order=replace(kept.ranges.order, selector=new))
        return kept.but(hashed=kept.hashed and new, ranges=ranges, order=None)

    def mapped(self, term: Term) -> Properties:
        """After a map by an expression, which may keep a key under another name."""

        def order(old: Order | None) -> Order | None:
            return replace(old, selector=key) if old and (key := _found_in(term, old.selector)) else None

        ranged = order(self.ranges.order) if self.ranges else None
        return self.but(
            record_type={"dict": dict, "tuple": tuple}.get(term.op),
            hashed=self.hashed and _found_in(term, self.hashed),
            ranges=ranged and self.ranges and replace(self.ranges, order=ranged),
            order=order(self.order),
        )

    def __str__(self) -> str:
        known = [
            f"{self.partitions} partition{'s' * (self.partitions != 1)}",
            self.record_type and f"of {self.record_type.__name__}",
            self.hashed and f"hashed by {self.hashed}",
            self.order and f"sorted by {self.order}",
            self.ranges and not self.order and f"in ranges of {self.ranges.order}",
        ]
        return ", ".join(each for each in known if isinstance(each, str))


def _found_in(made: Term, key: Selector) -> Selector | None:
    """What picks the same from the records that the term makes."""
    if made == key.term:
        return Selector()
    if isinstance(key.part, tuple):
        parts = [_found_in(made, each) for each in key.part]
        return Selector(tuple(filter(None, parts))) if all(parts) else None
    return next((Selector(name) for name, part in made.parts.items() if part == key.term), None)
