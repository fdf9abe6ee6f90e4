"""Translation of terms to a database's SQL, where it gives just what Python would.

Each function's `database=` rule builds on the methods here. A condition is never NULL, so that NOT and OR
work as they do in Python.
"""

import datetime
import math
import operator
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa

from adryad.expressions.datatypes import DataType, Row, Scalar
from adryad.expressions.inference import type_of
from adryad.expressions.terms import MIRRORED, Term
from adryad.storage.databases.dialect import Sql, bound
from adryad.storage.databases.relation import Relation
from adryad.storage.databases.values import Column, Instant

MOST_VALUES = 900  # In one condition. Databases limit a statement's parameters, and its depth.
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Untranslatable(Exception):
    """The database cannot give Python's answer."""


class Value(NamedTuple):
    sql: Sql
    column: Column


class Condition(NamedTuple):
    sql: Sql
    is_exact: bool = True  # If not, it lets more rows pass, and Python must still look at them.


def size_of(term: Term) -> int:
    return sum(len(each.value) if each.op == "is_in" else 1 for each in term.walk())


class Translator:
    """Translates terms over the rows of one table or query. Its methods raise `Untranslatable`."""

    bound = staticmethod(bound)

    def __init__(self, relation: Relation) -> None:
        self._relation, self._dialect = relation, relation.dialect

    def _by_rule(self, term: Term) -> Any:
        if not (rule := term.definition.database) or (made := rule(self, term)) is None:
            raise Untranslatable
        return made

    def value(self, term: Term, *, only_matched: bool = False) -> Value:
        """A term's value. With `only_matched`, it is only tested for being None, or equal to a constant."""
        relation = self._relation
        if term.path is None:
            return self._computed(term, self._by_rule(term))
        name = term.path[0] if len(term.path) == 1 else None
        if not isinstance(name, str) or name not in relation.columns:
            raise Untranslatable
        column = relation.columns[name]
        # Values of other types equal no such constant, here or there. Not looking for them spares a scan.
        is_harmless = only_matched and column.type in (int, float, str) and relation.is_stored
        if not self._dialect.compares(column) or not (is_harmless or relation.is_pure(name)):
            raise Untranslatable
        return Value(relation.compared(name), column)

    def _computed(self, term: Term, sql: Any) -> Value:
        # The columns that it reads have been found to hold only their declared types.
        record = Row("dict", tuple((name, each.declared) for name, each in self._relation.columns.items()))
        if isinstance(sql, Condition) or not isinstance(dtype := type_of(term, record), Scalar):
            raise Untranslatable
        return Value(sql, Column(dtype.type))

    def operand(self, term: Term, dtype: DataType) -> Sql:
        """A function's argument, which must have this type. Integers get 64 bits; text has no collation."""
        if (value := self.value(term)).column.declared != dtype:
            raise Untranslatable
        return sa.cast(value.sql, sa.BigInteger) if value.column.type is int else self.comparable(value)

    def comparable(self, value: Value) -> Sql:
        """A value in a form that compares as Python's does."""
        return self._dialect.by_code_point(value.sql) if value.column.type is str else value.sql

    def _constant(self, given: Any, column_type: type | None) -> Sql:
        """A constant, for comparing with a column of that type."""
        own = type(given)
        if own in (int, float, Decimal) and column_type in (int, float, Decimal):
            return bound(self._number(given, column_type))
        if own is str and ("\0" in given or any("\ud800" <= each <= "\udfff" for each in given)):
            raise Untranslatable
        if own is datetime.datetime and given.tzinfo:
            own = Instant if isinstance(given.tzinfo, datetime.timezone) else type(None)
        if own is not column_type:
            raise Untranslatable
        return bound(self._dialect.stored(given))

    def _number(self, given: Any, column_type: type | None) -> Any:
        """A number, in a type for which the database rounds neither side of a comparison."""
        exact = Decimal(given)
        if not exact.is_finite() or abs(exact.adjusted()) > 300:
            raise Untranslatable
        if column_type is float and type(given) is Decimal:  # Ordering this and NaN raises.
            raise Untranslatable
        if column_type is int and given == int(given) and abs(int(given)) < 2**63:
            return int(given)
        if column_type is not float and self._dialect.compares(Column(Decimal)):
            return exact
        if Decimal(float(exact)) != exact:
            raise Untranslatable
        return float(exact)

    def _is_nan(self, value: Value) -> list[Sql]:
        may_be = self._dialect.has_nan and value.column.type in (float, Decimal)
        nan = math.nan if value.column.type is float else Decimal("NaN")
        return [value.sql == bound(nan)] if may_be else []

    def condition(self, term: Term) -> Condition:
        """A test of whether the term is true."""
        if term.path is None and isinstance(made := self._by_rule(term), Condition):
            return made
        if self.value(term).column.type is not bool:
            raise Untranslatable
        return self.among(term, [True])

    def joined(self, term: Term) -> Condition:
        """The test for `&` or `|`."""
        parts = list(map(self.condition, term.args))
        joined = (sa.and_ if term.op == "&" else sa.or_)(*[each.sql for each in parts])
        return Condition(joined, all(each.is_exact for each in parts))

    def negated(self, term: Term) -> Condition:
        """A test of whether the term is false."""
        if not (inner := self.condition(term)).is_exact:
            raise Untranslatable
        return Condition(sa.not_(inner.sql))

    def unless_null(self, operand: Sql, test: Sql) -> Condition:
        """A test that is false where its operand is NULL."""
        return Condition(sa.and_(operand.is_not(None), test))

    def position(self, text: Sql, part: Term) -> Sql:
        """Where a constant starts in the text, from 1; or 0 if it is not there."""
        if part.op != "constant" or not part.value:
            raise Untranslatable
        return self._dialect.position(text, self._constant(part.value, str))

    def among(self, term: Term, members: list[Any]) -> Condition:
        """A test of whether the term equals one of these constants."""
        value = self.value(term, only_matched=True)
        constants = [self._constant(each, value.column.type) for each in members if each is not None]
        if constants and value.column.type is Instant:  # Python never finds an ambiguous local time equal.
            raise Untranslatable
        choices = [value.sql.is_(None)] if len(constants) < len(members) else []
        if constants:
            tests = [value.sql.is_not(None), self.comparable(value).in_(constants)]
            if value.column.type is str and value.column.is_sure:
                tests.append(value.sql.in_(constants))  # An index has the column's own collation.
            choices.append(sa.and_(*tests))
        return Condition(sa.or_(sa.false(), *choices))

    def compared(self, term: Term) -> Condition:
        """The test for `==`, `!=` or an ordering."""
        if term.op == "!=":
            return self.negated(Term("==", term.args))
        op, (left, right) = term.op, term.args
        if left.op == "constant":
            op, left, right = MIRRORED[op], right, left
        if op == "==" and right.op == "constant":
            return self.among(left, [right.value])
        values = [self.value(left)]
        column_type = values[0].column.type
        if right.op == "constant":
            other = self._constant(right.value, column_type)
        else:
            values.append(self.value(right))
            other = self.comparable(values[1])
            if values[1].column.type is not column_type or column_type is Instant:
                raise Untranslatable
        nans = [test for each in values for test in self._is_nan(each)]
        holds = _ORDERINGS.get(op, operator.eq)(self.comparable(values[0]), other)
        sql = sa.and_(*[each.sql.is_not(None) for each in values], holds, *map(sa.not_, nans))
        if op == "==":
            return Condition(sa.or_(sql, sa.and_(*[each.sql.is_(None) for each in values])))
        # Ordering a Decimal that is NaN raises, which only Python can do.
        return Condition(sa.or_(sql, *nans), False) if column_type is Decimal else Condition(sql)
