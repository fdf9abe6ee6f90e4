"""Parses numbers as people spell them: with groups, either decimal mark, a currency or a percent sign."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

MARKS = ".,"
_CURRENCY = r"\s*(?:[$€£¥₹]|USD|EUR|GBP|CHF)?\s*"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+]?){_CURRENCY}(?P<inner>-?)(?P<digits>[\d.,'\s]*[\d.,])(?P<power>[eE][-+]?\d+)?"
    rf"{_CURRENCY}(?P<percent>%?)(?P<last>-?)(?(open)\))"
)
_GROUPED = re.compile(r"\d*|[1-9]\d{0,2}(?P<mark>\D)(\d{2,3}(?P=mark))*\d{3}")
# Full-width forms, and the typographic minus and apostrophe.
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-"), 0x2019: ord("'")}
_DIGITS_SHOWN = 11  # A spreadsheet saves longer numbers with an exponent.


def tidied(text: str) -> str:
    return text.strip() if text.isascii() else text.strip().translate(_AS_ASCII)


def has_lone_point(text: str) -> bool:
    return text.count(".") == 1 and "," not in text


def readings(text: str, kind: Any) -> dict[str, Any]:
    """The text's value under each decimal mark that gives it one, if it has a mark."""
    found, text = {}, tidied(text)
    for mark in MARKS if "." in text or "," in text else ():
        with suppress(ValueError, ArithmeticError):
            found[mark] = number(text, kind, mark)
    return found


def number(text: str, kind: Any, mark: str) -> Any:
    """From tidied text, an int, a float or a Decimal. Raises ValueError."""
    if kind is not int and text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        return kind(text)
    parts = _NUMBER.fullmatch(text)
    if not parts or not (digits := _digits(parts["digits"], mark, may_group=not parts["power"])):
        raise ValueError("it is not a number")
    signs = [parts[name] for name in ("open", "sign", "inner", "last") if parts[name]]
    if len(signs) > 1:
        raise ValueError("it has more than one sign")
    sign = "" if signs in ([], ["+"]) else "-"
    power = int((parts["power"] or "e0")[1:]) - 2 * bool(parts["percent"])
    value = Decimal(f"{sign}{digits}e{power}")
    return exact_int(value) if kind is int else kind(value)


def exact_int(value: Decimal) -> int:
    """The value as an int. Raises ValueError for a fraction, or an exponent that may hide lost digits."""
    if not value.is_finite() or value != value.to_integral_value():
        raise ValueError("it is not a whole number; make the field a float")
    _, digits, exponent = value.as_tuple()
    is_round = not any(digits[2:]) and value.adjusted() < _DIGITS_SHOWN
    if value and int(exponent) > 0 and not is_round:
        raise ValueError(
            "its last digits were rounded away; save it with all of them, or make the field a float"
        )
    return int(value)


def _digits(text: str, mark: str, may_group: bool) -> str | None:
    whole, _, fraction = text.strip().partition(mark)
    if not _GROUPED.fullmatch(whole) or not (fraction.isdecimal() or (whole and not fraction)):
        return None
    digits = "".join(filter(str.isdecimal, whole))
    return f"{digits or 0}.{fraction}" if may_group or digits == whole else None
