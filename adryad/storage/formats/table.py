"""Tables: adryad's own partitioned format, which docs/files.md describes."""

import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Self

import xxhash
import zstandard

from adryad.errors import DataError
from adryad.records.batches import Records, cut
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import without_secrets
from adryad.storage.formats.interface import InputFormat, OutputFormat, PartWriter
from adryad.storage.formats.table_values import ClassNote, fields_of, pack, unpack
from adryad.storage.splits import Piece

VERSION = 1
VERSION_ON_DAEMONS = 2  # A reader of version 1 would take such a table to be empty.
SIGNATURE = b"ADRYADT\x01"
_BLOCK = struct.Struct("<QQ")  # Length and checksum. The last has length 0, and counts the records.
# Which hash partitioned a table. Python promises nothing of its own across versions.
HASH = f"1/{sys.implementation.cache_tag}/{sys.hash_info.algorithm}/{sys.hash_info.width}/{sys.byteorder}"


@dataclass(frozen=True)
class TableOutput(OutputFormat):
    """A part's schema is the classes that it refers to. That only grows, and never starts a new part."""

    name = "write_table"
    suffix = ".table"
    has_fields = False

    def first_schema(self, omitted: Sequence[str]) -> set[ClassNote]:
        return set()

    @contextmanager
    def part(self, file: BinaryIO, schema: set[ClassNote]) -> Iterator[PartWriter]:
        compressor, count = zstandard.ZstdCompressor(level=1), 0

        def write(records: Records) -> None:
            nonlocal count
            count += len(records)
            for batch in cut(records):
                packed, classes = pack(batch)
                schema.update(classes)
                block = compressor.compress(packed)
                file.write(_BLOCK.pack(len(block), xxhash.xxh3_64_intdigest(block)) + block)

        file.write(SIGNATURE)
        yield write
        file.write(_BLOCK.pack(0, count))

    def notes(self, schemas: Sequence[set[ClassNote]]) -> dict[str, Any]:
        classes = sorted(set().union(*schemas))
        if len({note[:2] for note in classes}) < len(classes):
            raise DataError(
                "two classes among the records have one name; rename one, so that a table can tell"
            )
        return {"table": VERSION, "classes": classes}


def find_class(note: ClassNote, given: Sequence[type]) -> type:
    """Among classes that exist already. Importing a module because a table names it would run its code."""
    named = [cls for cls in given if cls.__name__ == note.name]
    at_top = getattr(sys.modules.get(note.module), "__dict__", {}).get(note.name)
    if not named and isinstance(at_top, type):
        named = [at_top]
    if not named:
        named = [cls for cls in _all_classes() if cls.__name__ == note.name and cls.__module__ == note.module]
        named.reverse()
    for cls in named:
        if fields_of(cls) == note.fields:
            return cls
    raise DataError(
        f"the table holds {note.module}.{note.name}({', '.join(note.fields)}), and the script has no such "
        f"class. Define or import it, and pass types=[{note.name}]"
    )


def _all_classes() -> list[type]:
    found: list[type] = [object]
    for cls in found:
        below: list[type] = type.__subclasses__(cls)
        found += [each for each in below if each.__bases__[0] is cls]
    return found


@dataclass(frozen=True)
class TableFormat(InputFormat):
    classes: Any  # By module and name.

    name = "read_table"

    def load(self, vertex: int) -> Self:
        return replace(self, classes=self.classes.load(vertex))

    def read(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        def damaged(why: str) -> DataError:
            return DataError(f"{without_secrets(piece.file.path)} is damaged: {why}. Restore it from a copy")

        count = 0
        with storage.seeking(piece.file) as file:
            if file.read(len(SIGNATURE)) != SIGNATURE:
                raise damaged("it does not start as a table's part does")
            while len(header := file.read(_BLOCK.size)) == _BLOCK.size:
                size, check = _BLOCK.unpack(header)
                if not size and check == count and not file.read(1):
                    return
                could_fit = 0 < size < piece.file.size
                if not could_fit or xxhash.xxh3_64_intdigest(block := file.read(size)) != check:
                    raise damaged("a block fails its checksum")
                try:
                    records = unpack(zstandard.decompress(block), self.classes)
                except (ValueError, TypeError, LookupError, zstandard.ZstdError) as error:
                    raise damaged(f"a block cannot be read ({error!r})") from None
                count += len(records)
                yield records
        raise damaged("it is cut short")
