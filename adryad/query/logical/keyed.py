"""Logical operators that aggregate and group."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

from adryad.errors import UsageError
from adryad.expressions.annotations import of_annotation
from adryad.expressions.datatypes import DataType, Row, tuple_of
from adryad.expressions.inference import type_of
from adryad.expressions.terms import Path, Term
from adryad.graph.language import single
from adryad.graph.model import Program
from adryad.operators.aggregators.base import Folds, are_commutative
from adryad.operators.aggregators.selecting import First
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.interpreted.aggregation.by_key import Shape
from adryad.operators.interpreted.aggregation.fold_table import key_of_row
from adryad.query.logical.plan import Infer, Node, Pruned, stateful_in
from adryad.query.logical.recordwise import Step, Steps, on_pairs, unpaired
from adryad.query.physical import kernels
from adryad.query.physical.plan import Physical, operator, reading
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.udf.capture import Captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.query.logical.outline import Outline

_RECORD, _FIRST, _SECOND = Selector(), Selector(0), Selector(1)
MOST_FOR_COMBINED = 8  # For each worker, unless memory calls for more: combining leaves little to shuffle.


def _key_in_results(key: Selector, shape: Shape) -> Selector | None:
    if shape.names:
        return Selector.of(shape.key_fields)
    return _FIRST if shape.keyed else key


def _picked(selector: Selector, dtype: DataType) -> DataType:
    try:
        return type_of(selector.term, dtype) if selector.term else None
    except UsageError:  # A plain field name that is wrong is for the job to report, with the record.
        return None


def _of_pairs(folds: Folds) -> Folds:
    return tuple(each.picking(each.selector.after(_SECOND)) for each in folds)


class Folding(Node, frozen=True):
    """What the operators that run aggregators share."""

    name: str
    folds: Folds

    def selectors(self) -> Iterator[tuple[int, Selector]]:
        yield from super().selectors()
        yield from ((0, each) for fold in self.folds for each in fold.selectors)

    def expressions(self) -> Iterator[tuple[int, Term, str]]:
        yield from super().expressions()
        for fold in self.folds:
            if fold.value_use and (term := fold.selector.term) and term in fold.selector.expressions:
                yield 0, term, fold.value_use

    def prune(self, used: set[Path]) -> Pruned:
        return self, [set()]

    def __str__(self) -> str:
        return self.name


class Aggregate(Folding, frozen=True):
    """A hash aggregation by key. With `eager`, each partition is combined before the shuffle."""

    key: Selector
    shape: Shape
    eager: bool = False

    def plan(self, planner: Planner, source: Physical) -> Physical:
        row_key, in_place = key_of_row(self.folds), planner.is_grouped(source, self.key)
        eager = self.eager and not in_place
        properties = source.properties.rekeyed(self.key, row_key)
        title = f"{self.name}, {'combined early' if eager else 'as rows'}"
        rows: Physical = operator(
            title, kernels.Combine(key=self.key, folds=self.folds, eager=eager), properties, source
        )
        if not in_place:
            cut, merge = planner.cut_for(properties), None
            if eager and cut.partitions != planner.held_partitions:
                needed = planner.whole_rounds(planner.partitions_to_fit(properties.weight))
                cut = planner.cut_for(properties, most=max(MOST_FOR_COMBINED * planner.workers, needed))
            if eager and not planner.repeats:
                program = Program(
                    f"{self.name}, merged early", by_key.merge_early, {"folds": self.folds}, stock=True
                )
                merge = single(program).as_merge(commutative=are_commutative(self.folds))
            rows = planner.by_hash(
                rows, row_key, cut, f"{self.name} needs equal keys in one partition", merge
            )
        record_type = (
            dict if self.shape.names else tuple if self.shape.keyed else source.properties.record_type
        )
        properties = (
            rows.properties.rekeyed(row_key, _key_in_results(self.key, self.shape))
            .but(record_type=record_type)
            .unsure()
        )
        return operator(self.name, kernels.MergeGroups(folds=self.folds, shape=self.shape), properties, rows)

    def dtype(self, source: DataType) -> DataType:
        shape, key = self.shape, _picked(self.key, source)
        results = [
            _picked(each.selector, source) if each.returns_a_value else of_annotation(each.result_type)
            for each in self.folds
        ]
        if not shape.names:
            return tuple_of(key, *results)
        if isinstance(shape.key_fields, str):
            fields = [(shape.key_fields, key)]
        else:
            fields = [
                (name, key.fields[n][1] if isinstance(key, Row) else None)
                for n, name in enumerate(shape.key_fields)
            ]
        return Row("dict", (*fields, *zip(shape.names, results, strict=True)))

    def outline(self, given: Outline, infer: Infer) -> Outline:
        if not self.shape.names:
            return given.partial()
        terms = [each.selector.term if each.returns_a_value else None for each in self.folds]
        return given.adding(dict(zip(self.shape.names, terms, strict=True))).typed(infer())

    def isolate_state(self) -> Node:
        if not stateful_in(self.key):
            return self
        return on_pairs(self.but(key=_FIRST, folds=_of_pairs(self.folds)), self.key)


class Distinct(Node, frozen=True):
    """The first record with each key. With `eager`, each partition drops its own duplicates first."""

    key: Selector
    eager: bool = False

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        folds: Folds = () if self.key == _RECORD else (First.of(_RECORD),)
        name = "distinct" if self.key == _RECORD else f"distinct({self.key})"
        return Aggregate(
            name=name, key=self.key, folds=folds, shape=Shape(keyed=False), eager=self.eager
        ).plan(planner, source)

    def isolate_state(self) -> Node:
        return unpaired(on_pairs(self.but(key=_FIRST), self.key)) if stateful_in(self.key) else self


class AggregateAll(Folding, frozen=True):
    """An aggregation of the whole dataset. `by_key.results_of` reads its records."""

    def plan(self, planner: Planner, source: Physical) -> Physical:
        few = Properties(source.properties.partitions, 1, 0)
        states = operator(
            f"{self.name} of each partition", kernels.FoldPartition(folds=self.folds), few, source
        )
        return reading(
            operator(self.name, kernels.FoldStates(folds=self.folds), Properties(1, 1, 0), states), "all"
        )


class _Grouping(TypedDict):
    """How a kernel reads the groups from its rows."""

    key: Selector
    value: Selector
    order: Order | None
    is_sorted: bool


def _whole_groups(
    planner: Planner, source: Physical, name: str, key: Selector, value: Selector, order: Order | None
) -> tuple[Physical, _Grouping]:
    """The rows, with each group in one partition, and how to read them."""
    known = source.properties
    is_sorted = not key.may_vary and all(
        each and each.selector == key for each in (known.order, known.ranges and known.ranges.order)
    )
    in_place = is_sorted or planner.is_grouped(source, key)
    if order:
        source, key = planner.as_pairs(source, key, _RECORD), _FIRST
    elif not in_place and (key.calls_user_code or value != _RECORD):
        # A key function runs once for each record, as it could be costly or random.
        source, key, value = planner.as_pairs(source, key, value), _FIRST, _SECOND
    if not in_place:
        cut = planner.cut_for(source.properties, least=2 * planner.workers)
        source = planner.by_hash(source, key, cut, f"{name} needs each group in one partition")
    return source, {"key": key, "value": value, "order": order, "is_sorted": is_sorted}


class MapGroups(Node, frozen=True):
    """Calls a function with the values of each whole group."""

    key: Selector
    value: Selector
    order: Order | None
    function: Captured
    flat: bool

    def plan(self, planner: Planner, source: Physical) -> Physical:
        name = f"{'flat_' * self.flat}map_groups({self.function})"
        rows, how = _whole_groups(planner, source, name, self.key, self.value, self.order)
        properties = (
            rows.properties.opaque()
            if self.flat
            else rows.properties.rekeyed(how["key"], _FIRST).but(record_type=tuple)
        )
        return operator(
            name,
            kernels.MapGroups(function=self.function, flat=self.flat, **how),
            properties.unsure(larger=self.flat),
            rows,
        )

    def prune(self, used: set[Path]) -> Pruned:
        return self, [set()]

    def isolate_state(self) -> Node:
        if self.function.checks.is_stateful:
            groups = self.but(function=Captured(list), flat=False).isolate_state()
            return Steps((Step("flat_map_pairs" if self.flat else "map_values", self.function),)).on(groups)
        if not stateful_in(self.key):
            return self
        order = self.order and self.order.after(_SECOND)
        return on_pairs(self.but(key=_FIRST, value=self.value.after(_SECOND), order=order), self.key)


class AggregateInOrder(Folding, frozen=True):
    """An aggregation by key that sorts each whole group first."""

    key: Selector
    order: Order
    shape: Shape

    def plan(self, planner: Planner, source: Physical) -> Physical:
        rows, how = _whole_groups(planner, source, self.name, self.key, _RECORD, self.order)
        properties = rows.properties.rekeyed(how["key"], _key_in_results(self.key, self.shape))
        return operator(
            self.name,
            kernels.FoldGroups(folds=self.folds, shape=self.shape, **how),
            properties.unsure(),
            rows,
        )

    def isolate_state(self) -> Node:
        if not stateful_in(self.key):
            return self
        return on_pairs(
            self.but(key=_FIRST, order=self.order.after(_SECOND), folds=_of_pairs(self.folds)), self.key
        )
