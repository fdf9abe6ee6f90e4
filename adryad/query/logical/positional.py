"""Operations that go by position. Each stores its input, and shares the positions out evenly."""

from collections.abc import Callable
from typing import Any

from adryad.operators.interpreted import positions
from adryad.query.physical.plan import SPAN, Operator, Physical, branches, operator, reading
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.udf.capture import Captured


def _by_position(
    name: str, function: Callable[..., Any], properties: Properties, /, *sources: Physical, **arguments: Any
) -> Operator:
    made = operator(name, function, properties, *sources, **arguments)
    return reading(made, *[SPAN] * len(sources), why="it needs each record's position")


def _spread(planner: Planner, source: Physical) -> Properties:
    return source.properties.resliced(
        min(max(source.properties.partitions, planner.spread), 16 * planner.spread)
    )


def repartition(planner: Planner, source: Physical, *, partitions: int) -> Physical:
    properties = source.properties.resliced(partitions)
    return _by_position(
        f"repartition({partitions})", positions.between, properties, source, start=0, stop=None
    )


def coalesce(planner: Planner, source: Physical) -> Physical:
    """A step that concatenates would otherwise multiply a loop's partitions in every round."""
    properties, enough = source.properties, planner.partitions_for(source.properties.weight, planner.spread)
    if properties.hashed or properties.ranges or properties.partitions <= 4 * max(enough, planner.spread):
        return source
    return repartition(planner, source, partitions=enough)


def limit(
    planner: Planner, source: Physical, *, count: int, last: bool = False, early: bool = False
) -> Physical:
    """`last` says that no step follows, so one partition will do."""
    share = min(1, count / max(source.properties.records, 1))
    properties = source.properties.scaled(share).resliced(1 if last else max(1, min(count, planner.spread)))
    made = _by_position(f"limit({count})", positions.between, properties, source, start=0, stop=count)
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
    properties = _spread(planner, source).opaque(tuple).but(bytes=source.properties.bytes * size)
    return _by_position(f"sliding_window({size})", positions.slide, properties, source, size=size)


def pair_up(planner: Planner, left: Physical, right: Physical) -> Physical:
    properties = (
        _spread(planner, left).opaque(tuple).but(bytes=left.properties.bytes + right.properties.bytes)
    )
    return _by_position("zip", positions.pair_up, properties, left, right)


def sample(planner: Planner, source: Physical, *, fraction: float, seed: Any) -> Physical:
    properties = _spread(planner, source).scaled(fraction)
    return _by_position(
        "sample", positions.sample_by_position, properties, source, fraction=fraction, seed=seed
    )


def cut_while(planner: Planner, source: Physical, *, test: Captured, keep_rest: bool) -> Physical:
    name = f"{'skip' if keep_rest else 'take'}_while({test})"
    scan = operator(
        name,
        positions.scan_while,
        source.properties,
        source,
        test=test,
        keep_rest=keep_rest,
        is_only=source.properties.partitions == 1,
    )
    sides = branches(scan, source.properties, Properties(source.properties.partitions, 0, 0))
    return _by_position(
        name,
        positions.cut_where_scan_stopped,
        _spread(planner, source),
        *sides,
        test=test,
        keep_rest=keep_rest,
    )
