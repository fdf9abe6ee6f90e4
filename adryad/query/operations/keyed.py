"""Aggregation and grouping."""

from typing import Any

from adryad.columnar.text_counting import TextCountingTable
from adryad.graph.language import single
from adryad.graph.model import Program
from adryad.query.facts import Facts
from adryad.query.physical import Physical, operator, reading
from adryad.query.planner import Planner
from adryad.records.ordering import Order
from adryad.records.selectors import Selector
from adryad.vertex.operators import aggregation, grouping
from adryad.vertex.operators.aggregation import Shape
from adryad.vertex.operators.fold_table import CountingTable, key_of_row
from adryad.vertex.operators.folds import FoldSpecs, Reduce, are_commutative, keep_first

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
    folds: FoldSpecs,
    shape: Shape,
    eager: bool = False,
) -> Physical:
    row_key, in_place = key_of_row(folds), planner.is_grouped(source, key)
    eager = eager and not in_place
    facts = source.facts.rekeyed(key, row_key)
    title = f"{name}, {'combined early' if eager else 'as rows'}"
    how: dict[str, Any] = {"key": key, "folds": folds, "eager": eager}
    if eager and CountingTable.suits(folds, key) and planner.may_use_sql(source):
        how["make_table"] = TextCountingTable
    rows: Physical = operator(title, aggregation.combine, facts, source, **how)
    if not in_place:
        cut, merge = planner.cut_for(facts), None
        if eager and cut.partitions != planner.accustomed:
            needed = planner.whole_rounds(planner.partitions_to_fit(facts.weight))
            cut = planner.cut_for(facts, most=max(MOST_FOR_COMBINED * planner.workers, needed))
        if eager and not planner.repeats:
            program = Program(f"{name}, merged early", aggregation.merge_early, {"folds": folds}, stock=True)
            merge = single(program).as_merge(commutative=are_commutative(folds))
        rows = planner.by_hash(rows, row_key, cut, f"{name} needs equal keys in one partition", merge)
    record_type = dict if shape.names else tuple if shape.keyed else source.facts.record_type
    facts = rows.facts.rekeyed(row_key, _key_in_results(key, shape)).but(record_type=record_type).unsure()
    return operator(name, aggregation.merge, facts, rows, folds=folds, shape=shape)


def distinct(planner: Planner, source: Physical, *, key: Selector, eager: bool = False) -> Physical:
    folds: FoldSpecs = () if key == _RECORD else ((_RECORD, Reduce, (keep_first,)),)
    name = "distinct" if key == _RECORD else f"distinct({key})"
    return aggregate(planner, source, name=name, key=key, folds=folds, shape=Shape(keyed=False), eager=eager)


def fold_all(planner: Planner, source: Physical, *, name: str, folds: FoldSpecs) -> Physical:
    """The records that `aggregation.results_of` reads."""
    few = Facts(source.facts.partitions, 1, 0)
    states = operator(f"{name} of each partition", aggregation.fold_partition, few, source, folds=folds)
    return reading(operator(name, aggregation.fold_states, Facts(1, 1, 0), states, folds=folds), "all")


def _whole_groups(
    planner: Planner, source: Physical, name: str, key: Selector, value: Selector, order: Order | None
) -> tuple[Physical, dict[str, Any]]:
    """The rows, with each group in one partition, and how to read them."""
    known = source.facts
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
        cut = planner.cut_for(source.facts, least=2 * planner.workers)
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
    facts = rows.facts.opaque() if flat else rows.facts.rekeyed(how["key"], _FIRST).but(record_type=tuple)
    return operator(
        name, grouping.map_groups, facts.unsure(larger=flat), rows, function=function, flat=flat, **how
    )


def aggregate_in_order(
    planner: Planner,
    source: Physical,
    *,
    name: str,
    key: Selector,
    order: Order,
    folds: FoldSpecs,
    shape: Shape,
) -> Physical:
    rows, how = _whole_groups(planner, source, name, key, _RECORD, order)
    facts = rows.facts.rekeyed(how["key"], _key_in_results(key, shape))
    return operator(name, grouping.fold_groups, facts.unsure(), rows, folds=folds, shape=shape, **how)
