"""Sample rows of an append, by which a later run tells whether the table still has them."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
import xxhash

from adryad.storage.databases.dialect import Sql, bound, quoted
from adryad.storage.databases.dialects import dialect_of

Mark = int | str | None  # None matches any value.
Sample = dict[str, Mark]


def of(row: dict[str, Any]) -> Sample:
    return {name: _mark(value) for name, value in row.items()}


def _mark(value: Any) -> Mark:
    """A hash that is the same for a value as written and as read back. An integer is its own."""
    if isinstance(value, (dict, list)):
        return None
    if isinstance(value, (int, float, Decimal)) and value == value:
        return int(value) if -(2**63) < value < 2**63 and value == int(value) else str(hash(value))
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.timestamp()
    return xxhash.xxh3_64_hexdigest(ascii(str(value).rstrip(" ")).encode())


def is_any_in(connection: Any, table: Sql, samples: Sequence[Sample]) -> bool:
    dialect = dialect_of(connection)
    columns = dict(dialect.table_columns(connection, table))
    samples = [each for each in samples if each.keys() <= columns.keys()]
    if not (names := list({name: None for each in samples for name in each})):
        return False
    query: Sql = sa.select(*(sa.column(quoted(name)) for name in names)).select_from(table)
    for name in [each for each in names if columns[each].type is int]:
        if all(type(each.get(name)) is int for each in samples):  # An index may then spare the scan.
            query = query.where(sa.column(quoted(name)).in_([bound(each[name]) for each in samples]))
    readers = [dialect.reader(columns[name]) or (lambda value: value) for name in names]
    with connection.execute(query, execution_options={"stream_results": True}) as rows:
        for row in rows:
            found = of({name: read(value) for name, read, value in zip(names, readers, row, strict=True)})
            if any(_matches(found, each) for each in samples):
                return True
    return False


def _matches(row: Sample, sample: Sample) -> bool:
    return all(mark is None or row[name] in (mark, None) for name, mark in sample.items())
