"""SQL for exact sums of floats. A state is a list of terms, as in `totals.py`.

Each float is cut into three integers: its whole part, and two limbs of its fraction. SQL adds those exactly.
A float that they cannot hold, or a total of 2**53 or more, is left to Python.
"""

from adryad.expressions.datatypes import FLOAT, Many
from adryad.expressions.sql import FAIL, Value, only_if

TERMS = Many(list, FLOAT)
_BITS = 52
_LIMB = 2**_BITS


def _double(number: float) -> str:
    return f"'{float(number)!r}'::DOUBLE"


def _limbs(number: str) -> list[str]:
    """Casting raises for a NaN, an infinity or a number past 63 bits."""
    scaled = [number]
    for _ in range(2):
        scaled.append(f"(({scaled[-1]} - trunc({scaled[-1]})) * {_double(_LIMB)})")
    last = f"CASE WHEN {scaled[2]} = trunc({scaled[2]}) THEN {scaled[2]} ELSE {FAIL} END"
    return [f"({each})::BIGINT" for each in (f"trunc({scaled[0]})", f"trunc({scaled[1]})", last)]


def state_of(value: Value) -> Value:
    """The aggregate of floats, or of states. Its terms are a whole number and two ever smaller fractions."""
    if value.dtype == TERMS:
        limbs = [f"list_sum(list_transform({value.sql}, lambda term: {each}))" for each in _limbs("term")]
    else:
        limbs = _limbs(value.sql)
    whole, middle, low = (f"sum({each})" for each in limbs)
    middle = f"({middle} + {_carry(low)})"
    whole = f"({whole} + {_carry(middle)})"
    terms = [
        only_if(f"count({value.sql}) = count(*) AND abs({whole}) < {2 * _LIMB}", f"{whole}::DOUBLE"),
        f"({middle} & {_LIMB - 1})::DOUBLE * {_double(1 / _LIMB)}",
        f"({low} & {_LIMB - 1})::DOUBLE * {_double(1 / _LIMB**2)}",
    ]
    return Value(TERMS, f"[{', '.join(terms)}]")


def _carry(limb: str) -> str:
    return f"({limb} >> {_BITS})"


def rounded(state: Value) -> Value:
    """The nearest float to a state that `state_of` made.

    If the first two terms add up inexactly, the third is too small to do more than break a tie.
    """
    whole, middle, low = (f"{state.sql}[{place}]" for place in (1, 2, 3))
    near = f"({whole} + {middle})"
    error = f"({middle} - ({near} - {whole}))"
    nudged = f"{error} + sign({low}) * {_double(0.5 / _LIMB)}"
    return Value(FLOAT, f"({near} + CASE WHEN {error} = 0 THEN {low} ELSE {nudged} END)")
