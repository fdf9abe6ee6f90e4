"""The half of `Dataset` that runs jobs. Each action blocks; `later` has the same ones for async code."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar, Unpack, overload

from adryad.client.choice import chosen_cluster, current_cluster
from adryad.graph.language import Graph
from adryad.operators.aggregators.base import Aggregator
from adryad.query.api import explaining, iteration
from adryad.query.api.actions import run
from adryad.query.api.file_writers import ArrowSchema, TableOptions, WriteOptions
from adryad.query.api.later import Later
from adryad.query.driver import execution, materializing
from adryad.query.logical.plan import Node
from adryad.settings import in_force
from adryad.storage.databases.address import TableName
from adryad.storage.formats.schemas import SchemaLike
from adryad.storage.paths import PathLike
from adryad.udf.ordering import SortKey
from adryad.udf.second_keys import one_key
from adryad.udf.selectors import Key

T = TypeVar("T", covariant=True)  # Declared, since type checkers would infer that it is invariant.


class Actions(Generic[T]):  # noqa: UP046
    def __init__(self, plan: Node) -> None:
        self._plan = plan

    @property
    def later(self) -> Later[T]:
        """The same actions, not yet run: await one, or give several to `ad.run` or `ad.together`.

        Each holds what its blocking form does, once it runs.

        >>> import asyncio
        >>> async def main():
        ...     return await ad.range(10).later.count()
        >>> asyncio.run(main())
        10
        """
        return Later(self._plan)

    def __iter__(self) -> Iterator[T]:
        """The records in order, a batch in memory at a time. Leaving the loop cancels the job."""
        return chain.from_iterable(iteration.batches(self._plan))

    def __aiter__(self) -> AsyncIterator[T]:
        return iteration.records(self._plan)

    def collect(self) -> list[T]:
        """All the records, in a list in the script's memory.

        >>> ad.range(3).collect()
        [0, 1, 2]
        """
        return run(self.later.collect())[0]

    def take(self, n: int) -> list[T]:
        """The first `n` records, in the script's memory. Work on later ones stops once these are known.

        >>> ad.range(10**9).take(2)
        [0, 1]
        """
        return run(self.later.take(n))[0]

    def first(self) -> T:
        """The first record. With none, this raises `ad.EmptyDataset`, as `last`, `min` and the like do.

        Work on later ones stops early. A worker holds a batch.

        >>> ad.range(5, 9).first()
        5
        """
        return run(self.later.first())[0]

    def last(self) -> T:
        """The last record. A worker holds a batch.

        >>> ad.range(5, 9).last()
        8
        """
        return run(self.later.last())[0]

    @one_key
    def top(self, n: int, key: SortKey = None) -> list[T]:
        """The `n` records with the largest keys, largest first; of equals, the earlier.

        The script holds those, and a worker about `2 * n`. If that is too many, it sorts, which spills.

        >>> ad.from_iterable(["a", "ccc", "bb"]).top(2, key=len)
        ['ccc', 'bb']
        """
        return run(self.later.top(n, key))[0]

    def count(self) -> int:
        """The number of records. A worker holds a batch.

        >>> ad.range(10).count()
        10
        """
        return run(self.later.count())[0]

    @one_key
    def sum(self, value: Key = None) -> Any:
        """The sum of the values, or 0. Floats are added exactly, and rounded once. A worker holds a batch.

        >>> ad.from_iterable([("a", 1), ("b", 2)]).sum(1)
        3
        """
        return run(self.later.sum(value))[0]

    @one_key
    def min(self, value: Key = None) -> Any:
        """The least value. For the record that has it, use `sort(value).first()`. A worker holds a batch.

        >>> ad.from_iterable(["bb", "a"]).min(len)
        1
        """
        return run(self.later.min(value))[0]

    @one_key
    def max(self, value: Key = None) -> Any:
        """The greatest value. For the record that has it, use `top(1, value)`. A worker holds a batch.

        >>> ad.from_iterable(["bb", "a"]).max(len)
        2
        """
        return run(self.later.max(value))[0]

    @one_key
    def mean(self, value: Key = None) -> Any:
        """The sum of the values over their number. A worker holds a batch.

        >>> ad.range(4).mean()
        1.5
        """
        return run(self.later.mean(value))[0]

    def any(self, f: Callable[[T], object] = bool) -> bool:
        """Whether `f` is true of some record. Work stops at the first. A worker holds a batch.

        >>> ad.range(10).any(lambda n: n > 8)
        True
        """
        return run(self.later.any(f))[0]

    def all(self, f: Callable[[T], object] = bool) -> bool:
        """Whether `f` is true of every record. Work stops at the first that fails. A worker holds a batch.

        >>> ad.range(10).all(lambda n: n > 8)
        False
        """
        return run(self.later.all(f))[0]

    def reduce(self, f: Callable[[T, T], T]) -> T:
        """Combine all the records in order. `f` need only be associative. The result must fit in memory.

        >>> ad.from_iterable("abc").reduce(lambda a, b: a + b)
        'abc'
        """
        return run(self.later.reduce(f))[0]

    @overload
    def aggregate[R](self, aggregator: Aggregator[R], /) -> R: ...
    @overload
    def aggregate(self, /, **named: Aggregator[Any]) -> dict[str, Any]: ...
    def aggregate(self, /, *aggregator: Aggregator[Any], **named: Aggregator[Any]) -> Any:
        """One aggregator's result, or a dict of the results of named ones, in one pass.

        A worker holds a batch, and each aggregator's state.

        >>> ad.range(4).aggregate(n=ad.Count(), most=ad.Max())
        {'n': 4, 'most': 3}
        """
        return run(self.later.aggregate(*aggregator, **named))[0]

    def show(self, n: int = 20) -> None:
        """Print the first `n` records, one to a line, long ones shortened. The script holds only those.

        >>> ad.range(9).show(1)
        0
        """
        run(self.later.show(n))

    def to_pandas(self) -> Any:
        """All the records as a DataFrame in the script's memory, with a column for each field or position.

        >>> ad.from_iterable([{"a": 1}, {"a": 2}]).to_pandas().shape
        (2, 1)
        """
        return run(self.later.to_pandas())[0]

    def to_arrow(self) -> Any:
        """All the records as an Arrow table in the script's memory, with a column for each field or position.

        Columns from Parquet or Arrow keep their types, as in `write_parquet`.

        >>> ad.from_iterable([{"a": 1}, {"a": 2}]).to_arrow().shape
        (2, 1)
        """
        return run(self.later.to_arrow())[0]

    def write_text(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        encoding: str = "utf-8",
        errors: str = "strict",
        **options: Unpack[WriteOptions],
    ) -> None:
        """Write each record, as `str` gives it, on a line of a part file in the new folder `path`.

        With every writer, the folder appears whole or not at all, `overwrite=True` replaces only a folder
        that adryad wrote, and `partition_by` names fields that become Hive-style folders. A worker holds a
        batch; with `partition_by` it sorts its partition by folder, which spills.

        >>> ad.range(3).write_text("numbers", compression="zstd")
        >>> ad.read_text("numbers").collect()
        ['0', '1', '2']
        """
        run(self.later.write_text(path, compression=compression, encoding=encoding, errors=errors, **options))

    def write_jsonl(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        schema: SchemaLike | None = None,
        **options: Unpack[WriteOptions],
    ) -> None:
        """Write each record as a line of JSON. A worker holds a batch. See `write_text`.

        >>> ad.from_iterable([{"day": "mon", "n": 1}]).write_jsonl("events", partition_by="day")
        >>> ad.read_text("events/day=mon").collect()
        ['{"n":1}']
        """
        run(self.later.write_jsonl(path, compression=compression, schema=schema, **options))

    def write_csv(
        self,
        path: PathLike,
        *,
        compression: str | None = None,
        schema: SchemaLike | None = None,
        delimiter: str = ",",
        header: bool = True,
        guard_formulas: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        **options: Unpack[WriteOptions],
    ) -> None:
        """Write each record's fields as a row. All parts have the same columns. See `write_text`.

        Text that a spreadsheet would run as a formula gets an apostrophe, which `read_csv` takes off again.
        A worker holds a batch.

        >>> ad.from_iterable([("be", 2)]).select(word=0, count=1).write_csv("counts")
        >>> ad.read_text("counts").collect()
        ['word,count', 'be,2']
        """
        run(
            self.later.write_csv(
                path,
                compression=compression,
                schema=schema,
                delimiter=delimiter,
                header=header,
                guard_formulas=guard_formulas,
                encoding=encoding,
                errors=errors,
                **options,
            )
        )

    def write_parquet(
        self,
        path: PathLike,
        *,
        compression: str | None = "zstd",
        schema: SchemaLike | ArrowSchema | None = None,
        **options: Unpack[WriteOptions],
    ) -> None:
        """Write each record's fields as a row. All parts have the same schema. See `write_text`.

        Without `schema`, which may be pyarrow's, fields keep their source's types where the values fit them.
        A worker holds a row group, of up to about 32 MiB.

        >>> ad.from_iterable([{"year": 2024, "fare": 9.5}]).write_parquet("trips")
        >>> ad.read_parquet("trips").collect()
        [{'year': 2024, 'fare': 9.5}]
        """
        run(self.later.write_parquet(path, compression=compression, schema=schema, **options))

    def write_table(
        self, path: PathLike, *, replicas: int | None = None, **options: Unpack[TableOptions]
    ) -> None:
        """Write adryad's own format, which keeps exact types, partitioning and order. See `write_text`.

        With `replicas`, each partition stays on that many daemons' disks, and `path` gets only a manifest.
        A worker holds a batch.

        >>> ad.from_iterable([("a", {1}), ("b", b"2")]).write_table("pairs")
        >>> ad.read_table("pairs").collect()
        [('a', {1}), ('b', b'2')]
        """
        run(self.later.write_table(path, replicas=replicas, **options))

    def write_sql(
        self,
        url: Any,
        table: TableName,
        *,
        schema: SchemaLike | None = None,
        append: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write each record's fields as a row of a database's table, all in one transaction.

        A table that exists is an error, without `append` or `overwrite`. A new one gets its columns from
        `schema`, or else from the records. Rows wait in scratch files, with one batch in memory at a time.

        >>> ad.range(2).select(n=ad.col()).write_sql("sqlite:///shop.db", "numbers", overwrite=True)
        >>> ad.read_sql("sqlite:///shop.db", "numbers").collect()
        [{'n': 0}, {'n': 1}]
        """
        run(self.later.write_sql(url, table, schema=schema, append=append, overwrite=overwrite))

    def explain(self) -> str:
        """The plan as written and as it will run, with the reason for each shuffle.

        Nothing is computed, so it holds no records.

        >>> print(ad.range(9).count_by().explain())
        As written:
          #1 range(0, 9)
          #2 count_by() <- #1
        As it will run:
        ...
        Stages:
        ...
        """
        return explaining.explain(
            self._plan, materializing.already_held(self._plan, chosen_cluster()), in_force()
        )

    def to_graph(self) -> Graph:
        """The graph that computes this dataset, with an output for each partition. It holds only the plan.

        Its files are listed now, and any persisted datasets and loops that it reads are computed now.

        >>> @ad.program
        ... async def total(inputs):
        ...     yield sum([n async for n in inputs])
        >>> ad.from_graph(ad.range(100).to_graph() >> total).collect()
        [4950]
        """
        cluster = current_cluster()
        return cluster.wait(execution.graph_of(self._plan, cluster))


for _name, _method in inspect.getmembers(Later, inspect.isfunction):
    if not _name.startswith("_"):
        _method.__doc__ = getattr(Actions, _name).__doc__  # Both forms of an action have one description.
