"""Exact totals of floats, rounded once at the end, so that no order or grouping of the additions shows.

A total is a plain value for as long as `+` is exact or is all that its type has. Once it has met a float or a
complex number, it is a list of terms, whose exact sum it stands for.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import chain
from math import copysign, fsum, inf, isfinite
from numbers import Integral, Rational
from typing import Any

from adryad.records.batches import Records

MOST_TERMS = 48  # A longer list is condensed.
FEW_TERMS = 12  # So many cost less to send than to condense.
_EXACT = 2**53  # A smaller integer is a float exactly.
_VAST = 2.0**900  # Fewer floats than any machine could count add up within range, if each is below this.


class _Vast(int):
    """A sum of floats that is too large for one."""


def are_integers(values: Records) -> bool:
    """Whether all are integers, by a test that is far faster than looking at each type."""
    with suppress(TypeError, ArithmeticError, ValueError):
        return bool(values) and type(values[0]) is int and type(sum(values)) is int
    return False


def _is_inexact(kind: Any) -> bool:
    """Whether it adds as a float or a complex number does. A subclass may have a `+` of its own."""
    if not issubclass(kind, (float, complex)):
        return False
    return kind.__module__ == "numpy" or kind.__radd__ in (float.__radd__, complex.__radd__)


is_inexact: Callable[[type], bool] = cache(_is_inexact)


def has_inexact(kinds: set[type]) -> bool:
    return any(map(is_inexact, kinds))


def plus(earlier: Any, later: Any) -> Any:
    """The total of two totals, either of which it may change."""
    if type(earlier) is list:
        earlier += later if type(later) is list else (later,)
        return earlier if len(earlier) <= MOST_TERMS else condensed(earlier)
    if type(later) is list:
        return [earlier, *later]
    total = earlier + later
    return [earlier, later] if type(total) is not int and is_inexact(type(total)) else total


def condensed(terms: Records) -> Records:
    """A few terms with the same exact sum."""
    kinds = set(map(type, terms))
    if kinds == {float}:
        return _expansion(terms)
    if not (inexact := set(filter(is_inexact, kinds))):
        return [sum(terms)]
    floats = _expansion([float(each.real) for each in terms if type(each) in inexact])
    rest = [each for each in terms if type(each) not in inexact]
    if vast := [each for each in floats + rest if type(each) is _Vast]:
        floats = [*(each for each in floats if type(each) is float), _Vast(sum(vast))]
        rest = [each for each in rest if type(each) is not _Vast]
    if imaginary := [each.imag for each in terms if isinstance(each, complex) and type(each) in inexact]:
        parts = _expansion(list(map(float, imaginary)))
        floats += [complex(0, _rounded([each]) if type(each) is _Vast else each) for each in parts]
    # A NumPy float makes the result one. This zero carries its type.
    zeros = [kind(0) for kind in inexact if kind.__module__ == "numpy"]
    return [*floats, *sorted(zeros, key=repr), *([sum(rest)] if rest else [])]


def shortened(total: Any) -> Any:
    return condensed(total) if type(total) is list and len(total) > FEW_TERMS else total


def _expansion(floats: list[float]) -> Records:
    # Any guesses will do, since `fsum` finds what they leave. These seldom leave anything, and are cheap.
    parts = [sum(floats)]
    rest = [*floats, -parts[0]]
    parts.append(sum(rest))
    with suppress(OverflowError):
        while isfinite(parts[-1]):
            rest.append(-parts[-1])
            if not (left := fsum(rest)):
                is_negative = not any(parts) and all(copysign(1, each) < 0 for each in floats)
                return [each for each in parts if each] or [-0.0 if is_negative else 0.0]
            parts.append(left)
    if specials := [each for each in floats if not isfinite(each)]:
        return [sum(specials)]
    usual = _expansion([0.0, *(each for each in floats if abs(each) < _VAST)])
    return [*usual, _Vast(sum(int(each) for each in floats if abs(each) >= _VAST))]


def _rounded(terms: Records) -> float:
    """The float nearest to the sum of floats and rational numbers."""
    if specials := [each for each in terms if type(each) is float and not isfinite(each)]:
        return float(sum(specials))
    top, bottom = 0, 1
    for each in terms:
        over, under = (int(each), 1) if isinstance(each, Integral) else each.as_integer_ratio()
        top, bottom = top * under + over * bottom, bottom * under
    try:
        return top / bottom
    except OverflowError:
        return inf if top > 0 else -inf


def value_of(total: Any) -> Any:
    if type(total) is not list:
        return total
    kinds = set(map(type, total))
    if float in kinds and kinds <= {int, float} and all(abs(each) < _EXACT for each in total):
        return fsum(total) + 0.0
    if not has_inexact(kinds):
        return sum(total)
    reals, imaginary = [], []
    others: Records = []
    for each in condensed(total):
        if type(each) is complex:
            imaginary.append(each.imag)
        elif type(each) is float or isinstance(each, Rational):
            reals.append(each)
            if type(each) not in (float, _Vast):
                others.append(each * 0.0)  # As in `sum`, this raises for an integer that no float can hold.
        else:
            others.append(each)
    if not imaginary:
        return sum(others, _rounded(reals))
    return sum(others, complex(_rounded(reals), _rounded(imaginary) if any(imaginary) else imaginary[0]))


def values_of(totals: Records) -> Records:
    kinds = set(map(type, totals))
    if list not in kinds:
        return totals
    if kinds == {list} and set(map(type, chain.from_iterable(totals))) == {float}:
        with suppress(OverflowError, ValueError):
            return [fsum(terms) + 0.0 for terms in totals]
    return list(map(value_of, totals))
