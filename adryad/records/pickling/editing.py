"""Editing the text and bytes in a pickle without loading it."""

import io
import pickle
import pickletools
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

_CONSTANTS = {
    **dict.fromkeys(("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"), pickle.BINUNICODE8),
    **dict.fromkeys(("SHORT_BINBYTES", "BINBYTES", "BINBYTES8"), pickle.BINBYTES8),
    "BYTEARRAY8": pickle.BYTEARRAY8,
}


class NotPickles(Exception):
    pass


def _operations(data: bytes) -> Iterator[tuple[str, Any, int]]:
    """The pickle's operations, each with its argument and position, and then the end."""
    file = io.BytesIO(data)
    try:
        while file.tell() < len(data):
            if not data.startswith(pickle.PROTO, file.tell()):
                raise NotPickles
            yield from ((each.name, argument, at or 0) for each, argument, at in pickletools.genops(file))
    except ValueError, OverflowError, MemoryError:
        raise NotPickles from None
    yield "", None, len(data)


def edited(data: bytes, edit_text: Callable[[str], str], edit_bytes: Callable[[bytes], bytes]) -> bytes:
    """An edited copy of `data`, which is one pickle or several in a row."""
    result = bytearray()
    for (name, old, start), (*_, end) in pairwise(_operations(data)):
        if opcode := _CONSTANTS.get(name):
            new = (
                edit_text(old).encode(errors="surrogatepass")
                if isinstance(old, str)
                else edit_bytes(bytes(old))
            )
            result += opcode + len(new).to_bytes(8, "little") + new
        elif name != "FRAME":  # Frames are optional, and give lengths that no longer hold.
            result += data[start:end]
    return bytes(result)
