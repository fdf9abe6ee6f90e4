"""Database scans: what is pushed down to a table or query, and the SELECT for each range of its key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from adryad.expressions.datatypes import Row
from adryad.expressions.terms import Term
from adryad.storage.databases.address import Database, TableName
from adryad.storage.databases.dialect import Sql, bound
from adryad.storage.databases.partials import Partials, Summary
from adryad.storage.databases.reading import Dicts
from adryad.storage.databases.relation import Relation, Statement
from adryad.storage.databases.values import Column

FEW_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Selection:
    """The source of a `read_sql`, with the columns, conditions, aggregates and limit pushed down to it."""

    database: Database
    given: TableName
    params: Mapping[str, Any]
    partition_by: str | None
    relation: Relation | None = None  # Only in the plan of one action, since the table may change.
    names: tuple[str, ...] | None = None
    conditions: Mapping[Term, Sql] = field(default_factory=dict)
    summary: Summary | None = None
    limit: int | None = None

    def __repr__(self) -> str:
        shown = self.given if isinstance(self.given, tuple) else " ".join(self.given.split())
        return f"read_sql({self.database}, {shown!r:.80})"

    def as_fingerprinted(self) -> object:
        return self.database, self.given, self.params, self.partition_by

    @property
    def described(self) -> Relation:
        relation = self.relation or Relation(self.database, self.given, self.params)
        if self.partition_by is not None:
            relation.check_has(self.partition_by, "`partition_by`")
        return relation

    def but(self, **changes: Any) -> Selection:
        return replace(self, relation=self.described, **changes)

    def narrowed(self, names: Sequence[str]) -> Selection:
        return replace(self, names=tuple(names))

    def dtype(self) -> Row | None:
        if self.summary:
            return None
        return Row("dict", tuple((name, each.dtype) for name, each in self.described.columns.items()))

    @property
    def can_wrap(self) -> bool:
        """Whether a statement round the query would keep its order."""
        relation = self.described
        return relation.query is None or relation.dialect.keeps_inner_order or self.partition_by is not None

    @cached_property
    def _unique_order(self) -> list[str]:
        relation = self.described
        address, is_free = relation.address or (None, False)
        return relation.primary_key or ([address] if address and (is_free or self.partition_by) else [])

    @cached_property
    def key(self) -> str | None:
        """The column in whose ranges it can be read."""
        return self.partition_by or next(iter(self._unique_order), None)

    @cached_property
    def rows(self) -> int | None:
        """An upper bound on its rows. A query is run to count them only if it is to be partitioned."""
        relation = self.described
        if self.limit is not None and self.limit <= FEW_ROWS:
            return self.limit
        if self.key is None and (self.summary or not relation.is_stored):
            return None
        count = int(relation.fetch(self._filtered(sa.func.count()))[0][0])
        return min(count, self.limit or count)

    def _filtered(self, *columns: Sql) -> Sql:
        return sa.select(*columns).select_from(self.described.source).where(*self.conditions.values())

    @property
    def reader(self) -> Dicts | Partials:
        relation = self.described
        if self.summary:
            return self.summary.reader
        wanted = relation.columns.keys() if self.names is None else set(self.names)
        if not self.can_wrap or not wanted <= relation.columns.keys():  # A failure then shows a whole record.
            wanted = relation.columns.keys()
        return Dicts(relation.dialect, tuple(each for each in relation.columns.items() if each[0] in wanted))

    def bounds(self, partitions: int) -> list[Any]:
        """Keys, in the database's own order, that divide the rows about evenly."""
        relation, rows = self.described, self.rows
        if partitions < 2 or not rows:
            return []
        assert self.key is not None
        key = relation.compared(self.key)
        if [self.key] == self._unique_order and relation.columns.get(self.key, Column(int)).type is int:
            ends = [self._filtered(end(key)).scalar_subquery() for end in (sa.func.min, sa.func.max)]
            ((low, high),) = relation.fetch(sa.select(*ends))
            if type(low) is type(high) is int and high - low < 2 * rows:  # Dense enough to need no sort.
                return [low + (high + 1 - low) * part // partitions for part in range(1, partitions)]
        numbered = self._filtered(key.label("bound"), sa.func.row_number().over(order_by=key).label("place"))
        known = numbered.where(key.is_not(None)).subquery("numbered")
        places = [bound(1 + rows * part // partitions) for part in range(1, partitions)]
        picked = sa.select(relation.dialect.as_bound(known.c.bound)).where(known.c.place.in_(places))
        return [row[0] for row in relation.fetch(picked.order_by(known.c.place))]

    def statements(self, partitions: int) -> list[list[Statement]]:
        """Each partition's SELECTs. The first range has no start, the last no end, and NULL is first."""
        relation = self.described
        ranges: list[list[list[Sql]]] = [[[]]]
        # Two statements see one state only in a transaction that is known to keep it.
        parts_nulls = self.partition_by and not self.summary and relation.dialect.exports_snapshots
        if self.key is not None and (partitions > 1 or parts_nulls):
            key = relation.compared(self.key)
            edges = [None, *self.bounds(partitions), None]
            ranges = [
                [[key.is_not(None) if low is None else key >= bound(low)]] for low, _ in pairwise(edges)
            ]
            for (within,), high in zip(ranges, edges[1:-1], strict=False):
                within.append(key < bound(high))
            ranges[0].insert(0, [key.is_(None)])
        made = [[relation.statement(self._select(within)) for within in each] for each in ranges]
        return made + [[] for _ in range(partitions - len(made))]

    def _select(self, within: list[Sql]) -> Sql:
        relation, reader = self.described, self.reader
        if not isinstance(reader, Dicts):
            assert self.summary
            return self.summary.select(relation.source, [*self.conditions.values(), *within])
        if not self.can_wrap:
            return relation.query
        columns = [relation.source.c[name] for name, _ in reader.columns] or [sa.literal_column("1")]
        order = dict.fromkeys([self.key, *self._unique_order] if self.key else [])
        keys = list(map(relation.compared, order))
        if self.partition_by and not (within or relation.dialect.sorts_null_first):
            keys.insert(0, sa.case((keys[0].is_(None), 0), else_=1))
        select = self._filtered(*columns).where(*within).order_by(*keys)
        return select if self.limit is None else select.limit(self.limit)
