"""Aggregate pushdown: a GROUP BY whose rows become records of a key and each aggregator's partial result."""

import datetime
import decimal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, NamedTuple, Protocol

import sqlalchemy as sa

from adryad.expressions.terms import Term
from adryad.records.batches import Records
from adryad.storage.databases.dialect import Dialect, Sql
from adryad.storage.databases.relation import Relation
from adryad.storage.databases.translation import Translator, Untranslatable, Value
from adryad.storage.databases.values import Column

ROW_DIGITS = 10  # A sum is taken to be of fewer rows than this many digits can count.
_SPELLED_ONE_WAY = (bool, int, str, datetime.date, datetime.datetime)

type Function = Literal["count", "distinct", "max", "min", "sum"]


class Aggregator(Protocol):
    """What pushdown needs of an aggregator."""

    database_function: Function | None

    def start(self) -> Any: ...
    def add_all(self, state: Any, values: Records) -> Any: ...
    def partial_result(self, result: Any, rows: int) -> Any: ...


class _Part(NamedTuple):
    fold: Aggregator
    column: Column
    factors: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Partials:
    """Reads rows of the keys, the number of rows, and the columns of each part."""

    dialect: Dialect
    keys: tuple[Column, ...]
    is_tuple: bool
    parts: tuple[_Part, ...]

    def __call__(self, rows: Sequence[Any]) -> Records:
        columns = (*self.keys, *(each.column for each in self.parts))
        readers = [self.dialect.reader(each) or (lambda value: value) for each in columns]
        records = []
        for cells in map(iter, rows):
            key = tuple([read(next(cells)) for read in readers[: len(self.keys)]])
            if count := next(cells):
                pairs = zip(self.parts, readers[len(self.keys) :], strict=True)
                results = [_result(part, read, cells, count) for part, read in pairs]
                records.append((key if self.is_tuple else key[0], *results))
        return records


def _result(part: _Part, read: Callable[[Any], Any], cells: Any, count: int) -> Any:
    if part.fold.database_function == "count":
        return count
    if part.fold.database_function == "distinct":
        return read(next(cells))
    present, *found = islice(cells, 1 + (len(part.factors) or 1))
    if not (part.factors and present):
        result = read(found[0])
    else:
        kind: Any = part.column.type
        result = sum(kind(each) * factor for each, factor in zip(found, part.factors, strict=True))
    if present < count:
        # SQL passes over NULL. Python's own fold says what None does, which is nearly always to raise.
        return part.fold.add_all(part.fold.start(), [result, None][: min(count, 2)])
    return part.fold.partial_result(result, count)


class Summary:
    """The GROUP BY statement. Raises Untranslatable unless it can do a share of every aggregator."""

    def __init__(
        self, relation: Relation, key: Term | None, specs: Sequence[tuple[Aggregator, Term | None]]
    ) -> None:
        """Each of `specs` is an aggregator, and its values as a term of a row."""
        self._dialect, self._translator = relation.dialect, Translator(relation)
        self._inputs: list[Sql] = []
        self._groups: list[Sql] = []
        is_tuple = key is None or key.op == "tuple"
        keys = [self._translator.value(each) for each in (() if not key else key.args if is_tuple else [key])]
        self._outputs = [*map(self._grouped, keys), sa.func.count()]
        parts = tuple(self._part(*each) for each in specs)
        self.reader = Partials(self._dialect, tuple(each.column for each in keys), is_tuple, parts)

    def _input(self, value: Value) -> Sql:
        self._inputs.append(self._translator.comparable(value).label(name := f"c{len(self._inputs)}"))
        return sa.column(name)

    def _grouped(self, value: Value) -> Sql:
        # The first of equal keys names a group, so there must be no choice, as of 1.0 and 1.00.
        if value.column.type not in _SPELLED_ONE_WAY and value.column.places is None:
            raise Untranslatable
        self._groups.append(self._input(value))
        return self._groups[-1]

    def _part(self, fold: Aggregator, term: Term | None) -> _Part:
        if (function := fold.database_function) == "count":
            return _Part(fold, Column())
        if not term or not function:
            raise Untranslatable
        value = self._translator.value(term)
        column, kind = value.column, value.column.type
        if function == "distinct":
            self._outputs.append(self._grouped(value))
            return _Part(fold, column)
        is_number = kind in (int, float) or (kind is Decimal and column.places is not None)
        given = self._input(value)
        self._outputs.append(sa.func.count(given))
        if function in ("min", "max"):
            if kind is bool or not (is_number or kind in _SPELLED_ONE_WAY):
                raise Untranslatable
            self._outputs.append(getattr(sa.func, function)(given))
            return _Part(fold, column)
        # A database rounds floats at each addition, and Python a sum of Decimals to its context's digits.
        if not is_number or kind is float or (column.digits or 0) + ROW_DIGITS > decimal.getcontext().prec:
            raise Untranslatable
        sums, factors = zip(*self._dialect.sum_in_parts(given, kind), strict=True)
        self._outputs += sums
        return _Part(fold, column, factors)

    def select(self, source: Sql, conditions: Sequence[Sql]) -> Sql:
        if not self._inputs:
            return sa.select(*self._outputs).select_from(source).where(*conditions)
        # In GROUP BY, an expression with parameters would not count as the one that is selected.
        rows = sa.select(*self._inputs).where(*conditions).subquery("picked")
        return sa.select(*self._outputs).select_from(rows).group_by(*self._groups)
