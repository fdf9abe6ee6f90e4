"""Translates each operator to SQL that gives the same records, or raises `Inexact` if none does."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from adryad.expressions.datatypes import DataType, Many, Row, Scalar
from adryad.expressions.sql import (
    FAIL,
    Inexact,
    Value,
    column_names,
    condition_of,
    in_columns,
    row,
    tuple_of,
    type_name,
    value_of,
)
from adryad.expressions.terms import Term
from adryad.operators.aggregators.base import Folds
from adryad.operators.aggregators.sql import Column
from adryad.query.physical import kernels
from adryad.udf.selectors import Selector


class Query:
    """A chain of SELECTs, each from the one before. A record's leaves are the columns c0, c1 and so on."""

    def __init__(self, dtype: DataType) -> None:
        self.inputs = [dtype]
        self.steps: list[str] = []
        self.record = in_columns(dtype, column_names())
        self.order_matters = True  # Of the next operator's records.

    @property
    def table(self) -> str:
        return f"step{len(self.steps) - 1}" if self.steps else "input0"

    def select(self, value: Value, source: str = "", *, exactly: bool = False) -> None:
        """Adds a SELECT of the value. `source` is its text after FROM, by default the last SELECT."""
        leaves = [f"({x.sql})::{type_name(x.dtype)}" if exactly else x.sql for x in value.leaves()]
        self.record = in_columns(value.dtype, column_names())
        columns = ", ".join(
            sql if sql == name else f"{sql} AS {name}"
            for sql, name in zip(leaves, column_names(), strict=False)
        )
        self.steps.append(f"SELECT {columns} FROM {source or self.table}")

    def finished(self) -> tuple[str, ...]:
        self.select(self.record, exactly=True)
        return (*self.steps[:-1], self.steps.pop())


def _numbered(table: str) -> str:
    return f"(SELECT *, row_number() OVER () AS place FROM {table})"


def _steps(query: Query, kernel: kernels.RunSteps) -> None:
    if kernel.limit is not None or kernel.provenance_depth is not None:
        raise Inexact
    for kind, term in zip(kernel.kinds, kernel.functions, strict=True):
        if not isinstance(term, Term):
            raise Inexact
        record = query.record
        if kind == "filter":
            query.select(record, f"{query.table} WHERE {condition_of(term, record)}")
        elif kind == "map":
            query.select(value_of(term, record))
        elif kind == "map_values" and _is_plain_tuple(record) and len(record.parts) == 2:
            query.select(tuple_of(record.parts[0], value_of(term, record.parts[1])))
        elif kind == "flat_map" and isinstance((items := value_of(term, record)).dtype, Many):
            query.select(Value(items.dtype.of, f"unnest({items.superset or items.sql})"))
            if items.superset:
                query.select(query.record, f"{query.table} WHERE c0 <> ''")
        else:
            raise Inexact


def _is_plain_tuple(value: Value) -> bool:
    return isinstance(value.dtype, Row) and value.dtype.form == "tuple" and not value.dtype.optional


def _pick(query: Query, kernel: kernels.Pick) -> None:
    query.select(value_of(kernel.selector.term, query.record))


def _key_parts(key: Value) -> list[Value]:
    """The columns of a key, which must be a scalar or a tuple of them."""
    if _is_plain_tuple(key):
        return [leaf for part in key.parts.values() for leaf in _key_parts(part)]
    if not isinstance(key.dtype, Scalar):
        raise Inexact
    type_name(key.dtype)
    return [key]


def _exact(state: Column | None) -> Value:
    if state is None:
        raise Inexact
    return state.value


def ignores_order(folds: Folds) -> bool:
    return all(each.sql_ignores_order for each in folds)


def _grouped(query: Query, result: Value, key: Value | None, folds: Folds) -> None:
    source = query.table if ignores_order(folds) else _numbered(query.table)
    by = f"GROUP BY {', '.join(each.sql for each in _key_parts(key))}" if key else "HAVING count(*) > 0"
    query.select(result, f"{source} {by}")


def _states(query: Query, key: Selector | None, folds: Folds) -> tuple[Value, list[Value]]:
    """The key and the values get columns first, so that each is written and computed once."""
    picks = {-1: value_of(key.term, query.record)} if key else {}
    for n, fold in enumerate(folds):
        if fold.reads_values:
            picks[n] = fold.sql_input(Column(value_of(fold.selector.term, query.record))).value
    if picks:
        query.select(row("dict", picks))
    parts = query.record.parts
    return parts[-1] if key else query.record, [
        _exact(fold.sql_state(Column(parts.get(n, query.record)))) for n, fold in enumerate(folds)
    ]


def _combine(query: Query, kernel: kernels.Combine) -> None:
    by, states = _states(query, kernel.key, kernel.folds)
    checked = Column(by).unless_nan().value
    _grouped(query, tuple_of(checked, *states) if kernel.folds else checked, by, kernel.folds)


def _fold_partition(query: Query, kernel: kernels.FoldPartition) -> None:
    _grouped(query, row("list", dict(enumerate(_states(query, None, kernel.folds)[1]))), None, kernel.folds)


def _merge_states(query: Query, folds: Folds) -> None:
    key, *earlier = query.record.parts.values() if folds else [query.record]
    states = [_exact(fold.sql_merge(Column(each))) for fold, each in zip(folds, earlier, strict=True)]
    _grouped(query, tuple_of(key, *states), key, folds)


def merge_early(query: Query, folds: Folds) -> None:
    """Partial results in, and fewer out."""
    _merge_states(query, folds)
    if not folds:
        query.select(query.record.parts[0])


def _merge(query: Query, kernel: kernels.MergeGroups) -> None:
    _merge_states(query, kernel.folds)
    key, *states = query.record.parts.values()
    results = [fold.sql_finish(Column(state)).value for fold, state in zip(kernel.folds, states, strict=True)]
    if not kernel.shape.names:
        query.select(
            results[0] if results and not kernel.shape.keyed else tuple_of(key, *results) if results else key
        )
        return
    fields = (
        {kernel.shape.key_fields: key}
        if isinstance(kernel.shape.key_fields, str)
        else dict(zip(kernel.shape.key_fields, key.parts.values(), strict=True))
    )
    query.select(row("dict", fields | dict(zip(kernel.shape.names, results, strict=True))))


def _sorted(query: Query, kernel: kernels.SortPartition | kernels.KeepBest) -> None:
    key = value_of(kernel.order.selector.term, query.record)
    parts = (
        zip(key.parts.values(), kernel.order.turned, strict=True) if kernel.order.turned else [(key, False)]
    )
    by = [
        f"coalesce({leaf.sql}, {FAIL}){' DESC' * (turned != kernel.order.reverse)}"
        for part, turned in parts
        for leaf in _key_parts(part)
    ]
    limit = f" LIMIT {kernel.count}" if isinstance(kernel, kernels.KeepBest) else ""
    query.select(query.record, f"{_numbered(query.table)} ORDER BY {', '.join(by)}, place{limit}")


def _or_none(value: Value, side: str, may_lack: bool) -> Value:
    if not may_lack or not isinstance(value.dtype, Row):
        return value
    return replace(value, dtype=replace(value.dtype, optional=True), sql=f"({side}.there AND {value.sql})")


def _join(query: Query, kernel: kernels.Join) -> None:
    if kernel.rules.output == "group":
        raise Inexact
    dtypes, sides = (query.record.dtype, query.inputs[-1]), ("probe", "build")
    records = [in_columns(dtype, column_names(f"{side}.")) for dtype, side in zip(dtypes, sides, strict=True)]
    keys, values = (
        [value_of(pick[n].term, each) for pick, each in zip(kernel.picks, records, strict=True)]
        for n in (0, 1)
    )
    if keys[0].dtype != keys[1].dtype or any(part.parts for part in keys[0].parts.values()):
        raise Inexact
    equals = "IS NOT DISTINCT FROM" if kernel.rules.match_none else "="
    on = " AND ".join(f"{a.sql} {equals} {b.sql}" for a, b in zip(*map(_key_parts, keys), strict=True))
    ordered = query.order_matters
    probe, build = (
        f"(SELECT *, true AS there FROM {_numbered(table) if ordered else table}) AS {side}"
        for table, side in zip((query.table, f"input{len(query.inputs) - 1}"), sides, strict=True)
    )
    if kernel.rules.output != "pairs":
        query.select(
            values[0],
            f"{probe} {kernel.rules.output.upper()} JOIN {build} ON {on}{' ORDER BY probe.place' * ordered}",
        )
        return
    how = ["INNER", "LEFT", "RIGHT", "FULL"][kernel.rules.lone_probes + 2 * kernel.rules.lone_builds]
    pair = [
        _or_none(values[0], "probe", kernel.rules.lone_builds),
        _or_none(values[1], "build", kernel.rules.lone_probes),
    ]
    source = f"{probe} {how} JOIN {build} ON {on}{' ORDER BY probe.place, build.place' * ordered}"
    query.select(tuple_of(*pair[:: -1 if kernel.rules.build_is_left else 1]), source)


STATEMENTS: dict[type, Callable[[Query, Any], None]] = {
    kernels.RunSteps: _steps,
    kernels.Pick: _pick,
    kernels.Combine: _combine,
    kernels.FoldPartition: _fold_partition,
    kernels.MergeGroups: _merge,
    kernels.SortPartition: _sorted,
    kernels.KeepBest: _sorted,
    kernels.BroadcastJoin: _join,
    kernels.HashJoin: _join,
}
NEEDING_ALL = (kernels.MergeGroups, kernels.SortPartition, kernels.HashJoin)
