"""Serializes batches, keeping exact types: pickle 5, with large buffers out of band."""

import copyreg
import pickle
import struct
import types
from functools import lru_cache
from types import MethodType
from typing import Any

import cloudpickle

from adryad.errors import CaptureError
from adryad.introspection import is_user_module, ship_unimportable
from adryad.records.batches import Records
from adryad.records.columns import as_columns
from adryad.records.pickling import classes, identities, pickler

Buffer = bytes | bytearray | memoryview

_OUT_OF_BAND_BYTES = 4096
_ALIGNMENT = 16


@lru_cache(maxsize=1)
def _flat_dispatch_table(_registered: int) -> dict[type, Any]:
    return dict(cloudpickle.Pickler.dispatch_table)


# cloudpickle names these by itself. A token would be known only to the workers that had met it.
_BUILT_IN = {id(each) for each in vars(types).values() if isinstance(each, type)}


class _Parts(list[Buffer]):
    """A file for the pickler, which hands over large strings of bytes uncopied."""

    write = list.append


class _BatchPickler(pickler.Pickler):
    def __init__(self, file: _Parts, buffers: list[memoryview], shipped: set[type] | None) -> None:
        def in_band(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if raw.nbytes >= _OUT_OF_BAND_BYTES:
                buffers.append(raw)
            return raw.nbytes < _OUT_OF_BAND_BYTES

        # cloudpickle's own table is a ChainMap, which costs a microsecond for each object.
        self.dispatch_table = _flat_dispatch_table(len(copyreg.dispatch_table))
        super().__init__(file, 5, in_band)
        self.shipped = shipped
        self.ordinary: set[type] = set()

    def reducer_override(self, obj: Any) -> Any:
        if (kind := type(obj)) in self.ordinary and id(obj) not in identities.named:
            return NotImplemented
        if kind not in pickler.SPECIAL and not isinstance(obj, type):
            if kind is MethodType:  # cloudpickle would copy its function, and the copy would not equal it.
                place = obj.__self__, getattr(obj, "__name__", "")
                return (getattr, place) if getattr(*place, None) == obj else NotImplemented
            if reduce := pickler.reducer_for(kind):
                return reduce(obj)
            if not identities.may_be_named(kind):
                self.ordinary.add(kind)
                return NotImplemented
            if self.shipped is None:
                self.ordinary.add(kind)  # A worker names nothing new.
            return self.reduce_identity(obj, naming=self.shipped is not None)
        if self.shipped is not None:
            ship_unimportable(obj)
        if isinstance(obj, type) and id(obj) not in _BUILT_IN:
            token = classes.token_of(obj)
            if self.shipped is not None and (token or super().reducer_override(obj) is not NotImplemented):
                self.shipped.add(obj)
                token = classes.register(obj)
            elif self.shipped is not None and is_user_module(obj.__module__):
                self.shipped.add(obj)
            if token:
                return classes.resolve, (token,)
        return super().reducer_override(obj)


def encode(records: Records, shipped: set[type] | None = None) -> list[Buffer]:
    """The parts that, joined, `decode` reads.

    The script passes `shipped`, which gains the classes that must travel with the job.
    """
    file = _Parts()
    buffers: list[memoryview] = []
    try:
        _BatchPickler(file, buffers, shipped).dump(as_columns(records))
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        if "coroutine" in str(error) or "async_generator" in str(error):
            raise CaptureError(
                "a function gave a coroutine in place of a record; write it with `async def`"
            ) from error
        raise CaptureError(
            f"a record cannot travel between processes ({error}). "
            "Turn it into plain data first, such as a list in place of a generator"
        ) from error
    sizes = [sum(map(len, file)), *map(len, buffers)]
    parts: list[Buffer] = [*file, bytes(-sizes[0] % _ALIGNMENT)]
    for buffer in buffers:
        parts += (buffer, bytes(-len(buffer) % _ALIGNMENT))
    parts.append(struct.pack(f"<{len(sizes)}QI", *sizes, len(sizes)))
    return parts


def decode(payload: Buffer) -> Records:
    """Arrays share the memory of `payload`, so it must be a bytearray for them to be writable."""
    view = memoryview(payload)
    (count,) = struct.unpack_from("<I", view, len(view) - 4)
    sections, start = [], 0
    for size in struct.unpack_from(f"<{count}Q", view, len(view) - 4 - 8 * count):
        sections.append(view[start : start + size])
        start += size + -size % _ALIGNMENT
    records: Records = pickle.loads(sections[0], buffers=sections[1:])
    return records
