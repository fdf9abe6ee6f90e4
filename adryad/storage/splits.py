"""Input splits: big files are divided among vertices, and small ones packed together."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import msgspec

from adryad.storage.filesystems.urls import is_url, own_name
from adryad.storage.paths import File

OPEN_COST_BYTES = 4096  # Opening a file takes about as long as getting through this much of one.


class Piece(msgspec.Struct, frozen=True, gc=False):
    """The records that begin in this range of a file's bytes. No `stop` means to the end."""

    file: File
    start: int
    stop: int | None

    @property
    def size(self) -> int:
        return (self.file.size if self.stop is None else self.stop) - self.start


def total_cost(files: Sequence[File]) -> int:
    return sum(file.size for file in files) + OPEN_COST_BYTES * (len(files) - 1)


def divide(files: Sequence[File], size: int, can_split: Callable[[File], bool]) -> list[list[Piece]]:
    """Splits of about `size` bytes each, in the order of the files."""
    splits: dict[int, list[Piece]] = {}
    position = 0  # In all the files laid end to end.
    for file in files:
        length = file.size
        first_cut = -position % size or size
        start = 0
        if first_cut < length and can_split(file):
            for stop in range(first_cut, length, size):
                splits.setdefault((position + start) // size, []).append(Piece(file, start, stop))
                start = stop
        splits.setdefault((position + (start + length) // 2) // size, []).append(Piece(file, start, None))
        position += length + OPEN_COST_BYTES
    return list(splits.values())


def within(
    pieces: Sequence[Piece], ends: Sequence[int], span: range, can_split: Callable[[str], bool]
) -> Iterator[Piece]:
    """What falls in a span of the pieces laid end to end, where `ends` include the cost of opening each."""
    for place in range(bisect_right(ends, span.start), bisect_right(ends, span.stop - 1) + 1):
        piece, offset = pieces[place], ends[place - 1] if place else 0
        length = ends[place] - offset
        start, stop = max(span.start - offset, 0), min(span.stop - offset, length)
        if stop - start == length or is_url(piece.file.path) or not can_split(own_name(piece.file.path)):
            if not start:
                yield piece
        else:
            first, last = (piece.start + piece.size * each // length for each in (start, stop))
            if stop == length or first < last:
                yield Piece(piece.file, first, piece.stop if stop == length else last)


def windows(files: Sequence[File], count: int, size: int) -> list[Piece]:
    """Up to `count` pieces of `size` bytes, evenly spread over the files."""
    ends = list(accumulate(file.size for file in files))
    pieces = []
    for position in range(0, ends[-1], max(size, ends[-1] // count)):
        place = bisect_right(ends, position)
        start = position - ends[place] + files[place].size
        pieces.append(Piece(files[place], start, start + size))
    return pieces
