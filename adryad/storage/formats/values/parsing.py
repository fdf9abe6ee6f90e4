"""Parses the text of a cell as a schema's type. What could mean two things is refused."""

import ast
import datetime
import enum
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from decimal import Decimal
from functools import partial
from typing import Any, get_origin

import msgspec

from adryad.storage.formats.values import numerals, times
from adryad.storage.formats.values.conventions import Conventions, Witness

_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], False
)
_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass(frozen=True)
class Spelling:
    decimal: str | None  # What the user said.
    date_order: str | None

    def reader(self, kind: Any, file: Conventions | None = None, name: str = "") -> Callable[[str], Any]:
        """A function from a cell's text to its value, which raises ValueError. `file` has it as `name`."""
        if kind in (str, Any, object):
            return str
        if kind is bool:
            return _flag
        if kind in (int, float, Decimal):
            return lambda text: self._number(numerals.tidied(text), kind, file, name)
        if kind in (datetime.date, datetime.datetime):
            return partial(self._moment, kind, file, name)
        if kind is datetime.time:
            return lambda text: times.time_of_day(text.strip())
        if isinstance(kind, type) and issubclass(kind, enum.Enum):
            return lambda text: _member(kind, text.strip())
        if kind is datetime.timedelta:
            return _duration
        if is_structured(kind):
            return lambda text: _structure(text.strip(), kind)
        return lambda text: kind(text.strip())

    def has_points(self, file: Conventions | None, name: str) -> bool:
        """Whether the field's fractions surely mean just what Python makes of them."""
        return self.decimal == "." if self.decimal else not file or file.assumes_point(name)

    def _number(self, text: str, kind: Any, file: Conventions | None, name: str) -> Any:
        if self.decimal or not ("." in text or "," in text):
            return numerals.number(text, kind, self.decimal or ".")
        if kind is not int and numerals.has_lone_point(text) and self.has_points(file, name):
            return numerals.number(text, kind, ".")
        if witness := file and file.witness(name):
            try:
                return numerals.number(text, kind, witness.choice)
            except ValueError:
                if not numerals.readings(text, kind):
                    raise
            raise _contradiction(file, witness, f"a decimal {_MARK_NAMES[witness.choice]}", "decimal")
        found = numerals.readings(text, kind)
        # Where points are usual, the count 1,000 is a thousand.
        if len(found) > 1 and not (kind is int and "," in text and self.has_points(file, name)):
            either = " or ".join(map(str, found.values()))
            raise ValueError(f'it could be {either}; pass decimal="." or decimal=","')
        return next(iter(found.values())) if found else numerals.number(text, kind, max(".,", key=text.rfind))

    def _moment(self, kind: Any, file: Conventions | None, name: str, text: str) -> Any:
        if times.is_iso(text):
            try:
                return kind.fromisoformat(text)
            except ValueError:
                pass
        text = text.strip()
        if self.date_order or not (witness := file and times.depends_on_order(text) and file.witness(name)):
            return times.moment(text, kind, self.date_order)
        try:
            return times.moment(text, kind, witness.choice)
        except ValueError:
            if not (orders := times.orders_of(text)) or witness.choice in orders:
                raise
        raise _contradiction(file, witness, f"the order {witness.choice}", "date_order")


def _contradiction(file: Conventions | None, witness: Witness, choice: str, keyword: str) -> ValueError:
    assert file
    return ValueError(
        f"the column contradicts itself, since {witness.text!r:.40} {file.position} {witness.line} has "
        f"{choice}. Correct one of them, or say which is right with `{keyword}=`"
    )


def is_structured(kind: Any) -> bool:
    """Whether calling it on text would not parse that text: `list("ab")` is no reading of "ab"."""
    return bool(get_origin(kind)) or (
        isinstance(kind, type)
        and (is_dataclass(kind) or issubclass(kind, (list, tuple, set, frozenset, dict, bytes)))
    )


def _structure(text: str, kind: Any) -> Any:
    """Parses a list, dict or the like: as JSON, as the Python literal that `write_csv` writes, or as text."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
            if kind is not bytes or isinstance(value, bytes):
                return msgspec.convert(value, kind)
        except ValueError, SyntaxError, RecursionError, msgspec.ValidationError:
            pass
    return text.encode() if kind is bytes else msgspec.convert(text, kind, strict=False)


def _duration(text: str) -> datetime.timedelta:
    if parts := re.fullmatch(r"(?:(-?\d+) days?,? )?(\d+):(\d\d):(\d\d(?:\.\d+)?)", text.strip()):
        days, hours, minutes, seconds = map(float, parts.groups("0"))
        return datetime.timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    if text.strip().lstrip("-").startswith("P"):
        return msgspec.convert(text.strip(), datetime.timedelta)
    raise ValueError("it is not a duration such as 1:30:00 or PT90M")


def _flag(text: str) -> bool:
    if (flag := _FLAGS.get(text.strip().lower())) is None:
        raise ValueError("it is not true, false, yes, no, 1 or 0")
    return flag


def _member(kind: type[enum.Enum], text: str) -> enum.Enum:
    for member in kind:
        if text in (str(member.value), member.name, str(member)):
            return member
    raise ValueError(f"it is none of {', '.join(str(member.value) for member in kind)}")
