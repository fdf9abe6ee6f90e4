"""`ad.read_sql`, which starts a dataset from an SQL database."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from adryad.errors import UsageError
from adryad.query.api.arguments import partition_count
from adryad.query.api.dataset import Dataset
from adryad.query.logical import databases
from adryad.storage.databases.address import Database, TableName, checked_name


def read_sql(
    url: Any,
    table: TableName,
    *,
    partition_by: str | None = None,
    partitions: int | None = None,
    params: Mapping[str, Any] | None = None,
) -> Dataset[dict[str, Any]]:
    """A dict for each row of a table, or of a query, whose `:name`s are bound to `params`.

    Rows come in the order of `partition_by`, None first, and then of the primary key. Workers read ranges of
    the first of these, and hold one batch in memory at a time. Each action reads afresh.

    >>> ad.range(5).select(price=ad.col()).write_sql("sqlite:///prices.db", "orders", overwrite=True)
    >>> ad.read_sql("sqlite:///prices.db", "orders").filter(ad.col("price") > 2).collect()
    [{'price': 3}, {'price': 4}]
    """
    database = Database(url)
    from adryad.storage.databases.selection import Selection

    if partition_by is not None and not isinstance(partition_by, str):
        raise UsageError(f"`partition_by` takes one column's name, not {partition_by!r}")
    if params is not None and not (isinstance(params, Mapping) and all(type(x) is str for x in params)):
        raise UsageError("`params` must be a dict, with a value for each :name in the query")
    for name, value in (params or {}).items():
        if isinstance(value, (tuple, set, frozenset)):
            raise UsageError(f":{name} stands for one value; for several, filter by `ad.col(...).is_in(...)`")
    selection = Selection(
        database, checked_name(table, "read_sql"), deepcopy({**(params or {})}), partition_by
    )
    return Dataset(
        databases.ReadSql(database=database, format=selection, partitions=partition_count(partitions))
    )
