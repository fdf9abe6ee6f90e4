"""Operations that leave records in their partitions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from adryad.errors import UsageError
from adryad.expressions.terms import Term
from adryad.graph.model import Placing
from adryad.operators.calls.policy import Policy
from adryad.operators.interpreted import applying, batchwise, partitioning, positions
from adryad.operators.interpreted.steps import run_steps
from adryad.query.logical.positional import repartition
from adryad.query.physical.plan import (
    ALL,
    OWN,
    Branch,
    Concatenation,
    Held,
    Operator,
    Physical,
    operator,
    reading,
)
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.runtime import provenance
from adryad.udf.capture import Captured
from adryad.udf.selectors import Selector


class Step(NamedTuple):
    kind: str
    function: Captured | Term
    result_type: type | None = None
    only_drops: bool = False  # Whether the records that pass are as they were.
    has_moved: bool = False  # Whether the optimizer has taken this filter as far as it goes.

    @property
    def term(self) -> Term | None:
        return self.function if isinstance(self.function, Term) else None

    def __repr__(self) -> str:
        return f"{self.kind}({self.function})"


def steps(
    planner: Planner,
    source: Physical,
    *,
    run: tuple[Step, ...],
    limit: int | None = None,
    trail: int | None = None,
    is_traced_on: bool = False,
) -> Physical:
    """`limit` holds for each partition."""
    seen = sum(1 for _ in takewhile(attrgetter("term"), run))
    if 0 < seen < len(run) and limit is None and trail is None and planner.may_use_sql(source):
        return steps(planner, steps(planner, source, run=run[:seen]), run=run[seen:])
    # Expressions cost less than spreading their records would, so that is left to the first function.
    can_wait = seen == len(run) and trail is None
    source = source if limit is not None or can_wait else _spread_out(planner, source, trail)
    titles, kinds = tuple(map(repr, run)), tuple(step.kind for step in run)
    name = ".".join(titles if limit is None else (*titles, f"stop after {limit}"))
    functions, properties = tuple(step.function for step in run), _after(run, source.properties)
    made = operator(
        name,
        run_steps,
        properties,
        source,
        kinds=kinds,
        titles=titles,
        functions=functions,
        limit=limit,
        trail=trail,
    )
    return replace(made, skewed=limit is None and isinstance(source, Operator) and source.skewed)


def calls(
    planner: Planner,
    source: Physical,
    *,
    step: Step,
    policy: Policy,
    demand: int | None = None,
    **arguments: Any,
) -> Physical:
    """A step that is async or has keywords. With a `demand`, about so many records may be enough."""
    from adryad.operators.calls.stepping import call_step

    if policy.overlaps_calls and isinstance(function := step.function, Captured) and function.analysis:
        takes_turns = function.checks.is_stateful and not function.analysis.waits_for_other_calls
        policy = replace(policy, concurrency=policy.concurrency or 1) if takes_turns else policy
    source = (
        source if demand or policy.overlaps_calls else _spread_out(planner, source, arguments.get("trail"))
    )
    # Partitions that might not be needed wait their turn. So do those that could get no share of the calls.
    caps = [policy.workers, 1 if demand and policy.overlaps_calls else None]
    caps.append(policy.concurrency if (policy.concurrency or 0) < planner.workers else None)
    seats = min(filter(None, caps), default=0)
    placing = Placing(
        once=policy.overlaps_calls, gpus=policy.gpus, seat=policy.name * bool(seats), seats=seats
    )
    arguments |= {
        "kind": step.kind,
        "title": repr(step),
        "function": step.function,
        "policy": policy,
        "demand": demand,
    }
    made = operator(repr(step), call_step, _after((step,), source.properties), source, **arguments)
    properties = made.properties.unsure() if policy.bin else made.properties
    return replace(
        made, properties=properties, placings=[placing] * properties.partitions, divisible=not demand
    )


def _spread_out(planner: Planner, source: Physical, trail: int | None) -> Physical:
    """One core reads a file that cannot be split, but all can run functions on its records."""
    if not (isinstance(source, Operator) and source.skewed):
        return source
    partitions = max(planner.spread, planner.partitions_for(source.properties.weight))
    if not trail:
        return repartition(planner, source, partitions=partitions)
    labelled = operator("note lines", provenance.attach, source.properties.opaque(tuple), source, depth=trail)
    spread = repartition(planner, labelled, partitions=partitions)
    return operator("take lines", provenance.detach, spread.properties.opaque(), spread, depth=trail)


def _after(run: tuple[Step, ...], properties: Properties) -> Properties:
    for step in run:
        if step.kind == "map_values":
            properties = properties.keeping(Selector(0)).but(record_type=tuple)
        elif step.kind == "map" and step.term:
            properties = properties.mapped(step.term)
        elif not step.only_drops:
            properties = properties.opaque(step.result_type)
        if step.kind in ("filter", "flat_map", "map_batches"):
            properties = properties.unsure(larger=step.kind != "filter")
    return properties


def map_batches(planner: Planner, source: Physical, **arguments: Any) -> Physical:
    name = f"map_batches({arguments['function']})"
    return operator(
        name,
        batchwise.map_batches,
        source.properties.opaque().unsure(larger=True),
        source,
        title=name,
        **arguments,
    )


def select(planner: Planner, source: Physical, *, names: tuple[str, ...], values: Selector) -> Physical:
    assert isinstance(values.part, tuple)
    # Fields are picked in order, so those ahead of the first function are as they were.
    picked = zip(names, takewhile(bool, (each.term for each in values.part)), strict=False)
    kept = {name: term for name, term in picked if term and names.count(name) == 1}
    properties = source.properties.mapped(Term("dict", tuple(kept.values()), tuple(kept)))
    return operator(
        f"select({', '.join(names)})", batchwise.select, properties, source, names=names, values=values
    )


def pair_with_key(planner: Planner, source: Physical, *, key: Selector) -> Physical:
    return planner.as_pairs(source, key, Selector())


def sample_afresh(planner: Planner, source: Physical, *, fraction: float) -> Physical:
    return operator(
        "sample", positions.sample_afresh, source.properties.scaled(fraction), source, fraction=fraction
    )


def concat(planner: Planner, *sources: Physical) -> Physical:
    """Joining the parts of one dataset again and again would double partitions and estimates each time."""
    joined = _concatenated(sources)
    properties = joined.properties
    if properties.records > planner.source_records and all(
        each.properties.may_be_smaller for each in sources
    ):
        most = max(planner.source_records, *(each.properties.records for each in sources))
        joined = replace(joined, properties=properties.scaled(most / properties.records).unsure(larger=True))
    enough = max(planner.source_partitions, planner.workers)
    origins, too_many = set(map(_origin, sources)), max(2 * enough, planner.spread)
    if len(origins) == len(sources):
        if not any(isinstance(each, Concatenation) for each in origins):
            return joined
        enough = max(enough, planner.partitions_for(joined.properties.weight))
        too_many = max(too_many, 2 * enough)
    return repartition(planner, joined, partitions=enough) if properties.partitions > too_many else joined


def _origin(plan: Physical) -> Physical:
    """Where its partitions come from."""
    while len(plan.inputs) == 1 and getattr(plan, "readings", (OWN,)) == (OWN,):
        plan = plan.inputs[0]
    return plan


def _concatenated(sources: Sequence[Physical]) -> Physical:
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


def hint(
    planner: Planner, source: Physical, *, records: int | None, bytes: int | None, expensive: bool
) -> Physical:
    properties = source.properties
    if records is not None or bytes is not None:
        properties = properties.but(may_be_larger=False, may_be_smaller=False)
    if records is not None:
        properties = properties.scaled(records / max(properties.records, 1)).but(records=records)
    if bytes is not None and records is None:
        properties = properties.but(
            records=min(properties.records, bytes / 8) if bytes < properties.bytes else properties.records
        )
    return Concatenation("hint", properties if bytes is None else properties.but(bytes=bytes), (source,))


def apply(planner: Planner, *sources: Physical, function: Captured) -> Physical:
    properties = _concatenated(sources).properties.opaque().unsure(larger=True).but(partitions=1)
    made = operator(f"apply({function})", applying.apply, properties, *sources, function=function, lists=0)
    return reading(made, *[ALL] * len(sources), why="its function takes whole datasets")


def apply_partitions(planner: Planner, *sources: Physical, function: Captured, lists: int) -> Physical:
    own = sources[: len(sources) - lists]
    if len(counts := [source.properties.partitions for source in own]) > 1 and len(set(counts)) > 1:
        raise UsageError(
            f"apply_partitions needs inputs with equally many partitions, not {counts}. "
            "Give each the same `n` in `hash_partition` or `repartition`"
        )
    name, properties = f"apply_partitions({function})", own[0].properties.opaque().unsure(larger=True)
    made = operator(name, applying.apply, properties, *sources, function=function, lists=lists)
    return reading(made, *[OWN] * len(own), *[ALL] * lists)


def fork(planner: Planner, source: Physical, *, function: Captured, count: int) -> Physical:
    properties = source.properties.opaque().unsure(larger=True)
    made = operator(f"fork({function})", applying.fork, properties, source, function=function, count=count)
    return replace(made, branches=count)


def branch(planner: Planner, forked: Physical, *, number: int) -> Physical:
    name = f"branch {number}"
    if isinstance(forked, Held):  # Several jobs read the fork.
        return operator(name, partitioning.pick_branch, forked.properties.opaque(), forked, number=number)
    return Branch(name, forked.properties, (forked,), number=number)
