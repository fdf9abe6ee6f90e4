"""`Dataset`: the operators that build queries."""

from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, Unpack, overload

from adryad.errors import CaptureError, UsageError
from adryad.expressions.language import Expression
from adryad.expressions.terms import Term
from adryad.operators.aggregators.sums import Count
from adryad.operators.interpreted.aggregation.by_key import Shape
from adryad.query.api.arguments import partition_count
from adryad.query.api.blocking import Blocking
from adryad.query.api.call_options import CallOptions, step_node
from adryad.query.api.foreign_names import refuse_unknown
from adryad.query.api.grouped import Grouped
from adryad.query.logical import deferred, joins, keyed, layout, positional, recordwise
from adryad.query.logical.applying import Apply, ApplyPartitions, Fork, ForkBranch
from adryad.query.logical.concat import Concat
from adryad.query.logical.hints import Hint
from adryad.query.logical.plan import Node
from adryad.records import tabular
from adryad.settings import parse_size, whole_number
from adryad.udf.capture import Captured, captured
from adryad.udf.ordering import Order, SortKey, check_sorted, orderable
from adryad.udf.second_keys import one_key, refuse_as_count
from adryad.udf.selectors import Key, Selector

Field = str | int | tuple[Any, ...]
_SAME_KEY: Any = object()
_JOINS = ("inner", "left", "right", "outer", "semi", "anti")

T = TypeVar("T", covariant=True)  # Declared, since type checkers would infer that it is invariant.


class Dataset(Blocking[T]):
    """A lazy, immutable sequence of records. Operators return new datasets; actions run them.

    A key or value is a function, a field name, a position, an expression or a tuple of these; None is the
    record itself. A dataset holds only its plan. What an operator holds is in each worker's memory: a batch
    is about 1 MiB at most, or one record, and what spills goes to scratch once it passes the worker's share.

    >>> ad.from_iterable(["to be or", "not to be"]).flat_map(str.split).count_by().sort().take(2)
    [('be', 2), ('not', 1)]
    """

    def _then(self, operator: Node, *others: Dataset[Any]) -> Dataset[Any]:
        return Dataset(operator.on(self._plan, *map(plan_of, others)))

    def _step(self, kind: str, f: Callable[..., Any], options: CallOptions, **arguments: Any) -> Dataset[Any]:
        return Dataset(step_node(self._plan, kind, f, options, **arguments))

    # Each record

    @overload
    def map[U](
        self, f: Callable[[T], Coroutine[Any, Any, U]], **options: Unpack[CallOptions]
    ) -> Dataset[U]: ...
    @overload
    def map[U](self, f: Callable[[T], U], **options: Unpack[CallOptions]) -> Dataset[U]: ...
    def map(self, f: Callable[[T], Any], **options: Unpack[CallOptions]) -> Dataset[Any]:
        """`f` of each record. Holds a batch, and results that wait behind a slow call, within its share.

        Here and in `flat_map`, `filter`, `map_values` and `map_batches`, `f` may be async, and these apply:
        `concurrency` and `rate` limit calls in flight, and calls a second, over the whole cluster. `timeout`
        and `retries` are for each call, and `on_error=ad.Quarantine(path)` takes the records that still fail.
        `workers` limits the processes that run the step, and each gets `gpus`.

        >>> ad.range(3).map(str).collect()
        ['0', '1', '2']
        """
        return self._step("map", f, options)

    def flat_map[U](
        self,
        f: Callable[[T], Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U]]],
        **options: Unpack[CallOptions],
    ) -> Dataset[U]:
        """All that `f` returns or yields for each record. It takes the keywords of `map`.

        Holds a batch; with keywords or an async `f`, all that one call yields.

        >>> ad.range(3).flat_map(range).collect()
        [0, 0, 1]
        """
        return self._step("flat_map", f, options)

    def filter(self, f: Callable[[T], object], **options: Unpack[CallOptions]) -> Dataset[T]:
        """The records for which `f` is true. It takes the keywords of `map`. Holds a batch.

        >>> ad.range(5).filter(lambda n: n % 2).collect()
        [1, 3]
        """
        return self._step("filter", f, options)

    @overload
    def map_values[K, V, U](
        self: Dataset[tuple[K, V]], f: Callable[[V], Coroutine[Any, Any, U]], **options: Unpack[CallOptions]
    ) -> Dataset[tuple[K, U]]: ...
    @overload
    def map_values[K, V, U](
        self: Dataset[tuple[K, V]], f: Callable[[V], U], **options: Unpack[CallOptions]
    ) -> Dataset[tuple[K, U]]: ...
    def map_values(self, f: Callable[[Any], Any], **options: Unpack[CallOptions]) -> Dataset[Any]:
        """(key, f(value)) for each pair. Unlike `map`, it keeps the partitioning by key. Holds a batch.

        >>> ad.from_iterable([("a", 1)]).map_values(float).collect()
        [('a', 1.0)]
        """
        return self._step("map_values", f, options)

    def map_batches(
        self,
        f: Callable[[Any], Any],
        size: int | None = None,
        format: Literal["list", "numpy", "pandas", "arrow"] = "list",
        **options: Unpack[CallOptions],
    ) -> Dataset[Any]:
        """The records of what `f` returns for each batch of up to `size`. Their number may change.

        It takes the keywords of `map`. Holds a batch and its result for each call in flight.

        >>> ad.range(3).map_batches(lambda array: array * 2, format="numpy").collect()
        [0, 2, 4]
        """
        if format != "list":
            tabular.library(format)
        size = None if size is None else whole_number(size, "`size`")
        return self._step("map_batches", f, options, size=size, format=format)

    def select(self, /, *names: str, **values: Key) -> Dataset[dict[str, Any]]:
        """A dict of the named fields of each record, and of any new ones. Holds a batch.

        >>> ad.from_iterable([{"a": 1, "b": 2}]).select("a", c=lambda r: r["b"] * 2).collect()
        [{'a': 1, 'c': 4}]
        """
        if not (names or values) or not all(isinstance(name, str) for name in names):
            raise UsageError(
                "`select` takes field names, and new fields as keywords; for a function, use `map`"
            )
        picked = Selector.of((*names, *values.values()))
        if picked.term:
            fields = dict(zip((*names, *values), picked.term.args, strict=True))
            return self.map(Expression(Term("dict", tuple(fields.values()), tuple(fields))))
        return self._then(recordwise.Select(names=(*names, *values), values=picked))

    # Position

    def enumerate(self, start: int = 0) -> Dataset[tuple[int, T]]:
        """(position, record) for each record. Holds a batch; its input goes to scratch first.

        >>> ad.from_iterable("ab").enumerate().collect()
        [(0, 'a'), (1, 'b')]
        """
        return self._then(positional.Enumerate(start=range(start).stop))

    def limit(self, n: int) -> Dataset[T]:
        """The first `n` records. Work on later ones stops early. Holds a batch; its input goes to scratch.

        >>> ad.range(9).limit(2).collect()
        [0, 1]
        """
        return self._then(positional.Limit(count=whole_number(n, "the limit", 0)))

    def skip(self, n: int) -> Dataset[T]:
        """All but the first `n` records. Holds a batch; its input goes to scratch first.

        >>> ad.range(4).skip(2).collect()
        [2, 3]
        """
        return self._then(positional.Skip(count=whole_number(n, "the number to skip", 0)))

    def take_while(self, f: Callable[[T], object]) -> Dataset[T]:
        """The records before the first for which `f` is false. Holds a batch; its input goes to scratch.

        >>> ad.from_iterable([1, 0, 2]).take_while(bool).collect()
        [1]
        """
        return self._then(positional.CutWhile(test=captured(f, "take_while"), keep_rest=False))

    def skip_while(self, f: Callable[[T], object]) -> Dataset[T]:
        """The records from the first for which `f` is false. Holds a batch; its input goes to scratch.

        >>> ad.from_iterable([1, 0, 2]).skip_while(bool).collect()
        [0, 2]
        """
        return self._then(positional.CutWhile(test=captured(f, "skip_while"), keep_rest=True))

    def reverse(self) -> Dataset[T]:
        """The records, last first. Holds a few batches; its input goes to scratch first.

        >>> ad.range(3).reverse().collect()
        [2, 1, 0]
        """
        return self._then(positional.Reverse())

    def sliding_window(self, n: int) -> Dataset[tuple[T, ...]]:
        """A tuple of each `n` records in a row. Neighbouring windows share their records.

        Holds a batch and `n` more records; its input goes to scratch first.

        >>> ad.range(3).sliding_window(2).collect()
        [(0, 1), (1, 2)]
        """
        return self._then(positional.SlidingWindow(size=whole_number(n, "the window's size")))

    def zip[U](self, other: Dataset[U]) -> Dataset[tuple[T, U]]:
        """Pairs of the records at each position, as far as the shorter dataset goes.

        Holds a batch of each; both go to scratch first.

        >>> ad.range(9).zip(ad.from_iterable("ab")).collect()
        [(0, 'a'), (1, 'b')]
        """
        return self._then(positional.Zip(), other)

    def concat[U](self, *others: Dataset[U]) -> Dataset[T | U]:
        """These records, then the others'. Holds a batch at most.

        >>> ad.range(2).concat(ad.range(1)).collect()
        [0, 1, 0]
        """
        return self._then(Concat(), *others)

    def sample(self, fraction: float, seed: int | str | None = None) -> Dataset[T]:
        """Each record with this probability. With a seed, the same records whatever the partitions.

        Holds a batch; with a seed, its input goes to scratch first.

        >>> ad.range(10).sample(0.5, seed=7).collect()
        [1, 5, 7, 8]
        """
        if isinstance(fraction, bool):  # Spark's first argument.
            raise UsageError("`sample` takes the fraction first, and always draws without replacement")
        if not isinstance(fraction, (int, float)) or not 0 <= fraction <= 1:
            raise UsageError(
                f"the fraction must be from 0 to 1, not {fraction!r}. For a number of records, sort by a "
                "random number from `map`, and `limit` that"
            )
        if seed is None:
            return self._then(recordwise.Sample(fraction=fraction))
        return self._then(positional.SeededSample(fraction=fraction, seed=str(seed)))

    # Grouping

    @overload
    def count_by(self, key: None = None) -> Dataset[tuple[T, int]]: ...
    @overload
    def count_by[K](self, key: Callable[[T], K]) -> Dataset[tuple[K, int]]: ...
    @overload
    def count_by(self, key: Field) -> Dataset[tuple[Any, int]]: ...
    @one_key
    def count_by(self, key: Key = None) -> Dataset[tuple[Any, int]]:
        """(key, count) for each key, in no particular order. Holds a table of the keys, which spills.

        >>> ad.from_iterable("aba").count_by().sort().collect()
        [('a', 2), ('b', 1)]
        """
        selector, counting = Selector.of(key), (Count.of(Selector()),)
        name = f"count_by({'' if key is None else selector})"
        return self._then(keyed.Aggregate(name=name, key=selector, folds=counting, shape=Shape()))

    @overload
    def group_by[K](
        self, key: Callable[[T], K], *, value: None = None, order_by: SortKey = None
    ) -> Grouped[K, T]: ...
    @overload
    def group_by[K, V](
        self, key: Callable[[T], K], *, value: Callable[[T], V], order_by: SortKey = None
    ) -> Grouped[K, V]: ...
    @overload
    def group_by(
        self, key: Field | None, *, value: None = None, order_by: SortKey = None
    ) -> Grouped[Any, T]: ...
    @overload
    def group_by(self, key: Key, *, value: Key, order_by: SortKey = None) -> Grouped[Any, Any]: ...
    @one_key
    def group_by(self, key: Key, *, value: Key = None, order_by: SortKey = None) -> Grouped[Any, Any]:
        """Gather each key's values, in input order or by `order_by`. All three pick from the record.

        What it holds depends on the method of `Grouped` that follows.

        >>> ad.range(5).group_by(lambda n: n % 2).map_groups(list).sort().collect()
        [(0, [0, 2, 4]), (1, [1, 3])]
        """
        return Grouped(
            self, Selector.of(key), Selector.of(value), None if order_by is None else Order.of(order_by)
        )

    # Two inputs

    @overload
    def join[U](
        self, other: Dataset[U], key: Key, other_key: Key = ..., *, how: Literal["inner"] = ...,
        match_none: bool = ..., broadcast: bool | None = ...,
    ) -> Dataset[tuple[T, U]]: ...  # fmt: skip
    @overload
    def join[U](
        self, other: Dataset[U], key: Key, other_key: Key = ..., *, how: Literal["left"],
        match_none: bool = ..., broadcast: bool | None = ...,
    ) -> Dataset[tuple[T, U | None]]: ...  # fmt: skip
    @overload
    def join[U](
        self, other: Dataset[U], key: Key, other_key: Key = ..., *, how: Literal["right"],
        match_none: bool = ..., broadcast: bool | None = ...,
    ) -> Dataset[tuple[T | None, U]]: ...  # fmt: skip
    @overload
    def join[U](
        self, other: Dataset[U], key: Key, other_key: Key = ..., *, how: Literal["outer"],
        match_none: bool = ..., broadcast: bool | None = ...,
    ) -> Dataset[tuple[T | None, U | None]]: ...  # fmt: skip
    @overload
    def join(
        self, other: Dataset[Any], key: Key, other_key: Key = ..., *, how: Literal["semi", "anti"],
        match_none: bool = ..., broadcast: bool | None = ...,
    ) -> Dataset[T]: ...  # fmt: skip
    @one_key
    def join(
        self,
        other: Dataset[Any],
        key: Key,
        other_key: Key = _SAME_KEY,
        *,
        how: str = "inner",
        match_none: bool = True,
        broadcast: bool | None = None,
    ) -> Dataset[Any]:
        """(left, right) for each two records with equal keys, with None for a missing side.

        `how` is "inner", "left", "right" or "outer"; or "semi" or "anti", for the left records that have a
        match, or have none. Without `match_none`, a key that is None, or a tuple with a None in it, matches
        nothing. Each record meets its matches in their order, but where both sides repeat a key, either side
        may be the outer loop.

        Holds a table of one side's partition, which spills. With `broadcast`, it is a table of all of `other`
        in every worker; by default the sizes decide.

        >>> ad.from_iterable([(1, "a")]).join(ad.from_iterable([(1, "b"), (2, "c")]), 0).collect()
        [((1, 'a'), (1, 'b'))]
        """
        if how not in _JOINS:
            raise UsageError(f"`how` must be one of {', '.join(map(repr, _JOINS))}, not {how!r}")
        return self._join(other, key, other_key, how, match_none, broadcast)

    @one_key
    def group_join[U](
        self,
        other: Dataset[U],
        key: Key,
        other_key: Key = _SAME_KEY,
        *,
        match_none: bool = True,
        broadcast: bool | None = None,
    ) -> Dataset[tuple[T, list[U]]]:
        """(left, [its matches, in order]) for each left record.

        Holds a table of `other` as `join` does, which spills; but each list must fit in memory.

        >>> ad.from_iterable([1]).group_join(ad.from_iterable(["a", "bb", "c"]), None, len).collect()
        [(1, ['a', 'c'])]
        """
        return self._join(other, key, other_key, "group", match_none, broadcast)

    def _join(
        self,
        other: Dataset[Any],
        key: Key,
        other_key: Key,
        how: str,
        match_none: bool,
        broadcast: bool | None,
    ) -> Dataset[Any]:
        if broadcast not in (None, True, False):
            raise UsageError(f"`broadcast` must be True, False or None, not {broadcast!r}")
        ours = Selector.of(key)
        theirs = ours if other_key is _SAME_KEY else Selector.of(other_key)
        joined = self._then(
            joins.Join(key=ours, other_key=theirs, how=how, match_none=match_none, broadcast=broadcast), other
        )
        # No filter moves past a function, so later ones see what such a key has changed.
        return joined.map(_unchanged) if Selector((ours, theirs)).may_change_records else joined

    def cross[U](self, other: Dataset[U]) -> Dataset[tuple[T, U]]:
        """(left, right) for every two records. Every worker holds all of `other`, which spills.

        >>> ad.range(1).cross(ad.from_iterable("ab")).collect()
        [(0, 'a'), (0, 'b')]
        """
        return self._then(joins.Cross(), other)

    # Sets and order

    @one_key
    def distinct(self, key: Key = None) -> Dataset[T]:
        """The first record with each key, in no particular order. Holds a table of those, which spills.

        >>> ad.from_iterable(["a", "bb", "c"]).distinct(len).sort().collect()
        ['a', 'bb']
        """
        return self._then(keyed.Distinct(key=Selector.of(key)))

    def set_union[U](self, other: Dataset[U]) -> Dataset[T | U]:
        """The distinct records that are in either. Holds a table of them, which spills.

        >>> ad.range(2).set_union(ad.range(3)).count()
        3
        """
        return self.concat(other).distinct()

    def set_intersection(self, other: Dataset[Any]) -> Dataset[T]:
        """The distinct records that are in both. Holds a table of each side's, which spills.

        >>> ad.range(3).set_intersection(ad.range(2, 9)).collect()
        [2]
        """
        return self.distinct().join(other, None, how="semi")

    def set_difference(self, other: Dataset[Any]) -> Dataset[T]:
        """The distinct records that are not in `other`. Holds a table of each side's, which spills.

        >>> ad.range(3).set_difference(ad.range(2)).collect()
        [2]
        """
        return self.distinct().join(other, None, how="anti")

    @one_key
    def sort(self, key: SortKey = None, *, reverse: bool = False) -> Dataset[T]:
        """The records in the order of their keys; of equals, the earlier first. NaN sorts after every number.

        Holds a partition, which spills in sorted runs.

        >>> ad.from_iterable(["bb", "a", "cc"]).sort((ad.desc(len), None)).collect()
        ['bb', 'cc', 'a']
        """
        ordered = layout.Sort(Order.of(key, reverse)).on(self._plan)
        # A sort picks each key more than once.
        return Dataset(ordered.with_key_first() if ordered.order.selector.may_change_records else ordered)

    # Layout

    @one_key
    def hash_partition(self, key: Key, n: int | None = None) -> Dataset[T]:
        """Put equal keys in one partition, so that grouping or joining by `key` needs no further shuffle.

        Holds a buffer for each partition; the records pass through scratch.

        >>> by_length = ad.from_iterable(["a", "bb", "c"]).hash_partition(len, 4)
        >>> by_length.apply_partitions(lambda part: ["".join(part)]).filter(bool).sort().collect()
        ['ac', 'bb']
        """
        refuse_as_count("hash_partition", key, n)
        return self._then(layout.HashPartition(key=Selector.of(key), partitions=partition_count(n)))

    @one_key
    def range_partition(
        self, key: SortKey, n: int | None = None, *, bounds: Sequence[Any] | None = None
    ) -> Dataset[T]:
        """Give each partition a range of keys, cut by samples or at `bounds`, each of which starts one.

        Holds a sample of the keys, and a buffer for each partition; the records pass through scratch.

        >>> ages = ad.from_iterable([70, 9, 18, 40]).range_partition(None, bounds=[18, 65])
        >>> ages.apply_partitions(lambda part: [list(part)]).collect()
        [[9], [18, 40], [70]]
        """
        refuse_as_count("range_partition", key, n)
        order, edges = Order.of(key), None
        if bounds is not None:
            bounds = list(bounds)
            if order.turned or n not in (None, len(bounds) + 1):
                raise UsageError(
                    "`bounds` make one partition more than their number, of a key that goes one way"
                )
            check_sorted(orderable(bounds), False, "`bounds`")
            n, edges = len(bounds) + 1, Captured(bounds, f"{len(bounds)} given keys")
        return self._then(layout.RangePartition(order=order, partitions=partition_count(n), bounds=edges))

    def repartition(self, n: int) -> Dataset[T]:
        """The same records in the same order, in `n` partitions of equal length.

        Holds a batch; its input goes to scratch first.

        >>> ad.range(4).repartition(2).apply_partitions(lambda part: [list(part)]).collect()
        [[0, 1], [2, 3]]
        """
        return self._then(positional.Repartition(partitions=whole_number(n, "the number of partitions")))

    def persist(self) -> Dataset[T]:
        """A dataset that its first action computes, and later ones read back.

        The records lie in scratch, not in memory, until `unpersist` or until nothing refers to that dataset.

        >>> import random
        >>> draws = ad.range(3).map(lambda n: random.random()).persist()
        >>> draws.collect() == draws.collect()
        True
        """
        return Dataset(deferred.persisted(self._plan))

    def unpersist(self) -> Dataset[T]:
        """Free the scratch that `persist` holds. The dataset still works, computing afresh for each action.

        >>> numbers = ad.range(3).persist()
        >>> numbers.sum(), numbers.unpersist().sum()
        (3, 3)
        """
        if isinstance(self._plan, deferred.Persist):
            self._plan.keep.wanted = False
            self._plan.keep.held.clear()
        return self

    def hint(
        self, *, records: int | None = None, bytes: int | str | None = None, expensive: bool = False
    ) -> Dataset[T]:
        """Tell the planner this dataset's size, or that the query's functions are slow.

        No answer changes, and it holds nothing.

        >>> few = ad.range(1000).filter(lambda n: n < 2).hint(records=2)
        >>> ad.range(1000).join(few, None).count()
        2
        """
        records = None if records is None else whole_number(records, "`records`", 0)
        size = None if bytes is None else parse_size(bytes or 1, "`bytes`")
        return self._then(Hint(records=records, bytes=size, expensive=expensive))

    @one_key
    def assume_hash_partitioned(self, key: Key) -> Dataset[T]:
        """Say that the records still lie as `hash_partition(key)` lays them, which saves a shuffle.

        It is checked as they pass, and holds a batch.

        >>> pairs = ad.from_iterable("aba").hash_partition(None).map(lambda word: (word, 1))
        >>> pairs.assume_hash_partitioned(0).count_by(0).sort().collect()
        [('a', 2), ('b', 1)]
        """
        return self._then(layout.AssumeHashPartitioned(key=Selector.of(key)))

    @one_key
    def assume_range_partitioned(self, key: SortKey) -> Dataset[T]:
        """Say that each partition's keys are all below the next one's, which saves a shuffle.

        It holds a batch; the records wait in scratch until that has been checked.

        >>> ad.from_iterable([2, 1, 4, 3], partitions=2).assume_range_partitioned(None).sort().collect()
        [1, 2, 3, 4]
        """
        return self._then(layout.AssumeOrdered(order=Order.of(key), is_sorted=False))

    @one_key
    def assume_sorted(self, key: SortKey = None, *, reverse: bool = False) -> Dataset[T]:
        """Say that the records are sorted, which saves a sort and lets a join merge.

        It holds a batch; the records wait in scratch until that has been checked.

        >>> ad.range(4).assume_sorted().join(ad.range(2, 9).assume_sorted(), None).collect()
        [(2, 2), (3, 3)]
        """
        return self._then(layout.AssumeOrdered(order=Order.of(key, reverse), is_sorted=True))

    # Escape hatches

    def apply[U](self, f: Callable[..., Iterable[U]], *others: Dataset[Any]) -> Dataset[U]:
        """What `f` yields, given each whole dataset as an iterator. It runs on one core.

        Holds a batch of each, and whatever `f` keeps.

        >>> from itertools import accumulate
        >>> ad.range(4).apply(accumulate).collect()
        [0, 1, 3, 6]
        """
        return self._then(Apply(function=captured(f, "apply")), *others)

    def apply_partitions[U](
        self, f: Callable[..., Iterable[U]], *others: Dataset[Any], broadcast: Iterable[Dataset[Any]] = ()
    ) -> Dataset[U]:
        """What `f` yields for each partition, from an iterator for each input and a list for each broadcast.

        Holds a batch of each input, and whatever `f` keeps. The lists must fit in each worker's memory.

        >>> ad.range(4, partitions=2).apply_partitions(lambda part: [sum(part)]).collect()
        [1, 5]
        """
        lists = [broadcast] if isinstance(broadcast, Dataset) else list(broadcast)
        function = captured(f, "apply_partitions")
        return self._then(ApplyPartitions(function=function, lists=len(lists)), *others, *lists)

    def fork[U](self, f: Callable[[Iterator[T]], Iterable[tuple[int, U]]], n: int) -> tuple[Dataset[U], ...]:
        """`n` datasets, made in one pass. `f` takes a partition's iterator and yields (branch, record).

        Holds a batch, and whatever `f` keeps.

        >>> even, odd = ad.range(5).fork(lambda part: ((n % 2, n) for n in part), 2)
        >>> ad.run(even.later.collect(), odd.later.collect())
        ([0, 2, 4], [1, 3])
        """
        count = whole_number(n, "the number of branches")
        forked = self._then(Fork(function=captured(f, "fork"), count=count))
        return tuple(forked._then(ForkBranch(number=number)) for number in range(count))

    def __repr__(self) -> str:
        return f"<Dataset, lazy, ending in {self._plan.operator_name}>"

    def __reduce__(self) -> NoReturn:
        raise CaptureError("a dataset cannot be used inside a function: collect it first, or use `join`")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            refuse_unknown(self, name)

        def __len__(self):
            raise UsageError("a dataset is lazy, so it has no length or truth; use `count()` or `any()`")

        def __getitem__(self, place):
            raise UsageError("a dataset is lazy, so it has no index; use `take`, `skip`, `limit` or `select`")


def _unchanged[U](record: U) -> U:
    return record


def plan_of(dataset: Any) -> Node:
    if not isinstance(dataset, Dataset):
        raise UsageError(f"expected a dataset, not {type(dataset).__name__}; `ad.from_iterable` makes one")
    return dataset._plan
