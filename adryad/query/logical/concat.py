"""The logical operator `concat`."""

from collections.abc import Sequence
from copy import replace

from adryad.query.logical.plan import Node
from adryad.query.logical.positional import Repartition
from adryad.query.physical.plan import (
    OWN,
    Concatenation,
    Physical,
)
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties


class Concat(Node, frozen=True):
    """The partitions of its inputs, one after another."""

    keeps_records = True
    lets_filters_pass = True
    is_recordwise = True
    is_one_for_one = True

    def plan(self, planner: Planner, *sources: Physical) -> Physical:
        joined = concatenated(sources)
        properties = joined.properties
        if properties.records > planner.source_records and all(
            each.properties.may_be_smaller for each in sources
        ):
            most = max(planner.source_records, *(each.properties.records for each in sources))
            joined = replace(
                joined, properties=properties.scaled(most / properties.records).unsure(larger=True)
            )
        enough = max(planner.source_partitions, planner.workers)
        origins, too_many = set(map(_origin, sources)), max(2 * enough, planner.spread)
        if len(origins) == len(sources):
            if not any(isinstance(each, Concatenation) for each in origins):
                return joined
            enough = max(enough, planner.partitions_for(joined.properties.weight))
            too_many = max(too_many, 2 * enough)
        return Repartition(enough).plan(planner, joined) if properties.partitions > too_many else joined


def _origin(plan: Physical) -> Physical:
    """Where its partitions come from."""
    while len(plan.inputs) == 1 and getattr(plan, "readings", (OWN,)) == (OWN,):
        plan = plan.inputs[0]
    return plan


def concatenated(sources: Sequence[Physical]) -> Physical:
    known = [source.properties for source in sources]
    types = {properties.record_type for properties in known}
    totals = (
        sum(getattr(properties, name) for properties in known) for name in ("partitions", "records", "bytes")
    )
    partitions, records, size = totals
    doubts = {
        name: any(getattr(properties, name) for properties in known)
        for name in ("may_be_larger", "may_be_smaller")
    }
    properties = Properties(partitions, records, size, types.pop() if len(types) == 1 else None).but(**doubts)
    return Concatenation("concat", properties, tuple(sources))
