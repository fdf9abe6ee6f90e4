"""The actions of a dataset, such as `collect` and `count`. Each is defined once, in its `later` form."""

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
from adryad.query.api.action_method import Deferring, action_method
from adryad.query.api.actions import Action, action
from adryad.query.api.arguments import aggregation
from adryad.query.api.call_options import step_node
from adryad.query.api.database_writer import DatabaseWriter
from adryad.query.api.file_writers import FileWriters
from adryad.query.logical import keyed, layout, positional
from adryad.query.logical.plan import Node
from adryad.records import tabular
from adryad.records.batches import Records
from adryad.settings import whole_number
from adryad.udf.capture import captured
from adryad.udf.ordering import Order, SortKey
from adryad.udf.second_keys import one_key
from adryad.udf.selectors import Key, Selector

T = TypeVar("T", covariant=True)  # Declared, since type checkers would infer that it is invariant.


def _empty(name: str) -> EmptyDataset:
    return EmptyDataset(f"{name} needs at least one record, and the dataset has none; `take(1)` tells")


class Actions(FileWriters, DatabaseWriter, Generic[T]):  # noqa: UP046
    """The methods that `Dataset` and `Dataset.later` share."""

    def __init__(self, plan: Node) -> None:
        self._plan = plan

    @action_method
    def collect(self) -> Action[list[T]]:
        """All the records, in a list in the script's memory.

        >>> ad.range(3).collect()
        [0, 1, 2]
        """
        return action(self._plan, lambda records: records)

    def _head[R](self, count: int, finish: Callable[[Records], R], plan: Node | None = None) -> Action[R]:
        count = whole_number(count, "the number of records", 0)
        return action(positional.Limit(count=count, last=True).on(plan or self._plan), finish)

    @action_method
    def take(self, n: int) -> Action[list[T]]:
        """The first `n` records, in the script's memory. Work on later ones stops once these are known.

        >>> ad.range(10**9).take(2)
        [0, 1]
        """
        return self._head(n, list)

    @action_method
    def first(self) -> Action[T]:
        """The first record. With none, this raises `ad.EmptyDataset`, as `last`, `min` and the like do.

        Work on later ones stops early. A worker holds a batch.

        >>> ad.range(5, 9).first()
        5
        """

        def only(records: list[T]) -> T:
            if not records:
                raise _empty("first")
            return records[0]

        return self._head(1, only)

    @action_method
    @one_key
    def top(self, n: int, key: SortKey = None) -> Action[list[T]]:
        """The `n` records with the largest keys, largest first; of equals, the earlier.

        The script holds those, and a worker about `2 * n`. If that is too many, it sorts, which spills.

        >>> ad.from_iterable(["a", "ccc", "bb"]).top(2, key=len)
        ['ccc', 'bb']
        """
        order, count = Order.of(key, reverse=True), whole_number(n, "the number of records", 0)
        return self._head(n, list, layout.TopN(order=order, count=count).on(self._plan))

    def _search(
        self, kind: str, f: Callable[[Any], object], finish: Callable[[Records], bool]
    ) -> Action[bool]:
        return self._head(1, finish, step_node(self._plan, kind, f, {}))

    @action_method
    def any(self, f: Callable[[T], object] = bool) -> Action[bool]:
        """Whether `f` is true of some record. Work stops at the first. A worker holds a batch.

        >>> ad.range(10).any(lambda n: n > 8)
        True
        """
        return self._search("any", f, bool)

    @action_method
    def all(self, f: Callable[[T], object] = bool) -> Action[bool]:
        """Whether `f` is true of every record. Work stops at the first that fails. A worker holds a batch.

        >>> ad.range(10).all(lambda n: n > 8)
        False
        """
        return self._search("all", f, not_)

    def _fold(self, name: str, folds: Folds, names: tuple[str, ...] = ()) -> Action[Any]:
        def finish(records: Records) -> Any:
            results = results_of(records)
            if builtins.any(result is ABSENT for result in results):
                raise _empty(name)
            return dict(zip(names, results, strict=True)) if names else results[0]

        return action(keyed.AggregateAll(name=name, folds=folds).on(self._plan), finish)

    def _single[R](self, aggregator: Aggregator[R]) -> Action[R]:
        title = repr(aggregator)
        return self._fold(title[0].lower() + title[1:], (aggregator,))

    # A decorator cannot carry overloads, so those of both forms are here.
    @overload
    def aggregate[R](self: Later[Any], aggregator: Aggregator[R], /) -> Action[R]: ...  # type: ignore[misc]
    @overload
    def aggregate(self: Later[Any], /, **named: Aggregator[Any]) -> Action[dict[str, Any]]: ...  # type: ignore[misc, overload-overlap]
    @overload
    def aggregate[R](self, aggregator: Aggregator[R], /) -> R: ...
    @overload
    def aggregate(self, /, **named: Aggregator[Any]) -> dict[str, Any]: ...
    @action_method  # type: ignore[misc, operator]
    def aggregate(
        self, aggregator: Aggregator[Any] | None = None, /, **named: Aggregator[Any]
    ) -> Action[Any]:
        """One aggregator's result, or a dict of the results of named ones, in one pass.

        A worker holds a batch, and each aggregator's state.

        >>> ad.range(4).aggregate(n=ad.Count(), most=ad.Max())
        {'n': 4, 'most': 3}
        """
        return self._fold(*aggregation(aggregator, named, Selector()), tuple(named))

    @action_method
    def count(self) -> Action[int]:
        """The number of records. A worker holds a batch.

        >>> ad.range(10).count()
        10
        """
        return self._single(Count())

    @action_method
    @one_key
    def sum(self, value: Key = None) -> Action[Any]:
        """The sum of the values, or 0. Floats are added exactly, and rounded once. A worker holds a batch.

        >>> ad.from_iterable([("a", 1), ("b", 2)]).sum(1)
        3
        """
        return self._single(Sum(value))

    @action_method
    @one_key
    def min(self, value: Key = None) -> Action[Any]:
        """The least value. For the record that has it, use `sort(value).first()`. A worker holds a batch.

        >>> ad.from_iterable(["bb", "a"]).min(len)
        1
        """
        return self._single(Min(value))

    @action_method
    @one_key
    def max(self, value: Key = None) -> Action[Any]:
        """The greatest value. For the record that has it, use `top(1, value)`. A worker holds a batch.

        >>> ad.from_iterable(["bb", "a"]).max(len)
        2
        """
        return self._single(Max(value))

    @action_method
    @one_key
    def mean(self, value: Key = None) -> Action[Any]:
        """The sum of the values over their number. A worker holds a batch.

        >>> ad.range(4).mean()
        1.5
        """
        return self._single(Mean(value))

    @action_method
    def last(self) -> Action[T]:
        """The last record. A worker holds a batch.

        >>> ad.range(5, 9).last()
        8
        """
        return self._single(Last())

    @action_method
    def reduce(self, f: Callable[[T, T], T]) -> Action[T]:
        """Combine all the records in order. `f` need only be associative. The result must fit in memory.

        >>> ad.from_iterable("abc").reduce(lambda a, b: a + b)
        'abc'
        """
        function = captured(f, "reduce")
        return self._fold(f"reduce({function})", (Reduce.of(Selector(), function),))

    @action_method
    def show(self, n: int = 20) -> Action[None]:
        """Print the first `n` records, one to a line, long ones shortened. The script holds only those.

        >>> ad.range(9).show(1)
        0
        """
        return self._head(n, _show)

    @action_method
    def to_pandas(self) -> Action[Any]:
        """All the records as a DataFrame in the script's memory, with a column for each field or position.

        >>> ad.from_iterable([{"a": 1}, {"a": 2}]).to_pandas().shape
        (2, 1)
        """
        tabular.library("pandas")
        return action(self._plan, lambda records: tabular.to_table(records, "pandas"))

    @action_method
    def to_arrow(self) -> Action[Any]:
        """All the records as an Arrow table in the script's memory, with a column for each field or position.

        Columns from Parquet or Arrow keep their types, as in `write_parquet`.

        >>> ad.from_iterable([{"a": 1}, {"a": 2}]).to_arrow().shape
        (2, 1)
        """
        tabular.library("arrow")
        from adryad.query.logical.column_types import outline_of

        def table(records: Records) -> Any:
            outline = outline_of(self._plan)
            if not records and outline.is_whole:
                return outline.schema.empty_table()
            return tabular.to_table(records, "arrow", outline.schema)

        return action(self._plan, table)


class Later(Actions[T], Deferring):
    """What `Dataset.later` is: the same actions, each of which returns an `Action` and runs nothing."""


def _show(records: Records) -> None:
    short = reprlib.Repr()
    short.maxstring = short.maxother = 200
    short.maxlist = short.maxtuple = short.maxdict = short.maxset = 20
    for record in records:
        print(repr(record) if len(repr(record)) <= 200 else short.repr(record))
