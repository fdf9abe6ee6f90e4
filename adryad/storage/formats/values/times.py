"""Parses dates and times as people spell them. What could be another moment is refused."""

import datetime
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

ORDERS = ("dmy", "mdy")
# What `fromisoformat` reads rightly, if at all.
is_iso = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d.*|Z)?)?", re.ASCII).fullmatch
_OTHER_DEFAULTS = datetime.datetime(2004, 1, 1), datetime.datetime(2008, 3, 2)
_THREE_NUMBERS = re.compile(r"(?<![\d:])(\d+)([-./ ]) ?(\d+)\2 ?(\d+)(?![\d:])")
_YEAR_LAST = re.compile(r"(?<![\d:])(?<!\d[-./])\d\d?([-./ ]) ?\d\d?\1 ?\d{4}(?![\d:])")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d*(?:[eE][-+]?\d+)?")
_COMPACT = re.compile(r"\d{6}|\d{8}|(?:19\d\d|20\d\d|9999)\d{8}(?:\d\d(?:\.\d+)?)?")
_DAY_AND_HOUR = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])")
_DOTTED_CLOCK = re.compile(
    r"^([^:]*\d[^:]*?[\sT_]|\d{4}-\d\d-\d\d-)(\d\d?)\.(\d\d)(?:\.(\d\d))?(?(4)(?!\d)|(?![\d.,]))"
)
# A fraction of an hour or a minute, which both parsers take for something else.
_FRACTION = re.compile(
    r"(?<![\d:])(?:\d{1,4}|\d\d?:\d\d)[.,](?!\d{4}(?![\d:]))\d|[\sT](?:\d\d:)?\d\d[.,]\d{4}$"
)
# A span of hours, or minutes after a hyphen, which they take for a zone.
_FALSE_ZONE = re.compile(r"[\sT_]\d\d?-\d\d|:\d\d ?- ?(?:1[3-9]|2\d):")
_ZONED_DATE = re.compile(r"\d{4}-?\d\d-?\d\d(?:\+\d|-\d\d:\d\d$)")  # They take its zone for its time.


def depends_on_order(text: str) -> bool:
    return text[4:8:3] != "--" and bool(_YEAR_LAST.search(text))


def orders_of(text: str) -> list[str]:
    """The orders of day and month in which the text is a date, if the order matters."""
    found = []
    for order in ORDERS if depends_on_order(text) else ():
        with suppress(ValueError):
            moment(text.strip(), datetime.datetime, order)
            found.append(order)
    return found


def of_number(number: float, kind: type, order: str | None) -> Any:
    """The moment of a JSON number: digits such as 20260301, or for a datetime, Unix seconds since 1973."""
    digits = str(int(number)) if number % 1 == 0 else str(number)
    is_unix_time = not number or (1e8 <= number < 1e10 and not _DAY_AND_HOUR.fullmatch(digits))
    if kind is datetime.datetime and is_unix_time:
        return datetime.datetime.fromtimestamp(number, datetime.UTC)
    return moment(digits, kind, order)


def time_of_day(text: str) -> datetime.time:
    if text.startswith("0.") or (text.isdecimal() and len(text) not in (2, 4, 6)):
        raise ValueError("it is a number, not a time such as 09:30")
    found: datetime.datetime = moment(f"2000-01-01 {text}", datetime.datetime, None)
    return found.timetz()


@lru_cache(maxsize=4096)
def moment(text: str, kind: type, order: str | None) -> Any:
    """A date or a datetime, as `kind` says. Raises ValueError."""
    if not is_iso(text):
        text = _unmistakable(text, order)
    try:
        found = datetime.datetime.fromisoformat(text)
    except ValueError:
        found = _spelled(text, order)
    if kind is datetime.datetime:
        return found
    if found.time() != datetime.time():
        raise ValueError("it has a time of day; make the field a datetime")
    return found.date()


def _unmistakable(text: str, order: str | None) -> str:
    """The text in a form that the parsers read rightly, since they make a moment of almost anything."""
    if _NUMBER.fullmatch(text):
        if not _COMPACT.fullmatch(text) or (len(text) == 6 and not order):
            raise ValueError(
                "it is a number. In a spreadsheet, format the column as dates; for a Unix time, "
                "read it as a number and use `datetime.fromtimestamp`; for a short year, pass `date_order=`"
            )
        return f"{text[:8]}T{text[8:]}" if len(text) > 8 else text
    text = _DOTTED_CLOCK.sub(lambda parts: parts[1] + ":".join(filter(None, parts.groups()[1:])), text)
    time = _THREE_NUMBERS.sub(" ", text, count=1)
    if _FRACTION.search(time) or _FALSE_ZONE.search(time) or _ZONED_DATE.match(text):
        raise ValueError("its time could be read in several ways; write it as 14:30 or 14:30:00")
    return text


def _spelled(text: str, order: str | None) -> datetime.datetime:
    from dateutil import parser

    if order and order != "ymd" and text.isdecimal() and len(text) in (6, 8):
        text = f"{text[:2]}/{text[2:4]}/{text[4:]}"
    year = re.search(r"(?<![\d+])\d{4}(?!\d)", text)
    if not order and not year:
        raise ValueError(
            'it is not a date with a four-digit year; for a short year pass date_order="dmy" or "mdy"'
        )
    orders = ["ymd"] if year and not year.start() else [order] if order else list(ORDERS)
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
    found: datetime.datetime = either[0]
    numbers = _THREE_NUMBERS.search(text)
    # dateutil swaps a day and month that do not fit the order, which hides that the order is wrong.
    if numbers and len(orders) == 1 and int(numbers[1 if orders == ["mdy"] else 3]) != found.month:
        raise ValueError(f"it is not a date in the order {orders[0]}; correct it, or `date_order=`")
    return found


def _zone(name: str | None, offset: int | None) -> datetime.tzinfo | None:
    if offset is None and name:
        raise ValueError(f"the time zone {name} could be any of several; write its offset, such as +01:00")
    return None if offset is None else datetime.timezone(datetime.timedelta(seconds=offset))
