"""Logical operators that work record by record: map, filter, select, sample and the like."""

from collections.abc import Iterator
from copy import replace
from itertools import takewhile
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from adryad.expressions import terms
from adryad.expressions.datatypes import DataType, Many
from adryad.expressions.inference import type_of
from adryad.expressions.terms import Path, Term
from adryad.graph.model import Placing
from adryad.operators.calls.policy import DeadLetterQueue, Policy
from adryad.query.logical.field_paths import WHOLE, through, within
from adryad.query.logical.plan import Infer, Node, Pruned
from adryad.query.logical.positional import Repartition
from adryad.query.physical import kernels
from adryad.query.physical.plan import (
    Operator,
    Physical,
    operator,
)
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.udf.analysis import Analysis, Answer
from adryad.udf.capture import Captured
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.query.logical.outline import Outline


class Step(NamedTuple):
    """One map, filter or flat map, by a function or by an expression."""

    kind: str
    function: Captured | Term
    result_type: type | None = None
    has_moved: bool = False  # Whether the optimizer has taken this filter as far as it goes.

    @property
    def term(self) -> Term | None:
        return self.function if isinstance(self.function, Term) else None

    @property
    def analysis(self) -> Analysis | None:
        """Of its function. An expression needs none: it is pure."""
        return self.function.analysis if isinstance(self.function, Captured) else None

    @property
    def is_stateful(self) -> bool:
        return isinstance(self.function, Captured) and self.function.checks.is_stateful

    @property
    def only_drops(self) -> bool:
        """Whether the records that pass are as they were."""
        return self.kind == "filter" and (not self.analysis or self.analysis.changes_argument is Answer.NO)

    @property
    def is_one_for_one(self) -> bool:
        return self.kind in ("map", "map_values")

    def dtype(self, source: DataType) -> DataType:
        if self.term and self.kind == "map":
            return type_of(self.term, source)
        if self.term and self.kind == "flat_map":
            return items.of if isinstance(items := type_of(self.term, source), Many) else None
        return source if self.only_drops else None

    def outline(self, given: Outline) -> Outline:
        if self.kind == "filter":
            return given
        if self.kind == "map" and self.term and self.term.op == "dict":
            return given.picking(self.term.parts)
        return given.as_declared(self.result_type)

    def prune(self, used: set[Path]) -> tuple[Step, set[Path]]:
        """As `Node.prune`."""
        term = self.term
        if not term or self.kind == "map_values":
            return self, {WHOLE}
        if self.kind != "map":
            return self, {*term.paths(), *(used if self.kind == "filter" else ())}
        if term.op == "dict" and WHOLE not in used and {path[0] for path in used} <= term.parts.keys():
            kept = {name: part for name, part in term.parts.items() if within(used, name)}
            kept = kept or dict([*term.parts.items()][:1])
            term = Term("dict", tuple(kept.values()), tuple(kept))
        return self._replace(function=term), through(term, used)

    def __repr__(self) -> str:
        return f"{self.kind}({self.function})"


class Steps(Node, frozen=True):
    """A run of maps, filters and flat maps, which becomes one loop.

    `limit` holds for each partition. `provenance_depth` is its depth in a chain that carries provenance.
    """

    run: tuple[Step, ...]
    limit: int | None = None
    provenance_depth: int | None = None

    is_recordwise = True
    calls_in_order = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        seen = sum(1 for _ in takewhile(attrgetter("term"), self.run))
        if (
            0 < seen < len(self.run)
            and self.limit is None
            and self.provenance_depth is None
            and planner.may_use_sql(source)
        ):
            return Steps(run=self.run[seen:]).plan(planner, Steps(run=self.run[:seen]).plan(planner, source))
        # Expressions cost less than spreading their records would, so that is left to the first function.
        can_wait = seen == len(self.run) and self.provenance_depth is None
        source = (
            source
            if self.limit is not None or can_wait
            else _spread_out(planner, source, self.provenance_depth)
        )
        titles, kinds = tuple(map(repr, self.run)), tuple(step.kind for step in self.run)
        name = ".".join(titles if self.limit is None else (*titles, f"stop after {self.limit}"))
        functions, properties = tuple(step.function for step in self.run), _after(self.run, source.properties)
        made = operator(
            name,
            kernels.RunSteps(
                kinds=kinds,
                titles=titles,
                functions=functions,
                limit=self.limit,
                provenance_depth=self.provenance_depth,
            ),
            properties,
            source,
        )
        return replace(made, skewed=self.limit is None and isinstance(source, Operator) and source.skewed)

    @property
    def lone_step(self) -> Step | None:
        """Its step, if it has just one and no limit."""
        return self.run[0] if len(self.run) == 1 and self.limit is None else None

    @property
    def is_one_for_one(self) -> bool:
        return all(step.is_one_for_one for step in self.run)

    @property
    def has_dtype(self) -> bool:
        return all(step.term or step.only_drops for step in self.run)

    def expressions(self) -> Iterator[tuple[int, Term, str]]:
        for step in self.run:
            if step.term and step.kind != "map_values":
                yield 0, step.term, "iterated" if step.kind == "flat_map" else ""

    def dtype(self, source: DataType) -> DataType:
        for step in self.run:
            source = step.dtype(source)
        return source

    def outline(self, given: Outline, infer: Infer) -> Outline:
        for step in self.run:
            given = step.outline(given)
        return given.filled_in(infer)

    def prune(self, used: set[Path]) -> Pruned:
        run: list[Step] = []
        for step in reversed(self.run):
            step, used = step.prune(used)
            run.insert(0, step)
        return self.but(run=tuple(run)), [used]

    def __str__(self) -> str:
        return ".".join(map(repr, self.run))


class Calls(Node, frozen=True):
    """A step that is async or has keywords. With a `demand`, about so many records may be enough."""

    step: Step
    policy: Policy
    demand: int | None = None
    size: int | None = None  # These three are as for `MapBatches`.
    format: str = "list"
    like: Any = None
    provenance_depth: int | None = None
    is_traced_on: bool = False  # Whether a later step needs the provenance too.

    is_recordwise = True
    calls_in_order = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        policy, analysis = self.policy, self.step.analysis
        if (
            policy.overlaps_calls
            and analysis
            and self.step.is_stateful
            and not analysis.waits_for_other_calls
        ):
            policy = replace(policy, concurrency=policy.concurrency or 1)
        source = (
            source
            if self.demand or policy.overlaps_calls
            else _spread_out(planner, source, self.provenance_depth)
        )
        # Partitions that might not be needed wait their turn, as do those with no share of the calls.
        caps = [policy.workers, 1 if self.demand and policy.overlaps_calls else None]
        caps.append(policy.concurrency if (policy.concurrency or 0) < planner.workers else None)
        seats = min(filter(None, caps), default=0)
        placing = Placing(
            once=policy.overlaps_calls, gpus=policy.gpus, seat=policy.name * bool(seats), seats=seats
        )
        made = operator(
            repr(self.step),
            kernels.CallStep(
                kind=self.step.kind,
                title=repr(self.step),
                function=self.step.function,
                policy=policy,
                size=self.size,
                format=self.format,
                like=self.like or (),
                demand=self.demand,
                provenance_depth=self.provenance_depth,
                is_traced_on=self.is_traced_on,
            ),
            _after((self.step,), source.properties),
            source,
        )
        properties = made.properties.unsure() if policy.dead_letter_queue else made.properties
        return replace(made, properties=properties, placings=[placing] * properties.partitions)

    @property
    def quarantine(self) -> DeadLetterQueue | None:
        return self.policy.dead_letter_queue

    def outline(self, given: Outline, infer: Infer) -> Outline:
        return self.step.outline(given)

    def prefix_needed(self, count: int) -> int | None:
        # Its calls may cost money, so only the records that are wanted should reach it.
        return count if self.step.is_one_for_one and not self.policy.dead_letter_queue else None

    def __str__(self) -> str:
        return repr(self.step)


def _spread_out(planner: Planner, source: Physical, provenance_depth: int | None) -> Physical:
    """One core reads a file that cannot be split, but all can run functions on its records."""
    if not (isinstance(source, Operator) and source.skewed):
        return source
    partitions = max(planner.spread, planner.partitions_for(source.properties.weight))
    if not provenance_depth:
        return Repartition(partitions).plan(planner, source)
    labelled = operator(
        "note lines",
        kernels.AttachProvenance(depth=provenance_depth),
        source.properties.opaque(tuple),
        source,
    )
    spread = Repartition(partitions).plan(planner, labelled)
    return operator(
        "take lines", kernels.DetachProvenance(depth=provenance_depth), spread.properties.opaque(), spread
    )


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


class MapBatches(Node, frozen=True):
    """Calls a plain function with each batch. `like` is the Arrow schema whose types a batch keeps."""

    function: Captured
    size: int | None
    format: str
    like: Any = None

    is_recordwise = True
    calls_in_order = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        name = f"map_batches({self.function})"
        return operator(
            name,
            kernels.MapBatches(
                title=name, function=self.function, size=self.size, format=self.format, like=self.like or ()
            ),
            source.properties.opaque().unsure(larger=True),
            source,
        )


class Select(Node, frozen=True):
    """A dict of named values for each record, where some are picked by functions."""

    names: tuple[str, ...]
    values: Selector

    is_recordwise = True
    is_one_for_one = True
    calls_in_order = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        assert isinstance(self.values.part, tuple)
        # Fields are picked in order, so those ahead of the first function are as they were.
        picked = zip(self.names, takewhile(bool, (each.term for each in self.values.part)), strict=False)
        kept = {name: term for name, term in picked if term and self.names.count(name) == 1}
        properties = source.properties.mapped(Term("dict", tuple(kept.values()), tuple(kept)))
        return operator(
            f"select({', '.join(self.names)})",
            kernels.Select(names=self.names, values=self.values),
            properties,
            source,
        )

    def outline(self, given: Outline, infer: Infer) -> Outline:
        assert isinstance(self.values.part, tuple)
        return given.picking(dict(zip(self.names, (x.term for x in self.values.part), strict=True)))


class PairWithKey(Node, frozen=True):
    """(key, record) for each record."""

    key: Selector

    calls_in_order = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        return planner.as_pairs(source, self.key, Selector())


def on_pairs(keyed: Node, key: Selector) -> Node:
    """`keyed`, reading (key, record) for each record of its input. Each key is then picked just once."""
    return keyed.on(PairWithKey(key).on(*keyed.inputs))


def unpaired(pairs: Node) -> Node:
    return Steps((Step("map", terms.at((1,))),)).on(pairs)


class Sample(Node, frozen=True):
    """A sample with no seed, which differs in each run."""

    fraction: float

    keeps_records = True
    is_repeatable = False

    def plan(self, planner: Planner, source: Physical) -> Physical:
        return operator(
            "sample", kernels.Sample(fraction=self.fraction), source.properties.scaled(self.fraction), source
        )
