"""The input format of `read_files`: each file is one record, of its path and its bytes."""

from collections.abc import Iterator

from adryad.records.batches import Records
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.interface import InputFormat
from adryad.storage.splits import Piece


class WholeFiles(InputFormat):
    name = "read_files"
    record_type = tuple

    def __init__(self, unpacks: bool) -> None:
        self.unpacks = unpacks

    def read(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        with storage.reading(piece.file) as file:
            yield [(piece.file.path, file.read())]
