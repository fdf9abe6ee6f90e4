"""Numbers, dates and flags as people spell them. What could mean two things is refused, with the cure."""

import ast
import datetime
import enum
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, get_origin

import msgspec

_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], False
)
_CURRENCY = r"\s*(?:[$€£¥₹]|USD|EUR|GBP|CHF)?\s*"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?){_CURRENCY}(?P<inner>-?)(?P<digits>[\d.,'\s]*[\d.,])(?P<power>[eE][-+]?\d+)?"
    rf"{_CURRENCY}(?P<percent>%?)(?P<last>-?)(?(open)\))"
)
_GROUPED = re.compile(r"\d*|[1-9]\d{0,2}(?P<mark>\D)(\d{2,3}(?P=mark))*\d{3}")
# Full-width forms, and the typographic minus and apostrophe.
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-"), 0x2019: ord("'")}
_OTHER_DEFAULTS = datetime.datetime(2004, 1, 1), datetime.datetime(2008, 3, 2)


@dataclass(frozen=True)
class Spelling:
    decimal: str | None  # What the user said.
    date_order: str | None
    point_is_usual: bool = True  # Not so in a file with semicolons, which are there to free the comma.

    def reader(self, kind: Any) -> Callable[[str], Any]:
        """A function from a cell's text to its value, which raises ValueError."""
        if kind in (str, Any, object):
            return str
        if kind is bool:
            return _flag
        if kind in (int, float, Decimal):
            return lambda text: self._number(text, kind)
        if kind in (datetime.date, datetime.datetime):
            return lambda text: _moment(text.strip(), kind, self.date_order)
        if kind is datetime.time:
            return lambda text: _moment(f"2000-01-01 {text.strip()}", datetime.datetime, None).timetz()
        if isinstance(kind, type) and issubclass(kind, enum.Enum):
            return lambda text: _member(kind, text.strip())
        if kind is datetime.timedelta:
            return _duration
        if is_structured(kind):
            return lambda text: _structure(text.strip(), kind)
        return lambda text: kind(text.strip())

    def is_plain(self, kind: Any) -> bool:
        """Whether whatever `kind(text)` accepts means just what Python makes of it."""
        return kind is int or (
            kind is float and (self.decimal == "." or (self.point_is_usual and not self.decimal))
        )

    def _number(self, text: str, kind: Any) -> Any:
        text = text.strip().translate(_AS_ASCII)
        if kind is not int and text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
            return kind(text)
        if not (parts := _NUMBER.fullmatch(text)):
            raise ValueError("it is not a number")
        readings = {
            mark: value
            for mark in self.decimal or ".,"
            if (value := _digits(parts["digits"], mark)) is not None
        }
        if kind is int and not parts["power"]:
            readings = {mark: value for mark, value in readings.items() if value == int(value)} or readings
        if len(set(readings.values())) > 1:
            # Where points are usual, 1.234 is as Python reads it, and the count 1,000 is a thousand.
            if not self.point_is_usual or ("," in text) != (kind is int):
                raise ValueError(
                    f'it could be {" or ".join(map(str, readings.values()))}; pass decimal="." or decimal=","'
                )
            readings = {".": readings["."]}
        if not readings:
            raise ValueError("it is not a number")
        signs = [parts[name] for name in ("open", "sign", "inner", "last") if parts[name]]
        if len(signs) > 1:
            raise ValueError("it has more than one sign")
        sign = "" if signs in ([], ["+"]) else "-"
        power = int((parts["power"] or "e0")[1:]) - 2 * bool(parts["percent"])
        value = Decimal(f"{sign}{next(iter(readings.values())):f}e{power}")
        if kind is int and (value.adjusted() > 4000 or value != value.to_integral_value()):
            raise ValueError("it is not a whole number; make the field a float")
        return kind(value)


def _digits(text: str, mark: str) -> Decimal | None:
    whole, _, fraction = text.strip().partition(mark)
    if not _GROUPED.fullmatch(whole) or not (fraction.isdecimal() or (whole and not fraction)):
        return None
    return Decimal(f"{''.join(filter(str.isdecimal, whole)) or 0}.{fraction}")


def is_structured(kind: Any) -> bool:
    """Whether calling it on text would not parse that text: `list("ab")` is no reading of "ab"."""
    return bool(get_origin(kind)) or (
        isinstance(kind, type)
        and (is_dataclass(kind) or issubclass(kind, (list, tuple, set, frozenset, dict, bytes)))
    )


def _structure(text: str, kind: Any) -> Any:
    """From JSON, or from Python's own spelling, which `write_csv` uses, or else from the text itself."""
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


@lru_cache(maxsize=4096)
def _moment(text: str, kind: type, order: str | None) -> Any:
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        moment = _spelled_moment(text, order)
    if kind is datetime.datetime:
        return moment
    if moment.time() != datetime.time():
        raise ValueError("it has a time of day; make the field a datetime")
    return moment.date()


def _spelled_moment(text: str, order: str | None) -> datetime.datetime:
    from dateutil import parser

    if text.isdecimal() and len(text) < 6:
        raise ValueError("it is a number; in the spreadsheet, format the column as dates")
    if order and order != "ymd" and text.isdecimal() and len(text) in (6, 8):
        text = f"{text[:2]}/{text[2:4]}/{text[4:]}"
    year = re.search(r"(?<![\d+])\d{4}(?!\d)", text)
    if not order and not year:
        raise ValueError(
            'it is not a date with a four-digit year; for a short year pass date_order="dmy" or "mdy"'
        )
    orders = ["ymd"] if year and not year.start() else [order] if order else ["dmy", "mdy"]
    text = re.sub(r"(UTC|GMT)\s*(?=[-+]\d)", "", text)  # dateutil takes UTC+3 for three hours behind.
    try:
        readings = [
            {
                parser.parse(
                    text, default=default, dayfirst=each == "dmy", yearfirst=each == "ymd", tzinfos=_zone
                )
                for default in _OTHER_DEFAULTS
            }
            for each in orders
        ]
    except parser.ParserError, OverflowError:
        raise ValueError("it is not a date") from None
    if len(readings[0]) > 1:
        raise ValueError("it lacks a day, a month or a year")
    if len(either := sorted(set().union(*readings))) > 1:
        raise ValueError(
            f'it could be {either[0]:%Y-%m-%d} or {either[1]:%Y-%m-%d}; pass date_order="dmy" or "mdy"'
        )
    moment: datetime.datetime = either[0]
    numbers = re.search(r"(?<![\d:])(\d+)([-./ ]) ?(\d+)\2 ?(\d+)(?![\d:])", text)
    # dateutil swaps a day and month that do not fit the order, which hides that the order is wrong.
    if numbers and len(orders) == 1 and int(numbers[1 if orders == ["mdy"] else 3]) != moment.month:
        raise ValueError(f"it is not a date in the order {orders[0]}; correct it, or `date_order=`")
    return moment


def _zone(name: str | None, offset: int | None) -> datetime.tzinfo | None:
    if offset is None and name:
        raise ValueError(f"the time zone {name} could be any of several; write its offset, such as +01:00")
    return None if offset is None else datetime.timezone(datetime.timedelta(seconds=offset))
