"""Key selectors: a function, a field name, a position, an expression, or a tuple of these."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Integral
from operator import attrgetter, itemgetter
from typing import Any

from adryad.errors import UsageError
from adryad.expressions import terms
from adryad.expressions.operand import Operand, term_of
from adryad.expressions.terms import Term, TooLarge, has_items
from adryad.introspection import describe, refuse_async
from adryad.records.batches import Pacer, Records
from adryad.udf.analysis import Analysis, Answer
from adryad.udf.capture import Captured, scope_for

Key = Callable[[Any], Any] | str | int | tuple[Any, ...] | None
Part = Callable[[Any], Any] | Captured | str | int | None


@dataclass(frozen=True, eq=False)
class Selector:
    """A key or value argument in its checked form. Equal selectors pick the same from any record."""

    part: Part | tuple[Selector, ...] = None
    scope: Captured | None = field(default=None, kw_only=True)  # For the properties that it may read.

    @classmethod
    def of(cls, key: Key, *, capture: bool = True) -> Selector:
        if isinstance(key, tuple) and key:
            return cls(tuple(cls.of(part, capture=capture) for part in key))
        if key is None or isinstance(key, str):
            return cls(key, scope=scope_for([key] if key else []) if capture else None)
        if isinstance(key, Integral) and not isinstance(key, bool):
            return cls(int(key), scope=scope_for([]) if capture else None)
        if isinstance(key, Operand):
            scope = scope_for(words_in(key)) if capture else None
            return replace(cls.of_term(term_of(key)), scope=scope)
        if callable(key):
            refuse_async(key)
            return cls(Captured(key, role="function") if capture else key)
        raise UsageError(
            f"a key or value must be a function, a field name, a position or a tuple of these, not {key!r}"
        )

    @classmethod
    def of_term(cls, term: Term) -> Selector:
        if term.op == "tuple" and term.args:
            return cls(tuple(map(cls.of_term, term.args)))
        return cls(None if term == terms.RECORD else term)

    @property
    def term(self) -> Term | None:
        """The same as an expression, unless it calls a function or would be too large."""
        if isinstance(self.part, tuple):
            parts = [each.term for each in self.part]
            with suppress(TooLarge):
                return None if None in parts else Term("tuple", tuple(filter(None, parts)))
            return None
        if self.part is None or isinstance(self.part, (str, int)):
            return terms.at(() if self.part is None else (self.part,))
        return self.part if isinstance(self.part, Term) else None

    @property
    def name(self) -> str | int | None:
        """The name of the one field, or the position, that it picks."""
        path = self.part.path if isinstance(self.part, Term) else (self.part,)
        return path[0] if path and len(path) == 1 and isinstance(path[0], (str, int)) else None

    @property
    def expressions(self) -> list[Term]:
        """The expressions that the user wrote among its parts, and that it applies to the record."""
        if isinstance(self.part, tuple):
            return [term for each in self.part for term in each.expressions]
        return [self.part] if isinstance(self.part, Term) else []

    def _identity(self) -> object:
        return self.part if self.name is None else self.name

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        if isinstance(self.part, tuple):
            return f"({', '.join(map(repr, self.part))})"
        if self.part is None or isinstance(self.part, (str, int, Captured, Term)):
            return "the record" if self.part is None else repr(self.part)
        return describe(self.part)

    @property
    def calls_user_code(self) -> bool:
        if isinstance(self.part, tuple):
            return any(part.calls_user_code for part in self.part)
        return isinstance(self.part, Captured)

    def code(self, function: str) -> str | None:
        """An expression that picks from `record`, if a short one can, calling `part` as `function`."""
        if type(self) is not Selector or isinstance(self.part, (str, tuple)):
            return None
        return (
            "record"
            if self.part is None
            else f"record[{self.part}]"
            if isinstance(self.part, int)
            else f"{function}(record)"
        )

    def lazily(self, records: Iterable[Any]) -> Iterator[Any]:
        """Pick from each record as it comes."""
        part = self.part.function if isinstance(self.part, Term) else self.part
        if part is None:
            return iter(records)
        if callable(part):
            return picking(part, iter(records))
        if type(records) is list and isinstance(part, tuple):
            return zip(*[each.lazily(records) for each in part], strict=True)
        if type(records) is list:
            return iter(self(records))
        return chain.from_iterable(map(self, Pacer().batches(records)))

    @property
    def analyses(self) -> list[Analysis]:
        if isinstance(self.part, tuple):
            return [each for part in self.part for each in part.analyses]
        return [self.part.analysis] if isinstance(self.part, Captured) and self.part.analysis else []

    @property
    def may_vary(self) -> bool:
        """Whether a record's key may differ if it is picked again. Nothing is then known of its partition."""
        return not all(each.is_pure for each in self.analyses)

    @property
    def may_change_records(self) -> bool:
        return any(each.changes_argument is not Answer.NO for each in self.analyses)

    def after(self, first: Selector) -> Selector:
        """The selector that picks from what `first` picks."""
        if (self.expressions or first.expressions) and self.term and first.term:
            with suppress(TooLarge):
                return replace(Selector.of_term(self.term.after(first.term)), scope=self.scope or first.scope)
        return (
            self
            if first.part is None
            else first
            if self.part is None
            else _Chained(self.part, first, scope=self.scope)
        )

    def load(self, vertex: int) -> Selector:
        if (
            self.scope
            and (within := self.scope.load(vertex))
            and self.scope.stand()
            and self.part is not None
        ):
            return _Scoped(replace(self, scope=None).load(vertex).part, within)
        if isinstance(self.part, tuple):
            return Selector(tuple(part.load(vertex) for part in self.part))
        return Selector(self.part.load(vertex)) if isinstance(self.part, Captured) else self

    def __call__(self, records: Records) -> Records:
        """Pick from each record. For the record itself, this is the same list."""
        part = self.part
        if part is None:
            return records
        if isinstance(part, tuple):
            return list(zip(*[each(records) for each in part], strict=True))
        if isinstance(part, (int, str)):
            try:
                return _items(records, part)
            except (LookupError, AttributeError, TypeError) as error:
                error.add_note(_lacking(records, part))
                raise
        assert not isinstance(part, Captured)
        part = part.function if isinstance(part, Term) else part
        unread = iter(records)  # After a failure, this tells which record it was.
        return [part(record) for record in unread]  # map() would take a StopIteration for the end.


@dataclass(frozen=True, eq=False, repr=False)
class _Chained(Selector):
    """A selector whose `part` picks from what `first` picks, and so does not see the record."""

    first: Selector = field(default_factory=Selector)

    @property
    def term(self) -> Term | None:
        own, first = super().term, self.first.term
        with suppress(TooLarge):
            return own and first and own.after(first)
        return None

    @property
    def name(self) -> None:
        return None

    @property
    def expressions(self) -> list[Term]:
        return self.first.expressions

    @property
    def calls_user_code(self) -> bool:
        return super().calls_user_code or self.first.calls_user_code

    def _identity(self) -> object:
        return self.part, self.first

    def after(self, first: Selector) -> Selector:
        return replace(self, first=self.first.after(first))

    @property
    def analyses(self) -> list[Analysis]:
        return super().analyses + self.first.analyses

    def lazily(self, records: Iterable[Any]) -> Iterator[Any]:
        return Selector(self.part).lazily(self.first.lazily(records))

    def load(self, vertex: int) -> Selector:
        return _Chained(super().load(vertex).part, self.first.load(vertex))

    def __call__(self, records: Records) -> Records:
        return super().__call__(self.first(records))


@dataclass(frozen=True, eq=False, repr=False)
class _Scoped(Selector):
    """A selector in a worker, which picks while the records' classes are as they were when it was given."""

    within: Callable[..., Records] = operator.call

    def lazily(self, records: Iterable[Any]) -> Iterator[Any]:
        return chain.from_iterable(map(self, Pacer().batches(records)))

    def __call__(self, records: Records) -> Records:
        return self.within(super().__call__, records)


def picking(part: Callable[[Any], Any], unread: Iterator[Any]) -> Iterator[Any]:
    for record in unread:
        try:
            yield part(record)
        except Exception:
            culprit = record  # noqa: F841  # A failure's message finds it in this frame.
            raise


def words_in(expression: Operand) -> list[str]:
    """The strings in an expression, which include the names of its fields."""
    return re.findall(r"\w+", repr(expression))


def _lacking(records: Records, name: str | int) -> str:
    for record in records:
        try:
            _items([record], name)
        except Exception:
            break
    return f"This record has no {'field' if isinstance(name, str) else 'position'} {name!r}: {record!r:.300}"


def _items(records: Records, name: str | int) -> Records:
    if isinstance(name, int):
        return list(map(itemgetter(name), records))
    keyed = {kind: has_items(kind) for kind in set(map(type, records))}
    if len(set(keyed.values())) == 1:
        return list(map(itemgetter(name) if any(keyed.values()) else attrgetter(name), records))
    return [record[name] if keyed[type(record)] else getattr(record, name) for record in records]
