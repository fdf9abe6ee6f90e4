"""From the path that a reader is given to the files that it means."""

import glob
import os
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from adryad.errors import InputNotFound, UsageError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


class File(NamedTuple):
    path: str
    size: int


class Location(NamedTuple):
    """Paths as they were given, and the working folder at that time."""

    patterns: tuple[str, ...]
    folder: str

    @classmethod
    def of(cls, paths: Paths) -> "Location":
        try:
            given = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
            patterns = tuple(os.path.expanduser(os.fsdecode(path)) for path in given)
        except TypeError:
            raise UsageError(f"a path must be text, a Path, or a list of them, not {paths!r}") from None
        if not patterns or not all(patterns):
            raise UsageError("no path was given; pass a file, a folder, a pattern or a list of them")
        return cls(patterns, os.getcwd())

    def __str__(self) -> str:
        return self.patterns[0] if len(self.patterns) == 1 else f"{len(self.patterns)} paths"

    def files(self) -> list[File]:
        """Each pattern's files, in sorted order."""
        return [file for pattern in self.patterns for file in self._matches(pattern)]

    def _matches(self, pattern: str) -> list[File]:
        literal = os.path.join(self.folder, pattern)
        if os.path.exists(literal):  # A name with brackets in it means itself.
            found = set(_files_at(literal))
            if not found:
                raise InputNotFound(
                    f"the folder {literal} has no files, but for names that start with _ or ."
                )
        else:
            matches = [
                os.path.join(self.folder, m) for m in glob.glob(pattern, root_dir=self.folder, recursive=True)
            ]
            named = [part for part in literal.split(os.sep) if _is_hidden(part)]
            matches = [path for path in matches if _shows(path, named)]
            found = {file for path in matches for file in _files_at(path)}
            if not found:
                raise InputNotFound(f"no file matches {literal}; check the path and the working folder")
        return sorted(found)


def _is_hidden(path: str) -> bool:
    return os.path.basename(path).startswith(("_", "."))


def _shows(path: str, named: list[str]) -> bool:
    """A wildcard passes over hidden names; a pattern that itself starts with _ or . asks for them."""
    hidden = filter(_is_hidden, path.split(os.sep))
    return all(any(part == each or fnmatchcase(part, each) for each in named) for part in hidden)


def _files_at(path: str) -> Iterator[File]:
    try:
        status = os.stat(path)
        names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise InputNotFound(f"cannot read {path}: {error.strerror}") from None
    if names is not None:
        for name in names:
            if not _is_hidden(name):
                yield from _files_at(os.path.join(path, name))
    elif stat.S_ISREG(status.st_mode):
        yield File(path, status.st_size)
    else:
        raise UsageError(
            f"{path} is not a regular file, so workers cannot share it or read it again. "
            "Save it to a file, or use `ad.from_iterable`"
        )
