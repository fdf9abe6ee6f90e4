"""A table or a query, as the database describes it at the start of an action."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from adryad.errors import InputNotFound, UsageError
from adryad.expressions.inference import nearest
from adryad.storage.databases import snapshots
from adryad.storage.databases.address import Database, TableName
from adryad.storage.databases.dialect import Sql, located, quoted
from adryad.storage.databases.dialects import dialect_of

_QUERY = re.compile(r"\s*(\(|--|/\*|(select|with|values|table)[\s(*])", re.IGNORECASE)
# Quoted text, comments, parameters, other colons and semicolons.
_PIECES = re.compile(
    r"""(?<!\w)[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/"""
    r"|(?<![:\w]):([^\W\d]\w*)|(?<!\w)(\$\w*\$).*?\2|[:;]",
    re.DOTALL,
)


class Statement(NamedTuple):
    """SQL text and its parameters, as the driver takes them."""

    text: str
    values: Any


def _only_statement(query: str) -> str:
    """The query without its last semicolon, so that it can be a subquery."""
    end = next((found.start() for found in _PIECES.finditer(query) if found[0] == ";"), len(query))
    if _PIECES.sub(lambda found: "" if found[0].startswith(("--", "/*", ";")) else "x", query[end:]).strip():
        raise UsageError("`read_sql` takes one query, and this text goes on after a semicolon")
    return query[:end].strip()


class Relation:
    """The columns and keys of a table or query, with the means to select from it."""

    def __init__(self, database: Database, given: TableName, params: Mapping[str, Any]) -> None:
        self.database = database
        self.query: Sql = None
        self.primary_key: list[str] = []
        self.address: tuple[str, bool] | None = None
        self._is_pure: dict[str, bool] = {}
        with snapshots.connected(database) as connection:
            self.dialect, self._compiler = dialect_of(connection), connection.dialect
            inspector = sa.inspect(connection)
            is_query = isinstance(given, str) and _QUERY.match(given)
            if is_query and (len(given) > 63 or not inspector.has_table(quoted(str(given)))):
                self.query = self._text(str(given), params)
                found = self.dialect.query_columns(connection, self.query)
            else:
                schema, name = located(connection, given)
                if not inspector.has_table(name, schema):
                    others = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
                    raise InputNotFound(
                        f"there is no table {name!r:.80} in {database}; {nearest(name, others)}. "
                        "A query starts with SELECT or WITH"
                    )
                if params:
                    raise UsageError(f"`params` are for a query, and {name!r} is a table; use `filter`")
                found = self.dialect.table_columns(connection, table := sa.table(name, schema=schema))
                self.primary_key = self.dialect.primary_key(connection, table)
                if not self.primary_key:
                    self.address = self.dialect.row_address(connection, table, [name for name, _ in found])
            self.can_share_snapshot = self.dialect.can_share_snapshot(connection)
        if twice := [name for name, count in Counter(name for name, _ in found).items() if count > 1]:
            raise UsageError(f"the query has two columns named {twice[0]!r}; rename one with AS")
        self.columns = dict(found)
        self.is_stored = bool(self.primary_key or self.address)  # Not a view, nor a query.
        columns: list[Sql] = [sa.column(quoted(each)) for each in [*self.columns, *(self.address or ())[:1]]]
        if self.query is None:
            self.source: Sql = sa.table(name, *columns, schema=schema)
        else:
            self.source = self.query.columns(*columns).subquery("given")

    def _text(self, query: str, params: Mapping[str, Any]) -> Sql:
        named = {found[1] for found in _PIECES.finditer(query) if found[1]}
        if unused := params.keys() - named:
            raise UsageError(f"`params` has {min(unused)!r}, but the query has no :{min(unused)}")
        if missing := named - params.keys():
            raise UsageError(f"the query has :{min(missing)}; give its value in `params=`")
        query = _only_statement(query)
        # SQLAlchemy would take other colons for parameters too, as in ' :-)'.
        query = _PIECES.sub(lambda found: found[0] if found[1] else found[0].replace(":", "\\:"), query)
        values = {name: self.dialect.stored(value) for name, value in params.items()}
        return sa.text(query + "\n" * ("--" in query)).bindparams(**values)  # A line end closes a comment.

    def compared(self, name: str) -> Sql:
        """A column, for comparing and sorting."""
        is_plain = self.is_stored or (self.columns[name].type is int and self.is_pure(name))
        return self.source.c[name] if is_plain else self.dialect.computed(self.source.c[name])

    def check_has(self, name: str, taker: str) -> None:
        if name not in self.columns:
            raise UsageError(f"there is no column {name!r} for {taker}; {nearest(name, [*self.columns])}")

    def statement(self, select: Sql) -> Statement:
        compiled = select.compile(dialect=self._compiler).construct_expanded_state()
        is_positional = self._compiler.positional
        return Statement(
            compiled.statement, compiled.positional_parameters if is_positional else compiled.parameters
        )

    def fetch(self, select: Sql) -> list[Any]:
        with snapshots.connected(self.database) as connection:
            return list(connection.exec_driver_sql(*self.statement(select)))

    def is_pure(self, name: str) -> bool:
        """Whether all of a column's values are of its type. In SQLite, only a look at them can tell."""
        if (column := self.columns[name]).is_sure:
            return True
        if name not in self._is_pure:
            value = self.source.c[name]
            strays = sa.select(value).where(self.dialect.is_stray(value, column))
            self._is_pure[name] = not self.fetch(strays.limit(1))
        return self._is_pure[name]
