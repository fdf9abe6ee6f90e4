"""Reading the members of tar and zip archives, as the files of a folder are read."""

import io
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple, Self, cast

from adryad.errors import DataError
from adryad.storage import hive
from adryad.storage.filesystems import compression
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import inside, own_name, without_secrets
from adryad.storage.matching import is_hidden
from adryad.storage.paths import File, Notes
from adryad.storage.splits import Piece

SMALL_BYTES = 1 << 20
MOST_STREAMS = 8  # More than the times that any reader opens a member.


class _Entry(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]


class Member(Storage):
    """Opens one member, as often as its reader likes, until the next one's turn."""

    stays_open = False

    def __init__(self, entry: _Entry) -> None:
        super().__init__()
        self._entry = entry
        self._content = cache(lambda: entry.open().read())

    def seeking(self, file: Any) -> BinaryIO:
        is_small = self._entry.size <= SMALL_BYTES
        return io.BytesIO(self._content()) if is_small else cast(BinaryIO, self._entry.open())

    @contextmanager
    def reading(self, source: Any) -> Iterator[BinaryIO]:
        with self.seeking(source) as raw, compression.decompressing(raw, own_name(source.path)) as file:
            yield file


def read_each[T](
    storage: Storage, archive: File, read: Callable[[Storage, Piece], Iterator[T]]
) -> Iterator[T]:
    """Reads the members in their stored order. A member's path is the archive's, followed by its name."""
    path, hidden, shown = without_secrets(archive.path), None, False
    entries = _in_zip if own_name(path).lower().endswith(".zip") else _in_tar
    try:
        with ExitStack() as stack:
            for entry in entries(storage, archive, stack):
                names = [name for name in entry.name.split("/") if name not in ("", ".", "..")]
                if any(map(is_hidden, names)):
                    hidden = entry.name
                    continue
                shown = True
                notes = Notes(archive.notes.fields | hive.fields_of(names[:-1], {}), None)
                file = File(inside(path, "/".join(names)), entry.size, notes)
                if compression.is_archive(entry.name):
                    yield from read_each(Member(entry), file, read)
                else:
                    yield from read(Member(entry), Piece(file, 0, None))
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise compression.damaged(path, str(error) or "it ends too soon") from None
    if hidden and not shown:
        raise DataError(
            f"{path} has only members such as {hidden}, and names that start with _ or . are skipped. "
            "Unpack it, and name the files"
        )


def _in_zip(storage: Storage, archive: File, stack: ExitStack) -> Iterator[_Entry]:
    zipped = stack.enter_context(zipfile.ZipFile(stack.enter_context(storage.seeking(archive))))

    def opened(info: zipfile.ZipInfo) -> Any:
        try:
            return zipped.open(info)
        except RuntimeError as error:  # Such as a method of compression that Python lacks.
            why = "it needs a password" if info.flag_bits & 1 else error
            raise _unreadable(archive, info.filename, why) from None

    for info in zipped.infolist():
        if not info.is_dir():
            yield _Entry(info.filename, info.file_size, partial(opened, info))


def _in_tar(storage: Storage, archive: File, stack: ExitStack) -> Iterator[_Entry]:
    file: Any
    if compression.is_compressed(own_name(archive.path)):
        file = stack.enter_context(closing(_Rewinding(storage, archive)))
    else:
        file = stack.enter_context(storage.seeking(archive))
    # Zeros are passed over, so joined archives are read whole, and so is a compressor's last checksum.
    tar = stack.enter_context(_Tar(fileobj=file, tarinfo=_Header, ignore_zeros=True))
    for info in tar:
        if info.isfile():
            yield _Entry(info.name, info.size, partial(tar.extractfile, info))
        elif (info.islnk() or info.issym()) and not is_hidden(posixpath.basename(info.name)):
            try:
                linked = tar.extractfile(info)
            except KeyError, RecursionError:
                raise _unreadable(archive, info.name, f"it is a link to {info.linkname}") from None
            if linked:  # A folder's files have entries of their own.
                yield _Entry(info.name, linked.seek(0, io.SEEK_END), partial(tar.extractfile, info))
    if not tar.has_ended:
        raise EOFError


def _unreadable(archive: File, name: str, why: object) -> DataError:
    return DataError(f"cannot read {name} in {without_secrets(archive.path)} ({why}); unpack it first")


class _Tar(tarfile.TarFile):
    has_ended = False  # Whether the last block was the zeros that end an archive.


class _Header(tarfile.TarInfo):
    """A tar header that raises if it is damaged or missing, which tarfile takes for the archive's end."""

    __slots__ = ()

    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:
        try:
            header = super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                tar.has_ended = True
            elif type(error).__name__ != "EmptyHeaderError":
                raise tarfile.ReadError(error) from None
            raise
        tar.has_ended = False
        return header


class _Rewinding:
    """A compressed file that can seek, by keeping a few streams of it, each of which only moves on.

    A reader that opens each member twice thus decompresses the archive twice, and not once for each member.
    """

    def __init__(self, storage: Storage, archive: File) -> None:
        self._open = partial(storage.reading, archive)
        self._streams: list[tuple[int, BinaryIO, ExitStack]] = []  # With their offsets, last used last.
        self._offset = 0

    def tell(self) -> int:
        return self._offset

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int) -> None:
        self._offset = offset

    def read(self, size: int) -> bytes:
        if behind := [each for each in self._streams if each[0] <= self._offset]:
            offset, stream, stack = nearest = max(behind, key=lambda each: each[0])
            self._streams.remove(nearest)
        else:
            if len(self._streams) == MOST_STREAMS:
                self._streams.pop(0)[2].close()
            offset, stream = 0, (stack := ExitStack()).enter_context(self._open())
        with stack:
            while offset < self._offset and (passed := stream.read(min(self._offset - offset, SMALL_BYTES))):
                offset += len(passed)
            data = stream.read(size)
            self._streams.append((offset + len(data), stream, stack.pop_all()))
        self._offset += len(data)
        return data

    def close(self) -> None:
        for _, _, stack in self._streams:
            stack.close()
