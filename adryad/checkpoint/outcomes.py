"""Decodes a call log's frames as any release wrote them, whatever becomes of the batch codec.

That is a pickle and its buffers, each padded to 16 bytes, then their sizes and their number.
"""

import io
import pickle
import struct
from itertools import accumulate
from typing import Any

import adryad
from adryad.records.pickling import classes

_ALIGNMENT = 16
_RESOLVE = "adryad.records.classes", "resolve"  # As it is written, wherever that function now is.


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == _RESOLVE:
            return classes.resolve
        if module.partition(".")[0] == "adryad" and hasattr(adryad, name):
            return getattr(adryad, name)
        return super().find_class(module, name)


def decode(view: memoryview) -> list[Any]:
    (count,) = struct.unpack_from("<I", view, len(view) - 4)
    sizes = struct.unpack_from(f"<{count}Q", view, len(view) - 4 - 8 * count)
    starts = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    pickled, *buffers = (view[start : start + size] for start, size in zip(starts, sizes, strict=False))
    outcome: list[Any] = _Unpickler(io.BytesIO(pickled), buffers=buffers).load()
    return outcome
