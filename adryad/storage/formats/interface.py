"""`InputFormat` and `OutputFormat`, the interfaces that each file format implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, ClassVar, Protocol, Self

from adryad.expressions.datatypes import DataType
from adryad.expressions.terms import Term
from adryad.records.batches import Records
from adryad.storage.filesystems import compression
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import own_name
from adryad.storage.paths import File, Location
from adryad.storage.splits import Piece

# Takes the record as it was written, the fault and the line.
Reject = Callable[[object, Exception, int], None]
Numbered = Iterator[tuple[Records, Sequence[int | None]]]


class InputFormat(ABC):
    name: ClassVar[str]
    record_type: ClassVar[type | None] = None
    samples_cheaply: ClassVar[bool] = False  # Whether small pieces at any offsets are quick to read.
    unpacks = False  # Whether it reads the members of tar and zip archives.

    @property
    def dtype_varies(self) -> bool:
        """Whether two files may differ in their `data type`."""
        return False

    def load(self, vertex: int) -> Self:
        """In a worker: this format, with what it captured ready to use."""
        return self

    def planned_for(self, storage: Storage, location: Location, files: list[File]) -> tuple[Self, list[File]]:
        """In the script: this format, with what it needs to know of the whole read, and the files to read."""
        return self, files

    def dtype(self, storage: Storage, file: File) -> DataType:
        """The type of this file's records, as far as it is known without reading them."""
        return None

    def narrowed(self, names: Sequence[str]) -> Self:
        """Projection pushdown: a format that may leave all other fields out of its records."""
        return self

    def filtered(self, conditions: tuple[Term, ...]) -> Self:
        """Predicate pushdown: a format that may leave out records for which any of these is false."""
        return self

    def from_folders(self, file: File) -> dict[str, Any]:
        """The fields that a file's folders give to all of its records, unless it stores them itself."""
        return {}

    def may_store(self, storage: Storage, file: File, names: Collection[str]) -> bool:
        """Whether the file may have values of its own for any of these fields."""
        return True

    def can_split(self, path: str) -> bool:
        return False

    def share_read(self, storage: Storage, file: File) -> float:
        """The fraction of the file's bytes that will be read."""
        return 1

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        """Guesses from one file: the stored bytes of a record, and how many pieces of it can have records."""
        return max(1, file.size), 1

    @abstractmethod
    def read(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        """The records that begin in the piece. How a file is cut into pieces must not change them."""

    def numbered(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        """Records with their lines, counted from `lines_before`. With `reject`, bad records go there."""
        return ((records, [None] * len(records)) for records in self.read(storage, piece))

    def lines_before(self, storage: Storage, piece: Piece) -> int:
        return 0


def has_members(format: InputFormat, file: File) -> bool:
    return format.unpacks and compression.is_archive(own_name(file.path))


def unpacked[T](
    storage: Storage, format: InputFormat, read: Callable[[Storage, Piece], Iterator[T]], piece: Piece
) -> Iterator[T]:
    """What `read` gives for the piece, or if that is an archive, for each of its members."""
    if not has_members(format, piece.file):
        return read(storage, piece)
    from adryad.storage.formats.members import read_each

    return read_each(storage, piece.file, read)


class PartWriter(Protocol):
    def __call__(self, rows: Any, /) -> int | None:
        """Write what `prepare` made. May return how many cells it guarded."""


class OutputFormat(ABC):
    """A format to write. Without a given schema each part finds its own, and narrower ones are rewritten."""

    name: ClassVar[str]
    suffix: str
    has_fields: ClassVar[bool] = True
    rewrites: bool = False

    def load(self, vertex: int) -> Self:
        return self

    def first_schema(self, omitted: Sequence[str]) -> Any:
        """The schema before any record is seen. `omitted` are the fields that folders stand for."""
        return None

    def prepare(self, records: Records, schema: Any) -> tuple[Any, Any]:
        """Rows to write, and their schema. A wider one than before starts a new part."""
        return records, schema

    @abstractmethod
    def part(self, file: BinaryIO, schema: Any) -> AbstractContextManager[PartWriter]: ...

    def unify(self, schemas: Sequence[Any]) -> Any:
        return schemas[0]

    def reread(self, file: BinaryIO, schema: Any, wider: Any) -> Iterator[Any]:
        """A written part's rows, in a wider schema."""
        raise NotImplementedError

    def notes(self, schemas: Sequence[Any]) -> dict[str, Any]:
        """What the manifest should tell adryad's own reader."""
        return {}
