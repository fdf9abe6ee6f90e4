"""Terms as SQL, where the database gives just what Python would.

A condition is never NULL, so that NOT and OR work as they do in Python.
"""

import datetime
import math
import operator
from decimal import Decimal
from typing import Any, NamedTuple

import sqlalchemy as sa

from adryad.expressions.terms import MIRRORED, Term
from adryad.storage.databases.dialect import Sql, bound
from adryad.storage.databases.relation import Relation
from adryad.storage.databases.values import Column, Instant

MOST_VALUES = 900  # In one condition. Databases limit a statement's parameters, and its depth.
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Untranslatable(Exception):
    pass


class Value(NamedTuple):
    sql: Sql
    column: Column


class Condition(NamedTuple):
    sql: Sql
    is_exact: bool = True  # If not, it lets more rows pass, and Python must still look at them.


def size_of(term: Term) -> int:
    return sum(len(each.value) if each.op == "is_in" else 1 for each in term.walk())


class Translator:
    def __init__(self, relation: Relation) -> None:
        self._relation, self._dialect = relation, relation.dialect

    def value(self, term: Term, *, only_matched: bool = False) -> Value:
        """With `only_matched`, it will only be tested for being None, or equal to a constant."""
        relation = self._relation
        if term.op == "%" and type(divisor := term.args[1].value) is int and term.args[1].op == "constant":
            whole = self.value(term.args[0])
            if whole.column.type is int and 0 < divisor < 2**62:
                rest = sa.cast(whole.sql, sa.BigInteger) % bound(divisor)
                return Value((rest + bound(divisor)) % bound(divisor), whole.column)  # SQL's may be negative.
        name = path[0] if (path := term.path) and len(path) == 1 else None
        if not isinstance(name, str) or name not in relation.columns:
            raise Untranslatable
        column = relation.columns[name]
        # Values of other types equal no such constant, here or there. Not looking for them spares a scan.
        is_harmless = only_matched and column.type in (int, float, str) and relation.is_stored
        if not self._dialect.compares(column) or not (is_harmless or relation.is_pure(name)):
            raise Untranslatable
        return Value(relation.compared(name), column)

    def comparable(self, value: Value) -> Sql:
        return self._dialect.by_code_point(value.sql) if value.column.type is str else value.sql

    def _constant(self, given: Any, kind: type | None) -> Sql:
        """For comparing with values of that type."""
        own = type(given)
        if own in (int, float, Decimal) and kind in (int, float, Decimal):
            return bound(self._number(given, kind))
        if own is str and ("\0" in given or any("\ud800" <= each <= "\udfff" for each in given)):
            raise Untranslatable
        if own is datetime.datetime and given.tzinfo:
            own = Instant if isinstance(given.tzinfo, datetime.timezone) else type(None)
        if own is not kind:
            raise Untranslatable
        return bound(self._dialect.stored(given))

    def _number(self, given: Any, kind: type | None) -> Any:
        """In a type for which the database rounds neither side."""
        exact = Decimal(given)
        if not exact.is_finite() or abs(exact.adjusted()) > 300:
            raise Untranslatable
        if kind is float and type(given) is Decimal:  # Ordering this and NaN raises.
            raise Untranslatable
        if kind is int and given == int(given) and abs(int(given)) < 2**63:
            return int(given)
        if kind is not float and self._dialect.compares(Column(Decimal)):
            return exact
        if Decimal(float(exact)) != exact:
            raise Untranslatable
        return float(exact)

    def _is_nan(self, value: Value) -> list[Sql]:
        may_be = self._dialect.has_nan and value.column.type in (float, Decimal)
        nan = math.nan if value.column.type is float else Decimal("NaN")
        return [value.sql == bound(nan)] if may_be else []

    def condition(self, term: Term) -> Condition:
        match term.op:
            case "unless_it_fails":
                return self.condition(term.args[0])  # Rows for which it could fail pass already.
            case "&" | "|":
                parts = list(map(self.condition, term.args))
                joined = (sa.and_ if term.op == "&" else sa.or_)(*[each.sql for each in parts])
                return Condition(joined, all(each.is_exact for each in parts))
            case "~" | "!=":
                inner = self.condition(term.args[0] if term.op == "~" else Term("==", term.args))
                if not inner.is_exact:
                    raise Untranslatable
                return Condition(sa.not_(inner.sql))
            case "is_none":
                return self._among(term.args[0], [None])
            case "is_in":
                return self._among(term.args[0], list(term.value))
            case "startswith" | "contains":
                return self._search(term)
            case "==" | "<" | "<=" | ">" | ">=":
                if term.args[0].op == "constant":
                    return self._comparison(MIRRORED[term.op], *term.args[::-1])
                return self._comparison(term.op, *term.args)
        if self.value(term).column.type is not bool:
            raise Untranslatable
        return self._among(term, [True])

    def _among(self, term: Term, members: list[Any]) -> Condition:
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

    def _search(self, term: Term) -> Condition:
        text, part = self.value(term.args[0]), term.args[1]
        if text.column.type is not str or part.op != "constant" or not part.value or term.args[2:]:
            raise Untranslatable
        place = self._dialect.position(self.comparable(text), self._constant(part.value, str))
        found = place == bound(1) if term.op == "startswith" else place > bound(0)
        return Condition(sa.and_(text.sql.is_not(None), found))

    def _comparison(self, op: str, left: Term, right: Term) -> Condition:
        if op == "==" and right.op == "constant":
            return self._among(left, [right.value])
        values = [self.value(left)]
        kind = values[0].column.type
        if right.op == "constant":
            other = self._constant(right.value, kind)
        else:
            values.append(self.value(right))
            other = self.comparable(values[1])
            if values[1].column.type is not kind or kind is Instant:
                raise Untranslatable
        nans = [test for each in values for test in self._is_nan(each)]
        holds = _ORDERINGS.get(op, operator.eq)(self.comparable(values[0]), other)
        sql = sa.and_(*[each.sql.is_not(None) for each in values], holds, *map(sa.not_, nans))
        if op == "==":
            return Condition(sa.or_(sql, sa.and_(*[each.sql.is_(None) for each in values])))
        # Ordering a Decimal that is NaN raises, which only Python can do.
        return Condition(sa.or_(sql, *nans), False) if kind is Decimal else Condition(sql)
