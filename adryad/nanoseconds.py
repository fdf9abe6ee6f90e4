"""Times and durations with nanoseconds, which Python's own types cannot hold.

Only a value that needs them has one of these subclasses. Each compares, hashes and prints with its
nanoseconds, so two times that differ in a file differ in a job.
"""

import operator
import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any

_MICROSECOND = timedelta(microseconds=1)


def split(value: Any) -> tuple[Any, int]:
    """A time or a duration, pandas' too, as Python's own type and the nanoseconds past that."""
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds), getattr(value, "nanoseconds", 0)
    clock = value.hour, value.minute, value.second, value.microsecond, value.tzinfo
    if isinstance(value, time):
        return time(*clock, fold=value.fold), getattr(value, "nanosecond", 0)
    return datetime(value.year, value.month, value.day, *clock, fold=value.fold), getattr(
        value, "nanosecond", 0
    )


def joined(plain: Any, nanoseconds: int) -> Any:
    """The reverse of `split`, for 0 to 999 nanoseconds."""
    if not nanoseconds:
        return plain
    made = _FINER[type(plain)](*plain.__reduce_ex__(4)[1])
    setattr(made, "nanoseconds" if type(plain) is timedelta else "nanosecond", nanoseconds)
    return made


def from_iso(text: str) -> Any:
    """As `datetime.fromisoformat`, which would drop the digits after the sixth."""
    digits = re.search(r"\.\d{6}(\d{1,3})", text)
    return joined(datetime.fromisoformat(text), int(digits[1].ljust(3, "0")) if digits else 0)


def _count(span: timedelta) -> int:
    plain, nanoseconds = split(span)
    return int(plain // _MICROSECOND * 1000 + nanoseconds)


def _span(count: int) -> Any:
    return joined(count // 1000 * _MICROSECOND, count % 1000)


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: Any, other: Any) -> Any:
        own = split(self)
        return compare(own, split(other)) if isinstance(other, type(own[0])) else NotImplemented

    return method


def _keeping_nanoseconds(name: str) -> Any:
    def method(self: Any, *args: Any, **keywords: Any) -> Any:
        plain, nanoseconds = split(self)
        is_set = name.endswith(("replace", "replace__")) and "microsecond" in keywords
        return joined(getattr(plain, name)(*args, **keywords), 0 if is_set else nanoseconds)

    return method


def _of_counts(apply: Callable[[int, Any], Any], with_span: Any, with_number: Any = None) -> Any:
    """An operator on counts of nanoseconds. `with_span` or `with_number`, by operand, wraps its result."""

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, timedelta) and with_span:
            return with_span(apply(_count(self), _count(other)))
        if isinstance(other, (int, float)) and with_number:
            from fractions import Fraction  # Not at start-up.

            return with_number(round(apply(_count(self), Fraction(other))))
        return NotImplemented

    return method


class _Fine:
    """Comparing, hashing and pickling, for all three subclasses."""

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __hash__(self) -> int:
        plain, nanoseconds = split(self)
        return hash(plain) ^ nanoseconds

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return joined, split(self)

    def __repr__(self) -> str:
        return "{!r} + {} ns".format(*split(self))


class _Clock(_Fine):
    """What times of day and datetimes share."""

    nanosecond = 0
    replace: Any = _keeping_nanoseconds("replace")
    __replace__: Any = replace

    def _spelled(self, timespec: str, *separator: str) -> str:
        plain, nanoseconds = split(self)
        if timespec not in ("auto", "nanoseconds"):
            return str(plain.isoformat(*separator, timespec))
        text = plain.isoformat(*separator, "microseconds")
        return re.sub(r"\.\d{6}", lambda found: f"{found[0]}{nanoseconds:03}", text, count=1)


class NanoTime(_Clock, time):
    def isoformat(self, timespec: str = "auto") -> str:
        return self._spelled(timespec)


class NanoDatetime(_Clock, datetime):
    astimezone, time, timetz = map(_keeping_nanoseconds, ("astimezone", "time", "timetz"))

    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        return self._spelled(timespec, sep)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, timedelta):
            return NotImplemented
        plain, nanoseconds = split(self)
        span, rest = split(_span(_count(other) + nanoseconds))
        return joined(plain + span, rest)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other, datetime):
            return self + -other if isinstance(other, timedelta) else NotImplemented
        (plain, nanoseconds), (theirs, their_nanoseconds) = split(self), split(other)
        return _span(_count(plain - theirs) + nanoseconds - their_nanoseconds)

    def __rsub__(self, other: Any) -> Any:
        return -(self - other) if isinstance(other, datetime) else NotImplemented


class NanoTimedelta(_Fine, timedelta):
    nanoseconds = 0
    __add__ = __radd__ = _of_counts(operator.add, _span)
    __sub__, __rsub__ = _of_counts(operator.sub, _span), _of_counts(lambda a, b: b - a, _span)
    __mul__ = __rmul__ = _of_counts(operator.mul, None, _span)
    __truediv__ = _of_counts(operator.truediv, float, _span)
    __floordiv__ = _of_counts(operator.floordiv, int, _span)
    __mod__ = _of_counts(operator.mod, _span)
    __rtruediv__ = _of_counts(lambda a, b: b / a, float)
    __rfloordiv__ = _of_counts(lambda a, b: b // a, int)
    __rmod__ = _of_counts(lambda a, b: b % a, _span)

    def __neg__(self) -> Any:
        return _span(-_count(self))

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return _span(abs(_count(self)))

    def __bool__(self) -> bool:
        return bool(_count(self))

    def __str__(self) -> str:
        plain, nanoseconds = split(self)
        return f"{plain}{'' if plain.microseconds else '.000000'}{nanoseconds:03}"

    def total_seconds(self) -> float:
        return _count(self) / 10**9

    def isoformat(self) -> str:
        seconds, rest = divmod(abs(_count(self)), 10**9)
        return f"{'-' * (self.days < 0)}PT{seconds}.{rest:09}S"


_FINER: dict[type, Any] = {datetime: NanoDatetime, time: NanoTime, timedelta: NanoTimedelta}
TYPES = NanoDatetime, NanoTime, NanoTimedelta  # Tables number them in this order.
