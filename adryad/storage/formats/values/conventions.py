"""Infers the decimal mark and the date order of a file's columns.

A column's first cell that can be read only one way speaks for all. It is looked for from the top of the file,
whichever piece asks, so that every piece gets the same answer.
"""

import datetime
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, NamedTuple

from adryad.runtime import attempt
from adryad.storage.formats.values import numerals, times

# Cells such as 1.234 are as Python reads them, unless this much of the file's start has a decimal comma.
# A longer look would have each worker read all of an ordinary file.
LOOK_AHEAD_BYTES = 1 << 20
TOP_RECORDS = 50
FRACTIONAL = (float, Decimal)
_TWO_POINTS = re.compile(r"\.\d{3}\.\d")

Cells = Iterable[tuple[int, str]]  # Each after its line.


class Witness(NamedTuple):
    choice: str
    line: int
    text: str


def _choices(kind: Any) -> Callable[[str], Collection[str]]:
    if kind in (datetime.date, datetime.datetime):
        return times.orders_of
    return partial(numerals.readings, kind=kind)


def first_witness(cells: Cells, choices: Callable[[str], Collection[str]]) -> Witness | None:
    choices = lru_cache(4096)(choices)
    for line, text in cells:
        if len(found := choices(text)) == 1:
            return Witness(next(iter(found)), line, text)
    return None


def has_decimal_comma(text: str) -> bool:
    return ("," in text or text.count(".") > 1) and numerals.readings(text, float).keys() == {","}


def may_have_decimal_commas(text: str, quote: str | None) -> bool:
    """A quick test of many rows for decimal commas. With `quote`, only a quoted cell can hold one."""
    comma = rf"{re.escape(quote)}[^,{re.escape(quote)}]*\d,\d" if quote else r",\d"
    return bool(re.search(comma, text) or _TWO_POINTS.search(text))


class Conventions(ABC):
    """The decimal marks and date orders of one file. Each format says how to get at its cells."""

    position = "on line"

    def __init__(self, kinds: Mapping[str, Any], point_is_usual: bool) -> None:
        self.kinds = kinds
        self._point_is_usual = point_is_usual
        self._witnesses: dict[str, Witness | None] = {}
        self._assumes_point: dict[str, bool] = {}

    @abstractmethod
    def identity(self) -> object:
        """The file, and all that decides its cells."""

    @abstractmethod
    def top(self, name: str) -> Cells:
        """The field's first few cells."""

    @abstractmethod
    def cells(self, name: str) -> Cells:
        """All of the field's cells."""

    @abstractmethod
    def near_commas(self, names: Collection[str]) -> Iterator[str]:
        """The cells of these fields within the look-ahead. It may leave out those with no decimal comma."""

    def assumes_point(self, name: str) -> bool:
        """Whether a cell with one point and no comma is as Python reads it."""
        if name not in self._assumes_point:
            witness = first_witness(self.top(name), _choices(self.kinds[name]))
            if witness:
                self._witnesses[name] = witness
            self._assumes_point[name] = (
                witness.choice == "." if witness else self._point_is_usual and not self._sees_commas(name)
            )
        return self._assumes_point[name]

    def witness(self, name: str) -> Witness | None:
        if name not in self._witnesses:
            found = first_witness(self.top(name), _choices(self.kinds[name]))
            self._witnesses[name] = found or self._remembered(name, partial(self._search, name))
        return self._witnesses[name]

    def neighbours(self, name: str) -> list[str]:
        """The fields whose decimal commas put this one's points in doubt."""
        return [name]  # A query may have dropped the others from the schema.

    def _sees_commas(self, name: str) -> bool:
        names = self.neighbours(name)
        return bool(names) and self._remembered(
            tuple(names), lambda: any(map(has_decimal_comma, self.near_commas(names)))
        )

    def _search(self, name: str) -> Witness | None:
        kind = self.kinds[name]
        found = first_witness(self.cells(name), _choices(kind))
        if found and found.choice == "," and kind in FRACTIONAL and self.assumes_point(name):
            # It comes too late for cells that other pieces have read with a point.
            return first_witness(self.cells(name), _as_point) or found
        return found

    def _remembered[T](self, question: object, answer: Callable[[], T]) -> T:
        """Caches an answer, so that a worker looks through a file once for all of its pieces."""
        if attempt.running is None:
            return answer()
        known, key = attempt.running.job_cache, (repr((self.identity(), self.kinds)), question)
        if key not in known:
            known[key] = answer(), 0
        found: T = known[key][0]
        return found


def _as_point(text: str) -> str:
    return "." * (numerals.has_lone_point(numerals.tidied(text)) and "." in numerals.readings(text, float))
