"""Operations that go by position. Each stores its input, and shares the positions out evenly."""

from collections.abc import Callable
from typing import Any

from adryad.query.facts import Facts
from adryad.query.physical import SPAN, Operator, Physical, branches, operator, reading
from adryad.query.planner import Planner
from adryad.records.capture import Captured
from adryad.vertex.operators import positions


def _by_position(
    name: str, function: Callable[..., Any], facts: Facts, /, *sources: Physical, **arguments: Any
) -> Operator:
    made = operator(name, function, facts, *sources, **arguments)
    return reading(made, *[SPAN] * len(sources), why="it needs each record's position")


def _spread(planner: Planner, source: Physical) -> Facts:
    return source.facts.resliced(min(max(source.facts.partitions, planner.spread), 16 * planner.spread))


def repartition(planner: Planner, source: Physical, *, partitions: int) -> Physical:
    facts = source.facts.resliced(partitions)
    return _by_position(f"repartition({partitions})", positions.between, facts, source, start=0, stop=None)


def coalesce(planner: Planner, source: Physical) -> Physical:
    """A step that concatenates would otherwise multiply a loop's partitions in every round."""
    facts, enough = source.facts, planner.partitions_for(source.facts.weight, planner.spread)
    if facts.hashed or facts.ranges or facts.partitions <= 4 * max(enough, planner.spread):
        return source
    return repartition(planner, source, partitions=enough)


def limit(
    planner: Planner, source: Physical, *, count: int, last: bool = False, early: bool = False
) -> Physical:
    """`last` says that no step follows, so one partition will do."""
    share = min(1, count / max(source.facts.records, 1))
    facts = source.facts.scaled(share).resliced(1 if last else max(1, min(count, planner.spread)))
    made = _by_position(f"limit({count})", positions.between, facts, source, start=0, stop=count)
    return reading(made, SPAN, enough=max(count, 1) if early else None)


def skip(planner: Planner, source: Physical, *, count: int) -> Physical:
    return _by_position(
        f"skip({count})", positions.between, _spread(planner, source), source, start=count, stop=None
    )


def number(planner: Planner, source: Physical, *, start: int) -> Physical:
    return _by_position(
        "enumerate", positions.number, _spread(planner, source).opaque(tuple), source, start=start
    )


def reverse(planner: Planner, source: Physical) -> Physical:
    return _by_position("reverse", positions.backwards, _spread(planner, source).but(order=None), source)


def sliding_window(planner: Planner, source: Physical, *, size: int) -> Physical:
    facts = _spread(planner, source).opaque(tuple).but(bytes=source.facts.bytes * size)
    return _by_position(f"sliding_window({size})", positions.slide, facts, source, size=size)


def pair_up(planner: Planner, left: Physical, right: Physical) -> Physical:
    facts = _spread(planner, left).opaque(tuple).but(bytes=left.facts.bytes + right.facts.bytes)
    return _by_position("zip", positions.pair_up, facts, left, right)


def sample(planner: Planner, source: Physical, *, fraction: float, seed: Any) -> Physical:
    facts = _spread(planner, source).scaled(fraction)
    return _by_position("sample", positions.sample_by_position, facts, source, fraction=fraction, seed=seed)


def cut_while(planner: Planner, source: Physical, *, test: Captured, keep_rest: bool) -> Physical:
    name = f"{'skip' if keep_rest else 'take'}_while({test})"
    scan = operator(
        name,
        positions.scan_while,
        source.facts,
        source,
        test=test,
        keep_rest=keep_rest,
        is_only=source.facts.partitions == 1,
    )
    sides = branches(scan, source.facts, Facts(source.facts.partitions, 0, 0))
    return _by_position(
        name,
        positions.cut_where_scan_stopped,
        _spread(planner, source),
        *sides,
        test=test,
        keep_rest=keep_rest,
    )
