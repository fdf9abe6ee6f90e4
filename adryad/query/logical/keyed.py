"""Aggregation and grouping."""

from typing import Any

from adryad.graph.language import single
from adryad.graph.model import Program
from adryad.operators.aggregators.base import Folds, are_commutative
from adryad.operators.aggregators.selecting import First
from adryad.operators.columnar.text_counting import TextCountingTable
from adryad.operators.interpreted import grouping
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.interpreted.aggregation.by_key import Shape
from adryad.operators.interpreted.aggregation.fold_table import CountingTable, key_of_row
from adryad.query.physical.plan import Physical, operator, reading
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

_RECORD, _FIRST, _SECOND = Selector(), Selector(0), Selector(1)
MOST_FOR_COMBINED = 8  # For each worker, unless memory calls for more: combining leaves little to shuffle.


def _key_in_results(key: Selector, shape: Shape) -> Selector | None:
    if shape.names:
        return Selector.of(shape.key_fields)
    return _FIRST if shape.keyed else key


def aggregate(
    planner: Planner,
    source: Physical,
    *,
    name: str,
    key: Selector,
    folds: Folds,
    shape: Shape,
    eager: bool = False,
) -> Physical:
    row_key, in_place = key_of_row(folds), planner.is_grouped(source, key)
    eager = eager and not in_place
    properties = source.properties.rekeyed(key, row_key)
    title = f"{name}, {'combined early' if eager else 'as rows'}"
    how: dict[str, Any] = {"key": key, "folds": folds, "eager": eager}
    if eager and CountingTable.suits(folds, key) and planner.may_use_sql(source):
        how["make_table"] = TextCountingTable
    rows: Physical = operator(title, by_key.combine, properties, source, **how)
    if not in_place:
        cut, merge = planner.cut_for(properties), None
        if eager and cut.partitions != planner.accustomed:
            needed = planner.whole_rounds(planner.partitions_to_fit(properties.weight))
            cut = planner.cut_for(properties, most=max(MOST_FOR_COMBINED * planner.workers, needed))
        if eager and not planner.repeats:
            program = Program(f"{name}, merged early", by_key.merge_early, {"folds": folds}, stock=True)
            merge = single(program).as_merge(commutative=are_commutative(folds))
        rows = planner.by_hash(rows, row_key, cut, f"{name} needs equal keys in one partition", merge)
    record_type = dict if shape.names else tuple if shape.keyed else source.properties.record_type
    properties = (
        rows.properties.rekeyed(row_key, _key_in_results(key, shape)).but(record_type=record_type).unsure()
    )
    return operator(name, by_key.merge, properties, rows, folds=folds, shape=shape)


def distinct(planner: Planner, source: Physical, *, key: Selector, eager: bool = False) -> Physical:
    folds: Folds = () if key == _RECORD else (First.of(_RECORD),)
    name = "distinct" if key == _RECORD else f"distinct({key})"
    return aggregate(planner, source, name=name, key=key, folds=folds, shape=Shape(keyed=False), eager=eager)


def fold_all(planner: Planner, source: Physical, *, name: str, folds: Folds) -> Physical:
    """The records that `aggregation.results_of` reads."""
    few = Properties(source.properties.partitions, 1, 0)
    states = operator(f"{name} of each partition", by_key.fold_partition, few, source, folds=folds)
    return reading(operator(name, by_key.fold_states, Properties(1, 1, 0), states, folds=folds), "all")


def _whole_groups(
    planner: Planner, source: Physical, name: str, key: Selector, value: Selector, order: Order | None
) -> tuple[Physical, dict[str, Any]]:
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


def map_groups(
    planner: Planner,
    source: Physical,
    *,
    key: Selector,
    value: Selector,
    order: Order | None,
    function: Any,
    flat: bool,
) -> Physical:
    name = f"{'flat_' * flat}map_groups({function})"
    rows, how = _whole_groups(planner, source, name, key, value, order)
    properties = (
        rows.properties.opaque()
        if flat
        else rows.properties.rekeyed(how["key"], _FIRST).but(record_type=tuple)
    )
    return operator(
        name, grouping.map_groups, properties.unsure(larger=flat), rows, function=function, flat=flat, **how
    )


def aggregate_in_order(
    planner: Planner,
    source: Physical,
    *,
    name: str,
    key: Selector,
    order: Order,
    folds: Folds,
    shape: Shape,
) -> Physical:
    rows, how = _whole_groups(planner, source, name, key, _RECORD, order)
    properties = rows.properties.rekeyed(how["key"], _key_in_results(key, shape))
    return operator(name, grouping.fold_groups, properties.unsure(), rows, folds=folds, shape=shape, **how)
