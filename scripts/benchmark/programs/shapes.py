"""Records of each shape, made from their numbers, with keys of each spread."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

LARGE_BYTES = 1 << 20
SMALL_TO_LARGE = 4000  # So many times fewer large records make a job of about the same length.


@dataclass
class Sale:
    key: int
    number: int
    shop: str
    price: float


class Shape(NamedTuple):
    make: Callable[[int, int], Any]  # From a key and a number.
    key: Callable[[Any], Any]
    number: Callable[[Any], int]


SHAPES = {
    "tuples": Shape(lambda key, n: (key, n, n / 8), itemgetter(0), itemgetter(1)),
    "strings": Shape(
        lambda key, n: f"{key:09} GET /shop/item {n}", itemgetter(slice(9)), lambda line: int(line[25:])
    ),
    "dicts": Shape(
        lambda key, n: {"key": key, "number": n, "shop": f"s{n % 97}", "price": n / 8},
        itemgetter("key"),
        itemgetter("number"),
    ),
    "dataclasses": Shape(
        lambda key, n: Sale(key, n, f"s{n % 97}", n / 8), attrgetter("key"), attrgetter("number")
    ),
    "arrays": Shape(
        lambda key, n: np.array([key, n] * 8), lambda array: int(array[0]), lambda array: int(array[1])
    ),
    "large": Shape(lambda key, n: (key, n, n.to_bytes(8) * (LARGE_BYTES // 8)), itemgetter(0), itemgetter(1)),
}
SPREADS: dict[str, Callable[[int, int], int]] = {
    "few": lambda n, keys: n * 7919 % min(keys, 100),
    "many": lambda n, keys: n * 2654435761 % 4294967291 % keys,
    "skewed": lambda n, keys: keys // (1 + n * 2654435761 % 4294967291 % keys) - 1,  # Half have one key.
}
