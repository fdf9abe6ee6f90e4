"""The operator that reads from a database."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from adryad.records.batches import Pacer, Records
from adryad.runtime import process
from adryad.runtime.attempt import current
from adryad.runtime.inputs import Inputs
from adryad.storage.databases.address import Database
from adryad.storage.databases.dialect import Dialect
from adryad.storage.databases.partials import Partials
from adryad.storage.databases.relation import Statement
from adryad.storage.databases.snapshots import Snapshot, lapsed
from adryad.storage.databases.values import Column

Reader = Callable[[Sequence[Any]], Records]


@dataclass(frozen=True)
class Dicts:
    """Converts a driver's rows to dicts."""

    dialect: Dialect
    columns: tuple[tuple[str, Column], ...]

    def __call__(self, rows: Sequence[Any]) -> Records:
        return _compiled(self)(rows)


@lru_cache(maxsize=16)
def _compiled(dicts: Dicts) -> Reader:
    """Generate the conversion: a dict display is twice as fast as `dict(zip(...))`. Names stay data."""
    scope: dict[str, Any] = {}
    fields = []
    for n, (name, column) in enumerate(dicts.columns):
        scope[f"name{n}"], scope[f"read{n}"] = name, dicts.dialect.reader(column)
        fields.append(f"name{n}: read{n}(cell{n})" if scope[f"read{n}"] else f"name{n}: cell{n}")
    cells = "".join(f"cell{n}, " for n in range(len(fields))) or "_"
    reader: Reader = eval(f"lambda rows: [{{{', '.join(fields)}}} for {cells} in rows]", scope)
    return reader


async def read_rows(
    inputs: Inputs,
    *,
    database: Database,
    reader: Dicts | Partials,
    snapshot: Snapshot | None,
    item: list[Statement],
) -> AsyncIterator[Records]:
    attempt, pacer, dialect = current(), Pacer(), reader.dialect
    source = dialect.at_snapshot(database, snapshot.name) if snapshot else database
    with source.connected("read", retried=True) as connection:
        if not dialect.begin_reading(connection, snapshot and snapshot.name):
            if not (snapshot and (snapshot.may_lapse or process.replays_in)):  # A replay comes later.
                raise lapsed(database)
            dialect.begin_reading(connection, None)
        for statement in item:
            with connection.exec_driver_sql(*statement, {"stream_results": True}) as result:
                while rows := result.fetchmany(pacer.count):
                    if records := reader(rows):
                        pacer.observe(records)
                        attempt.metrics.records_read += len(records)
                        yield records


def input_stamps(**arguments: object) -> dict[str, object]:
    """A stamp that never repeats, for checkpoints: nothing tells that a database is as it was."""
    return {"a database": os.urandom(8)}


read_rows.input_stamps = input_stamps  # type: ignore[attr-defined]
