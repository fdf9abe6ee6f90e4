"""The `write_sql` action, and the loading of its rows into a database's table."""

import os
import tempfile
from contextlib import aclosing
from typing import Any

from adryad.errors import UsageError
from adryad.query.api.action_method import action_method
from adryad.query.api.actions import Action
from adryad.query.driver import execution
from adryad.query.driver.outputs import ActionRun, Output, Writing
from adryad.query.logical import databases, deferred, positional
from adryad.query.logical.plan import Node
from adryad.records.batches import Records
from adryad.storage.commit.protocol import Participant
from adryad.storage.databases.address import Database, TableName, checked_name
from adryad.storage.formats.schemas import SchemaLike, schema_of


class DatabaseWriter:
    _plan: Node

    @action_method
    def write_sql(
        self,
        url: Any,
        table: TableName,
        *,
        schema: SchemaLike | None = None,
        append: bool = False,
        overwrite: bool = False,
    ) -> Action[None]:
        """Write each record's fields as a row of a database's table, all in one transaction.

        A table that exists is an error, without `append` or `overwrite`. A new one gets its columns from
        `schema`, or else from the records. Rows wait in scratch files, with one batch in memory at a time.

        >>> ad.range(2).select(n=ad.col()).write_sql("sqlite:///shop.db", "numbers", overwrite=True)
        >>> ad.read_sql("sqlite:///shop.db", "numbers").collect()
        [{'n': 0}, {'n': 1}]
        """
        database = Database(url)
        from adryad.storage.databases import values

        if append and overwrite:
            raise UsageError("`write_sql` takes append=True or overwrite=True, not both")
        fields = {} if schema is None else schema_of(schema).fields
        declared = {name: values.declared(name, field) for name, field in fields.items()}
        return Action(
            _Table(self._plan, database, checked_name(table, "write_sql"), declared, append, overwrite)
        )


class _Table(Output):
    database: Database

    def __init__(
        self,
        source: Node,
        database: Database,
        table: TableName,
        declared: dict[str, type],
        append: bool,
        overwrite: bool,
    ) -> None:
        from adryad.storage.databases.contents import full_name

        self.source, self.database, self.table = source, database, table
        self.options = self.declared = declared
        self.appends, self.overwrites = append, overwrite
        self.name, self.title = full_name(database, table), f"write_sql({database}, {table!r})"

    def start(self, run: ActionRun) -> Writing:
        return _Loading(self, run)

    def still_has(self, stamp: Any) -> bool:
        from adryad.storage.databases.contents import still_has

        return still_has(self.database, self.table, stamp)

    def has_appended(self, stamp: Any, latest: Any) -> bool:
        from adryad.storage.databases.contents import has_appended

        return has_appended(self.database, self.table, stamp, latest)


class _Loading(Writing):
    def __init__(self, output: _Table, run: ActionRun) -> None:
        from adryad.storage.databases.writing import Spool, Target

        self._output, self._run, checkpoint = output, run, run.cluster.checkpoint
        replaces = output.overwrites or run.may_replace
        how: Any = "append" if output.appends else "overwrite" if replaces else "fail"
        maker = (checkpoint.name, checkpoint.run) if checkpoint else None
        self._target = Target(output.database, output.table, how, output.declared, maker, self._stamp)
        dialect = self._target.check()
        packing = databases.PackRows(
            name=output.title,
            dialect=dialect,
            names=tuple(output.declared),
            measures=output.appends or not dialect.undoes_definitions,
            digests=bool(run.commit and (checkpoint or output.appends)),
        ).on(output.source)
        self._packs = deferred.persisted(packing)
        run.stack.callback(self._packs.keep.held.clear)
        # The rows may not fit in the script's memory, so the job only has them computed and kept.
        self.plan = positional.Limit(count=0, last=True).on(self._packs)
        os.makedirs(scratch := run.cluster.settings.scratch, exist_ok=True)
        self._spool = Spool(run.stack.enter_context(tempfile.TemporaryFile(dir=scratch)))  # noqa: SIM115

    async def gather(self, records: Records) -> None:
        async with aclosing(execution.stream(self._packs, self._run.cluster)) as batches:
            async for batch in batches:
                self._spool.add(batch)
        self._run.entry_fields |= {"rows": self._spool.digest, "steady_rows": self._spool.steady_digest()}

    def _stamp(self, connection: Any) -> None:
        from adryad.storage.databases import contents, samples

        stamp: contents.Stamp = {}
        if self._output.appends:
            stamp["samples"] = list(map(samples.of, self._spool.samples))
        if self._run.cluster.checkpoint:
            exact = self._run.is_read and not self._output.appends
            stamp |= contents.stamp(connection, self._output.table, self._spool.rows, exact=exact)
        self._run.entry_fields["stamp"] = stamp

    def participant(self, others: list[_Loading]) -> Participant:
        from adryad.storage.databases.transaction import Transaction

        loads = [(each._target, each._spool) for each in (self, *others)]
        return Transaction(self._output.database, loads, self._run.commit)

    def abandon(self) -> None:
        self._spool.is_abandoned = True
