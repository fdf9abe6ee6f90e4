"""Formats values as the text of a file, without the "..." that `str` puts in arrays and frames."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from gc import get_referents
from typing import Any

from adryad.errors import DataError
from adryad.records.batches import Records

_PLAIN = frozenset({str, int, float, bool, type(None)})
_LEFT_OUT = ("...", "…", ":\t:")  # The last is SciPy's.


def as_texts(values: Records, none: str) -> list[str]:
    """What `str` gives, but for NumPy arrays, which are written as lists."""
    kinds = set(map(type, values))
    if kinds <= _PLAIN:
        return [none if each is None else str(each) for each in values]
    numpy = sys.modules.get("numpy")
    if numpy and any(issubclass(kind, numpy.ndarray) for kind in kinds):
        values = [_listed(each) if isinstance(each, numpy.ndarray) else each for each in values]
    with numpy.printoptions(override_repr=lambda array: repr(_listed(array))) if numpy else nullcontext():
        if any(issubclass(kind, str | None) for kind in kinds):
            texts = [none if x is None else x if isinstance(x, str) else str(x) for x in values]
        else:
            texts = [str(each) for each in values]
        if _has_gap("".join(texts)):
            for value, text in zip(values, texts, strict=True):
                if _has_gap(text):
                    _refuse_shortened(value)
    return texts


def _listed(array: Any) -> Any:
    """An array as a list. `tolist` alone would make numbers of fine times, and add digits to short floats."""
    if array.dtype.kind in "mM":
        return array.astype(str).tolist()
    is_short = array.dtype.kind == "f" and array.dtype.itemsize < 8
    return (array.astype(str).astype(float) if is_short else array).tolist()


def _has_gap(text: str) -> bool:
    """Whether text has an ellipsis. One character is sought first, which is far faster than three."""
    return any(mark[1:2] in text and mark in text for mark in _LEFT_OUT)


def _refuse_shortened(value: Any) -> None:
    for each in _arrays_in(value):
        if _has_gap(str(each)) or _has_gap(repr(each)):
            raise DataError(
                f"the text of a {type(each).__name__} leaves out some of its values. "
                "Make a list of it first, or use `write_parquet`"
            )


def _arrays_in(value: Any) -> Iterator[Any]:
    """The arrays and frames inside a value, but for NumPy's, which are written whole."""
    waiting, seen = [value], {}
    while waiting:
        kind = type(each := waiting.pop())
        if kind in _PLAIN or id(each) in seen or callable(each) or kind is type(sys):
            continue
        seen[id(each)] = each
        if kind.__module__ == "numpy":
            waiting += each.flat if getattr(each, "dtype", None) == "O" else ()
        elif hasattr(kind, "shape") or hasattr(kind, "to_pylist"):
            yield each
        else:
            waiting += get_referents(each)
