"""Counters in messages. msgpack's integers have 64 bits, so larger ones go as their bytes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

Counters = dict[str, int | float]
Packed = dict[str, int | float | bytes]


def packed(counters: Mapping[str, int | float]) -> Packed:
    return {
        name: value.to_bytes(value.bit_length() // 8 + 1, signed=True)
        if isinstance(value, int) and value.bit_length() > 63
        else value
        for name, value in counters.items()
    }


def totals(reports: Iterable[Packed]) -> Counters:
    amounts: defaultdict[str, list[int | float]] = defaultdict(list)
    for report in reports:
        for name, value in report.items():
            amounts[name].append(int.from_bytes(value, signed=True) if isinstance(value, bytes) else value)
    return {name: _sum(each) for name, each in amounts.items()}


def _sum(amounts: list[int | float]) -> int | float:
    whole = sum([each for each in amounts if isinstance(each, int)])
    if not (floats := [each for each in amounts if isinstance(each, float)]):
        return whole
    try:
        return sum(floats, float(whole))
    except OverflowError:  # Past the largest float, as a sum of floats would be.
        return sum(floats, math.inf if whole > 0 else -math.inf)
