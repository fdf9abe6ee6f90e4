"""Plans the edges between rows and columns, and the partial aggregation that rows become columns for.

Nothing is known of the types that a function returns. So there are queries for each likely type, the edge
checks each batch, and the types are not relied on beyond the aggregation.
"""

from collections.abc import Mapping, Sequence
from copy import replace
from itertools import product

from adryad.expressions.datatypes import FLOAT, INT, STR, DataType, tuple_of
from adryad.expressions.sql import Inexact
from adryad.operators.aggregators.base import Folds
from adryad.operators.aggregators.gathering import Gathering
from adryad.operators.columnar import edges
from adryad.operators.columnar.fragment import Fragment
from adryad.operators.interpreted.aggregation import by_key
from adryad.operators.interpreted.aggregation.fold_table import CountingTable
from adryad.query.physical import kernels
from adryad.query.physical.plan import ANYWHERE, Kernel, Operator, Physical, operator
from adryad.query.physical.sql.statements import STATEMENTS, Query, merge_early
from adryad.udf.selectors import Selector

MOST_VALUES = 4  # Each doubles the number of queries.
CHUNK_BYTES = 48 << 20


class ColumnsToRows(Kernel, frozen=True):
    run = staticmethod(edges.columns_to_rows)
    divides = ANYWHERE


class RowsToColumns(Kernel, frozen=True):
    row: Selector
    columns: tuple[Selector, ...]
    dtypes: tuple[DataType, ...]

    run = staticmethod(edges.rows_to_columns)
    divides = ANYWHERE


def to_rows(source: Physical) -> Operator:
    return operator("columns to rows", ColumnsToRows(), source.properties, source)


def through_columns(plan: Physical) -> Physical:
    """A partial aggregation of rows as SQL between two edges, where that may pay; else the plan itself."""
    if not (isinstance(plan, Operator) and isinstance(plan.kernel, kernels.Combine) and plan.kernel.eager):
        return plan
    (source,), key, folds = plan.inputs, plan.kernel.key, plan.kernel.folds
    values = list(dict.fromkeys(each.selector for each in folds if each.reads_values))
    name = f"rows to columns of {', '.join(map(str, (key, *values)))}"
    if not _may_be_text(key, source) or len(values) > MOST_VALUES:
        return plan
    # A row that the edge has tried is picked from again, but a user's function must run only once.
    row, key = (key, Selector()) if CountingTable.suits(folds, key) else (Selector(), key)
    if not (all(each.term for each in (key, *values)) and (fragments := _fragments_by_type(folds, values))):
        return plan
    edge = operator(
        name, RowsToColumns(row, (key, *values), tuple(fragments)), source.properties.opaque(), source
    )
    combining = replace(
        plan,
        name=f"SQL for {plan.name}",
        inputs=(replace(edge, columns=tuple_of(STR, *[None] * len(values))),),
        kernel=kernels.CombineColumns(key, folds, fragments),
        columns=tuple_of(STR, *[None] * len(folds)) if folds else STR,
    )
    return to_rows(combining)


def _may_be_text(key: Selector, source: Physical) -> bool:
    if key == Selector():
        return source.properties.record_type in (None, str)
    return not isinstance(key.part, tuple)


def _fragments_by_type(folds: Folds, values: list[Selector]) -> Mapping[DataType, Sequence[Fragment]]:
    """For columns of a text key and these values. Empty unless each state is small, and has SQL."""
    if any(isinstance(each, Gathering) or not each.sql_ignores_order for each in folds):
        return {}
    places = {selector: Selector(place) for place, selector in enumerate(values, 1)}
    folds = tuple(each.picking(places.get(each.selector, Selector())) for each in folds)
    dtypes = [tuple_of(STR, *each) for each in product((INT, FLOAT), repeat=len(values))]
    try:
        return {dtype: _fragments(dtype, folds) for dtype in dtypes}
    except Inexact:
        return {}


def _fragments(dtype: DataType, folds: Folds) -> tuple[Fragment, Fragment]:
    """The first aggregates small chunks, so that few rows are held. The second merges their results."""
    kernel = kernels.Combine(Selector(0), folds, eager=True)
    STATEMENTS[kernels.Combine](combining := Query(dtype), kernel)
    merge_early(merging := Query(states := combining.record.dtype), folds)
    return (
        Fragment(
            (dtype,),
            states,
            combining.finished(),
            ((kernel.run, kernel.arguments, 1),),
            chunk_bytes=CHUNK_BYTES,
        ),
        Fragment(
            (states,), merging.record.dtype, merging.finished(), ((by_key.merge_early, {"folds": folds}, 1),)
        ),
    )
