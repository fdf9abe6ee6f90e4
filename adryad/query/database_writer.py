"""The action that writes a table of an SQL database, not yet run. `Dataset` has its description."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from adryad.client.choice import current_cluster
from adryad.client.cluster import Cluster
from adryad.errors import UsageError
from adryad.query import execution
from adryad.query.actions import Action
from adryad.query.operations import databases, deferred, positional
from adryad.query.plan import Node, node
from adryad.records.batches import Records
from adryad.storage.databases.address import Database, TableName, checked_name
from adryad.storage.schemas import SchemaLike, schema_of

if TYPE_CHECKING:
    from adryad.storage.databases.writing import Target


def write_sql(
    plan: Node, url: Any, table: TableName, schema: SchemaLike | None, append: bool, overwrite: bool
) -> Action[None]:
    database = Database(url)
    from adryad.storage.databases import values
    from adryad.storage.databases.writing import Target

    if append and overwrite:
        raise UsageError("`write_sql` takes append=True or overwrite=True, not both")
    fields = {} if schema is None else schema_of(schema).fields
    declared = {name: values.declared(name, field.kind) for name, field in fields.items()}
    if_exists: Any = "append" if append else "overwrite" if overwrite else "fail"
    table = checked_name(table, "write_sql")
    name = f"write_sql({database}, {table!r})"

    def prepare(stack: ExitStack) -> tuple[Node, Callable[[Records], Any]]:
        cluster = current_cluster()
        checkpoint = cluster.checkpoint
        maker = (checkpoint.name, checkpoint.run) if checkpoint else None
        target = Target(database, table, if_exists, declared, maker)
        packing = node(databases.pack, plan, name=name, dialect=target.check(), names=tuple(declared))
        packs = deferred.persisted(packing)
        stack.callback(packs["keep"].held.clear)
        # The rows may not fit in the script's memory, so the job only has them computed and kept.
        nothing = node(positional.limit, packs, count=0, last=True)
        return nothing, partial(_load, target, packs, cluster)

    return Action(prepare, table=f"{table!r} in {database.as_fingerprinted()}")


async def _load(target: Target, packs: Node, cluster: Cluster, _: Records) -> None:
    from adryad.storage.databases.writing import Spool

    os.makedirs(scratch := cluster.settings.scratch, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        spool = Spool(file)
        async with aclosing(execution.stream(packs, cluster)) as batches:
            async for batch in batches:
                spool.add(batch)
        # The driver blocks, and this loop must go on serving the cluster.
        loading = asyncio.ensure_future(asyncio.to_thread(target.load, spool))
        try:
            await asyncio.shield(loading)
        finally:
            spool.is_abandoned = True
            await asyncio.gather(loading, return_exceptions=True)  # If cancelled, until it has rolled back.
