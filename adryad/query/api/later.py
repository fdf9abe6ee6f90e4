"""Each action of a dataset, as something not yet run. `Dataset` has their descriptions."""

import builtins
import reprlib
from collections.abc import Callable
from operator import not_
from typing import Any, Generic, TypeVar, overload

from adryad.errors import EmptyDataset
from adryad.operators.aggregators.base import ABSENT, Aggregator, Folds
from adryad.operators.aggregators.selecting import Last, Max, Min, Reduce
from adryad.operators.aggregators.sums import Count, Mean, Sum
from adryad.operators.interpreted.aggregation.by_key import results_of
from adryad.query.api import database_writer
from adryad.query.api.actions import Action, action
from adryad.query.api.arguments import aggregation
from adryad.query.api.call_options import step_node
from adryad.query.api.file_writers import Writers
from adryad.query.logical import keyed, layout, positional
from adryad.query.logical.plan import Node, node
from adryad.records import tabular
from adryad.records.batches import Records
from adryad.settings import whole_number
from adryad.storage.databases.address import TableName
from adryad.storage.formats.schemas import SchemaLike
from adryad.udf.capture import captured
from adryad.udf.ordering import Order, SortKey
from adryad.udf.second_keys import one_key
from adryad.udf.selectors import Key, Selector

T = TypeVar("T", covariant=True)  # Declared, since type checkers would infer that it is invariant.


def _empty(name: str) -> EmptyDataset:
    return EmptyDataset(f"{name} needs at least one record, and the dataset has none; `take(1)` tells")


class Later(Writers, Generic[T]):  # noqa: UP046
    def __init__(self, plan: Node) -> None:
        self._plan = plan

    def collect(self) -> Action[list[T]]:
        return action(self._plan, lambda records: records)

    def _head[R](self, count: int, finish: Callable[[Records], R], plan: Node | None = None) -> Action[R]:
        count = whole_number(count, "the number of records", 0)
        return action(node(positional.limit, plan or self._plan, count=count, last=True), finish)

    def take(self, n: int) -> Action[list[T]]:
        return self._head(n, list)

    def first(self) -> Action[T]:
        def only(records: list[T]) -> T:
            if not records:
                raise _empty("first")
            return records[0]

        return self._head(1, only)

    @one_key
    def top(self, n: int, key: SortKey = None) -> Action[list[T]]:
        order, count = Order.of(key, reverse=True), whole_number(n, "the number of records", 0)
        return self._head(n, list, node(layout.best, self._plan, order=order, count=count))

    def _search(
        self, kind: str, f: Callable[[Any], object], finish: Callable[[Records], bool]
    ) -> Action[bool]:
        return self._head(1, finish, step_node(self._plan, kind, f, {}))

    def any(self, f: Callable[[T], object] = bool) -> Action[bool]:
        return self._search("any", f, bool)

    def all(self, f: Callable[[T], object] = bool) -> Action[bool]:
        return self._search("all", f, not_)

    def _fold(self, name: str, folds: Folds, names: tuple[str, ...] = ()) -> Action[Any]:
        def finish(records: Records) -> Any:
            results = results_of(records)
            if builtins.any(result is ABSENT for result in results):
                raise _empty(name)
            return dict(zip(names, results, strict=True)) if names else results[0]

        return action(node(keyed.fold_all, self._plan, name=name, folds=folds), finish)

    def _single[R](self, aggregator: Aggregator[R]) -> Action[R]:
        title = repr(aggregator)
        return self._fold(title[0].lower() + title[1:], (aggregator,))

    @overload
    def aggregate[R](self, aggregator: Aggregator[R], /) -> Action[R]: ...
    @overload
    def aggregate(self, /, **named: Aggregator[Any]) -> Action[dict[str, Any]]: ...
    def aggregate(
        self, aggregator: Aggregator[Any] | None = None, /, **named: Aggregator[Any]
    ) -> Action[Any]:
        return self._fold(*aggregation(aggregator, named, Selector()), tuple(named))

    def count(self) -> Action[int]:
        return self._single(Count())

    @one_key
    def sum(self, value: Key = None) -> Action[Any]:
        return self._single(Sum(value))

    @one_key
    def min(self, value: Key = None) -> Action[Any]:
        return self._single(Min(value))

    @one_key
    def max(self, value: Key = None) -> Action[Any]:
        return self._single(Max(value))

    @one_key
    def mean(self, value: Key = None) -> Action[Any]:
        return self._single(Mean(value))

    def last(self) -> Action[T]:
        return self._single(Last())

    def reduce(self, f: Callable[[T, T], T]) -> Action[T]:
        function = captured(f, "reduce")
        return self._fold(f"reduce({function})", (Reduce.of(Selector(), function),))

    def show(self, n: int = 20) -> Action[None]:
        return self._head(n, _show)

    def to_pandas(self) -> Action[Any]:
        tabular.library("pandas")
        return action(self._plan, lambda records: tabular.to_table(records, "pandas"))

    def to_arrow(self) -> Action[Any]:
        tabular.library("arrow")
        from adryad.query.logical.column_types import outline_of

        def table(records: Records) -> Any:
            outline = outline_of(self._plan)
            if not records and outline.is_whole:
                return outline.schema.empty_table()
            return tabular.to_table(records, "arrow", outline.schema)

        return action(self._plan, table)

    def write_sql(
        self,
        url: Any,
        table: TableName,
        *,
        schema: SchemaLike | None = None,
        append: bool = False,
        overwrite: bool = False,
    ) -> Action[None]:
        return database_writer.write_sql(self._plan, url, table, schema, append, overwrite)


def _show(records: Records) -> None:
    short = reprlib.Repr()
    short.maxstring = short.maxother = 200
    short.maxlist = short.maxtuple = short.maxdict = short.maxset = 20
    for record in records:
        print(repr(record) if len(repr(record)) <= 200 else short.repr(record))
