"""Logical operators that join two inputs."""

from collections.abc import Iterator
from copy import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from adryad.expressions.datatypes import DataType, Row, tuple_of
from adryad.expressions.terms import Path
from adryad.operators.interpreted.join_table import Rules
from adryad.query.logical.field_paths import WHOLE, within
from adryad.query.logical.plan import Infer, Node, Pruned
from adryad.query.physical import join_method, keep_layout, kernels
from adryad.query.physical.plan import Physical, operator, reading
from adryad.query.physical.planner import Cut, Planner
from adryad.query.physical.properties import Properties
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.query.logical.outline import Outline

_RECORD = Selector()
_SIDES = ("left", "right")


class _Side(NamedTuple):
    source: Physical
    key: Selector
    value: Selector = _RECORD

    @property
    def pick(self) -> tuple[Selector, Selector]:
        return self.key, self.value


class Join(Node, frozen=True):
    """An equi-join. `how` is as for `Dataset.join`, or "group" for `group_join`."""

    key: Selector
    other_key: Selector
    how: str
    match_none: bool
    broadcast: bool | None

    def plan(self, planner: Planner, left: Physical, right: Physical) -> Physical:
        how = self.how
        question = join_method.JoinInputs(
            left.properties, self.key, right.properties, self.other_key, how, self.broadcast
        )
        method, build_is_left = join_method.choose(
            question, planner.workers, planner.memory, planner.optimize
        )
        doubt, doubtful = "", join_method.side_to_measure(question, method, build_is_left)
        if planner.optimize and doubtful is not None:
            planner.to_measure.append(self.inputs[doubtful])
            doubt = f"estimates say so; the {_SIDES[doubtful]} side will run first, and its real size decide"
        # For semi and anti joins only the right side's keys matter, so nothing else of it is moved or held.
        probe = _Side(left, self.key)
        build = _Side(right, self.other_key, self.other_key if self.only_filters else _RECORD)
        lone = [how in ("left", "outer"), how in ("right", "outer")]
        if build_is_left:
            probe, build, lone = build, probe, lone[::-1]
        output: Any = how if how in ("semi", "anti", "group") else "pairs"
        rules = Rules(output, self.match_none, lone[0], lone[1], build_is_left)
        name = f"{how} join({self.key}, {self.other_key})"

        kernel: kernels.Join
        if method == "broadcast":
            table = planner.name_for(build.source, build.key, build.value, self.match_none)
            kernel = kernels.BroadcastJoin((probe.pick, build.pick), rules, table, planner.name_for(object()))
        elif method == "merge":
            assert left.properties.order
            probe, build = _ranged_alike(planner, probe, build, left.properties.order.reverse, name)
            kernel = kernels.MergeJoin((probe.pick, build.pick), rules, left.properties.order.reverse)
        else:
            probe, build = _hashed_alike(planner, probe, build, name)
            kernel = kernels.HashJoin((probe.pick, build.pick), rules)
        made = operator(
            f"{name} by {method}", kernel, _properties(probe, build, rules), probe.source, build.source
        )
        if method != "broadcast":
            return replace(made, why=doubt)
        why = f"the {_SIDES[not build_is_left]} side goes to every worker{', and ' * bool(doubt)}{doubt}"
        return reading(made, "own", "all", why=why)

    @property
    def only_filters(self) -> bool:
        """Whether its records are some of the left side's."""
        return self.how in ("semi", "anti")

    @property
    def record_inputs(self) -> tuple[Node, ...]:
        return self.inputs[:1] if self.only_filters else self.inputs

    def selectors(self) -> Iterator[tuple[int, Selector]]:
        return enumerate((self.key, self.other_key))

    def dtype(self, left: DataType, right: DataType) -> DataType:
        if self.only_filters:
            return left
        if self.how == "group":
            return tuple_of(left, None)
        lacking = self.how in ("right", "outer"), self.how in ("left", "outer")
        sides = zip((left, right), lacking, strict=True)
        return tuple_of(*[replace(x, optional=True) if may and isinstance(x, Row) else x for x, may in sides])

    def outline(self, given: Outline, infer: Infer) -> Outline:
        return given if self.only_filters else given.partial()

    def prune(self, used: set[Path]) -> Pruned:
        if self.only_filters:
            return self, [used, set()]
        return self, [within(used, 0), {WHOLE} if self.how == "group" else within(used, 1)]


def _properties(probe: _Side, build: _Side, rules: Rules) -> Properties:
    known, other = probe.source.properties, build.source.properties
    if rules.output in ("semi", "anti"):
        return (known.but(order=None) if probe.value == _RECORD else known.opaque()).unsure()
    records = max(known.records, other.records)
    return known.opaque(tuple).unsure(larger=True).but(records=records, bytes=known.bytes + other.bytes)


def _hashed_alike(planner: Planner, probe: _Side, build: _Side, name: str) -> tuple[_Side, _Side]:
    sides = sorted((probe, build), key=lambda side: -side.source.properties.weight)
    hashed = [
        side.source.properties
        for side in sides
        if side.source.properties.hashed == side.key and planner.optimize
    ]
    larger = sides[0].source.properties
    cut = planner.cut_for(larger.unsure(larger=sides[1].source.properties.may_be_larger))
    if hashed:
        cut = Cut(hashed[0].partitions, hashed[0].buckets or 1)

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
    """Range partitioning keeps sorted records sorted."""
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


class Cross(Node, frozen=True):
    """The cartesian product. The right side is broadcast."""

    def plan(self, planner: Planner, left: Physical, right: Physical) -> Physical:
        properties = (
            left.properties.opaque(tuple)
            .scaled(right.properties.records)
            .unsure(larger=right.properties.may_be_larger)
        )
        made = operator("cross", kernels.Cross(), properties, left, right)
        return reading(made, "own", "all", why="each left record meets the whole right side")

    def dtype(self, left: DataType, right: DataType) -> DataType:
        return tuple_of(left, right)

    def prune(self, used: set[Path]) -> Pruned:
        return self, [within(used, 0), within(used, 1)]
