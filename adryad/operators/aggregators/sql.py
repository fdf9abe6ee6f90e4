"""`Column`, the typed DuckDB expression from which aggregators build their SQL."""

from dataclasses import replace

from adryad.expressions.datatypes import BOOL, FLOAT, INT, Many, Scalar, family
from adryad.expressions.sql import FAIL, Inexact, Value, in_columns, only_if, tuple_of, value_of
from adryad.expressions.terms import Term, at
from adryad.operators.aggregators import float_sums


class Column:
    """A group's values or states, or an aggregate of them. Methods raise `Inexact` for an unfit type."""

    def __init__(self, value: Value) -> None:
        self.value, self.sql, self.dtype = value, value.sql, value.dtype

    @property
    def parts(self) -> list[Column]:
        return list(map(Column, self.value.parts.values()))

    @property
    def is_float(self) -> bool:
        return self.dtype == FLOAT

    def scalar(self) -> Column:
        """Itself, unless it holds lists or rows."""
        if not isinstance(self.dtype, Scalar):
            raise Inexact
        return self

    def alike(self, sql: str) -> Column:
        """Other SQL of the same type."""
        return Column(Value(self.dtype, sql))

    def integer(self, sql: str) -> Column:
        return Column(Value(INT, sql))

    def collection(self, form: type, sql: str) -> Column:
        """SQL for a list or a set of such values."""
        if not isinstance(self.dtype, Scalar):
            raise Inexact
        return Column(Value(Many(form, self.dtype), sql))

    def paired_with(self, other: Column) -> Column:
        return Column(tuple_of(self.value, other.value))

    def __truediv__(self, other: Column) -> Column:
        return Column(value_of(Term("/", (at((0,)), at((1,)))), self.paired_with(other).value))

    def each_leaf(self, template: str) -> Column:
        """The same SQL around each column that holds a part of it."""
        return Column(in_columns(self.dtype, (template.format(each.sql) for each in self.value.leaves())))

    def without_negative_zero(self) -> Column:
        """A quicker form, for where the sign of a Decimal's zero cannot show."""
        return Column(self.value.equal)

    def unless_nan(self) -> Column:
        """Fails on a NaN, which in a key or a state needs a wrapper that only Python makes."""
        if parts := self.value.parts:
            return Column(
                replace(self.value, parts={x: Column(y).unless_nan().value for x, y in parts.items()})
            )
        return self.alike(only_if(f"NOT isnan({self.sql})", self.sql)) if self.is_float else self

    def count(self) -> Column:
        return self.integer("count(*)")

    def aggregated(self, function: str) -> Column:
        """An SQL aggregate of the same type. It fails on a None, which SQL would pass over."""
        sql = self.scalar().sql
        return self.alike(f"CASE WHEN count({sql}) < count(*) THEN {FAIL} ELSE {function}({sql}) END")

    def total(self) -> Column:
        """The exact sum of numbers or of totals, as `totals` has it."""
        if self.dtype in (FLOAT, float_sums.TERMS):
            return Column(float_sums.state_of(self.value))
        if family(self.dtype) is not float:
            raise Inexact
        total = (self.integer(f"({self.sql})::BIGINT") if self.dtype == BOOL else self).aggregated("sum")
        # DuckDB's 128-bit sum would be rounded twice on its way to a float.
        return total.alike(f"({total.sql})::BIGINT") if total.dtype == INT else total

    def rounded(self) -> Column:
        """The number that a total stands for."""
        return Column(float_sums.rounded(self.value)) if self.dtype == float_sums.TERMS else self
