"""The operators behind `map_groups`: hash or sorted grouping, which keeps order and spills."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import compress, repeat
from operator import not_
from typing import Any

from adryad.operators.aggregators.base import Folds, fresh_copies
from adryad.operators.interpreted.aggregation.by_key import Accumulator, Shape
from adryad.operators.interpreted.sorting import sorted_batches
from adryad.operators.spilling import HashedSpill, Spill
from adryad.records.batches import Pacer, Records, cut, weigh_batch
from adryad.records.keys import canonical, originals
from adryad.runtime.attempt import current
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records
from adryad.udf.ordering import Order, sort_by
from adryad.udf.selectors import Selector

Group = Records | Spill
Groups = dict[Any, Any]

GROUP_BYTES = 150  # An entry and an empty list.
_FIRST, _SECOND = Selector(0), Selector(1)


async def _grouped(
    batches: AsyncIterator[Records], key: Selector, value: Selector, depth: int
) -> AsyncIterator[Groups]:
    """Hash grouping: tables from key to values, more than one if the input spills."""
    memory = current().memory
    table: defaultdict[Any, Records] = defaultdict(list)
    weight = 0
    async for batch in batches:
        keys, values, known = canonical(key(batch)), value(batch), len(table)
        for group, item in zip(map(table.__getitem__, keys), values, strict=True):
            group.append(item)
        weight += weigh_batch(values) + weigh_batch(keys) * (len(table) - known) // len(keys)
        if weight + len(table) * GROUP_BYTES > memory:
            break
    else:
        yield table
        return

    # No hash can split one key, so the largest group so far is set aside by itself.
    hot_key = max(table, key=lambda each: len(table[each]))
    hot, rest, is_hot = Spill(), HashedSpill(_FIRST, depth), {hot_key}.__contains__
    hot.add(table.pop(hot_key))
    for pairs in Pacer().batches(pair for each, held in table.items() for pair in zip(repeat(each), held)):
        rest.add(pairs)
    table.clear()
    async for batch in batches:
        keys, values = canonical(key(batch)), value(batch)
        heat = list(map(is_hot, keys))
        hot.add(list(compress(values, heat)))
        rest.add(list(compress(zip(keys, values, strict=True), map(not_, heat))))
    yield {hot_key: hot if hot.weight > memory else list(hot)}
    for part in rest.parts():
        async for groups in _grouped(part.batches(), _FIRST, _SECOND, depth + 1):
            yield groups


async def _runs(batches: AsyncIterator[Records], key: Selector, value: Selector) -> AsyncIterator[Groups]:
    """Sorted grouping: the groups in the order of their keys, each as soon as it is whole."""
    last: Groups = {}
    weight = 0
    async for batch in batches:
        table: defaultdict[Any, Any] = defaultdict(list)
        for group, item in zip(map(table.__getitem__, canonical(key(batch))), value(batch), strict=True):
            group.append(item)
        for each, held in last.items():
            more = table.pop(each, [])
            if (weight := weight + weigh_batch(more)) > current().memory and isinstance(held, list):
                last[each] = Spill()
                more[:0] = held
            (last[each].add if isinstance(last[each], Spill) else held.extend)(more)
        if table:
            yield last
            last = dict([table.popitem()])
            weight = sum(map(weigh_batch, last.values()))
            yield table
    yield last


async def _groups(
    inputs: Inputs, key: Selector, value: Selector, order: Order | None, is_sorted: bool
) -> AsyncIterator[Iterable[tuple[Any, Group]]]:
    """Batches of (key, values).

    With an `order`, each row is a key and a whole record, from which `value` picks after the sort.
    """
    rows = inputs.batches(), key, _SECOND if order else value
    async for table in _runs(*rows) if is_sorted else _grouped(*rows, 0):
        keys = list(table)
        groups: Iterable[Any] = map(table.pop, keys)  # Each is freed while it is still in the cache.
        if order and keys and isinstance(table[keys[0]], Spill):
            groups = [ordered := Spill()]
            async for batch in sorted_batches(table[keys[0]].batches(), order):
                ordered.add(value(batch))
        elif order:
            groups = (_in_order(records, order, value) for records in groups)
        yield zip(originals(keys), groups, strict=True)


def _in_order(records: Records, order: Order, value: Selector) -> Records:
    sort_by(records, order(records), order.reverse)
    return value(records)


@holds_records
async def map_groups(
    inputs: Inputs,
    *,
    key: Selector,
    value: Selector,
    order: Order | None,
    function: Callable[..., Any],
    flat: bool,
    is_sorted: bool,
) -> AsyncIterator[Records]:
    pacer = Pacer()
    async for groups in _groups(inputs, key, value, order, is_sorted):
        if flat:
            results = (record for each, values in groups for record in function(each, values))
        else:
            results = ((each, function(values)) for each, values in groups)
        for batch in pacer.batches(results):
            yield batch


@holds_records
async def fold_groups(
    inputs: Inputs,
    *,
    key: Selector,
    value: Selector,
    order: Order | None,
    is_sorted: bool,
    folds: Folds,
    shape: Shape,
) -> AsyncIterator[Records]:
    """Aggregate groups that have an `order_by`, which cannot be folded until they are whole."""
    made, room = fresh_copies(folds), current().memory // 2

    def results(groups: Iterable[tuple[Any, Group]]) -> Iterator[Any]:
        for each, values in groups:
            so_far = Accumulator(made)
            for batch in values.read() if isinstance(values, Spill) else cut(values):
                so_far.add(batch)
                if isinstance(values, Spill):
                    so_far.spill(room)
            yield from shape([each], [[result] for result in so_far.results()])

    pacer = Pacer()
    async for groups in _groups(inputs, key, value, order, is_sorted):
        for batch in pacer.batches(results(groups)):
            yield batch
