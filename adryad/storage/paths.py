"""From the path that a reader is given to the files that it means."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from adryad.errors import InputNotFound, UsageError
from adryad.storage import hive
from adryad.storage.manifest import STORED_PART, UNDERWAY, Manifest, read_manifest
from adryad.storage.places import Storage, is_url, without_secrets

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Sizes = dict[str, int]


class Notes(NamedTuple):
    """What a file's folder says of it."""

    fields: dict[str, Any]  # From Hive-style names.
    written_as: dict[str, Any] | None  # The format's own notes, if adryad wrote the file.


class File(NamedTuple):
    path: str
    size: int
    notes: Notes


@dataclass(frozen=True, eq=False, repr=False)
class Location:
    """Paths as they were given, and the working folder at that time."""

    patterns: tuple[str, ...]
    folder: str
    storage: Storage

    @classmethod
    def of(cls, paths: Paths, options: Mapping[str, Any] | None = None) -> "Location":
        try:
            given = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
            patterns = tuple(map(_as_path, given))
        except TypeError:
            raise UsageError(f"a path must be text, a Path, or a list of them, not {paths!r}") from None
        if not patterns or not all(patterns):
            raise UsageError("no path was given; pass a file, a folder, a pattern or a list of them")
        return cls(patterns, os.getcwd(), Storage(options))

    def __repr__(self) -> str:
        return without_secrets(self.patterns[0]) if len(self.patterns) == 1 else f"{len(self.patterns)} paths"

    def absolute(self, pattern: str) -> str:
        return (
            pattern.rstrip("/") if is_url(pattern) else os.path.join(self.folder, pattern).rstrip("/") or "/"
        )

    def files(self, storage: Storage) -> list[File]:
        """Each pattern's files, in sorted order."""
        listing = _Listing(storage)
        files = []
        for pattern in self.patterns:
            literal = self.absolute(pattern)
            root, sizes = (
                listing.remote(literal) if is_url(pattern) else _local(self.folder, pattern, literal)
            )
            found = [file for path in sorted(sizes) if (file := listing.file(root, path, sizes[path]))]
            if not found:
                raise InputNotFound(
                    f"no file matches {without_secrets(literal)}; check the path and the working folder. "
                    "In a folder, names that start with _ or . are skipped"
                )
            files += found
        return files


def _as_path(given: PathLike) -> str:
    path = os.fsdecode(given)
    return unquote(path.removeprefix("file://")) if path.startswith("file://") else os.path.expanduser(path)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _shows(path: str, pattern: str) -> bool:
    """`*.py` finds `__init__.py`. A bare `*` passes over what a folder hides, unless the pattern names it."""
    named = list(filter(_is_hidden, pattern.split("/")))
    hidden = list(filter(_is_hidden, path.split("/")))
    if glob.has_magic(last := pattern.rpartition("/")[2]) and last.strip("*"):
        hidden = [part for part in hidden if part.startswith((".", "_temporary", "_adryad."))]
    return all(any(part == each or fnmatchcase(part, each) for each in named) for part in hidden)


def _fixed_start(pattern: str) -> str:
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]


def _local(folder: str, pattern: str, literal: str) -> tuple[str, Sizes]:
    """The folder that the search starts from, and what it finds."""
    if os.path.exists(literal):  # A name with brackets in it means itself.
        return literal, dict(_files_at(literal))
    matches = (os.path.join(folder, each) for each in glob.glob(pattern, root_dir=folder, recursive=True))
    found = (file for path in matches if _shows(path, literal) for file in _files_at(path.rstrip("/")))
    return _fixed_start(literal), dict(found)


def _files_at(path: str) -> Iterator[tuple[str, int]]:
    try:
        status = os.stat(path)
        names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise InputNotFound(f"cannot read {path}: {error.strerror}") from None
    if names is not None:
        for name in names:
            if not _is_hidden(name):
                yield from _files_at(f"{path}/{name}")
    elif stat.S_ISREG(status.st_mode):
        yield path, status.st_size
    else:
        raise UsageError(
            f"{path} is not a regular file, so workers cannot share it or read it again. "
            "Save it to a file, or use `ad.from_iterable`"
        )


class _Listing:
    """One look at the files, which reads each manifest once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._output_at = cache(self._find_output)
        self._notes_at = cache(self._find_notes)

    def remote(self, url: str) -> tuple[str, Sizes]:
        from fsspec.utils import glob_translate

        filesystem = self._storage.filesystem(url)
        inner, chain, outer = url.partition("::")
        path = filesystem._strip_protocol(inner)
        try:
            if (info := filesystem.info(path))["type"] == "file":
                return url, {url: info["size"] or 0}
            root, matches = path, re.compile("").match
        except FileNotFoundError:
            if not glob.has_magic(path):
                return url, {}
            # What a pattern matches may be a folder.
            root, matches = (
                _fixed_start(path),
                re.compile(glob_translate(path).replace(r"\Z", r"(/|\Z)")).match,
            )
        start = inner.removesuffix(path.lstrip("/"))
        found = filesystem.find(root, detail=True).items()
        wanted = [
            (name, info) for name, info in found if matches(name) and _shows(name, path) and name[-1] != "/"
        ]
        return start + root.lstrip("/"), {
            start + n.lstrip("/") + chain + outer: info["size"] for n, info in wanted
        }

    def _find_output(self, folder: str) -> tuple[str, Manifest | None, set[str]]:
        """The folder that a manifest for this one would be in, that manifest, and its parts."""
        parent, _, name = folder.rpartition("/")
        manifest = read_manifest(self._storage, folder)
        if manifest is None and "=" in name:
            return self._output_at(parent)
        return folder, manifest, set(manifest["parts"] if manifest else ())

    def _find_notes(self, root: str, folder: str, ours: bool) -> Notes:
        output, manifest, _ = self._output_at(folder) if ours else (root, None, None)
        start = min(root, output, key=len) if manifest else root
        below = folder.removeprefix(start).split("/") if folder.startswith(start) else []
        types = manifest.get("partition_types", {}) if manifest else {}
        return Notes(hive.fields_of(below, types), manifest.get("written_as") if manifest else None)

    def file(self, root: str, path: str, size: int) -> File | None:
        """None for a part that a write to an object store has not committed, or has replaced."""
        folder, _, name = path.rpartition("/")
        ours = False
        if name.startswith("part-") and not path.startswith(("http:", "https:")):
            output, manifest, parts = self._output_at(folder)
            ours = path.removeprefix(f"{output}/") in parts
            stray = not ours and is_url(path) and STORED_PART.fullmatch(name)
            if stray and (manifest or self._storage.filesystem(path).exists(f"{output}/{UNDERWAY}")):
                return None
        return File(path, size, self._notes_at(root, folder, ours))
