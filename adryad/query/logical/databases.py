"""Logical operators that read and write SQL databases. SQLAlchemy is imported only once one is planned."""

from copy import replace
from typing import TYPE_CHECKING

from adryad.errors import UsageError
from adryad.expressions.datatypes import DataType
from adryad.expressions.terms import Path
from adryad.query.logical.field_paths import top_level_names
from adryad.query.logical.plan import Node, Pruned
from adryad.query.logical.positional import Repartition
from adryad.query.logical.sources import UNKNOWN_RECORDS_PER_PARTITION, source
from adryad.query.physical import kernels
from adryad.query.physical.plan import Physical, operator
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.storage.databases import snapshots
from adryad.storage.databases.address import Database

if TYPE_CHECKING:
    from adryad.storage.databases.dialect import Dialect
    from adryad.storage.databases.selection import Selection

PARTITION_ROWS = 2_000_000
CELL_BYTES = 12


def _partitions(planner: Planner, selection: Selection, asked: int | None) -> int:
    from adryad.storage.databases.selection import FEW_ROWS

    if asked and asked > 1 and selection.key is None:
        raise UsageError(f"{selection} has no primary key to make partitions by; give `partition_by=`")
    if selection.limit is not None or selection.key is None:
        return 1
    rows = selection.rows or 0
    if asked or (selection.partition_by is None and rows < FEW_ROWS):
        return asked or 1
    # A column with no index costs a scan for each partition, so these are few.
    least = planner.workers if selection.partition_by or selection.summary else planner.splits
    return max(1, min(rows, max(least, planner.whole_rounds(rows / PARTITION_ROWS))))


class ReadSql(Node, frozen=True):
    """`ad.read_sql`. `is_copy` marks the one reading that stands for all in a loop."""

    database: Database
    format: Selection
    partitions: int | None
    is_copy: bool = False

    def plan(self, planner: Planner) -> Physical:
        selection = self.format if self.format.relation else self.format.but()
        wanted, rows, relation = (
            _partitions(planner, selection, self.partitions),
            selection.rows,
            selection.described,
        )
        snapshot, can_divide = None, relation.can_share_snapshot
        if held := snapshots.current.get():  # Else the plan is only explained.
            is_worth_taking = relation.dialect.exports_snapshots or (can_divide and wanted > 1)
            snapshot = held.of(self.database) if is_worth_taking else held.taken(self.database)
            can_divide = snapshot is not None
        count = wanted if can_divide else 1
        records = UNKNOWN_RECORDS_PER_PARTITION if rows is None else rows
        width = len(selection.described.columns if selection.names is None else selection.names)
        properties = Properties(
            count, records, records * width * CELL_BYTES, tuple if selection.summary else dict
        )
        properties = (
            properties.unsure(larger=rows is None) if rows is None or selection.summary else properties
        )
        items = selection.statements(count)
        made = source(
            repr(selection),
            kernels.ReadRows(database=self.database, reader=selection.reader, snapshot=snapshot),
            properties,
            items,
        )
        if self.partitions and count < wanted and not selection.summary:
            return Repartition(wanted).plan(planner, made)
        # One connection reads it all, but every core can run functions on its records.
        is_skewed = count < planner.workers and not (self.partitions or selection.summary)
        return replace(made, skewed=is_skewed and selection.limit is None)

    def dtype(self) -> DataType:
        return self.format.dtype()

    def prune(self, used: set[Path]) -> Pruned:
        names = top_level_names(used)
        return self if names is None else self.but(format=self.format.narrowed(names)), []

    def __str__(self) -> str:
        return repr(self.format)


class PackRows(Node, frozen=True):
    """The workers' half of `write_sql`: rows, encoded for the script to load in one transaction."""

    name: str
    dialect: Dialect
    names: tuple[str, ...] | None
    measures: bool
    digests: bool

    def plan(self, planner: Planner, records: Physical) -> Physical:
        return operator(
            self.name,
            kernels.PackRows(
                dialect=self.dialect, names=self.names, measures=self.measures, digests=self.digests
            ),
            records.properties.opaque(),
            records,
        )

    def __str__(self) -> str:
        return self.name
