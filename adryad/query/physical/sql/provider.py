"""Rewrites a physical plan to use columnar operators, with an edge wherever rows and columns meet.

Partitions, shuffles and join methods stay as planned.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from adryad.expressions.datatypes import STR
from adryad.graph.model import Packages
from adryad.operators.columnar import PACKAGES, edges, programs
from adryad.operators.columnar.fragment import Fragment
from adryad.operators.interpreted import partitioning, sorting
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.interpreted.aggregation.fold_table import CountingTable
from adryad.operators.io.file_reading import read_pieces
from adryad.query.physical.plan import Branch, Held, Operator, Physical, operator
from adryad.query.physical.sql.choice import Choice, function_of
from adryad.query.physical.sql.statements import NEEDING_ALL, STATEMENTS, Query
from adryad.udf.selectors import Selector

_MOVERS: dict[object, Callable[..., Any]] = {
    partitioning.partition_by_hash: programs.partition_by_hash,
    sorting.partition_by_range: programs.partition_by_range,
    sorting.sample_keys: programs.sample_keys,
}


@dataclass
class _Chain:
    """The operators that will be one fragment, and their query so far. The first may read files."""

    operators: list[Operator]
    query: Query


def provide(roots: Sequence[Physical], *, held: bool) -> list[Physical]:
    """With `held`, the results are for later jobs, and may stay columns."""
    choice = Choice(roots)
    made: dict[Physical, Physical] = {}
    open_chains: dict[Physical, _Chain] = {}

    @cache
    def as_rows(plan: Physical) -> Physical:
        return _to_rows(made[plan]) if made[plan].columns else made[plan]

    for plan in choice.plans:
        function = function_of(plan)
        if isinstance(plan, Held):
            made[plan] = plan
        elif plan not in choice.dtypes:
            inputs = [made[each] if isinstance(plan, Branch) else as_rows(each) for each in plan.inputs]
            made[plan] = _through_columns(replace(plan, inputs=tuple(inputs)))
        elif isinstance(plan, Operator) and (function in STATEMENTS or function is read_pieces):
            source = plan.inputs[0] if plan.inputs else plan
            chain = open_chains.pop(source, None) or _Chain([], Query(choice.dtypes[source]))
            chain.operators.append(plan)
            if function in STATEMENTS:
                chain.query.inputs += [choice.dtypes[each] for each in plan.inputs[1:]]
                chain.query.order_matters = plan not in choice.orderless
                STATEMENTS[plan.function](chain.query, **plan.arguments)
            if _goes_on(plan, choice):
                open_chains[plan] = chain
            else:
                made[plan] = _as_one(chain, made)
        else:
            mover = replace(plan, inputs=tuple(made[x] for x in plan.inputs), columns=choice.dtypes[plan])
            if isinstance(mover, Operator) and function in _MOVERS:
                mover = replace(
                    mover, function=_MOVERS[function], merge=None, stands_for=replace(mover, inputs=())
                )
            made[plan] = mover
    return [made[root] if held and not isinstance(root, Held) else as_rows(root) for root in roots]


def _to_rows(source: Physical) -> Operator:
    edge = operator("columns to rows", edges.columns_to_rows, source.properties, source)
    return replace(edge, divisible=True)


def _through_columns(plan: Physical) -> Physical:
    """A partial aggregation of rows as SQL between two edges, if its keys may be text; else the plan itself.

    The type is a guess, which the edge checks for each batch. So it is not trusted beyond the aggregation.
    """
    if not (isinstance(plan, Operator) and plan.function is by_key.combine and plan.arguments["eager"]):
        return plan
    (source,), key, folds = plan.inputs, plan.arguments["key"], plan.arguments["folds"]
    is_record = key == Selector()
    if not CountingTable.suits(folds, key) or isinstance(key.part, tuple):
        return plan
    if is_record and source.properties.record_type not in (None, str):
        return plan
    name = "rows to columns" if is_record else f"rows to columns by {key}"
    edge = operator(name, edges.rows_to_columns, source.properties.opaque(), source, key=key, dtype=STR)
    edge = replace(edge, divisible=True, columns=STR)
    counting = replace(plan, inputs=(edge,), arguments={**plan.arguments, "key": Selector()})
    STATEMENTS[plan.function](query := Query(STR), **counting.arguments)
    fused = _as_one(_Chain([counting], query), {edge: edge})
    # A worker that lacks the packages is sent only rows.
    return _to_rows(replace(fused, function=programs.run_sql_on_columns, needs=()))


def _goes_on(plan: Operator, choice: Choice) -> bool:
    """Whether its reader joins its query."""
    reader, *others = choice.readers[plan]
    if others or reader not in choice.dtypes or not isinstance(reader, Operator):
        return False
    return reader.function in STATEMENTS and reader.function not in NEEDING_ALL and reader.inputs[0] is plan


def _as_one(chain: _Chain, made: dict[Physical, Physical]) -> Operator:
    first, query = chain.operators[0], chain.query
    reads_files = first.function is read_pieces
    inputs = [*first.inputs[:1], *(source for each in chain.operators for source in each.inputs[1:])]
    readings = [*first.readings[:1], *(how for each in chain.operators for how in each.readings[1:])]
    in_python = tuple(
        (each.function, each.arguments, len(each.inputs)) for each in chain.operators[reads_files:]
    )
    fragment = Fragment(
        tuple(query.inputs), query.record.dtype, query.finished(), in_python, first.function in NEEDING_ALL
    )
    return replace(
        first,
        name=f"SQL for {', '.join(each.name for each in chain.operators)}",
        properties=chain.operators[-1].properties,
        inputs=tuple(made[each] for each in inputs),
        readings=tuple(readings),
        function=programs.scan_and_run if reads_files else programs.run_sql,
        arguments={**(first.arguments if reads_files else {}), "fragment": fragment},
        needs=(Packages(PACKAGES),),
        columns=fragment.output,
        why="; ".join(each.why for each in chain.operators if each.why),
        stands_for=first,
    )
