"""Operations on two inputs."""

from dataclasses import replace
from typing import Any, NamedTuple

from adryad.operators.interpreted import joining
from adryad.operators.interpreted.join_table import Rules
from adryad.query.optimizer import join_method, join_sizes, keep_layout
from adryad.query.physical.plan import Physical, operator, reading
from adryad.query.physical.planner import Cut, Planner
from adryad.query.physical.properties import Properties
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

_RECORD = Selector()


class _Side(NamedTuple):
    source: Physical
    key: Selector
    value: Selector = _RECORD


def join(
    planner: Planner,
    left: Physical,
    right: Physical,
    *,
    key: Selector,
    other_key: Selector,
    how: str,
    match_none: bool,
    broadcast: bool | None,
) -> Physical:
    """`how` may also be "group"."""
    question = join_method.Question(left.properties, key, right.properties, other_key, how, broadcast)
    method, build_is_left = join_method.choose(question, planner.workers, planner.memory, planner.optimize)
    doubt = ""
    if (
        planner.optimize
        and (doubtful := join_sizes.side_to_measure(question, method, build_is_left)) is not None
    ):
        planner.to_measure.append(planner.at.inputs[doubtful])
        doubt = (
            f"estimates say so; the {('left', 'right')[doubtful]} side will run first, and its real "
            "size decide"
        )
    # For semi and anti joins only the right side's keys matter, so nothing else of it is moved or held.
    probe, build = (
        _Side(left, key),
        _Side(right, other_key, other_key if how in ("semi", "anti") else _RECORD),
    )
    lone = [how in ("left", "outer"), how in ("right", "outer")]
    if build_is_left:
        probe, build, lone = build, probe, lone[::-1]
    output: Any = how if how in ("semi", "anti", "group") else "pairs"
    rules = Rules(output, match_none, lone[0], lone[1], build_is_left)
    name = f"{how} join({key}, {other_key})"

    arguments: dict[str, Any] = {}
    if method == "broadcast":
        function: Any = joining.broadcast_join
        arguments["table_name"] = planner.name_for(build.source, build.key, build.value, match_none)
        arguments["join_name"] = planner.name_for(object())
    elif method == "merge":
        assert left.properties.order
        function, arguments["reverse"] = joining.merge_join, left.properties.order.reverse
        probe, build = _ranged_alike(planner, probe, build, arguments["reverse"], name)
    else:
        function = joining.hash_join
        probe, build = _hashed_alike(planner, probe, build, name)
    picks = tuple((side.key, side.value) for side in (probe, build))
    properties = _properties(probe, build, rules)
    made = operator(
        f"{name} by {method}",
        function,
        properties,
        probe.source,
        build.source,
        picks=picks,
        rules=rules,
        **arguments,
    )
    made = replace(made, why=doubt)
    if method == "broadcast":
        why = (
            f"the {'left' if build_is_left else 'right'} side goes to every "
            f"worker{', and ' * bool(doubt)}{doubt}"
        )
        return reading(made, "own", "all", why=why)
    return made


def _properties(probe: _Side, build: _Side, rules: Rules) -> Properties:
    known, other = probe.source.properties, build.source.properties
    if rules.output in ("semi", "anti"):
        return (known.but(order=None) if probe.value == _RECORD else known.opaque()).unsure()
    records = max(known.records, other.records)
    return known.opaque(tuple).unsure(larger=True).but(records=records, bytes=known.bytes + other.bytes)


def _hashed_alike(planner: Planner, probe: _Side, build: _Side, name: str) -> tuple[_Side, _Side]:
    sides = sorted((probe, build), key=lambda side: -side.source.properties.weight)
    materialized = [
        side.source.properties
        for side in sides
        if side.source.properties.hashed == side.key and planner.optimize
    ]
    larger = sides[0].source.properties
    cut = planner.cut_for(larger.unsure(larger=sides[1].source.properties.may_be_larger))
    if materialized:
        cut = Cut(materialized[0].partitions, materialized[0].buckets or 1)

    def placed(side: _Side) -> _Side:
        if planner.optimize and keep_layout.is_hashed(side.source.properties, side.key, cut.partitions):
            return side
        if side.key.calls_user_code or side.value != _RECORD:
            side = _Side(planner.as_pairs(*side), Selector(0), Selector(1))
        why = f"{name} needs equal keys of both sides in one partition"
        return side._replace(source=planner.by_hash(side.source, side.key, cut, why))

    return placed(probe), placed(build)


def _ranged_alike(
    planner: Planner, probe: _Side, build: _Side, reverse: bool, name: str
) -> tuple[_Side, _Side]:
    """Dealing sorted records by range keeps them sorted."""
    known = probe.source.properties, build.source.properties
    # Buckets must match as partitions must: the manager cuts both sides at the same ones.
    if all(each.partitions == 1 and not each.buckets for each in known):
        return probe, build

    def bounds_of(side: _Side) -> Any:
        ranges = side.source.properties.ranges
        return ranges.bounds if ranges and ranges.order == Order(side.key, reverse) else None

    def placed(side: _Side, cut: Cut, bounds: Any) -> _Side:
        if bounds is not None and bounds_of(side) == bounds:
            return side
        why = f"{name} needs both sorted sides cut at the same keys"
        return side._replace(source=planner.by_range(side.source, Order(side.key, reverse), cut, why, bounds))

    if bounds_of(probe) is None and bounds_of(build) is None:
        probe = placed(probe, Cut(max(probe.source.properties.partitions, planner.workers)), None)
    leader = build if bounds_of(probe) is None else probe
    layout = Cut(leader.source.properties.partitions, leader.source.properties.buckets), bounds_of(leader)
    return placed(probe, *layout), placed(build, *layout)


def cross(planner: Planner, left: Physical, right: Physical) -> Physical:
    properties = (
        left.properties.opaque(tuple)
        .scaled(right.properties.records)
        .unsure(larger=right.properties.may_be_larger)
    )
    made = operator("cross", joining.cross, properties, left, right)
    return reading(made, "own", "all", why="each left record meets the whole right side")
