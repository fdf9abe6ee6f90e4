"""Checks that a database column would not silently round, truncate or convert the values written to it."""

import datetime
import math
from array import array
from dataclasses import dataclass, replace
from decimal import Decimal
from operator import attrgetter

from adryad.errors import DataError
from adryad.records.batches import Records
from adryad.storage.databases.values import MICROSECOND, FieldStats, listed

SECOND = 10**6
SINGLE_DIGITS = 6  # Any number of so few comes back from a 32-bit float.
SHORTEST_SINGLE, DOUBLE = 9, 17
MOST_PLACES = 40
NUMBERS = frozenset({int, float, Decimal})


@dataclass(frozen=True)
class Limit:
    """What one existing column can hold without change."""

    declared: str
    types: frozenset[type] | None = None
    grain: int = 1  # The microseconds that it counts in.
    places: int | None = None
    float_digits: int | None = None
    length: int | None = None  # Past it, spaces are cut off; anything else is the database's error.
    size: int | None = None  # In bytes, past which anything is cut off.
    exact_size: int | None = None  # Shorter bytes are padded.
    digits: int | None = None  # That it keeps of a Decimal.
    reads_numerals: bool = False

    def check(self, name: str, found: FieldStats) -> None:
        if problem := self._problem(found):
            raise DataError(
                f"the field {name!r} holds {problem}, which its column of {self.declared} would change; "
                "convert the values first, or change the column"
            )

    def _problem(self, found: FieldStats) -> str | None:
        if self.types is not None and (strays := found.types - self.types):
            return listed(strays)
        if found.grain % self.grain:
            return "a time that is too precise"
        if self.places is not None and found.types & NUMBERS and found.finest > self.places:
            return "a number that is too precise"
        if self.float_digits and found.float_digits > self.float_digits:
            return "a number that needs more than 32 bits"
        if self.digits and Decimal in found.types and found.digits > self.digits:
            return "a number with too many digits"
        if self.reads_numerals and found.has_numeral:
            return "text that spells a number"
        if self.length is not None and found.spaced > self.length:
            return "text that ends in a space"
        if self.size is not None and max(found.sizes, default=0) > self.size:
            return "text that is too long"
        if self.exact_size is not None and found.sizes - {self.exact_size}:
            return "a value of another length"
        return None


def measured(values: Records, found: FieldStats) -> FieldStats:
    """A field's statistics, with those added that a `Limit` needs."""
    present = set(map(type, values))

    def those(*classes: type) -> Records:
        return [each for each in values if type(each) in classes] if present.intersection(classes) else []

    grains = [each // MICROSECOND for each in those(datetime.timedelta)]
    if times := those(datetime.datetime, datetime.time):
        grains += [SECOND, *map(attrgetter("microsecond"), times)]
    texts = those(str)
    sizes = {*map(len, map(str.encode, texts)), *map(len, those(bytes))}
    numbers = those(*NUMBERS)
    return replace(
        found,
        grain=math.gcd(*grains),
        finest=_finest(numbers),
        float_digits=_float_digits(numbers),
        spaced=max((len(each) for each in texts if each.endswith(" ")), default=0),
        sizes=frozenset({min(sizes), max(sizes)} if sizes else ()),
    )


def _finest(numbers: Records) -> int:
    """The fewest places to which all can be rounded with no change. For whole hundreds that is -2."""
    places = -MOST_PLACES
    for each in numbers:
        if type(each) is Decimal:
            if each and each.is_finite():
                _, digits, exponent = each.as_tuple()
                places = max(places, len(bytes(digits).rstrip(b"\0")) - len(digits) - int(exponent))
        elif type(each) is float or places < 0:
            while places < MOST_PLACES and round(each, places) != each and each == each:
                places += 1
        if places >= MOST_PLACES:
            break
    return places


def _float_digits(numbers: Records) -> int:
    """SINGLE_DIGITS if all come back from 32 bits by any means, and SHORTEST_SINGLE if they fit in them."""
    needed = 0
    for each in numbers:
        if each != each or not each or abs(each) == math.inf:
            continue
        if not 1e-37 < abs(each) < 3.4e38:
            return DOUBLE
        if (float if type(each) is float else Decimal)(f"{each:.{SINGLE_DIGITS}g}") == each:
            needed = max(needed, SINGLE_DIGITS)
        elif (single := array("f", [each])[0]) == each or _shortest(single) == each:
            needed = SHORTEST_SINGLE
        else:
            return DOUBLE
    return needed


def _shortest(single: float) -> float:
    spellings = (float(f"{single:.{digits}g}") for digits in range(SINGLE_DIGITS, SHORTEST_SINGLE + 1))
    return next(each for each in spellings if array("f", [each])[0] == single)
