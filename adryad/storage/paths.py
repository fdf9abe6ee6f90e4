"""File listing: expands a reader's paths into files, with their partition fields and manifests."""

import heapq
import os
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from adryad.errors import DataError, InputNotFound, UsageError
from adryad.storage import hive, matching
from adryad.storage.filesystems import disk_files
from adryad.storage.filesystems.access import Storage, explaining_errors
from adryad.storage.filesystems.urls import inside, is_url, is_web, links, parent_and_name, without_secrets
from adryad.storage.manifest import STORED_PART, Manifest, is_underway, read_manifest
from adryad.storage.matching import Found, Matches
from adryad.storage.verifying import Verifier

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
MOST_LISTINGS = 5
_PATH = attrgetter("path")
MOST_GROWING = 1000  # Files on a disk that may grow under a job: the newest, as each costs a read.


class Notes(NamedTuple):
    """What a file's folders and manifest say of it."""

    fields: dict[str, Any]  # From Hive-style names.
    written_as: dict[str, Any] | None  # The format's own notes, if adryad wrote the file.
    output: str | None = None  # The folder of such a file's manifest.
    omitted: tuple[str, ...] = ()  # The `fields` that adryad left out of the file as it wrote it.


class File(msgspec.Struct, frozen=True, gc=False):
    path: str
    size: int
    notes: Notes
    version: Any = None  # See `Listed`.

    def as_fingerprinted(self) -> object:
        written_as = {
            name: value for name, value in (self.notes.written_as or {}).items() if name != "checkpoint"
        }
        return self.path, self.size, self.notes.fields, written_as


@dataclass(frozen=True, eq=False, repr=False)
class Location:
    """A reader's paths as they were given, and the working folder at that time."""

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

    def files(self, storage: Storage, *, refuse_tables: bool = False) -> list[File]:
        """Each pattern's files, in sorted order. It may refuse those of Delta tables and their like."""
        listing = _Listing(storage)
        files = []
        for pattern in self.patterns:
            literal, only_folders = self.absolute(pattern), links(pattern)[1].endswith("/")
            if is_url(pattern):
                with explaining_errors("read", literal):
                    matches, found = listing.remote_files(literal, only_folders)
            else:
                found = listing.files(matches := matching.on_disk(literal, only_folders))
            listing.verify(matches, found)
            if not found:
                raise InputNotFound(
                    f"no file matches {without_secrets(literal)}; check the path and the "
                    f"{'bucket' if is_url(pattern) else 'working folder'}. "
                    "In a folder, names that start with _ or . are skipped"
                )
            if refuse_tables:
                from adryad.storage import table_folders

                table_folders.refuse_tables(storage, matches.root, matches.files, matches.log_entries)
            files += found
        return _free_to_grow(_with_one_type_each(files))


def _with_one_type_each(files: list[File]) -> list[File]:
    notes = {id(file.notes): file.notes for file in files}  # A folder's files share theirs.
    if not any(each.omitted for each in notes.values()):
        return files
    fields = hive.in_one_type([(each.fields, each.omitted) for each in notes.values()])
    alike = {key: each._replace(fields=own) for (key, each), own in zip(notes.items(), fields, strict=True)}
    return [msgspec.structs.replace(file, notes=alike[id(file.notes)]) for file in files]


def _free_to_grow(files: list[File]) -> list[File]:
    on_disk = [place for place, file in enumerate(files) if isinstance(file.version, disk_files.Version)]
    for place in heapq.nlargest(MOST_GROWING, on_disk, key=lambda place: files[place].version.modified):
        with suppress(OSError):  # For the job to report.
            size, version = disk_files.with_edges((file := files[place]).path)
            if version.inode == file.version.inode and size >= file.size:
                files[place] = File(file.path, size, file.notes, version)
    return files


def _as_path(given: PathLike) -> str:
    path = os.fsdecode(given)
    if on_disk := re.match(r"(file|local)://(localhost(?=/))?", path):
        return unquote(path[on_disk.end() :])
    return os.path.expanduser(path)


class _Output(NamedTuple):
    """The folder that a part's manifest would be in, and that manifest."""

    folder: str
    manifest: Manifest | None
    underway: bool


class _Listing:
    """One listing of a read's files, which reads each manifest once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._verifiers: dict[str, Verifier] = {}
        self._touched: set[str] = set()  # The outputs that the last search reached.
        self._output_at = cache(self._find_output)
        self._notes_at = cache(self._find_notes)

    def files(self, matches: Matches) -> list[File]:
        root, found = matches.root, matches.files
        self._touched.clear()
        for folder in matches.outputs:
            with suppress(DataError):  # It may be none of this reader's business.
                self._touched.add(self._output_at(folder).folder)
        return [file for path in sorted(found) if (file := self._file(root, path, *found[path]))]

    def remote_files(self, url: str, only_folders: bool) -> tuple[Matches, list[File]]:
        """Lists a URL, and again if a write commits between the listing and the reading of its manifest."""
        from adryad.storage.filesystems.server_faults import with_retries

        try:
            matches = matching.at_url(self._storage, url, only_folders)
            for _ in range(MOST_LISTINGS):
                files, parts = with_retries(url, partial(self.files, matches)), _stored_parts(matches.files)
                if not parts or url in matches.files:
                    return matches, files
                again = matching.at_url(self._storage, url, only_folders)
                if _stored_parts(again.files) == parts:
                    return matches, files
                matches = again
                self._output_at.cache_clear()
                self._notes_at.cache_clear()
        except InputNotFound:
            raise
        except FileNotFoundError:  # The bucket, or the archive.
            self._touched.clear()
            return Matches(url, {}), []
        raise DataError(f"{without_secrets(url)} keeps changing; read it when its writer has finished")

    def verify(self, matches: Matches, files: list[File]) -> None:
        """Checks each of adryad's outputs that the last search reached against its manifest."""
        for folder in sorted(each for each in self._touched if each in self._verifiers):
            start = inside(folder, "\0").partition("\0")[0]
            first, end = (bisect_left(files, each, key=_PATH) for each in (start, f"{start[:-1]}0"))
            sizes = {
                "/".join(names): each.size
                for each in files[first:end]
                if (names := _between(folder, each.path)) and all("=" in name for name in names[:-1])
                # An output inside this one, such as a day's that was added, answers to its own manifest.
                if each.notes.written_as is None or len(each.notes.omitted) == len(names) - 1
            }
            self._verifiers[folder].verify(sizes, matches.would_match)

    def _find_output(self, folder: str) -> _Output:
        parent, name = parent_and_name(folder)
        manifest, underway = read_manifest(self._storage, folder), False
        if manifest is None and is_url(folder):
            underway = is_underway(self._storage, folder)
            # The marker goes after the manifest comes.
            manifest = None if underway else read_manifest(self._storage, folder)
        if manifest is None and not underway and "=" in name:
            return self._output_at(parent)
        self._verifiers |= {folder: Verifier(folder, manifest)} if manifest else {}
        return _Output(folder, manifest, underway)

    def _find_notes(self, root: str, folder: str, ours: bool) -> Notes:
        output, manifest, _ = self._output_at(folder) if ours else (folder, None, False)
        fields = hive.fields_of(_between(root, output), {})
        if manifest is None:
            return Notes(fields, None)
        typed = hive.fields_of(_between(output, folder), manifest.get("partition_types", {}))
        return Notes(fields | typed, manifest.get("written_as"), output, tuple(typed))

    def _may_look_at(self, folder: str) -> bool:
        """Whether the folder's manifest may be read. The right to get one object may be all that there is."""
        try:
            self._output_at(folder)
        except PermissionError:
            return False
        return True

    def _file(self, root: str, path: str, size: int, version: Any) -> File | None:
        """A listed file. None for a part in an object store that is uncommitted or replaced."""
        folder, name = parent_and_name(path) if "://" in path else path.rpartition("/")[::2]
        ours = False
        if name.startswith("part-") and not is_web(path) and (path != root or self._may_look_at(folder)):
            output, manifest, underway = self._output_at(folder)
            self._touched.add(output)
            part = "/".join(_between(output, path))
            ours = manifest is not None and part in manifest["parts"]
            if manifest and part in manifest.get("folders", ()):  # Its own cannot spell an empty value.
                folder = inside(output, manifest["folders"][part])
            if (
                not ours
                and (manifest or underway)
                and STORED_PART.fullmatch(name)
                and not _is_of_write(name, manifest)
            ):
                return None
        return File(path, size, self._notes_at(root, folder, ours), version)


def _is_of_write(part: str, manifest: Manifest | None) -> bool:
    """Whether a part in a store bears the tag of the committed write, as a copy of one of its parts does."""
    return manifest is not None and f".{part.split('.')[1]}." in next(iter(manifest["parts"]), "")


def _stored_parts(found: Found) -> set[str]:
    return {path for path in found if STORED_PART.fullmatch(parent_and_name(path)[1])}


def _between(folder: str, path: str) -> list[str]:
    """The names that lead from a folder down to a path, if it is in there."""
    outer, inner = links(folder)[1].rstrip("/") + "/", links(path)[1]
    return list(filter(None, inner.removeprefix(outer).split("/"))) if inner.startswith(outer) else []
