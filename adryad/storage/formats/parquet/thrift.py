"""Thrift's compact protocol, as far as Parquet's page headers and statistics use it."""

from typing import Any

_FLAGS, _INTEGERS, _BYTES, _STRUCT = (1, 2), (4, 5, 6), 8, 12
_LONG = 6


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("a Thrift number has no end")


def read_struct(
    data: bytes, at: int, field: int = 0, last: int | None = None, depth: int = 0
) -> tuple[dict[int, Any], int]:
    """A struct's integers, bytes and structs by field number, and its end. Raises ValueError or IndexError.

    It may start after a `field`, and stop at a `last` one.
    """
    found: dict[int, Any] = {}
    while field != last and (head := data[at]):
        field, kind, at = field + (head >> 4), head & 15, at + 1
        if head < 16 or depth > 4 or kind not in (*_FLAGS, *_INTEGERS, _BYTES, _STRUCT):
            raise ValueError("a Thrift struct has an unknown part")
        if kind == _STRUCT:
            found[field], at = read_struct(data, at, depth=depth + 1)
        elif kind not in _FLAGS:
            value, at = _varint(data, at)
            if kind == _BYTES:
                found[field], at = data[at : at + value], at + value
            else:
                found[field] = value >> 1 ^ -(value & 1)
    return found, at + 1


def long_field(step: int, value: int) -> bytes:
    """The encoding of a 64-bit field, not negative, whose number is `step` past that of the field before."""
    encoded, rest = [step << 4 | _LONG], 2 * abs(value)
    while rest > 127:
        encoded.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*encoded, rest])
