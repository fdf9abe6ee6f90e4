"""From the path that a reader is given to the files that it means."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from adryad.errors import DataError, InputNotFound, UsageError
from adryad.storage import hive
from adryad.storage.manifest import STORED_PART, UNDERWAY, Manifest, edition, read_manifest
from adryad.storage.places import (
    Storage,
    explaining,
    inside,
    is_url,
    is_web,
    links,
    parent_and_name,
    reason_without_secrets,
    without_secrets,
)

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Sizes = dict[str, int]
MOST_LISTINGS = 5


class Notes(NamedTuple):
    """What a file's folder says of it."""

    fields: dict[str, Any]  # From Hive-style names.
    written_as: dict[str, Any] | None  # The format's own notes, if adryad wrote the file.
    output: tuple[str, int | None] | None = None  # Such a file's folder on a disk, and its `edition`.
    omitted: tuple[str, ...] = ()  # The `fields` that adryad left out of the file as it wrote it.


class File(msgspec.Struct, frozen=True, gc=False):
    path: str
    size: int
    notes: Notes

    def as_fingerprinted(self) -> object:
        written_as = {
            name: value for name, value in (self.notes.written_as or {}).items() if name != "checkpoint"
        }
        return self.path, self.size, self.notes.fields, written_as


@dataclass(frozen=True, eq=False, repr=False)
class Location:
    """Paths as they were given, and the working folder at that time."""

    patterns: tuple[str, ...]
    folder: str
    storage: Storage

    @classmethod
    def of(cls, paths: Paths, options: Mapping[str, Any] | None = None) -> Location:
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
        if not is_url(pattern):
            return os.path.join(self.folder, pattern).rstrip("/") or "/"
        before, own, after = links(pattern)
        return pattern if is_web(pattern) or own.endswith("://") else before + own.rstrip("/") + after

    def files(self, storage: Storage) -> list[File]:
        """Each pattern's files, in sorted order."""
        listing = _Listing(storage)
        files = []
        for pattern in self.patterns:
            literal = self.absolute(pattern)
            if is_url(pattern):
                with explaining("read", literal):
                    found = listing.remote_files(literal)
            else:
                found = listing.files(*_local(self.folder, pattern, literal))
            if not found:
                raise InputNotFound(
                    f"no file matches {without_secrets(literal)}; check the path and the "
                    f"{'bucket' if is_url(pattern) else 'working folder'}. "
                    "In a folder, names that start with _ or . are skipped"
                )
            files += found
        return files


def _as_path(given: PathLike) -> str:
    path = os.fsdecode(given)
    if on_disk := re.match(r"(file|local)://(localhost(?=/))?", path):
        return unquote(path[on_disk.end() :])
    return os.path.expanduser(path)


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


def _files_at(start: str) -> Iterator[tuple[str, int]]:
    paths = [start]
    for path in paths:
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                paths += [f"{path}/{name}" for name in os.listdir(path) if not _is_hidden(name)]
                continue
        except OSError as error:
            raise InputNotFound(f"cannot read {path}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(
                f"{path} is not a regular file, so workers cannot share it or read it again. "
                "Save it to a file, or use `ad.from_iterable`"
            )
        yield path, status.st_size


def _on_the_web(filesystem: Any, url: str) -> Sizes:
    """A pattern is matched against the links of index pages. A `?` starts a query."""
    before, own, after = links(url)
    names = filesystem.glob(own) if "*" in own.partition("?")[0] else [own]
    try:
        return {
            before + name + after: filesystem.info(name)["size"] or 0
            for name in names
            if name == own or _shows(name, own)
        }
    except FileNotFoundError as error:  # Which fsspec raises for a refusal or a dead server too.
        why = reason_without_secrets(error.__cause__ or error, url)
        raise InputNotFound(f"cannot fetch {without_secrets(url)} ({why}); check the address") from None


def _remote(storage: Storage, url: str) -> tuple[str, Sizes]:
    """As `_local`, by the same rules."""
    from fsspec.utils import glob_translate

    filesystem = storage.filesystem(url)
    if is_web(url):
        return url, _on_the_web(filesystem, url)
    before, own, after = links(url)
    root = path = filesystem._strip_protocol(own)
    matches, narrowed = re.compile(re.escape(path)).fullmatch, {}
    try:
        if (info := filesystem.info(path))["type"] == "file":
            return url, {url: info["size"] or 0}
    except FileNotFoundError:
        if not glob.has_magic(path):
            return url, {}
        root, matches = _fixed_start(path), re.compile(glob_translate(path)).fullmatch
        if "s3" in filesystem.protocol:  # So that `logs-2026-*` does not list the whole bucket.
            narrowed = {"prefix": re.split(r"[*?[]", path)[0].rpartition("/")[2]}

    def wanted(name: str) -> bool:
        """What a pattern matches may be a folder above the file."""
        levels = name.split("/")
        starts = ["", *accumulate(levels, "{}/{}".format)]
        return any(
            matches(start) and _shows(start, path) and not any(map(_is_hidden, levels[depth:]))
            for depth, start in enumerate(starts)
        )

    start = before + own.removesuffix(path.lstrip("/"))
    found = filesystem.find(root, detail=True, **narrowed).items()
    return start + root.lstrip("/") + after, {
        start + name.lstrip("/") + after: info["size"]
        for name, info in found
        if name[-1] != "/" and wanted(name)
    }


class _Output(NamedTuple):
    """The folder that a part's manifest would be in."""

    folder: str
    manifest: Manifest | None
    underway: bool


class _Listing:
    """One look at the files, which reads each manifest once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._output_at = cache(self._find_output)
        self._notes_at = cache(self._find_notes)

    def files(self, root: str, sizes: Sizes) -> list[File]:
        return [file for path in sorted(sizes) if (file := self._file(root, path, sizes[path]))]

    def remote_files(self, url: str) -> list[File]:
        """A write may commit between a listing and the reading of its manifest; then the listing changes."""
        try:
            root, sizes = _remote(self._storage, url)
            for _ in range(MOST_LISTINGS):
                files, parts = self.files(root, sizes), _stored_parts(sizes)
                if not parts or url in sizes:
                    return files
                root, sizes = _remote(self._storage, url)
                if _stored_parts(sizes) == parts:
                    return files
                self._output_at.cache_clear()
                self._notes_at.cache_clear()
        except InputNotFound:
            raise
        except FileNotFoundError:  # The bucket, or the archive.
            return []
        raise DataError(f"{without_secrets(url)} keeps changing; read it when its writer has finished")

    def _find_output(self, folder: str) -> _Output:
        parent, name = parent_and_name(folder)
        manifest, underway = read_manifest(self._storage, folder), False
        if manifest is None and is_url(folder):
            underway = self._storage.filesystem(folder).exists(links(inside(folder, UNDERWAY))[1])
            # The marker goes after the manifest comes.
            manifest = None if underway else read_manifest(self._storage, folder)
        if manifest is None and not underway and "=" in name:
            return self._output_at(parent)
        return _Output(folder, manifest, underway)

    def _find_notes(self, root: str, folder: str, ours: bool) -> Notes:
        output, manifest, _ = self._output_at(folder) if ours else (folder, None, False)
        fields = hive.fields_of(_between(root, output), {})
        if manifest is None:
            return Notes(fields, None)
        typed = hive.fields_of(_between(output, folder), manifest.get("partition_types", {}))
        listed = None if is_url(output) else (output, edition(output))
        return Notes(fields | typed, manifest.get("written_as"), listed, tuple(typed))

    def _file(self, root: str, path: str, size: int) -> File | None:
        """None for a part that a write to an object store has not committed, or has replaced."""
        folder, name = parent_and_name(path) if "://" in path else path.rpartition("/")[::2]
        ours = False
        if name.startswith("part-") and not is_web(path):
            output, manifest, underway = self._output_at(folder)
            ours = manifest is not None and "/".join(_between(output, path)) in manifest["parts"]
            if not ours and (manifest or underway) and STORED_PART.fullmatch(name):
                return None
        return File(path, size, self._notes_at(root, folder, ours))


def _stored_parts(sizes: Sizes) -> set[str]:
    return {path for path in sizes if STORED_PART.fullmatch(parent_and_name(path)[1])}


def _between(folder: str, path: str) -> list[str]:
    """The names that lead from a folder down to a path, if it is in there."""
    outer, inner = links(folder)[1].rstrip("/") + "/", links(path)[1]
    return list(filter(None, inner.removeprefix(outer).split("/"))) if inner.startswith(outer) else []
